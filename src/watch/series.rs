//! A run of any length in a bounded number of steps.

use std::time::Duration;

use crate::report::{Points, Series};

/// A sparkline this long fits a terminal of 80 columns, beside its label.
const MOST_STEPS: u64 = 60;

#[derive(Clone, Copy, Default)]
struct Step {
    peak_memory_mib: Option<u64>,
    load_sum: u64,
    load_count: u64,
}

impl Step {
    fn merged(self, other: Self) -> Self {
        Self {
            peak_memory_mib: self.peak_memory_mib.max(other.peak_memory_mib),
            load_sum: self.load_sum + other.load_sum,
            load_count: self.load_count + other.load_count,
        }
    }
}

pub struct Timeline {
    step_seconds: u64,
    steps: Vec<Step>,
}

impl Default for Timeline {
    fn default() -> Self {
        Self {
            step_seconds: 1,
            steps: Vec::new(),
        }
    }
}

impl Timeline {
    pub fn add(&mut self, time: Duration, memory_mib: Option<u64>, load: Option<u32>) {
        while time.as_secs() / self.step_seconds >= MOST_STEPS {
            self.double_steps();
        }
        let index = (time.as_secs() / self.step_seconds) as usize;
        if self.steps.len() <= index {
            self.steps.resize(index + 1, Step::default());
        }
        self.steps[index] = self.steps[index].merged(Step {
            peak_memory_mib: memory_mib,
            load_sum: load.unwrap_or(0).into(),
            load_count: load.is_some().into(),
        });
    }

    fn double_steps(&mut self) {
        let pairs = self.steps.chunks(2);
        let merged = pairs.map(|pair| pair.iter().copied().fold(Step::default(), Step::merged));
        self.steps = merged.collect();
        self.step_seconds *= 2;
    }

    /// `None` before the first sample.
    pub fn series(&self) -> Option<Series> {
        let memory = self.steps.iter().map(|step| step.peak_memory_mib);
        let load = (self.steps.iter()).map(|step| step.load_sum.checked_div(step.load_count));
        (!self.steps.is_empty()).then(|| Series {
            step_seconds: self.step_seconds,
            memory_mib: Points(memory.collect()),
            utilization: Points(load.collect()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_week_keeps_its_shape_and_its_one_peak_in_sixty_steps() {
        const WEEK: u64 = 7 * 86_400;
        let mut timeline = Timeline::default();
        for second in (0..WEEK).step_by(4) {
            let memory = if second == 400 { 70_000 } else { 1000 };
            let load = if second < WEEK / 2 { 90 } else { 10 };
            timeline.add(Duration::from_secs(second), Some(memory), Some(load));
        }
        let series = timeline.series().unwrap();
        let Points(memory) = series.memory_mib;
        let Points(load) = series.utilization;
        assert_eq!((series.step_seconds, memory.len()), (16_384, 37));
        assert_eq!(memory[..2], [Some(70_000), Some(1000)]);
        assert_eq!((load[0], load[36]), (Some(90), Some(10)));
    }
}

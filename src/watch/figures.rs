//! Adding up a card's counters over a run: load, energy, throttled time and Xids.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::probe::meter::Counters;

/// A sum over the intervals between samples, which is unknown if any of them is.
#[derive(Clone, Copy, Default)]
enum Total {
    #[default]
    Empty,
    Known(f64),
    Unknown,
}

impl Total {
    fn add(&mut self, amount: Option<f64>) {
        *self = match (*self, amount) {
            (Self::Empty, Some(amount)) => Self::Known(amount),
            (Self::Known(sum), Some(amount)) => Self::Known(sum + amount),
            (Self::Unknown, _) | (_, None) => Self::Unknown,
        }
    }

    fn get(self) -> Option<f64> {
        match self {
            Self::Known(sum) => Some(sum),
            Self::Empty | Self::Unknown => None,
        }
    }
}

#[derive(Default)]
pub struct Figures {
    previous: Option<(Duration, Counters)>,
    /// The load of each interval times its length, and the sum of those lengths.
    load_seconds: f64,
    seconds_with_load: f64,
    joules: Total,
    throttled_seconds: Total,
    xids: BTreeSet<u64>,
    may_have_missed_xids: bool,
}

impl Figures {
    pub fn add(&mut self, time: Duration, now: Counters) {
        self.xids.extend(now.xids.iter().flatten());
        self.may_have_missed_xids |= now.xids.is_none();
        if let Some((earlier, before)) = &self.previous {
            let seconds = time.saturating_sub(*earlier).as_secs_f64();
            if let Some(load) = now.utilization {
                self.load_seconds += f64::from(load) * seconds;
                self.seconds_with_load += seconds;
            }
            self.joules.add(joules_between(before, &now, seconds));
            self.throttled_seconds.add(throttled_between(before, &now));
        }
        self.previous = Some((time, now));
    }

    pub fn mean_utilization(&self) -> Option<u32> {
        (self.seconds_with_load > 0.0)
            .then(|| (self.load_seconds / self.seconds_with_load).round() as u32)
    }

    pub fn energy_joules(&self) -> Option<u64> {
        self.joules.get().map(|joules| joules.round() as u64)
    }

    pub fn throttled_seconds(&self) -> Option<f64> {
        self.throttled_seconds.get()
    }

    pub fn xids(&self) -> Vec<u64> {
        self.xids.iter().copied().collect()
    }

    pub fn has_every_xid(&self) -> bool {
        self.previous.is_some() && !self.may_have_missed_xids
    }
}

/// A counter that has gone down was reset, and that interval counts as nothing.
fn growth(before: Option<u64>, now: Option<u64>) -> Option<f64> {
    Some(now?.saturating_sub(before?) as f64)
}

fn joules_between(before: &Counters, now: &Counters, seconds: f64) -> Option<f64> {
    let millijoules = growth(before.energy_millijoules, now.energy_millijoules).or_else(|| {
        let mean_milliwatts = u64::midpoint(before.power_milliwatts?, now.power_milliwatts?);
        Some(mean_milliwatts as f64 * seconds)
    })?;
    Some(millijoules / 1000.0)
}

/// Causes overlap, so the longest is taken rather than their sum.
fn throttled_between(before: &Counters, now: &Counters) -> Option<f64> {
    let causes = (before.throttled_nanoseconds.iter()).zip(&now.throttled_nanoseconds);
    let growths = causes.filter_map(|(&before, &now)| growth(before, now));
    Some(growths.reduce(f64::max)? / 1e9)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(samples: impl IntoIterator<Item = (u64, Counters)>) -> Figures {
        let mut figures = Figures::default();
        for (second, counters) in samples {
            figures.add(Duration::from_secs(second), counters);
        }
        figures
    }

    #[test]
    fn energy_is_counted_or_else_integrated_and_never_partial() {
        let counted = |(second, joules): (u64, Option<u64>)| {
            let energy_millijoules = joules.map(|joules| joules * 1000);
            (
                second,
                Counters {
                    energy_millijoules,
                    ..Counters::default()
                },
            )
        };
        let with_reset = [(0, Some(900)), (1, Some(1000)), (2, Some(5)), (3, Some(55))];
        assert_eq!(after(with_reset.map(counted)).energy_joules(), Some(150));
        let lost_midway = [(0, Some(900)), (1, Some(1000)), (2, None)];
        assert_eq!(after(lost_midway.map(counted)).energy_joules(), None);
        assert_eq!(after([counted((0, Some(900)))]).energy_joules(), None);

        let drawn = |(second, watts): (u64, u64)| {
            let power_milliwatts = Some(watts * 1000);
            (
                second,
                Counters {
                    power_milliwatts,
                    ..Counters::default()
                },
            )
        };
        let ramp = [(0, 100), (1, 300), (5, 300)];
        assert_eq!(after(ramp.map(drawn)).energy_joules(), Some(1400));
    }

    #[test]
    fn load_is_weighted_by_time_and_leaves_out_what_came_before_the_job() {
        let loaded = |(second, load)| {
            (
                second,
                Counters {
                    utilization: Some(load),
                    ..Counters::default()
                },
            )
        };
        let figures = after([(0, 100), (1, 0), (5, 50)].map(loaded));
        assert_eq!(figures.mean_utilization(), Some(40));
    }
}

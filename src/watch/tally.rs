//! From a run's samples to what its report says. That something did not happen is said only if no
//! sample could have missed it.

use std::collections::BTreeSet;
use std::time::Duration;

use super::handover::Hardware;
use super::sampler::{Presence, Sample, Sighting, Sightings};
use crate::gpu::Gpu;
use crate::probe::meter::Counters;
use crate::report::{GpuUsage, Points, Series};

/// A longer time without a sample could hide anything.
const LONGEST_GAP: Duration = Duration::from_secs(15);

/// What all the sightings of one GPU come to.
#[derive(Clone, Default)]
struct Attendance {
    seen: bool,
    peak_memory_mib: Option<u64>,
    may_have_held_more: bool,
    unlisted: bool,
    unknown: bool,
    others_seen: bool,
    others_unknown: bool,
}

impl Attendance {
    fn add(&mut self, sighting: &Sighting) {
        match sighting.job {
            Presence::Seen { memory_mib } => {
                self.seen = true;
                self.peak_memory_mib = self.peak_memory_mib.max(memory_mib);
                self.may_have_held_more |= sighting.has_unexplained_memory;
            }
            Presence::Absent => {}
            Presence::Unlisted => self.unlisted = true,
            Presence::Unknown => self.unknown = true,
        }
        self.others_seen |= sighting.others == Some(true);
        self.others_unknown |= sighting.others.is_none();
    }
}

struct Granted {
    gpu: Gpu,
    attendance: Attendance,
    figures: Figures,
    timeline: Timeline,
}

struct Other {
    gpu: Gpu,
    attendance: Attendance,
}

pub struct Tally {
    granted: Vec<Granted>,
    others: Vec<Other>,
    /// The number of samples taken while the command ran.
    samples: u64,
    last_sample: Duration,
    has_gap: bool,
    has_driver_hung: bool,
    /// The job goes on, and nobody samples it any more.
    is_work_left: bool,
}

impl Tally {
    pub fn new(hardware: Hardware) -> Self {
        let granted = hardware.granted.into_iter().map(|gpu| Granted {
            gpu,
            attendance: Attendance::default(),
            figures: Figures::default(),
            timeline: Timeline::default(),
        });
        let others = hardware.others.into_iter().map(|gpu| Other {
            gpu,
            attendance: Attendance::default(),
        });
        Self {
            granted: granted.collect(),
            others: others.collect(),
            samples: 0,
            last_sample: Duration::ZERO,
            has_gap: false,
            has_driver_hung: false,
            is_work_left: false,
        }
    }

    pub fn add(&mut self, mut sample: Sample) {
        self.note_time(sample.time);
        self.last_sample = sample.time;
        match &sample.sightings {
            Some(sightings) => self.add_sightings(sightings, &sample),
            // The load after the command's end is not the run's.
            None => (sample.counters.iter_mut()).for_each(|counters| counters.utilization = None),
        }
        for (granted, counters) in self.granted.iter_mut().zip(sample.counters) {
            granted.figures.add(sample.time, counters);
        }
    }

    fn add_sightings(&mut self, sightings: &Sightings, sample: &Sample) {
        self.samples += 1;
        for (index, granted) in self.granted.iter_mut().enumerate() {
            let sighting = &sightings.granted[index];
            granted.attendance.add(sighting);
            let memory_mib = match sighting.job {
                Presence::Seen { .. } if sighting.has_unexplained_memory => None,
                Presence::Seen { memory_mib } => memory_mib,
                Presence::Absent => Some(0),
                Presence::Unlisted | Presence::Unknown => None,
            };
            let load = sample.counters[index].utilization;
            granted.timeline.add(sample.time, memory_mib, load);
        }
        for (other, sighting) in self.others.iter_mut().zip(&sightings.others) {
            other.attendance.add(sighting);
        }
    }

    /// The run has lasted this long, whether or not samples have kept up.
    pub fn note_time(&mut self, time: Duration) {
        self.has_gap |= time.saturating_sub(self.last_sample) > LONGEST_GAP;
    }

    pub fn note_end_of_samples(&mut self, has_driver_hung: bool) {
        self.has_gap = true;
        self.has_driver_hung = has_driver_hung;
    }

    pub fn note_work_left(&mut self) {
        self.is_work_left = true;
    }

    pub fn has_gap(&self) -> bool {
        self.has_gap
    }

    pub fn has_samples(&self) -> bool {
        self.samples > 0
    }

    pub fn usage(&self) -> Vec<GpuUsage> {
        self.granted
            .iter()
            .map(|granted| self.usage_of(granted))
            .collect()
    }

    fn usage_of(&self, granted: &Granted) -> GpuUsage {
        let figures = &granted.figures;
        let used = self.was_on(&granted.attendance);
        let xids = figures.xids();
        let knows_xids = !xids.is_empty() || (figures.has_every_xid() && !self.has_gap);
        GpuUsage {
            uuid: granted.gpu.uuid.clone(),
            used,
            peak_memory_mib: match used {
                Some(false) => Some(0),
                _ if granted.attendance.may_have_held_more => None,
                _ => granted.attendance.peak_memory_mib,
            },
            mean_utilization: figures.mean_utilization().filter(|_| !self.has_gap),
            energy_joules: figures.energy_joules().filter(|_| !self.has_gap),
            shared: self.was_shared(granted),
            xids: knows_xids.then_some(xids),
            lost: self.was_lost(figures),
            throttled_seconds: (figures.throttled_seconds().filter(|_| !self.has_gap))
                .map(to_milliseconds),
            series: granted.timeline.series(),
        }
    }

    fn was_lost(&self, figures: &Figures) -> Option<bool> {
        if figures.was_lost || self.has_driver_hung {
            return Some(true);
        }
        // A card that is lost stays so, and the latest reading therefore speaks for those before.
        let (_, latest) = figures.previous.as_ref()?;
        latest.lost.filter(|_| !self.has_gap)
    }

    /// The GPUs outside the grant on which the job was seen.
    pub fn strays(&self) -> impl Iterator<Item = &Gpu> {
        let seen = self.others.iter().filter(|other| other.attendance.seen);
        seen.map(|other| &other.gpu)
    }

    pub fn strayed_to(&self) -> Option<Vec<String>> {
        let names = self
            .strays()
            .map(|gpu| gpu.uuid.clone().unwrap_or_else(|| gpu.label()));
        let names: Vec<String> = names.collect();
        let mut others = self.others.iter();
        let is_certain =
            self.covers_the_run() && others.all(|other| self.was_on(&other.attendance).is_some());
        (!names.is_empty() || is_certain).then_some(names)
    }

    fn covers_the_run(&self) -> bool {
        self.samples >= 2 && !self.has_gap && !self.is_work_left
    }

    fn attendances(&self) -> impl Iterator<Item = (&Gpu, &Attendance)> {
        let granted = self
            .granted
            .iter()
            .map(|each| (&each.gpu, &each.attendance));
        granted.chain(self.others.iter().map(|each| (&each.gpu, &each.attendance)))
    }

    fn was_on(&self, attendance: &Attendance) -> Option<bool> {
        if attendance.seen {
            return Some(true);
        }
        let driver_lists_the_job = self.attendances().any(|(_, any)| any.seen);
        let could_be_hidden = attendance.unknown || (attendance.unlisted && !driver_lists_the_job);
        (self.covers_the_run() && !could_be_hidden).then_some(false)
    }

    fn was_shared(&self, granted: &Granted) -> Option<bool> {
        let gpu = &granted.gpu;
        // The other parts of a divided card add to its figures, and may be hidden from this process.
        let is_a_part = gpu.mig_instance.is_some() || gpu.partition.is_some();
        let mut parts = (self.attendances())
            .filter(|(other, _)| is_a_part && other.pci_address == gpu.pci_address);
        if granted.attendance.others_seen || parts.any(|(_, part)| part.others_seen) {
            return Some(true);
        }
        (self.covers_the_run() && !is_a_part && !granted.attendance.others_unknown).then_some(false)
    }
}

/// Seconds, without the digits that would only be noise.
pub fn to_milliseconds(seconds: f64) -> f64 {
    (seconds * 1000.0).round() / 1000.0
}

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

/// A card's counters added up over a run: load, energy, throttled time and Xids.
#[derive(Default)]
struct Figures {
    previous: Option<(Duration, Counters)>,
    /// The load of each interval times its length, and the sum of those lengths.
    load_seconds: f64,
    seconds_with_load: f64,
    joules: Total,
    throttled_seconds: Total,
    xids: BTreeSet<u64>,
    may_have_missed_xids: bool,
    was_lost: bool,
}

impl Figures {
    fn add(&mut self, time: Duration, now: Counters) {
        self.xids.extend(now.xids.iter().flatten());
        self.may_have_missed_xids |= now.xids.is_none();
        self.was_lost |= now.lost == Some(true);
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

    fn mean_utilization(&self) -> Option<u32> {
        (self.seconds_with_load > 0.0)
            .then(|| (self.load_seconds / self.seconds_with_load).round() as u32)
    }

    fn energy_joules(&self) -> Option<u64> {
        self.joules.get().map(|joules| joules.round() as u64)
    }

    fn throttled_seconds(&self) -> Option<f64> {
        self.throttled_seconds.get()
    }

    fn xids(&self) -> Vec<u64> {
        self.xids.iter().copied().collect()
    }

    fn has_every_xid(&self) -> bool {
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

/// A sparkline this long fits a terminal of 80 columns, beside its label.
const MOST_STEPS: u64 = 60;

#[derive(Clone, Copy, Default)]
struct TimeStep {
    peak_memory_mib: Option<u64>,
    load_sum: u64,
    load_count: u64,
}

impl TimeStep {
    fn merged(self, other: Self) -> Self {
        Self {
            peak_memory_mib: self.peak_memory_mib.max(other.peak_memory_mib),
            load_sum: self.load_sum + other.load_sum,
            load_count: self.load_count + other.load_count,
        }
    }
}

/// A run of any length in a bounded number of steps.
struct Timeline {
    step_seconds: u64,
    steps: Vec<TimeStep>,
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
    fn add(&mut self, time: Duration, memory_mib: Option<u64>, load: Option<u32>) {
        while time.as_secs() / self.step_seconds >= MOST_STEPS {
            self.double_steps();
        }
        let index = (time.as_secs() / self.step_seconds) as usize;
        if self.steps.len() <= index {
            self.steps.resize(index + 1, TimeStep::default());
        }
        self.steps[index] = self.steps[index].merged(TimeStep {
            peak_memory_mib: memory_mib,
            load_sum: load.unwrap_or(0).into(),
            load_count: load.is_some().into(),
        });
    }

    fn double_steps(&mut self) {
        let pairs = self.steps.chunks(2);
        let merged = pairs.map(|pair| {
            pair.iter()
                .copied()
                .fold(TimeStep::default(), TimeStep::merged)
        });
        self.steps = merged.collect();
        self.step_seconds *= 2;
    }

    /// `None` before the first sample.
    fn series(&self) -> Option<Series> {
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

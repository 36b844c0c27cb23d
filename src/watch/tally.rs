//! From a run's samples to what its report says. That something did not happen is said only if no
//! sample could have missed it.

use std::time::Duration;

use super::attribution::{Presence, Sighting};
use super::figures::Figures;
use super::handover::Hardware;
use super::sampler::{Sample, Sightings};
use super::series::Timeline;
use crate::gpu::Gpu;
use crate::report::GpuUsage;

/// A longer time without a sample could hide anything.
const LONGEST_GAP: Duration = Duration::from_secs(15);

/// What all the sightings of one GPU come to.
#[derive(Clone, Default)]
struct Attendance {
    seen: bool,
    peak_memory_mib: Option<u64>,
    unlisted: bool,
    unknown: bool,
    others_seen: bool,
    others_unknown: bool,
}

impl Attendance {
    fn add(&mut self, sighting: Sighting) {
        match sighting.job {
            Presence::Seen { memory_mib } => {
                self.seen = true;
                self.peak_memory_mib = self.peak_memory_mib.max(memory_mib);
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
            let sighting = sightings.granted[index];
            granted.attendance.add(sighting);
            let memory_mib = match sighting.job {
                Presence::Seen { memory_mib } => memory_mib,
                Presence::Absent => Some(0),
                Presence::Unlisted | Presence::Unknown => None,
            };
            let load = sample.counters[index].utilization;
            granted.timeline.add(sample.time, memory_mib, load);
        }
        for (other, &sighting) in self.others.iter_mut().zip(&sightings.others) {
            other.attendance.add(sighting);
        }
    }

    /// The run has lasted this long, whether or not samples have kept up.
    pub fn note_time(&mut self, time: Duration) {
        self.has_gap |= time.saturating_sub(self.last_sample) > LONGEST_GAP;
    }

    pub fn note_end_of_samples(&mut self) {
        self.has_gap = true;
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
                _ => granted.attendance.peak_memory_mib,
            },
            mean_utilization: figures.mean_utilization().filter(|_| !self.has_gap),
            energy_joules: figures.energy_joules().filter(|_| !self.has_gap),
            shared: self.was_shared(granted),
            xids: knows_xids.then_some(xids),
            throttled_seconds: (figures.throttled_seconds().filter(|_| !self.has_gap))
                .map(to_milliseconds),
            series: granted.timeline.series(),
        }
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
        self.samples >= 2 && !self.has_gap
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

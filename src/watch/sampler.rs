//! The child process that has the driver open while the job runs, and sends the watcher samples.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use nix::unistd::{Pid, getpid};
use serde::{Deserialize, Serialize};

use super::attribution::{Pids, Presence, Role, Sighting, attribute};
use super::handover::Hardware;
use crate::gpu::Gpu;
use crate::os::child::{Child, ChildError, Parent};
use crate::os::process::{self, Family, Kinship};
use crate::probe::meter::{self, Counters, Meter};

#[derive(Serialize, Deserialize)]
pub struct Sample {
    /// Since the command started.
    pub time: Duration,
    /// For each granted GPU.
    pub counters: Vec<Counters>,
    /// `None` in the last sample, which closes the counters after the command has ended.
    pub sightings: Option<Sightings>,
}

#[derive(Serialize, Deserialize)]
pub struct Sightings {
    pub granted: Vec<Sighting>,
    pub others: Vec<Sighting>,
}

/// It sends samples until it gets any message, and then the last one.
#[allow(unsafe_code)]
pub fn start(hardware: &Hardware, command: Pid, started: Instant) -> Result<Child, ChildError> {
    let watcher_pid = getpid();
    let work = |watcher| {
        if let Some(meter) = meter::open(&hardware.driver) {
            let family = Family::new(watcher_pid, command);
            Sampler::new(hardware, meter, family, started).serve(watcher);
        }
    };
    // SAFETY: the watcher starts its other thread later.
    unsafe { Child::fork(work) }
}

/// Samples are 1, then 2, then 4 seconds apart. Doubling with the series' steps leaves no step without one.
fn next_sample_after(time: Duration) -> Duration {
    let seconds = time.as_secs();
    let interval = match seconds {
        ..60 => 1,
        60..120 => 2,
        120.. => 4,
    };
    Duration::from_secs((seconds / interval + 1) * interval)
}

struct Sampler<'a> {
    hardware: &'a Hardware,
    meter: Box<dyn Meter>,
    pids: Pids,
    family: Family,
    started: Instant,
}

impl<'a> Sampler<'a> {
    fn new(
        hardware: &'a Hardware,
        meter: Box<dyn Meter>,
        family: Family,
        started: Instant,
    ) -> Self {
        let pids = if !family.is_visible() {
            Pids::Unrelated
        } else if process::has_host_pids() {
            Pids::Same
        } else if meter.may_use_local_pids() {
            Pids::ProbablyLocal
        } else {
            Pids::Unrelated
        };
        Self {
            hardware,
            meter,
            pids,
            family,
            started,
        }
    }

    fn serve(mut self, watcher: &Parent) {
        loop {
            let sightings = self.sightings();
            watcher.send(&self.sample(Some(sightings)));
            let now = self.started.elapsed();
            if watcher.has_message(next_sample_after(now) - now) {
                return watcher.send(&self.sample(None));
            }
        }
    }

    fn sample(&mut self, sightings: Option<Sightings>) -> Sample {
        let granted = self.hardware.granted.iter();
        let counters = granted.map(|gpu| self.meter.counters(gpu)).collect();
        Sample {
            time: self.started.elapsed(),
            counters,
            sightings,
        }
    }

    fn sightings(&mut self) -> Sightings {
        let Hardware {
            granted, others, ..
        } = self.hardware;
        Sightings {
            granted: (granted.iter())
                .map(|gpu| self.sight(gpu, Role::Granted))
                .collect(),
            others: (others.iter())
                .map(|gpu| self.sight(gpu, Role::Other))
                .collect(),
        }
    }

    fn sight(&mut self, gpu: &Gpu, role: Role) -> Sighting {
        let mut sighting = self.look(gpu, role);
        if self.hardware.works_elsewhere && !matches!(sighting.job, Presence::Seen { .. }) {
            sighting = Sighting::default();
        }
        sighting
    }

    fn look(&mut self, gpu: &Gpu, role: Role) -> Sighting {
        if self.pids == Pids::Unrelated {
            return Sighting::default();
        }
        // A process can end between the list and the look at it, and is then not in a second list.
        let mut has_second_try = true;
        while let Some(occupants) = self.meter.occupants(gpu) {
            let listed = occupants.computing.iter().chain(&occupants.drawing);
            let kinships: HashMap<u32, Kinship> = listed
                .map(|process| (process.pid, self.family.kinship(process.pid)))
                .collect();
            let is_stale = kinships.values().any(|&found| found == Kinship::Missing);
            if !(is_stale && std::mem::take(&mut has_second_try)) {
                return attribute(&occupants, role, self.pids, |pid| kinships[&pid]);
            }
        }
        Sighting::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_are_a_second_apart_at_first_and_never_more_than_five() {
        let mut time = Duration::from_millis(3);
        while time.as_secs() < 1000 {
            let next = next_sample_after(time);
            let limit = if time.as_secs() < 60 { 1 } else { 5 };
            assert!(next > time && next - time <= Duration::from_secs(limit));
            time = next + Duration::from_millis(3);
        }
    }
}

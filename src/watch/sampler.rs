//! The child process that has the driver open while the job runs, and sends the watcher samples.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use nix::unistd::{Pid, getpid};
use serde::{Deserialize, Serialize};

use super::attribution::{Pids, Presence, Role, Sighting, attribute, has_missing};
use super::handover::Hardware;
use crate::gpu::Gpu;
use crate::os::child::{Child, ChildError, Parent};
use crate::os::process::{self, Family, Kinship};
use crate::probe::meter::{self, Counters, Meter, Occupants};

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
    // SAFETY: the watcher starts its other thread later.
    unsafe {
        Child::fork(|watcher| {
            serve(
                watcher,
                hardware,
                Family::new(watcher_pid, command),
                started,
            )
        })
    }
}

fn serve(watcher: &Parent, hardware: &Hardware, family: Family, started: Instant) {
    let Some(meter) = meter::open(&hardware.driver) else {
        return;
    };
    let mut sampler = Sampler::new(hardware, meter, family, started);
    loop {
        let sightings = sampler.sightings();
        watcher.send(&sampler.sample(Some(sightings)));
        let now = started.elapsed();
        if watcher.has_message(next_sample_after(now) - now) {
            return watcher.send(&sampler.sample(None));
        }
    }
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
        let mut listed = self.list(gpu);
        // A process can end between the list and the look at it, and is then not in a second list.
        if listed
            .as_ref()
            .is_some_and(|(_, kinships)| has_missing(kinships))
        {
            listed = self.list(gpu);
        }
        let Some((occupants, kinships)) = listed else {
            return Sighting::default();
        };
        let sighting = attribute(&occupants, role, self.pids, &kinships);
        if self.hardware.works_elsewhere && !matches!(sighting.job, Presence::Seen { .. }) {
            return Sighting::default();
        }
        sighting
    }

    /// Who is on the GPU, and what each is to the job.
    fn list(&mut self, gpu: &Gpu) -> Option<(Occupants, HashMap<u32, Kinship>)> {
        let occupants = self.meter.occupants(gpu)?;
        let listed = occupants.computing.iter().chain(&occupants.drawing);
        let kinships = listed
            .map(|process| (process.pid, self.family.kinship(process.pid)))
            .collect();
        Some((occupants, kinships))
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

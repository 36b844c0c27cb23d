//! The child process that has the driver open while the job runs, and sends the watcher samples.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::handover::Hardware;
use crate::gpu::{Gpu, Occupants, Owner, Pids, Process, Viewpoint};
use crate::os::child::{Child, ChildError, Parent};
use crate::os::process::{Family, Kinship};
use crate::probe::meter::{self, Counters, Meter};

/// A card that holds this much more than its processes do has memory that the driver counts for nobody, as it does
/// with managed memory.
const MOST_UNEXPLAINED_MIB: u64 = 4096;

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

/// Who was on a GPU in one sample.
#[derive(Default, Serialize, Deserialize)]
pub struct Sighting {
    pub job: Presence,
    pub job_pids: Vec<u32>,
    /// The job may hold far more than the driver lists for it.
    pub has_unexplained_memory: bool,
    /// Whether anything else computed there, apart from a desktop.
    pub others: Option<bool>,
}

/// Whether the job was on a GPU in one sample.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Presence {
    Seen {
        memory_mib: Option<u64>,
    },
    Absent,
    /// Not listed, and yet some process holds memory. Absent, if the driver turns out to list the job's.
    Unlisted,
    #[default]
    Unknown,
}

/// It sends samples until it gets any message, and then the last one. Each further message gets `Sightings`.
#[allow(unsafe_code)]
pub fn start(hardware: &Hardware, job: &Family, started: Instant) -> Result<Child, ChildError> {
    // SAFETY: the watcher starts its other thread later.
    unsafe { Child::fork(|watcher| serve(watcher, hardware, job, started)) }
}

fn serve(watcher: &Parent, hardware: &Hardware, family: &Family, started: Instant) {
    let Some(meter) = meter::open(&hardware.driver) else {
        return;
    };
    let mut sampler = Sampler {
        hardware,
        meter,
        family,
        started,
    };
    loop {
        let sightings = sampler.sightings();
        watcher.send(&sampler.sample(Some(sightings)));
        let now = started.elapsed();
        if watcher.has_message(next_sample_after(now) - now) {
            break;
        }
    }
    watcher.receive::<()>();
    watcher.send(&sampler.sample(None));
    while watcher.receive::<()>().is_some() {
        watcher.send(&sampler.sightings());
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
    family: &'a Family,
    started: Instant,
}

impl Sampler<'_> {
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
            granted: (granted.iter()).map(|gpu| self.sight(gpu, true)).collect(),
            others: (others.iter()).map(|gpu| self.sight(gpu, false)).collect(),
        }
    }

    fn sight(&mut self, gpu: &Gpu, is_granted: bool) -> Sighting {
        let sighting = self.sight_once(gpu, is_granted);
        // The card's memory is read after its processes', and the job may have allocated in between.
        if is_granted && sighting.has_unexplained_memory {
            return self.sight_once(gpu, is_granted);
        }
        sighting
    }

    fn sight_once(&mut self, gpu: &Gpu, is_granted: bool) -> Sighting {
        let pids = self.hardware.driver.pids;
        // A match of pids would be chance, and an empty list may leave the job out.
        if matches!(pids, Pids::Unrelated | Pids::Sandbox) || !self.family.is_visible() {
            return Sighting::default();
        }
        let mut reading = self.read(gpu, is_granted);
        // A process can end between the list and the look at it, and is then not in a second list.
        if reading.as_ref().is_some_and(has_missing) {
            reading = self.read(gpu, is_granted);
        }
        // A driver that lists a pid which this container lacks is listing the host's after all.
        let Some((gpu, kinships)) = reading.filter(|it| pids == Pids::Host || !has_missing(it))
        else {
            return Sighting::default();
        };
        let from = Viewpoint {
            platform: self.hardware.platform,
            pids,
            ignores: None,
        };
        let occupants = Occupants::of(&gpu, from, |process| {
            (kinships[&process.pid] == Kinship::Descendant).then_some(())
        });
        let job = presence(&occupants);
        if self.hardware.works_elsewhere && !matches!(job, Presence::Seen { .. }) {
            return Sighting::default();
        }
        let own = occupants
            .listed
            .iter()
            .filter(|it| it.belongs_to(|()| true));
        let has_unexplained_memory = occupants.unexplained_mib > Some(MOST_UNEXPLAINED_MIB);
        let others = occupants.has_others(|()| true);
        Sighting {
            job,
            job_pids: own.map(|occupant| occupant.process.pid).collect(),
            has_unexplained_memory,
            others: others.filter(|&are_seen| are_seen || !has_unexplained_memory),
        }
    }

    fn read(&mut self, gpu: &Gpu, is_granted: bool) -> Option<Reading> {
        let mut gpu = self.meter.usage(gpu)?;
        // The load is from before the job started, and any that there is now may be the job's own.
        gpu.utilization = None;
        let pids = gpu.clients().map(|process| process.pid);
        let kinships: HashMap<u32, Kinship> =
            pids.map(|pid| (pid, self.family.kinship(pid))).collect();
        // On its own GPU, any drawing at all is use.
        let is_own =
            |client: &mut Process| is_granted && kinships[&client.pid] == Kinship::Descendant;
        for client in gpu.drawing_clients.extract_if(.., is_own) {
            let own_mib = client.used_memory_mib.unwrap_or(0);
            gpu.graphics_memory_mib = gpu.graphics_memory_mib.map(|mib| mib - own_mib);
            gpu.processes.as_mut()?.push(client);
        }
        gpu.processes.as_ref()?;
        Some((gpu, kinships))
    }
}

/// A GPU as it is now, and what each pid that its driver lists is to the job.
type Reading = (Gpu, HashMap<u32, Kinship>);

fn has_missing((_, kinships): &Reading) -> bool {
    kinships.values().any(|&found| found == Kinship::Missing)
}

fn presence(occupants: &Occupants<()>) -> Presence {
    let clients = (occupants.listed.iter()).filter(|occupant| !occupant.process.is_mps_server());
    let own = clients
        .clone()
        .filter(|occupant| occupant.owner == Owner::Job(()));
    let sizes: Vec<Option<u64>> = own
        .map(|occupant| occupant.process.used_memory_mib)
        .collect();
    if !sizes.is_empty() {
        Presence::Seen {
            memory_mib: sizes.into_iter().sum(),
        }
    } else if occupants.may_omit_processes || clients.clone().any(|it| it.owner == Owner::Unknown) {
        Presence::Unknown
    } else if occupants.may_hide_containers {
        Presence::Unlisted
    } else {
        Presence::Absent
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

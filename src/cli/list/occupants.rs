//! Who is on a GPU: each claim with its processes, each other process, and what is amiss among them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use super::sightings::Sightings;
use crate::gpu::{Gpu, Process};
use crate::select::{Booking, Context};

/// Less memory than this, held by no listed process, is too little for a hidden job.
const SMALLEST_JOB_MIB: u64 = 256;

#[derive(Serialize)]
pub struct Occupant<'a> {
    pub kind: Kind,
    /// Of the launch that it is, or runs under.
    pub run_id: Option<&'a str>,
    pub user: Option<&'a str>,
    /// The one to signal. `None` where a claim's number means nothing to this process.
    pub pid: Option<u32>,
    /// Those that the driver lists on this GPU.
    pub gpu_pids: Vec<u32>,
    /// Redacted. Only the program's name where no more can be seen.
    pub command: Vec<String>,
    pub seconds: Option<u64>,
    pub used_memory_mib: Option<u64>,
    pub share_mib: Option<u64>,
    pub labels: BTreeMap<String, String>,
    pub attached: bool,
    /// The listing runs inside this claim.
    pub encloses: bool,
    pub flags: Vec<Flag>,
    /// The labels of the GPUs that its launch has claimed.
    pub claimed_gpus: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Claim,
    /// A job that has no claim on this GPU.
    Process,
    /// A process that does not make a GPU busy, such as the desktop.
    Resident,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Flag {
    /// On a GPU that is claimed whole, and under no claim.
    Stranger,
    OverShare,
    /// Under a claim that is for other GPUs.
    Strayed,
    /// A claim with nothing running on this GPU.
    Idle,
}

/// One GPU, and all that bears on who is on it.
pub struct Scene<'a, 's> {
    pub gpu: &'a Gpu,
    /// Those on this GPU.
    pub claims: &'s [&'a Booking],
    pub sightings: &'a Sightings<'a>,
    pub context: &'a Context,
    pub gpus_of: &'s dyn Fn(&Booking) -> Vec<String>,
    pub now: u64,
}

impl<'a> Scene<'a, '_> {
    /// The largest first.
    pub fn occupants(&self) -> Vec<Occupant<'a>> {
        let claims = self.claims.iter().filter(|claim| self.is_shown(claim));
        let others = self.processes().filter(|process| !self.is_claimed(process));
        let mut occupants: Vec<Occupant> = claims.map(|claim| self.of_claim(claim)).collect();
        occupants.extend(others.map(|process| self.of_process(process)));
        occupants.sort_by_key(|occupant| (Reverse(occupant.used_memory_mib), occupant.pid));
        occupants
    }

    fn processes(&self) -> impl Iterator<Item = &'a Process> + use<'a> {
        self.gpu.processes.iter().flatten()
    }

    fn is_claimed(&self, process: &Process) -> bool {
        self.claims.iter().any(|claim| self.owns(claim, process))
    }

    fn owns(&self, claim: &Booking, process: &Process) -> bool {
        let owner = self.sightings.owner(process);
        owner.is_some_and(|owner| owner.run_id == claim.run_id)
    }

    fn runs_here(&self, claim: &Booking) -> bool {
        self.processes().any(|process| self.owns(claim, process))
    }

    /// Ranks that hold GPUs jointly each claim them all. Those that run here stand for the rest, or
    /// else the first.
    fn is_shown(&self, claim: &Booking) -> bool {
        if claim.joint_group().is_none() || self.runs_here(claim) {
            return true;
        }
        let mut siblings = (self.claims.iter()).filter(|other| other.is_sibling_of(claim));
        !siblings.any(|other| self.runs_here(other) || rank_of(other) < rank_of(claim))
    }

    fn of_claim(&self, claim: &'a Booking) -> Occupant<'a> {
        let own: Vec<&Process> = (self.processes())
            .filter(|process| self.owns(claim, process))
            .collect();
        let is_absent = own.is_empty() && !self.could_hide_a_process_of(claim);
        let used_memory_mib = total_mib(&own).filter(|_| is_absent || !own.is_empty());
        let lends_it = (self.claims.iter()).any(|inner| inner.within.contains(&claim.run_id));
        let mut flags = Vec::new();
        if is_absent && !lends_it {
            flags.push(Flag::Idle);
        }
        if claim.memory_mib.is_some() && used_memory_mib > claim.memory_mib {
            flags.push(Flag::OverShare);
        }
        // Where the launched process has ended or is in a container, one of its workers stands for it.
        let worker = own.first();
        let seen = (self.sightings.of_launch(claim)).or_else(|| self.sightings.of_process(worker?));
        let launched = claim.pid_is_current.then_some(claim.pid);
        Occupant {
            kind: Kind::Claim,
            run_id: Some(&claim.run_id),
            user: Some(&claim.user),
            pid: launched.or(worker.map(|process| process.pid)),
            gpu_pids: own.iter().map(|process| process.pid).collect(),
            command: seen.map_or_else(|| vec![claim.command.clone()], |seen| seen.command.clone()),
            seconds: Some(claim.age(self.now).as_secs()),
            used_memory_mib,
            share_mib: claim.memory_mib,
            labels: claim.labels.clone(),
            attached: claim.attached,
            encloses: self.sightings.encloses_listing(claim),
            flags,
            claimed_gpus: (self.gpus_of)(claim),
        }
    }

    fn could_hide_a_process_of(&self, claim: &Booking) -> bool {
        let gpu = self.gpu;
        let mut jobs = self
            .processes()
            .filter(|process| !self.is_resident(process));
        let listed = self
            .processes()
            .filter_map(|process| process.used_memory_mib);
        let unexplained = (listed.chain(gpu.graphics_memory_mib))
            .fold(gpu.used_memory_mib.unwrap_or(0), u64::saturating_sub);
        gpu.processes.is_none()
            || gpu.runs_mps_server()
            || unexplained > SMALLEST_JOB_MIB
            || jobs.any(|process| self.sightings.may_belong(process, claim))
    }

    fn of_process(&self, process: &'a Process) -> Occupant<'a> {
        let seen = self.sightings.of_process(process);
        let owner = self.sightings.owner(process);
        let is_resident = self.is_resident(process);
        let mut claims = self.claims.iter();
        let flag = if is_resident {
            None
        } else if owner.is_some() {
            Some(Flag::Strayed)
        } else if claims.any(|claim| self.sightings.may_belong(process, claim)) {
            None
        } else {
            // A share expects company.
            let is_claimed_whole = self.claims.iter().any(|claim| claim.memory_mib.is_none());
            is_claimed_whole.then_some(Flag::Stranger)
        };
        let name = process.name.iter().cloned().collect();
        Occupant {
            kind: if is_resident {
                Kind::Resident
            } else {
                Kind::Process
            },
            run_id: owner.map(|claim| claim.run_id.as_str()),
            user: seen
                .map(|seen| &seen.user)
                .or(owner.map(|claim| &claim.user))
                .map(String::as_str),
            pid: Some(process.pid),
            gpu_pids: vec![process.pid],
            command: seen.map_or(name, |seen| seen.command.clone()),
            seconds: seen.and_then(|seen| seen.age).map(|age| age.as_secs()),
            used_memory_mib: process.used_memory_mib,
            share_mib: None,
            labels: owner.map(|claim| claim.labels.clone()).unwrap_or_default(),
            attached: false,
            encloses: false,
            flags: flag.into_iter().collect(),
            claimed_gpus: owner.map(self.gpus_of).unwrap_or_default(),
        }
    }

    fn is_resident(&self, process: &Process) -> bool {
        let requested = self.context.request().ignore_processes.iter().flatten();
        let mut ignored = requested.chain(&self.context.host.ignore_processes);
        let is_ignored = (process.name.as_ref())
            .is_some_and(|name| ignored.any(|pattern| pattern.matches(name)));
        is_ignored || process.is_of_desktop() || process.is_mps_server()
    }
}

fn rank_of(claim: &Booking) -> Option<u32> {
    claim.sibling.as_ref().map(|sibling| sibling.local_rank)
}

/// `None` if the driver leaves out the size of any.
fn total_mib(processes: &[&Process]) -> Option<u64> {
    let mut sizes = processes.iter().map(|process| process.used_memory_mib);
    sizes.try_fold(0u64, |sum, mib| Some(sum.saturating_add(mib?)))
}

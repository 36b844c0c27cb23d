//! The occupants of a GPU as a listing has them: each claim with its processes, each other process,
//! and what is amiss among them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::fs;

use serde::Serialize;

use crate::claims::record::Name;
use crate::environment::RUN_ID;
use crate::gpu::{Inventory, Occupant, Occupants, Owner, Particulars, Process};
use crate::launch::booking::lineage;
use crate::os::Environment;
use crate::os::process::{Details, has_host_pids, program_name, variables_of};
use crate::report::Text;
use crate::report::secrets::mask_command;
use crate::select::{Booking, Bookings, Lineages, Lookup};

/// Their containers run under a daemon, and so do not descend from the claim.
const CONTAINER_CLIENTS: [&str; 3] = ["docker", "podman", "nerdctl"];

#[derive(Serialize)]
pub struct OccupantRow<'a> {
    pub kind: OccupantKind,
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
pub enum OccupantKind {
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

/// One GPU, and all that bears on how its occupants are shown.
pub struct Scene<'a, 's> {
    pub occupants: Occupants<'a, &'a Booking>,
    /// Those on this GPU.
    pub claims: &'s [&'a Booking],
    pub processes: &'a ProcessTable<'a>,
    pub gpus_of: &'s dyn Fn(&Booking) -> Vec<String>,
    pub now: u64,
}

impl<'a> Scene<'a, '_> {
    /// The largest first.
    pub fn rows(&self) -> Vec<OccupantRow<'a>> {
        let claims = self.claims.iter().filter(|claim| self.is_shown(claim));
        let mut rows: Vec<OccupantRow> = claims.map(|claim| self.of_claim(claim)).collect();
        for occupant in &self.occupants.listed {
            if !occupant.belongs_to(|owner| self.claims.contains(owner)) {
                rows.push(self.of_process(occupant));
            }
        }
        rows.sort_by_key(|row| (Reverse(row.used_memory_mib), row.pid));
        rows
    }

    fn processes_of(&self, claim: &Booking) -> Vec<&'a Process> {
        let listed = self.occupants.listed.iter();
        let own =
            listed.filter(|occupant| occupant.belongs_to(|owner| owner.run_id == claim.run_id));
        own.map(|occupant| occupant.process).collect()
    }

    fn runs_here(&self, claim: &Booking) -> bool {
        !self.processes_of(claim).is_empty()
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

    fn of_claim(&self, claim: &'a Booking) -> OccupantRow<'a> {
        let own = self.processes_of(claim);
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
        let (pid, seen) = match (own.first(), self.processes.of_launch(claim)) {
            (Some(worker), launch) if !claim.pid_is_current || launch.is_none() => {
                (Some(worker.pid), self.processes.of_process(worker))
            }
            (_, Some((_, seen))) if claim.pid_is_current => {
                (Some(pid_to_signal(claim)), Some(seen))
            }
            (_, Some((holder, seen))) => (Some(*holder), Some(seen)),
            (_, None) => (claim.pid_is_current.then_some(claim.pid), None),
        };
        OccupantRow {
            kind: OccupantKind::Claim,
            run_id: Some(&claim.run_id),
            user: Some(&claim.user),
            pid,
            gpu_pids: own.iter().map(|process| process.pid).collect(),
            command: seen.map_or_else(|| vec![claim.command.clone()], |seen| seen.command.clone()),
            seconds: Some(claim.age(self.now).as_secs()),
            used_memory_mib,
            share_mib: claim.memory_mib,
            labels: claim.labels.clone(),
            attached: claim.attached,
            encloses: self.processes.encloses_listing(claim),
            flags,
            claimed_gpus: (self.gpus_of)(claim),
        }
    }

    fn could_hide_a_process_of(&self, claim: &Booking) -> bool {
        let occupants = &self.occupants;
        let mut at_work = occupants.others(|_| false);
        occupants.may_omit_processes
            || occupants.may_hide_containers
            || occupants.hidden.is_some()
            || at_work.any(|occupant| self.processes.may_belong(occupant, claim))
    }

    fn of_process(&self, occupant: &Occupant<'a, &'a Booking>) -> OccupantRow<'a> {
        let Occupant {
            process,
            is_resident,
            ..
        } = *occupant;
        let seen = self.processes.of_process(process);
        let owner = match occupant.owner {
            Owner::Job(claim) => Some(claim),
            Owner::Stranger | Owner::Unknown => None,
        };
        let mut claims = self.claims.iter();
        let flag = if is_resident {
            None
        } else if owner.is_some() {
            Some(Flag::Strayed)
        } else if claims.any(|claim| self.processes.may_belong(occupant, claim)) {
            None
        } else {
            // A share expects company.
            let is_claimed_whole = self.claims.iter().any(|claim| claim.memory_mib.is_none());
            is_claimed_whole.then_some(Flag::Stranger)
        };
        let name = process.name.iter().cloned().collect();
        OccupantRow {
            kind: if is_resident {
                OccupantKind::Resident
            } else {
                OccupantKind::Process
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
}

fn rank_of(claim: &Booking) -> Option<u32> {
    claim.sibling.as_ref().map(|sibling| sibling.local_rank)
}

/// `None` if the driver leaves out the size of any.
fn total_mib(processes: &[&Process]) -> Option<u64> {
    let mut sizes = processes.iter().map(|process| process.used_memory_mib);
    sizes.try_fold(0u64, |sum, mib| Some(sum.saturating_add(mib?)))
}

/// What /proc shows of the claims, and of the processes on the GPUs.
pub struct ProcessTable<'a> {
    /// By run id: the launched process, or else what it has left holding the claim.
    launches: HashMap<&'a str, (u32, Particulars)>,
    processes: HashMap<u32, ProcessEntry<'a>>,
    /// The run ids of the claims that this very listing runs inside.
    enclosing: Vec<String>,
}

struct ProcessEntry<'a> {
    particulars: Option<Particulars>,
    owner: Option<&'a Booking>,
    /// If so, they would have named a launch that it no longer descends from.
    has_readable_variables: bool,
}

impl<'a> ProcessTable<'a> {
    pub fn read(inventory: &Inventory, bookings: &'a Bookings, env: &Environment) -> Self {
        let launches = bookings.claims.iter().filter_map(|claim| {
            let launched = claim.pid_is_current.then_some(claim.pid);
            let pid = launched.or_else(|| Some(holder_of(claim)?.pid))?;
            Some((claim.run_id.as_str(), (pid, particulars_of_pid(pid)?)))
        });
        let mut processes = HashMap::new();
        for gpu in &inventory.gpus {
            for process in gpu.clients() {
                (processes.entry(process.pid))
                    .or_insert_with(|| ProcessEntry::of(process, bookings));
            }
        }
        Self {
            launches: launches.collect(),
            processes,
            enclosing: bookings.enclosing(&lineage(std::process::id()), env.get(RUN_ID).as_deref()),
        }
    }

    fn of_launch(&self, claim: &Booking) -> Option<&(u32, Particulars)> {
        self.launches.get(claim.run_id.as_str())
    }

    fn of_process(&self, process: &Process) -> Option<&Particulars> {
        self.processes[&process.pid].particulars.as_ref()
    }

    /// The innermost claim that the process is known to run under.
    pub fn claim_of(&self, process: &Process) -> Option<&'a Booking> {
        self.processes[&process.pid].owner
    }

    fn encloses_listing(&self, claim: &Booking) -> bool {
        self.enclosing.contains(&claim.run_id)
    }

    pub fn is_inside_a_claim(&self) -> bool {
        !self.enclosing.is_empty()
    }

    /// Whether a process with no known owner could still be this claim's. Nobody is flagged on a guess.
    fn may_belong(&self, occupant: &Occupant<&Booking>, claim: &Booking) -> bool {
        match occupant.owner {
            Owner::Job(_) => return false,
            Owner::Unknown => return true,
            Owner::Stranger => {}
        }
        let entry = &self.processes[&occupant.process.pid];
        let launch = self.of_launch(claim).filter(|_| claim.pid_is_current);
        if launch.is_some_and(|(_, launch)| starts_a_container(launch)) {
            return true;
        }
        match &entry.particulars {
            Some(_) if entry.has_readable_variables => false,
            // It could be an orphan of the claim's, or in the claim's own container.
            Some(seen) => seen.user == claim.user || launch.is_none(),
            // In a container, the driver may list the host's pids.
            None => launch.is_none() || !has_host_pids(),
        }
    }
}

impl<'a> ProcessEntry<'a> {
    fn of(process: &Process, bookings: &'a Bookings) -> Self {
        let pid = process.pid;
        let particulars = particulars_of(process);
        let variables = particulars.as_ref().and_then(|_| variables_of(pid));
        let variables = variables.map(Environment::from_iter);
        let run_id = variables.as_ref().and_then(|env| env.get(RUN_ID));
        let mut claims = bookings.claims.iter();
        let named = claims.find(|claim| Some(claim.run_id.as_str()) == run_id.as_deref());
        let ancestor = bookings.owner(pid, &Lineages::from([(pid, lineage(pid))]));
        Self {
            particulars,
            owner: ancestor.or(named),
            has_readable_variables: variables.is_some(),
        }
    }
}

fn starts_a_container(launch: &Particulars) -> bool {
    let arguments = launch.command.iter();
    let mut words = arguments.flat_map(|argument| argument.split([' ', '/']));
    words.any(|word| CONTAINER_CLIENTS.contains(&word))
}

fn particulars_of_pid(pid: u32) -> Option<Particulars> {
    let details = Details::of(pid)?;
    let words = details.command.iter();
    let words: Vec<Text> = words.map(|word| word.as_os_str().into()).collect();
    let masked = mask_command(&words);
    Some(Particulars {
        user: details.user,
        command: masked.iter().map(Text::to_string).collect(),
        age: details.age,
    })
}

pub const LOOKUP: Lookup = Lookup {
    particulars: particulars_of,
    holder: holder_of,
};

/// For a claim whose process is running. A watcher passes a signal on and records it, whereas a job
/// that is signalled behind its back, and then exits 0, would seem to have finished.
pub fn pid_to_signal(claim: &Booking) -> u32 {
    let is_parent = |pid: &u32| lineage(claim.pid).get(1).is_some_and(|it| it.pid == *pid);
    claim.watcher_pid.filter(is_parent).unwrap_or(claim.pid)
}

/// What keeps a claim alive once its launched process has ended, if this user may see that.
fn holder_of(claim: &Booking) -> Option<Process> {
    if claim.pid_is_current || claim.attached {
        return None;
    }
    holders_of(claim).next()
}

/// The processes that have a claim's file open.
pub fn holders_of(claim: &Booking) -> impl Iterator<Item = Process> {
    let file_name = Name::Claim(claim.run_id.clone()).file_name();
    let has_it_open = move |pid: &u32| {
        let descriptors = fs::read_dir(format!("/proc/{pid}/fd"))
            .into_iter()
            .flatten();
        let mut files = descriptors.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
        files.any(|file| file.ends_with(&file_name))
    };
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = processes.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let holders = pids.filter(has_it_open).map(|pid| Process {
        pid,
        name: program_name(pid),
        ..Process::default()
    });
    // Another launch that is reading the folder has the file open too.
    holders.filter(|holder| holder.name.as_deref() != Some(env!("CARGO_PKG_NAME")))
}

/// Looks a process up for the screen. Nothing found here goes into a report.
///
/// `None` unless the pid is still the program that the probe found. In a snapshot it is another host's.
fn particulars_of(process: &Process) -> Option<Particulars> {
    let is_same = process.name.is_some() && program_name(process.pid) == process.name;
    is_same.then(|| particulars_of_pid(process.pid)).flatten()
}

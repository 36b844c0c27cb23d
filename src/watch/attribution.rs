//! Telling the job's processes from others' in a driver's list, and knowing when that cannot be done.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::gpu::Process;
use crate::os::process::Kinship;
use crate::probe::meter::Occupants;

/// Less memory than this, held by no listed process, is too little for a CUDA context.
const SMALLEST_HIDDEN_MIB: u64 = 256;

/// How the driver's pids relate to this process's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pids {
    /// Both are the host's.
    Same,
    /// In a container, where the driver should list the container's processes, and only those.
    ProbablyLocal,
    /// In a container, where the driver lists the host's pids. A match would be chance.
    Unrelated,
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

/// Who was on a GPU in one sample.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sighting {
    pub job: Presence,
    /// Whether anything else computed there, apart from a desktop.
    pub others: Option<bool>,
}

/// What is asked about a GPU.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Granted,
    /// Drawing on one of these is not straying: a window goes to whichever GPU has the screen.
    Other,
}

/// `kinships` has an entry for each listed pid.
pub fn attribute(
    occupants: &Occupants,
    role: Role,
    pids: Pids,
    kinships: &HashMap<u32, Kinship>,
) -> Sighting {
    let are_the_hosts = match pids {
        Pids::Same => false,
        Pids::ProbablyLocal => has_missing(kinships),
        Pids::Unrelated => true,
    };
    if are_the_hosts {
        return Sighting::default();
    }
    let clients = occupants
        .computing
        .iter()
        .filter(|process| !process.is_mps_server());
    let (mut ours, theirs): (Vec<&Process>, Vec<&Process>) =
        clients.partition(|process| is_of_job(process, kinships));
    if role == Role::Granted {
        ours.extend(
            occupants
                .drawing
                .iter()
                .filter(|process| is_of_job(process, kinships)),
        );
    }
    let hides_somebody = pids == Pids::ProbablyLocal
        && (occupants.unexplained_mib).is_none_or(|mib| mib > SMALLEST_HIDDEN_MIB);

    let job = if !ours.is_empty() {
        let memory_mib = ours.iter().map(|process| process.used_memory_mib).sum();
        Presence::Seen { memory_mib }
    } else if occupants.may_omit_some {
        Presence::Unknown
    } else if hides_somebody {
        Presence::Unlisted
    } else {
        Presence::Absent
    };
    let others = if theirs.iter().any(|process| !process.is_of_desktop()) {
        Some(true)
    } else {
        (!hides_somebody && !occupants.may_omit_some).then_some(false)
    };
    Sighting { job, others }
}

pub fn has_missing(kinships: &HashMap<u32, Kinship>) -> bool {
    kinships.values().any(|&found| found == Kinship::Missing)
}

fn is_of_job(process: &Process, kinships: &HashMap<u32, Kinship>) -> bool {
    kinships.get(&process.pid) == Some(&Kinship::Descendant)
}

#[cfg(test)]
mod tests {
    use super::Presence::*;
    use super::*;

    const JOB: u32 = 1;
    const NEIGHBOUR: u32 = 2;
    const NOT_HERE: u32 = 3;

    fn sight(pids: Pids, listed: &[u32], unexplained_mib: u64) -> (Presence, Option<bool>) {
        let process = |&pid| Process {
            pid,
            used_memory_mib: Some(500),
            ..Process::default()
        };
        let occupants = Occupants {
            computing: listed.iter().map(process).collect(),
            unexplained_mib: Some(unexplained_mib),
            ..Occupants::default()
        };
        let kinships = listed.iter().map(|&pid| match pid {
            JOB => (pid, Kinship::Descendant),
            NEIGHBOUR => (pid, Kinship::Stranger),
            _ => (pid, Kinship::Missing),
        });
        let sighting = attribute(&occupants, Role::Granted, pids, &kinships.collect());
        (sighting.job, sighting.others)
    }

    #[test]
    fn only_what_the_pids_can_show_is_concluded() {
        use Pids::*;
        let seen = |mib| Seen {
            memory_mib: Some(mib),
        };
        // The pids, who is listed and the unexplained MiB; then the job, and whether others are there.
        let table: [(_, &[u32], _, _, _); _] = [
            (Same, &[], 9000, Absent, Some(false)),
            (Same, &[JOB, JOB], 0, seen(1000), Some(false)),
            (Same, &[NEIGHBOUR], 0, Absent, Some(true)),
            (Same, &[JOB, NOT_HERE], 0, seen(500), Some(true)),
            (ProbablyLocal, &[], 256, Absent, Some(false)),
            (ProbablyLocal, &[], 257, Unlisted, None),
            (ProbablyLocal, &[JOB], 9000, seen(500), None),
            (ProbablyLocal, &[JOB, NEIGHBOUR], 0, seen(500), Some(true)),
            (ProbablyLocal, &[NOT_HERE], 0, Unknown, None),
            (ProbablyLocal, &[JOB, NOT_HERE], 0, Unknown, None),
            (Unrelated, &[], 0, Unknown, None),
            (Unrelated, &[JOB], 0, Unknown, None),
        ];
        for (pids, listed, unexplained, job, others) in table {
            let found = sight(pids, listed, unexplained);
            assert_eq!(found, (job, others), "{pids:?} {listed:?} {unexplained}");
        }
    }
}

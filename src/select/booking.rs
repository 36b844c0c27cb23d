//! What launches tell one another through the claim folder.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::gpu::{GpuIdentity, Size};
use crate::policy::{ProgramPattern, Request};
use crate::text::{clip, elapsed, printable};

pub const UNSEEN_HOLDER: &str = "a launch in another claim folder, as under a private /tmp";

/// A claim on GPUs, or a place in the queue for them. Other releases read it, so fields are only ever added.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Booking {
    pub run_id: String,
    pub user: String,
    pub pid: u32,
    /// Under `--watch`: the parent of `pid`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub watcher_pid: Option<u32>,
    /// The program's name alone: arguments can be secret.
    pub command: String,
    /// Unix time, in seconds.
    pub since: u64,
    /// The GPUs held or, in the queue, all those that would do.
    pub gpus: Vec<GpuIdentity>,
    /// The share of each GPU. `None` claims them whole.
    pub memory_mib: Option<u64>,
    /// In the queue: the most GPUs that it will take, if that is known.
    pub takes: Option<usize>,
    /// Set by a launch that is willing to wait, until it claims.
    pub waiting: Option<Waiting>,
    pub job: Option<String>,
    pub tenancy: Tenancy,
    /// Set by a rank that shares with its siblings.
    pub sibling: Option<Sibling>,
    /// The run ids of the launches that this one runs inside.
    pub within: Vec<String>,
    /// Made by `--attach`, for a shell or a notebook, which may well never end.
    pub attached: bool,
    /// The launch that attached it, which tells what was started later.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attached_by: Option<Ancestor>,
    /// The launch's labels, redacted as in its report.
    pub labels: BTreeMap<String, String>,
    /// Of a share under gVisor: the memory on each of its GPUs that the sandbox held for no share.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub unbooked_mib: BTreeMap<GpuIdentity, u64>,
    /// Whether this user owns its file. Anybody can write any `user` into one.
    #[serde(skip)]
    pub is_own: bool,
    /// Whether `pid` is still that launch's process, as this process numbers them.
    #[serde(skip)]
    pub pid_is_current: bool,
    /// Of a waiter that is stopped or frozen, and so is passed over.
    #[serde(skip)]
    pub is_stopped: bool,
    /// It is in a claim folder that this process does not see, so only its GPU and its share are known.
    #[serde(skip)]
    pub is_unseen: bool,
    /// In a launch's own booking: the pid that `--attach` names.
    #[serde(skip)]
    pub attaching_to: Option<u32>,
}

/// What other launches need to know of a waiter, to tell whether it could start.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Waiting {
    /// The fewest GPUs that it can start with.
    pub fewest: usize,
    /// Of the largest of its GPUs.
    pub capacity_mib: Option<u64>,
    /// Its request's `ignore_processes`.
    pub ignored: Vec<ProgramPattern>,
    pub reach: Reach,
    /// So many launches have gone before it that it is now served first, whatever its user holds.
    pub overdue: bool,
    /// It has been first in the order of service, though another waiter arrived before it.
    pub has_taken_the_lead: bool,
}

/// What a waiter tells the others of obstacles that may never end: processes that gpurun did not
/// start, attached claims, and withheld GPUs. Idle GPUs are not kept for it behind those.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reach {
    /// The GPUs that it could not have even if every job ended. Others may take them meanwhile.
    pub out_of_reach: Vec<GpuIdentity>,
    /// The rest are too few for it to start, so others may take any of its GPUs meanwhile.
    pub parked: bool,
}

/// A launch's standing in its job. Outside a job it is the default.
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Tenancy {
    /// The innermost job. `Booking::job` may be a pilot, which runs several.
    pub job: Option<String>,
    /// Its step, if it takes all the GPUs of that step. A batch script counts as a step.
    pub whole_step: Option<String>,
    /// The job has shards or an MPS share, and others have the rest of the GPU.
    pub has_part_of_gpu: bool,
    /// Only a mask says that the GPUs are the job's, and a job with no GPU can set one itself.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_unbacked: bool,
}

/// A rank that shares GPUs with the other ranks of its launcher.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sibling {
    pub group: String,
    pub local_rank: u32,
    /// It will use every GPU that it claims, which `per_rank` does and `all` seldom does.
    pub uses_all: bool,
}

impl Booking {
    pub fn covers(&self, identity: &GpuIdentity) -> bool {
        self.gpus.contains(identity)
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.gpus.iter().any(|gpu| other.covers(gpu))
    }

    /// Waiters for which this is equal form a line, as those of one sweep do. They can start only in
    /// the order that they came, since whatever keeps one from a GPU keeps the next from it too.
    pub fn line(&self) -> impl Hash {
        let sibling = (self.sibling.as_ref()).map(|rank| (&rank.group, rank.local_rank));
        // A sweep may give each run its own size, so sizes within a factor of two count as one.
        let share = self.memory_mib.map(u64::checked_ilog2);
        let needs = (self.waiting.as_ref()).map(|waiting| (waiting.fewest, &waiting.ignored));
        let company = (&self.job, &self.tenancy, &self.within, sibling);
        (&self.user, &self.gpus, self.takes, share, needs, company)
    }

    /// How many waiters like this one could start together.
    pub fn most_at_once(&self) -> usize {
        let takes = self.takes.unwrap_or(usize::MAX).max(1);
        self.gpus.len().div_ceil(takes).max(1)
    }

    /// Whether it is a waiter that leaves to others some GPU that it could have had.
    pub fn lets_others_pass(&self) -> bool {
        self.reach().parked && self.reach().out_of_reach.len() < self.gpus.len()
    }

    /// All its GPUs are within the reach of a launch that does not wait.
    pub fn reach(&self) -> &Reach {
        static WHOLE: Reach = Reach {
            out_of_reach: Vec::new(),
            parked: false,
        };
        (self.waiting.as_ref()).map_or(&WHOLE, |waiting| &waiting.reach)
    }

    pub fn is_overdue(&self) -> bool {
        self.waiting.as_ref().is_some_and(|waiting| waiting.overdue)
    }

    pub fn has_taken_the_lead(&self) -> bool {
        self.waiting
            .as_ref()
            .is_some_and(|waiting| waiting.has_taken_the_lead)
    }

    /// Whether the process at `place` in `lineage` has this claim, and the first one runs under it.
    /// What a process had started before it was attached has none of the claim's variables.
    fn is_held_at(&self, lineage: &[Ancestor], place: usize) -> bool {
        let child = lineage[..place].last();
        let is_older = child
            .zip(self.attached_by.as_ref())
            .is_some_and(|(child, attach)| child < attach);
        self.pid_is_current && self.pid == lineage[place].pid && !is_older
    }

    /// As much of a waiter's request as decides whether a GPU is free for it.
    pub fn request(&self) -> Request {
        Request {
            memory: self.memory_mib.map(Size),
            ignore_processes: self.waiting.as_ref().map(|waiting| waiting.ignored.clone()),
            ..Request::default()
        }
    }

    /// With no other launch between the two.
    pub fn is_directly_inside(&self, outer: &Self) -> bool {
        self.within.contains(&outer.run_id) && self.within.len() <= outer.within.len() + 1
    }

    /// Two launches with one rank number are that rank's successive or parallel jobs, not siblings.
    pub fn is_sibling_of(&self, other: &Self) -> bool {
        let pair = self.sibling.as_ref().zip(other.sibling.as_ref());
        pair.is_some_and(|(a, b)| a.group == b.group && a.local_rank != b.local_rank)
    }

    /// For a launch in a scheduler's job: whether `other` is in the same one.
    pub(super) fn is_in_job_with(&self, other: &Self) -> bool {
        other.job == self.job && other.tenancy.job == self.tenancy.job
    }

    /// Whether the scheduler meant the two to be on one GPU. Amounts of memory must add up all the same.
    pub(super) fn was_placed_beside(&self, other: &Self) -> bool {
        let (own, theirs) = (&self.tenancy, &other.tenancy);
        if self.memory_mib.is_some() && other.memory_mib.is_some() {
            return false;
        }
        if self.is_in_job_with(other) {
            let steps = own.whole_step.as_ref().zip(theirs.whole_step.as_ref());
            steps.is_some_and(|(own, theirs)| own != theirs)
        } else {
            own.has_part_of_gpu && theirs.has_part_of_gpu
        }
    }

    /// The group of ranks that hold this claim's GPUs between them, each using only some.
    pub fn joint_group(&self) -> Option<&str> {
        self.sibling
            .as_ref()
            .filter(|sibling| !sibling.uses_all)
            .map(|sibling| sibling.group.as_str())
    }

    /// "ana (pid 4121, python, for 2h13m)". Without `now` it has no age, and so stays the same over time.
    pub fn describe(&self, now: Option<u64>) -> String {
        if self.is_unseen {
            return UNSEEN_HOLDER.into();
        }
        let age = match now {
            Some(now) => format!(", for {}", elapsed(self.age(now))),
            None => String::new(),
        };
        let user = clip(&self.user, 32);
        let command = clip(&self.command, 40);
        // A number that is no longer the job's, or that is a container's, must not be offered for a `kill`.
        let process = match self.pid_is_current {
            true => format!("pid {}, {command}", self.pid),
            false => format!("{command}, which has ended or is out of sight"),
        };
        printable(&format!("{user} ({process}{age})"))
    }

    pub fn age(&self, now: u64) -> Duration {
        Duration::from_secs(now.saturating_sub(self.since))
    }
}

/// The live claims, and the waiters in the order that they came.
#[derive(Debug, Default, PartialEq)]
pub struct Bookings {
    pub claims: Vec<Booking>,
    pub queue: Vec<Booking>,
}

/// What one look at the host shows beyond the driver and the claim folder.
#[derive(Default)]
pub struct Survey {
    pub lineages: Lineages,
    pub unseen_claims: Vec<Booking>,
}

/// For each process of interest, itself and then its ancestors, as far as they can be seen.
pub type Lineages = BTreeMap<u32, Vec<Ancestor>>;

/// Processes sort in the order that they were started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Ancestor {
    /// In clock ticks since boot.
    pub start_time: u64,
    pub pid: u32,
}

impl Bookings {
    /// The run ids of the live claims that a process runs inside.
    pub fn enclosing(&self, lineage: &[Ancestor], inherited_run_id: Option<&str>) -> Vec<String> {
        let mut run_ids = BTreeSet::new();
        for claim in &self.claims {
            let is_ancestor = (0..lineage.len()).any(|place| claim.is_held_at(lineage, place));
            if is_ancestor || Some(claim.run_id.as_str()) == inherited_run_id {
                run_ids.insert(claim.run_id.clone());
                run_ids.extend(self.outer_claims(claim).map(|outer| outer.run_id.clone()));
            }
        }
        run_ids.into_iter().collect()
    }

    /// The live claims that `inner` runs inside.
    pub fn outer_claims<'a>(&'a self, inner: &Booking) -> impl Iterator<Item = &'a Booking> {
        // Most launches are inside none, and then the claims need no look.
        let claims = if inner.within.is_empty() {
            &[][..]
        } else {
            &self.claims
        };
        claims
            .iter()
            .filter(|claim| inner.within.contains(&claim.run_id))
    }

    /// Whether `inner` runs inside `claim`. Sibling ranks hold their GPUs jointly, so what is inside
    /// one of them is inside all.
    pub fn encloses(&self, claim: &Booking, inner: &Booking) -> bool {
        inner.within.contains(&claim.run_id)
            || self
                .outer_claims(inner)
                .any(|outer| outer.is_sibling_of(claim))
    }

    /// The innermost claim that a process runs under.
    pub fn owner(&self, pid: u32, lineages: &Lineages) -> Option<&Booking> {
        let lineage = lineages.get(&pid)?;
        (0..lineage.len()).find_map(|place| {
            let claims = self
                .claims
                .iter()
                .filter(|claim| claim.is_held_at(lineage, place));
            claims.max_by_key(|claim| claim.within.len())
        })
    }
}

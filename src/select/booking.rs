//! What launches tell one another through the claim folder.

use std::collections::HashMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::text::{clip, elapsed, printable};

/// A claim on GPUs, or a place in the queue for them. Other releases read it, so fields are only ever added.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Booking {
    pub run_id: String,
    pub user: String,
    pub pid: u32,
    /// The program's name alone: arguments can be secret.
    pub command: String,
    /// Unix time, in seconds.
    pub since: u64,
    /// The identities of the GPUs held or, in the queue, of all those that would do.
    pub gpus: Vec<String>,
    /// The share of each GPU. `None` claims them whole.
    pub memory_mib: Option<u64>,
    /// In the queue: the most GPUs that it will take, if that is known.
    pub takes: Option<usize>,
    pub job: Option<String>,
    /// Set by a rank that shares with its siblings.
    pub sibling: Option<Sibling>,
    /// The run ids of the launches that this one runs inside.
    pub within: Vec<String>,
    /// Whether `pid` is still that launch's process, as this process numbers them.
    #[serde(skip)]
    pub pid_is_current: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sibling {
    pub group: String,
    pub local_rank: u32,
    /// It will use every GPU that it claims, which `per_rank` does and `all` seldom does.
    pub uses_all: bool,
}

impl Booking {
    pub fn covers(&self, identity: &str) -> bool {
        self.gpus.iter().any(|gpu| gpu == identity)
    }

    /// Two launches with one rank number are that rank's successive or parallel jobs, not siblings.
    pub fn is_sibling_of(&self, other: &Self) -> bool {
        let pair = self.sibling.as_ref().zip(other.sibling.as_ref());
        pair.is_some_and(|(a, b)| a.group == b.group && a.local_rank != b.local_rank)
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
        let age = now.map(|now| {
            format!(
                ", for {}",
                elapsed(Duration::from_secs(now.saturating_sub(self.since)))
            )
        });
        let (user, command) = (clip(&self.user, 32), clip(&self.command, 40));
        printable(&format!(
            "{user} (pid {}, {command}{})",
            self.pid,
            age.unwrap_or_default()
        ))
    }
}

/// The live claims, and the waiters that came before this launch, first to last.
#[derive(Debug, Default)]
pub struct Bookings {
    pub claims: Vec<Booking>,
    pub queue: Vec<Booking>,
}

/// For each process of interest, itself and then its ancestors, as far as they can be seen.
pub type Lineages = HashMap<u32, Vec<u32>>;

impl Bookings {
    /// The run ids of the live claims that a process runs inside.
    pub fn enclosing(&self, lineage: &[u32], inherited_run_id: Option<&str>) -> Vec<String> {
        let encloses = |claim: &&Booking| {
            Some(claim.run_id.as_str()) == inherited_run_id
                || (claim.pid_is_current && lineage.contains(&claim.pid))
        };
        let chain = |claim: &Booking| {
            claim
                .within
                .iter()
                .cloned()
                .chain([claim.run_id.clone()])
                .collect::<Vec<_>>()
        };
        let mut run_ids: Vec<String> = self
            .claims
            .iter()
            .filter(encloses)
            .flat_map(chain)
            .collect();
        run_ids.retain(|run_id| self.claims.iter().any(|claim| claim.run_id == *run_id));
        run_ids.sort();
        run_ids.dedup();
        run_ids
    }

    /// Whether `inner` runs inside `claim`. Sibling ranks hold their GPUs jointly, so inside one is inside all.
    pub fn encloses(&self, claim: &Booking, inner: &Booking) -> bool {
        let is_direct = |outer: &Booking| inner.within.contains(&outer.run_id);
        let through_sibling = || {
            self.claims
                .iter()
                .any(|outer| is_direct(outer) && outer.is_sibling_of(claim))
        };
        !inner.within.is_empty() && (is_direct(claim) || through_sibling())
    }

    /// The innermost claim that a process runs under.
    pub fn owner(&self, pid: u32, lineages: &Lineages) -> Option<&Booking> {
        lineages.get(&pid)?.iter().find_map(|&ancestor| {
            let claims = self
                .claims
                .iter()
                .filter(|claim| claim.pid_is_current && claim.pid == ancestor);
            claims.max_by_key(|claim| claim.within.len())
        })
    }
}

//! Why a GPU that would suit a launch is not free for it.

use super::particulars::{Lookup, no_lookup, short_command_line};
use super::{Booking, Withheld};
use crate::gpu::Process;
use crate::text::{clip, elapsed, join, printable};

/// Sizes are in MiB.
#[derive(Clone, Debug, PartialEq)]
pub enum Obstacle {
    Claimed(Vec<Booking>),
    Processes(Vec<Process>),
    /// `used` is held by no process that can be seen, and is too much for an idle GPU.
    Memory {
        used: u64,
        total: u64,
    },
    /// As `Memory`, but it is the load that shows a job.
    Load {
        used: u64,
        total: u64,
        load: u32,
    },
    NoRoom {
        free: u64,
        promised: u64,
        needed: u64,
    },
    /// A request that could share, on a GPU whose mode allows one context.
    Exclusive(Box<Obstacle>),
    Queued(Box<Booking>),
    /// By the host file, until a set time.
    Withheld(Box<Withheld>),
}

impl Obstacle {
    /// Without the figures that change from one look to the next, which would fill a waiter's log.
    pub fn summary(&self) -> String {
        match self {
            Self::Processes(processes) => {
                let pids = processes
                    .iter()
                    .map(|process| format!("pid {}", process.pid));
                format!("in use by {}", first_few(pids))
            }
            Self::Memory { .. } | Self::Load { .. } => "in use".into(),
            Self::NoRoom { .. } => "short of memory".into(),
            Self::Exclusive(inner) => inner.summary(),
            Self::Claimed(_) | Self::Queued(_) | Self::Withheld(_) => self.describe(None),
        }
    }

    /// `now` is Unix time. Without it, claims are given no age.
    pub fn describe(&self, now: Option<u64>) -> String {
        self.describe_with(now, no_lookup)
    }

    /// Only the processes that it names are looked up.
    pub(super) fn describe_with(&self, now: Option<u64>, lookup: Lookup) -> String {
        match self {
            Self::Claimed(claims) => {
                let holders = claims.iter().map(|claim| claim.describe_with_share(now));
                format!("claimed by {}", first_few(holders))
            }
            Self::Processes(processes) => {
                let each = processes
                    .iter()
                    .map(|process| describe_process(process, lookup));
                format!("in use by {}", first_few(each))
            }
            Self::Memory { used, total } => {
                format!("{used} of {total} MiB in use, by no process visible from here")
            }
            Self::Load { used, total, load } => format!(
                "{used} of {total} MiB in use at {load}% load, by no process visible from here"
            ),
            Self::NoRoom {
                free,
                promised: 0,
                needed,
            } => {
                format!("{free} MiB free; {needed} MiB needed")
            }
            Self::NoRoom {
                free,
                promised,
                needed,
            } => {
                format!("{free} MiB free, of which {promised} MiB is claimed; {needed} MiB needed")
            }
            Self::Exclusive(inner) => format!(
                "in exclusive mode, and {}",
                inner.describe_with(now, lookup)
            ),
            Self::Withheld(withheld) => withheld.to_string(),
            Self::Queued(waiter) => {
                format!("held for {}, who is waiting ahead", waiter.describe(now))
            }
        }
    }
}

/// "pid 977 (ben, python serve.py, for 3d04h, 2012 MiB)", or as much of that as is known.
fn describe_process(process: &Process, lookup: Lookup) -> String {
    let mut parts = Vec::new();
    if let Some(seen) = lookup(process) {
        parts.push(printable(&clip(&seen.user, 32)));
        parts.push(clip(&short_command_line(&seen.command), 40));
        parts.extend(seen.age.map(|age| format!("for {}", elapsed(age))));
    } else {
        parts.extend(process.name.as_ref().map(|name| printable(&clip(name, 40))));
    }
    parts.extend(process.used_memory_mib.map(|mib| format!("{mib} MiB")));
    match join(parts, ", ") {
        nothing if nothing.is_empty() => format!("pid {}", process.pid),
        details => format!("pid {} ({details})", process.pid),
    }
}

fn first_few(items: impl ExactSizeIterator<Item = String>) -> String {
    let more = items.len().saturating_sub(3);
    let shown = clip(&join(items.take(3), ", "), 400);
    if more > 0 {
        format!("{shown} and {more} more")
    } else {
        shown
    }
}

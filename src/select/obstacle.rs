//! Why a GPU is busy, in words.

use super::Booking;
use crate::gpu::Process;
use crate::text::{clip, join};

/// What keeps a launch off a GPU that would suit it.
#[derive(Clone, Debug, PartialEq)]
pub enum Obstacle {
    Claimed(Vec<Booking>),
    Processes(Vec<Process>),
    /// Over a quarter is used, by no process that can be seen.
    Memory {
        used: u64,
        total: u64,
    },
    NoRoom {
        free: u64,
        promised: u64,
        needed: u64,
    },
    Exclusive(Box<Obstacle>),
    Queued(Box<Booking>),
}

impl Obstacle {
    /// Without the figures that change from one look to the next, which would fill a waiter's log.
    pub fn summary(&self) -> String {
        match self {
            Self::Processes(processes) => {
                format!(
                    "in use by {}",
                    first_few(
                        processes
                            .iter()
                            .map(|process| format!("pid {}", process.pid))
                    )
                )
            }
            Self::Memory { .. } => "in use".into(),
            Self::NoRoom { .. } => "short of memory".into(),
            Self::Exclusive(inner) => inner.summary(),
            Self::Claimed(_) | Self::Queued(_) => self.describe(None),
        }
    }

    pub fn describe(&self, now: Option<u64>) -> String {
        match self {
            Self::Claimed(claims) => {
                let holder = |claim: &Booking| match claim.memory_mib {
                    Some(mib) => format!("{} with {mib} MiB", claim.describe(now)),
                    None => claim.describe(now),
                };
                format!("claimed by {}", first_few(claims.iter().map(holder)))
            }
            Self::Processes(processes) => {
                let user = |process: &Process| match process.used_memory_mib {
                    Some(mib) => format!("pid {} ({mib} MiB)", process.pid),
                    None => format!("pid {}", process.pid),
                };
                format!("in use by {}", first_few(processes.iter().map(user)))
            }
            Self::Memory { used, total } => {
                format!("{used} of {total} MiB in use, by no process visible from here")
            }
            Self::NoRoom {
                free,
                promised: 0,
                needed,
            } => format!("{free} MiB free; {needed} MiB needed"),
            Self::NoRoom {
                free,
                promised,
                needed,
            } => {
                format!("{free} MiB free, of which {promised} MiB is claimed; {needed} MiB needed")
            }
            Self::Exclusive(inner) => format!("in exclusive mode, and {}", inner.describe(now)),
            Self::Queued(waiter) => {
                format!("held for {}, who is waiting ahead", waiter.describe(now))
            }
        }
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

//! Whether a launch could take a GPU, and the words for why not.

use std::collections::BTreeMap;

use super::audience::Audience;
use super::booking::Booking;
use super::withheld::Withheld;
use crate::environment::Unnameable;
use crate::gpu::{Gpu, GpuPosition, HiddenSign, HiddenUse, Process, Vendor};
use crate::policy::Violation;
use crate::text::{clip, join, or_unknown};

#[derive(Clone, Debug)]
pub enum Verdict {
    Free(Free),
    Busy(Obstacle),
    Excluded(Reason),
}

/// One for every GPU of the inventory.
pub type Verdicts = BTreeMap<GpuPosition, Verdict>;

/// What a launch would find on a GPU that is free for it.
#[derive(Clone, Copy, Debug)]
pub struct Free {
    /// The memory that it could allocate, in MiB.
    pub room: Option<u64>,
    /// Memory that no visible process holds, where it is enough to mention.
    pub unexplained_mib: Option<u64>,
    /// How many claims it would share the GPU with.
    pub claims: usize,
}

/// Why a GPU that would suit a launch is not free for it. Sizes are in MiB.
#[derive(Clone, Debug, PartialEq)]
pub enum Obstacle {
    Claimed(Vec<Booking>),
    Processes(Vec<Process>),
    /// A job that shows only by its memory.
    Hidden(HiddenUse),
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
    /// Whether it is a claim that this launch's folder does not show.
    pub fn is_unseen_claim(&self) -> bool {
        matches!(self, Self::Claimed(claims) if claims.iter().any(|claim| claim.is_unseen))
    }

    /// Without the figures that change from one look to the next, which would fill a waiter's log.
    pub fn summary(&self) -> String {
        match self {
            Self::Processes(processes) => {
                let pids = processes
                    .iter()
                    .map(|process| format!("pid {}", process.pid));
                format!("in use by {}", first_few(pids))
            }
            Self::Hidden(_) => "in use".into(),
            Self::NoRoom { .. } => "short of memory".into(),
            Self::Exclusive(inner) => inner.summary(),
            Self::Claimed(_) | Self::Queued(_) | Self::Withheld(_) => {
                self.describe(None, Audience::BRIEF)
            }
        }
    }

    /// `now` is Unix time. Without it, claims are given no age.
    pub fn describe(&self, now: Option<u64>, audience: Audience) -> String {
        match self {
            Self::Claimed(claims) => {
                let holders = claims.iter().map(|claim| audience.claim(claim, now));
                format!("claimed by {}", first_few(holders))
            }
            Self::Processes(processes) => {
                let each = processes.iter().map(|process| audience.process(process));
                format!("in use by {}", first_few(each))
            }
            Self::Hidden(HiddenUse { used, total, sign }) => {
                let load = match sign {
                    HiddenSign::Load(load) => format!(" at {load}% load"),
                    _ => String::new(),
                };
                format!("{used} of {total} MiB in use{load}, by no process visible from here")
            }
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
            Self::Exclusive(inner) => {
                format!("in exclusive mode, and {}", inner.describe(now, audience))
            }
            Self::Withheld(withheld) => withheld.describe(audience),
            Self::Queued(waiter) => {
                format!(
                    "held for {}, who is waiting ahead",
                    audience.claim(waiter, now)
                )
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

/// Why a launch could not take a GPU even on an idle machine. Sizes are in MiB.
#[derive(Clone, Debug, PartialEq)]
pub enum Reason {
    // Out of scope.
    OtherVendor {
        launch: Vendor,
    },
    OutsideMask(String),
    MayBeAnotherJobs,
    NotGranted,

    // In scope, but unfit.
    Violates(Violation),
    /// By the host file, with no end set.
    Withheld(Box<Withheld>),
    /// This and the next have the values of the run that `--like` names.
    UnlikeName(Vec<Option<String>>),
    UnlikeArchitecture(Vec<Option<String>>),
    TooSmall {
        capacity: u64,
        needed: u64,
    },
    FreeMemoryUnknown,
    InstanceNotAlone,
    Unnameable(Unnameable),
    DisplayAdapter,
    NotNamed,
    NotInUse,
    AnotherRanks,

    /// Nothing is wrong with this GPU, but the request as a whole cannot be met. Its memory is
    /// given where the request is for a sum.
    Qualifies(Option<u64>),
}

impl Reason {
    /// The words follow one GPU's id or several, so the GPU is never their subject.
    pub fn describe(&self, gpu: &Gpu, audience: Audience) -> String {
        match self {
            // A launch prefers the earlier vendor unless its profile says otherwise.
            Self::OtherVendor { launch } if *launch < gpu.vendor => {
                format!("needs vendor = {:?}", gpu.vendor.key())
            }
            Self::OtherVendor { launch } => format!("not made by {launch}"),
            Self::OutsideMask(masks) => format!("outside {masks}"),
            Self::MayBeAnotherJobs => "may be another job's".into(),
            Self::NotGranted => "not granted to this job".into(),
            Self::Violates(violation) => violation.reason(gpu),
            Self::Withheld(withheld) => withheld.describe(audience),
            Self::UnlikeName(earlier) => unlike(&gpu.name, earlier),
            Self::UnlikeArchitecture(earlier) => {
                format!("architecture is {}", unlike(&gpu.architecture, earlier))
            }
            Self::TooSmall { capacity, needed } => {
                format!("{capacity} MiB when idle; {needed} MiB needed")
            }
            Self::FreeMemoryUnknown => "free memory is unknown".into(),
            Self::InstanceNotAlone => "a MIG instance, which can only be used alone".into(),
            Self::Unnameable(why) => why.to_string(),
            Self::DisplayAdapter => "a display adapter, which is taken only when asked for".into(),
            Self::NotNamed => "not named by --device".into(),
            Self::NotInUse => "not what the process computes on".into(),
            Self::AnotherRanks => "another rank's".into(),
            Self::Qualifies(None) => "suitable".into(),
            Self::Qualifies(Some(mib)) => format!("suitable, with {mib} MiB"),
        }
    }
}

fn unlike(own: &Option<String>, earlier: &[Option<String>]) -> String {
    let mut earlier: Vec<String> = earlier
        .iter()
        .map(|value| or_unknown(value.as_ref()))
        .collect();
    earlier.dedup();
    format!(
        "{}; the earlier run had {}",
        or_unknown(own.as_ref()),
        earlier.join(" and ")
    )
}

//! Whether a launch could take a GPU, and the words for that.

use anstyle::Style;

use super::listing::{Listing, Row, Status};
use super::occupants::Kind;
use super::screen::{DIM, GREEN, RED, YELLOW, size};
use crate::error::Error;
use crate::gpu::Gpu;
use crate::select::{Obstacle, Reason, Verdict, Withheld};
use crate::text::join;

pub enum Standing<'a> {
    /// Sizes are in MiB.
    Free {
        room: Option<u64>,
        unexplained: Option<u64>,
    },
    Busy(&'a Obstacle),
    Excluded(&'a Reason),
    /// The launch would fail for a cause that is not this GPU's.
    Moot(&'a Error),
}

/// A status for people: a word or two that always fit on the GPU's line, and the rest.
#[derive(PartialEq)]
pub struct Words {
    pub headline: &'static str,
    pub style: Style,
    /// What follows the headline, with its punctuation: ": fan is broken".
    pub detail: String,
}

impl<'a> From<&'a Verdict> for Standing<'a> {
    fn from(verdict: &'a Verdict) -> Self {
        match verdict {
            Verdict::Free(free) => Self::Free {
                room: free.room,
                unexplained: free.unexplained_mib,
            },
            Verdict::Busy(obstacle) => Self::Busy(obstacle),
            Verdict::Excluded(reason) => Self::Excluded(reason),
        }
    }
}

impl<'a> Standing<'a> {
    /// Of the inventory's GPU number `at`, for a launch that fails with `error`.
    pub fn under(error: &'a Error, at: usize) -> Self {
        if let Error::Refused(refusal) = error
            && let Some((_, reason)) = refusal.gpus.get(at)
            && !matches!(reason, Reason::Qualifies(_))
        {
            return Self::Excluded(reason);
        }
        Self::Moot(error)
    }

    pub fn status(&self) -> Status {
        match self {
            Self::Free { .. } => Status::Free,
            Self::Busy(_) => Status::Busy,
            Self::Excluded(_) | Self::Moot(_) => Status::Excluded,
        }
    }

    /// Why it cannot be taken or, if it can, what is doubtful about it.
    pub fn reason(&self, gpu: &Gpu, now: u64) -> Option<String> {
        match self {
            Self::Busy(obstacle) => Some(obstacle.describe(Some(now))),
            Self::Excluded(reason) => Some(reason.describe(gpu)),
            Self::Moot(error) => Some(error.headline()),
            Self::Free { unexplained, .. } => {
                let concerns = gpu.health_concerns();
                let mut doubts: Vec<String> = concerns.iter().map(ToString::to_string).collect();
                doubts.extend(
                    unexplained.map(|mib| format!("{mib} MiB in use by no visible process")),
                );
                (!doubts.is_empty()).then(|| join(doubts, " and "))
            }
        }
    }
}

impl Words {
    pub fn of(row: &Row, listing: &Listing) -> Self {
        let reason = row.reason.as_deref().unwrap_or_default();
        let mut words = match row.standing {
            Standing::Busy(Obstacle::Withheld(withheld))
            | Standing::Excluded(Reason::Withheld(withheld)) => {
                return Self::of_withheld(withheld);
            }
            Standing::Free { room, .. } => Self::of_free(row, room),
            Standing::Busy(obstacle) => Self::of_busy(obstacle, row, listing.now),
            Standing::Excluded(Reason::Violates(_)) if row.gpu.is_broken() => {
                Self::new("broken", RED, format!(": {reason}"))
            }
            Standing::Excluded(Reason::OutsideMask(_) | Reason::NotGranted)
                if listing.is_inside_a_job =>
            {
                Self::new("not this job's", DIM, "")
            }
            Standing::Excluded(_) => Self::new("excluded", DIM, format!(": {reason}")),
            // The cause is given once, below the table.
            Standing::Moot(_) => Self::new("excluded", DIM, ""),
        };
        if let Some(withheld) = &row.withheld {
            words.detail += &format!("; {withheld}");
        }
        words
    }

    fn new(headline: &'static str, style: Style, detail: impl Into<String>) -> Self {
        Self {
            headline,
            style,
            detail: detail.into(),
        }
    }

    fn of_withheld(withheld: &Withheld) -> Self {
        if withheld.is_in_doubt {
            return Self::new("excluded", RED, format!(": {withheld}"));
        }
        Self::new("withheld", RED, withheld.terms())
    }

    /// A GPU can be free for this launch with others on it, and "free" would then mislead.
    fn of_free(row: &Row, room: Option<u64>) -> Self {
        let mut occupants = row.occupants.iter();
        let mut words = if occupants.clone().any(|occupant| occupant.encloses) {
            Self::new("this job's", GREEN, "")
        } else if occupants.all(|occupant| occupant.kind == Kind::Resident) {
            Self::new("free", GREEN, "")
        } else {
            let room = room.map(|mib| format!(": room for {}", size(mib)));
            Self::new("can share", GREEN, room.unwrap_or_default())
        };
        if let Some(doubts) = &row.reason {
            words.detail += &format!(", but has {doubts}");
        }
        words
    }

    /// Claims and processes have lines of their own, so their names are not repeated.
    fn of_busy(obstacle: &Obstacle, row: &Row, now: u64) -> Self {
        let (headline, detail) = match obstacle {
            Obstacle::Claimed(_) => ("claimed", String::new()),
            Obstacle::Processes(_) if row.claims.is_empty() => ("in use", ", unclaimed".into()),
            Obstacle::Processes(_) => ("in use", String::new()),
            Obstacle::Memory { .. } | Obstacle::Load { .. } => {
                ("in use", " by no process visible from here".into())
            }
            Obstacle::Exclusive(inner) => {
                let inner = Self::of_busy(inner, row, now);
                (inner.headline, inner.detail + ", in exclusive mode")
            }
            Obstacle::Queued(waiter) => ("held", format!(" for {}", waiter.describe(Some(now)))),
            Obstacle::NoRoom { .. } => ("no room", format!(": {}", obstacle.describe(None))),
            Obstacle::Withheld(withheld) => return Self::of_withheld(withheld),
        };
        Self::new(headline, YELLOW, detail)
    }
}

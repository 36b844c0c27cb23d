//! A refusal: what was wanted, what each GPU had, and what to try.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use super::advice::Advice;
use super::particulars::{Lookup, no_lookup};
use super::shortfall::{Contention, Shortfall};
use super::{Booking, Context, Obstacle, PassedOver, Reason, grouped};
use crate::gpu::{DriverFault, Gpu, GpuPosition, Inventory};
use crate::policy::builtin;
use crate::text::{columns, elapsed, join, printable, ranges};

/// What would make another try worth while. It decides the exit code.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Retry {
    Later,
    Elsewhere,
    AfterRepair,
}

#[derive(Debug)]
pub(super) enum Cause {
    Contention(Contention),
    Shortfall {
        shortfall: Shortfall,
        /// The labels of the broken GPUs without which the request could be met.
        broken: Vec<String>,
        /// Likewise, of those that the host file withholds.
        withheld: Vec<String>,
        /// The driver is failing on one of them.
        driver_fails: bool,
    },
    Driver(DriverFault),
}

/// Boxed, since every step of a launch returns a result that may hold one.
#[derive(Debug, thiserror::Error)]
pub struct Refusal {
    cause: Box<Cause>,
    /// What the launch asked for, such as "profile a100".
    wanted: String,
    /// The file that has taken the default profile's place, which the user may not know of.
    default_file: Option<Box<str>>,
    /// Every GPU, in the inventory's order. Empty where the driver is at fault.
    pub gpus: Vec<(Gpu, Reason)>,
    pub(super) advice: Vec<Advice>,
    /// Set for a launch that was to wait.
    pub end_of_wait: Option<EndOfWait>,
}

/// Why a launch that was to wait does so no longer.
#[derive(Debug)]
pub enum EndOfWait {
    /// Its time is up, or its patience with a fault.
    After(Duration),
    /// The queue has this many waiters.
    QueueIsFull(usize),
    /// The claim folder has only what is kept for claims.
    FolderIsFull(String),
    /// The claim that it is waiting for in vain.
    Deadlock(Box<Booking>),
}

impl EndOfWait {
    fn describe(&self) -> String {
        match self {
            Self::After(waited) => format!("gave up after {}", elapsed(*waited)),
            Self::QueueIsFull(waiters) => {
                format!("cannot wait, since {waiters} launches already do")
            }
            Self::FolderIsFull(folder) => {
                format!("cannot wait, since the claim folder {folder} has no room for more waiters")
            }
            Self::Deadlock(claim) => format!(
                "cannot wait, since a launch inside the job of {} is waiting for this job to end",
                claim.describe(None)
            ),
        }
    }

    /// What takes the place of the advice to wait.
    fn advice(&self) -> Option<&'static str> {
        match self {
            Self::After(_) => None,
            Self::FolderIsFull(_) => Some(
                "make room on its file system or, if waiters fill it, start a large sweep a few at a time, as with `parallel -j 16`",
            ),
            Self::QueueIsFull(_) => Some(
                "try again when the queue is shorter; start a large sweep a few at a time, as with `parallel -j 16`",
            ),
            Self::Deadlock(_) => Some(
                "let one of the two end first; next time have the outer launch ask for all that is needed inside it: as many whole GPUs, or the same --memory",
            ),
        }
    }
}

impl Refusal {
    pub(super) fn new(
        cause: Cause,
        context: &Context,
        inventory: &Inventory,
        reasons: BTreeMap<GpuPosition, Reason>,
        advice: Vec<Advice>,
    ) -> Self {
        let reasons = reasons.into_iter();
        let policy = &context.policy;
        let is_replaced = policy.profile == "default" && policy.source != builtin::SOURCE;
        Self {
            default_file: is_replaced.then(|| policy.source.as_str().into()),
            cause: cause.into(),
            wanted: context.wanted(),
            gpus: reasons
                .map(|(position, reason)| (inventory[position].clone(), reason))
                .collect(),
            advice,
            end_of_wait: None,
        }
    }

    pub fn of_driver(fault: &DriverFault) -> Self {
        Self {
            cause: Cause::Driver(fault.clone()).into(),
            wanted: String::new(),
            default_file: None,
            gpus: Vec::new(),
            advice: vec![Advice::OfDriver(fault.advice.clone())],
            end_of_wait: None,
        }
    }

    pub fn retry(&self) -> Retry {
        match *self.cause {
            Cause::Contention(_) => Retry::Later,
            Cause::Shortfall {
                driver_fails: false,
                ..
            } => Retry::Elsewhere,
            Cause::Shortfall {
                driver_fails: true, ..
            }
            | Cause::Driver(_) => Retry::AfterRepair,
        }
    }

    pub fn is_of_driver(&self) -> bool {
        matches!(*self.cause, Cause::Driver(_))
    }

    /// Whether a repair could change it. Any other refusal would be the same in ten minutes, or is
    /// only that the GPUs are busy.
    pub fn is_of_a_fault(&self) -> bool {
        match &*self.cause {
            Cause::Contention(_) => false,
            Cause::Shortfall { broken, .. } => !broken.is_empty(),
            Cause::Driver(_) => true,
        }
    }

    /// Whether some GPU counts as busy only for its load, which may be that of a job just ended.
    pub fn rests_on_load(&self) -> bool {
        self.gpus.iter().any(|(_, reason)| {
            matches!(
                reason,
                Reason::Busy {
                    obstacle: Obstacle::Load { .. },
                    ..
                }
            )
        })
    }

    pub fn passed_over(&self) -> Vec<PassedOver> {
        self.reasons(no_lookup)
    }

    fn reasons(&self, lookup: Lookup) -> Vec<PassedOver> {
        let reasons = self.gpus.iter().map(|(gpu, reason)| {
            let words = match reason {
                Reason::Busy { obstacle, now } => obstacle.describe_with(Some(*now), lookup),
                other => other.describe(gpu),
            };
            PassedOver::new(gpu, words)
        });
        reasons.collect()
    }

    /// The whole message. Its `Display`, which a report keeps, looks no process up and has no profile's path.
    pub fn describe(&self, lookup: Lookup) -> String {
        let mut headline = self.headline();
        if let Some(file) = &self.default_file {
            headline += &format!("\nprofile default is {}", printable(file));
        }
        self.with_details(headline, lookup)
    }

    fn with_details(&self, headline: String, lookup: Lookup) -> String {
        let mut text = headline + "\n";
        for line in columns(&grouped(&self.reasons(lookup)), &[]) {
            text += &format!("  {line}\n");
        }
        if let Some(advice) = self.end_of_wait.as_ref().and_then(EndOfWait::advice) {
            return text + advice;
        }
        match self.retry() {
            Retry::Later => text + "try " + &join(&self.advice, ", or "),
            _ => text + &join(&self.advice, "\n"),
        }
    }

    pub fn headline(&self) -> String {
        let headline = match &*self.cause {
            Cause::Contention(contention) => contention.describe(&self.wanted),
            Cause::Driver(fault) => printable(&fault.cause),
            Cause::Shortfall {
                shortfall,
                broken,
                withheld,
                ..
            } => {
                shortfall.describe(&self.wanted)
                    + &blame(broken, "broken")
                    + &blame(withheld, "withheld")
            }
        };
        match &self.end_of_wait {
            Some(end) => format!("{}: {headline}", end.describe()),
            None => headline,
        }
    }
}

/// ": GPUs 2-3 are broken", or nothing.
fn blame(labels: &[String], state: &str) -> String {
    match labels.len() {
        0 => String::new(),
        1 => format!(": GPU {} is {state}", ranges(labels)),
        _ => format!(": GPUs {} are {state}", ranges(labels)),
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.with_details(self.headline(), no_lookup))
    }
}

//! Why a launch did not take a GPU.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Obstacle, Withheld};
use crate::environment::Unnameable;
use crate::gpu::{Gpu, Vendor};
use crate::policy::Violation;
use crate::text::{join, or_unknown, ranges};

/// Sizes are in MiB.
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
    AnotherRanks,

    // Fit, but busy. `now` is Unix time, for saying how long a claim has stood.
    Busy {
        obstacle: Obstacle,
        now: u64,
    },

    // Nothing is wrong with this GPU. Its memory is given where the request is for a sum.
    Qualifies(Option<u64>),
    Free(Option<u64>),
    RankedLower,
}

impl Reason {
    /// The words follow one GPU's id or several, so the GPU is never their subject.
    pub fn describe(&self, gpu: &Gpu) -> String {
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
            Self::Withheld(withheld) => withheld.to_string(),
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
            Self::AnotherRanks => "another rank's".into(),
            Self::Busy { obstacle, now } => obstacle.describe(Some(*now)),
            Self::Qualifies(None) => "suitable".into(),
            Self::Qualifies(Some(mib)) => format!("suitable, with {mib} MiB"),
            Self::Free(None) => "free".into(),
            Self::Free(Some(mib)) => format!("{mib} MiB free"),
            Self::RankedLower => match gpu.health_concerns() {
                none if none.is_empty() => "not needed, or ranked lower".into(),
                concerns => format!("ranked last for {}", join(concerns, " and ")),
            },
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

/// A GPU that a launch did not take.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PassedOver {
    pub vendor: Vendor,
    /// Its driver index, or for a MIG instance "card:instance".
    pub id: String,
    pub uuid: Option<String>,
    pub name: Option<String>,
    pub reason: String,
}

impl PassedOver {
    pub fn new(gpu: &Gpu, reason: String) -> Self {
        Self {
            vendor: gpu.vendor,
            id: gpu.label(),
            uuid: gpu.uuid.clone(),
            name: gpu.name.clone(),
            reason,
        }
    }
}

/// Rows of `[ids, reason]`, with the GPUs that have the same reason on one.
pub fn grouped(gpus: &[PassedOver]) -> Vec<Vec<String>> {
    let mut groups: Vec<(&PassedOver, Vec<&str>)> = Vec::new();
    for gpu in gpus {
        let group = groups
            .iter_mut()
            .find(|(first, _)| first.vendor == gpu.vendor && first.reason == gpu.reason);
        match group {
            Some((_, ids)) => ids.push(&gpu.id),
            None => groups.push((gpu, vec![&gpu.id])),
        }
    }
    let has_several_vendors = gpus.iter().any(|gpu| gpu.vendor != gpus[0].vendor);
    let mut rows = Vec::new();
    for (first, ids) in groups {
        let mut ids = ranges(&ids);
        if has_several_vendors {
            ids = format!("{} {ids}", first.vendor);
        }
        rows.push(vec![ids, first.reason.clone()]);
    }
    rows
}

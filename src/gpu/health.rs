//! What can be wrong with a GPU: faults, which rule it out, and concerns, which rank it last.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ComputeMode, Gpu};
use crate::text::counted;

/// The kind of a GPU's `fault`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FaultKind {
    /// It has fallen off the bus, or cannot even tell its UUID.
    Lost,
    /// It is in MIG mode, with no instance.
    NoMigInstance,
    /// The kernel's description of it cannot be read.
    Unreadable,
    /// The host has it, but the driver could not start it.
    FailedToStart,
    /// It answers basic queries with "unknown error".
    UnknownError,
    /// It stopped answering while the other cards went on.
    Hung,
    /// The NVLink fabric that it belongs to has not come up.
    FabricNotReady,
    /// The driver asks for a reset of the card, or a reboot.
    NeedsReset,
    /// A kind that a later release added.
    #[serde(other)]
    Other,
}

impl FaultKind {
    /// Whether the driver is failing on the card, rather than the card being gone or set aside.
    pub fn is_driver_failure(self) -> bool {
        match self {
            Self::Lost | Self::NoMigInstance | Self::Unreadable => false,
            Self::FailedToStart
            | Self::UnknownError
            | Self::Hung
            | Self::FabricNotReady
            | Self::NeedsReset
            | Self::Other => true,
        }
    }
}

/// A sign of trouble that ranks a GPU last without ruling it out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HealthConcern {
    UncorrectedErrors(u64),
    DeferredErrors(u64),
    RemapPending,
    RetirementPending,
    Throttled,
    FabricFailed,
}

impl fmt::Display for HealthConcern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::UncorrectedErrors(count) => {
                f.write_str(&counted(count as usize, "uncorrected ECC error"))
            }
            Self::DeferredErrors(count) => {
                f.write_str(&counted(count as usize, "deferred memory error"))
            }
            Self::RemapPending => f.write_str("a pending row remap"),
            Self::RetirementPending => f.write_str("a pending page retirement"),
            Self::Throttled => f.write_str("hardware throttling"),
            Self::FabricFailed => {
                f.write_str("no peer links, since it failed to join its NVLink fabric")
            }
        }
    }
}

impl Gpu {
    /// Whether no request can have it, whatever the profile.
    pub fn is_broken(&self) -> bool {
        self.fault.is_some()
            || self.compute_mode == Some(ComputeMode::Prohibited)
            || self.remap_failed == Some(true)
    }

    /// Records a fault, unless there is one already: the first is the cause of any that follow.
    pub fn set_fault(&mut self, kind: FaultKind, cause: impl Into<String>) {
        if self.fault.is_none() {
            self.fault = Some(cause.into());
            self.fault_kind = Some(kind);
        }
    }

    pub fn health_concerns(&self) -> Vec<HealthConcern> {
        let mut concerns = Vec::new();
        if let Some(count @ 1..) = self.uncorrected_ecc_errors {
            concerns.push(HealthConcern::UncorrectedErrors(count));
        }
        if let Some(count @ 1..) = self.deferred_errors {
            concerns.push(HealthConcern::DeferredErrors(count));
        }
        if self.remap_pending == Some(true) {
            concerns.push(HealthConcern::RemapPending);
        }
        if self.retirement_pending == Some(true) {
            concerns.push(HealthConcern::RetirementPending);
        }
        if self.throttled == Some(true) {
            concerns.push(HealthConcern::Throttled);
        }
        if self.fabric_failed == Some(true) {
            concerns.push(HealthConcern::FabricFailed);
        }
        concerns
    }
}

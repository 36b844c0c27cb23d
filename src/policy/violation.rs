//! The ways in which a GPU can fall short of the rules, and the words for each.

use super::NamePattern;
use crate::gpu::{Architecture, Gpu, Vendor, VersionRange};
use crate::text::{join, or_unknown};

/// One way in which a GPU falls short. A `None` is a value that could not be read.
#[derive(Clone, Debug, PartialEq)]
pub enum Violation {
    /// The probe found that the GPU cannot be used, for this cause.
    Fault(String),
    Prohibited,
    RemapFailed,
    Vendor {
        wanted: Vendor,
        found: Vendor,
    },
    Name {
        allowed: Vec<NamePattern>,
        found: Option<String>,
    },
    /// It has the right name, but may be only a MIG instance of that card.
    NotAWholeCard {
        mig: Option<bool>,
    },
    PhysicalIndex {
        allowed: Vec<u32>,
        found: Option<u32>,
    },
    Uuid {
        allowed: Vec<String>,
        found: Option<String>,
    },
    Architecture {
        allowed: Vec<Architecture>,
        found: Option<String>,
    },
    TotalMemory {
        least_mib: u64,
        found_mib: Option<u64>,
    },
    DriverVersion {
        allowed: Vec<VersionRange>,
        found: Option<String>,
    },
    CudaVersion {
        allowed: Vec<VersionRange>,
        found: Option<String>,
    },
    Ecc {
        wanted: bool,
        found: Option<bool>,
    },
    Mig {
        wanted: bool,
        found: Option<bool>,
    },
}

/// Where a report records the value that a rule tested.
pub enum TestedField {
    /// In an entry of `gpus`.
    OfGpu(&'static str),
    /// At the top level, since all GPUs share it.
    OfReport(&'static str),
}

impl Violation {
    /// The line for this GPU in a refusal.
    pub fn reason(&self, gpu: &Gpu) -> String {
        let wanted = self.wanted();
        let found = self.found();
        let subject = match self {
            Self::Fault(_) => return found,
            Self::Prohibited => return "in prohibited compute mode".into(),
            Self::RemapFailed => return "row remapping has failed".into(),
            Self::PhysicalIndex { .. } if gpu.physical_index == Some(gpu.driver_index) => {
                return format!("not among the allowed indices {wanted}");
            }
            Self::PhysicalIndex { .. } => {
                return format!(
                    "its index on the host is {found}; the allowed indices are {wanted}"
                );
            }
            Self::Name { found: Some(_), .. } => return format!("{found}; wanted {wanted}"),
            Self::Mig { .. } | Self::NotAWholeCard { .. } if gpu.mig == Some(true) => {
                return format!("a MIG instance; wanted {wanted}");
            }
            Self::Vendor { .. } => "vendor",
            Self::Name { found: None, .. } => "name",
            Self::Uuid { .. } => "uuid",
            Self::Architecture { .. } => "architecture",
            Self::TotalMemory { .. } => "total memory",
            Self::DriverVersion { .. } => "driver version",
            Self::CudaVersion { .. } => "cuda version",
            Self::Ecc { .. } => "ecc",
            Self::Mig { .. } | Self::NotAWholeCard { .. } => "mig",
        };
        format!("{subject} is {found}; wanted {wanted}")
    }

    pub fn field(&self) -> TestedField {
        use TestedField::{OfGpu, OfReport};
        match self {
            Self::Fault(_) => OfGpu("fault"),
            Self::Prohibited => OfGpu("compute_mode"),
            Self::RemapFailed => OfGpu("remap_failed"),
            Self::Vendor { .. } => OfGpu("vendor"),
            Self::Name { .. } => OfGpu("name"),
            Self::PhysicalIndex { .. } => OfGpu("physical_index"),
            Self::Uuid { .. } => OfGpu("uuid"),
            Self::Architecture { .. } => OfGpu("architecture"),
            Self::TotalMemory { .. } => OfGpu("total_memory_mib"),
            Self::DriverVersion { .. } => OfReport("driver_version"),
            Self::CudaVersion { .. } => OfReport("cuda_version"),
            Self::Ecc { .. } => OfGpu("ecc"),
            Self::Mig { .. } | Self::NotAWholeCard { .. } => OfGpu("mig"),
        }
    }

    /// What would have met the rule.
    pub fn wanted(&self) -> String {
        match self {
            Self::Fault(_) => "none".into(),
            Self::Prohibited => "shared or exclusive".into(),
            Self::RemapFailed => "false".into(),
            Self::Vendor { wanted, .. } => wanted.key().into(),
            Self::Name { allowed, .. } => join(allowed, " or "),
            Self::NotAWholeCard { .. } => "a whole card, since the profile lacks mig = true".into(),
            Self::PhysicalIndex { allowed, .. } => join(allowed, ", "),
            Self::Uuid { allowed, .. } => join(allowed, " or "),
            Self::Architecture { allowed, .. } => join(allowed, " or "),
            Self::TotalMemory { least_mib, .. } => format!("at least {least_mib} MiB"),
            Self::DriverVersion { allowed, .. } | Self::CudaVersion { allowed, .. } => {
                join(allowed, " or ")
            }
            Self::Ecc { wanted, .. } | Self::Mig { wanted, .. } => wanted.to_string(),
        }
    }

    /// What the GPU has instead.
    pub fn found(&self) -> String {
        match self {
            Self::Fault(cause) => or_unknown(Some(cause)),
            Self::Prohibited => "prohibited".into(),
            Self::RemapFailed => "true".into(),
            Self::Vendor { found, .. } => found.key().into(),
            Self::Name { found, .. }
            | Self::Uuid { found, .. }
            | Self::Architecture { found, .. }
            | Self::DriverVersion { found, .. }
            | Self::CudaVersion { found, .. } => or_unknown(found.as_ref()),
            Self::PhysicalIndex { found, .. } => or_unknown(*found),
            Self::TotalMemory { found_mib, .. } => {
                or_unknown(found_mib.map(|mib| format!("{mib} MiB")))
            }
            Self::NotAWholeCard { mig: found }
            | Self::Ecc { found, .. }
            | Self::Mig { found, .. } => or_unknown(*found),
        }
    }
}

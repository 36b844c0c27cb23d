//! Which hardware qualifies, and the words for each way of falling short. This is the one evaluation
//! that a launch, `list` and `verify` share.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::NamePattern;
use crate::gpu::{Architecture, ComputeMode, Driver, Gpu, Size, Vendor, VersionRange};
use crate::text::{join, or_unknown};

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rules {
    pub vendor: Option<Vendor>,
    pub allowed_device_names: Option<Vec<NamePattern>>,
    /// From `--model`: the name must match each of these as well.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub models: Vec<NamePattern>,
    pub allowed_physical_gpu_indices: Option<Vec<u32>>,
    pub allowed_uuids: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub single_gpu_per_process: bool,
    pub architecture: Option<Vec<Architecture>>,
    pub min_total_memory: Option<Size>,
    pub driver_version: Option<Vec<VersionRange>>,
    pub cuda_version: Option<Vec<VersionRange>>,
    pub ecc: Option<bool>,
    pub mig: Option<bool>,
}

impl Rules {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Everything that keeps `gpu` from qualifying, the most basic first. A value that could not be
    /// read fails any rule that needs it.
    pub fn violations(&self, gpu: &Gpu, driver: Option<&Driver>) -> Vec<Violation> {
        // Every rule is named here, without `..`, so that a new one cannot go unchecked.
        let Self {
            vendor,
            allowed_device_names,
            models,
            allowed_physical_gpu_indices,
            allowed_uuids,
            // It limits the count, which `Request::check_against` and `verify` check.
            single_gpu_per_process: _,
            architecture,
            min_total_memory,
            driver_version,
            cuda_version,
            ecc,
            mig,
        } = self;
        let mut violations = defects(gpu);

        if let Some(wanted) = *vendor
            && gpu.vendor != wanted
        {
            violations.push(Violation::Vendor {
                wanted,
                found: gpu.vendor,
            });
        }
        // The profile's list is one rule, and each `--model` is another.
        let name_rules = allowed_device_names
            .as_deref()
            .into_iter()
            .chain(models.chunks(1));
        violations.extend(name_violations(name_rules, *mig, gpu));
        if let Some(allowed) = allowed_physical_gpu_indices
            && !gpu
                .physical_index
                .is_some_and(|index| allowed.contains(&index))
        {
            violations.push(Violation::PhysicalIndex {
                allowed: allowed.clone(),
                found: gpu.physical_index,
            });
        }
        if let Some(allowed) = allowed_uuids
            && !has_allowed_uuid(gpu, allowed, *mig)
        {
            violations.push(Violation::Uuid {
                allowed: allowed.clone(),
                found: gpu.uuid.clone(),
            });
        }
        if let Some(allowed) = architecture
            && !any_accepts(allowed, gpu.architecture.as_deref(), Architecture::accepts)
        {
            violations.push(Violation::Architecture {
                allowed: allowed.clone(),
                found: gpu.architecture.clone(),
            });
        }
        if let Some(Size(least_mib)) = *min_total_memory
            && gpu.total_memory_mib.is_none_or(|total| total < least_mib)
        {
            violations.push(Violation::TotalMemory {
                least_mib,
                found_mib: gpu.total_memory_mib,
            });
        }
        let found = driver.and_then(|driver| driver.version.as_deref());
        if let Some(allowed) = driver_version
            && !any_accepts(allowed, found, VersionRange::accepts)
        {
            violations.push(Violation::DriverVersion {
                allowed: allowed.clone(),
                found: found.map(String::from),
            });
        }
        let found = driver.and_then(|driver| driver.cuda_version.as_deref());
        if let Some(allowed) = cuda_version
            && !any_accepts(allowed, found, VersionRange::accepts)
        {
            violations.push(Violation::CudaVersion {
                allowed: allowed.clone(),
                found: found.map(String::from),
            });
        }
        if let Some(wanted) = *ecc
            && gpu.ecc != Some(wanted)
        {
            violations.push(Violation::Ecc {
                wanted,
                found: gpu.ecc,
            });
        }
        if let Some(wanted) = *mig
            && gpu.mig != Some(wanted)
        {
            violations.push(Violation::Mig {
                wanted,
                found: gpu.mig,
            });
        }
        violations
    }
}

/// What rules a GPU out under every profile.
fn defects(gpu: &Gpu) -> Vec<Violation> {
    let mut defects = Vec::new();
    if let Some(fault) = &gpu.fault {
        defects.push(Violation::Fault(fault.clone()));
    }
    if gpu.compute_mode == Some(ComputeMode::Prohibited) {
        defects.push(Violation::Prohibited);
    }
    if gpu.remap_failed == Some(true) {
        defects.push(Violation::RemapFailed);
    }
    defects
}

/// Each rule lists patterns, of which one must match the GPU's name or, for a MIG instance, its card's.
fn name_violations<'a>(
    rules: impl Iterator<Item = &'a [NamePattern]>,
    mig_rule: Option<bool>,
    gpu: &Gpu,
) -> Vec<Violation> {
    let mut violations = Vec::new();
    let mut met_by_name = false;
    for patterns in rules {
        if patterns.iter().any(|pattern| is_named(gpu, pattern)) {
            met_by_name = true;
        } else {
            violations.push(Violation::Name {
                allowed: patterns.to_vec(),
                found: gpu.name.clone(),
            });
        }
    }
    // Whoever names a card means all of it, unless the profile has a `mig` rule.
    if met_by_name && mig_rule.is_none() && gpu.mig != Some(false) {
        violations.push(Violation::NotAWholeCard { mig: gpu.mig });
    }
    violations
}

fn is_named(gpu: &Gpu, pattern: &NamePattern) -> bool {
    let card_name = gpu
        .mig_instance
        .as_ref()
        .and_then(|instance| instance.parent_name.as_deref());
    let mut names = gpu.name.as_deref().into_iter().chain(card_name);
    names.any(|name| pattern.matches(name, gpu.vendor))
}

/// A MIG instance passes by its card's UUID only where the profile has `mig = true`.
fn has_allowed_uuid(gpu: &Gpu, allowed: &[String], mig_rule: Option<bool>) -> bool {
    let card_uuid = gpu.parent_uuid().filter(|_| mig_rule == Some(true));
    let mut uuids = gpu.uuids().chain(card_uuid);
    gpu.uuid.is_some()
        && uuids.any(|uuid| {
            allowed
                .iter()
                .any(|choice| choice.eq_ignore_ascii_case(uuid))
        })
}

fn any_accepts<T>(choices: &[T], found: Option<&str>, accepts: fn(&T, &str) -> bool) -> bool {
    found.is_some_and(|found| choices.iter().any(|choice| accepts(choice, found)))
}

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

    /// Where a report records the value that was tested, for the GPU at `place` in its `gpus`.
    pub fn field(&self, place: usize) -> String {
        let of_gpu = |name| format!("gpus[{place}].{name}");
        match self {
            Self::Fault(_) => of_gpu("fault"),
            Self::Prohibited => of_gpu("compute_mode"),
            Self::RemapFailed => of_gpu("remap_failed"),
            Self::Vendor { .. } => of_gpu("vendor"),
            Self::Name { .. } => of_gpu("name"),
            Self::PhysicalIndex { .. } => of_gpu("physical_index"),
            Self::Uuid { .. } => of_gpu("uuid"),
            Self::Architecture { .. } => of_gpu("architecture"),
            Self::TotalMemory { .. } => of_gpu("total_memory_mib"),
            Self::DriverVersion { .. } => "driver_version".into(),
            Self::CudaVersion { .. } => "cuda_version".into(),
            Self::Ecc { .. } => of_gpu("ecc"),
            Self::Mig { .. } | Self::NotAWholeCard { .. } => of_gpu("mig"),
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

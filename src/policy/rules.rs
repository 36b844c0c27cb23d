//! Which hardware qualifies. This is the one evaluation that a launch, `list` and `verify` share.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{NamePattern, Violation};
use crate::gpu::{Architecture, ComputeMode, Driver, Gpu, Size, Vendor, VersionRange};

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

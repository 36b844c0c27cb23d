//! Which hardware qualifies. This is the one evaluation that a launch, `list` and `verify` share.

use std::fmt::Display;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::NamePattern;
use crate::gpu::{Architecture, ComputeMode, Driver, Gpu, Size, Vendor, VersionRange};
use crate::text::{join, or_unknown};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rules {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vendor: Option<Vendor>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allowed_device_names: Option<Vec<NamePattern>>,
    /// From `--model`: the name must match each of these as well.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub models: Vec<NamePattern>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allowed_physical_gpu_indices: Option<Vec<u32>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allowed_uuids: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub single_gpu_per_process: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub architecture: Option<Vec<Architecture>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_total_memory: Option<Size>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub driver_version: Option<Vec<VersionRange>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cuda_version: Option<Vec<VersionRange>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ecc: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mig: Option<bool>,
}

/// One way in which a GPU falls short.
#[derive(Clone, Debug, PartialEq)]
pub struct Violation {
    /// The report's name for the value that was tested.
    pub field: &'static str,
    pub wanted: String,
    /// `None` when the value could not be read, which fails any rule that needs it.
    pub found: Option<String>,
}

impl Violation {
    /// The line for this GPU in a refusal.
    pub fn reason(&self, gpu: &Gpu) -> String {
        let (wanted, found) = (&self.wanted, or_unknown(self.found.as_ref()));
        match self.field {
            "fault" => found,
            "compute_mode" => "in prohibited compute mode".into(),
            "remap_failed" => "its row remapping has failed".into(),
            "physical_index" if gpu.physical_index == Some(gpu.driver_index) => {
                format!("not among the allowed indices {wanted}")
            }
            "physical_index" => {
                format!("its index on the host is {found}; the allowed indices are {wanted}")
            }
            "name" if self.found.is_some() => format!("is {found}; wanted {wanted}"),
            "mig" if gpu.mig == Some(true) => format!("is a MIG instance; wanted {wanted}"),
            "total_memory_mib" => format!("total memory is {found}; wanted {wanted}"),
            field => format!("{} is {found}; wanted {wanted}", field.replace('_', " ")),
        }
    }
}

impl Rules {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Everything that keeps `gpu` from qualifying, the most basic first.
    pub fn violations(&self, gpu: &Gpu, driver: Option<&Driver>) -> Vec<Violation> {
        let mut checks = Checks(Vec::new());
        checks.forbid("fault", "none", gpu.fault.as_ref());
        let prohibited = gpu.compute_mode == Some(ComputeMode::Prohibited);
        checks.forbid(
            "compute_mode",
            "shared or exclusive",
            prohibited.then_some("prohibited"),
        );
        checks.forbid(
            "remap_failed",
            "false",
            gpu.remap_failed.filter(|&failed| failed),
        );

        checks.equal(
            "vendor",
            self.vendor.map(Vendor::key),
            Some(gpu.vendor.key()),
        );
        self.check_names(gpu, &mut checks);
        if let Some(allowed) = &self.allowed_physical_gpu_indices
            && !gpu
                .physical_index
                .is_some_and(|index| allowed.contains(&index))
        {
            checks.fail("physical_index", join(allowed, ", "), gpu.physical_index);
        }
        // A slice passes for its card only where the profile has said that slices will do.
        let uuids = || {
            gpu.uuids()
                .chain(gpu.parent_uuid().filter(|_| self.mig == Some(true)))
        };
        checks.any_of(
            "uuid",
            &self.allowed_uuids,
            gpu.uuid.as_deref(),
            |allowed, _| uuids().any(|uuid| uuid.eq_ignore_ascii_case(allowed)),
        );
        checks.any_of(
            "architecture",
            &self.architecture,
            gpu.architecture.as_deref(),
            Architecture::accepts,
        );
        if let Some(Size(floor)) = self.min_total_memory
            && gpu.total_memory_mib.is_none_or(|total| total < floor)
        {
            let found = gpu.total_memory_mib.map(|total| format!("{total} MiB"));
            checks.fail("total_memory_mib", format!("at least {floor} MiB"), found);
        }
        let driver_version = driver.and_then(|driver| driver.version.as_deref());
        checks.any_of(
            "driver_version",
            &self.driver_version,
            driver_version,
            VersionRange::accepts,
        );
        let cuda_version = driver.and_then(|driver| driver.cuda_version.as_deref());
        checks.any_of(
            "cuda_version",
            &self.cuda_version,
            cuda_version,
            VersionRange::accepts,
        );
        checks.equal("ecc", self.ecc, gpu.ecc);
        checks.equal("mig", self.mig, gpu.mig);
        checks.0
    }

    fn check_names(&self, gpu: &Gpu, checks: &mut Checks) {
        let card_name = gpu
            .mig_instance
            .as_ref()
            .and_then(|instance| instance.parent_name.as_deref());
        let names = || gpu.name.as_deref().into_iter().chain(card_name);
        let rules = self
            .allowed_device_names
            .as_deref()
            .into_iter()
            .chain(self.models.chunks(1));
        let mut met_by_name = false;
        for patterns in rules {
            if patterns
                .iter()
                .any(|pattern| names().any(|name| pattern.matches(name, gpu.vendor)))
            {
                met_by_name = true;
            } else {
                checks.fail("name", join(patterns, " or "), gpu.name.as_ref());
            }
        }
        if met_by_name && self.mig.is_none() && gpu.mig != Some(false) {
            checks.fail(
                "mig",
                "a whole card, since the profile lacks mig = true".into(),
                gpu.mig,
            );
        }
    }
}

struct Checks(Vec<Violation>);

impl Checks {
    fn fail(&mut self, field: &'static str, wanted: String, found: Option<impl Display>) {
        self.0.push(Violation {
            field,
            wanted,
            found: found.map(|found| found.to_string()),
        });
    }

    fn forbid(&mut self, field: &'static str, wanted: &str, found: Option<impl Display>) {
        if found.is_some() {
            self.fail(field, wanted.into(), found);
        }
    }

    fn equal<T: PartialEq + Display>(
        &mut self,
        field: &'static str,
        wanted: Option<T>,
        found: Option<T>,
    ) {
        if let Some(wanted) = wanted
            && found.as_ref() != Some(&wanted)
        {
            self.fail(field, wanted.to_string(), found);
        }
    }

    fn any_of<T: Display>(
        &mut self,
        field: &'static str,
        allowed: &Option<Vec<T>>,
        found: Option<&str>,
        accepts: impl Fn(&T, &str) -> bool,
    ) {
        if let Some(allowed) = allowed
            && !found.is_some_and(|found| allowed.iter().any(|choice| accepts(choice, found)))
        {
            self.fail(field, join(allowed, " or "), found);
        }
    }
}

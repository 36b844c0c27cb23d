//! What the command gets.

use std::ffi::{OsStr, OsString};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Environment, dialect};
use crate::gpu::masks;
use crate::gpu::{Gpu, Inventory, Size, Vendor};
use crate::policy::{Policy, Request, VisibleAs};
use crate::text::join;

pub const REPORT: &str = "GPURUN_REPORT";
pub const RUN_ID: &str = "GPURUN_RUN_ID";

const HEADROOM: Size = Size(2048);
const FIRST_GPU_HEADROOM: Size = Size(3072);

/// PyTorch's name for what the command runs on. AMD's GPUs are `cuda` there too.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Device {
    Cuda,
    Mps,
    Cpu,
}

/// Where a launch with no GPU runs. Without PyTorch's own fallback, an operator that MPS lacks would end the job.
pub fn fallback_device(os: &str, arch: &str, env: &Environment) -> Device {
    let opted_in = env.get("PYTORCH_ENABLE_MPS_FALLBACK").as_deref() == Some("1");
    if (os, arch) == ("macos", "aarch64") && opted_in {
        Device::Mps
    } else {
        Device::Cpu
    }
}

/// Variables to set, and to unset (`None`).
#[derive(Debug, Default)]
pub struct Changes(Vec<(String, Option<OsString>)>);

/// What a launch got.
pub struct Granted<'a> {
    pub inventory: &'a Inventory,
    pub gpus: &'a [&'a Gpu],
    pub device: Device,
    /// Counts the CPUs, which only a fallback needs.
    pub cpus: fn() -> usize,
}

impl Changes {
    pub fn of_profile(policy: &Policy) -> Self {
        let set = policy
            .env
            .iter()
            .map(|(name, value)| (name.clone(), Some(value.into())));
        Self(
            set.chain(policy.unset_env.iter().map(|name| (name.clone(), None)))
                .collect(),
        )
    }

    pub fn put(&mut self, name: &str, value: Option<OsString>) {
        self.0.retain(|(earlier, _)| earlier != name);
        self.0.push((name.into(), value));
    }

    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.put(name, Some(value.into()));
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, Option<&OsStr>)> {
        self.0
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_deref()))
    }

    /// Adds the masks and the variables that describe the grant.
    pub fn expose(&mut self, granted: &Granted, request: &Request) {
        self.set_masks(granted, request.visible_as());
        self.set("GPURUN_GPU_COUNT", granted.gpus.len().to_string());
        self.set("GPURUN_DEVICE", granted.device.to_string());
        self.set("GPURUN_DEVICES", devices(granted, request.workers));
        self.put(
            "GPURUN_MAX_MEMORY",
            max_memory(granted.gpus, request).map(OsString::from),
        );
    }

    fn set_masks(&mut self, granted: &Granted, visible_as: VisibleAs) {
        let vendor = granted.gpus.first().map(|gpu| gpu.vendor);
        if visible_as != VisibleAs::Keep || vendor.is_none() {
            masks::all().for_each(|mask| self.put(mask, None));
            // Empty hides a vendor's GPUs, but where it has none, even an empty mask confuses some programs.
            for other in [Vendor::Nvidia, Vendor::Amd]
                .into_iter()
                .filter(|&other| Some(other) != vendor)
            {
                if granted.inventory.has_hardware(other) {
                    dialect::of(other)
                        .masks()
                        .iter()
                        .for_each(|mask| self.set(mask, ""));
                }
            }
        }
        match vendor {
            Some(vendor) => {
                dialect::of(vendor).write(granted.gpus, visible_as, granted.inventory, self)
            }
            // Also where no GPU was found: the command must see none, whatever the probe missed.
            None => self.set(masks::CUDA, ""),
        }
    }
}

fn devices(granted: &Granted, workers: Option<usize>) -> String {
    let each: Vec<String> = match granted.device {
        Device::Cuda => (0..granted.gpus.len())
            .map(|ordinal| format!("cuda:{ordinal}"))
            .collect(),
        Device::Mps => vec!["mps".into()],
        Device::Cpu => vec!["cpu".into(); (granted.cpus)()],
    };
    join(each.iter().cycle().take(workers.unwrap_or(each.len())), ",")
}

/// A Python literal rather than JSON, because Accelerate needs integer keys.
fn max_memory(gpus: &[&Gpu], request: &Request) -> Option<String> {
    let entry = |(ordinal, gpu): (usize, &&Gpu)| {
        let first = if ordinal == 0 {
            request.first_gpu_headroom.unwrap_or(FIRST_GPU_HEADROOM).0
        } else {
            0
        };
        let kept_back = request.headroom.unwrap_or(HEADROOM).0 + first;
        let mib = request.memory.map(|size| size.0).or(gpu
            .free_memory_mib
            .map(|free| free.saturating_sub(kept_back)));
        Some(format!("{ordinal}: \"{}MiB\"", mib?))
    };
    let entries: Vec<String> = gpus.iter().enumerate().map(entry).collect::<Option<_>>()?;
    (!entries.is_empty()).then(|| format!("{{{}}}", entries.join(", ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mps_needs_apple_silicon_and_the_opt_in() {
        let decide = |os, arch, value: Option<&str>| {
            let env = value
                .map(|value| ("PYTORCH_ENABLE_MPS_FALLBACK", value))
                .into_iter()
                .collect();
            fallback_device(os, arch, &env)
        };
        assert_eq!(decide("macos", "aarch64", Some("1")), Device::Mps);
        assert_eq!(decide("macos", "aarch64", Some("0")), Device::Cpu);
        assert_eq!(decide("macos", "aarch64", None), Device::Cpu);
        assert_eq!(decide("macos", "x86_64", Some("1")), Device::Cpu);
        assert_eq!(decide("linux", "aarch64", Some("1")), Device::Cpu);
    }

    #[test]
    fn every_worker_shares_the_one_mps_device() {
        let granted = Granted {
            inventory: &Inventory::default(),
            gpus: &[],
            device: Device::Mps,
            cpus: || 8,
        };
        assert_eq!(devices(&granted, None), "mps");
        assert_eq!(devices(&granted, Some(3)), "mps,mps,mps");
    }
}

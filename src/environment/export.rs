//! The variables that tell the command what it got.

use std::ffi::OsString;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Portion, mask};
use crate::gpu::{Gpu, Inventory, Size, Vendor, masks};
use crate::os::{Changes, Environment};
use crate::policy::{Request, VisibleAs};
use crate::text::join;

pub const REPORT: &str = "GPURUN_REPORT";
pub const RUN_ID: &str = "GPURUN_RUN_ID";
const UUIDS: &str = "GPURUN_UUIDS";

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

/// Where a launch with no GPU runs. Without PyTorch's own fallback, an operator that MPS lacks
/// would end the job.
pub fn fallback_device(os: &str, arch: &str, env: &Environment) -> Device {
    let opted_in = env.get("PYTORCH_ENABLE_MPS_FALLBACK").as_deref() == Some("1");
    if (os, arch) == ("macos", "aarch64") && opted_in {
        Device::Mps
    } else {
        Device::Cpu
    }
}

/// Shows the command these GPUs and no others. There is at least one.
pub fn expose_gpus(
    changes: &mut Changes,
    gpus: &[&Gpu],
    inventory: &Inventory,
    request: &Request,
    portion: Portion,
) {
    let vendor = gpus[0].vendor;
    if request.visible_as() != VisibleAs::Keep {
        reset_masks(changes, inventory.vendors_besides(vendor));
    }
    mask::dialect_of(vendor).write(gpus, request.visible_as(), inventory, changes);
    let devices: Vec<String> = (0..gpus.len())
        .map(|ordinal| format!("cuda:{ordinal}"))
        .collect();
    describe_grant(changes, gpus, Device::Cuda, &devices, request, portion);
    // Part of the list, or a UUID that two GPUs share, would give a container other GPUs than these.
    let uuids: Option<Vec<&str>> = gpus.iter().map(|gpu| inventory.unique_uuid(gpu)).collect();
    changes.put(UUIDS, uuids.map(|uuids| uuids.join(",").into()));
}

/// Hides every GPU from a command that falls back to `device`.
pub fn expose_no_gpu(
    changes: &mut Changes,
    device: Device,
    cpus: usize,
    inventory: &Inventory,
    request: &Request,
) {
    let present = Vendor::all().filter(|&vendor| inventory.has_hardware(vendor));
    reset_masks(changes, present);
    // Also where no GPU was found: the command must see none, whatever the probe missed.
    changes.set(masks::CUDA, "");
    let count = if device == Device::Cpu { cpus } else { 1 };
    let devices = vec![device.to_string(); count];
    describe_grant(changes, &[], device, &devices, request, Portion::Whole);
    changes.set(UUIDS, "");
}

/// Empties the masks of the `hidden` vendors, and unsets all others: where a vendor has no GPU,
/// even an empty mask confuses some programs.
fn reset_masks(changes: &mut Changes, hidden: impl Iterator<Item = Vendor>) {
    for mask in masks::all() {
        changes.put(mask, None);
    }
    for mask in hidden.flat_map(Vendor::masks) {
        changes.set(mask, "");
    }
}

fn describe_grant(
    changes: &mut Changes,
    gpus: &[&Gpu],
    device: Device,
    devices: &[String],
    request: &Request,
    portion: Portion,
) {
    let workers = request.workers.unwrap_or(devices.len());
    changes.set("GPURUN_GPU_COUNT", gpus.len().to_string());
    changes.set("GPURUN_DEVICE", device.to_string());
    changes.set(
        "GPURUN_DEVICES",
        join(devices.iter().cycle().take(workers), ","),
    );
    changes.put(
        "GPURUN_MAX_MEMORY",
        max_memory(gpus, request, portion).map(OsString::from),
    );
}

/// A Python literal rather than JSON, because Accelerate needs integer keys.
fn max_memory(gpus: &[&Gpu], request: &Request, portion: Portion) -> Option<String> {
    let mut entries = Vec::new();
    for (ordinal, gpu) in gpus.iter().enumerate() {
        let mut kept_back = request.headroom.unwrap_or(HEADROOM).0;
        if ordinal == 0 {
            kept_back += request.first_gpu_headroom.unwrap_or(FIRST_GPU_HEADROOM).0;
        }
        let mib = match request.memory {
            Some(share) => share.0,
            None => portion.memory_mib(gpu, kept_back)?,
        };
        entries.push(format!("{ordinal}: \"{mib}MiB\""));
    }
    (!entries.is_empty()).then(|| format!("{{{}}}", entries.join(", ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mps_needs_apple_silicon_and_the_opt_in() {
        let cases = [
            ("macos", "aarch64", Some("1"), Device::Mps),
            ("macos", "aarch64", Some("0"), Device::Cpu),
            ("macos", "aarch64", None, Device::Cpu),
            ("macos", "x86_64", Some("1"), Device::Cpu),
            ("linux", "aarch64", Some("1"), Device::Cpu),
        ];
        for (os, arch, opt_in, expected) in cases {
            let variable = opt_in.map(|value| ("PYTORCH_ENABLE_MPS_FALLBACK", value));
            let env = variable.into_iter().collect();
            assert_eq!(fallback_device(os, arch, &env), expected);
        }
    }

    #[test]
    fn every_worker_shares_the_one_mps_device() {
        for (workers, expected) in [(None, "mps"), (Some(3), "mps,mps,mps")] {
            let request = Request {
                workers,
                ..Request::default()
            };
            let mut changes = Changes::default();
            expose_no_gpu(
                &mut changes,
                Device::Mps,
                8,
                &Inventory::default(),
                &request,
            );
            let env = Environment::default().with(&changes);
            assert_eq!(env.get("GPURUN_DEVICES").as_deref(), Some(expected));
        }
    }
}

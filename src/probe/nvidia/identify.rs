//! What is asked of every card: who it is, and what decides whether integers can name it.

use nvml_wrapper::enum_wrappers::device::ComputeMode as NvmlComputeMode;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

use super::faults::FaultLog;
use super::raw;
use super::threads::both;
use crate::gpu::{ComputeMode, FaultKind, Gpu, MigInstance, PciAddress, Vendor};

pub fn blank_card(driver_index: u32) -> Gpu {
    Gpu {
        vendor: Vendor::Nvidia,
        driver_index,
        ..Gpu::default()
    }
}

/// The card's handle, and the card or its MIG instances. A card that a cgroup denies gives neither.
pub fn card(nvml: &Nvml, index: u32) -> (Option<Device<'_>>, Vec<Gpu>) {
    let log = FaultLog::default();
    let mut gpus = vec![blank_card(index)];
    let device = match nvml.device_by_index(index) {
        Ok(device) => {
            describe(&device, &mut gpus[0], &log);
            if gpus[0].mig == Some(true) {
                gpus = instances(&device, gpus.remove(0), &log);
            }
            Some(device)
        }
        Err(NvmlError::NoPermission) => return (None, Vec::new()),
        Err(error @ NvmlError::ResetRequired) => log.optional(Err(error)),
        Err(error) => {
            log.lost(&error);
            None
        }
    };
    log.apply_to(&mut gpus);
    (device, gpus)
}

fn describe(device: &Device, gpu: &mut Gpu, log: &FaultLog) {
    let ((uuid, name, minor), (pci, mode, mig_mode)) = both(
        || (device.uuid(), device.name(), raw::minor(device)),
        || (device.pci_info(), device.compute_mode(), device.mig_mode()),
    );
    // A card that has fallen off the bus often answers "unknown error" rather than "lost".
    if let (Err(error @ NvmlError::Unknown), Err(_)) = (&uuid, &name) {
        return log.lost(error);
    }
    gpu.uuid = log.essential("UUID", uuid);
    gpu.name = log.essential("name", name);
    gpu.name_source = gpu.name.as_ref().map(|_| "driver".into());
    gpu.minor = log.optional(minor);
    if let Some(pci) = log.basic("PCI address", pci) {
        let by_number = PciAddress {
            domain: pci.domain,
            bus: pci.bus as u8,
            device: pci.device as u8,
            function: 0,
        };
        gpu.pci_address = Some(pci.bus_id.parse().unwrap_or(by_number));
        gpu.pci_device_id = Some(format!("{:04x}", pci.pci_device_id >> 16));
    }
    let mode = log.basic("compute mode", mode);
    gpu.compute_mode = mode.map(|mode| match mode {
        NvmlComputeMode::Default => ComputeMode::Shared,
        NvmlComputeMode::Prohibited => ComputeMode::Prohibited,
        NvmlComputeMode::ExclusiveProcess | NvmlComputeMode::ExclusiveThread => {
            ComputeMode::Exclusive
        }
    });
    gpu.mig = is_in_mig_mode(mig_mode.map(|mode| mode.current), device, log);
}

fn is_in_mig_mode(mode: Result<u32, NvmlError>, device: &Device, log: &FaultLog) -> Option<bool> {
    match mode {
        Ok(mode) => Some(mode == 1),
        Err(error) if raw::is_unsupported(&error) => Some(false),
        Err(error) => {
            log.basic::<()>("MIG mode", Err(error));
            // No chip before Ampere has MIG, nor those of 8.6 to 8.9.
            let capability = device.cuda_compute_capability().ok()?;
            matches!((capability.major, capability.minor), (..8, _) | (8, 6..)).then_some(false)
        }
    }
}

fn instances(device: &Device, card: Gpu, log: &FaultLog) -> Vec<Gpu> {
    // This counts slots, and any of them may be empty.
    let slots = log.optional(device.mig_device_count()).unwrap_or(0);
    let instances: Vec<Gpu> = (0..slots.min(256))
        .filter_map(|slot| instance(device, &card, slot, log))
        .collect();
    if instances.is_empty() {
        log.record(
            FaultKind::NoMigInstance,
            "in MIG mode, with no instance".into(),
        );
        return vec![card];
    }
    instances
}

fn instance(device: &Device, card: &Gpu, slot: u32, log: &FaultLog) -> Option<Gpu> {
    let handle = log.optional(device.mig_device_by_index(slot))?;
    let gpu_instance = raw::gpu_instance_id(&handle).ok();
    let compute_instance = raw::compute_instance_id(&handle).ok();
    let legacy_uuid = match (&card.uuid, gpu_instance, compute_instance) {
        (Some(card), Some(gpu), Some(compute)) => Some(format!("MIG-{card}/{gpu}/{compute}")),
        _ => None,
    };
    // Before driver 470 an instance answers with its card's UUID.
    let own_uuid = log
        .optional(handle.uuid())
        .filter(|uuid| uuid.starts_with("MIG-"));
    Some(Gpu {
        uuid: own_uuid.or(legacy_uuid.clone()),
        name: log.optional(handle.name()),
        mig_instance: Some(MigInstance {
            index: slot,
            parent_uuid: card.uuid.clone(),
            parent_name: card.name.clone(),
            gpu_instance,
            compute_instance,
            legacy_uuid,
        }),
        ..card.clone()
    })
}

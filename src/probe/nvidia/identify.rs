//! What is asked of every card: who it is, and whether it is divided into MIG instances.

use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

use super::faults::FaultLog;
use super::raw;
use crate::gpu::{FaultKind, Gpu, MigInstance, PciAddress, Vendor};

pub fn blank_card(driver_index: u32) -> Gpu {
    Gpu {
        vendor: Vendor::Nvidia,
        driver_index,
        ..Gpu::default()
    }
}

/// The card's handle, and the card or its MIG instances. A card that a cgroup denies gives neither.
pub fn card(nvml: &Nvml, index: u32) -> (Option<Device<'_>>, Vec<Gpu>) {
    let mut log = FaultLog::default();
    let mut gpus = vec![blank_card(index)];
    let device = match nvml.device_by_index(index) {
        Ok(device) => {
            describe(&device, &mut gpus[0], &mut log);
            if gpus[0].mig == Some(true) {
                gpus = instances(&device, gpus.remove(0), &mut log);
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

fn describe(device: &Device, gpu: &mut Gpu, log: &mut FaultLog) {
    let uuid = device.uuid();
    let name = device.name();
    // A card that has fallen off the bus often answers "unknown error" rather than "lost".
    if let (Err(error @ NvmlError::Unknown), Err(_)) = (&uuid, &name) {
        return log.lost(error);
    }
    gpu.uuid = log.essential("UUID", uuid);
    gpu.name = log.essential("name", name);
    gpu.name_source = gpu.name.as_ref().map(|_| "driver".into());
    gpu.minor = log.optional(raw::minor(device));
    if let Some(pci) = log.basic("PCI address", device.pci_info()) {
        let by_number = PciAddress {
            domain: pci.domain,
            bus: pci.bus as u8,
            device: pci.device as u8,
            function: 0,
        };
        gpu.pci_address = Some(pci.bus_id.parse().unwrap_or(by_number));
        gpu.pci_device_id = Some(format!("{:04x}", pci.pci_device_id >> 16));
    }
    gpu.mig = is_in_mig_mode(device, log);
}

fn is_in_mig_mode(device: &Device, log: &mut FaultLog) -> Option<bool> {
    match device.mig_mode() {
        Ok(mode) => Some(mode.current == 1),
        Err(error) if raw::is_unsupported(&error) => Some(false),
        Err(error) => {
            log.basic::<()>("MIG mode", Err(error));
            // No chip before Ampere has MIG, nor those of 8.6 to 8.9.
            let capability = device.cuda_compute_capability().ok()?;
            matches!((capability.major, capability.minor), (..8, _) | (8, 6..)).then_some(false)
        }
    }
}

fn instances(device: &Device, card: Gpu, log: &mut FaultLog) -> Vec<Gpu> {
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

fn instance(device: &Device, card: &Gpu, slot: u32, log: &mut FaultLog) -> Option<Gpu> {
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

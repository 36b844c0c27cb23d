//! What NVML says of one card. A query that fails leaves its value unknown; only a lost card is a fault.

use std::cell::RefCell;

use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::{
    Clock, ComputeMode as NvmlMode, EccCounter, MemoryError,
};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

use super::raw::{self, Clients};
use crate::gpu::{ComputeMode, Gpu, MigInstance, PciAddress, Vendor};
use crate::os::process;
use crate::probe::parallel::side_by_side;
use crate::probe::{Question, bus};

/// Desktop programs that also open a compute context, as the kernel abbreviates their names.
const DISPLAY_SERVERS: [&str; 7] = [
    "Xorg",
    "Xwayland",
    "gnome-shell",
    "gnome-remote-de",
    "kwin_wayland",
    "kwin_x11",
    "plasmashell",
];

/// Asked on one thread while the others start on the cards.
type DriverVersion<'a> = &'a (dyn Fn() -> Option<&'a str> + Sync);

pub struct Card<'a> {
    pub device: Option<Device<'a>>,
    /// The card, or its MIG instances. Empty if a cgroup denies it.
    pub gpus: Vec<Gpu>,
}

impl<'a> Card<'a> {
    pub fn survey(
        nvml: &'a Nvml,
        index: u32,
        driver_version: DriverVersion,
        question: Question,
    ) -> Self {
        let blank = Gpu {
            vendor: Vendor::Nvidia,
            driver_index: index,
            ..Gpu::default()
        };
        match nvml.device_by_index(index) {
            Ok(device) => {
                let survey = Survey {
                    driver_version,
                    question,
                    lost: RefCell::new(None),
                };
                Self {
                    gpus: survey.card(&device, blank),
                    device: Some(device),
                }
            }
            Err(NvmlError::NoPermission) => Self {
                device: None,
                gpus: Vec::new(),
            },
            Err(error) => Self {
                device: None,
                gpus: vec![Gpu {
                    fault: Some(lost(&error)),
                    ..blank
                }],
            },
        }
    }

    pub fn whole_device(&self) -> Option<&Device<'a>> {
        self.device.as_ref().filter(|_| {
            self.gpus
                .iter()
                .all(|gpu| gpu.fault.is_none() && gpu.mig != Some(true))
        })
    }
}

fn lost(error: &NvmlError) -> String {
    format!("lost: {}", raw::describe(error))
}

struct Survey<'a> {
    driver_version: DriverVersion<'a>,
    question: Question,
    lost: RefCell<Option<String>>,
}

impl Survey<'_> {
    /// The value, noting on the way if the card has fallen off the bus.
    fn ask<T>(&self, answer: Result<T, NvmlError>) -> Option<T> {
        if let Err(error @ (NvmlError::GpuLost | NvmlError::ResetRequired)) = &answer {
            self.lost.replace(Some(lost(error)));
        }
        answer.ok()
    }

    fn card(&self, device: &Device, mut gpu: Gpu) -> Vec<Gpu> {
        let (uuid, name) = (device.uuid(), device.name());
        // A dead card often answers "unknown error" rather than "lost".
        if let (Err(error @ NvmlError::Unknown), Err(_)) = (&uuid, &name) {
            return vec![Gpu {
                fault: Some(lost(error)),
                ..gpu
            }];
        }
        (gpu.uuid, gpu.name) = (self.ask(uuid), self.ask(name));
        gpu.name_source = gpu.name.as_ref().map(|_| "driver".into());
        gpu.minor = self.ask(raw::minor(device));
        if let Some(pci) = self.ask(device.pci_info()) {
            let by_number = PciAddress {
                domain: pci.domain,
                bus: pci.bus as u8,
                device: pci.device as u8,
                function: 0,
            };
            gpu.pci_address = Some(pci.bus_id.parse().unwrap_or(by_number));
            gpu.pci_device_id = Some(format!("{:04x}", pci.pci_device_id >> 16));
            bus::locate(&mut gpu);
        }
        let capability = self
            .ask(device.cuda_compute_capability())
            .map(|cc| (cc.major, cc.minor));
        gpu.architecture = capability.map(|(major, minor)| format!("{major}.{minor}"));
        gpu.compute_mode = self.ask(device.compute_mode()).map(|mode| match mode {
            NvmlMode::Default => ComputeMode::Shared,
            NvmlMode::Prohibited => ComputeMode::Prohibited,
            NvmlMode::ExclusiveProcess | NvmlMode::ExclusiveThread => ComputeMode::Exclusive,
        });
        gpu.mig = match device.mig_mode() {
            Err(error) if raw::is_unsupported(&error) => Some(false),
            // No chip before Ampere has MIG, nor those of 8.6 to 8.9.
            answer => self
                .ask(answer)
                .map(|mode| mode.current == 1)
                .or(match capability {
                    Some((..8, _) | (8, 6..)) => Some(false),
                    _ => None,
                }),
        };
        self.health(device, &mut gpu);
        let mut gpus = if gpu.mig == Some(true) {
            self.instances(device, gpu)
        } else {
            vec![self.usage(device, gpu)]
        };
        if let Some(fault) = self.lost.take() {
            gpus.iter_mut()
                .for_each(|gpu| gpu.fault = Some(fault.clone()));
        }
        gpus
    }

    fn health(&self, device: &Device, gpu: &mut Gpu) {
        gpu.ecc = match device.is_ecc_enabled() {
            // The answer of a card that has no ECC.
            Err(NvmlError::NotSupported) => Some(false),
            answer => self.ask(answer).map(|state| state.currently_enabled),
        };
        if gpu.ecc != Some(false) {
            gpu.uncorrected_ecc_errors =
                self.ask(device.total_ecc_errors(MemoryError::Uncorrected, EccCounter::Volatile));
        }
        (gpu.remap_pending, gpu.remap_failed) = self.ask(raw::remapping(device)).unzip();
        let by_hardware = ThrottleReasons::HW_SLOWDOWN
            | ThrottleReasons::HW_THERMAL_SLOWDOWN
            | ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN;
        gpu.throttled = self
            .ask(device.current_throttle_reasons())
            .map(|reasons| reasons.intersects(by_hardware));
    }

    fn instances(&self, device: &Device, card: Gpu) -> Vec<Gpu> {
        // This counts slots, and any of them may be empty.
        let slots = 0..self.ask(device.mig_device_count()).unwrap_or(0).min(256);
        let instance = |index| {
            let handle = self.ask(device.mig_device_by_index(index))?;
            let (gpu_instance, compute_instance) = raw::instance_ids(&handle);
            let legacy = || {
                Some(format!(
                    "MIG-{}/{}/{}",
                    card.uuid.as_ref()?,
                    gpu_instance?,
                    compute_instance?
                ))
            };
            let gpu = Gpu {
                // Before driver 470 an instance answers with its card's UUID.
                uuid: self
                    .ask(handle.uuid())
                    .filter(|uuid| uuid.starts_with("MIG-"))
                    .or_else(legacy),
                name: self.ask(handle.name()),
                mig_instance: Some(MigInstance {
                    index,
                    parent_uuid: card.uuid.clone(),
                    parent_name: card.name.clone(),
                    gpu_instance,
                    compute_instance,
                    legacy_uuid: legacy(),
                }),
                ..card.clone()
            };
            Some(self.usage(&handle, gpu))
        };
        match slots.filter_map(instance).collect::<Vec<_>>() {
            none if none.is_empty() => {
                vec![Gpu {
                    fault: Some("in MIG mode, with no instance".into()),
                    ..card
                }]
            }
            instances => instances,
        }
    }

    fn usage(&self, device: &Device, mut gpu: Gpu) -> Gpu {
        // Processes before memory: what is allocated in between then counts twice, rather than not at all.
        gpu.processes = self.ask(raw::processes(
            device,
            Clients::Compute,
            (self.driver_version)(),
        ));
        // Where GPU and CPU share memory, some drivers answer with zeros.
        if let Some([total, free, used]) = self
            .ask(raw::memory(device))
            .filter(|[total, ..]| *total > 0)
        {
            [
                gpu.total_memory_mib,
                gpu.free_memory_mib,
                gpu.used_memory_mib,
            ] = [total, free, used].map(|b| Some(b >> 20));
        }
        let looks_busy = gpu.used_memory_mib > gpu.total_memory_mib.map(|total| total / 4)
            || gpu
                .processes
                .as_ref()
                .is_some_and(|processes| !processes.is_empty());
        if (looks_busy || self.question.everything)
            && let Some(graphics) = self.ask(raw::processes(
                device,
                Clients::Graphics,
                (self.driver_version)(),
            ))
        {
            let draws = |pid| graphics.iter().any(|client| client.pid == pid);
            let is_desktop = |pid| {
                draws(pid)
                    && process::name(pid).is_some_and(|name| DISPLAY_SERVERS.contains(&&*name))
            };
            gpu.processes
                .iter_mut()
                .for_each(|processes| processes.retain(|process| !is_desktop(process.pid)));
            let computes = |pid| {
                gpu.processes
                    .iter()
                    .flatten()
                    .any(|process| process.pid == pid)
            };
            let only_drawing = graphics.iter().filter(|client| !computes(client.pid));
            gpu.graphics_memory_mib = Some(
                only_drawing
                    .filter_map(|client| client.used_memory_mib)
                    .sum(),
            );
        }
        gpu
    }
}

/// A query, and the field that its answer goes in.
type Detail = (
    fn(&Device) -> Result<u32, NvmlError>,
    fn(&mut Gpu) -> &mut Option<u32>,
);

const DETAILS: [Detail; 6] = [
    (
        |card| {
            card.enforced_power_limit()
                .map(|milliwatts| milliwatts / 1000)
        },
        |gpu| &mut gpu.power_limit_watts,
    ),
    (
        |card| card.max_clock_info(Clock::SM),
        |gpu| &mut gpu.max_sm_clock_mhz,
    ),
    (
        |card| card.max_clock_info(Clock::Memory),
        |gpu| &mut gpu.max_memory_clock_mhz,
    ),
    (
        |card| card.applications_clock(Clock::SM),
        |gpu| &mut gpu.application_sm_clock_mhz,
    ),
    (
        |card| card.applications_clock(Clock::Memory),
        |gpu| &mut gpu.application_memory_clock_mhz,
    ),
    (
        |card| card.clock_info(Clock::SM),
        |gpu| &mut gpu.sm_clock_mhz,
    ),
];

/// Adds what only the report needs. For a MIG instance, these are its card's.
pub fn describe(cards: &[Card], mut gpus: Vec<Gpu>) -> Vec<Gpu> {
    let device = |gpu: &Gpu| cards.get(gpu.driver_index as usize)?.device.as_ref();
    let queries = gpus
        .iter()
        .flat_map(|gpu| DETAILS.map(|(query, _)| (device(gpu), query)))
        .collect();
    let answers = side_by_side(
        queries,
        |(device, query)| query(device?).ok(),
        || {
            gpus.iter_mut().for_each(|gpu| {
                gpu.vbios_version = device(gpu).and_then(|card| card.vbios_version().ok())
            });
        },
    );
    for (gpu, answers) in gpus.iter_mut().zip(answers.chunks(DETAILS.len())) {
        DETAILS
            .iter()
            .zip(answers)
            .for_each(|((_, field), answer)| *field(gpu) = *answer);
    }
    gpus
}

//! What is asked of the cards that a launch may choose among: health, memory and processes.

use nvml_wrapper::Device;
use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::{EccCounter, MemoryError};
use nvml_wrapper::error::NvmlError;

use super::faults::FaultLog;
use super::raw::{self, Clients, Remapping};
use super::threads::both;
use crate::gpu::{Gpu, Process};
use crate::os::process;
use crate::probe::{bus, platform};

/// With no process and no more memory in use than this, no further answer could make a GPU busy.
const SURELY_IDLE_MIB: u64 = 256;

const THROTTLED_BY_HARDWARE: ThrottleReasons = ThrottleReasons::HW_SLOWDOWN
    .union(ThrottleReasons::HW_THERMAL_SLOWDOWN)
    .union(ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN);

/// Fills in a card, or some of its MIG instances. With `fully`, it skips no query.
pub fn card(device: &Device, gpus: &mut [Gpu], driver_version: Option<&str>, fully: bool) {
    let log = FaultLog::default();
    let (state, health) = both(|| State::read(device, &log), || Health::read(device, &log));
    for gpu in gpus.iter_mut() {
        state.add_to(gpu);
        health.add_to(gpu);
        bus::locate(gpu);
        // A card in MIG mode tells its memory and processes only through its instances.
        let instance = match &gpu.mig_instance {
            Some(instance) => match log.optional(device.mig_device_by_index(instance.index)) {
                None => continue,
                handle => handle,
            },
            None => None,
        };
        let usage = Usage {
            device: instance.as_ref().unwrap_or(device),
            driver_version,
            log: &log,
        };
        // A card that could not tell its ECC mode may be broken, which its load would confirm.
        usage.add_to(gpu, fully || gpu.ecc.is_none());
    }
    log.apply_to(gpus);
}

/// What MIG instances have in common with their card, as does `Health`.
struct State {
    architecture: Option<String>,
    ecc: Option<bool>,
    uncorrected_errors: Option<u64>,
}

impl State {
    fn read(device: &Device, log: &FaultLog) -> Self {
        let capability = log.basic("compute capability", device.cuda_compute_capability());
        let ecc = match device.is_ecc_enabled() {
            // The answer of a card that has no ECC.
            Err(NvmlError::NotSupported) => Some(false),
            result => log
                .basic("ECC mode", result)
                .map(|state| state.currently_enabled),
        };
        let uncorrected_errors = match ecc {
            Some(false) => None,
            _ => log
                .optional(device.total_ecc_errors(MemoryError::Uncorrected, EccCounter::Volatile)),
        };
        Self {
            architecture: capability.map(|cc| format!("{}.{}", cc.major, cc.minor)),
            ecc,
            uncorrected_errors,
        }
    }

    fn add_to(&self, gpu: &mut Gpu) {
        gpu.architecture.clone_from(&self.architecture);
        gpu.ecc = self.ecc;
        gpu.uncorrected_ecc_errors = self.uncorrected_errors;
    }
}

struct Health {
    remapping: Option<Remapping>,
    throttling: Option<ThrottleReasons>,
}

impl Health {
    fn read(device: &Device, log: &FaultLog) -> Self {
        Self {
            remapping: log.optional(raw::remapping(device)),
            throttling: log.optional(device.current_throttle_reasons()),
        }
    }

    fn add_to(&self, gpu: &mut Gpu) {
        gpu.remap_pending = self.remapping.map(|remapping| remapping.pending);
        gpu.remap_failed = self.remapping.map(|remapping| remapping.failed);
        gpu.throttled = self
            .throttling
            .map(|reasons| reasons.intersects(THROTTLED_BY_HARDWARE));
    }
}

/// Asks a whole card, or one MIG instance, who uses it.
struct Usage<'a> {
    device: &'a Device<'a>,
    driver_version: Option<&'a str>,
    log: &'a FaultLog,
}

impl Usage<'_> {
    fn add_to(&self, gpu: &mut Gpu, fully: bool) {
        // Processes before memory: what is allocated in between then counts, rather than not at all.
        gpu.processes = compute_processes(|clients| self.list(clients));
        self.add_memory(gpu);
        let has_processes = gpu.processes.iter().flatten().next().is_some();
        let has_memory_in_use = gpu.used_memory_mib > Some(SURELY_IDLE_MIB);
        if fully || has_processes || has_memory_in_use {
            self.add_graphics(gpu);
        }
        if fully || has_memory_in_use {
            let rates = self.log.basic("load", self.device.utilization_rates());
            gpu.utilization = rates.map(|rates| rates.gpu);
        }
    }

    fn add_memory(&self, gpu: &mut Gpu) {
        let result = raw::memory(self.device);
        // An integrated GPU has no figures to give. Some drivers say so with zeros.
        let has_none = match &result {
            Ok(memory) => memory.total == 0,
            Err(error) => matches!(error, NvmlError::NotSupported),
        };
        if let Some(memory) = self.log.essential("memory", result).filter(|_| !has_none) {
            gpu.total_memory_mib = Some(memory.total >> 20);
            gpu.free_memory_mib = Some(memory.free >> 20);
            gpu.used_memory_mib = Some(memory.used >> 20);
            gpu.reserved_memory_mib = memory.reserved.map(|bytes| bytes >> 20);
        }
        if gpu.is_integrated_nvidia() || (has_none && gpu.mig != Some(true)) {
            gpu.host_memory = platform::host_memory();
        }
    }

    fn add_graphics(&self, gpu: &mut Gpu) {
        let Some(clients) = self.list(Clients::Graphics) else {
            return;
        };
        let computing = gpu.processes.as_deref_mut().unwrap_or_default();
        let drawing = only_drawing(computing, clients);
        let sizes = drawing.iter().filter_map(|client| client.used_memory_mib);
        gpu.graphics_memory_mib = Some(sizes.sum());
    }

    fn list(&self, clients: Clients) -> Option<Vec<Process>> {
        let result = raw::processes(self.device, clients, self.driver_version);
        self.log.optional(result)
    }
}

/// The processes that compute, with their names.
pub fn compute_processes(list: impl Fn(Clients) -> Option<Vec<Process>>) -> Option<Vec<Process>> {
    let mut processes = named(list(Clients::Compute)?);
    // The server alone leaves a GPU free, and some drivers list its clients only apart.
    if processes.iter().any(Process::is_mps_server) {
        let mut clients = list(Clients::Mps).unwrap_or_default();
        clients.retain(|client| processes.iter().all(|known| known.pid != client.pid));
        processes.extend(named(clients));
    }
    Some(processes)
}

fn named(mut processes: Vec<Process>) -> Vec<Process> {
    for found in &mut processes {
        found.name = process::program_name(found.pid);
    }
    processes
}

/// Marks the `computing` processes that are graphics `clients` too, and returns the other clients.
pub fn only_drawing(computing: &mut [Process], clients: Vec<Process>) -> Vec<Process> {
    let mut drawing = Vec::new();
    for client in clients {
        match computing
            .iter_mut()
            .find(|process| process.pid == client.pid)
        {
            Some(process) => process.graphics = true,
            None => drawing.push(client),
        }
    }
    drawing
}

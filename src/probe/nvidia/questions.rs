//! What each `Stage` asks of one card.

use nvml_wrapper::Device;
use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::{
    Clock, ComputeMode as NvmlComputeMode, EccCounter, MemoryError,
};
use nvml_wrapper::error::NvmlError;

use super::faults::FaultLog;
use super::raw::{self, Clients, Fabric};
use crate::gpu::{ComputeMode, FaultKind, Gpu, Process, SMALLEST_JOB_MIB, Version};
use crate::os::process;
use crate::probe::backend::Stage;
use crate::probe::{bus, platform};

/// An idle card has a few MiB in use. The smallest context, that of an MPS server, takes about 25.
const EMPTY_MIB: u64 = 8;

const THROTTLED_BY_HARDWARE: ThrottleReasons = ThrottleReasons::HW_SLOWDOWN
    .union(ThrottleReasons::HW_THERMAL_SLOWDOWN)
    .union(ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN);

/// One round of questions to a card. The answers go into `gpus`.
pub struct CardQuestions<'a> {
    device: &'a Device<'a>,
    /// The card, or some of its MIG instances, which share all but their memory and processes.
    gpus: &'a mut [Gpu],
    driver_version: Option<&'a str>,
    log: FaultLog,
    is_joining_fabric: bool,
}

impl<'a> CardQuestions<'a> {
    pub fn new(device: &'a Device, gpus: &'a mut [Gpu], driver_version: Option<&'a str>) -> Self {
        Self {
            device,
            gpus,
            driver_version,
            log: FaultLog::default(),
            is_joining_fabric: false,
        }
    }

    /// `peers` are the cards that it may be linked to, by their driver indices.
    pub fn ask(&mut self, stage: Stage, peers: &[(u32, &Device)]) {
        match stage {
            Stage::Memory => self.ask_each_gpu(|usage| {
                bus::locate(usage.gpu);
                usage.read_memory();
                if usage.gpu.used_memory_mib.is_none_or(|mib| mib > EMPTY_MIB) {
                    usage.read_processes();
                }
            }),
            Stage::Modes => self.ask_modes(),
            Stage::Health => {
                self.ask_health();
                self.ask_readiness();
                self.ask_each_gpu(|usage| {
                    if usage.gpu.processes.is_none() {
                        usage.read_processes();
                    }
                });
            }
            Stage::Links => self.ask_links(peers),
            Stage::Clocks => self.ask_clocks(),
            Stage::Load => self.ask_each_gpu(|usage| {
                usage.read_graphics_clients();
                usage.read_load();
            }),
        }
    }

    /// Marks the GPUs with any fault that has shown. Returns whether that fault may pass in a few
    /// seconds, because the card is still joining its fabric.
    pub fn finish(self) -> bool {
        self.log.apply_to(self.gpus);
        self.is_joining_fabric && self.gpus[0].fault_kind == Some(FaultKind::FabricNotReady)
    }

    /// A card in MIG mode tells its memory and processes only through its instances.
    fn ask_each_gpu(&mut self, ask: impl Fn(&mut UsageQuestions)) {
        for gpu in self.gpus.iter_mut() {
            let mut instance = None;
            if let Some(slot) = gpu.mig_instance.as_ref().map(|instance| instance.index) {
                instance = self.log.optional(self.device.mig_device_by_index(slot));
                if instance.is_none() {
                    continue;
                }
            }
            ask(&mut UsageQuestions {
                device: instance.as_ref().unwrap_or(self.device),
                gpu,
                driver_version: self.driver_version,
                log: &mut self.log,
            });
        }
    }

    fn ask_modes(&mut self) {
        let Self { device, log, .. } = self;
        let compute_mode = log.basic("compute mode", device.compute_mode());
        let compute_mode = compute_mode.map(|mode| match mode {
            NvmlComputeMode::Default => ComputeMode::Shared,
            NvmlComputeMode::Prohibited => ComputeMode::Prohibited,
            NvmlComputeMode::ExclusiveProcess | NvmlComputeMode::ExclusiveThread => {
                ComputeMode::Exclusive
            }
        });
        let ecc = match device.is_ecc_enabled() {
            // This is the answer of a card that has no ECC.
            Err(NvmlError::NotSupported) => Some(false),
            state => log.basic("ECC mode", state.map(|state| state.currently_enabled)),
        };
        if ecc.is_none() {
            // A card that cannot tell its ECC mode may be broken, which a second failure confirms.
            log.basic("load", device.utilization_rates());
        }
        for gpu in self.gpus.iter_mut() {
            gpu.compute_mode = compute_mode;
            gpu.ecc = ecc;
        }
    }

    fn ask_health(&mut self) {
        let Self { device, log, .. } = self;
        let capability = log.basic("compute capability", device.cuda_compute_capability());
        let capability = capability.map(|it| (it.major, it.minor));
        let remapping = log.optional(raw::remapping(device));
        let throttling = log.optional(device.current_throttle_reasons());
        let mut uncorrected_errors = None;
        let mut retirement_pending = None;
        // A card without ECC finds no errors and no bad pages.
        if self.gpus[0].ecc != Some(false) {
            let errors = device.total_ecc_errors(MemoryError::Uncorrected, EccCounter::Volatile);
            uncorrected_errors = log.optional(errors);
            // From Ampere on, cards remap rows and retire no pages.
            if remapping.is_none() || capability.is_some_and(|(major, _)| major < 8) {
                retirement_pending = log.optional(device.are_pages_pending_retired());
            }
        }
        for gpu in self.gpus.iter_mut() {
            gpu.architecture = capability.map(|(major, minor)| format!("{major}.{minor}"));
            gpu.uncorrected_ecc_errors = uncorrected_errors;
            gpu.retirement_pending = retirement_pending;
            gpu.remap_pending = remapping.map(|remapping| remapping.pending);
            gpu.remap_failed = remapping.map(|remapping| remapping.failed);
            gpu.throttled = throttling.map(|reasons| reasons.intersects(THROTTLED_BY_HARDWARE));
        }
    }

    /// Logs what would keep CUDA from starting.
    fn ask_readiness(&mut self) {
        if let Some(action @ 1..) = self.log.optional(raw::recovery_action(self.device)) {
            self.log
                .record(FaultKind::NeedsReset, recovery_words(action));
        }
        let gpu = &self.gpus[0];
        let capability = gpu.architecture.as_deref().and_then(Version::reported);
        let is_before_hopper = capability.is_some_and(|it| it.compare_to(&[9]).is_lt());
        // Older cards cannot tell, and MIG has no peer links, so there the driver needs no fabric.
        if is_before_hopper || gpu.mig == Some(true) {
            return;
        }
        let fabric = self.log.optional(raw::fabric(self.device));
        self.is_joining_fabric = fabric == Some(Fabric::InProgress);
        let mut not_ready = |why| {
            let cause = format!("its NVLink fabric is not ready: registration {why}");
            self.log.record(FaultKind::FabricNotReady, cause);
        };
        match fabric {
            Some(Fabric::NotStarted) => not_ready("has not started"),
            Some(Fabric::InProgress) => not_ready("is in progress"),
            Some(Fabric::Joined) => self.gpus[0].fabric_failed = Some(false),
            Some(Fabric::Failed) => self.gpus[0].fabric_failed = Some(true),
            Some(Fabric::NotNeeded) | None => {}
        }
    }

    fn ask_links(&mut self, peers: &[(u32, &Device)]) {
        for &(index, peer) in peers {
            if let Some(is_linked) = raw::has_nvlink(self.device, peer) {
                let linked = self.gpus[0].nvlink_peers.get_or_insert_default();
                linked.extend(is_linked.then_some(index));
            }
        }
    }

    fn ask_clocks(&mut self) {
        let Self { device, log, .. } = self;
        let vbios_version = log.optional(device.vbios_version());
        let power_milliwatts = log.optional(device.enforced_power_limit());
        let max_sm = log.optional(device.max_clock_info(Clock::SM));
        let max_memory = log.optional(device.max_clock_info(Clock::Memory));
        let application_sm = log.optional(device.applications_clock(Clock::SM));
        let application_memory = log.optional(device.applications_clock(Clock::Memory));
        let sm = log.optional(device.clock_info(Clock::SM));
        for gpu in self.gpus.iter_mut() {
            gpu.vbios_version.clone_from(&vbios_version);
            gpu.power_limit_watts = power_milliwatts.map(|milliwatts| milliwatts / 1000);
            gpu.max_sm_clock_mhz = max_sm;
            gpu.max_memory_clock_mhz = max_memory;
            gpu.application_sm_clock_mhz = application_sm;
            gpu.application_memory_clock_mhz = application_memory;
            gpu.sm_clock_mhz = sm;
        }
    }
}

fn recovery_words(action: u64) -> String {
    match action {
        1 => "needs a reset, says the driver".into(),
        2 => "needs a reboot of the host, says the driver".into(),
        3 => "needs its peer-to-peer traffic drained, says the driver".into(),
        4 => "needs to be drained and reset, says the driver".into(),
        later => format!("needs recovery action {later}, says the driver"),
    }
}

/// Asks a whole card, or one MIG instance, who uses it.
pub struct UsageQuestions<'a> {
    pub device: &'a Device<'a>,
    pub gpu: &'a mut Gpu,
    pub driver_version: Option<&'a str>,
    pub log: &'a mut FaultLog,
}

impl UsageQuestions<'_> {
    /// The compute processes and, where the GPU is in use, all else that tells by whom.
    fn read_processes(&mut self) {
        self.read_compute_clients();
        let has_processes = self.gpu.processes.iter().flatten().next().is_some();
        if has_processes {
            // Memory is read after the processes, or what they allocate in between would seem free.
            self.read_memory();
        }
        let has_room_for_a_job = self.gpu.used_memory_mib > Some(SMALLEST_JOB_MIB);
        if has_processes || has_room_for_a_job {
            self.read_graphics_clients();
        }
        if has_room_for_a_job {
            self.read_load();
        }
    }

    pub fn read_memory(&mut self) {
        let gpu = &mut *self.gpu;
        let result = raw::memory(self.device);
        // An integrated GPU has no figures to give. Some drivers say so with zeros.
        let has_none = match &result {
            Ok(memory) => memory.total == 0,
            Err(error) => matches!(error, NvmlError::NotSupported),
        };
        let memory = self.log.essential("memory", result).filter(|_| !has_none);
        gpu.total_memory_mib = memory.map(|memory| memory.total >> 20);
        gpu.free_memory_mib = memory.map(|memory| memory.free >> 20);
        gpu.used_memory_mib = memory.map(|memory| memory.used >> 20);
        gpu.reserved_memory_mib = memory.and_then(|memory| Some(memory.reserved? >> 20));
        if gpu.is_integrated_nvidia() || (has_none && gpu.mig != Some(true)) {
            gpu.host_memory = platform::host_memory();
        }
    }

    pub fn read_compute_clients(&mut self) {
        let mut processes = self.list(Clients::Compute).map(named);
        // The server alone leaves a GPU free, and some drivers list its clients only apart.
        if let Some(processes) = &mut processes
            && processes.iter().any(Process::is_mps_server)
        {
            let mut clients = self.list(Clients::Mps).unwrap_or_default();
            clients.retain(|client| processes.iter().all(|known| known.pid != client.pid));
            processes.extend(named(clients));
        }
        self.gpu.processes = processes;
    }

    /// Marks the compute processes that draw too, and notes the clients that only draw.
    pub fn read_graphics_clients(&mut self) {
        let listed = self.list(Clients::Graphics);
        let is_known = listed.is_some();
        let mut clients = listed.unwrap_or_default();
        for process in self.gpu.processes.iter_mut().flatten() {
            process.graphics = clients.iter().any(|client| client.pid == process.pid);
            clients.retain(|client| client.pid != process.pid);
        }
        for client in &mut clients {
            client.graphics = true;
        }
        let sizes = clients.iter().filter_map(|client| client.used_memory_mib);
        self.gpu.graphics_memory_mib = is_known.then(|| sizes.sum());
        self.gpu.drawing_clients = named(clients);
    }

    fn read_load(&mut self) {
        let rates = self.log.basic("load", self.device.utilization_rates());
        self.gpu.utilization = rates.map(|rates| rates.gpu);
    }

    fn list(&mut self, clients: Clients) -> Option<Vec<Process>> {
        let result = raw::processes(self.device, clients, self.driver_version);
        self.log.optional(result)
    }
}

fn named(mut processes: Vec<Process>) -> Vec<Process> {
    // Under gVisor the one pid stands for the whole sandbox, and not for the program that has it.
    if !platform::is_gvisor() {
        for found in &mut processes {
            found.name = process::program_name(found.pid);
        }
    }
    processes
}

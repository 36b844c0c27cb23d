//! What is asked only of a card that is about to be taken: whether CUDA could start on it, and
//! the values that only the report needs.

use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::Clock;

use super::faults::FaultLog;
use super::raw::{self, Fabric};
use super::threads::both;
use crate::gpu::{FaultKind, Gpu, Version};

/// Fills in a card, or some of its MIG instances, which get their card's values.
pub fn card(device: &Device, gpus: &mut [Gpu]) {
    let log = FaultLog::default();
    // The command waits for these calls and for nothing else, so they are made in three lots at once.
    let ((retirement_pending, vbios_version), (limits, clocks)) = both(
        || {
            (
                check_readiness(device, &gpus[0], &log),
                log.optional(device.vbios_version()),
            )
        },
        || both(|| Limits::read(device, &log), || Clocks::read(device, &log)),
    );
    for gpu in gpus.iter_mut() {
        gpu.retirement_pending = retirement_pending;
        gpu.vbios_version.clone_from(&vbios_version);
        gpu.power_limit_watts = limits.power_milliwatts.map(|milliwatts| milliwatts / 1000);
        gpu.max_sm_clock_mhz = limits.sm_mhz;
        gpu.max_memory_clock_mhz = limits.memory_mhz;
        gpu.application_sm_clock_mhz = clocks.application_sm_mhz;
        gpu.application_memory_clock_mhz = clocks.application_memory_mhz;
        gpu.sm_clock_mhz = clocks.sm_mhz;
    }
    log.apply_to(gpus);
}

/// Logs what would keep CUDA from starting, and says whether a page retirement is pending.
fn check_readiness(device: &Device, gpu: &Gpu, log: &FaultLog) -> Option<bool> {
    if let Some(action @ 1..) = log.optional(raw::recovery_action(device)) {
        log.record(FaultKind::NeedsReset, describe_recovery(action));
    }
    if !is_older_than(gpu, 9)
        && let Some(problem) = log.optional(raw::fabric(device)).and_then(describe_fabric)
    {
        let cause = format!("its NVLink fabric is not ready: {problem}");
        log.record(FaultKind::FabricNotReady, cause);
    }
    // Cards from Ampere on remap rows instead, and a card without ECC finds no bad page.
    if gpu.remap_pending.is_some() && !is_older_than(gpu, 8) || gpu.ecc == Some(false) {
        return None;
    }
    log.optional(device.are_pages_pending_retired())
}

fn is_older_than(gpu: &Gpu, major_capability: u32) -> bool {
    let capability = gpu.architecture.as_deref().and_then(Version::reported);
    capability.is_some_and(|capability| capability.compare_to(&[major_capability]).is_lt())
}

fn describe_recovery(action: u64) -> String {
    match action {
        1 => "needs a reset, says the driver".into(),
        2 => "needs a reboot of the host, says the driver".into(),
        3 => "needs its peer-to-peer traffic drained, says the driver".into(),
        4 => "needs to be drained and reset, says the driver".into(),
        later => format!("needs recovery action {later}, says the driver"),
    }
}

fn describe_fabric(fabric: Fabric) -> Option<String> {
    match fabric {
        Fabric::NotNeeded | Fabric::Ready => None,
        Fabric::NotStarted => Some("registration has not started".into()),
        Fabric::InProgress => Some("registration is in progress".into()),
        Fabric::Failed(code) => Some(format!("registration failed with NVML error {code}")),
    }
}

struct Limits {
    power_milliwatts: Option<u32>,
    sm_mhz: Option<u32>,
    memory_mhz: Option<u32>,
}

impl Limits {
    fn read(device: &Device, log: &FaultLog) -> Self {
        Self {
            power_milliwatts: log.optional(device.enforced_power_limit()),
            sm_mhz: log.optional(device.max_clock_info(Clock::SM)),
            memory_mhz: log.optional(device.max_clock_info(Clock::Memory)),
        }
    }
}

struct Clocks {
    application_sm_mhz: Option<u32>,
    application_memory_mhz: Option<u32>,
    sm_mhz: Option<u32>,
}

impl Clocks {
    fn read(device: &Device, log: &FaultLog) -> Self {
        Self {
            application_sm_mhz: log.optional(device.applications_clock(Clock::SM)),
            application_memory_mhz: log.optional(device.applications_clock(Clock::Memory)),
            sm_mhz: log.optional(device.clock_info(Clock::SM)),
        }
    }
}

//! The NVML calls that nvml-wrapper lacks, or has only in a form that older drivers do not.
#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, c_uint, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use nvml_wrapper::Device;
use nvml_wrapper::enums::device::SampleValue;
use nvml_wrapper::error::{NvmlError, nvml_try};
use nvml_wrapper::structs::device::FieldId;
use nvml_wrapper_sys::bindings as sys;

use crate::gpu::{Process, Version};

/// Calls `symbol(handle, arguments...)` if the library has it.
macro_rules! call {
    ($device:expr, $symbol:ident $(, $argument:expr)*) => {
        match $device.nvml().lib().$symbol.as_ref() {
            // SAFETY: the handle is live while `$device` is, and each pointer is to a local of the
            // size that this version of the function writes.
            Ok(function) => nvml_try(unsafe { function($device.handle() $(, $argument)*) }),
            Err(_) => Err(NvmlError::FunctionNotFound),
        }
    };
}

/// Where the loader finds a library that has `symbol`.
pub fn path_of_library(name: &str, symbol: &CStr) -> Option<PathBuf> {
    // SAFETY: this is the library that has just been tried. The symbol is not called, and the path
    // is copied while the library is still loaded.
    unsafe {
        let library = libloading::Library::new(name).ok()?;
        let address = *library.get::<*const c_void>(symbol.to_bytes()).ok()?;
        let mut found = std::mem::zeroed();
        let path = (nix::libc::dladdr(address, &mut found) != 0).then_some(found.dli_fname)?;
        Some(OsStr::from_bytes(CStr::from_ptr(path).to_bytes()).into())
    }
}

/// The driver or the card has no such thing, as opposed to failing to tell.
pub fn is_unsupported(error: &NvmlError) -> bool {
    matches!(
        error,
        NvmlError::NotSupported | NvmlError::FunctionNotFound | NvmlError::FailedToLoadSymbol(_)
    )
}

pub fn describe(error: &NvmlError) -> String {
    match error {
        NvmlError::GpuLost => "it has fallen off the bus (NVML error 15)".into(),
        NvmlError::Unknown => "unknown error (NVML error 999)".into(),
        NvmlError::UnexpectedVariant(code) => format!("NVML error {code}"),
        other => other.to_string(),
    }
}

pub fn minor(device: &Device) -> Result<u32, NvmlError> {
    let mut minor = 0;
    call!(device, nvmlDeviceGetMinorNumber, &mut minor)?;
    Ok(minor)
}

pub fn gpu_instance_id(instance: &Device) -> Result<u32, NvmlError> {
    let mut id = 0;
    call!(instance, nvmlDeviceGetGpuInstanceId, &mut id)?;
    Ok(id)
}

pub fn compute_instance_id(instance: &Device) -> Result<u32, NvmlError> {
    let mut id = 0;
    call!(instance, nvmlDeviceGetComputeInstanceId, &mut id)?;
    Ok(id)
}

/// In bytes.
#[derive(Clone, Copy)]
pub struct Memory {
    pub total: u64,
    pub free: u64,
    pub used: u64,
    /// `None` before driver 510, whose `used` includes it.
    pub reserved: Option<u64>,
}

pub fn memory(device: &Device) -> Result<Memory, NvmlError> {
    match device.memory_info() {
        Ok(memory) => Ok(Memory {
            total: memory.total,
            free: memory.free,
            used: memory.used,
            reserved: Some(memory.reserved),
        }),
        Err(error @ (NvmlError::GpuLost | NvmlError::ResetRequired)) => Err(error),
        Err(_) => {
            let mut memory = sys::nvmlMemory_t {
                total: 0,
                free: 0,
                used: 0,
            };
            call!(device, nvmlDeviceGetMemoryInfo, &mut memory)?;
            Ok(Memory {
                total: memory.total,
                free: memory.free,
                used: memory.used,
                reserved: None,
            })
        }
    }
}

#[derive(Clone, Copy)]
pub struct Remapping {
    pub pending: bool,
    /// A remap has failed at some time.
    pub failed: bool,
}

pub fn remapping(device: &Device) -> Result<Remapping, NvmlError> {
    let mut corrected = 0;
    let mut uncorrected = 0;
    let mut pending = 0;
    let mut failed = 0;
    call!(
        device,
        nvmlDeviceGetRemappedRows,
        &mut corrected,
        &mut uncorrected,
        &mut pending,
        &mut failed
    )?;
    Ok(Remapping {
        pending: pending != 0,
        failed: failed != 0,
    })
}

/// What the driver wants done before the card is used again. 0 is nothing.
pub fn recovery_action(device: &Device) -> Result<u64, NvmlError> {
    field(device, sys::field_id::NVML_FI_DEV_GET_GPU_RECOVERY_ACTION)
}

/// For each cause that power or heat gives. nvml-wrapper renumbers these fields for newer drivers.
pub fn throttled_nanoseconds(device: &Device) -> Vec<Option<u64>> {
    use sys::field_id::*;
    let causes = [
        NVML_FI_DEV_CLOCKS_EVENT_REASON_SW_POWER_CAP,
        NVML_FI_DEV_CLOCKS_EVENT_REASON_SW_THERM_SLOWDOWN,
        NVML_FI_DEV_CLOCKS_EVENT_REASON_HW_THERM_SLOWDOWN,
        NVML_FI_DEV_CLOCKS_EVENT_REASON_HW_POWER_BRAKE_SLOWDOWN,
    ];
    causes.map(|id| field(device, id).ok()).into()
}

/// One of NVML's numbered values.
fn field(device: &Device, id: u32) -> Result<u64, NvmlError> {
    let mut samples = device.field_values_for(&[FieldId(id)])?;
    let sample = samples.pop().ok_or(NvmlError::NoData)??;
    match sample.value? {
        SampleValue::U32(value) => Ok(value.into()),
        SampleValue::U64(value) => Ok(value),
        SampleValue::I64(value) => value.try_into().map_err(|_| NvmlError::NoData),
        SampleValue::F64(_) => Err(NvmlError::NoData),
    }
}

/// How far a card has got in joining its NVSwitch fabric. Until that is settled, CUDA fails with error 802.
#[derive(Clone, Copy, PartialEq)]
pub enum Fabric {
    NotNeeded,
    NotStarted,
    InProgress,
    Joined,
    /// The attempt is over, so CUDA starts. The card has only lost its peer links.
    Failed,
}

pub fn fabric(device: &Device) -> Result<Fabric, NvmlError> {
    let mut info = sys::nvmlGpuFabricInfo_v2_t {
        version: size_of::<sys::nvmlGpuFabricInfo_v2_t>() as u32 | 2 << 24,
        clusterUuid: [0; 16],
        status: 0,
        cliqueId: 0,
        state: 0,
        healthMask: 0,
    };
    // Drivers take the second version of the record from 550 on, whichever is their newest.
    match call!(device, nvmlDeviceGetGpuFabricInfoV, (&raw mut info).cast()) {
        Ok(()) => Ok(fabric_state(info.state, info.status)),
        Err(NvmlError::FunctionNotFound | NvmlError::UnexpectedVariant(_)) => {
            let mut info = sys::nvmlGpuFabricInfo_t {
                clusterUuid: [0; 16],
                status: 0,
                cliqueId: 0,
                state: 0,
            };
            call!(device, nvmlDeviceGetGpuFabricInfo, &mut info)?;
            Ok(fabric_state(info.state, info.status))
        }
        Err(error) => Err(error),
    }
}

fn fabric_state(state: u8, status: u32) -> Fabric {
    match u32::from(state) {
        sys::NVML_GPU_FABRIC_STATE_NOT_STARTED => Fabric::NotStarted,
        sys::NVML_GPU_FABRIC_STATE_IN_PROGRESS => Fabric::InProgress,
        sys::NVML_GPU_FABRIC_STATE_COMPLETED => match nvml_try(status) {
            Ok(()) => Fabric::Joined,
            // The answer of a card that looked for a fabric, and is not on one.
            Err(NvmlError::NotSupported) => Fabric::NotNeeded,
            Err(_) => Fabric::Failed,
        },
        _ => Fabric::NotNeeded,
    }
}

/// True through a bridge or an NVSwitch alike.
pub fn has_nvlink(a: &Device, b: &Device) -> Option<bool> {
    let mut status = 0;
    let nvlink = sys::nvmlGpuP2PCapsIndex_enum_NVML_P2P_CAPS_INDEX_NVLINK;
    call!(a, nvmlDeviceGetP2PStatus, b.handle(), nvlink, &mut status).ok()?;
    Some(status == sys::nvmlGpuP2PStatus_enum_NVML_P2P_STATUS_OK)
}

#[derive(Clone, Copy)]
pub enum Clients {
    Compute,
    Graphics,
    Mps,
}

/// Tries the three generations of the call, newest first. Their records all start with the pid and
/// the bytes used, and differ in length.
pub fn processes(
    device: &Device,
    clients: Clients,
    driver_version: Option<&str>,
) -> Result<Vec<Process>, NvmlError> {
    macro_rules! return_if_known {
        ($words:expr, $compute:ident, $graphics:ident, $mps:ident) => {
            let listed = list($words, |count, records| match clients {
                Clients::Compute => call!(device, $compute, count, records.cast()),
                Clients::Graphics => call!(device, $graphics, count, records.cast()),
                Clients::Mps => call!(device, $mps, count, records.cast()),
            });
            if !matches!(listed, Err(NvmlError::FunctionNotFound)) {
                return listed;
            }
        };
    }
    return_if_known!(
        if has_long_records(driver_version) {
            4
        } else {
            3
        },
        nvmlDeviceGetComputeRunningProcesses_v3,
        nvmlDeviceGetGraphicsRunningProcesses_v3,
        nvmlDeviceGetMPSComputeRunningProcesses_v3
    );
    return_if_known!(
        3,
        nvmlDeviceGetComputeRunningProcesses_v2,
        nvmlDeviceGetGraphicsRunningProcesses_v2,
        nvmlDeviceGetMPSComputeRunningProcesses_v2
    );
    return_if_known!(
        2,
        nvmlDeviceGetComputeRunningProcesses,
        nvmlDeviceGetGraphicsRunningProcesses,
        nvmlDeviceGetMPSComputeRunningProcesses
    );
    Err(NvmlError::FunctionNotFound)
}

/// Drivers 535.43 to 535.86 write a longer record under the name of the third generation.
fn has_long_records(driver_version: Option<&str>) -> bool {
    driver_version
        .and_then(Version::reported)
        .is_some_and(|version| {
            version.compare_to(&[535, 43]).is_ge() && version.compare_to(&[535, 98]).is_lt()
        })
}

/// `words` is the length of a record in 8-byte words.
fn list(
    words: usize,
    call: impl Fn(&mut c_uint, *mut u64) -> Result<(), NvmlError>,
) -> Result<Vec<Process>, NvmlError> {
    // Room for more than any known record, so that a driver with yet another length cannot overrun it.
    const ROOM: usize = 8;
    let mut capacity = 32;
    loop {
        let mut count = capacity;
        let mut buffer = vec![0u64; capacity as usize * ROOM];
        match call(&mut count, buffer.as_mut_ptr()) {
            Err(NvmlError::InsufficientSize(_)) if capacity < 1 << 16 => {
                capacity = count.clamp(capacity, 1 << 16) * 2;
            }
            Err(error) => return Err(error),
            Ok(()) => {
                let records = buffer.chunks_exact(words).take(count as usize);
                return Ok(records.map(read_process).collect());
            }
        }
    }
}

fn read_process(record: &[u64]) -> Process {
    // The pid is the first four bytes, and padding the next four.
    let [a, b, c, d, ..] = record[0].to_ne_bytes();
    let bytes = Some(record[1]).filter(|&bytes| bytes != u64::MAX);
    Process {
        pid: u32::from_ne_bytes([a, b, c, d]),
        used_memory_mib: bytes.map(|bytes| bytes >> 20),
        ..Process::default()
    }
}

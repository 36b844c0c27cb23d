//! The NVML calls that nvml-wrapper lacks, or has only in a form that older drivers do not.
#![allow(unsafe_code)]

use std::ffi::c_uint;

use nvml_wrapper::Device;
use nvml_wrapper::error::{NvmlError, nvml_try};
use nvml_wrapper_sys::bindings as sys;

use crate::gpu::{Process, Version};

/// Calls `symbol(handle, arguments...)` if the library has it.
macro_rules! call {
    ($device:expr, $symbol:ident $(, $argument:expr)*) => {
        match $device.nvml().lib().$symbol.as_ref() {
            // SAFETY: the handle is live while `$device` is, and each pointer is to a local of the size that
            // this version of the function writes.
            Ok(function) => nvml_try(unsafe { function($device.handle() $(, $argument)*) }),
            Err(_) => Err(NvmlError::FunctionNotFound),
        }
    };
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
    call!(device, nvmlDeviceGetMinorNumber, &mut minor).map(|()| minor)
}

/// Total, free and used bytes. The older call counts the driver's own reservation as used.
pub fn memory(device: &Device) -> Result<[u64; 3], NvmlError> {
    match device.memory_info() {
        Ok(memory) => Ok([memory.total, memory.free, memory.used]),
        Err(NvmlError::GpuLost) => Err(NvmlError::GpuLost),
        Err(_) => {
            let mut memory = sys::nvmlMemory_t {
                total: 0,
                free: 0,
                used: 0,
            };
            call!(device, nvmlDeviceGetMemoryInfo, &mut memory)
                .map(|()| [memory.total, memory.free, memory.used])
        }
    }
}

/// Whether a row remap is pending, and whether one has ever failed.
pub fn remapping(device: &Device) -> Result<(bool, bool), NvmlError> {
    let (mut corrected, mut uncorrected, mut pending, mut failed) = (0, 0, 0, 0);
    call!(
        device,
        nvmlDeviceGetRemappedRows,
        &mut corrected,
        &mut uncorrected,
        &mut pending,
        &mut failed
    )?;
    Ok((pending != 0, failed != 0))
}

pub fn instance_ids(instance: &Device) -> (Option<u32>, Option<u32>) {
    let (mut gpu, mut compute) = (0, 0);
    (
        call!(instance, nvmlDeviceGetGpuInstanceId, &mut gpu)
            .ok()
            .map(|()| gpu),
        call!(instance, nvmlDeviceGetComputeInstanceId, &mut compute)
            .ok()
            .map(|()| compute),
    )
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
}

/// Tries the three generations of the call, newest first. Their records all start with the pid and the bytes
/// used, and differ in length.
pub fn processes(
    device: &Device,
    clients: Clients,
    driver_version: Option<&str>,
) -> Result<Vec<Process>, NvmlError> {
    // These drivers write a longer record under the same name.
    let has_long_records = driver_version
        .and_then(Version::reported)
        .is_some_and(|version| {
            version.compare_to(&[535, 43]).is_ge() && version.compare_to(&[535, 98]).is_lt()
        });
    macro_rules! list {
        ($words:expr, $compute:ident, $graphics:ident) => {
            list($words, |count, records| match clients {
                Clients::Compute => call!(device, $compute, count, records.cast()),
                Clients::Graphics => call!(device, $graphics, count, records.cast()),
            })
        };
    }
    let or_older = |newer: Result<Vec<Process>, NvmlError>, older: &dyn Fn() -> _| match newer {
        Err(NvmlError::FunctionNotFound) => older(),
        answer => answer,
    };
    let words = if has_long_records { 4 } else { 3 };
    let v3 = list!(
        words,
        nvmlDeviceGetComputeRunningProcesses_v3,
        nvmlDeviceGetGraphicsRunningProcesses_v3
    );
    let v2 = || {
        list!(
            3,
            nvmlDeviceGetComputeRunningProcesses_v2,
            nvmlDeviceGetGraphicsRunningProcesses_v2
        )
    };
    let v1 = || {
        list!(
            2,
            nvmlDeviceGetComputeRunningProcesses,
            nvmlDeviceGetGraphicsRunningProcesses
        )
    };
    or_older(or_older(v3, &v2), &v1)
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
        let (mut count, mut buffer) = (capacity, vec![0u64; capacity as usize * ROOM]);
        match call(&mut count, buffer.as_mut_ptr()) {
            Err(NvmlError::InsufficientSize(_)) if capacity < 1 << 16 => {
                capacity = count.clamp(capacity, 1 << 16) * 2
            }
            answer => {
                let process = |record: &[u64]| {
                    let [a, b, c, d, ..] = record[0].to_ne_bytes();
                    let bytes = Some(record[1]).filter(|&bytes| bytes != u64::MAX);
                    Process {
                        pid: u32::from_ne_bytes([a, b, c, d]),
                        used_memory_mib: bytes.map(|bytes| bytes >> 20),
                        ..Process::default()
                    }
                };
                return answer.map(|()| {
                    buffer
                        .chunks_exact(words)
                        .take(count as usize)
                        .map(process)
                        .collect()
                });
            }
        }
    }
}

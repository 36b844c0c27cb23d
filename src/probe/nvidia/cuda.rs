//! `check_cuda`: asking the CUDA driver which GPUs the command will see.
//!
//! The loader reads `LD_LIBRARY_PATH` only at exec, and a profile may set it. So the question is put
//! by a second gpurun, started with the command's environment and `HELPER_FLAG`.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_uint};
use std::fmt;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use libloading::{Library, Symbol};
use serde::{Deserialize, Serialize};

use super::library;
use crate::gpu::{DriverFault, Gpu, Vendor};
use crate::os::child::{ChildError, Parent};
use crate::os::{Environment, describe};
use crate::probe::driver_process;
use crate::text::{counted, join, or_unknown};

/// As the only argument, it makes gpurun the helper. It is no part of the public interface.
pub const HELPER_FLAG: &str = "--internal-list-cuda-devices";
const LIBRARY: &str = "libcuda.so.1";

/// Why the CUDA driver gave no list of devices.
#[derive(Debug, Serialize, Deserialize)]
enum CudaError {
    NoHelper(String),
    NoLibrary(String),
    Call { function: String, code: i32 },
}

/// The UUID of each device as 32 hex digits, in CUDA's order.
type Devices = Result<Vec<String>, CudaError>;

/// Whether CUDA starts in `env`, and shows exactly `gpus`, in their order. The process that
/// asks calls `prepare` first.
pub fn check(
    gpus: &[&Gpu],
    env: &Environment,
    prepare: impl FnOnce() -> Result<(), String>,
    timeout: Duration,
) -> Result<(), DriverFault> {
    let (cause, advice) = match ask_helper(env, prepare, timeout) {
        Ok(Ok(shown)) if are_the_same(&shown, gpus) => return Ok(()),
        Ok(Ok(shown)) => (
            describe_mismatch(&shown, gpus),
            "try --visible-as uuid; an MPS daemon or a preloaded library may be renumbering the GPUs".into(),
        ),
        Ok(Err(error)) => (format!("CUDA does not start: {error}"), error.advice()),
        Err(error) => {
            let fault = driver_process::fault(Vendor::Nvidia, error);
            let cause = format!("CUDA does not start: {}", fault.cause);
            return Err(DriverFault { cause, ..fault });
        }
    };
    Err(DriverFault {
        missing: false,
        cause,
        advice,
    })
}

fn ask_helper(
    env: &Environment,
    prepare: impl FnOnce() -> Result<(), String>,
    timeout: Duration,
) -> Result<Devices, ChildError> {
    let mut helper = driver_process::start(|parent| {
        let why = match prepare() {
            Ok(()) => describe(&become_helper(parent, env)),
            Err(why) => why,
        };
        parent.send(&Devices::Err(CudaError::NoHelper(why)));
    })?;
    let devices = helper.receive(timeout)?;
    // Waited for, since in exclusive mode the command could not start beside it.
    helper.join(timeout)?;
    Ok(devices)
}

/// The connection becomes the helper's standard input. Its output is left to what libraries print.
fn become_helper(parent: &Parent, env: &Environment) -> io::Error {
    let connection = match parent.as_fd().try_clone_to_owned() {
        Ok(connection) => connection,
        Err(error) => return error,
    };
    Command::new(own_executable())
        .arg0("gpurun")
        .arg(HELPER_FLAG)
        .env_clear()
        .envs(env.pairs())
        .stdin(connection)
        .exec()
}

fn own_executable() -> PathBuf {
    // This link still leads to the program after an upgrade has replaced its file.
    let link = PathBuf::from("/proc/self/exe");
    if link.exists() {
        link
    } else {
        std::env::current_exe().unwrap_or(link)
    }
}

/// All that the helper does.
pub fn run_helper() {
    if let Ok(connection) = io::stdin().as_fd().try_clone_to_owned() {
        Parent::over(connection.into()).send(&list_devices());
    }
}

/// None of these calls makes a context, so they take no memory on any GPU.
fn list_devices() -> Devices {
    // SAFETY: this is the library that the command is about to load. It is never unloaded.
    let library = unsafe { Library::new(LIBRARY) }.map_err(no_library)?;
    let library: &Library = Box::leak(Box::new(library));
    // SAFETY: the types are those of cuda.h, and each pointer is to a local of the size written.
    unsafe {
        let init: Symbol<unsafe extern "C" fn(c_uint) -> c_int> =
            library.get(b"cuInit").map_err(no_library)?;
        let get_count: Symbol<unsafe extern "C" fn(*mut c_int) -> c_int> =
            library.get(b"cuDeviceGetCount").map_err(no_library)?;
        let get: Symbol<unsafe extern "C" fn(*mut c_int, c_int) -> c_int> =
            library.get(b"cuDeviceGet").map_err(no_library)?;
        // Only the newer call, from CUDA 11.4, tells a MIG instance from its card.
        let get_uuid: Symbol<unsafe extern "C" fn(*mut [u8; 16], c_int) -> c_int> = library
            .get(b"cuDeviceGetUuid_v2")
            .or_else(|_| library.get(b"cuDeviceGetUuid"))
            .map_err(no_library)?;

        succeeded("cuInit", init(0))?;
        let mut count = 0;
        succeeded("cuDeviceGetCount", get_count(&mut count))?;
        let mut uuids = Vec::new();
        for ordinal in 0..count {
            let mut device = 0;
            let mut uuid = [0; 16];
            succeeded("cuDeviceGet", get(&mut device, ordinal))?;
            succeeded("cuDeviceGetUuid", get_uuid(&mut uuid, device))?;
            uuids.push(hex::encode(uuid));
        }
        Ok(uuids)
    }
}

fn no_library(error: libloading::Error) -> CudaError {
    CudaError::NoLibrary(error.to_string())
}

fn succeeded(function: &str, code: c_int) -> Result<(), CudaError> {
    match code {
        0 => Ok(()),
        _ => Err(CudaError::Call {
            function: function.into(),
            code,
        }),
    }
}

fn are_the_same(shown: &[String], gpus: &[&Gpu]) -> bool {
    shown.len() == gpus.len()
        && (shown.iter().zip(gpus)).all(|(digits, gpu)| Some(digits) == uuid_digits(gpu).as_ref())
}

/// The UUID as CUDA gives it: no `GPU-` or `MIG-`, which a Jetson's lacks anyway, and no dashes.
fn uuid_digits(gpu: &Gpu) -> Option<String> {
    let uuid = gpu.uuid.as_deref()?;
    // An instance in the old spelling, MIG-GPU-<card>/<gi>/<ci>, has only its card's UUID.
    let uuid = uuid.split('/').next()?;
    let digits = uuid.trim_start_matches("MIG-").trim_start_matches("GPU-");
    Some(digits.replace('-', "").to_ascii_lowercase())
}

fn describe_mismatch(shown: &[String], gpus: &[&Gpu]) -> String {
    let shown_starts = shown
        .iter()
        .map(|digits| digits.chars().take(8).collect::<String>());
    let chosen_starts = gpus.iter().map(|gpu| {
        or_unknown(uuid_digits(gpu))
            .chars()
            .take(8)
            .collect::<String>()
    });
    format!(
        "CUDA would show the command {} ({}), not the chosen {}",
        counted(shown.len(), "GPU"),
        join(shown_starts, ", "),
        join(chosen_starts, ", ")
    )
}

impl fmt::Display for CudaError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoHelper(why) => write!(f, "gpurun cannot run itself to ask it: {why}"),
            Self::NoLibrary(why) => write!(f, "{why}"),
            Self::Call { function, code } => {
                write!(f, "{function} gave CUDA error {code}")?;
                match known_error(*code) {
                    Some((meaning, _)) => write!(f, " ({meaning})"),
                    None => Ok(()),
                }
            }
        }
    }
}

impl CudaError {
    fn advice(&self) -> String {
        if let (Self::NoLibrary(_), Some(folder)) = (self, library::unusual_folder_of(LIBRARY)) {
            let folder = folder.display();
            return format!(
                "the driver's {LIBRARY} is in {folder}, where the loader does not look: add that folder to LD_LIBRARY_PATH"
            );
        }
        let advice = match self {
            Self::NoHelper(_) => "check that gpurun's own file can be run, or drop --check-cuda",
            Self::NoLibrary(_) => {
                "install the driver's libcuda.so.1; a container needs the compute capability in NVIDIA_DRIVER_CAPABILITIES"
            }
            Self::Call { code, .. } => known_error(*code).map_or(
                "see whether any CUDA program runs here, and tell the machine's administrator",
                |(_, advice)| advice,
            ),
        };
        advice.into()
    }
}

/// What an error code means, and its usual cure.
fn known_error(code: i32) -> Option<(&'static str, &'static str)> {
    Some(match code {
        34 => (
            "the library is a stub",
            "take the CUDA toolkit's stubs folder out of LD_LIBRARY_PATH",
        ),
        100 => (
            "no device",
            "check that this process may open /dev/nvidia*, /dev/nvidia-uvm included",
        ),
        101 => (
            "invalid device",
            "a card that failed to start can stop CUDA for all the others, whatever the mask: see `gpurun list`, and tell the machine's administrator",
        ),
        802 => (
            "the system is not ready",
            "ask the administrator to start nvidia-fabricmanager, of the driver's own version",
        ),
        803 => (
            "libcuda does not match the kernel's driver",
            "take other copies of libcuda, such as CUDA's compat folder, out of LD_LIBRARY_PATH; after a driver upgrade, reboot",
        ),
        804 => (
            "this GPU does not support forward compatibility",
            "take CUDA's compat folder out of LD_LIBRARY_PATH, or upgrade the driver",
        ),
        999 => (
            "unknown error",
            "ask the administrator to load or reload the nvidia_uvm module; a container needs /dev/nvidia-uvm",
        ),
        _ => return None,
    })
}

//! Loading and starting NVML, and what each way of failing to means.

use std::path::Path;

use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;

use super::raw;
use crate::gpu::{DriverFault, Vendor};
use crate::os::files::read_attribute;
use crate::probe::driver_process::ask_the_administrator;

/// Where drivers put their libraries on systems whose loader is not always told: WSL, NixOS, GKE
/// and Apptainer.
const UNUSUAL_FOLDERS: [&str; 4] = [
    "/usr/lib/wsl/lib",
    "/run/opengl-driver/lib",
    "/usr/local/nvidia/lib64",
    "/.singularity.d/libs",
];
const LIBRARY: &str = "libnvidia-ml.so.1";

/// NVML, and its number of cards. It is never shut down: the end of the process does that.
pub fn load() -> Result<(&'static Nvml, u32), NvmlError> {
    let nvml = match init(Path::new(LIBRARY)) {
        Err(error @ NvmlError::LibloadingError(_)) => {
            let paths = UNUSUAL_FOLDERS.map(|folder| Path::new(folder).join(LIBRARY));
            init(paths.iter().find(|path| path.exists()).ok_or(error)?)?
        }
        other => other?,
    };
    let nvml: &'static Nvml = Box::leak(Box::new(nvml));
    Ok((nvml, nvml.device_count()?))
}

fn init(path: &Path) -> Result<Nvml, NvmlError> {
    Nvml::builder().lib_path(path.as_os_str()).init()
}

/// The fault behind an error of `load`. `None` if the library is simply not installed.
pub fn explain(error: &NvmlError) -> Option<DriverFault> {
    let (cause, advice) = match error {
        NvmlError::LibloadingError(error) => {
            // The loader has no error codes, only these words.
            let why = std::error::Error::source(error).map_or(error.to_string(), ToString::to_string);
            if why.contains(&format!("{LIBRARY}: cannot open")) || !cfg!(target_os = "linux") {
                return None;
            }
            (
                format!("{LIBRARY} cannot be loaded: {why}"),
                "reinstall the driver, or check LD_LIBRARY_PATH".into(),
            )
        }
        NvmlError::DriverNotLoaded => (
            "the NVIDIA driver is not loaded (NVML error 9)".into(),
            "see whether nvidia-smi works; if it does, take the CUDA toolkit's stubs folder out of LD_LIBRARY_PATH".into(),
        ),
        NvmlError::LibRmVersionMismatch => (
            format!(
                "the NVIDIA driver/library version mismatch stops NVML (error 18){}",
                loaded_module().map_or(String::new(), |version| format!("; the loaded kernel module is {version}"))
            ),
            "the driver was probably upgraded while running: reboot, or reload the nvidia kernel module".into(),
        ),
        NvmlError::NoPermission | NvmlError::Unknown => (
            format!("the NVIDIA driver cannot be opened: {}", raw::describe(error)),
            "check access to /dev/nvidiactl; a container that has lost it must be restarted".into(),
        ),
        _ => (
            format!("the NVIDIA driver failed to start: {}", raw::describe(error)),
            ask_the_administrator(Vendor::Nvidia),
        ),
    };
    Some(DriverFault {
        missing: matches!(error, NvmlError::DriverNotLoaded),
        cause,
        advice,
    })
}

/// The version of the kernel module, where procfs says.
fn loaded_module() -> Option<String> {
    let text = read_attribute(Path::new("/proc/driver/nvidia/version")).ok()?;
    text.split_whitespace()
        .find(|word| word.contains('.') && word.starts_with(|c: char| c.is_ascii_digit()))
        .map(String::from)
}

//! Loading and starting NVML, and what each way of failing to means.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;

use super::raw;
use crate::gpu::{DriverFault, Vendor};
use crate::os::files::read_attribute;
use crate::os::shown;
use crate::probe::driver_process::ask_the_administrator;

/// Where drivers put their libraries on systems whose loader is not always told: WSL, NixOS, GKE
/// and Apptainer.
const UNUSUAL_FOLDERS: [&str; 5] = [
    "/usr/lib/wsl/lib",
    "/run/opengl-driver/lib",
    "/usr/local/nvidia/lib64",
    "/usr/local/nvidia/lib",
    "/.singularity.d/libs",
];
const LIBRARY: &str = "libnvidia-ml.so.1";

/// The first of those folders that has this library of the driver's.
pub fn unusual_folder_of(library: &str) -> Option<&'static Path> {
    let mut folders = UNUSUAL_FOLDERS.into_iter().map(Path::new);
    folders.find(|folder| folder.join(library).exists())
}

/// Whether the kernel's driver is there, which it is only on a host with a GPU. A sandbox such as
/// gVisor shows no other sign of one. The file alone is no sign, since root's NVML makes it anywhere.
pub fn has_control_device() -> bool {
    let error = File::open("/dev/nvidiactl").err();
    let errno = error.and_then(|error| error.raw_os_error().map(Errno::from_raw));
    !matches!(errno, Some(Errno::ENOENT | Errno::ENXIO | Errno::ENODEV))
}

/// NVML, and its number of cards. It is never shut down: the end of the process does that.
pub fn load() -> Result<(&'static Nvml, u32), NvmlError> {
    let nvml = match init(Path::new(LIBRARY)) {
        Err(error @ NvmlError::LibloadingError(_)) => {
            init(&unusual_folder_of(LIBRARY).ok_or(error)?.join(LIBRARY))?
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
        NvmlError::LibRmVersionMismatch => explain_mismatch(),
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

/// The library and the kernel module are of two releases. Either may be the odd one out.
fn explain_mismatch() -> (String, String) {
    let mut cause =
        String::from("the NVIDIA driver/library version mismatch stops NVML (error 18)");
    if let Some(version) = loaded_module() {
        cause += &format!("; the loaded kernel module is {version}");
    }
    let upgrade = "the driver was probably upgraded while running: reboot, or reload the nvidia kernel module";
    let Some(file) = loaded_file() else {
        return (
            cause,
            format!("check LD_LIBRARY_PATH for a second {LIBRARY}; otherwise {upgrade}"),
        );
    };
    // The file behind the link has the release in its name.
    let target = fs::canonicalize(&file).unwrap_or_else(|_| file.clone());
    cause += &format!("; the loaded library is {}", shown(target));
    let search_path = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let advice = match std::env::split_paths(&search_path).find(|it| Some(&**it) == file.parent()) {
        Some(folder) => format!(
            "LD_LIBRARY_PATH led to that library, so take {} out of it; if that is the driver's own folder, {upgrade}",
            shown(folder)
        ),
        None => format!("LD_LIBRARY_PATH did not lead to that library, so {upgrade}"),
    };
    (cause, advice)
}

/// The path at which `load` finds the library.
fn loaded_file() -> Option<PathBuf> {
    let by_loader = raw::path_of_library(LIBRARY, c"nvmlInit_v2");
    by_loader.or_else(|| Some(unusual_folder_of(LIBRARY)?.join(LIBRARY)))
}

/// The version of the kernel module, where procfs says.
fn loaded_module() -> Option<String> {
    let text = read_attribute(Path::new("/proc/driver/nvidia/version")).ok()?;
    text.split_whitespace()
        .find(|word| word.contains('.') && word.starts_with(|c: char| c.is_ascii_digit()))
        .map(String::from)
}

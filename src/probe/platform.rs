//! What the host itself says that bears on its GPUs.

use std::path::Path;

use nix::sys::utsname::uname;

use crate::gpu::{Driver, HostMemory, Pids, Platform, Vendor, Version};
use crate::os::files::read_attribute;
use crate::os::process;

/// From this driver on, NVIDIA's open kernel modules list a container's processes by its own pids.
const FIRST_WITH_LOCAL_PIDS: [u32; 3] = [535, 113, 1];

pub(super) fn detect() -> Option<Platform> {
    if Path::new("/dev/dxg").exists() {
        Some(Platform::Wsl)
    } else if Path::new("/etc/nv_tegra_release").exists() {
        Some(Platform::Jetson)
    } else {
        None
    }
}

/// gVisor, the sandbox of Modal and GKE, makes up this version for its kernel.
pub(super) fn is_gvisor() -> bool {
    uname().is_ok_and(|kernel| kernel.version() == "#1 SMP Sun Jan 10 15:06:54 PST 2016")
}

/// What the pids in a driver's lists of processes mean to this process.
pub(super) fn pids_of(driver: &Driver) -> Pids {
    let version = driver.version.as_deref().and_then(Version::reported);
    let lists_local_pids = driver.vendor == Vendor::Nvidia
        && version.is_some_and(|version| version.compare_to(&FIRST_WITH_LOCAL_PIDS).is_ge());
    if is_gvisor() {
        Pids::Sandbox
    } else if process::has_host_pids() {
        Pids::Host
    } else if lists_local_pids {
        Pids::Container
    } else {
        Pids::Unrelated
    }
}

/// The memory that an integrated GPU draws on.
pub(super) fn host_memory() -> Option<HostMemory> {
    let meminfo = read_attribute(Path::new("/proc/meminfo")).ok()?;
    Some(HostMemory {
        total_mib: mib_of(&meminfo, "MemTotal:")?,
        available_mib: mib_of(&meminfo, "MemAvailable:")?,
    })
}

fn mib_of(meminfo: &str, key: &str) -> Option<u64> {
    let value = meminfo.lines().find_map(|line| line.strip_prefix(key))?;
    let kib: u64 = value.split_whitespace().next()?.parse().ok()?;
    Some(kib >> 10)
}

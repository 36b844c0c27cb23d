//! What the host itself says that bears on its GPUs.

use std::path::Path;

use crate::gpu::{HostMemory, Platform};
use crate::os::files::read_attribute;

pub(super) fn detect() -> Option<Platform> {
    if Path::new("/dev/dxg").exists() {
        Some(Platform::Wsl)
    } else if Path::new("/etc/nv_tegra_release").exists() {
        Some(Platform::Jetson)
    } else {
        None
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

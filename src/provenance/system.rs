//! The host's processor, memory and distribution, as Linux tells them.

use std::path::Path;

use crate::gpu::CpuList;
use crate::os::files::read_attribute;
use crate::report::Host;

pub fn host() -> Host {
    let read = |path: &str| read_attribute(Path::new(path)).ok();
    let cpus = read("/proc/cpuinfo").unwrap_or_default();
    let memory = read("/proc/meminfo").unwrap_or_default();
    let release = read("/etc/os-release").or_else(|| read("/usr/lib/os-release"));
    let release = release.unwrap_or_default();
    // POWER has the second key. Arm has neither.
    let cpu = setting(&cpus, "model name", ':').or(setting(&cpus, "cpu", ':'));
    let online = read("/sys/devices/system/cpu/online");
    let online = online.and_then(|list| list.parse::<CpuList>().ok());
    let total = setting(&memory, "MemTotal", ':').unwrap_or_default();
    let total_kib = total.trim_end_matches(" kB").parse::<u64>().ok();
    let distribution = setting(&release, "PRETTY_NAME", '=');
    Host {
        cpu: cpu.map(String::from),
        cpu_count: online.map(|cpus| cpus.0.len() as u32),
        memory_mib: total_kib.map(|kib| kib / 1024),
        distribution: distribution.map(|name| name.trim_matches(['"', '\'']).into()),
        ..Host::default()
    }
}

/// The value on the first line that has `key` before `separator`.
pub fn setting<'a>(text: &'a str, key: &str, separator: char) -> Option<&'a str> {
    let mut pairs = text.lines().filter_map(|line| line.split_once(separator));
    let (_, value) = pairs.find(|(name, _)| name.trim() == key)?;
    Some(value.trim())
}

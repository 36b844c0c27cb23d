//! What `--provenance` can read without starting a program: the host, and the command's surroundings.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::{HostRecord, Software, container};
use crate::gpu::CpuList;
use crate::os::files::read_attribute;
use crate::os::{Environment, exec};

/// These decide which libraries a command loads.
const LIBRARY_VARIABLES: [&str; 3] = ["LD_LIBRARY_PATH", "LD_PRELOAD", "LOADEDMODULES"];

/// The processor, the memory and the distribution, as Linux tells them.
pub fn host() -> HostRecord {
    // procfs-core would fail the whole of /proc/meminfo where a line that it expects is missing.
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
    HostRecord {
        cpu: cpu.map(String::from),
        cpu_count: online.map(|cpus| cpus.0.len() as u32),
        memory_mib: total_kib.map(|kib| kib / 1024),
        distribution: distribution.map(|name| name.trim_matches(['"', '\'']).into()),
        ..HostRecord::default()
    }
}

/// The file that a command's first word names.
pub fn executable(program: &OsStr, env: &Environment) -> Option<PathBuf> {
    // Links stay as they are: the one in a virtual environment is what selects its packages.
    std::path::absolute(exec::find(program, env).ok()?).ok()
}

/// All but the packages. `env` is the command's environment.
pub fn software(executable: Option<&Path>, env: &Environment) -> Software {
    let variables = LIBRARY_VARIABLES
        .iter()
        .filter_map(|&name| Some((name.into(), env.raw(name)?.into())));
    Software {
        executable: executable.map(|path| path.as_os_str().into()),
        python_packages: None,
        container: container::find(Path::new("/"), env),
        variables: Some(variables.collect()),
    }
}

/// The value on the first line that has `key` before `separator`.
pub fn setting<'a>(text: &'a str, key: &str, separator: char) -> Option<&'a str> {
    let mut pairs = text.lines().filter_map(|line| line.split_once(separator));
    let (_, value) = pairs.find(|(name, _)| name.trim() == key)?;
    Some(value.trim())
}

//! Pinning this process, and so the command, to some of its CPUs.

use std::collections::BTreeSet;

use nix::errno::Errno;

/// Narrows the CPUs that this process inherited to those that are also in `wanted`, and returns
/// them. If there are none, it keeps all.
#[cfg(target_os = "linux")]
pub fn narrow_to(wanted: &BTreeSet<usize>) -> Result<BTreeSet<usize>, Errno> {
    use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};

    let this_process = nix::unistd::Pid::from_raw(0);
    // A waiter may narrow them for one GPU, and in the end get another.
    static INHERITED: std::sync::OnceLock<Result<CpuSet, Errno>> = std::sync::OnceLock::new();
    let inherited = (*INHERITED.get_or_init(|| sched_getaffinity(this_process)))?;
    let mut kept = BTreeSet::new();
    let mut set = CpuSet::new();
    for &cpu in wanted {
        if inherited.is_set(cpu) == Ok(true) {
            kept.insert(cpu);
            set.set(cpu)?;
        }
    }
    sched_setaffinity(
        this_process,
        if kept.is_empty() { &inherited } else { &set },
    )?;
    Ok(kept)
}

#[cfg(not(target_os = "linux"))]
pub fn narrow_to(_: &BTreeSet<usize>) -> Result<BTreeSet<usize>, Errno> {
    Err(Errno::ENOSYS)
}

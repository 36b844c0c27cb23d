//! Pinning the command to the CPUs nearest its GPUs.

use crate::gpu::{CpuList, Gpu};

/// Narrows this process's CPUs to those local to `gpus`, or says why it left them alone.
pub fn bind(gpus: &[&Gpu]) -> Result<CpuList, String> {
    let mut near = CpuList::default();
    for gpu in gpus {
        let local = gpu
            .local_cpus
            .as_ref()
            .ok_or_else(|| format!("the CPUs nearest GPU {} are unknown", gpu.label()))?;
        near.0.extend(&local.0);
    }
    narrow_to(&near)
}

#[cfg(target_os = "linux")]
fn narrow_to(near: &CpuList) -> Result<CpuList, String> {
    use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};

    let this_process = nix::unistd::Pid::from_raw(0);
    let failed =
        |errno: nix::errno::Errno| format!("the CPU set cannot be changed: {}", errno.desc());
    let inherited = sched_getaffinity(this_process).map_err(failed)?;
    let both = CpuList(
        near.0
            .iter()
            .copied()
            .filter(|&cpu| inherited.is_set(cpu) == Ok(true))
            .collect(),
    );
    if both.0.is_empty() {
        return Err(format!(
            "none of the CPUs nearest the GPUs ({near}) is among those that this process may use"
        ));
    }
    let mut set = CpuSet::new();
    both.0
        .iter()
        .try_for_each(|&cpu| set.set(cpu))
        .and_then(|()| sched_setaffinity(this_process, &set))
        .map_err(failed)?;
    Ok(both)
}

#[cfg(not(target_os = "linux"))]
fn narrow_to(_: &CpuList) -> Result<CpuList, String> {
    Err("this system cannot pin a process to CPUs".into())
}

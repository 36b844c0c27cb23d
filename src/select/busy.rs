//! Whether a GPU is in use, judged from what its driver shows. Claims are weighed elsewhere.

use super::Obstacle;
use crate::gpu::{ComputeMode, Gpu, Platform, Process};
use crate::policy::ProgramPattern;

/// A CUDA context alone takes about this much, so less is no job.
const SMALLEST_JOB_MIB: u64 = 256;
const LOADED_PERCENT: u32 = 50;

pub(super) struct Evidence<'a> {
    pub gpu: &'a Gpu,
    pub platform: Option<Platform>,
    /// From `ignore_processes`.
    pub ignored: &'a [ProgramPattern],
    /// The pids on the GPU that belong to launches which this one runs inside.
    pub enclosing: &'a [u32],
}

#[derive(Debug, PartialEq)]
pub(super) enum Usage {
    Idle,
    /// Idle by every sign but this many MiB, which no visible process holds.
    Doubtful(u64),
    Busy(Obstacle),
}

pub(super) fn judge(evidence: &Evidence) -> Usage {
    let gpu = evidence.gpu;
    let is_exclusive = gpu.compute_mode == Some(ComputeMode::Exclusive);
    let mut jobs = gpu.processes.clone().unwrap_or_default();
    jobs.retain(|process| !evidence.enclosing.contains(&process.pid));
    // In exclusive mode any context shuts the command out, except the one that MPS shares.
    jobs.retain(|process| {
        !process.is_mps_server() && (is_exclusive || !is_resident(process, evidence))
    });
    if !jobs.is_empty() {
        return Usage::Busy(Obstacle::Processes(jobs));
    }
    match unexplained_mib(evidence).zip(gpu.total_memory_mib) {
        Some((used, total)) => judge_memory(used, total, is_exclusive, evidence),
        None => Usage::Idle,
    }
}

/// `used` is the memory that no visible process holds.
fn judge_memory(used: u64, total: u64, is_exclusive: bool, evidence: &Evidence) -> Usage {
    let gpu = evidence.gpu;
    // Here Windows or the page cache holds memory that no process of this system accounts for.
    let is_normal_here =
        evidence.platform == Some(Platform::Wsl) || gpu.counts_page_cache_as_used();
    // A small amount means a job only where the driver's own and the desktop's can be left out.
    let is_exact =
        gpu.reserved_memory_mib.is_some() && (gpu.graphics_memory_mib.is_some() || is_normal_here);
    let is_large = used > total / 4;
    let could_be_a_job = is_large || (is_exact && used > SMALLEST_JOB_MIB);
    if !could_be_a_job {
        return Usage::Idle;
    }
    if !is_normal_here && (is_large || is_exclusive) {
        return Usage::Busy(Obstacle::Memory { used, total });
    }
    match gpu.utilization {
        Some(load @ LOADED_PERCENT..) => Usage::Busy(Obstacle::Load { used, total, load }),
        _ if is_normal_here && !is_large => Usage::Idle,
        _ => Usage::Doubtful(used),
    }
}

/// Whether a process is at home on a GPU that is otherwise idle.
fn is_resident(process: &Process, evidence: &Evidence) -> bool {
    process.is_of_desktop() || is_ignored(process, evidence)
}

fn is_ignored(process: &Process, evidence: &Evidence) -> bool {
    let mut patterns = evidence.ignored.iter();
    (process.name.as_ref()).is_some_and(|name| patterns.any(|pattern| pattern.matches(name)))
}

/// The used memory, less all that visible processes hold. `None` where that cannot be known.
fn unexplained_mib(evidence: &Evidence) -> Option<u64> {
    let gpu = evidence.gpu;
    // What is used of unified memory is the whole host's.
    let used = gpu.used_memory_mib.filter(|_| gpu.host_memory.is_none())?;
    let mut left = used.saturating_sub(gpu.graphics_memory_mib.unwrap_or(0));
    for process in gpu.processes.iter().flatten() {
        let may_be_large =
            evidence.enclosing.contains(&process.pid) || is_ignored(process, evidence);
        match process.used_memory_mib {
            Some(mib) => left = left.saturating_sub(mib),
            None if may_be_large => return None,
            None => {}
        }
    }
    Some(left)
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOTAL: u64 = 8192;

    #[derive(Clone, Copy, Debug)]
    enum Host {
        Ordinary,
        Exclusive,
        /// The reservation cannot be told apart.
        OldDriver,
        Wsl,
        Gh200,
    }

    /// The kind of `Usage`, without its figures.
    #[derive(Debug, PartialEq)]
    enum Kind {
        Idle,
        Warning,
        Process,
        Memory,
        Load,
    }

    fn kind(host: Host, used: u64, load: Option<u32>, processes: &[Process]) -> Kind {
        let gpu = Gpu {
            name: matches!(host, Host::Gh200).then(|| "NVIDIA GH200 144G HBM3e".into()),
            total_memory_mib: Some(TOTAL),
            used_memory_mib: Some(used),
            reserved_memory_mib: (!matches!(host, Host::OldDriver)).then_some(300),
            graphics_memory_mib: Some(0),
            utilization: load,
            compute_mode: matches!(host, Host::Exclusive).then_some(ComputeMode::Exclusive),
            processes: Some(processes.to_vec()),
            ..Gpu::default()
        };
        let evidence = Evidence {
            gpu: &gpu,
            platform: matches!(host, Host::Wsl).then_some(Platform::Wsl),
            ignored: &["olla*".parse().unwrap()],
            enclosing: &[7],
        };
        match judge(&evidence) {
            Usage::Idle => Kind::Idle,
            Usage::Doubtful(_) => Kind::Warning,
            Usage::Busy(Obstacle::Processes(_)) => Kind::Process,
            Usage::Busy(Obstacle::Load { .. }) => Kind::Load,
            Usage::Busy(_) => Kind::Memory,
        }
    }

    #[test]
    fn unexplained_memory() {
        use {Host::*, Kind::*};
        // For 256 MiB, a little more, a quarter, and a little more.
        let table = [
            (Ordinary, Some(49), [Idle, Warning, Warning, Memory]),
            (Ordinary, None, [Idle, Warning, Warning, Memory]),
            (Ordinary, Some(50), [Idle, Load, Load, Memory]),
            (Exclusive, Some(0), [Idle, Memory, Memory, Memory]),
            (OldDriver, Some(0), [Idle, Idle, Idle, Memory]),
            (OldDriver, Some(100), [Idle, Idle, Idle, Memory]),
            (Wsl, Some(49), [Idle, Idle, Idle, Warning]),
            (Wsl, None, [Idle, Idle, Idle, Warning]),
            (Wsl, Some(50), [Idle, Load, Load, Load]),
            (Gh200, Some(0), [Idle, Idle, Idle, Warning]),
            (Gh200, Some(90), [Idle, Load, Load, Load]),
        ];
        for (host, load, expected) in table {
            let found =
                [256, 257, TOTAL / 4, TOTAL / 4 + 1].map(|used| kind(host, used, load, &[]));
            assert_eq!(found, expected, "{host:?} at {load:?}%");
        }
    }

    #[test]
    fn residents_and_jobs() {
        use Kind::*;
        // The pid, name, whether it draws and its MiB; then the verdict in shared and exclusive mode.
        let table = [
            (1, "python", false, Some(5), [Process, Process]),
            (1, "ptyxis", true, Some(511), [Idle, Process]),
            (1, "blender", true, Some(512), [Process, Process]),
            (1, "ptyxis", true, None, [Process, Process]),
            (1, "gnome-shell", true, Some(3000), [Idle, Process]),
            (1, "nvidia-cuda-mps-server", false, Some(28), [Idle, Idle]),
            (1, "ollama", false, Some(7000), [Idle, Process]),
            (1, "Ollama", false, Some(7000), [Process, Process]),
            (7, "python", false, Some(7000), [Idle, Idle]),
        ];
        for (pid, name, graphics, used_memory_mib, expected) in table {
            let process = super::Process {
                pid,
                used_memory_mib,
                name: Some(name.into()),
                graphics,
            };
            let used = used_memory_mib.unwrap_or(0);
            let found = [Host::Ordinary, Host::Exclusive]
                .map(|host| kind(host, used, Some(99), std::slice::from_ref(&process)));
            assert_eq!(found, expected, "{process:?}");
        }
    }

    #[test]
    fn a_resident_explains_only_its_own_memory() {
        let mut ollama = Process {
            name: Some("ollama".into()),
            used_memory_mib: Some(3000),
            ..Process::default()
        };
        assert_eq!(
            kind(Host::Ordinary, 6000, None, &[ollama.clone()]),
            Kind::Memory
        );
        ollama.used_memory_mib = None;
        assert_eq!(kind(Host::Ordinary, 6000, None, &[ollama]), Kind::Idle);
    }
}

//! Who is on a GPU. A launch, `list`, `--watch` and `verify` all take their answer from here, and
//! differ only in which jobs they know of.

use super::{ComputeMode, Gpu, Pids, Platform, Process, Vendor};

/// A CUDA context alone takes about this much, so less is no job.
pub const SMALLEST_JOB_MIB: u64 = 256;
const LOADED_PERCENT: u32 = 50;
/// A desktop's browser and editors can hold this much between them.
const MOST_DESKTOP_DRAWING_MIB: u64 = 2048;
/// No driver or desktop holds more than this, however large the card.
const MOST_IDLE_MIB: u64 = 4096;

/// Where a GPU was looked at from. The default is an ordinary host, with no program ignored.
#[derive(Clone, Copy, Default)]
pub struct Viewpoint<'a> {
    pub platform: Option<Platform>,
    pub pids: Pids,
    /// Whether `ignore_processes` names a program.
    pub ignores: Option<&'a dyn Fn(&str) -> bool>,
}

/// Whose a process is. `J` is whatever the caller knows a job by.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Owner<J> {
    Job(J),
    /// It belongs to none of the jobs that the caller knows of.
    Stranger,
    /// Its pid does not tell, so it could be anybody's.
    Unknown,
}

pub struct Occupant<'a, J> {
    pub process: &'a Process,
    pub owner: Owner<J>,
    /// It is at home on a GPU that is otherwise idle: the desktop, the MPS server or an ignored program.
    pub is_resident: bool,
}

/// Memory that no listed process holds, where that is enough for a job. Sizes are in MiB.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HiddenUse {
    pub used: u64,
    pub total: u64,
    pub sign: HiddenSign,
}

/// What shows that such memory is a job's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HiddenSign {
    /// Nothing does, so the GPU is taken for idle.
    None,
    /// It is too much for an idle GPU.
    Amount,
    /// The GPU is under this load.
    Load(u32),
}

pub struct Occupants<'a, J> {
    pub listed: Vec<Occupant<'a, J>>,
    /// The used memory that no listed process holds, however little.
    pub unexplained_mib: Option<u64>,
    pub hidden: Option<HiddenUse>,
    /// A process can compute here without being listed, or holding memory that shows.
    pub may_omit_processes: bool,
    /// The driver leaves out other containers' processes, and there is memory that could be theirs.
    pub may_hide_containers: bool,
}

impl<'a, J> Occupants<'a, J> {
    /// `job_of` gives the job that a process runs under, if the caller knows of one.
    pub fn of(gpu: &'a Gpu, from: Viewpoint, job_of: impl Fn(&Process) -> Option<J>) -> Self {
        let listed = gpu.processes.iter().flatten().map(|process| Occupant {
            process,
            owner: owner(process, from.pids, job_of(process)),
            is_resident: is_resident(process, from),
        });
        let listed = listed.chain(renderers(gpu, from, &job_of));
        let unexplained = unexplained_mib(gpu);
        // AMD lists the processes that hold VRAM, and an APU computes in the host's memory.
        let is_amd_apu = gpu.vendor == Vendor::Amd && gpu.host_memory.is_some();
        Self {
            listed: listed.collect(),
            unexplained_mib: unexplained,
            hidden: unexplained.and_then(|used| hidden_use(used, gpu, from.platform)),
            // Some drivers show an MPS server in place of its clients.
            may_omit_processes: gpu.processes.is_none() || gpu.runs_mps_server() || is_amd_apu,
            may_hide_containers: from.pids != Pids::Host
                && unexplained.is_none_or(|mib| mib > SMALLEST_JOB_MIB),
        }
    }

    /// The listed processes that are at work, and not known to belong to a job for which `is_own` holds.
    pub fn others(&self, is_own: impl Fn(&J) -> bool) -> impl Iterator<Item = &Occupant<'a, J>> {
        let at_work = self.listed.iter().filter(|occupant| !occupant.is_resident);
        at_work.filter(move |occupant| !occupant.belongs_to(&is_own))
    }

    /// The memory of a job that cannot be seen, if there is a sign of one.
    pub fn hidden_job(&self) -> Option<HiddenUse> {
        self.hidden.filter(|hidden| hidden.sign != HiddenSign::None)
    }

    /// Whether anybody else computes beside a job that may itself be on the GPU.
    pub fn has_others(&self, is_own: impl Fn(&J) -> bool) -> Option<bool> {
        let mut is_in_doubt = self.may_omit_processes || self.may_hide_containers;
        // The job's own managed memory is in no list either.
        is_in_doubt |= self.hidden_job().is_some();
        for other in self.others(is_own) {
            match other.owner {
                Owner::Unknown => is_in_doubt = true,
                Owner::Job(_) | Owner::Stranger => return Some(true),
            }
        }
        (!is_in_doubt).then_some(false)
    }
}

impl<J> Occupant<'_, J> {
    pub fn belongs_to(&self, is_it: impl Fn(&J) -> bool) -> bool {
        matches!(&self.owner, Owner::Job(job) if is_it(job))
    }
}

fn owner<J>(process: &Process, pids: Pids, job: Option<J>) -> Owner<J> {
    match (pids, job) {
        (Pids::Sandbox, _) => Owner::Unknown,
        (_, Some(job)) => Owner::Job(job),
        (Pids::Unrelated, None) => Owner::Unknown,
        // A sandbox that was not recognised as one shows all its processes as the first.
        (Pids::Container, None) if process.pid == 1 => Owner::Unknown,
        (Pids::Host | Pids::Container, None) => Owner::Stranger,
    }
}

fn is_resident(process: &Process, from: Viewpoint) -> bool {
    is_ignored(process, from) || process.is_of_desktop() || process.is_mps_server()
}

fn is_ignored(process: &Process, from: Viewpoint) -> bool {
    let name = process.name.as_deref();
    (from.ignores.zip(name)).is_some_and(|(ignores, name)| ignores(name))
}

/// The clients that only draw and are at work, as a simulator is and a desktop is not.
fn renderers<'a, J>(
    gpu: &'a Gpu,
    from: Viewpoint,
    job_of: impl Fn(&Process) -> Option<J>,
) -> Vec<Occupant<'a, J>> {
    let clients = (gpu.drawing_clients.iter())
        .filter(|client| !client.is_display_server() && !is_ignored(client, from))
        .map(|process| Occupant {
            process,
            owner: owner(process, from.pids, job_of(process)),
            is_resident: false,
        });
    let (mut renderers, strangers): (Vec<_>, Vec<_>) =
        clients.partition(|client| client.belongs_to(|_| true));
    // A job's window goes to whichever GPU has the screen, and takes less than this.
    renderers.retain(|client| client.process.used_memory_mib > Some(SMALLEST_JOB_MIB));

    let sizes = strangers.iter().filter_map(|it| it.process.used_memory_mib);
    let held = sizes.fold(0, u64::saturating_add);
    let is_loaded = gpu.utilization >= Some(LOADED_PERCENT);
    // From a container a display server has no name, and an idle desktop can fill a small card.
    let are_known = from.pids == Pids::Host || strangers.iter().all(|it| it.process.name.is_some());
    let fills_it = are_known && gpu.total_memory_mib.is_some_and(|total| held > total / 2);
    if held > MOST_DESKTOP_DRAWING_MIB && (is_loaded || fills_it) {
        renderers.extend(strangers);
    }
    renderers
}

/// The used memory, less all that listed processes hold. `None` where that cannot be known.
fn unexplained_mib(gpu: &Gpu) -> Option<u64> {
    // What is used of unified memory is the whole host's.
    let used = gpu.used_memory_mib.filter(|_| gpu.host_memory.is_none())?;
    let mut left = used.saturating_sub(gpu.graphics_memory_mib.unwrap_or(0));
    for process in gpu.processes.iter().flatten() {
        let is_small = process.is_of_desktop() || process.is_mps_server();
        let held = process.used_memory_mib.or(is_small.then_some(0))?;
        left = left.saturating_sub(held);
    }
    Some(left)
}

/// `used` is the memory that no listed process holds.
fn hidden_use(used: u64, gpu: &Gpu, platform: Option<Platform>) -> Option<HiddenUse> {
    let total = gpu.total_memory_mib?;
    // Here Windows or the page cache holds memory that no process of this system accounts for.
    let is_normal_here = platform == Some(Platform::Wsl) || gpu.counts_page_cache_as_used();
    // A small amount means a job only where the driver's own and the desktop's can be left out.
    let is_exact =
        gpu.reserved_memory_mib.is_some() && (gpu.graphics_memory_mib.is_some() || is_normal_here);
    let is_large = used > total / 4 || (used > MOST_IDLE_MIB && !is_normal_here);
    let could_be_a_job = is_large || (is_exact && used > SMALLEST_JOB_MIB);
    let is_exclusive = gpu.compute_mode == Some(ComputeMode::Exclusive);
    let sign = match gpu.utilization {
        _ if !could_be_a_job => return None,
        _ if !is_normal_here && (is_large || is_exclusive) => HiddenSign::Amount,
        Some(load @ LOADED_PERCENT..) => HiddenSign::Load(load),
        _ if is_normal_here && !is_large => return None,
        _ => HiddenSign::None,
    };
    Some(HiddenUse { used, total, sign })
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOTAL: u64 = 8192;
    const OWN_PID: u32 = 7;

    #[derive(Clone, Copy, Debug)]
    enum Kind {
        Ordinary,
        Exclusive,
        /// The reservation cannot be told apart.
        OldDriver,
        Wsl,
        Gh200,
    }

    fn gpu(host: Kind, used: u64, load: Option<u32>, processes: &[Process]) -> Gpu {
        Gpu {
            name: matches!(host, Kind::Gh200).then(|| "NVIDIA GH200 144G HBM3e".into()),
            total_memory_mib: Some(TOTAL),
            used_memory_mib: Some(used),
            reserved_memory_mib: (!matches!(host, Kind::OldDriver)).then_some(300),
            graphics_memory_mib: Some(0),
            utilization: load,
            compute_mode: matches!(host, Kind::Exclusive).then_some(ComputeMode::Exclusive),
            processes: Some(processes.to_vec()),
            ..Gpu::default()
        }
    }

    fn occupants(gpu: &Gpu, host: Kind, pids: Pids) -> Occupants<'_, ()> {
        let from = Viewpoint {
            platform: matches!(host, Kind::Wsl).then_some(Platform::Wsl),
            pids,
            ignores: Some(&|name| name == "ollama"),
        };
        Occupants::of(gpu, from, |process| (process.pid == OWN_PID).then_some(()))
    }

    fn process(pid: u32, name: &str, graphics: bool, used_memory_mib: Option<u64>) -> Process {
        Process {
            pid,
            used_memory_mib,
            name: Some(name.into()),
            graphics,
        }
    }

    #[test]
    fn unexplained_memory() {
        use Kind::*;
        let (idle, doubt, amount) = (None, Some(HiddenSign::None), Some(HiddenSign::Amount));
        let load = Some(HiddenSign::Load(50));
        // For 256 MiB, a little more, a quarter, and a little more.
        let table = [
            (Ordinary, Some(49), [idle, doubt, doubt, amount]),
            (Ordinary, None, [idle, doubt, doubt, amount]),
            (Ordinary, Some(50), [idle, load, load, amount]),
            (Exclusive, Some(0), [idle, amount, amount, amount]),
            (OldDriver, Some(0), [idle, idle, idle, amount]),
            (OldDriver, Some(100), [idle, idle, idle, amount]),
            (Wsl, Some(49), [idle, idle, idle, doubt]),
            (Wsl, None, [idle, idle, idle, doubt]),
            (Wsl, Some(50), [idle, load, load, load]),
            (Gh200, Some(0), [idle, idle, idle, doubt]),
            (Gh200, Some(50), [idle, load, load, load]),
        ];
        for (host, load, expected) in table {
            let found = [256, 257, TOTAL / 4, TOTAL / 4 + 1].map(|used| {
                let gpu = gpu(host, used, load, &[]);
                let hidden = occupants(&gpu, host, Pids::Host).hidden;
                hidden.map(|hidden| hidden.sign)
            });
            assert_eq!(found, expected, "{host:?} at {load:?}%");
        }
    }

    #[test]
    fn residents_and_own_processes_are_not_others() {
        let table = [
            (process(2, "python", false, Some(5)), 1),
            (process(2, "ptyxis", true, Some(511)), 0),
            (process(2, "blender", true, Some(512)), 1),
            (process(2, "ptyxis", true, None), 1),
            (process(2, "gnome-shell", true, Some(3000)), 0),
            (process(2, "nvidia-cuda-mps-server", false, Some(28)), 0),
            (process(2, "ollama", false, Some(7000)), 0),
            (process(OWN_PID, "python", false, Some(7000)), 0),
        ];
        for (process, others) in table {
            let used = process.used_memory_mib.unwrap_or(0);
            let gpu = gpu(
                Kind::Ordinary,
                used,
                Some(99),
                std::slice::from_ref(&process),
            );
            let found = occupants(&gpu, Kind::Ordinary, Pids::Host);
            let found = (found.others(|()| true).count(), found.hidden);
            assert_eq!(found, (others, None), "{process:?}");
        }
    }

    #[test]
    fn a_resident_explains_only_its_own_memory() {
        for (mib, hidden_mib) in [(Some(3000), Some(3000)), (None, None)] {
            let gpu = gpu(
                Kind::Ordinary,
                6000,
                None,
                &[process(2, "ollama", false, mib)],
            );
            let hidden = occupants(&gpu, Kind::Ordinary, Pids::Host).hidden_job();
            assert_eq!(hidden.map(|hidden| hidden.used), hidden_mib);
        }
    }

    #[test]
    fn only_what_the_pids_can_show_is_concluded() {
        use Pids::*;
        // The pids, who is listed and the unexplained MiB; then whether others are there.
        let table: [(_, &[u32], _, _); _] = [
            (Host, &[], 2000, Some(false)),
            (Host, &[OWN_PID], 3000, None),
            (Host, &[OWN_PID, 2], 0, Some(true)),
            (Host, &[1], 0, Some(true)),
            (Container, &[OWN_PID], 256, Some(false)),
            (Container, &[OWN_PID], 257, None),
            (Container, &[OWN_PID, 2], 0, Some(true)),
            (Container, &[1], 0, None),
            (Unrelated, &[2], 0, None),
            (Sandbox, &[OWN_PID], 0, None),
            (Sandbox, &[2], 0, None),
        ];
        for (pids, listed, unexplained, expected) in table {
            let processes = listed
                .iter()
                .map(|&pid| process(pid, "python", false, Some(500)));
            let used = unexplained + 500 * listed.len() as u64;
            let gpu = gpu(Kind::Ordinary, used, None, &Vec::from_iter(processes));
            let found = occupants(&gpu, Kind::Ordinary, pids).has_others(|()| true);
            assert_eq!(found, expected, "{pids:?} {listed:?} {unexplained}");
        }
    }
}

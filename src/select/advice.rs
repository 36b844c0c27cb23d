//! What a refusal tells the user to try. A change to the request is tried out first, and offered only
//! if it works.

use std::fmt;

use super::booking::Booking;
use super::launch::Launch;
use super::occupancy::Occupancy;
use super::pick::{pick, verdicts};
use super::plan::Plan;
use super::pool::Pool;
use super::shortfall::{Doubt, Shortfall};
use super::verdict::{Obstacle, Reason};
use crate::environment::{RESTORE_MASK, Scope};
use crate::gpu::{
    DeviceId, FaultKind, Gpu, GpuPosition, Inventory, Platform, Process, Size, Vendor,
};
use crate::policy::{Count, NamePattern, ProgramPattern, Sharing, VisibleAs, Wait, builtin};
use crate::text::{join, or_unknown, printable};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Advice {
    // Changes to the request or its rules. Each is offered only after it has been tried out.
    TakeThoseThatQualify(usize),
    TakeUpTo(usize),
    TakeOneInstance,
    LessMemory(Size),
    LessCombinedMemory(Size),
    CombineMemory(Size),
    MemoryOnOneGpu(Size),
    DropMemory,
    VisibleAsAuto,
    WidenName(NamePattern),
    /// A built-in profile, in place of a `--model` that is all but its name.
    UseProfile(&'static str),
    /// Each GPU's label and UUID.
    UseOtherIds(Vec<(String, Option<String>)>),
    NameDisplayAdapter(String),
    /// What the smallest occupant is called.
    ShareWith(String),
    IgnoreProcesses(Vec<ProgramPattern>),

    // For a GPU that is busy. These follow "try".
    Wait,
    WaitLonger,
    DropDryRun,
    RankTriesLater,
    OneGpuEach,
    ShareAmongRanks,
    /// The variable that gave the local rank, and that rank.
    CheckRank(String, u32),

    // Things to do outside the request.
    FallBack {
        has_rules: bool,
    },
    Simulate,
    AttachSooner,
    AllowConfining,
    UnsetMask,
    RestoreMask,
    /// The scheduler's own way to ask for a GPU.
    AskScheduler(&'static str),
    AskSchedulerForOthers,
    SettleDoubt(Doubt),
    BindGpus,
    ExposeDevices,
    NodeLacksGpus,
    UseVendor(Vendor),
    NameByUuid,
    RunWithoutGpurun(Platform),
    CheckFabric,
    RaiseTimeout,
    AskForReset,
    TellAdministrator,
    /// The host file's path.
    AskAboutWithheld(String),
    OfDriver(String),
    LookAround,
}

impl Advice {
    /// For a broken GPU.
    fn repair(kind: Option<FaultKind>) -> Self {
        match kind {
            Some(FaultKind::FabricNotReady) => Self::CheckFabric,
            Some(FaultKind::Hung) => Self::RaiseTimeout,
            Some(FaultKind::NeedsReset) => Self::AskForReset,
            _ => Self::TellAdministrator,
        }
    }

    /// The launch that follows this advice. `None` if the advice is not about it.
    fn followed(&self, launch: &Launch) -> Option<Launch> {
        let mut followed = launch.clone();
        let policy = &mut followed.policy;
        let request = &mut policy.request;
        match self {
            Self::TakeThoseThatQualify(count) => {
                request.gpus = Some(Count::Between(*count, *count))
            }
            Self::TakeUpTo(most) => request.gpus = Some(Count::Between(1, *most)),
            Self::TakeOneInstance => request.gpus = Some(Count::ONE),
            Self::LessMemory(size) => request.memory = Some(*size),
            Self::LessCombinedMemory(size) => request.combined_memory = Some(*size),
            Self::CombineMemory(size) => {
                request.memory = None;
                request.combined_memory = Some(*size);
            }
            Self::MemoryOnOneGpu(size) => {
                request.combined_memory = None;
                request.memory = Some(*size);
            }
            Self::DropMemory => {
                request.memory = None;
                request.combined_memory = None;
            }
            Self::VisibleAsAuto => request.visible_as = Some(VisibleAs::Auto),
            Self::WidenName(narrow) => {
                let rules = &mut policy.rules;
                let names = rules.allowed_device_names.iter_mut().flatten();
                for pattern in names
                    .chain(&mut rules.models)
                    .filter(|name| *name == narrow)
                {
                    *pattern = format!("* {narrow}").parse().ok()?;
                }
            }
            Self::UseProfile(name) => policy.rules = builtin::rules_of(name)?,
            Self::UseOtherIds(gpus) => request.device = Some(devices(&gpus.first()?.0)?),
            Self::NameDisplayAdapter(label) => request.device = Some(devices(label)?),
            Self::ShareWith(_) => request.memory = Some(Size(1)),
            Self::IgnoreProcesses(names) => {
                let ignored = request.ignore_processes.get_or_insert_default();
                ignored.extend_from_slice(names);
            }
            _ => return None,
        }
        // Given as flags, its keys must not conflict with each other or with the rules.
        let as_flags = policy
            .clone()
            .with_flags(policy.request.clone(), policy.rules.models.clone());
        as_flags.is_ok().then_some(followed)
    }
}

fn devices(label: &str) -> Option<Vec<DeviceId>> {
    Some(vec![label.parse().ok()?])
}

impl fmt::Display for Advice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = match self {
            Self::TakeThoseThatQualify(count) => {
                &format!("to take only those that do, add --gpus {count}")
            }
            Self::TakeUpTo(most) => &format!("write --gpus 1-{most} to take as many as are free"),
            Self::TakeOneInstance => {
                "ask for one with --gpus 1, or give each process its own with --per-rank"
            }
            Self::LessMemory(size) => {
                &format!("ask for less: --memory {size} is about the most here")
            }
            Self::LessCombinedMemory(size) => {
                &format!("ask for less: --combined-memory {size} is about the most here")
            }
            Self::CombineMemory(size) => {
                &format!("to spread it over several GPUs, write --combined-memory {size} instead")
            }
            Self::MemoryOnOneGpu(size) => {
                &format!("to book it on one GPU, write --memory {size} instead")
            }
            Self::DropMemory => "to take a whole GPU, ask for no amount of memory",
            Self::AllowConfining => {
                "run without it, with --confine=false, or ask the administrator to allow user namespaces"
            }
            Self::AttachSooner => "restart the process, and attach before it first uses a GPU",
            Self::VisibleAsAuto => "try --visible-as auto",
            Self::WidenName(pattern) => &printable(&format!(
                "a name must match whole; if that is the card you mean, write '* {pattern}'"
            )),
            Self::UseProfile(name) => {
                &format!("{name} is a profile: write -p {name} instead of --model")
            }
            Self::UseOtherIds(gpus) => {
                let lines = gpus
                    .iter()
                    .map(|(label, uuid)| format!("\n  {label}  {}", or_unknown(uuid.as_ref())));
                &format!("ids that would work:{}", join(lines, ""))
            }
            Self::NameDisplayAdapter(label) => {
                &format!("to run on the display adapter, add --device {label}")
            }
            Self::ShareWith(occupant) => &format!("--memory SIZE to fit beside {occupant}"),
            Self::IgnoreProcesses(names) => &printable(&format!(
                "--ignore-processes {} if that is no job",
                join(names, ",")
            )),

            Self::Wait => "--wait to queue",
            Self::WaitLonger => "a longer --wait",
            Self::DropDryRun => "without --dry-run, to queue",
            Self::RankTriesLater => "again later (--per-rank never waits)",
            Self::OneGpuEach => {
                "--gpus 1 on each launch, since in a job the default is all its GPUs"
            }
            Self::ShareAmongRanks => "--per-rank or --gpus all, if ranks are meant to share",
            Self::CheckRank(variable, rank) => &format!(
                "with {variable} unset if it was only inherited: the holder has {variable}={rank} too"
            ),

            Self::FallBack { has_rules: false } => "to run without a GPU, add --fallback",
            Self::FallBack { has_rules: true } => {
                "to run without a GPU, put fallback = true in the profile (--fallback is for profiles without rules)"
            }
            Self::Simulate => "to try gpurun on made-up GPUs, add --simulate lab",
            Self::UnsetMask => "unset it to use this machine's GPUs",
            Self::RestoreMask => RESTORE_MASK,
            Self::AskScheduler(how) => how,
            Self::AskSchedulerForOthers => {
                "ask the scheduler for the GPUs that the launch needs, or see `gpurun profile list` for another profile"
            }
            Self::SettleDoubt(doubt) => &doubt.ways_in(),
            Self::BindGpus => {
                "drop --gpu-bind=none (and leave the mask set), or ask the site for ConstrainDevices=yes"
            }
            Self::ExposeDevices => {
                "a container or cgroup may hide them: check its device options, such as docker run --gpus"
            }
            Self::NodeLacksGpus => {
                "tell the cluster's administrator; a container needs its GPU option, such as apptainer --nv"
            }
            Self::UseVendor(vendor) => &format!(
                "to use this host's {vendor} GPUs, put vendor = {:?} in the profile",
                vendor.key()
            ),
            Self::NameByUuid => {
                "the host's numbering cannot be seen from here; name the GPUs with allowed_uuids instead"
            }
            Self::RunWithoutGpurun(Platform::Wsl) => {
                "for an NVIDIA card, update its Windows driver; for any other, start the command without gpurun"
            }
            Self::RunWithoutGpurun(_) => {
                "install NVML if the platform has it, or start the command without gpurun"
            }
            Self::CheckFabric => {
                "ask the machine's administrator to check nvidia-fabricmanager; just after a boot, wait a minute"
            }
            Self::RaiseTimeout => {
                "if it is only slow, raise --probe-timeout; otherwise tell the machine's administrator"
            }
            Self::AskForReset => {
                "ask the machine's administrator for that reset (nvidia-smi -r) or reboot"
            }
            Self::TellAdministrator => {
                "tell the machine's administrator, and use another GPU meanwhile"
            }
            Self::AskAboutWithheld(file) => &printable(&format!(
                "{file} sets no end to this, so --wait will not help; ask the machine's administrator"
            )),
            Self::OfDriver(advice) => &printable(advice),
            Self::LookAround => {
                "see `gpurun list` for what is here, and `gpurun profile list` for other profiles"
            }
        };
        f.write_str(text)
    }
}

/// These keep a model in memory while idle, so waiting for one to end is in vain.
const MODEL_SERVERS: [&str; 4] = [
    "ollama",
    "ollama_llama_server",
    "llama-server",
    "tritonserver",
];

/// `broken` are the GPUs whose repair would let the request be met.
pub(super) fn for_shortfall(
    shortfall: &Shortfall,
    pool: &Pool,
    broken: &[GpuPosition],
    launch: &Launch,
    inventory: &Inventory,
    scope: &Scope,
) -> Vec<Advice> {
    if scope.gpus.is_empty() {
        return for_empty_scope(shortfall, launch, inventory, scope);
    }
    if matches!(shortfall, Shortfall::AlreadyOn(_)) {
        return vec![Advice::AttachSooner];
    }
    let mut advice = changes_to_try(shortfall, pool, launch, inventory, scope);
    advice.retain(|change| {
        let followed = change.followed(launch);
        followed.is_some_and(|launch| Plan::if_possible(&launch, inventory, scope).is_some())
    });
    // Giving up the amount altogether is the last resort.
    if advice.len() > 1 {
        advice.retain(|change| *change != Advice::DropMemory);
    }
    for gpu in inventory.at(broken) {
        let repair = Advice::repair(gpu.fault_kind);
        if !advice.contains(&repair) {
            advice.push(repair);
        }
    }
    if advice.is_empty() {
        advice = general(launch, inventory, scope);
    }
    advice
}

fn changes_to_try(
    shortfall: &Shortfall,
    pool: &Pool,
    launch: &Launch,
    inventory: &Inventory,
    scope: &Scope,
) -> Vec<Advice> {
    let request = launch.request();
    let in_scope = inventory.at(&scope.gpus);
    let mut changes = Vec::new();
    match (shortfall, request.gpus) {
        (Shortfall::NotAllQualify { qualify, .. }, _) => {
            changes.push(Advice::TakeThoseThatQualify(*qualify));
        }
        (Shortfall::InstanceNotAlone, _) => changes.push(Advice::TakeOneInstance),
        (Shortfall::TooLittleMemory { offered, .. }, _) => {
            let attainable = inventory
                .at(&pool.gpus)
                .into_iter()
                .filter_map(attainable_mib);
            let sum = attainable.fold(0, u64::saturating_add);
            changes.push(Advice::LessCombinedMemory(Size(sum.min(*offered))));
        }
        (_, Some(Count::Between(2.., most))) => changes.push(Advice::TakeUpTo(most)),
        _ => {}
    }
    if request.device.is_some() {
        let usable = inventory.at(&pool.gpus).into_iter();
        let ids = usable.map(|gpu| (gpu.label(), gpu.uuid.clone()));
        changes.push(Advice::UseOtherIds(ids.collect()));
    }
    for (&position, reason) in &pool.unfit {
        if *reason == Reason::DisplayAdapter {
            changes.push(Advice::NameDisplayAdapter(inventory[position].label()));
        }
    }
    let rules = &launch.policy.rules;
    changes.extend(builtin::meant_by(rules).map(Advice::UseProfile));
    for pattern in rules
        .allowed_device_names
        .iter()
        .flatten()
        .chain(&rules.models)
    {
        let mut names = in_scope.iter().filter_map(|gpu| gpu.name.as_deref());
        if names.any(|name| pattern.is_last_word_of(name)) {
            changes.push(Advice::WidenName(pattern.clone()));
        }
    }
    if let Some(size) = request.memory {
        changes.extend(largest_share(launch, inventory, scope, size).map(Advice::LessMemory));
        changes.push(Advice::CombineMemory(size));
    }
    if let Some(size) = request.combined_memory {
        changes.push(Advice::MemoryOnOneGpu(size));
    }
    changes.push(Advice::DropMemory);
    changes.push(Advice::VisibleAsAuto);
    changes
}

/// The most `memory` below `asked` with which the request could be met.
fn largest_share(
    launch: &Launch,
    inventory: &Inventory,
    scope: &Scope,
    asked: Size,
) -> Option<Size> {
    let capacities = inventory
        .at(&scope.gpus)
        .into_iter()
        .filter_map(attainable_mib);
    let mut sizes: Vec<Size> = capacities.map(Size).filter(|&size| size < asked).collect();
    sizes.sort();
    sizes.dedup();
    sizes.into_iter().rev().find(|&size| {
        let followed = Advice::LessMemory(size).followed(launch);
        followed.is_some_and(|launch| Plan::if_possible(&launch, inventory, scope).is_some())
    })
}

/// For when no one change to the request would do.
fn general(launch: &Launch, inventory: &Inventory, scope: &Scope) -> Vec<Advice> {
    let has_index_rule = launch.policy.rules.allowed_physical_gpu_indices.is_some();
    let mut in_scope = inventory.at(&scope.gpus).into_iter();
    if has_index_rule && in_scope.any(|gpu| gpu.physical_index.is_none() && !gpu.is_broken()) {
        return vec![Advice::NameByUuid];
    }
    if launch.job().is_some() {
        return vec![Advice::AskSchedulerForOthers];
    }
    let mut advice = vec![Advice::LookAround];
    advice.extend(other_vendor(launch, inventory, scope));
    advice
}

/// Another vendor's GPUs, if the launch passed them by only because it named no vendor.
pub(super) fn other_vendor(
    launch: &Launch,
    inventory: &Inventory,
    scope: &Scope,
) -> Option<Advice> {
    let other = inventory.vendors_besides(scope.vendor).next()?;
    let names_no_vendor = launch.policy.rules.vendor.is_none();
    names_no_vendor.then_some(Advice::UseVendor(other))
}

fn for_empty_scope(
    shortfall: &Shortfall,
    launch: &Launch,
    inventory: &Inventory,
    scope: &Scope,
) -> Vec<Advice> {
    let fall_back = Advice::FallBack {
        has_rules: !launch.policy.rules.is_empty(),
    };
    match (shortfall, launch.job()) {
        (Shortfall::InDoubt(doubt), _) => vec![Advice::SettleDoubt(doubt.clone())],
        (Shortfall::MaskEmptied(_), _) => vec![Advice::RestoreMask],
        (Shortfall::EmptyMask(_) | Shortfall::NoGrant(_), Some(job)) => {
            vec![Advice::AskScheduler(job.how_to_ask())]
        }
        (Shortfall::EmptyMask(_), None) if inventory.has_hardware(scope.vendor) => {
            vec![Advice::UnsetMask, fall_back]
        }
        (Shortfall::EmptyMask(_), None) => vec![fall_back],
        (Shortfall::NoGpu, _) => vec![fall_back, Advice::Simulate],
        (Shortfall::Indistinct { .. }, _) => vec![Advice::BindGpus],
        (Shortfall::AllHidden(_), _) => vec![Advice::ExposeDevices],
        (Shortfall::GrantedButAbsent(_), _) => vec![Advice::NodeLacksGpus],
        (Shortfall::CannotProbe(platform), _) => vec![Advice::RunWithoutGpurun(*platform)],
        _ => vec![Advice::LookAround],
    }
}

/// For a request that could be met, were it not for `obstacles`.
pub(super) fn for_contention(
    plan: &Plan,
    occupancy: &Occupancy,
    obstacles: &[&Obstacle],
) -> Vec<Advice> {
    let launch = plan.launch;
    let request = launch.request();
    let mut advice = vec![match request.wait() {
        _ if request.per_rank() => Advice::RankTriesLater,
        Wait::No => Advice::Wait,
        Wait::For(_) => Advice::WaitLonger,
        Wait::Forever => Advice::DropDryRun,
    }];
    if request.sharing() == Sharing::Nobody {
        let smallest = obstacles
            .iter()
            .filter_map(|obstacle| occupant_of(obstacle))
            .min();
        let sharing = smallest.map(|(_, occupant)| Advice::ShareWith(occupant));
        let ignoring = obstacles
            .iter()
            .filter_map(|obstacle| lasting_programs_of(obstacle));
        let mut ignoring = ignoring.map(Advice::IgnoreProcesses);
        advice.extend(sharing.filter(|change| would_start(change, plan, occupancy)));
        advice.extend(ignoring.find(|change| would_start(change, plan, occupancy)));
    }
    if launch.job().is_some() && request.gpus.is_none() && plan.fewest() > 1 {
        advice.push(Advice::OneGpuEach);
    }
    if launch.rank.is_some() && !plan.is_shared_by_ranks() {
        advice.push(Advice::ShareAmongRanks);
    }
    if let Some(rank) = &launch.rank
        && obstacles
            .iter()
            .any(|obstacle| is_claim_of_same_rank(obstacle, occupancy.me))
    {
        advice.push(Advice::CheckRank(rank.variable.clone(), rank.local));
    }
    advice
}

fn is_claim_of_same_rank(obstacle: &Obstacle, me: &Booking) -> bool {
    let (Obstacle::Claimed(claims), Some(own)) = (obstacle, &me.sibling) else {
        return false;
    };
    let mut ranks = claims.iter().filter_map(|claim| claim.sibling.as_ref());
    ranks.any(|rank| rank.local_rank == own.local_rank)
}

fn would_start(change: &Advice, plan: &Plan, occupancy: &Occupancy) -> bool {
    let Some(launch) = change.followed(plan.launch) else {
        return false;
    };
    let occupancy = Occupancy {
        request: launch.request(),
        ..*occupancy
    };
    Plan::if_possible(&launch, plan.inventory, plan.scope)
        .is_some_and(|plan| pick(&plan, &occupancy, &verdicts(&plan, &occupancy)).is_some())
}

/// The memory that is in the way in MiB, and what to call its holder.
fn occupant_of(obstacle: &Obstacle) -> Option<(u64, String)> {
    match obstacle {
        Obstacle::Processes(processes) => {
            let sizes = processes
                .iter()
                .filter_map(|process| process.used_memory_mib);
            let first = processes.first()?;
            Some((
                sizes.fold(0, u64::saturating_add),
                format!("pid {}", first.pid),
            ))
        }
        Obstacle::Hidden(hidden) => Some((hidden.used, "what is there".into())),
        _ => None,
    }
}

/// The names of the processes in the way, if each is a model server or draws, as a large browser does.
fn lasting_programs_of(obstacle: &Obstacle) -> Option<Vec<ProgramPattern>> {
    let Obstacle::Processes(processes) = obstacle else {
        return None;
    };
    let mut names: Vec<ProgramPattern> = processes
        .iter()
        .map(name_if_lasting)
        .collect::<Option<_>>()?;
    names.dedup();
    Some(names)
}

/// Only a name that a shell takes as it stands, since the user may paste the advice.
fn name_if_lasting(process: &Process) -> Option<ProgramPattern> {
    let name = process.name.as_ref().filter(|_| is_lasting(process))?;
    let is_plain = name
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "-_.+".contains(c));
    name.parse()
        .ok()
        .filter(|_| is_plain && !name.starts_with('-'))
}

fn is_lasting(process: &Process) -> bool {
    process.graphics || MODEL_SERVERS.contains(&process.name.as_deref().unwrap_or_default())
}

/// The memory that a launch can hope for: what the desktop and model servers leave, in MiB.
fn attainable_mib(gpu: &Gpu) -> Option<u64> {
    let processes = gpu.processes.iter().flatten();
    let lasting = processes.filter(|process| process.is_of_desktop() || is_lasting(process));
    let held = lasting.filter_map(|process| process.used_memory_mib);
    let held = held.chain(gpu.graphics_memory_mib);
    let left = held.fold(gpu.capacity_mib()?, u64::saturating_sub);
    // Even an idle card has a little in use, so where most is free, go by what is.
    let free = gpu.available_mib().filter(|&free| free > left - left / 4);
    free.or(Some(left))
}

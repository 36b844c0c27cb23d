//! Choosing a refusal's advice. A change to the request is tried out first, and offered only if it works.

use super::advice::Advice;
use super::pool::Pool;
use super::shortfall::Shortfall;
use super::{Booking, Context, Obstacle, Occupancy, Plan, Reason, assessment};
use crate::environment::Scope;
use crate::gpu::{Gpu, GpuPosition, Inventory, Process, Size};
use crate::policy::{Count, ProgramPattern, Sharing, Wait, builtin};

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
    context: &Context,
    inventory: &Inventory,
    scope: &Scope,
) -> Vec<Advice> {
    if scope.gpus.is_empty() {
        return for_empty_scope(shortfall, context, inventory, scope);
    }
    let mut advice = changes_to_try(shortfall, pool, context, inventory, scope);
    advice.retain(|change| {
        let followed = change.followed(context);
        followed.is_some_and(|context| Plan::if_possible(&context, inventory, scope, &[]).is_some())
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
        advice = general(context, inventory, scope);
    }
    advice
}

fn changes_to_try(
    shortfall: &Shortfall,
    pool: &Pool,
    context: &Context,
    inventory: &Inventory,
    scope: &Scope,
) -> Vec<Advice> {
    let request = context.request();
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
    let rules = &context.policy.rules;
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
        changes.extend(largest_share(context, inventory, scope, size).map(Advice::LessMemory));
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
    context: &Context,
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
        let followed = Advice::LessMemory(size).followed(context);
        followed.is_some_and(|context| Plan::if_possible(&context, inventory, scope, &[]).is_some())
    })
}

/// For when no one change to the request would do.
fn general(context: &Context, inventory: &Inventory, scope: &Scope) -> Vec<Advice> {
    let has_index_rule = context.policy.rules.allowed_physical_gpu_indices.is_some();
    let mut in_scope = inventory.at(&scope.gpus).into_iter();
    if has_index_rule && in_scope.any(|gpu| gpu.physical_index.is_none() && !gpu.is_broken()) {
        return vec![Advice::NameByUuid];
    }
    if context.job.is_some() {
        return vec![Advice::AskSchedulerForOthers];
    }
    let mut advice = vec![Advice::LookAround];
    advice.extend(other_vendor(context, inventory, scope));
    advice
}

/// Another vendor's GPUs, if the launch passed them by only because it named no vendor.
pub(super) fn other_vendor(
    context: &Context,
    inventory: &Inventory,
    scope: &Scope,
) -> Option<Advice> {
    let other = inventory.vendors_besides(scope.vendor).next()?;
    let names_no_vendor = context.policy.rules.vendor.is_none();
    names_no_vendor.then_some(Advice::UseVendor(other))
}

fn for_empty_scope(
    shortfall: &Shortfall,
    context: &Context,
    inventory: &Inventory,
    scope: &Scope,
) -> Vec<Advice> {
    let fall_back = Advice::FallBack {
        has_rules: !context.policy.rules.is_empty(),
    };
    match (shortfall, &context.job) {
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
    let context = plan.context;
    let request = context.request();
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
    if context.job.is_some() && request.gpus.is_none() && plan.fewest() > 1 {
        advice.push(Advice::OneGpuEach);
    }
    if context.rank.is_some() && !plan.is_shared_by_ranks() {
        advice.push(Advice::ShareAmongRanks);
    }
    if let Some(rank) = &context.rank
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
    let Some(context) = change.followed(plan.context) else {
        return false;
    };
    let occupancy = Occupancy {
        request: context.request(),
        ..*occupancy
    };
    Plan::if_possible(&context, plan.inventory, plan.scope, &[])
        .is_some_and(|plan| assessment::would_choose(&plan, &occupancy))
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
        Obstacle::Memory { used, .. } | Obstacle::Load { used, .. } => {
            Some((*used, "what is there".into()))
        }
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

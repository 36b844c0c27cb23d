//! Holding a plan against what is free now: a verdict on each GPU, and the best of the free ones.

use super::launch::Like;
use super::occupancy::Occupancy;
use super::order;
use super::plan::{Need, Plan};
use super::ranking::{self, Candidate};
use super::verdict::{Obstacle, Verdict, Verdicts};
use crate::environment::Limit;
use crate::gpu::{Gpu, GpuPosition, Inventory, is_one_model};
use crate::policy::Sharing;

/// A job can spend this many seconds on imports and data before it allocates.
const START_UP_SECONDS: u64 = 60;
/// With fewer GPUs, keeping one idle would give up too much of the machine.
const FEWEST_TO_SPARE_ONE: usize = 3;

pub fn verdicts(plan: &Plan, occupancy: &Occupancy) -> Verdicts {
    let mut verdicts = free_or_busy(occupancy, plan.inventory, plan.pool());
    for (&position, reason) in &plan.pool.unfit {
        verdicts.insert(position, Verdict::Excluded(reason.clone()));
    }
    verdicts
}

/// The verdicts on GPUs that qualify, given the claims, the processes and the queue.
pub fn free_or_busy(
    occupancy: &Occupancy,
    inventory: &Inventory,
    gpus: &[GpuPosition],
) -> Verdicts {
    let ahead = order::turns_ahead(occupancy, Some(inventory));
    let verdict = |position| {
        let identity = inventory.identity(position);
        match occupancy.availability(&inventory[position], &identity, inventory) {
            Err(obstacle) => Verdict::Busy(obstacle),
            Ok(free) => match order::kept_for(occupancy, &identity, &ahead) {
                Some(waiter) => Verdict::Busy(Obstacle::Queued(waiter.clone().into())),
                None => Verdict::Free(free),
            },
        }
    };
    gpus.iter()
        .map(|&position| (position, verdict(position)))
        .collect()
}

/// The best of the free GPUs, in the pool's order, if there are enough.
pub fn pick(plan: &Plan, occupancy: &Occupancy, verdicts: &Verdicts) -> Option<Vec<GpuPosition>> {
    let free = candidates(plan, occupancy, verdicts);
    let mut picked = best_of(&free, plan)?;
    if spares_an_idle_gpu(plan, occupancy) {
        picked = sparing_an_idle_gpu(&picked, free, plan, occupancy).unwrap_or(picked);
    }
    let mut in_order = plan.pool().to_vec();
    in_order.retain(|position| picked.contains(position));
    Some(in_order)
}

fn best_of(free: &[Candidate], plan: &Plan) -> Option<Vec<GpuPosition>> {
    match plan.need {
        Need::Between(min, max) => ranking::between(free, min, max),
        Need::Sum(size) => ranking::adding_up_to(free, size.0),
        _ => (free.len() == plan.pool().len()).then(|| plan.pool().to_vec()),
    }
}

/// If `picked` would leave no GPU idle, as many others that do leave one.
fn sparing_an_idle_gpu(
    picked: &[GpuPosition],
    mut free: Vec<Candidate>,
    plan: &Plan,
    occupancy: &Occupancy,
) -> Option<Vec<GpuPosition>> {
    let mut idle: Vec<GpuPosition> = free.iter().map(|card| card.position).collect();
    idle.retain(|&position| is_idle(position, plan, occupancy));
    if !idle.iter().all(|position| picked.contains(position)) {
        return None;
    }
    let spared = idle.pop()?;
    free.retain(|card| card.position != spared);
    let others = best_of(&free, plan).filter(|others| others.len() == picked.len())?;
    // A job is slowed to its slowest card, which is too much to pay.
    let mixes_models =
        is_one_model(&plan.inventory.at(picked)) && !is_one_model(&plan.inventory.at(&others));
    (!mixes_models).then_some(others)
}

fn candidates<'a>(
    plan: &Plan<'a>,
    occupancy: &Occupancy,
    verdicts: &Verdicts,
) -> Vec<Candidate<'a>> {
    let has_mask = matches!(plan.scope.limit, Limit::Mask(_));
    let mut candidates = Vec::new();
    for &position in plan.pool() {
        let Verdict::Free(free) = verdicts[&position] else {
            continue;
        };
        let gpu = &plan.inventory[position];
        let is_first_in_mask = has_mask && plan.scope.gpus.first() == Some(&position);
        let like = plan.launch.like.as_ref();
        candidates.push(Candidate {
            position,
            gpu,
            room: free.room,
            is_unhealthy: !gpu.health_concerns().is_empty(),
            misses: like.map_or([false; 4], |like| misses(like, gpu, is_first_in_mask)),
            starting_jobs: starting_jobs(position, plan, occupancy),
            claims: free.claims,
            packs: occupancy.request.pack == Some(true),
        });
    }
    candidates
}

/// The preferences of `--like` that `gpu` misses, the weightiest first.
fn misses(like: &Like, gpu: &Gpu, is_first_in_mask: bool) -> [bool; 4] {
    let had = |is_alike: &dyn Fn(&Gpu) -> bool| like.gpus.iter().any(is_alike);
    [
        !had(&|earlier| is_one_model(&[earlier, gpu])),
        !is_first_in_mask,
        !had(&|earlier| gpu.uuid.is_some() && earlier.uuid == gpu.uuid),
        !had(&|earlier| {
            gpu.physical_index.is_some() && earlier.physical_index == gpu.physical_index
        }),
    ]
}

/// Whether the launch should leave an idle GPU for those that need a whole one. The GPUs of a job or
/// of an enclosing claim are nobody else's to need.
fn spares_an_idle_gpu(plan: &Plan, occupancy: &Occupancy) -> bool {
    matches!(occupancy.request.sharing(), Sharing::Beside(_))
        && plan.scope.gpus.len() >= FEWEST_TO_SPARE_ONE
        && occupancy.me.job.is_none()
        && occupancy.me.within.is_empty()
}

fn is_idle(position: GpuPosition, plan: &Plan, occupancy: &Occupancy) -> bool {
    let identity = plan.inventory.identity(position);
    let is_unused = occupancy
        .check_idle(&plan.inventory[position], plan.inventory)
        .is_ok();
    is_unused && occupancy.claims_on(&identity).next().is_none()
}

/// Under `allow_busy`, the jobs on a GPU that are too new for its free memory to show them.
fn starting_jobs(position: GpuPosition, plan: &Plan, occupancy: &Occupancy) -> usize {
    if occupancy.request.sharing() != Sharing::Anybody {
        return 0;
    }
    let processes = occupancy.claimed_processes(&plan.inventory[position], plan.inventory);
    let shown: Vec<&String> = processes
        .iter()
        .flat_map(|(_, owner)| owner.within.iter().chain([&owner.run_id]))
        .collect();
    let identity = plan.inventory.identity(position);
    let starting = occupancy.rivals_on(&identity).filter(|claim| {
        claim.since.abs_diff(occupancy.me.since) < START_UP_SECONDS
            && !shown.contains(&&claim.run_id)
    });
    starting.count()
}

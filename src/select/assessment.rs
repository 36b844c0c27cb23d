//! Holding a plan against what is free now: a verdict on each GPU, and a choice or a refusal.

use std::collections::BTreeMap;

use super::need::Need;
use super::occupancy::Free;
use super::ranking::{self, Candidate};
use super::refusal::Cause;
use super::shortfall::Contention;
use super::{
    Obstacle, Occupancy, PassedOver, Plan, Reason, Refusal, Warning, advise, shares, warning,
};
use crate::environment::Limit;
use crate::gpu::{GpuPosition, is_one_model};

/// Whether a launch could take one GPU.
#[derive(Clone, Debug)]
pub enum Verdict {
    Free(Free),
    Busy(Obstacle),
    Excluded(Reason),
}

pub struct Assessment {
    /// For every GPU of the inventory.
    pub verdicts: BTreeMap<GpuPosition, Verdict>,
    pub outcome: Result<Choice, Refusal>,
}

/// The GPUs that a launch takes.
#[derive(Debug, Default)]
pub struct Choice {
    /// In the command's order.
    pub gpus: Vec<GpuPosition>,
    pub passed_over: Vec<PassedOver>,
    pub warnings: Vec<Warning>,
}

impl Assessment {
    pub fn of(plan: &Plan, occupancy: &Occupancy) -> Self {
        let verdicts = verdicts_of(plan, occupancy);
        let outcome = match pick(plan, occupancy, &verdicts) {
            Some(gpus) => Ok(describe_choice(gpus, plan, occupancy, &verdicts)),
            None => Err(refuse(plan, occupancy, &verdicts)),
        };
        Self { verdicts, outcome }
    }
}

pub(super) fn would_choose(plan: &Plan, occupancy: &Occupancy) -> bool {
    pick(plan, occupancy, &verdicts_of(plan, occupancy)).is_some()
}

pub(super) fn verdicts_of(plan: &Plan, occupancy: &Occupancy) -> BTreeMap<GpuPosition, Verdict> {
    let mut verdicts = BTreeMap::new();
    for (&position, reason) in &plan.pool.unfit {
        verdicts.insert(position, Verdict::Excluded(reason.clone()));
    }
    let availability = occupancy.assess(plan.inventory, plan.pool());
    for (&position, found) in plan.pool().iter().zip(availability) {
        verdicts.insert(position, found.map_or_else(Verdict::Busy, Verdict::Free));
    }
    verdicts
}

/// The best of the free GPUs, in the pool's order, if there are enough.
fn pick(
    plan: &Plan,
    occupancy: &Occupancy,
    verdicts: &BTreeMap<GpuPosition, Verdict>,
) -> Option<Vec<GpuPosition>> {
    let free = candidates(plan, occupancy, verdicts);
    let mut picked = best_of(&free, plan)?;
    if shares::spares_an_idle_gpu(plan, occupancy) {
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
    idle.retain(|&position| shares::is_idle(position, plan, occupancy));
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
    verdicts: &BTreeMap<GpuPosition, Verdict>,
) -> Vec<Candidate<'a>> {
    let has_mask = matches!(plan.scope.limit, Limit::Mask(_));
    let mut candidates = Vec::new();
    for &position in plan.pool() {
        let Verdict::Free(free) = verdicts[&position] else {
            continue;
        };
        let gpu = &plan.inventory[position];
        let is_first_in_mask = has_mask && plan.scope.gpus.first() == Some(&position);
        let like = plan.context.like.as_ref();
        candidates.push(Candidate {
            position,
            gpu,
            room: free.room,
            is_unhealthy: !gpu.health_concerns().is_empty(),
            misses: like.map_or([false; 4], |like| like.misses(gpu, is_first_in_mask)),
            starting_jobs: shares::starting_jobs(position, plan, occupancy),
            claims: free.claims,
            packs: occupancy.request.pack == Some(true),
        });
    }
    candidates
}

/// `of_free` gives the reason for a GPU that is free.
fn reasons(
    verdicts: &BTreeMap<GpuPosition, Verdict>,
    occupancy: &Occupancy,
    of_free: impl Fn(Free) -> Reason,
) -> BTreeMap<GpuPosition, Reason> {
    let mut reasons = BTreeMap::new();
    for (&position, verdict) in verdicts {
        let reason = match verdict.clone() {
            Verdict::Free(free) => of_free(free),
            Verdict::Excluded(reason) => reason,
            Verdict::Busy(obstacle) => Reason::Busy {
                obstacle,
                now: occupancy.me.since,
            },
        };
        reasons.insert(position, reason);
    }
    reasons
}

fn describe_choice(
    gpus: Vec<GpuPosition>,
    plan: &Plan,
    occupancy: &Occupancy,
    verdicts: &BTreeMap<GpuPosition, Verdict>,
) -> Choice {
    let mut passed_over = Vec::new();
    for (position, reason) in reasons(verdicts, occupancy, |_| Reason::RankedLower) {
        let gpu = &plan.inventory[position];
        if !gpus.contains(&position) {
            passed_over.push(PassedOver::new(gpu, reason.describe(gpu)));
        }
    }
    Choice {
        warnings: warning::for_choice(&gpus, plan, occupancy, verdicts),
        gpus,
        passed_over,
    }
}

fn refuse(
    plan: &Plan,
    occupancy: &Occupancy,
    verdicts: &BTreeMap<GpuPosition, Verdict>,
) -> Refusal {
    let free = candidates(plan, occupancy, verdicts);
    let contention = match (plan.need, plan.fewest()) {
        (Need::Sum(size), _) if !free.is_empty() => {
            let rooms = free.iter().filter_map(|candidate| candidate.room);
            Contention::TooLittleFree {
                free: rooms.fold(0, u64::saturating_add),
                needed: size.0,
            }
        }
        _ if plan.context.request().per_rank() => Contention::RanksGpuBusy,
        (Need::Named, 1) => Contention::NamedGpuBusy,
        (_, 1) => Contention::NoneFree,
        (_, needed) => Contention::TooFewFree {
            needed,
            free: free.len(),
        },
    };
    let obstacles: Vec<&Obstacle> = verdicts
        .values()
        .filter_map(|verdict| match verdict {
            Verdict::Busy(obstacle) => Some(obstacle),
            _ => None,
        })
        .collect();
    let is_sum = matches!(plan.need, Need::Sum(_));
    Refusal::new(
        Cause::Contention(contention),
        plan.context,
        plan.inventory,
        reasons(verdicts, occupancy, |free| {
            Reason::Free(free.room.filter(|_| is_sum))
        }),
        advise::for_contention(plan, occupancy, &obstacles),
    )
}

//! What could meet a request if the machine were idle.

use super::advice::Advice;
use super::need::{self, Need};
use super::pool::Pool;
use super::refusal::Cause;
use super::shortfall::Shortfall;
use super::{Context, Reason, Refusal, advise, withheld};
use crate::environment::Scope;
use crate::gpu::{ComputeMode, FaultKind, GpuPosition, Inventory};
use crate::policy::RequestError;

/// A request that this machine can meet, now or once its GPUs are free. There is no other kind.
pub struct Plan<'a> {
    pub context: &'a Context,
    pub inventory: &'a Inventory,
    pub(super) scope: &'a Scope,
    pub(super) pool: Pool,
    pub(super) need: Need,
}

#[derive(Debug)]
pub enum PlanError {
    Request(RequestError),
    Refused(Refusal),
}

impl<'a> Plan<'a> {
    pub fn new(
        context: &'a Context,
        inventory: &'a Inventory,
        scope: &'a Scope,
    ) -> Result<Self, PlanError> {
        if let Some(fault) = inventory.driver_fault(scope.vendor)
            && !scope.none_granted()
        {
            let mut refusal = Refusal::of_driver(fault);
            refusal
                .advice
                .extend(advise::other_vendor(context, inventory, scope));
            return Err(PlanError::Refused(refusal));
        }
        let mut pool = Pool::of(context, inventory, scope, &[]);
        match need::settle(&mut pool, context, inventory, scope) {
            Ok(need) => Ok(Self {
                context,
                inventory,
                scope,
                pool,
                need,
            }),
            Err(Shortfall::DeviceRepeated(label)) => {
                Err(PlanError::Request(RequestError::RepeatedDevice(label)))
            }
            Err(shortfall) => {
                let refusal = refuse(shortfall, pool, context, inventory, scope);
                Err(PlanError::Refused(refusal))
            }
        }
    }

    /// As `new`, for a request that is only being tried out, where the reason does not matter.
    pub(super) fn if_possible(
        context: &'a Context,
        inventory: &'a Inventory,
        scope: &'a Scope,
        assumed_fit: &[GpuPosition],
    ) -> Option<Self> {
        let mut pool = Pool::of(context, inventory, scope, assumed_fit);
        let need = need::settle(&mut pool, context, inventory, scope).ok()?;
        Some(Self {
            context,
            inventory,
            scope,
            pool,
            need,
        })
    }

    /// The GPUs that would do, in the order that the command would see them.
    pub fn pool(&self) -> &[GpuPosition] {
        &self.pool.gpus
    }

    /// The fewest GPUs that could meet the request.
    pub fn fewest(&self) -> usize {
        match self.need {
            Need::Named | Need::Shared | Need::Kept => self.pool.gpus.len(),
            Need::Between(min, _) => min,
            Need::Sum(_) => 1,
        }
    }

    /// The most GPUs that it will take, if that is known.
    pub fn most(&self) -> Option<usize> {
        match self.need {
            Need::Named | Need::Shared | Need::Kept => Some(self.pool.gpus.len()),
            Need::Between(_, max) => Some(max),
            Need::Sum(_) => None,
        }
    }

    pub fn is_shared_by_ranks(&self) -> bool {
        self.need == Need::Shared
    }
}

fn refuse(
    shortfall: Shortfall,
    pool: Pool,
    context: &Context,
    inventory: &Inventory,
    scope: &Scope,
) -> Refusal {
    let broken = broken_gpus_to_blame(context, inventory, scope);
    let mut advice = advise::for_shortfall(&shortfall, &pool, &broken, context, inventory, scope);
    let withheld = withheld::to_blame(&pool, context, inventory, scope);
    if !withheld.is_empty() {
        advice.retain(|advice| *advice != Advice::LookAround);
        advice.push(Advice::AskAboutWithheld(context.host.source.clone()));
    }
    let mut reasons = pool.unfit;
    for position in pool.gpus {
        let capacity = inventory[position].capacity_mib();
        let matters = matches!(shortfall, Shortfall::TooLittleMemory { .. });
        reasons.insert(position, Reason::Qualifies(capacity.filter(|_| matters)));
    }
    let broken = inventory.at(&broken);
    let cause = Cause::Shortfall {
        shortfall,
        withheld,
        broken: broken.iter().map(|gpu| gpu.label_on_host()).collect(),
        driver_fails: broken
            .iter()
            .any(|gpu| gpu.fault_kind.is_some_and(FaultKind::is_driver_failure)),
    };
    Refusal::new(cause, context, inventory, reasons, advice)
}

/// The broken GPUs in scope that would qualify, if repairing them would let the request be met.
fn broken_gpus_to_blame(
    context: &Context,
    inventory: &Inventory,
    scope: &Scope,
) -> Vec<GpuPosition> {
    let mut broken = scope.gpus.clone();
    broken.retain(|&position| inventory[position].is_broken());
    if broken.is_empty() {
        return broken;
    }
    let mut repaired = inventory.clone();
    for &position in &broken {
        let gpu = &mut repaired[position];
        gpu.fault = None;
        gpu.remap_failed = None;
        gpu.compute_mode = Some(ComputeMode::Shared);
        gpu.mig = Some(gpu.mig_instance.is_some());
        // A card that could not tell its size is taken to be as large as any here.
        if gpu.capacity_mib().is_none() {
            gpu.total_memory_mib = inventory
                .gpus
                .iter()
                .filter_map(|gpu| gpu.total_memory_mib)
                .max();
        }
    }
    match Plan::if_possible(context, &repaired, scope, &broken) {
        Some(plan) => broken.retain(|position| plan.pool().contains(position)),
        None => broken.clear(),
    }
    broken
}

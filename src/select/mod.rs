//! From a launch and a machine to a choice of GPUs, or a refusal with a reason for each GPU.
//!
//! `plan` settles what could ever do, and `choose` takes the best of what is free now.

mod advice;
mod audience;
mod booking;
pub mod confinable;
mod launch;
mod occupancy;
pub mod order;
mod pick;
mod plan;
mod pool;
mod ranking;
mod refusal;
mod shortfall;
#[cfg(test)]
mod tests;
mod verdict;
mod warning;
mod withheld;

pub use audience::{Audience, Lookup};
pub use booking::{
    Ancestor, Booking, Bookings, Lineages, Reach, Sibling, Survey, UNSEEN_HOLDER, Waiting,
};
pub use launch::{Attach, Launch, Like};
pub use occupancy::{Occupancy, occupants};
pub use pick::{free_or_busy, pick, verdicts};
pub use plan::Plan;
pub use pool::takes_no_display_adapter;
pub use refusal::{EndOfWait, Refusal, Retry};
pub use shortfall::{Doubt, EmptiedMask};
pub use verdict::{Obstacle, Reason, Verdict, Verdicts};
pub use warning::Warning;
pub use withheld::{Withheld, unknown_devices};

use crate::environment::{Scope, ScopeError};
use crate::gpu::{GpuPosition, Inventory, PassedOver};
use crate::policy::RequestError;
use crate::text::join;
use shortfall::Shortfall;

#[derive(Debug)]
pub enum PlanError {
    Request(RequestError),
    Mask(ScopeError),
    Refused(Refusal),
}

/// The GPUs that a launch takes.
#[derive(Debug, Default)]
pub struct Choice {
    /// In the command's order.
    pub gpus: Vec<GpuPosition>,
    pub passed_over: Vec<PassedOver>,
    pub warnings: Vec<Warning>,
}

/// Fails if the request could not be met even on an idle machine.
pub fn plan<'a>(
    launch: &'a Launch,
    inventory: &'a Inventory,
    scope: &'a Scope,
) -> Result<Plan<'a>, PlanError> {
    if let Some(fault) = inventory.driver_fault(scope.vendor)
        && !scope.none_granted()
    {
        let refusal = Refusal::of_own_driver(fault, launch, inventory, scope);
        return Err(PlanError::Refused(refusal));
    }
    if let Some(mask) = &scope.ambiguous_mask
        && !pool::says_which_model(launch, inventory, scope)
    {
        return Err(PlanError::Mask(ScopeError::Ambiguous(mask.clone())));
    }
    Plan::new(launch, inventory, scope, &[]).map_err(|(shortfall, pool)| match shortfall {
        Shortfall::DeviceRepeated(label) => PlanError::Request(RequestError::RepeatedDevice(label)),
        _ => PlanError::Refused(Refusal::of_shortfall(
            shortfall, pool, launch, inventory, scope,
        )),
    })
}

/// Fails if too few of the plan's GPUs are free.
pub fn choose(plan: &Plan, occupancy: &Occupancy) -> Result<Choice, Refusal> {
    let verdicts = verdicts(plan, occupancy);
    let Some(gpus) = pick(plan, occupancy, &verdicts) else {
        return Err(Refusal::of_contention(plan, occupancy, verdicts));
    };
    let others = verdicts
        .iter()
        .filter(|(position, _)| !gpus.contains(position));
    let audience = Audience::Report {
        user: &plan.launch.user,
    };
    let passed_over = others.map(|(&position, verdict)| {
        let gpu = &plan.inventory[position];
        let reason = match verdict {
            Verdict::Busy(obstacle) => obstacle.describe(Some(occupancy.me.since), audience),
            Verdict::Excluded(reason) => reason.describe(gpu, audience),
            Verdict::Free(_) => match gpu.health_concerns() {
                none if none.is_empty() => "not needed, or ranked lower".into(),
                concerns => format!("ranked last for {}", join(concerns, " and ")),
            },
        };
        PassedOver::new(gpu, reason)
    });
    Ok(Choice {
        passed_over: passed_over.collect(),
        warnings: warning::for_choice(&gpus, plan, occupancy, &verdicts),
        gpus,
    })
}

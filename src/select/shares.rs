//! Placing launches that can share a GPU, so that they neither take every idle one nor pile onto one.

use super::busy::Usage;
use super::{Occupancy, Plan};
use crate::gpu::GpuPosition;
use crate::policy::Sharing;

/// A job can spend this many seconds on imports and data before it allocates.
const START_UP_SECONDS: u64 = 60;
/// With fewer GPUs, keeping one idle would give up too much of the machine.
const FEWEST_TO_SPARE_ONE: usize = 3;

/// Whether the launch should leave an idle GPU for those that need a whole one. The GPUs of a job or
/// of an enclosing claim are nobody else's to need.
pub(super) fn spares_an_idle_gpu(plan: &Plan, occupancy: &Occupancy) -> bool {
    matches!(occupancy.request.sharing(), Sharing::Beside(_))
        && plan.scope.gpus.len() >= FEWEST_TO_SPARE_ONE
        && occupancy.me.job.is_none()
        && occupancy.me.within.is_empty()
}

pub(super) fn is_idle(position: GpuPosition, plan: &Plan, occupancy: &Occupancy) -> bool {
    let identity = plan.inventory.identity(position);
    let usage = occupancy.usage(&plan.inventory[position], plan.inventory);
    occupancy.claims_on(&identity).next().is_none() && !matches!(usage, Usage::Busy(_))
}

/// Under `allow_busy`, the jobs on a GPU that are too new for its free memory to show them.
pub(super) fn starting_jobs(position: GpuPosition, plan: &Plan, occupancy: &Occupancy) -> usize {
    if occupancy.request.sharing() != Sharing::Anybody {
        return 0;
    }
    let processes = plan.inventory[position].processes.iter().flatten();
    let shown: Vec<&String> = processes
        .filter_map(|process| occupancy.bookings.owner(process.pid, occupancy.lineages))
        .flat_map(|owner| owner.within.iter().chain([&owner.run_id]))
        .collect();
    let identity = plan.inventory.identity(position);
    let starting = occupancy.rivals_on(&identity).filter(|claim| {
        claim.since.abs_diff(occupancy.me.since) < START_UP_SECONDS
            && !shown.contains(&&claim.run_id)
    });
    starting.count()
}

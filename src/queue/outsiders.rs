//! Whether a waiter could start once the running jobs end, or something that may never end is in its way.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::gpu::{Gpu, GpuIdentity, Inventory};
use crate::select::{self, Booking, Bookings, Occupancy, Plan, Reach, Verdict};

/// A job's processes and memory can outlast its claim. For this long, what is left is still the job's.
const TEARDOWN: Duration = Duration::from_secs(5);

/// What a waiter has learnt about which processes belong to no job.
///
/// A process's ancestry cannot tell, since a job may work through Docker or a daemon. So a process
/// counts as an outsider only once it has been seen on a GPU that had no job.
#[derive(Default)]
pub struct Outsiders {
    gpus: BTreeMap<GpuIdentity, GpuHistory>,
}

#[derive(Default)]
struct GpuHistory {
    has_job: bool,
    /// How long the launch had waited when it found the last job gone.
    job_ended: Option<Duration>,
    outside_pids: Vec<u32>,
}

impl GpuHistory {
    fn is_without_jobs(&self, waited: Duration) -> bool {
        !self.has_job && self.job_ended.is_none_or(|end| waited >= end + TEARDOWN)
    }
}

impl Outsiders {
    /// This has to see every reading of the claims, to know when each job ended.
    pub fn note_claims(&mut self, occupancy: &Occupancy, waited: Duration) {
        for identity in &occupancy.me.gpus {
            let history = self.gpus.entry(identity.clone()).or_default();
            let mut claims = occupancy.claims_on(identity);
            let has_job = claims.any(|claim| will_end(claim, occupancy));
            if history.has_job && !has_job {
                history.job_ended = Some(waited);
            }
            history.has_job = has_job;
        }
    }

    /// Tries the request on the machine as it would be if every job ended.
    pub fn reach(&mut self, plan: &Plan, occupancy: &Occupancy, waited: Duration) -> Reach {
        self.note_claims(occupancy, waited);
        let inventory = self.without_jobs(plan, waited);
        let Some(plan) = Plan::if_possible(plan.launch, &inventory, plan.scope) else {
            return Reach::default();
        };
        let mut claims = occupancy.bookings.claims.clone();
        claims.retain(|claim| !will_end(claim, occupancy));
        let bookings = Bookings {
            claims,
            queue: Vec::new(),
        };
        let occupancy = Occupancy {
            bookings: &bookings,
            ..*occupancy
        };
        let verdicts = select::verdicts(&plan, &occupancy);
        let mut busy = plan.pool().to_vec();
        busy.retain(|position| matches!(verdicts[position], Verdict::Busy(_)));
        Reach {
            out_of_reach: inventory.identities(&busy),
            parked: select::pick(&plan, &occupancy, &verdicts).is_none(),
        }
    }

    fn without_jobs(&mut self, plan: &Plan, waited: Duration) -> Inventory {
        let mut inventory = plan.inventory.clone();
        let mut with_jobs = plan.pool().to_vec();
        with_jobs.retain(|&position| {
            let history = self.gpus.get(&inventory.identity(position));
            history.is_some_and(|history| !history.is_without_jobs(waited))
        });
        let with_jobs = plan.inventory.at(&with_jobs);
        for &position in plan.pool() {
            let history = self.gpus.entry(inventory.identity(position)).or_default();
            let gpu = &mut inventory[position];
            if with_jobs.iter().any(|other| other.shares_memory_with(gpu)) {
                leave_only(&history.outside_pids, gpu);
            } else {
                history.outside_pids = gpu.clients().map(|process| process.pid).collect();
            }
        }
        inventory
    }
}

/// Whether a claim is a job that can end while the launch waits.
fn will_end(claim: &Booking, occupancy: &Occupancy) -> bool {
    let Occupancy { me, bookings, .. } = occupancy;
    !claim.attached && !bookings.encloses(claim, me) && !claim.is_sibling_of(me)
}

/// Takes everything off a GPU but these processes.
fn leave_only(pids: &[u32], gpu: &mut Gpu) {
    let mut processes = gpu.processes.take().unwrap_or_default();
    processes.retain(|process| pids.contains(&process.pid));
    gpu.drawing_clients
        .retain(|client| pids.contains(&client.pid));
    let sizes = processes.iter().filter_map(|found| found.used_memory_mib);
    let used = sizes.fold(0, u64::saturating_add);
    gpu.free_memory_mib = gpu.capacity_mib().map(|mib| mib.saturating_sub(used));
    gpu.used_memory_mib = Some(used);
    if let Some(host) = &mut gpu.host_memory {
        host.available_mib = host.total_mib.saturating_sub(used);
    }
    gpu.utilization = None;
    gpu.processes = Some(processes);
}

//! Gathering, from this process and the host, the values that selection weighs a launch by.

use nix::unistd::getuid;

use super::Invocation;
use crate::environment::{Job, RUN_ID, Rank, Reach};
use crate::gpu::{Gpu, Inventory};
use crate::os::{host, process};
use crate::policy::Wait;
use crate::select::{
    Ancestor, Booking, Bookings, Context, Lineages, Occupancy, Plan, Sibling, Tenancy, Waiting,
};
use crate::text::clip;

/// A ticket should stay within one block of its file system.
const MOST_IGNORED: usize = 16;

/// This launch as the queue would hold it.
pub(super) fn own(invocation: &Invocation, plan: &Plan, bookings: &Bookings) -> Booking {
    let context = &invocation.context;
    let pid = std::process::id();
    let attaching_to = invocation.attach_to.as_ref().map(|process| process.pid);
    // With no claim, there is none that this launch could be inside.
    let lineage = if bookings.claims.is_empty() {
        Vec::new()
    } else {
        lineage(attaching_to.unwrap_or(pid))
    };
    let rank = context.rank.as_ref().filter(|_| plan.is_shared_by_ranks());
    Booking {
        run_id: invocation.run_id.clone(),
        user: context.user.clone(),
        pid,
        command: clip(&invocation.program, 64),
        since: host::unix_time(),
        gpus: plan.inventory.identities(plan.pool()),
        memory_mib: context.request().memory.map(|size| size.0),
        takes: plan.most(),
        waiting: (context.request().wait() != Wait::No).then(|| waiting(plan)),
        job: context.job_in_claims(),
        tenancy: Some(Tenancy::of(plan)),
        sibling: rank.map(|rank| sibling(context, rank)),
        within: bookings.enclosing(&lineage, context.env.get(RUN_ID).as_deref()),
        attached: attaching_to.is_some(),
        attached_by: attaching_to.map(|_| ancestor(pid)),
        attaching_to,
        labels: invocation.labels.clone(),
        pid_is_current: true,
        is_stopped: false,
    }
}

fn waiting(plan: &Plan) -> Waiting {
    let gpus = plan.inventory.at(plan.pool());
    let ignored = plan.context.request().ignore_processes.iter().flatten();
    Waiting {
        fewest: plan.fewest(),
        capacity_mib: gpus.into_iter().filter_map(Gpu::capacity_mib).max(),
        // Without some of them, others only take the waiter to be choosier than it is.
        ignored: ignored.take(MOST_IGNORED).cloned().collect(),
        ..Waiting::default()
    }
}

fn sibling(context: &Context, rank: &Rank) -> Sibling {
    let (mark, reach) = Rank::group_mark(&context.env);
    // Where another launcher could have the same variables, something else must tell the two apart.
    let place = match reach {
        Reach::Host => String::new(),
        Reach::Network => process::namespace("net"),
        Reach::Nowhere => format!(
            "{} {}",
            process::namespace("pid"),
            process::setter_of(&rank.variable)
        ),
    };
    let job = context.job.as_ref().map(Job::key).unwrap_or_default();
    Sibling {
        group: format!("{} {job} {mark} {place}", getuid()),
        local_rank: rank.local,
        uses_all: context.request().per_rank(),
    }
}

/// A process and its ancestors, nearest first.
pub fn lineage(pid: u32) -> Vec<Ancestor> {
    process::lineage(pid).into_iter().map(ancestor).collect()
}

fn ancestor(pid: u32) -> Ancestor {
    Ancestor {
        // One whose start cannot be seen is not taken for older than any other.
        start_time: process::start_time(pid).unwrap_or(u64::MAX),
        pid,
    }
}

/// The ancestry of every process on a GPU, which tells the claim that it runs under.
pub(super) fn lineages(inventory: &Inventory) -> Lineages {
    let processes = inventory
        .gpus
        .iter()
        .flat_map(|gpu| gpu.processes.iter().flatten());
    processes
        .map(|found| (found.pid, lineage(found.pid)))
        .collect()
}

pub(super) fn occupancy<'a>(
    invocation: &'a Invocation,
    me: &'a Booking,
    bookings: &'a Bookings,
    lineages: &'a Lineages,
) -> Occupancy<'a> {
    Occupancy {
        me,
        request: invocation.context.request(),
        host: &invocation.context.host,
        bookings,
        lineages,
    }
}

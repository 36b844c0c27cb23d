//! What a launch tells others of itself, and what it can see of them outside the claim folder.

use std::collections::BTreeMap;
use std::path::Path;

use nix::unistd::getuid;

use crate::claims::unseen_claims;
use crate::environment::{Job, RUN_ID, Rank, UniqueWithin};
use crate::gpu::Gpu;
use crate::os::{host, process};
use crate::policy::Wait;
use crate::report::secrets::mask_value;
use crate::select::{Ancestor, Booking, Bookings, Launch, Plan, Sibling, Survey, Waiting};
use crate::text::{clip, json};

/// A ticket should stay within one block of its file system.
const MOST_IGNORED: usize = 16;
/// In JSON. With this, even a claim on 64 GPUs stays within one page of 4 kB.
const MOST_LABEL_BYTES: usize = 768;

/// This launch as the queue would hold it.
pub fn own(plan: &Plan, bookings: &Bookings) -> Booking {
    let launch = plan.launch;
    let pid = std::process::id();
    let attaching_to = launch.attach.as_ref().map(|attach| attach.process.pid);
    // With no claim, there is none that this launch could be inside.
    let lineage = if bookings.claims.is_empty() {
        Vec::new()
    } else {
        lineage(attaching_to.unwrap_or(pid))
    };
    let rank = launch.rank.as_ref().filter(|_| plan.is_shared_by_ranks());
    Booking {
        run_id: launch.run_id.clone(),
        user: launch.user.clone(),
        pid,
        watcher_pid: launch.watcher_pid,
        command: clip(&program_name(launch), 64),
        since: host::unix_time(),
        gpus: plan.inventory.identities(plan.pool()),
        memory_mib: launch.request().memory.map(|size| size.0),
        takes: plan.most(),
        waiting: (launch.request().wait() != Wait::No).then(|| waiting(plan)),
        job: launch.job_in_claims(),
        tenancy: plan.tenancy(),
        sibling: rank.map(|rank| sibling(launch, rank)),
        within: bookings.enclosing(&lineage, launch.env.get(RUN_ID).as_deref()),
        attached: attaching_to.is_some(),
        attached_by: attaching_to.map(|_| ancestor(pid)),
        attaching_to,
        labels: labels(&launch.labels),
        unbooked_mib: BTreeMap::new(),
        is_own: true,
        pid_is_current: true,
        is_stopped: false,
        is_unseen: false,
    }
}

fn program_name(launch: &Launch) -> String {
    if let Some(attach) = &launch.attach {
        return attach.process.name();
    }
    let file_name = launch
        .command
        .first()
        .and_then(|program| Path::new(program).file_name());
    file_name.unwrap_or_default().to_string_lossy().into()
}

/// Every user of the machine can read these, so they are redacted as in the report. Those that do not
/// fit are left out.
fn labels(labels: &[(String, String)]) -> BTreeMap<String, String> {
    // Of two with one key the later counts, as in the report.
    let distinct: BTreeMap<&String, &String> =
        labels.iter().map(|(key, value)| (key, value)).collect();
    let mut kept = BTreeMap::new();
    let mut room = MOST_LABEL_BYTES;
    for (key, value) in distinct {
        let label = queued_label(key, value);
        if let Some(left) = room.checked_sub(json::tree(&label).to_string().len()) {
            room = left;
            kept.insert(label.0, label.1);
        }
    }
    kept
}

/// One label as claims and tickets hold it.
pub fn queued_label(key: &str, value: &str) -> (String, String) {
    // Masked first: a secret that had been cut short might not be recognized.
    (clip(key, 40), clip(&mask_value(key, value), 120))
}

fn waiting(plan: &Plan) -> Waiting {
    let gpus = plan.inventory.at(plan.pool());
    let ignored = plan.launch.request().ignore_processes.iter().flatten();
    Waiting {
        fewest: plan.fewest(),
        capacity_mib: gpus.into_iter().filter_map(Gpu::capacity_mib).max(),
        // Without some of them, others only take the waiter to be choosier than it is.
        ignored: ignored.take(MOST_IGNORED).cloned().collect(),
        ..Waiting::default()
    }
}

fn sibling(launch: &Launch, rank: &Rank) -> Sibling {
    let (mark, reach) = Rank::group_mark(&launch.env);
    // Where another launcher could have the same variables, something else must tell the two apart.
    let place = match reach {
        UniqueWithin::Host => String::new(),
        UniqueWithin::Network => process::namespace("net"),
        UniqueWithin::Nowhere => format!(
            "{} {}",
            process::namespace("pid"),
            process::setter_of(&rank.variable)
        ),
    };
    let job = launch.job().map(Job::key).unwrap_or_default();
    Sibling {
        group: format!("{} {job} {mark} {place}", getuid()),
        local_rank: rank.local,
        uses_all: launch.request().per_rank(),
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

/// The ancestry of every process on a GPU, which tells the claim that it runs under, and the claims
/// that are missing from `bookings`.
pub fn survey(plan: &Plan, me: &Booking, bookings: &Bookings) -> Survey {
    let gpus = plan.inventory.gpus.iter();
    let processes = gpus.flat_map(Gpu::clients);
    Survey {
        lineages: processes
            .map(|found| (found.pid, lineage(found.pid)))
            .collect(),
        unseen_claims: unseen_claims(&me.gpus, plan.launch, me, bookings),
    }
}

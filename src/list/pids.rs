//! `gpurun list --pids`: the processes to signal to end this user's own launches.
//!
//! The answer goes straight to `kill`, so a pid that is in any doubt is left out. No driver is asked.

use super::occupants::{holders_of, pid_to_signal};
use crate::claims::Ledger;
use crate::environment::RUN_ID;
use crate::error::Error;
use crate::launch::booking::{lineage, queued_label};
use crate::os::Environment;
use crate::os::output::{print, warn};
use crate::os::process::OwnProcess;
use crate::select::Booking;
use crate::text::Invalid;

/// Reads `labels.KEY=VALUE`.
pub fn parse_label_filter(text: &str) -> Result<(String, String), Invalid> {
    let pair = text
        .strip_prefix("labels.")
        .and_then(|it| it.split_once('='));
    let Some((key, value)) = pair.filter(|(key, _)| !key.is_empty() && !key.ends_with('!')) else {
        return Err(Invalid("write it as labels.KEY=VALUE".into()));
    };
    let label = (key.to_owned(), value.to_owned());
    if queued_label(key, value) != label {
        return Err(Invalid(
            "claims hold that label cut short or masked, so it cannot tell launches apart".into(),
        ));
    }
    Ok(label)
}

/// Waiters come first, so that none of them starts on a GPU that the same `kill` has freed.
pub fn run(labels: &[(String, String)], env: &Environment, simulated: bool) -> Result<(), Error> {
    let reading = Ledger::peek_at_all(env, simulated)?;
    let own_lineage = lineage(std::process::id());
    let enclosing = (reading.bookings).enclosing(&own_lineage, env.get(RUN_ID).as_deref());
    let is_wanted = |booking: &&Booking| {
        let has = |(key, value): &(String, String)| booking.labels.get(key) == Some(value);
        booking.is_own && labels.iter().all(has)
    };

    let waiters = reading.bookings.queue.iter().chain(&reading.stopped);
    let waiters = waiters.filter(is_wanted).filter(|it| it.pid_is_current);
    let mut pids: Vec<u32> = waiters.map(|waiter| waiter.pid).collect();
    // A shell or a notebook is no job, and neither is the one that this is typed in.
    let jobs = reading.bookings.claims.iter().filter(is_wanted);
    let jobs = jobs.filter(|claim| !claim.attached && !enclosing.contains(&claim.run_id));
    pids.extend(jobs.flat_map(pids_of_job));
    pids.retain(|&pid| OwnProcess::find(pid).is_ok());

    if pids.is_empty() {
        warn(match labels {
            [] => "you have no waiter and no job here",
            _ => "no waiter or job of yours has those labels",
        });
    }
    let lines: String = pids.iter().map(|pid| format!("{pid}\n")).collect();
    Ok(print(lines)?)
}

fn pids_of_job(claim: &Booking) -> Vec<u32> {
    match claim.pid_is_current {
        true => vec![pid_to_signal(claim)],
        false => holders_of(claim).map(|holder| holder.pid).collect(),
    }
}

//! The job's processes that outlive its command: which of them are work left behind, and `--clean-up`.

use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::signal::Signal;

use super::relay::Relay;
use crate::os::process::OwnProcess;
use crate::report::Survivor;
use crate::report::secrets::mask_text;

/// Workers often end a moment after their parent.
const TIME_TO_GO: Duration = Duration::from_secs(2);
const TIME_AFTER_SIGTERM: Duration = Duration::from_secs(10);
/// How long a watcher that has been told to end still waits for the processes that it has killed.
const TIME_AFTER_SIGKILL: Duration = Duration::from_secs(1);
/// The end of a child wakes the watcher. The end of a process further down has to be looked for.
const LOOK_EVERY: Duration = Duration::from_millis(100);

/// The work that is still there when it has had its time to go. `None` if /proc does not tell.
///
/// `pids_on_gpus` gives `None` where being on no GPU does not clear a process, and all survivors then count.
pub fn left_running(
    relay: &mut Relay,
    mut pids_on_gpus: impl FnMut() -> Option<Vec<u32>>,
) -> Option<Vec<Survivor>> {
    let deadline = Instant::now() + TIME_TO_GO;
    loop {
        let mut work = survivors(relay)?;
        if !work.is_empty()
            && let Some(pids) = pids_on_gpus()
        {
            work.retain(|process| pids.contains(&process.pid));
        }
        if work.is_empty() || !pause(relay, deadline) {
            let named = work.iter().map(|process| Survivor {
                pid: process.pid,
                // A program can put anything in its name.
                name: mask_text(&process.name()),
            });
            return Some(named.collect());
        }
    }
}

/// Returns once no survivor is left that this user may signal. Telling the watcher to end brings SIGKILL forward.
pub fn end_all(relay: &mut Relay) {
    // Only those of this moment get SIGTERM. What they start later may be their own tidying up.
    let deadline = Instant::now() + TIME_AFTER_SIGTERM;
    for process in survivors(relay).unwrap_or_default() {
        let _ = process.signal(Signal::SIGTERM);
        // A stopped process would not act on it.
        let _ = process.signal(Signal::SIGCONT);
    }
    while survivors(relay).is_some_and(|left| !left.is_empty()) && pause(relay, deadline) {}

    let first_kill = Instant::now();
    while kill_survivors(relay) > 0 {
        if relay.told_to_end.is_some() && first_kill.elapsed() > TIME_AFTER_SIGKILL {
            return;
        }
        relay.sleep(Some(Instant::now() + LOOK_EVERY));
    }
}

/// Returns how many there were, apart from other users'.
fn kill_survivors(relay: &mut Relay) -> usize {
    let survivors = survivors(relay).unwrap_or_default();
    let results = survivors.iter().map(|it| it.signal(Signal::SIGKILL));
    results
        .filter(|result| matches!(result, Ok(()) | Err(Errno::ESRCH)))
        .count()
}

fn survivors(relay: &mut Relay) -> Option<Vec<OwnProcess>> {
    let found = relay.family.members()?;
    if !found.is_empty() {
        return Some(found);
    }
    // A daemon forks and ends, and a reading of /proc at that moment finds neither of the two. After reaping, a
    // second reading costs little.
    relay.sleep(Some(Instant::now()));
    relay.family.members()
}

/// Waits until the next look is due. False, and at once, if the time is up or the watcher has been told to end.
fn pause(relay: &mut Relay, deadline: Instant) -> bool {
    let now = Instant::now();
    let has_time = now < deadline && relay.told_to_end.is_none();
    if has_time {
        relay.sleep(Some(deadline.min(now + LOOK_EVERY)));
    }
    has_time
}

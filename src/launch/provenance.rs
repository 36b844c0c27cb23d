//! A launch's part in `--provenance`: when to search, and putting the findings in the report.

use std::time::{Duration, Instant};

use super::recorder::Recorder;
use super::{Launch, announce};
use crate::provenance::Search;

/// After a longer time in the queue or on a slow driver, the user may have edited the code.
const FRESH_FOR: Duration = Duration::from_secs(2);

pub(super) struct Started {
    search: Search,
    at: Instant,
}

/// `None` if the launch has not asked for provenance.
pub(super) fn start(launch: &Launch) -> Option<Started> {
    let is_wanted = launch.invocation.context.request().provenance == Some(true);
    is_wanted.then(|| Started {
        search: search(launch),
        at: Instant::now(),
    })
}

fn search(launch: &Launch) -> Search {
    let program = launch.command.first().map(AsRef::as_ref);
    Search::start(program, &launch.invocation.context.command_env())
}

/// Call it once the probe is closed. Each child puts SIGCHLD back as it found it, so they must end
/// in the reverse order of their starts.
pub(super) fn record(started: Option<Started>, launch: &Launch, recorder: &mut Recorder) {
    let Some(started) = started else {
        return;
    };
    let mut found = if started.at.elapsed() < FRESH_FOR {
        started.search.finish()
    } else {
        drop(started);
        search(launch).finish()
    };
    announce::warnings(recorder, found.warning.take());
    recorder.note_provenance(found);
}

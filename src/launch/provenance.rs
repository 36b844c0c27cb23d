//! A launch's part in `--provenance`: when to search, and putting the findings in the report.

use std::path::Path;

use super::recorder::Recorder;
use super::{Launch, announce};
use crate::os::process::OwnProcess;
use crate::provenance::Search;

/// `None` if the launch has not asked for provenance.
pub(super) fn start(launch: &Launch) -> Option<Search> {
    let is_wanted = launch.invocation.context.request().provenance == Some(true);
    is_wanted.then(|| search(launch))
}

fn search(launch: &Launch) -> Search {
    let running = launch
        .invocation
        .attach_to
        .as_ref()
        .map(OwnProcess::command_line);
    let program = match &running {
        // What a bare name meant when that process started cannot be known now.
        Some(words) => words.first().filter(|word| Path::new(word).is_absolute()),
        None => launch.command.first(),
    };
    let program = program.map(AsRef::as_ref);
    Search::start(program, &launch.invocation.context.command_env())
}

/// Only a first attempt has `started` one. For a later, it searches now, since the user may have
/// edited the code while the launch was in the queue.
pub(super) fn record(started: Option<Search>, launch: &Launch, recorder: &mut Recorder) {
    if let Some(search) = started.or_else(|| start(launch)) {
        let mut found = search.finish();
        announce::warnings(recorder, found.warning.take());
        recorder.note_provenance(found);
    }
}

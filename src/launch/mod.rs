//! A launch from end to end: acquire, environment, report, exec.

mod announce;
mod prepare;
mod recorder;
mod slips;

use std::ffi::OsString;

use crate::acquire::{Invocation, acquire};
use crate::environment::{REPORT, RUN_ID};
use crate::error::Error;
use crate::os::exec;
use crate::store::report_file::Destination;
use recorder::Recorder;

pub struct Launch {
    pub invocation: Invocation,
    /// Empty only in a dry run.
    pub command: Vec<OsString>,
    pub labels: Vec<(String, String)>,
    /// `None` with `--no-report`, and in a dry run.
    pub destination: Option<Destination>,
}

/// Returns `Ok` only from a dry run: otherwise this process has become the command.
pub fn run(launch: &Launch) -> Result<(), Error> {
    let mut recorder = Recorder::new(launch);
    let result = run_recorded(launch, &mut recorder);
    if let Err(error) = &result {
        announce::failure(launch, &mut recorder, error);
    }
    result
}

fn run_recorded(launch: &Launch, recorder: &mut Recorder) -> Result<(), Error> {
    let invocation = &launch.invocation;
    announce::warnings(recorder, slips::in_launch(launch));
    announce::warnings(recorder, prepare::find_command(launch)?);

    let acquisition = acquire(invocation);
    recorder.note_search(acquisition.driver(&invocation.context), acquisition.waited);
    let grant = acquisition.grant?;
    announce::warnings(recorder, &grant.choice.warnings);

    let mut setup = prepare::command_setup(invocation, &grant, acquisition.probe)?;
    announce::warnings(recorder, &setup.warnings);

    recorder.note_grant(&grant, &setup);
    let report_path = recorder.publish()?;
    announce::success(
        launch,
        recorder.report(),
        &setup.changes,
        report_path.as_deref(),
    )?;
    if invocation.dry_run {
        return Ok(());
    }

    setup.changes.put(REPORT, report_path.map(OsString::from));
    setup.changes.set(RUN_ID, &invocation.run_id);
    if let Some(claim) = &grant.claim {
        claim.hand_to_command();
    }
    Err(exec::exec(&launch.command, &invocation.context.env, &setup.changes).into())
}

//! A launch from end to end: acquire, environment, report, exec.

mod announce;
mod attach;
mod prepare;
mod provenance;
mod ready;
mod recorder;
mod slips;
mod watching;

pub use attach::Attach;
#[cfg(any(test, fuzzing))]
pub use slips::Escape;

use std::ffi::OsString;
use std::path::PathBuf;

use crate::acquire::Invocation;
use crate::environment::{REPORT, RUN_ID};
use crate::error::Error;
use crate::os::exec;
use crate::store::report_file::Destination;
use crate::watch::Watcher;
use ready::Ready;
use recorder::Recorder;

pub struct Launch {
    pub invocation: Invocation,
    /// Empty with `attach`, and perhaps in a dry run.
    pub command: Vec<OsString>,
    pub attach: Option<Attach>,
    pub labels: Vec<(String, String)>,
    /// `None` with `--no-report`, and in a dry run.
    pub destination: Option<Destination>,
    /// Where the report is left as well, for the scheduler to bring it back.
    pub copy_folder: Option<PathBuf>,
}

/// Returns `Ok` only from a dry run or an attach: otherwise this process has become the command.
pub fn run(launch: &Launch) -> Result<(), Error> {
    // First of all, since from here on this may be another process.
    let watcher = watching::start(launch);
    let mut recorder = Recorder::new(launch);
    announce::warnings(&mut recorder, watcher.as_ref().err());
    let result = run_recorded(launch, &mut recorder, watcher.ok().flatten());
    if let Err(error) = &result {
        announce::failure(launch, &mut recorder, error);
    }
    result
}

fn run_recorded(
    launch: &Launch,
    recorder: &mut Recorder,
    watcher: Option<Watcher>,
) -> Result<(), Error> {
    let invocation = &launch.invocation;
    announce::warnings(recorder, slips::in_launch(launch));
    announce::warnings(recorder, prepare::find_command(launch)?);

    let attach = launch.attach.as_ref();
    announce::warnings(
        recorder,
        attach
            .iter()
            .flat_map(|attach| attach.slips(&invocation.context.policy)),
    );

    let Ready {
        grant,
        mut setup,
        hardware,
        replaced,
        report_path,
    } = ready::wait_until_ready(launch, recorder, watcher.is_some())?;
    announce::success(
        launch,
        recorder.report(),
        &setup.changes,
        report_path.as_deref(),
    )?;
    if invocation.dry_run {
        return Ok(());
    }

    if let Some(watcher) = &watcher {
        let report = recorder.report().redacted();
        let copy_folder = launch.copy_folder.as_deref();
        watcher.hand_over(
            report,
            report_path.as_deref(),
            copy_folder,
            hardware,
            invocation.quiet,
        );
    }
    setup.changes.put(REPORT, report_path.map(OsString::from));
    setup.changes.set(RUN_ID, &invocation.run_id);
    if let Some(attach) = attach {
        return attach.finish(launch, &setup.changes, grant.claim, &replaced);
    }
    if let Some(claim) = &grant.claim {
        claim.hand_to_command();
    }
    let error = exec::exec(&launch.command, &setup.changes);
    if let Some(watcher) = &watcher {
        watcher.take_back();
    }
    Err(error.into())
}

//! From a request to a report on disk, as often as it takes. A waiter keeps its place until then,
//! since the driver or the disk can fail after the GPUs are chosen.

use std::borrow::Cow;
use std::path::PathBuf;

use super::prepare::{self, Setup};
use super::recorder::Recorder;
use super::{Attach, Launch, announce, provenance, watching};
use crate::acquire::{Grant, Invocation, Waiter, acquire};
use crate::claims::Attachment;
use crate::error::Error;
use crate::provenance::Search;
use crate::select::Refusal;
use crate::watch::Hardware;

/// A launch that has only to start its command.
pub(super) struct Ready {
    pub grant: Grant,
    pub setup: Setup,
    /// For `--watch`.
    pub hardware: Option<Hardware>,
    /// For `--attach`: the process's earlier claims.
    pub replaced: Vec<Attachment>,
    pub report_path: Option<PathBuf>,
}

pub(super) fn wait_until_ready(
    launch: &Launch,
    recorder: &mut Recorder,
    is_watched: bool,
) -> Result<Ready, Error> {
    let early_warnings = recorder.report().warnings.len();
    let mut search = provenance::start(launch);
    let mut invocation = Cow::Borrowed(&launch.invocation);
    let mut waiter = Waiter::new(&invocation);
    loop {
        let error = match attempt(
            launch,
            &invocation,
            recorder,
            &mut waiter,
            search.take(),
            is_watched,
        ) {
            Ok(ready) => return Ok(ready),
            Err(error) => error,
        };
        let outcome = waiter.outlast(error, &invocation);
        recorder.note_wait(waiter.waited());
        outcome?;
        recorder.start_over(early_warnings);
        let host_file = waiter.host_file();
        if *host_file != invocation.context.host {
            invocation.to_mut().context.host = host_file.clone();
        }
        recorder.note_host_file(host_file);
    }
}

/// `invocation` is the launch's, with the host file as it is now.
fn attempt(
    launch: &Launch,
    invocation: &Invocation,
    recorder: &mut Recorder,
    waiter: &mut Waiter,
    search: Option<Search>,
    is_watched: bool,
) -> Result<Ready, Error> {
    let attach = launch.attach.as_ref();
    attach.map_or(Ok(()), Attach::check_running)?;
    let acquisition = acquire(invocation, waiter);
    let inventory = acquisition.probe.inventory();
    // Not at every one of a waiter's attempts.
    if waiter.waited().is_zero() || acquisition.grant.is_ok() {
        announce::warnings(recorder, attach.and_then(|it| it.lateness(inventory)));
    }
    recorder.note_driver(acquisition.driver(&invocation.context));
    recorder.note_wait(waiter.waited());
    let mut grant = acquisition.grant?;
    announce::warnings(recorder, &grant.choice.warnings);

    let hardware = is_watched.then(|| watching::hardware(launch, &grant, inventory));
    let setup = prepare::command_setup(invocation, &grant, inventory)?;
    // Not before, since `check_cuda` should find the cards awake.
    acquisition.probe.dismiss();
    announce::warnings(recorder, &setup.warnings);
    provenance::record(search, launch, recorder);
    let replaced = match attach {
        Some(attach) => attach.take_over(launch, grant.claim.as_mut(), &setup.changes)?,
        None => Vec::new(),
    };

    recorder.note_grant(&grant, &setup);
    if is_watched {
        recorder.note_start_of_run();
    }
    // The driver's process ends while the draft is synced. Should it hang, no report may say "launched".
    let draft = recorder.draft()?;
    if let Err(fault) = acquisition.probe.close() {
        recorder.start_over(recorder.report().warnings.len());
        return Err(Refusal::of_driver(&fault).into());
    }
    Ok(Ready {
        report_path: recorder.publish(draft)?,
        grant,
        setup,
        hardware: hardware.flatten(),
        replaced,
    })
}

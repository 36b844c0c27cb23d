//! A launch from end to end: probe, choose, claim or wait, report, exec.

pub mod attach;
pub mod booking;
mod confine;
mod detach;
mod fallback;
mod grant;
mod machine;
mod prepare;
mod provenance;
mod reporter;
mod typo;

pub use detach::DetachError;
pub use machine::Machine;

use std::ffi::OsString;
use std::os::unix::process::parent_id;
use std::time::Duration;

use crate::claims::Attachment;
use crate::environment::{REPORT, RUN_ID};
use crate::error::Error;
use crate::escape::Route;
use crate::gpu::Inventory;
use crate::os::{Changes, describe, exec};
use crate::probe::Patience;
use crate::queue::{Setback, Waiter, check_not_cancelled};
use crate::report::Report;
use crate::select::{Launch, Refusal, confinable};
use crate::watch::{self, Hardware, Watcher};
use confine::Confinement;
use detach::Caller;
use grant::Grant;
use provenance::Search;
use reporter::{Circumstances, Reporter, common_report, report_of_grant};

/// A launch whose report is on disk, and that has only to start its command.
struct Ready {
    grant: Grant,
    changes: Changes,
    report: Report,
    confinement: Option<Confinement>,
    /// For `--watch`.
    hardware: Option<Hardware>,
    /// For `--attach`: the process's earlier claims.
    replaced: Vec<Attachment>,
}

/// Returns `Ok` only from a dry run or an attach: otherwise this process has become the command.
pub fn run(mut launch: Launch) -> Result<(), Error> {
    let route = Route::of(&launch.command);
    route.check_place()?;
    if let Err(why) = confinable::check_request(&launch)
        && !launch.drop_default_confinement()
    {
        return Err(why.into());
    }
    let mut reporter = Reporter::new(&launch)?;
    // Under `--detach` this forks, and so does `--watch` next. All that follows happens in the last child.
    reporter.caller = detach::start(&launch)?;
    let mut at_start = Circumstances::default();
    let watcher = start_watcher(&launch).unwrap_or_else(|error| {
        reporter.warn(
            &mut at_start,
            [format!("watch did nothing: {}", describe(&error))],
        );
        None
    });
    launch.watcher_pid = watcher.as_ref().map(|_| parent_id());
    reporter.warn(&mut at_start, prepare::first_warnings(&launch));
    match prepare::find_command(&launch) {
        Ok(()) => {}
        // A login node often lacks what the compute nodes have.
        Err(error) if launch.dry_run => reporter.warn(&mut at_start, [error]),
        Err(error) => return Err(reporter.fail(&launch, common_report(&launch, &at_start), error)),
    }
    if let Some(attach) = &launch.attach {
        reporter.warn(&mut at_start, attach::slips(attach, &launch.policy));
    }

    let mut search = Search::start(&launch);
    let mut waiter = Waiter::new(&launch);
    let mut patience = Patience::new(launch.source.timeout);
    let mut probed: Option<Machine> = None;
    let ready = loop {
        launch
            .attach
            .as_ref()
            .map_or(Ok(()), attach::check_running)?;
        let machine = probed.get_or_insert_with(|| {
            waiter
                .iter_mut()
                .for_each(|waiter| waiter.begin_attempt(patience.timeout));
            Machine::probe(&launch, &patience, waiter.is_some())
        });
        let granted = match grant::choose(&launch, &route, machine, waiter.as_mut()).transpose() {
            // The driver has shown something new, so the choice is made again on the same probe.
            None => continue,
            Some(Err(error)) if machine.needs_more_patience(&error) => {
                patience = patience.for_every_card();
                probed = None;
                continue;
            }
            Some(granted) => granted,
        };

        let mut circumstances = Circumstances {
            driver: machine.driver(&launch).cloned(),
            waited: Some(waiter.as_ref().map_or(Duration::ZERO, Waiter::waited)),
            ..at_start.clone()
        };
        // A waiter keeps its place through this too, since the driver or the disk can still fail.
        let error = match granted.and_then(|grant| {
            get_ready(
                &launch,
                grant,
                machine,
                &mut search,
                &mut reporter,
                &mut circumstances,
            )
        }) {
            Ok(ready) => break ready,
            Err(error) => error,
        };
        // The choice is made again, since a command that drops its mask is harmless only if confined.
        if error.is_of_confinement() && launch.drop_default_confinement() {
            continue;
        }

        // The driver is let go of before any wait.
        let inventory = machine.inventory().clone();
        probed = None;
        let Some(waiting) = &mut waiter else {
            return Err(reporter.fail(&launch, common_report(&launch, &circumstances), error));
        };
        search.pause();
        let mut let_caller_go = || reporter.caller.take().iter().for_each(Caller::let_go);
        match waiting.wait(&launch, error, inventory.gpus.len(), &mut let_caller_go) {
            Ok(setback) => patience = patience_after(setback, patience, &launch, &inventory),
            Err(error) => {
                circumstances.waited = Some(waiting.waited());
                drop(waiter);
                return Err(reporter.fail(&launch, common_report(&launch, &circumstances), error));
            }
        }
        launch.host = waiting.host_file(&launch);
    };
    // An exec drops nothing, and the ticket must not outlast the wait.
    drop(waiter);

    let report = ready.report.clone();
    start(&launch, ready, &reporter, watcher).map_err(|error| reporter.fail(&launch, report, error))
}

/// `None` if the launch is not to be watched.
fn start_watcher(launch: &Launch) -> std::io::Result<Option<Watcher>> {
    let has_command = !launch.dry_run && launch.attach.is_none();
    let is_wanted = launch.request().watches() && has_command;
    is_wanted.then(watch::start).transpose()
}

/// What the driver gets in a waiter's next attempt. `inventory` is what the last one saw.
fn patience_after(
    setback: Setback,
    mut patience: Patience,
    launch: &Launch,
    inventory: &Inventory,
) -> Patience {
    match setback {
        Setback::Busy => {
            patience.timeout = launch.source.timeout;
            patience.leave_out_hung_cards(inventory);
        }
        // Only asking it again can show that a hung card is back.
        Setback::Locked | Setback::Fault => patience.hung_cards.clear(),
        // Asking again starts at the back of the driver's own queue, so the same time would not do.
        Setback::CrowdedDriver => patience = Patience::new(patience.timeout.saturating_mul(2)),
    }
    patience
}

/// Sets up the command's start, lets go of the driver, and writes the report.
fn get_ready(
    launch: &Launch,
    mut grant: Grant,
    machine: &mut Machine,
    search: &mut Search,
    reporter: &mut Reporter,
    circumstances: &mut Circumstances,
) -> Result<Ready, Error> {
    reporter.warn(circumstances, &grant.choice.warnings);
    reporter.warn(circumstances, attach::lateness(launch, machine.inventory()));
    let setup = prepare::command_setup(launch, &grant, machine.inventory())?;
    // This comes after `check_cuda`, which should find the cards awake.
    machine.probe.dismiss();
    reporter.warn(circumstances, &setup.warnings);
    let mut provenance = search.finish(launch);
    reporter.warn(circumstances, &provenance.warnings);
    let patch = provenance.patch.take();
    let replaced = match &launch.attach {
        Some(attach) => attach::take_over(attach, launch, grant.claim.as_mut(), &setup.changes)?,
        None => Vec::new(),
    };

    let common = common_report(launch, circumstances);
    let report = report_of_grant(common, launch, &grant, &setup, provenance);
    // The driver's process ends while the report is synced. Should it hang, no report may say "launched".
    reporter.write(&report, || {
        let closed = machine.probe.close();
        closed.map_err(|fault| Refusal::of_driver(&fault).into())
    })?;
    if let Some(patch) = patch {
        reporter.save_patch(&report, &patch);
    }
    Ok(Ready {
        hardware: (launch.watcher_pid)
            .and_then(|_| prepare::hardware(launch, &grant, machine.inventory())),
        grant,
        changes: setup.changes,
        confinement: setup.confinement,
        report,
        replaced,
    })
}

/// Becomes the command. A dry run and an attach have none, and return.
fn start(
    launch: &Launch,
    ready: Ready,
    reporter: &Reporter,
    watcher: Option<Watcher>,
) -> Result<(), Error> {
    // A signal can come while a waiter makes its last attempt.
    check_not_cancelled()?;
    let Ready {
        grant,
        mut changes,
        report,
        confinement,
        hardware,
        replaced,
    } = ready;
    reporter.announce(launch, &report, &changes)?;
    if launch.dry_run {
        return Ok(());
    }
    changes.put(REPORT, reporter.path().map(OsString::from));
    changes.set(RUN_ID, &launch.run_id);
    if let Some(attach) = &launch.attach {
        return attach::finish(attach, launch, &changes, grant.claim, &replaced);
    }
    if let Some(watcher) = &watcher {
        if let Some(claim) = &grant.claim
            && launch.request().clean_up == Some(true)
        {
            watcher.share_claim(claim);
        }
        let copy_folder = reporter.copy_folder.as_deref();
        watcher.hand_over(
            report.redacted(),
            reporter.path(),
            copy_folder,
            hardware,
            launch.quiet,
        );
    }
    if let Some(claim) = &grant.claim {
        claim.hand_to_command();
    }
    reporter.caller.iter().for_each(Caller::let_go);
    let error = match confinement.map_or(Ok(()), |it| it.enter()) {
        Ok(()) => exec::exec(&launch.command, &changes).into(),
        Err(cause) => Refusal::of_confinement(cause).into(),
    };
    if let Some(watcher) = &watcher {
        watcher.take_back();
    }
    Err(error)
}

//! A launch from end to end: acquire, environment, report, exec.

mod recorder;

use std::ffi::OsString;

use crate::acquire::{Progress, Situation, acquire};
use crate::environment::{Changes, Granted, REPORT, RUN_ID};
use crate::error::Error;
use crate::os::{affinity, exec};
use crate::store::report_file::Destination;
use recorder::Recorder;

pub struct Launch {
    pub situation: Situation,
    /// Empty only in a dry run.
    pub command: Vec<OsString>,
    pub labels: Vec<(String, String)>,
    pub destination: Option<Destination>,
}

/// Returns `Ok` only from a dry run: otherwise this process has become the command.
pub fn run(launch: &Launch) -> Result<(), Error> {
    let Launch {
        situation, command, ..
    } = launch;
    let mut recorder = Recorder::new(launch);
    match command
        .first()
        .map(|program| exec::find(program, &situation.command_env()))
    {
        // A login node often lacks what the compute nodes have.
        Some(Err(error)) if situation.dry_run => recorder.warn(error.to_string()),
        Some(Err(error)) => return Err(recorder.fail(error.into())),
        _ => {}
    }

    let mut progress = Progress::default();
    let grant = acquire(situation, &mut progress);
    recorder.note_progress(&progress);
    let grant = grant.map_err(|error| recorder.fail(error))?;
    let gpus = grant.gpus();

    let mut changes = Changes::of_profile(&situation.policy);
    if let Some(device) = grant.device {
        changes.expose(
            &Granted {
                inventory: &grant.inventory,
                gpus: &gpus,
                device,
                cpus,
            },
            &situation.policy.request,
        );
    }
    if situation.policy.request.bind_cpus == Some(true) && !gpus.is_empty() {
        recorder.note_binding(affinity::bind(&gpus));
    }

    let path = recorder.succeed(&grant, &changes)?;
    if situation.dry_run {
        return Ok(());
    }
    changes.put(REPORT, path.map(OsString::from));
    changes.set(RUN_ID, &situation.run_id);
    grant.claim.iter().for_each(|claim| claim.hand_to_command());
    Err(recorder.fail(exec::exec(command, &situation.env, &changes).into()))
}

fn cpus() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

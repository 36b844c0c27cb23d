//! A launch's part in `--attach`, where a running process takes the place of the command.

use std::io::IsTerminal;
use std::path::Path;

use crate::claims::{Attachment, Claim, Ledger};
use crate::environment::{Masking, is_plain_variable};
use crate::error::Error;
use crate::gpu::Inventory;
use crate::os::output::print;
use crate::os::process::{NotOwn, OwnProcess};
use crate::os::{Changes, Environment};
use crate::policy::Policy;
use crate::select::{Attach, Launch, Plan};

/// What CUDA and ROCm open when they start, which is when they read their masks.
const RUNTIME_DEVICES: [&str; 2] = ["/dev/nvidia-uvm", "/dev/kfd"];

#[derive(Debug, thiserror::Error)]
pub(super) enum AttachWarning {
    #[error(
        "pid {0} has started CUDA or ROCm already, so it keeps its own numbers for the GPUs, \
         and the variables reach only what it starts"
    )]
    Late(u32),
    #[error("{0} did nothing: with --attach, gpurun starts no command")]
    NeedsCommand(&'static str),
    #[error("printing the variables sets none of them; write eval \"$(gpurun --attach PID)\"")]
    NotRead,
    #[error("the profile's {0:?} was left out: in a shell that is no ordinary variable")]
    NotForShells(String),
}

/// Also returns the variables to choose by: `env`, without what an earlier attach put there.
pub fn find(
    pid: u32,
    as_json: bool,
    env: &Environment,
    simulated: bool,
) -> Result<(Attach, Environment), Error> {
    if pid == std::process::id() {
        return Err(Error::AttachedToItself(pid));
    }
    let process = OwnProcess::find(pid).map_err(|why| Error::Attach(pid, why))?;
    let mut undo = Changes::default();
    // Elsewhere, as in a job's step, the same mask would be somebody else's.
    if process.is_ancestor() {
        for earlier in earlier_claims(&process, env, simulated)? {
            undo.extend(&earlier.masking.undo(earlier.run_id(), env));
        }
    }
    let env = env.with(&undo);
    Ok((
        Attach {
            process,
            as_json,
            undo,
        },
        env,
    ))
}

/// What is amiss before any GPU has been looked at.
pub(super) fn slips(attach: &Attach, policy: &Policy) -> Vec<AttachWarning> {
    let mut warnings = Vec::new();
    if !attach.as_json && std::io::stdout().is_terminal() {
        warnings.push(AttachWarning::NotRead);
    }
    for (key, value) in [
        ("watch", policy.request.watch),
        ("clean_up", policy.request.clean_up),
        ("bind_cpus", policy.request.bind_cpus),
    ] {
        if value == Some(true) {
            warnings.push(AttachWarning::NeedsCommand(key));
        }
    }
    for name in policy.env.keys().chain(&policy.unset_env) {
        if !can_set(attach, name) {
            warnings.push(AttachWarning::NotForShells(name.clone()));
        }
    }
    warnings
}

fn can_set(attach: &Attach, name: &str) -> bool {
    attach.as_json || is_plain_variable(name)
}

/// A runtime reads its mask once, when it starts. A process that is past that, and on no GPU yet, will
/// take one by its own choice. So that is an error unless the claim covers all that it could choose,
/// or `--device` says what the choice will be.
pub(super) fn check_in_time(attach: &Attach, plan: &Plan) -> Result<(), Error> {
    let Plan { launch, scope, .. } = plan;
    let is_settled = plan.fewest() == scope.gpus.len()
        || launch.request().device.is_some()
        || !launch.gpus_in_use(plan.inventory).is_empty();
    match !is_settled && has_started_runtime(attach) {
        true => Err(Error::AttachedTooLate(attach.process.pid)),
        false => Ok(()),
    }
}

pub(super) fn lateness(launch: &Launch, inventory: &Inventory) -> Option<AttachWarning> {
    let attach = launch.attach.as_ref()?;
    let is_late = has_started_runtime(attach) || !launch.gpus_in_use(inventory).is_empty();
    is_late.then_some(AttachWarning::Late(attach.process.pid))
}

fn has_started_runtime(attach: &Attach) -> bool {
    let mut devices = RUNTIME_DEVICES.iter().map(Path::new);
    devices.any(|device| attach.process.has_open(device))
}

pub(super) fn check_running(attach: &Attach) -> Result<(), Error> {
    if attach.process.is_running() {
        Ok(())
    } else {
        Err(Error::Attach(attach.process.pid, NotOwn::Ended))
    }
}

/// Gives the process the claim, if there is one, and returns the claims that are to go.
pub(super) fn take_over(
    attach: &Attach,
    launch: &Launch,
    claim: Option<&mut Claim>,
    changes: &Changes,
) -> Result<Vec<Attachment>, Error> {
    let env = &launch.env;
    check_running(attach)?;
    match claim {
        Some(claim) => Ok(claim.attach(&attach.process, Masking::new(env, changes))?),
        None => earlier_claims(&attach.process, env, launch.is_simulated()),
    }
}

/// Prints the variables. Only then do the earlier claims go, so that a failure loses nothing.
pub(super) fn finish(
    attach: &Attach,
    launch: &Launch,
    changes: &Changes,
    claim: Option<Claim>,
    replaced: &[Attachment],
) -> Result<(), Error> {
    let mut all = attach.undo.clone();
    all.extend(changes);
    print(if attach.as_json {
        all.as_json()
    } else {
        all.as_shell_lines()
    })?;
    if let Some(claim) = claim {
        claim.leave_to_keeper();
    }
    if let Ok(Some(ledger)) = Ledger::open(&launch.env, launch.is_simulated()) {
        for attachment in replaced {
            ledger.withdraw(attachment);
        }
    }
    Ok(())
}

fn earlier_claims(
    process: &OwnProcess,
    env: &Environment,
    simulated: bool,
) -> Result<Vec<Attachment>, Error> {
    match Ledger::open(env, simulated)? {
        Some(ledger) => Ok(ledger.attached_to(process)?),
        None => Ok(Vec::new()),
    }
}

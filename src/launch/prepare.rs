//! Readying the command's start: finding it, and giving it its variables and CPUs.

use std::collections::BTreeSet;

use nix::errno::Errno;

use super::Launch;
use super::slips::Typo;
use crate::acquire::{Grant, Invocation};
use crate::audit::diff::Comparison;
use crate::environment::{Changes, Device, Environment, expose_gpus, expose_no_gpu};
use crate::error::Error;
use crate::gpu::{CpuList, Gpu, Inventory, Vendor};
use crate::os::affinity;
use crate::os::exec::{self, ExecError};
use crate::probe::cuda;
use crate::select::{Like, Refusal};
use crate::text::join;

/// What the command will start with.
pub(super) struct Setup {
    /// In the command's order.
    pub gpus: Vec<Gpu>,
    pub changes: Changes,
    pub cuda_checked: bool,
    pub bound_cpus: Option<CpuList>,
    pub warnings: Vec<SetupWarning>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum SetupWarning {
    #[error("check_cuda did nothing: the GPUs are simulated")]
    CudaIsSimulated,
    #[error("check_cuda did nothing: these are {0} GPUs, which CUDA does not run on")]
    CudaOnOtherVendor(Vendor),
    #[error("bind_cpus did nothing: the CPUs nearest GPU {0} are unknown")]
    NearCpusUnknown(String),
    #[error(
        "bind_cpus did nothing: none of the CPUs nearest the GPUs ({0}) is among those that this process may use"
    )]
    NearCpusNotAllowed(CpuList),
    #[error("bind_cpus did nothing: the CPU set cannot be changed: {}", .0.desc())]
    CannotBind(Errno),
    #[error("unlike the earlier run: {0}")]
    UnlikeEarlierRun(String),
}

/// Fails at once if the command cannot be found, rather than after a wait in the queue. In a dry
/// run that is only a warning, since a login node often lacks what the compute nodes have.
pub(super) fn find_command(launch: &Launch) -> Result<Option<Error>, Error> {
    let Some(program) = launch.command.first() else {
        return Ok(None);
    };
    let env = launch.invocation.context.command_env();
    match exec::find(program, &env) {
        Ok(_) => Ok(None),
        Err(error) if launch.invocation.dry_run => Ok(Some(with_hint(error, &env))),
        Err(error) => Err(with_hint(error, &env)),
    }
}

fn with_hint(error: ExecError, env: &Environment) -> Error {
    let hint = Typo::behind(&error, env).map(|typo| typo.to_string());
    Error::Exec { error, hint }
}

pub(super) fn command_setup(
    invocation: &Invocation,
    grant: &Grant,
    inventory: &Inventory,
) -> Result<Setup, Error> {
    let context = &invocation.context;

    let gpus = inventory.at(&grant.choice.gpus);
    let mut setup = Setup {
        gpus: gpus.iter().copied().cloned().collect(),
        changes: changes_for(invocation, grant, inventory),
        cuda_checked: false,
        bound_cpus: None,
        warnings: Vec::new(),
    };
    if !gpus.is_empty() {
        if context.request().check_cuda == Some(true) {
            check_cuda(invocation, &gpus, &mut setup)?;
        }
        if context.request().bind_cpus == Some(true) && invocation.attach_to.is_none() {
            match bind_cpus(&gpus) {
                Ok(cpus) => setup.bound_cpus = Some(cpus),
                Err(warning) => setup.warnings.push(warning),
            }
        }
        if let Some(like) = &context.like {
            setup.warnings.extend(compare(like, &setup.gpus, inventory));
        }
    }

    Ok(setup)
}

fn changes_for(invocation: &Invocation, grant: &Grant, inventory: &Inventory) -> Changes {
    let policy = &invocation.context.policy;
    let mut changes = Changes::of_profile(policy);
    match grant.device {
        Some(Device::Cuda) => {
            let gpus = inventory.at(&grant.choice.gpus);
            let portion = invocation.context.portion();
            expose_gpus(&mut changes, &gpus, inventory, &policy.request, portion);
        }
        Some(device) => {
            let cpus = std::thread::available_parallelism().map_or(1, usize::from);
            expose_no_gpu(&mut changes, device, cpus, inventory, &policy.request);
        }
        None => {}
    }
    changes
}

fn check_cuda(invocation: &Invocation, gpus: &[&Gpu], setup: &mut Setup) -> Result<(), Refusal> {
    match gpus[0].vendor {
        _ if invocation.is_simulated() => setup.warnings.push(SetupWarning::CudaIsSimulated),
        Vendor::Nvidia => {
            let env = invocation.context.env.with(&setup.changes);
            cuda::check(gpus, &env, invocation.source.timeout)
                .map_err(|fault| Refusal::of_driver(&fault))?;
            setup.cuda_checked = true;
        }
        other => setup.warnings.push(SetupWarning::CudaOnOtherVendor(other)),
    }
    Ok(())
}

/// Narrows this process's CPUs to those nearest `gpus`.
fn bind_cpus(gpus: &[&Gpu]) -> Result<CpuList, SetupWarning> {
    let mut near = BTreeSet::new();
    for gpu in gpus {
        let local = gpu.local_cpus.as_ref();
        near.extend(
            &local
                .ok_or_else(|| SetupWarning::NearCpusUnknown(gpu.label()))?
                .0,
        );
    }
    match affinity::narrow_to(&near).map_err(SetupWarning::CannotBind)? {
        none if none.is_empty() => Err(SetupWarning::NearCpusNotAllowed(CpuList(near))),
        kept => Ok(CpuList(kept)),
    }
}

fn compare(like: &Like, gpus: &[Gpu], inventory: &Inventory) -> Option<SetupWarning> {
    let driver = inventory
        .driver(gpus[0].vendor)
        .cloned()
        .unwrap_or_default();
    let Comparison {
        differences, notes, ..
    } = Comparison::of_hardware((&like.gpus, &like.driver), (gpus, &driver)).where_known();
    let changes: Vec<String> = differences
        .into_iter()
        .chain(notes)
        .map(|change| format!("{} was {}, now {}", change.field, change.a, change.b))
        .collect();
    (!changes.is_empty()).then(|| SetupWarning::UnlikeEarlierRun(join(changes, "; ")))
}

//! Readying the command's start: finding it, and giving it its variables, CPUs and watcher.

use std::collections::BTreeSet;

use nix::errno::Errno;

use super::confine::Confinement;
use super::grant::Grant;
use super::typo::Typo;
use crate::environment::{Device, expose_gpus, expose_no_gpu};
use crate::error::Error;
use crate::escape::Route;
use crate::gpu::{CpuList, Gpu, Inventory, Vendor, masks, renumbered};
use crate::os::exec::{self, ExecError};
use crate::os::{Changes, Environment, affinity};
use crate::probe::cuda;
use crate::report::compare::Comparison;
use crate::select::{Launch, Like, Refusal};
use crate::text::join;
use crate::watch::Hardware;

/// What the command will start with.
pub(super) struct CommandSetup {
    /// In the command's order.
    pub gpus: Vec<Gpu>,
    pub changes: Changes,
    pub confinement: Option<Confinement>,
    pub cuda_checked: bool,
    pub bound_cpus: Option<CpuList>,
    pub warnings: Vec<SetupWarning>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum SetupWarning {
    #[error("the GPUs are simulated: no real one was checked, and the report says so")]
    Simulated,
    #[error("the profile sets {0} literally: nothing in [env] expands ~ or $")]
    Unexpanded(String),
    #[error("check_cuda did nothing: the GPUs are simulated")]
    CudaIsSimulated,
    #[error("check_cuda did nothing: a dry run loads no library from a path that a profile sets")]
    CudaFromProfilesPath,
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

/// What is worth saying before any GPU has been looked at.
pub(super) fn first_warnings(launch: &Launch) -> Vec<SetupWarning> {
    let mut warnings = Vec::from_iter(launch.is_simulated().then_some(SetupWarning::Simulated));
    for (name, value) in &launch.policy.env {
        if expects_a_shell(name, value) {
            warnings.push(SetupWarning::Unexpanded(name.clone()));
        }
    }
    warnings
}

/// Whether a value starts at the home folder, or extends the variable's own.
fn expects_a_shell(name: &str, value: &str) -> bool {
    let unbraced = value.replace('{', "");
    value.starts_with("~/") || unbraced.contains("$HOME") || unbraced.contains(&format!("${name}"))
}

/// This fails at once if the command cannot be found, rather than after a wait in the queue.
pub(super) fn find_command(launch: &Launch) -> Result<(), Error> {
    let Some(program) = launch.command.first() else {
        return Ok(());
    };
    let env = launch.command_env();
    exec::find(program, &env)
        .map(drop)
        .map_err(|error| with_hint(error, &env))
}

fn with_hint(error: ExecError, env: &Environment) -> Error {
    let hint = Typo::behind(&error, env).map(|typo| typo.to_string());
    Error::Exec { error, hint }
}

pub(super) fn command_setup(
    launch: &Launch,
    grant: &Grant,
    inventory: &Inventory,
) -> Result<CommandSetup, Error> {
    let gpus = inventory.at(&grant.choice.gpus);
    let confinement = Confinement::find(launch, &gpus, inventory)?;
    let changes = if confinement.as_ref().is_some_and(Confinement::denies_any) {
        let inside = renumbered(&gpus);
        let inventory = inventory.confined_to(&gpus);
        changes_for(launch, grant.device, &Vec::from_iter(&inside), &inventory)
    } else {
        changes_for(launch, grant.device, &gpus, inventory)
    };
    let mut setup = CommandSetup {
        gpus: gpus.iter().copied().cloned().collect(),
        changes,
        confinement,
        cuda_checked: false,
        bound_cpus: None,
        warnings: Vec::new(),
    };
    if !gpus.is_empty() {
        if launch.request().check_cuda == Some(true) {
            let why_not = check_cuda(launch, &gpus, &mut setup)?;
            let is_default = launch.has_by_default("check_cuda");
            setup.warnings.extend(why_not.filter(|_| !is_default));
        }
        if launch.request().bind_cpus == Some(true) && launch.attach.is_none() {
            match bind_cpus(&gpus) {
                Ok(cpus) => setup.bound_cpus = Some(cpus),
                Err(warning) => setup.warnings.push(warning),
            }
        }
        if let Some(like) = &launch.like {
            setup.warnings.extend(compare(like, &setup.gpus, inventory));
        }
    }

    Ok(setup)
}

fn changes_for(
    launch: &Launch,
    device: Option<Device>,
    gpus: &[&Gpu],
    inventory: &Inventory,
) -> Changes {
    let policy = &launch.policy;
    let mut changes = policy.env_changes();
    match device {
        Some(Device::Cuda) => {
            let portion = launch.portion();
            expose_gpus(&mut changes, gpus, inventory, &policy.request, portion);
        }
        Some(device) => {
            let cpus = std::thread::available_parallelism().map_or(1, usize::from);
            expose_no_gpu(&mut changes, device, cpus, inventory, &policy.request);
        }
        None => {}
    }
    changes
}

/// Returns why the check did nothing, if it did.
fn check_cuda(
    launch: &Launch,
    gpus: &[&Gpu],
    setup: &mut CommandSetup,
) -> Result<Option<SetupWarning>, Refusal> {
    let steers_loader = launch.policy.env.keys().any(|name| name.starts_with("LD_"));
    match gpus[0].vendor {
        _ if launch.is_simulated() => Ok(Some(SetupWarning::CudaIsSimulated)),
        Vendor::Nvidia if launch.dry_run && steers_loader => {
            Ok(Some(SetupWarning::CudaFromProfilesPath))
        }
        Vendor::Nvidia => {
            let mut changes = setup.changes.clone();
            // Some of CUDA's own variables name libraries to load, too.
            changes.retain(|name| !launch.dry_run || !launch.policy.env.contains_key(name));
            let confinement = setup.confinement.as_ref().filter(|it| it.denies_any());
            let mut expected = gpus.to_vec();
            // With no mask, CUDA shows all that the confinement leaves.
            if confinement.is_some() {
                changes.put(masks::CUDA, None);
                expected.sort_by_key(|gpu| gpu.pci_address);
            }
            let enter = || confinement.map_or(Ok(()), Confinement::enter);
            cuda::check(
                &expected,
                &launch.env.with(&changes),
                enter,
                launch.source.timeout,
            )
            .map_err(|fault| Refusal::of_driver(&fault))?;
            setup.cuda_checked = true;
            Ok(None)
        }
        other => Ok(Some(SetupWarning::CudaOnOtherVendor(other))),
    }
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

/// What `--watch` is to sample. `None` for simulated GPUs, and without any.
pub(super) fn hardware(launch: &Launch, grant: &Grant, inventory: &Inventory) -> Option<Hardware> {
    let granted = inventory.at(&grant.choice.gpus);
    let vendor = granted.first().filter(|_| !inventory.simulated)?.vendor;
    // A card with a fault runs no job, and asking it could hang.
    let others = (inventory.of(vendor))
        .filter(|(position, gpu)| !grant.choice.gpus.contains(position) && gpu.fault.is_none());
    Some(Hardware {
        driver: inventory.driver(vendor)?.clone(),
        platform: inventory.platform,
        granted: granted.into_iter().cloned().collect(),
        others: others.map(|(_, gpu)| gpu.clone()).collect(),
        works_elsewhere: Route::of(&launch.command).may_leave_process_tree(),
    })
}

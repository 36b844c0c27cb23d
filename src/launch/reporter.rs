//! What a launch puts on record and tells the user: its warnings, its report and its one line.

use std::collections::HashSet;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::libc::{STDERR_FILENO, STDOUT_FILENO};

use super::detach::Caller;
use super::grant::Grant;
use super::prepare::CommandSetup;
use super::provenance::Provenance;
use crate::environment::{RUN_ID, recorded};
use crate::error::Error;
use crate::gpu::{Driver, Gpu, masks};
use crate::os::files::path_behind;
use crate::os::output::{print, say, warn};
use crate::os::process::Details;
use crate::os::signals::interruptibly;
use crate::os::{Changes, describe, host, shown};
use crate::report::durable::parent;
use crate::report::write::{Destination, Written, leave_copy, save_patch};
use crate::report::{
    Failure, HostFileRecord, HostRecord, MaskRecord, Outcome, Output, Report, RunRecord,
};
use crate::select::Launch;
use crate::text::{join, json, or_unknown};

/// What one attempt to start has met with, whether or not it succeeds.
#[derive(Clone, Default)]
pub struct Circumstances {
    pub driver: Option<Driver>,
    /// `None` until the launch has asked for GPUs.
    pub waited: Option<Duration>,
    pub warnings: Vec<String>,
}

pub struct Reporter {
    /// `None` with `--no-report`, and in a dry run.
    destination: Option<Destination>,
    /// Where the report is left as well, for the scheduler to bring it back.
    pub copy_folder: Option<PathBuf>,
    written: Option<Written>,
    /// Every warning so far, also of attempts that came to nothing.
    said: HashSet<String>,
    /// With `--detach`, until the launch has its place in the queue.
    pub caller: Option<Caller>,
}

impl Reporter {
    /// This checks the report's place, so that a bad one is known before any waiting.
    pub fn new(launch: &Launch) -> Result<Self, Error> {
        let named = launch.report.as_deref();
        let has_file = !launch.no_report && !launch.dry_run;
        let destination =
            has_file.then(|| Destination::new(named, &launch.env, launch.rank.as_ref()));
        let job = launch.any_job().filter(|_| has_file && named.is_none());
        Ok(Self {
            destination: destination.transpose()?,
            copy_folder: job.and_then(|job| job.scratch_folder(&launch.env)),
            written: None,
            said: HashSet::new(),
            caller: None,
        })
    }

    pub fn path(&self) -> Option<&Path> {
        self.written.as_ref().map(|written| written.path.as_path())
    }

    /// Keeps warnings for the report, and prints those that no earlier attempt has.
    pub fn warn(
        &mut self,
        circumstances: &mut Circumstances,
        warnings: impl IntoIterator<Item = impl Display>,
    ) {
        for warning in warnings {
            let line = on_one_line(warning);
            if self.said.insert(line.clone()) {
                warn(&line);
            }
            circumstances.warnings.push(line);
        }
    }

    /// Writes the report. `last_check` runs once that is synced, and if it fails the report is never seen.
    pub fn write(
        &mut self,
        report: &Report,
        last_check: impl FnOnce() -> Result<(), Error>,
    ) -> Result<(), Error> {
        let redacted = report.redacted();
        if let Some(written) = &mut self.written {
            written.correct(&redacted)?;
        } else {
            let draft = self
                .destination
                .as_ref()
                .map(|it| it.draft(&redacted))
                .transpose()?;
            last_check()?;
            self.written = draft.map(|draft| draft.publish(report)).transpose()?;
        }
        if let Some(folder) = &self.copy_folder
            && let Err(error) = leave_copy(folder, &redacted)
        {
            warn(&error.to_string());
        }
        Ok(())
    }

    /// Saves a dirty run's patch beside the report that has been written. A failure costs only that.
    pub fn save_patch(&self, report: &Report, patch: &[u8]) {
        let sha256 = report
            .code
            .as_ref()
            .and_then(|code| code.diff_sha256.as_ref());
        if let Some((path, sha256)) = self.path().zip(sha256)
            && let Err(error) =
                interruptibly(|| save_patch(parent(path), sha256, patch, &report.run_id))
        {
            warn(&format!("the patch was not saved: {}", describe(&error)));
        }
    }

    /// Reports a refusal or a failed exec, and hands the error back to be printed where gpurun exits.
    /// `so_far` is the report as far as the launch got.
    pub fn fail(&mut self, launch: &Launch, mut so_far: Report, error: Error) -> Error {
        if let Some(caller) = self.caller.take() {
            caller.take_back();
            // The caller prints the log, and deletes it.
            so_far.output = Some(Output::default());
        }
        let Some(report) = of_failure(so_far, &error) else {
            return error;
        };
        let published = match launch.dry_run {
            true => print(json::pretty(&report.redacted())).map_err(Error::from),
            false => self.write(&report, || Ok(())),
        };
        if let Err(unwritten) = published {
            warn(&on_one_line(unwritten));
        }
        error
    }

    /// Says what the command is about to get.
    pub fn announce(
        &self,
        launch: &Launch,
        report: &Report,
        changes: &Changes,
    ) -> Result<(), Error> {
        for gpu in &report.passed_over {
            tracing::info!(target: "gpurun::select", "passed over GPU {}: {}", gpu.id, gpu.reason);
        }
        // The profile's own variables are left out, since they can be secrets.
        for (name, value) in changes
            .iter()
            .filter(|(name, _)| !report.policy.env.contains_key(*name))
        {
            match value {
                Some(value) => {
                    tracing::info!(target: "gpurun::environment", "{name}={}", shown(value))
                }
                None => tracing::info!(target: "gpurun::environment", "{name} is unset"),
            }
        }
        if launch.dry_run {
            print(json::pretty(&report.redacted()))?;
        } else if !launch.quiet {
            say(&summary(launch, report, self.path()));
        }
        Ok(())
    }
}

fn on_one_line(message: impl Display) -> String {
    message.to_string().replace('\n', "; ")
}

/// What the report says whatever the outcome. It has its secrets, and only `Report::redacted` of it ever leaves.
pub fn common_report(launch: &Launch, circumstances: &Circumstances) -> Report {
    let inherited = masks::all()
        .chain(recorded::PLACEMENT.iter().copied())
        .filter_map(|name| Some((name.into(), launch.env.get(name)?.into())));
    let process = launch.attach.as_ref().map(|attach| &attach.process);
    let command = process.map_or_else(|| launch.command.clone(), |process| process.command_line());
    // A refusal has these variables too, so that it can be repeated as it was meant.
    let env = launch.command_env();
    let output_file = |descriptor| {
        // A container's /proc can be that of another pid namespace, where only `self` is right.
        let owner = process.map_or("self".into(), |process| process.pid.to_string());
        let path = path_behind(&owner, descriptor).filter(|path| path.is_file())?;
        Some(path.as_os_str().into())
    };
    let mut report = Report {
        schema_version: Report::VERSION,
        simulated: launch.is_simulated(),
        hardware_profile: launch.policy.profile.clone(),
        run_id: launch.run_id.clone(),
        policy: launch.policy.clone(),
        host_file: HostFileRecord::of(&launch.host),
        masks: Some(MaskRecord {
            inherited: inherited.collect(),
            ..MaskRecord::default()
        }),
        attached: process.is_some(),
        detached: launch.detach,
        command: command.iter().map(|word| word.as_os_str().into()).collect(),
        working_directory: std::env::current_dir()
            .ok()
            .map(|folder| folder.as_os_str().into()),
        output: Some(Output {
            stdout: output_file(STDOUT_FILENO),
            stderr: output_file(STDERR_FILENO),
        }),
        variables: (env.names())
            .filter(|name| recorded::affects_numerics(name))
            .filter_map(|name| Some((name.to_string(), env.raw(&name)?.into())))
            .collect(),
        labels: launch.labels.iter().cloned().collect(),
        host: HostRecord {
            name: host::name(),
            os: Some(std::env::consts::OS.into()),
            kernel: host::kernel_release(),
            architecture: Some(std::env::consts::ARCH.into()),
            ..HostRecord::default()
        },
        user: host::user_name().map(String::from),
        uid: Some(nix::unistd::getuid().as_raw()),
        pid: Some(process.map_or_else(std::process::id, |process| process.pid)),
        job: launch.any_job().cloned(),
        rank: launch.rank.clone(),
        like: launch.like.as_ref().and_then(|like| like.run_id.clone()),
        parent_run_id: launch.env.first_of(&[RUN_ID]),
        gpurun_version: Some(env!("CARGO_PKG_VERSION").into()),
        time: host::timestamp(),
        waited_ms: circumstances.waited.map(|waited| waited.as_millis() as u64),
        warnings: circumstances.warnings.clone(),
        ..Report::default()
    };
    report.set_driver(circumstances.driver.as_ref());
    report
}

/// The report of a launch that has only to start its command.
pub fn report_of_grant(
    common: Report,
    launch: &Launch,
    grant: &Grant,
    setup: &CommandSetup,
    provenance: Provenance,
) -> Report {
    let is_watched = launch.watcher_pid.is_some();
    let mut report = Report {
        outcome: if launch.dry_run {
            Outcome::DryRun
        } else {
            Outcome::Launched
        },
        device: grant.device,
        passed_over: grant.choice.passed_over.clone(),
        claim_folder: grant
            .claim
            .as_ref()
            .map(|claim| claim.folder().as_os_str().into()),
        bound_cpus: setup.bound_cpus.clone(),
        cuda_checked: setup.cuda_checked,
        confined: setup.confinement.as_ref().map(|it| it.how),
        // Even the first report of a watched run has to say that its end is still to come.
        run: is_watched.then(|| RunRecord::starting(&setup.gpus, host::timestamp())),
        code: provenance.code,
        software: provenance.software,
        host: HostRecord {
            cpu: provenance.host.cpu,
            cpu_count: provenance.host.cpu_count,
            memory_mib: provenance.host.memory_mib,
            distribution: provenance.host.distribution,
            ..common.host
        },
        ..common
    };
    if grant.device.is_some() {
        // These are read from the environment that the command will have, so that the two cannot differ.
        let env = launch.env.with(&setup.changes);
        let masks = masks::all().map(|name| (name.into(), env.get(name).map(String::from)));
        let gpus = setup
            .gpus
            .iter()
            .map(|gpu| without_others_names(gpu, launch));
        report.set_gpus(gpus.collect(), masks.collect());
        report.exported = recorded::GRANT
            .iter()
            .filter_map(|&name| Some((name.into(), env.get(name)?.into())))
            .collect();
    }

    report
}

/// Other users' programs lose their names, but for those of the system, which `verify` needs to tell from jobs.
fn without_others_names(gpu: &Gpu, launch: &Launch) -> Gpu {
    let mut gpu = gpu.clone();
    let processes = gpu.processes.iter_mut().flatten();
    for process in processes.chain(&mut gpu.drawing_clients) {
        let is_own = Details::of(process.pid).is_some_and(|it| it.user == launch.user);
        if !is_own && !process.is_display_server() && !process.is_mps_server() {
            process.name = None;
        }
    }
    gpu
}

/// `None` for an error that gets no report, such as a mistake in the options.
fn of_failure(so_far: Report, error: &Error) -> Option<Report> {
    let (outcome, passed_over) = match error {
        Error::Refused(refusal) => (Outcome::Refused, refusal.passed_over()),
        Error::Cancelled(_) => (Outcome::Refused, so_far.passed_over),
        Error::Exec { .. } => (Outcome::ExecFailed, so_far.passed_over),
        // The variables did not reach the process, and its claim is gone again.
        Error::Output(_) if so_far.attached => (Outcome::ExecFailed, so_far.passed_over),
        _ => return None,
    };
    Some(Report {
        outcome,
        passed_over,
        run: None,
        confined: None,
        error: Some(Failure {
            exit_code: error.exit_code(),
            message: error.to_string(),
        }),
        ..so_far
    })
}

/// "GPU 2 (NVIDIA RTX A6000), report gpurun-reports/NAME.json"
fn summary(launch: &Launch, report: &Report, path: Option<&Path>) -> String {
    let mut gpus = match report.device {
        Some(device) if report.gpus.is_empty() => format!("no GPU ({device})"),
        _ => {
            let models = report.gpus.chunk_by(|a, b| a.name == b.name);
            join(models.map(describe_gpus), " and ")
        }
    };
    if launch.has_project_profile {
        gpus += &format!(
            ", profile {}",
            shown(relative(launch.policy.source.as_ref()))
        );
    }
    match path {
        Some(path) => format!("{gpus}, report {}", shown(relative(path))),
        None => format!("{gpus}, no report"),
    }
}

/// For GPUs of one name.
fn describe_gpus(gpus: &[Gpu]) -> String {
    let labels = join(gpus.iter().map(Gpu::label), ",");
    let name = or_unknown(gpus[0].name.as_ref());
    if gpus
        .iter()
        .all(|gpu| gpu.physical_index == Some(gpu.driver_index))
    {
        return format!("GPU {labels} ({name})");
    }
    let on_host = join(gpus.iter().map(|gpu| or_unknown(gpu.physical_index)), ",");
    format!("GPU {labels} ({name}, host index {on_host})")
}

/// Without the working folder at its start, unless that is the root.
pub(super) fn relative(path: &Path) -> &Path {
    let here = std::env::current_dir()
        .ok()
        .filter(|here| here.parent().is_some());
    here.and_then(|here| path.strip_prefix(here).ok())
        .unwrap_or(path)
}

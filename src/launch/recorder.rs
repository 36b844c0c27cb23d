//! Filling in a launch's report as it goes, and putting it on disk.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Duration;

use super::Launch;
use super::prepare::Setup;
use crate::acquire::Grant;
use crate::environment::{Environment, RUN_ID, recorded};
use crate::error::Error;
use crate::gpu::{Driver, masks};
use crate::os::process::OwnProcess;
use crate::os::{host, output};
use crate::policy::HostFile;
use crate::provenance::Provenance;
use crate::report::{Failure, Host, HostFileRecord, MaskRecord, Outcome, Report, Run};
use crate::store::report_file::{Draft, WriteError, Written, leave_copy};

pub(super) struct Recorder<'a> {
    launch: &'a Launch,
    /// With its secrets. Only `Report::redacted` of it ever leaves.
    report: Report,
    written: Option<Written>,
    /// Every warning so far, also of attempts that came to nothing.
    said: HashSet<String>,
}

impl<'a> Recorder<'a> {
    pub fn new(launch: &'a Launch) -> Self {
        let invocation = &launch.invocation;
        let context = &invocation.context;
        let inherited = masks::all()
            .chain(recorded::PLACEMENT.iter().copied())
            .filter_map(|name| Some((name.into(), context.env.get(name)?.into())));
        let process = invocation.attach_to.as_ref();
        let command = process.map_or_else(|| launch.command.clone(), OwnProcess::command_line);
        let report = Report {
            schema_version: Report::VERSION,
            simulated: invocation.is_simulated(),
            hardware_profile: context.policy.profile.clone(),
            run_id: invocation.run_id.clone(),
            policy: context.policy.clone(),
            host_file: HostFileRecord::of(&context.host),
            masks: Some(MaskRecord {
                inherited: inherited.collect(),
                ..MaskRecord::default()
            }),
            attached: process.is_some(),
            command: command.iter().map(|word| word.as_os_str().into()).collect(),
            working_directory: std::env::current_dir()
                .ok()
                .map(|folder| folder.as_os_str().into()),
            labels: launch.labels.iter().cloned().collect(),
            host: Host {
                name: host::name(),
                os: Some(std::env::consts::OS.into()),
                kernel: host::kernel_release(),
                architecture: Some(std::env::consts::ARCH.into()),
                ..Host::default()
            },
            user: host::user_name().map(String::from),
            uid: Some(nix::unistd::getuid().as_raw()),
            pid: Some(process.map_or_else(std::process::id, |process| process.pid)),
            job: context.any_job().cloned(),
            rank: context.rank.clone(),
            like: context.like.as_ref().and_then(|like| like.run_id.clone()),
            parent_run_id: context.env.first_of(&[RUN_ID]),
            gpurun_version: Some(env!("CARGO_PKG_VERSION").into()),
            ..Report::default()
        };
        Self {
            launch,
            report,
            written: None,
            said: HashSet::new(),
        }
    }

    pub fn report(&self) -> &Report {
        &self.report
    }

    /// Says whether it is news to the user.
    pub fn note_warning(&mut self, warning: String) -> bool {
        self.report.warnings.push(warning.clone());
        self.said.insert(warning)
    }

    /// Forgets an attempt that came to nothing: all but the first `kept_warnings`.
    pub fn start_over(&mut self, kept_warnings: usize) {
        let mut warnings = std::mem::take(&mut self.report.warnings);
        warnings.truncate(kept_warnings);
        self.report = Self::new(self.launch).report;
        self.report.warnings = warnings;
    }

    pub fn note_wait(&mut self, waited: Duration) {
        self.report.waited_ms = Some(waited.as_millis() as u64);
    }

    pub fn note_driver(&mut self, driver: Option<&Driver>) {
        self.report.set_driver(driver);
    }

    /// For a launch that has waited. Which GPUs are its job's was settled when it started.
    pub fn note_host_file(&mut self, file: &HostFile) {
        self.report.host_file = HostFileRecord::of(&HostFile {
            job_gpus: self.launch.invocation.context.host.job_gpus.clone(),
            ..file.clone()
        });
    }

    pub fn note_provenance(&mut self, found: Provenance) {
        let report = &mut self.report;
        report.code = found.code;
        report.software = found.software;
        report.host.cpu = found.host.cpu;
        report.host.cpu_count = found.host.cpu_count;
        report.host.memory_mib = found.host.memory_mib;
        report.host.distribution = found.host.distribution;
    }

    pub fn note_grant(&mut self, grant: &Grant, setup: &Setup) {
        let invocation = &self.launch.invocation;
        if grant.device.is_some() {
            self.note_environment(setup, &invocation.context.env.with(&setup.changes));
        }
        let report = &mut self.report;
        report.outcome = if invocation.dry_run {
            Outcome::DryRun
        } else {
            Outcome::Launched
        };
        report.device = grant.device;
        report.passed_over.clone_from(&grant.choice.passed_over);
        report.claim_folder = grant
            .claim
            .as_ref()
            .map(|claim| claim.folder().as_os_str().into());
        report.bound_cpus.clone_from(&setup.bound_cpus);
        report.cuda_checked = setup.cuda_checked;
    }

    /// Taken from the environment that the command will have, so that the two cannot differ.
    fn note_environment(&mut self, setup: &Setup, env: &Environment) {
        let report = &mut self.report;
        let masks = masks::all().map(|name| (name.into(), env.get(name).map(String::from)));
        report.set_gpus(setup.gpus.clone(), masks.collect());
        report.exported = recorded::GRANT
            .iter()
            .filter_map(|&name| Some((name.into(), env.get(name)?.into())))
            .collect();
        report.variables = env
            .names()
            .filter(|name| recorded::affects_numerics(name))
            .filter_map(|name| Some((name.to_string(), env.raw(&name)?.into())))
            .collect();
    }

    /// So that even the first report of a watched run says that its end is still to come.
    pub fn note_start_of_run(&mut self) {
        self.report.run = Some(Run::starting(&self.report.gpus, host::timestamp()));
    }

    /// Says whether the error is of a kind that gets a report: a refusal or a failed exec.
    pub fn note_failure(&mut self, error: &Error) -> bool {
        match error {
            Error::Refused(refusal) => {
                self.report.outcome = Outcome::Refused;
                self.report.passed_over = refusal.passed_over();
            }
            Error::Exec { .. } => self.report.outcome = Outcome::ExecFailed,
            // The variables did not reach the process, and its claim is gone again.
            Error::Output(_) if self.report.attached => self.report.outcome = Outcome::ExecFailed,
            _ => return false,
        }
        self.report.run = None;
        self.report.error = Some(Failure {
            exit_code: error.exit_code(),
            message: error.to_string(),
        });
        true
    }

    /// Puts the report on disk under a hidden name. `None` if it is to have no file, or has one already.
    pub fn draft(&mut self) -> Result<Option<Draft<'a>>, WriteError> {
        if self.written.is_some() {
            return Ok(None);
        }
        self.report.time = host::timestamp();
        let destination = self.launch.destination.as_ref();
        (destination.map(|it| it.draft(&self.report.redacted()))).transpose()
    }

    /// Gives the draft its name, or replaces the report already written. Returns its path, if it has one.
    pub fn publish(&mut self, draft: Option<Draft>) -> Result<Option<PathBuf>, WriteError> {
        if let Some(draft) = draft {
            self.written = Some(draft.publish(&self.report)?);
        } else if let Some(written) = &mut self.written {
            written.correct(&self.report.redacted())?;
        }
        if let Some(folder) = &self.launch.copy_folder
            && let Err(error) = leave_copy(folder, &self.report.redacted())
        {
            output::warn(&error.to_string());
        }
        Ok(self.written.as_ref().map(|written| written.path.clone()))
    }
}

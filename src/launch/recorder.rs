//! Filling in a launch's report as it goes, and telling the user what it says.

use std::path::{Path, PathBuf};

use super::Launch;
use crate::acquire::{Grant, Progress};
use crate::audit::diff::Comparison;
use crate::environment::{Changes, Environment, recorded};
use crate::error::Error;
use crate::gpu::masks;
use crate::gpu::{CpuList, Gpu};
use crate::os::output::{print, say, warn};
use crate::os::{host, shown};
use crate::report::{Failure, MaskRecord, Outcome, Report, Text};
use crate::store::report_file::Written;
use crate::text::{join, json, or_unknown};

/// Commands that start their work somewhere that the masks and the claim do not reach.
const REMOTE_STARTERS: [&str; 9] = [
    "srun", "sbatch", "salloc", "qsub", "bsub", "docker", "podman", "kubectl", "ssh",
];

pub(super) struct Recorder<'a> {
    launch: &'a Launch,
    report: Report,
    written: Option<Written>,
}

impl<'a> Recorder<'a> {
    pub fn new(launch: &'a Launch) -> Self {
        let situation = &launch.situation;
        let policy = situation.policy.clone();
        let inherited = masks::all().chain(recorded::PLACEMENT.iter().copied());
        let inherited = inherited
            .filter_map(|name| Some((name.into(), situation.env.get(name)?.into())))
            .collect();
        let report = Report {
            schema_version: Report::VERSION,
            simulated: situation.is_simulated(),
            hardware_profile: policy.profile.clone(),
            run_id: situation.run_id.clone(),
            policy,
            masks: Some(MaskRecord {
                inherited,
                ..MaskRecord::default()
            }),
            command: launch
                .command
                .iter()
                .map(|word| word.as_os_str().into())
                .collect(),
            working_directory: std::env::current_dir()
                .ok()
                .map(|folder| folder.as_os_str().into()),
            labels: launch
                .labels
                .iter()
                .map(|(key, value)| (key.clone(), value.clone()))
                .collect(),
            host: host::host(),

            uid: Some(nix::unistd::getuid().as_raw()),
            pid: Some(std::process::id()),
            job: situation.job.clone(),
            rank: situation.rank.clone(),
            like: situation.like.as_ref().and_then(|like| like.run_id.clone()),
            gpurun_version: Some(env!("CARGO_PKG_VERSION").into()),
            ..Report::default()
        };
        let mut recorder = Self {
            launch,
            report,
            written: None,
        };
        if situation.is_simulated() {
            recorder.warn(
                "the GPUs are simulated: no real one was checked, and the report says so".into(),
            );
        }
        if let Some(starter) = REMOTE_STARTERS
            .iter()
            .find(|&&starter| starter == situation.program)
        {
            recorder.warn(format!(
                "{starter} starts its work elsewhere, where these GPUs and this report do not apply; \
                 gpurun belongs inside it: {starter} ... gpurun -- COMMAND"
            ));
        }
        for (name, value) in &situation.policy.env {
            if value.starts_with("~/")
                || ["HOME", name]
                    .iter()
                    .any(|name| value.replace('{', "").contains(&format!("${name}")))
            {
                recorder.warn(format!(
                    "the profile sets {name} literally: nothing in [env] expands ~ or $"
                ));
            }
        }
        recorder
    }

    pub fn warn(&mut self, warning: String) {
        let warning = warning.replace('\n', "; ");
        warn(&warning);
        self.report.warnings.push(warning);
    }

    pub fn note_progress(&mut self, progress: &Progress) {
        self.report.set_driver(progress.driver.as_ref());
        self.report.waited_ms = Some(progress.waited.unwrap_or_default().as_millis() as u64);
    }

    pub fn note_binding(&mut self, bound: Result<CpuList, String>) {
        match bound {
            Ok(cpus) => self.report.bound_cpus = Some(cpus),
            Err(why) => self.warn(format!("bind_cpus did nothing: {why}")),
        }
    }

    /// Records the grant, and returns the report's path if it has one.
    pub fn succeed(&mut self, grant: &Grant, changes: &Changes) -> Result<Option<PathBuf>, Error> {
        let situation = &self.launch.situation;
        grant
            .choice
            .warnings
            .iter()
            .for_each(|warning| self.warn(warning.clone()));
        let gpus: Vec<Gpu> = grant.gpus().into_iter().cloned().collect();
        self.compare_with_earlier_run(&gpus);
        if grant.device.is_some() {
            self.note_environment(gpus, &situation.env.with(changes));
        }
        let report = &mut self.report;
        report.outcome = if situation.dry_run {
            Outcome::DryRun
        } else {
            Outcome::Launched
        };
        report.device = grant.device;
        report.passed_over.clone_from(&grant.choice.passed_over);
        report.claim_folder = grant
            .claim
            .as_ref()
            .map(|claim| claim.folder.path.as_os_str().into());
        for gpu in &report.passed_over {
            tracing::info!(target: "gpurun::select", "passed over GPU {}: {}", gpu.id, gpu.reason);
        }
        for (name, value) in changes
            .iter()
            .filter(|(name, _)| !situation.policy.env.contains_key(*name))
        {
            let value = value.map_or(" is unset".into(), |value| format!("={}", shown(value)));
            tracing::info!(target: "gpurun::environment", "{name}{value}");
        }
        self.publish()?;
        let path = self.written.as_ref().map(|written| written.path.clone());
        if !situation.quiet && !situation.dry_run {
            say(&self.announcement(path.as_deref()));
        }
        Ok(path)
    }

    /// Reports a refusal or a failed exec, and hands the error on.
    pub fn fail(&mut self, error: Error) -> Error {
        self.report.outcome = match &error {
            Error::Refused(refusal) => {
                self.report.passed_over.clone_from(&refusal.gpus);
                Outcome::Refused
            }
            Error::Exec(_) => Outcome::ExecFailed,
            _ => return error,
        };
        // The message quotes the command's name, which may be a whole command line in one word.
        let message = error.to_string();
        self.report.error = Some(Failure {
            exit_code: error.exit_code(),
            message,
        });
        if let Err(unwritten) = self.publish() {
            warn(&unwritten.to_string().replace('\n', "; "));
        }
        error
    }

    fn publish(&mut self) -> Result<(), Error> {
        match (&self.written, &self.launch.destination) {
            (Some(written), _) => written.amend(&self.report.redacted())?,
            (None, destination) => {
                (self.report.time, self.report.user) =
                    (host::timestamp(), host::user_name().map(String::from));
                self.written = destination
                    .as_ref()
                    .map(|destination| destination.write(&self.report.redacted()))
                    .transpose()?;
            }
        }
        if self.launch.situation.dry_run {
            print(json::pretty(&self.report.redacted()))?;
        }
        Ok(())
    }

    /// Taken from the environment that the command will have, so that the two cannot differ.
    fn note_environment(&mut self, gpus: Vec<Gpu>, env: &Environment) {
        let report = &mut self.report;
        let value = |name: &str| env.get(name).map(String::from);
        report.set_gpus(
            gpus,
            masks::all()
                .map(|name| (name.into(), value(name)))
                .collect(),
        );
        report.exported = recorded::GRANT
            .iter()
            .filter_map(|&name| Some((name.into(), value(name)?)))
            .collect();
        let numerics = env.names().filter(|name| recorded::affects_numerics(name));
        report.variables = numerics
            .filter_map(|name| Some((name.to_string(), env.raw(&name)?.into())))
            .collect();
    }

    fn compare_with_earlier_run(&mut self, gpus: &[Gpu]) {
        let Some(like) = self
            .launch
            .situation
            .like
            .as_ref()
            .filter(|_| !gpus.is_empty())
        else {
            return;
        };
        let Comparison { differences, notes } =
            Comparison::of_hardware((&like.gpus, &like.driver), (gpus, &self.report.driver()))
                .where_known();
        let changes = differences.into_iter().chain(notes);
        let changes = join(
            changes.map(|change| format!("{} was {}, now {}", change.field, change.a, change.b)),
            "; ",
        );
        if !changes.is_empty() {
            self.warn(format!("unlike the earlier run: {changes}"));
        }
    }

    /// "GPU 2 (NVIDIA RTX A6000), report gpurun-reports/NAME.json"
    fn announcement(&self, path: Option<&Path>) -> String {
        let describe = |alike: &[Gpu]| {
            let hosts = alike
                .iter()
                .any(|gpu| gpu.physical_index != Some(gpu.driver_index));
            let hosts =
                hosts.then(|| join(alike.iter().map(|gpu| or_unknown(gpu.physical_index)), ","));
            format!(
                "GPU {} ({}{})",
                join(alike.iter().map(Gpu::label), ","),
                or_unknown(alike[0].name.as_ref()),
                hosts
                    .map(|hosts| format!(", host index {hosts}"))
                    .unwrap_or_default(),
            )
        };
        let gpus = match self.report.device.filter(|_| self.report.gpus.is_empty()) {
            Some(device) => format!("no GPU ({})", device),
            None => join(
                self.report
                    .gpus
                    .chunk_by(|a, b| a.name == b.name)
                    .map(describe),
                " and ",
            ),
        };
        let here = self
            .report
            .working_directory
            .as_ref()
            .map(Text::to_string)
            .filter(|here| here != "/");
        let path = path.map(|path| {
            here.and_then(|here| path.strip_prefix(here).ok())
                .unwrap_or(path)
        });
        path.map_or(format!("{gpus}, no report"), |path| {
            format!("{gpus}, report {}", shown(path))
        })
    }
}

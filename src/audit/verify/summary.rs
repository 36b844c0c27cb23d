//! What an audit came to.

use std::collections::BTreeMap;

use serde::Serialize;

use super::judge::SkipReason;
use super::require::Check;
use super::same::{Finding, Sameness};
use crate::audit::problem::Problem;
use crate::audit::study::{Run, model_names};
use crate::report::Report;

/// The hardware of a run, as a paper would state it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct HardwareUsed {
    pub model: String,
    pub gpus: usize,
    pub driver_version: Option<String>,
    pub cuda_version: Option<String>,
    pub simulated: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct PassCount {
    pub passed: usize,
    pub failed: usize,
}

#[derive(Debug)]
pub struct FileResult {
    pub path: String,
    /// With none, and unless it was skipped, it passed.
    pub problems: Vec<Problem>,
    pub skipped: Option<SkipReason>,
}

#[derive(Debug, Serialize)]
pub struct ManifestResult {
    pub path: String,
    /// Whether its folder has just the files that it lists, unchanged.
    pub ok: bool,
}

#[derive(Debug, Default)]
pub struct Summary {
    pub files: Vec<FileResult>,
    /// Counts each report of a launch.
    pub files_by_hardware: BTreeMap<HardwareUsed, PassCount>,
    /// Counts the copies of a report once, and the ranks of a job.
    pub runs_by_hardware: BTreeMap<HardwareUsed, PassCount>,
    /// Reports whose run id was seen before.
    pub copies: usize,
    /// One for each word of `--same`.
    pub same: Vec<Sameness>,
    /// For each check that was not required, the number of runs that are known not to meet it.
    pub amiss: BTreeMap<Check, usize>,
    pub paths_without_launch: Vec<String>,
    pub manifests: Vec<ManifestResult>,
    /// The flags that chose the runs, if not all were checked.
    pub filter: Option<String>,
}

impl Summary {
    pub fn file_tally(&self) -> PassCount {
        let mut tally = PassCount::default();
        for file in self.files.iter().filter(|file| file.skipped.is_none()) {
            tally.count(file.problems.is_empty());
        }
        tally
    }

    /// Of the files that are reports of launches.
    pub fn launch_tally(&self) -> PassCount {
        PassCount::sum(self.files_by_hardware.values())
    }

    pub fn run_tally(&self) -> PassCount {
        PassCount::sum(self.runs_by_hardware.values())
    }

    pub fn skipped(&self) -> BTreeMap<SkipReason, usize> {
        let mut counts = BTreeMap::new();
        for reason in self.files.iter().filter_map(|file| file.skipped) {
            *counts.entry(reason).or_default() += 1;
        }
        counts
    }

    /// An audit that found no launch proves nothing, and so does not pass.
    pub fn passes(&self) -> bool {
        let PassCount { passed, failed } = self.file_tally();
        let is_same = self.same.iter().all(|same| same.finding == Finding::Same);
        passed > 0 && failed == 0 && is_same
    }
}

impl FileResult {
    pub(super) fn new(path: &str, judged: Result<Vec<Problem>, SkipReason>) -> Self {
        Self {
            path: path.into(),
            skipped: judged.as_ref().err().copied(),
            problems: judged.unwrap_or_default(),
        }
    }
}

impl PassCount {
    pub(super) fn count(&mut self, passed: bool) {
        if passed {
            self.passed += 1;
        } else {
            self.failed += 1;
        }
    }

    fn sum<'a>(tallies: impl Iterator<Item = &'a Self>) -> Self {
        tallies.fold(Self::default(), |sum, tally| Self {
            passed: sum.passed + tally.passed,
            failed: sum.failed + tally.failed,
        })
    }

    pub fn total(self) -> usize {
        self.passed + self.failed
    }
}

impl HardwareUsed {
    pub(super) fn of_report(report: &Report) -> Self {
        let names = model_names(report.gpus.iter().map(|gpu| &gpu.name));
        Self {
            model: model(names, report.gpus.len()),
            gpus: report.gpus.len(),
            driver_version: report.driver_version.clone(),
            cuda_version: report.cuda_version.clone(),
            simulated: report.simulated,
        }
    }

    pub(super) fn of_run(run: &Run) -> Self {
        let gpus = run.gpu_count();
        Self {
            model: model(run.gpu_name(), gpus),
            gpus,
            driver_version: run.first().driver_version.clone(),
            cuda_version: run.first().cuda_version.clone(),
            simulated: run.first().simulated,
        }
    }
}

fn model(names: Option<String>, gpus: usize) -> String {
    names.unwrap_or_else(|| if gpus == 0 { "no GPU" } else { "unknown" }.into())
}

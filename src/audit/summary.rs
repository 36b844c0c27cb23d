//! What a set of verdicts adds up to. It keeps counts, not reports, so that any number fit in memory.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::hash::{BuildHasher, RandomState};

use serde::Serialize;

use super::same::{Finding, SameCheck, SameField};
use super::verify::{SkipReason, Verdict};
use crate::report::Report;
use crate::text::{join, or_unknown};

/// The hardware of a run, as a paper would state it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Hardware {
    pub model: String,
    pub gpus: usize,
    pub driver_version: Option<String>,
    pub cuda_version: Option<String>,
    pub simulated: bool,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Tally {
    pub passed: usize,
    pub failed: usize,
}

impl Tally {
    fn count(&mut self, passed: bool) {
        if passed {
            self.passed += 1;
        } else {
            self.failed += 1;
        }
    }
}

#[derive(Debug, Default)]
pub struct Summary {
    pub total: Tally,
    pub skipped: BTreeMap<SkipReason, usize>,
    pub hardware: BTreeMap<Hardware, Tally>,
    /// One for each `--same` field.
    pub same: Vec<SameCheck>,
    /// Reports whose run id was seen before: copies, which would overstate the number of runs.
    pub copies: usize,
    /// Hashes of the run ids, which take less memory than the ids.
    run_ids: HashSet<u64>,
    hasher: RandomState,
}

impl Summary {
    pub fn new(same: &[SameField]) -> Self {
        Self {
            same: same.iter().cloned().map(SameCheck::new).collect(),
            ..Self::default()
        }
    }

    pub fn add(&mut self, path: &str, verdict: &Verdict) {
        match verdict {
            Verdict::Skipped(reason) => *self.skipped.entry(*reason).or_default() += 1,
            Verdict::Judged(problems, launch) => {
                let passed = problems.is_empty();
                self.total.count(passed);
                if let Some(report) = launch {
                    self.add_launch(path, report, passed);
                }
            }
        }
    }

    fn add_launch(&mut self, path: &str, report: &Report, passed: bool) {
        self.hardware
            .entry(Hardware::of(report))
            .or_default()
            .count(passed);
        // A six-field report has no run id.
        if !report.run_id.is_empty() && !self.run_ids.insert(self.hasher.hash_one(&report.run_id)) {
            self.copies += 1;
        }
        for check in &mut self.same {
            check.add(path, report);
        }
    }

    pub fn skipped_count(&self) -> usize {
        self.skipped.values().sum()
    }

    /// An audit that found no launch proves nothing, and so does not pass.
    pub fn passes(&self) -> bool {
        self.total.passed > 0
            && self.total.failed == 0
            && self
                .same
                .iter()
                .all(|check| check.finding() == Finding::Same)
    }
}

impl Hardware {
    fn of(report: &Report) -> Self {
        let models: BTreeSet<String> = report
            .gpus
            .iter()
            .map(|gpu| or_unknown(gpu.name.as_ref()))
            .collect();
        Self {
            model: if models.is_empty() {
                "no GPU".into()
            } else {
                join(models, " + ")
            },
            gpus: report.gpus.len(),
            driver_version: report.driver_version.clone(),
            cuda_version: report.cuda_version.clone(),
            simulated: report.simulated,
        }
    }
}

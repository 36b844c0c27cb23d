//! What a set of verdicts adds up to. It keeps counts, not reports, so that any number fit in memory.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::hash::{BuildHasher, RandomState};

use serde::Serialize;
use serde_json::Value;

use super::verify::Verdict;
use crate::report::Report;
use crate::text::{join, json, or_unknown};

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

/// The runs in which a `--same` field had one value.
#[derive(Debug, Serialize)]
pub struct Group {
    pub value: Value,
    pub runs: usize,
    pub example: String,
}

#[derive(Debug, Default)]
pub struct Summary {
    pub total: Tally,
    /// Counts by reason: an outcome, or "not_a_report".
    pub skipped: BTreeMap<&'static str, usize>,
    pub hardware: BTreeMap<Hardware, Tally>,
    /// For each `--same` field, its groups by value.
    pub same: Vec<(String, BTreeMap<String, Group>)>,
    /// Reports whose run id was seen before: copies, which would overstate the number of runs.
    pub copies: usize,
    run_ids: HashSet<u64>,
    hasher: RandomState,
}

impl Summary {
    pub fn new(same: &[String]) -> Self {
        Self {
            same: same
                .iter()
                .map(|field| (field.clone(), BTreeMap::new()))
                .collect(),
            ..Self::default()
        }
    }

    pub fn add(&mut self, path: &str, verdict: &Verdict) {
        let (problems, report) = match verdict {
            Verdict::Judged(problems, report) => (problems, report),
            Verdict::NotLaunched(outcome) => {
                return *self.skipped.entry(outcome.into()).or_default() += 1;
            }
            Verdict::NotAReport => return *self.skipped.entry("not_a_report").or_default() += 1,
        };
        let count = |tally: &mut Tally| {
            if problems.is_empty() {
                tally.passed += 1
            } else {
                tally.failed += 1
            }
        };
        count(&mut self.total);
        let Some(report) = report else { return };
        count(self.hardware.entry(Hardware::of(report)).or_default());
        if !report.run_id.is_empty() && !self.run_ids.insert(self.hasher.hash_one(&report.run_id)) {
            self.copies += 1;
        }
        for (field, groups) in &mut self.same {
            for (key, value) in values_of(report, field) {
                groups
                    .entry(key)
                    .or_insert_with(|| Group {
                        value,
                        runs: 0,
                        example: path.into(),
                    })
                    .runs += 1;
            }
        }
    }

    /// `null` never matches, even itself.
    pub fn is_same(groups: &BTreeMap<String, Group>) -> bool {
        groups.len() == 1 && groups.values().all(|group| !group.value.is_null())
    }

    pub fn passes(&self) -> bool {
        self.total.passed > 0
            && self.total.failed == 0
            && self.same.iter().all(|(_, groups)| Self::is_same(groups))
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

/// The distinct values of a field in one run, by their JSON text.
fn values_of(report: &Report, field: &str) -> BTreeMap<String, Value> {
    let values = match field {
        "driver_version" => vec![json::tree(&report.driver_version)],
        "cuda_version" => vec![json::tree(&report.cuda_version)],
        _ if report.gpus.is_empty() => vec![Value::Null],
        _ => report
            .gpus
            .iter()
            .map(|gpu| json::tree(gpu)[field].take())
            .collect(),
    };
    values
        .into_iter()
        .map(|value| (value.to_string(), value))
        .collect()
}

//! `verify --same all`: whether `report diff` would find a difference between any two runs.
//!
//! Runs that agree in all that could be a difference have one setup. Only setups are compared.

use std::collections::{BTreeMap, HashMap};

use serde_json::{Map, Value};

use super::same::{Finding, Group, SameField, Sameness};
use super::study::{Run, fingerprint};
use crate::report::Report;
use crate::report::compare::{Comparison, OPTIONAL_PARTS, deciding_values, recorded_parts};

#[derive(Default)]
pub struct Setups {
    /// A report of each setup.
    examples: Vec<Report>,
    by_fingerprint: HashMap<u64, usize>,
    /// The setup of each entry of the study, in their order.
    of_entries: Vec<usize>,
}

/// What the runs of one group have in common.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    setup: usize,
    /// Over all ranks, which no single report tells.
    gpu_count: usize,
}

impl Setups {
    /// Gives the number of the report's setup, for `add_entry`.
    pub fn classify(&mut self, report: &Report) -> usize {
        let key = fingerprint(&deciding_values(report));
        *self.by_fingerprint.entry(key).or_insert_with(|| {
            self.examples.push(report.clone());
            self.examples.len() - 1
        })
    }

    pub fn add_entry(&mut self, setup: usize) {
        self.of_entries.push(setup);
    }

    /// The commonest of the setups that record most comes first. Runs that lack code or packages
    /// never join a group that has them. Each other group's value has its differences from an earlier one.
    pub fn sameness(&self, runs: &[Run]) -> Sameness {
        let mut shown: Vec<Group> = Vec::new();
        let mut earlier: Vec<Key> = Vec::new();
        let mut varies = false;
        for (key, mut group) in self.commonest_first(runs) {
            // Code counts only where both runs have it, so matching the first setup is not enough.
            let mut against_each = earlier.iter().map(|&other| self.differences(other, key));
            let differences = against_each.find(|differences| !differences.is_empty());
            let mut groups = shown.iter_mut();
            let alike = groups.find(|other| other.not_compared == group.not_compared);
            match (differences, alike) {
                (None, Some(alike)) => alike.runs += group.runs,
                (differences, _) => {
                    varies |= differences.is_some();
                    group.value = differences.unwrap_or_default().into();
                    shown.push(group);
                }
            }
            earlier.push(key);
        }
        let finding = match (shown.len(), varies) {
            (0, _) => Finding::NoRuns,
            (_, false) => Finding::Same,
            (_, true) => Finding::Varies,
        };
        Sameness {
            field: SameField::All,
            finding,
            groups: shown,
        }
    }

    fn commonest_first(&self, runs: &[Run]) -> Vec<(Key, Group)> {
        let mut groups = BTreeMap::new();
        for run in runs {
            let gpu_count = run.gpu_count();
            let by_setup: BTreeMap<usize, &String> = (run.reports.iter().rev())
                .map(|entry| (self.of_entries[entry.place], &entry.path))
                .collect();
            for (setup, path) in by_setup {
                let first = || Group {
                    example: path.clone(),
                    not_compared: self.unrecorded(setup),
                    ..Group::first_in(run, Value::Null)
                };
                let group = groups.entry(Key { setup, gpu_count });
                group.or_insert_with(first).runs += 1;
            }
        }
        let mut groups: Vec<_> = groups.into_iter().collect();
        groups.sort_by_key(|(_, group)| (group.not_compared.len(), std::cmp::Reverse(group.runs)));
        groups
    }

    fn unrecorded(&self, setup: usize) -> Vec<&'static str> {
        let parts = OPTIONAL_PARTS
            .into_iter()
            .zip(recorded_parts(&self.examples[setup]));
        parts
            .filter_map(|(part, is_there)| (!is_there).then_some(part))
            .collect()
    }

    /// "A -> B", by field.
    fn differences(&self, a: Key, b: Key) -> Map<String, Value> {
        let mut differences = Map::new();
        if a.gpu_count != b.gpu_count {
            let change = format!("{} -> {}", a.gpu_count, b.gpu_count);
            differences.insert("gpu_count".into(), change.into());
        }
        let comparison = Comparison::of_reports(&self.examples[a.setup], &self.examples[b.setup]);
        for change in comparison.differences {
            differences.insert(change.field, format!("{} -> {}", change.a, change.b).into());
        }
        differences
    }
}

//! What differs between two runs, and whether it could change their results.

use std::collections::BTreeSet;

use serde_json::Value;

use super::facts::{self, Compare, Fact};
use crate::gpu::{Driver, Gpu, is_one_model, is_same_name};
use crate::policy::Weight;
use crate::report::Report;
use crate::text::json::{tree, words};

/// A field whose value was `a` in one run and `b` in the other, as a person reads them.
#[derive(Debug)]
pub struct Change {
    pub field: String,
    pub a: String,
    pub b: String,
    /// False if one of the runs could not read the value.
    both_known: bool,
}

#[derive(Debug, Default)]
pub struct Comparison {
    /// These could change results.
    pub differences: Vec<Change>,
    /// These tell the runs apart, and should not change results.
    pub notes: Vec<Change>,
}

/// The parts of a run that are compared only where both runs recorded them.
pub const OPTIONAL_PARTS: [&str; 2] = ["code", "Python packages"];

/// Whether the report has each of `OPTIONAL_PARTS`.
pub fn recorded_parts(report: &Report) -> [bool; 2] {
    [report.code.is_some(), report.python_packages().is_some()]
}

/// The GPUs of a run, and their driver.
type Hardware<'a> = (&'a [Gpu], &'a Driver);

impl Comparison {
    pub fn of_reports(a: &Report, b: &Report) -> Self {
        let mut comparison = Self::of_hardware((&a.gpus, &a.driver()), (&b.gpus, &b.driver()));
        for (fact_a, fact_b) in facts::of_report(a).iter().zip(&facts::of_report(b)) {
            comparison.compare_facts(fact_a.field, fact_a, fact_b, &[]);
        }
        comparison
    }

    pub fn of_hardware((gpus_a, driver_a): Hardware, (gpus_b, driver_b): Hardware) -> Self {
        let mut comparison = Self::default();
        comparison.compare_whole(
            "gpus.length",
            &gpus_a.len().into(),
            &gpus_b.len().into(),
            Weight::Difference,
        );
        for (index, (gpu_a, gpu_b)) in gpus_a.iter().zip(gpus_b).enumerate() {
            for (fact_a, fact_b) in facts::of_gpu(gpu_a).iter().zip(&facts::of_gpu(gpu_b)) {
                let field = format!("gpus[{index}].{}", fact_a.field);
                comparison.compare_facts(&field, fact_a, fact_b, &[gpu_a, gpu_b]);
            }
        }
        let versions = [
            ("driver_version", &driver_a.version, &driver_b.version),
            (
                "cuda_version",
                &driver_a.cuda_version,
                &driver_b.cuda_version,
            ),
        ];
        for (field, a, b) in versions {
            comparison.compare_whole(field, &tree(a), &tree(b), Weight::Difference);
        }
        comparison
    }

    /// Without the changes in which one run could not read the value.
    pub fn where_known(mut self) -> Self {
        self.differences.retain(|change| change.both_known);
        self.notes.retain(|change| change.both_known);
        self
    }

    /// `gpus` are the two GPUs that the facts are of, or none for facts of a whole run.
    fn compare_facts(&mut self, field: &str, a: &Fact, b: &Fact, gpus: &[&Gpu]) {
        let weight = match a.comparison {
            Compare::ByEntry(weight) => {
                return self.compare_entries(field, &a.value, &b.value, weight);
            }
            Compare::WhereRecorded if a.value.is_null() || b.value.is_null() => return,
            Compare::WhereRecorded => {
                return self.compare_entries(field, &a.value, &b.value, Weight::Difference);
            }
            Compare::Whole(weight) => weight,
            Compare::AsModelName if have_one_name(gpus) => return,
            Compare::AsModelName => Weight::Difference,
            Compare::AsModelMemory if have_one_name(gpus) && !is_one_model(gpus) => {
                Weight::Difference
            }
            Compare::AsModelMemory => Weight::Note,
        };
        self.compare_whole(field, &a.value, &b.value, weight);
    }

    fn compare_whole(&mut self, field: &str, a: &Value, b: &Value, weight: Weight) {
        if a != b {
            self.changes_of(weight).push(Change {
                field: field.into(),
                a: words(a),
                b: words(b),
                both_known: !a.is_null() && !b.is_null(),
            });
        }
    }

    /// Compares tables entry by entry, and the tables inside them too.
    fn compare_entries(&mut self, field: &str, a: &Value, b: &Value, weight: Weight) {
        if a == b {
            return;
        }
        if !is_table_or_unset(a) || !is_table_or_unset(b) {
            self.changes_of(weight).push(Change {
                field: field.into(),
                a: words_or_unset(a),
                b: words_or_unset(b),
                both_known: true,
            });
            return;
        }
        let tables = [a, b].into_iter().filter_map(Value::as_object);
        let keys: BTreeSet<&String> = tables.flat_map(|table| table.keys()).collect();
        for key in keys {
            self.compare_entries(&format!("{field}.{key}"), &a[key], &b[key], weight);
        }
    }

    fn changes_of(&mut self, weight: Weight) -> &mut Vec<Change> {
        match weight {
            Weight::Difference => &mut self.differences,
            Weight::Note => &mut self.notes,
        }
    }
}

fn have_one_name(gpus: &[&Gpu]) -> bool {
    matches!(gpus, [a, b] if is_same_name(a.name.as_deref(), b.name.as_deref()))
}

fn is_table_or_unset(value: &Value) -> bool {
    value.is_object() || value.is_null()
}

fn words_or_unset(value: &Value) -> String {
    if value.is_null() {
        "unset".into()
    } else {
        words(value)
    }
}

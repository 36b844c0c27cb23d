//! Runs as rows of values, one for each run or one for each group, and rows as CSV.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use serde_json::Value;

use super::field::{Column, Field};
use super::study::{Run, Study, Totals};
use crate::gpu::PlainName;
use crate::text::{join, json, spreadsheet_cell};

/// The fields of `Totals` that a group's row has after the values that make the group.
pub const GROUP_COLUMNS: [&str; 5] = ["runs", "failed", "unknown", "gpu_hours", "energy_kwh"];

/// The rows are made as they are read, since there can be very many.
pub struct Table<'a> {
    pub headings: Vec<String>,
    pub rows: Box<dyn Iterator<Item = Vec<Value>> + 'a>,
}

impl<'a> Table<'a> {
    /// Every column, and every label that the study has.
    pub fn of_runs(study: &'a Study, runs: &'a [Run<'a>]) -> Self {
        let keys = study.label_keys();
        let columns = Column::ALL.iter().map(Column::to_string);
        let labels = keys.iter().map(|key| Field::of_label(key).to_string());
        let headings = columns.chain(labels).collect();
        let rows = runs.iter().map(move |run| {
            let columns = Column::ALL.iter().map(|&column| run.column(column));
            let labels = keys.iter().map(|key| run.first().label(key).into());
            columns.chain(labels).collect()
        });
        Self {
            headings,
            rows: Box::new(rows),
        }
    }

    /// A row for each combination of the values of `by`, in the order of those values.
    pub fn of_groups(runs: &'a [Run<'a>], by: &[Field]) -> Self {
        let mut groups: BTreeMap<Vec<String>, Group> = BTreeMap::new();
        for run in runs {
            let values: Vec<Value> = by.iter().map(|field| one_value(run, field)).collect();
            let key = by.iter().zip(&values).map(group_key).collect();
            let runs = Vec::new();
            let group = groups.entry(key).or_insert(Group { values, runs });
            group.runs.push(run);
        }
        let mut groups: Vec<Group> = groups.into_values().collect();
        groups.sort_by(Group::compare);
        let fields = by.iter().map(Field::to_string);
        Self {
            headings: fields.chain(GROUP_COLUMNS.map(String::from)).collect(),
            rows: Box::new(groups.into_iter().map(Group::into_row)),
        }
    }

    /// An unknown value is an empty cell.
    pub fn write_csv(self, output: impl std::io::Write) -> csv::Result<()> {
        let mut writer = csv::Writer::from_writer(output);
        writer.write_record(self.headings.iter().map(|name| spreadsheet_cell(name)))?;
        for row in self.rows {
            writer.write_record(row.iter().map(|value| spreadsheet_cell(&json::bare(value))))?;
        }
        Ok(writer.flush()?)
    }
}

struct Group<'a> {
    values: Vec<Value>,
    runs: Vec<&'a Run<'a>>,
}

impl Group<'_> {
    fn into_row(self) -> Vec<Value> {
        let totals = json::tree(&Totals::of(self.runs));
        let sums = GROUP_COLUMNS.map(|name| totals[name].clone());
        self.values.into_iter().chain(sums).collect()
    }

    fn compare(&self, other: &Self) -> Ordering {
        let pairs = self.values.iter().zip(&other.values);
        pairs.fold(Ordering::Equal, |order, (a, b)| {
            order.then_with(|| compare_values(a, b))
        })
    }
}

/// A run is in one group only, so that the groups add up. Several values become "a + b".
fn one_value(run: &Run, field: &Field) -> Value {
    let mut values = run.values(field);
    if values.len() == 1 {
        return values.remove(0);
    }
    values.sort_by(compare_values);
    join(values.iter().map(json::words), " + ").into()
}

fn group_key((field, value): (&Field, &Value)) -> String {
    match value.as_str() {
        Some(name) if field.is_gpu_name() => PlainName::of(name).words,
        _ => value.to_string(),
    }
}

/// Numbers by size, so that seed 10 follows seed 9; then text; then the unknown.
fn compare_values(a: &Value, b: &Value) -> Ordering {
    let (text_a, text_b) = (json::bare(a), json::bare(b));
    let number = |text: &str| text.parse().unwrap_or(f64::INFINITY);
    (a.is_null().cmp(&b.is_null()))
        .then(number(&text_a).total_cmp(&number(&text_b)))
        .then(text_a.cmp(&text_b))
}

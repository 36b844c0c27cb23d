//! Runs as rows of values, one for each run or one for each group, and rows as CSV.

use std::cmp::Ordering;

use serde_json::Value;

use super::field::{Column, Field};
use super::study::{Run, RunGroup, Study, group};
use super::totals::Totals;
use crate::text::{join, json, spreadsheet_cell};

/// The fields of `Totals` that a group's row has after the values that make the group.
pub const GROUP_COLUMNS: [&str; 11] = [
    "runs",
    "failed",
    "unknown",
    "gpu_hours",
    "energy_kwh",
    "running",
    "simulated",
    "still_running",
    "without_hours",
    "without_energy",
    "not_started",
];
/// This many of them are on the screen even where they are 0 throughout.
pub const BASIC_GROUP_COLUMNS: usize = 5;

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
            let columns = Column::ALL.iter().map(|column| column.of_run(run));
            let labels = keys.iter().map(|key| run.first().label(key).into());
            columns.chain(labels).collect()
        });
        Self {
            headings,
            rows: Box::new(rows),
        }
    }

    /// As `of_runs`, but with the command and the labels of every rank, and not only of the lowest.
    pub fn of_runs_with_all_text(study: &'a Study, runs: &'a [Run<'a>]) -> Self {
        let Self { headings, rows } = Self::of_runs(study, runs);
        let labels = study.label_keys().into_iter().map(Field::of_label);
        let mut texts: Vec<(usize, Field)> = (Column::ALL.len()..).zip(labels).collect();
        texts.push((Column::Command as usize, Field::of_column(Column::Command)));
        let rows = rows.zip(runs).map(move |(mut row, run)| {
            let ranks: Vec<_> = run.all_reports().collect();
            for (place, field) in &texts {
                row[*place] = joined(field.values_among(run, &ranks));
            }
            row
        });
        Self {
            headings,
            rows: Box::new(rows),
        }
    }

    /// A row for each combination of the values of `by`, in the order of those values.
    pub fn of_groups(runs: &'a [Run<'a>], by: &[Field]) -> Self {
        let mut groups = group(runs, |run| {
            // A run is in one group only, so that the groups' counts add up.
            let values: Vec<Value> = by.iter().map(|field| joined(field.values(run))).collect();
            let keys = by
                .iter()
                .zip(&values)
                .map(|(field, value)| field.key(value));
            [(keys.collect::<Vec<_>>(), values)]
        });
        groups.sort_by(|a, b| compare_rows(&a.value, &b.value));
        let fields = by.iter().map(Field::to_string);
        Self {
            headings: fields.chain(GROUP_COLUMNS.map(String::from)).collect(),
            rows: Box::new(groups.into_iter().map(group_row)),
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

fn group_row(group: RunGroup<Vec<Value>>) -> Vec<Value> {
    let totals = json::tree(&Totals::of(group.runs));
    let sums = GROUP_COLUMNS.map(|name| totals[name].clone());
    group.value.into_iter().chain(sums).collect()
}

/// Several values become "a + b".
fn joined(mut values: Vec<Value>) -> Value {
    if values.len() == 1 {
        return values.remove(0);
    }
    values.sort_by(compare_values);
    join(values.iter().map(json::words), " + ").into()
}

/// By the first values that differ.
fn compare_rows(a: &[Value], b: &[Value]) -> Ordering {
    let mut orders = a.iter().zip(b).map(|(a, b)| compare_values(a, b));
    orders
        .find(|order| order.is_ne())
        .unwrap_or(Ordering::Equal)
}

/// Numbers by size, so that seed 10 follows seed 9; then text; then the unknown.
fn compare_values(a: &Value, b: &Value) -> Ordering {
    let (text_a, text_b) = (json::bare(a), json::bare(b));
    let number = |text: &str| text.parse().unwrap_or(f64::INFINITY);
    (a.is_null().cmp(&b.is_null()))
        .then(number(&text_a).total_cmp(&number(&text_b)))
        .then(text_a.cmp(&text_b))
}

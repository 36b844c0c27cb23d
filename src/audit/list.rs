//! `gpurun report list`: runs or groups of them, for a person, a spreadsheet, a script or a shell.

use std::io::{self, Write};
use std::path::PathBuf;

use nix::errno::Errno;
use serde_json::{Map, Value, json};

use super::field::Field;
use super::files::paths_or_default;
use super::filter::{Filter, warn_of_unused_labels};
use super::output::{print_json, print_streamed};
use super::screen::{self, readable};
use super::study::{Run, Study};
use super::table::{BASIC_GROUP_COLUMNS, GROUP_COLUMNS, Table};
use super::totals::{Totals, statement};
use super::{AuditError, repeat};
use crate::os::Environment;
use crate::os::output::say;
use crate::text::{Align, columns};

const NO_MATCH: &str = "No run matches.";

#[derive(Clone, Copy)]
pub enum ListFormat {
    /// With `whole`, a terminal gets all that a pipe would.
    Text {
        whole: bool,
    },
    Csv,
    Json,
    Commands,
}

/// Prints a row for each run or, with fields in `by`, for each group of runs.
pub fn run(
    paths: &[PathBuf],
    filter: &Filter,
    by: &[Field],
    format: ListFormat,
    env: &Environment,
) -> Result<(), AuditError> {
    let kept_paths = filter.paths().chain(by.iter().filter_map(Field::path));
    let mut study = Study::keeping(kept_paths.collect());
    // Having no reports yet is no error, and a script still gets its empty table.
    match paths_or_default(paths, env) {
        Ok(paths) => {
            study.read(&paths, env)?;
            if study.entries().is_empty() {
                say(&AuditError::NoReports(paths).to_string());
            }
        }
        Err(no_folder) => say(&no_folder.to_string()),
    }
    study.unreported.warn();
    warn_of_unused_labels(by, &study);
    let runs = filter.runs_of(&study);
    let (rows_name, table) = match by {
        [] => ("runs", Table::of_runs(&study, &runs)),
        _ => ("groups", Table::of_groups(&runs, by)),
    };
    match format {
        ListFormat::Csv => print_streamed(|output| Ok(table.write_csv(output)?))?,
        ListFormat::Json => print_for_scripts(rows_name, table, &runs)?,
        _ if study.entries().is_empty() => {}
        ListFormat::Commands if runs.is_empty() => say(NO_MATCH),
        ListFormat::Commands => repeat::run_all(&runs, filter.latest, env)?,
        ListFormat::Text { whole } => print_streamed(|output| {
            match by {
                _ if runs.is_empty() => return writeln!(output, "{NO_MATCH}"),
                [] => screen::write_runs(output, &runs, screen::width(env).filter(|_| !whole))?,
                _ => write_groups(output, table)?,
            }
            writeln!(output, "\n{}", statement(&Totals::of(&runs)).join("\n"))
        })?,
    }
    Ok(())
}

fn print_for_scripts(rows_name: &str, table: Table, runs: &[Run]) -> Result<(), Errno> {
    let Table { headings, rows } = table;
    let as_object = |row| -> Map<String, Value> { headings.iter().cloned().zip(row).collect() };
    let rest = json!({"totals": Totals::of(runs)});
    print_json(rows_name, rows.map(as_object), &rest)
}

/// Nothing is cut short here, since groups that read alike would mislead.
fn write_groups(output: &mut dyn Write, table: Table) -> io::Result<()> {
    let field_count = table.headings.len() - GROUP_COLUMNS.len();
    let mut aligns = vec![Align::Left; field_count];
    aligns.extend([Align::Right; GROUP_COLUMNS.len()]);
    let groups: Vec<Vec<Value>> = table.rows.collect();
    let mut shown: Vec<usize> = (0..table.headings.len()).collect();
    shown.retain(|&at| {
        at < field_count + BASIC_GROUP_COLUMNS || groups.iter().any(|row| row[at] != 0)
    });
    let headings = shown.iter().map(|&at| table.headings[at].to_uppercase());
    let mut rows = vec![headings.collect()];
    for group in &groups {
        rows.push(shown.iter().map(|&at| readable(&group[at])).collect());
    }
    writeln!(output, "{}", columns(&rows, &aligns).join("\n"))
}

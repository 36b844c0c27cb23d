//! `gpurun report list`. A person gets the columns that matter most, as far as they fit, and a script gets them all.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use nix::errno::Errno;
use serde_json::{Map, Value, json};
use unicode_width::UnicodeWidthStr;

use super::AuditError;
use super::field::{Column, Field};
use super::files::paths_or_default;
use super::filter::Filter;
use super::output::{print_json, print_streamed};
use super::study::{End, Run, Study};
use super::table::{BASIC_GROUP_COLUMNS, GROUP_COLUMNS, Table};
use super::totals::{Totals, figure, statement};
use crate::os::Environment;
use crate::os::output::say;
use crate::report::write::default_folder;
use crate::text::{Align, clip, columns, elapsed, join, json, line_up, printable};

#[derive(Clone, Copy)]
pub enum ListFormat {
    Text,
    Csv,
    Json,
}

/// Prints a row for each run or, with fields in `by`, for each group of runs.
pub fn run(
    paths: &[PathBuf],
    filter: &Filter,
    by: &[Field],
    format: ListFormat,
    env: &Environment,
) -> Result<(), AuditError> {
    let fields = filter.fields().chain(by);
    let mut study = Study::keeping(fields.filter_map(Field::path).collect());
    study.read(&paths_or_default(paths, env), env)?;
    if study.entries().is_empty() {
        let default = paths.is_empty().then(|| default_folder(env));
        let searched = paths.iter().cloned().chain(default).collect();
        say(&AuditError::NoReports(searched).to_string());
    }
    let runs = filter.runs_of(&study);
    let (rows_name, table) = match by {
        [] => ("runs", Table::of_runs(&study, &runs)),
        _ => ("groups", Table::of_groups(&runs, by)),
    };
    match format {
        ListFormat::Csv => print_streamed(|output| Ok(table.write_csv(output)?))?,
        ListFormat::Json => print_for_scripts(rows_name, table, &runs)?,
        ListFormat::Text if study.entries().is_empty() => {}
        ListFormat::Text => print_streamed(|output| {
            match by {
                _ if runs.is_empty() => return writeln!(output, "No run matches."),
                [] => write_runs(output, &runs, screen_width(env))?,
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

/// Between two columns.
const GAP: usize = 2;
const UNKNOWN: &str = "-";

struct ScreenColumn {
    heading: &'static str,
    align: Align,
    widest: usize,
    cell: fn(&Run) -> Option<String>,
}

const fn column(
    heading: &'static str,
    align: Align,
    widest: usize,
    cell: fn(&Run) -> Option<String>,
) -> ScreenColumn {
    ScreenColumn {
        heading,
        align,
        widest,
        cell,
    }
}

/// In the order in which they get room. The labels and the command come last, and take what is left.
const COLUMNS: [ScreenColumn; 11] = [
    column("RUN", Align::Left, 8, |run| {
        start_of(&run.first().run_id, 8)
    }),
    column("STARTED (UTC)", Align::Left, 16, started),
    column("END", Align::Left, 11, |run| Some(run.ending().brief())),
    column("TOOK", Align::Right, 7, took),
    column("GPUS", Align::Left, 18, gpus),
    column("GPU-H", Align::Right, 9, |run| {
        number(run, Column::GpuHours)
    }),
    column("PEAK MIB", Align::Right, 8, |run| {
        number(run, Column::PeakMemoryMib)
    }),
    column("KWH", Align::Right, 9, |run| number(run, Column::EnergyKwh)),
    column("COMMIT", Align::Left, 8, commit),
    column("HOST", Align::Left, 16, |run| run.first().host.clone()),
    column("USER", Align::Left, 12, |run| run.first().user.clone()),
];
/// This many columns are shown even where the labels and the command are then cut short.
const BASIC_COLUMNS: usize = 5;
const LEAST_FOR_LABELS: usize = 10;
const ENOUGH_FOR_LABELS: usize = 40;

/// A pipe or a file gets what an ordinary terminal would.
fn screen_width(env: &Environment) -> usize {
    let of_terminal = terminal_size::terminal_size_of(io::stdout());
    let of_terminal = of_terminal.map(|(width, _)| u32::from(width.0));
    let width = of_terminal.or(env.number(&["COLUMNS"]));
    width.filter(|&width| width > 0).unwrap_or(80) as usize
}

fn write_runs(output: &mut dyn Write, runs: &[Run], width: usize) -> io::Result<()> {
    let mut shown = Vec::new();
    let mut widths = Vec::new();
    let mut room = width;
    for (index, column) in COLUMNS.iter().enumerate() {
        let kept_back = if index < BASIC_COLUMNS {
            LEAST_FOR_LABELS
        } else {
            ENOUGH_FOR_LABELS
        };
        // Not even measured where it cannot fit, since that takes a pass over all runs.
        if room < column.heading.len() + GAP + kept_back {
            break;
        }
        if let Some(width) = column
            .width(runs)
            .filter(|width| width + GAP + kept_back <= room)
        {
            room -= width + GAP;
            shown.push(column);
            widths.push(width);
        }
    }
    widths.push(room);
    let aligns: Vec<Align> = shown.iter().map(|column| column.align).collect();
    let mut write_row = |mut cells: Vec<String>, last: &str| {
        cells.push(clip(&printable(last), room));
        writeln!(output, "{}", line_up(&cells, &widths, &aligns))
    };
    let headings = shown.iter().map(|column| column.heading.into()).collect();
    let has_labels = runs.iter().any(|run| !run.first().labels.is_empty());
    write_row(
        headings,
        if has_labels {
            "LABELS, COMMAND"
        } else {
            "COMMAND"
        },
    )?;
    for run in runs {
        let cells = shown
            .iter()
            .map(|column| column.text(run).unwrap_or(UNKNOWN.into()));
        write_row(cells.collect(), &labels_and_command(run))?;
    }
    Ok(())
}

impl ScreenColumn {
    fn text(&self, run: &Run) -> Option<String> {
        Some(clip(&printable(&(self.cell)(run)?), self.widest))
    }

    /// `None` if no run has a value.
    fn width(&self, runs: &[Run]) -> Option<usize> {
        let cells = runs.iter().filter_map(|run| self.text(run));
        let widest = cells.map(|cell| cell.width()).max()?;
        Some(widest.max(self.heading.len()))
    }
}

fn start_of(text: &Option<String>, length: usize) -> Option<String> {
    Some(text.as_ref()?.chars().take(length).collect())
}

fn started(run: &Run) -> Option<String> {
    Some(run.first().time?.strftime("%F %R").to_string())
}

fn took(run: &Run) -> Option<String> {
    let time = elapsed(Duration::try_from_secs_f64(run.seconds()?).ok()?);
    let may_go_on = matches!(run.end(), End::Unknown | End::Running);
    Some(if may_go_on { format!(">{time}") } else { time })
}

/// "4x RTX A6000", without the brands that every name starts with.
fn gpus(run: &Run) -> Option<String> {
    let name = run.gpu_name()?;
    let words = name.split(' ');
    let telling = words.filter(|word| !["NVIDIA", "AMD", "GeForce", "Instinct"].contains(word));
    let mark = if run.is_simulated() { "simulated " } else { "" };
    Some(format!("{}x {mark}{}", run.gpu_count(), join(telling, " ")))
}

/// With a plus if the tree was dirty.
fn commit(run: &Run) -> Option<String> {
    let mark = if run.first().dirty == Some(true) {
        "+"
    } else {
        ""
    };
    Some(start_of(&run.first().commit, 7)? + mark)
}

fn number(run: &Run, column: Column) -> Option<String> {
    let value = column.of_run(run);
    (!value.is_null()).then(|| readable(&value))
}

fn readable(value: &Value) -> String {
    match value.as_f64() {
        Some(number) if value.is_f64() => figure(number),
        _ if value.is_null() => UNKNOWN.into(),
        _ => json::words(value),
    }
}

/// A six-field report has neither, and only its path tells it apart.
fn labels_and_command(run: &Run) -> String {
    let entry = run.first();
    let labels = (entry.labels.iter()).map(|(key, value)| format!("{key}={value} "));
    let command = Some(&entry.command).filter(|line| !line.is_empty());
    join(labels, "") + command.unwrap_or(&entry.path)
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

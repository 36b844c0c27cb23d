//! A listing for a person: the columns that matter most, as far as they fit.

use std::io::{self, Write};
use std::time::Duration;

use serde_json::Value;
use unicode_width::UnicodeWidthStr;

use crate::audit::field::Column;
use crate::audit::study::{Ending, Run};
use crate::audit::table::{GROUP_COLUMNS, Table};
use crate::cli::report::statement::figure;
use crate::environment::Environment;
use crate::text::{Align, clip, columns, elapsed, join, json, line_up, printable};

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
    column("END", Align::Left, 11, |run| run.end_in_words()),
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
pub fn width(env: &Environment) -> usize {
    let of_terminal = terminal_size::terminal_size_of(io::stdout());
    let of_terminal = of_terminal.map(|(width, _)| u32::from(width.0));
    let width = of_terminal.or(env.number(&["COLUMNS"]));
    width.filter(|&width| width > 0).unwrap_or(80) as usize
}

pub fn write_runs(output: &mut dyn Write, runs: &[Run], width: usize) -> io::Result<()> {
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
    Some(start_of(&run.first().time, 16)?.replace('T', " "))
}

fn took(run: &Run) -> Option<String> {
    let time = elapsed(Duration::try_from_secs_f64(run.seconds()?).ok()?);
    let may_go_on = run.ending() == Ending::Unknown;
    Some(if may_go_on { format!(">{time}") } else { time })
}

/// "4x RTX A6000", without the brands that every name starts with.
fn gpus(run: &Run) -> Option<String> {
    let name = run.gpu_name()?;
    let words = name.split(' ');
    let telling = words.filter(|word| !["NVIDIA", "AMD", "GeForce", "Instinct"].contains(word));
    Some(format!("{}x {}", run.gpu_count(), join(telling, " ")))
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
    let value = run.column(column);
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
pub fn write_groups(output: &mut dyn Write, table: Table) -> io::Result<()> {
    let mut aligns = vec![Align::Left; table.headings.len() - GROUP_COLUMNS.len()];
    aligns.extend([Align::Right; GROUP_COLUMNS.len()]);
    let headings = table.headings.iter().map(|name| name.to_uppercase());
    let mut rows = vec![headings.collect()];
    rows.extend(table.rows.map(|row| row.iter().map(readable).collect()));
    writeln!(output, "{}", columns(&rows, &aligns).join("\n"))
}

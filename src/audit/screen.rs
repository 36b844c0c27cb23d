//! The table of runs that a person reads. Where the width is limited, it goes to what tells the runs
//! apart, and what they have in common is said once. Otherwise each row has everything.

use std::io::{self, Write};
use std::time::Duration;

use serde_json::Value;
use unicode_width::UnicodeWidthStr;

use super::field::Column;
use super::study::{End, Run};
use super::totals::figure;
use crate::os::Environment;
use crate::text::{Align, clip, elapsed, join, json, line_up, printable};

/// Between two columns.
const GAP: usize = 2;
const UNKNOWN: &str = "-";
/// In the command that all runs share, in place of the words that each row has.
const OWN_WORDS: &str = "...";
/// The last column has this much even on a screen that is too narrow.
const LEAST_FOR_TEXT: usize = 10;
/// A longer command is cut before a figure is left out. Labels never are.
const ENOUGH_FOR_TEXT: usize = 40;

/// `None` for a pipe or a file, unless `COLUMNS` asks for a width.
pub fn width(env: &Environment) -> Option<usize> {
    let of_terminal = terminal_size::terminal_size_of(io::stdout());
    let of_terminal = of_terminal.map(|(width, _)| u32::from(width.0));
    let width = of_terminal.or(env.number(&["COLUMNS"]));
    width.filter(|&width| width > 0).map(|width| width as usize)
}

struct ScreenColumn {
    heading: &'static str,
    align: Align,
    priority: Priority,
    /// Set if a value that all runs share is said once, after these words.
    said_once: Option<&'static str>,
    cell: Box<Cell>,
}

/// A run's text in one column, if it has any.
type Cell = dyn Fn(&Run) -> Option<String>;

/// How readily a column gives up its room, from least to most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Priority {
    Always,
    /// It yields to the labels, as long as those take no more than half the screen.
    Basic,
    /// It yields to all the labels, and to the start of the command.
    Extra,
}

/// In their order on the screen, before the labels and the command.
fn all_columns(time_format: &'static str) -> Vec<ScreenColumn> {
    use Align::{Left, Right};
    use Priority::{Always, Basic, Extra};
    let column =
        |heading, align, priority, said_once, cell: fn(&Run) -> Option<String>| ScreenColumn {
            heading,
            align,
            priority,
            said_once,
            cell: Box::new(cell),
        };
    let started = ScreenColumn {
        heading: if time_format == FULL_TIME {
            "STARTED (UTC)"
        } else {
            "UTC"
        },
        align: Left,
        priority: Basic,
        said_once: None,
        cell: Box::new(move |run| start_time(run, time_format)),
    };
    vec![
        column("RUN", Left, Always, None, |run| {
            start_of(&run.first().run_id, 8)
        }),
        started,
        column("END", Left, Always, None, |run| Some(run.ending().brief())),
        column("TOOK", Right, Basic, None, took),
        column("GPUS", Left, Basic, Some(""), gpus),
        column("GPU-H", Right, Extra, None, |run| {
            number(run, Column::GpuHours)
        }),
        column("PEAK MIB", Right, Extra, None, |run| {
            number(run, Column::PeakMemoryMib)
        }),
        column("KWH", Right, Extra, None, |run| {
            number(run, Column::EnergyKwh)
        }),
        column("COMMIT", Left, Extra, Some("commit "), commit),
        column("HOST", Left, Extra, Some("host "), |run| {
            run.first().host.clone()
        }),
        column("USER", Left, Extra, Some("user "), |run| {
            run.first().user.clone()
        }),
    ]
}

/// Writes a row for each of `runs`, of which there is at least one, within `width` if there is one.
pub fn write_runs(output: &mut dyn Write, runs: &[Run], width: Option<usize>) -> io::Result<()> {
    let common = match width {
        Some(_) if runs.len() > 1 => Common::of(runs),
        _ => Common::default(),
    };
    let mut phrases = Vec::from_iter(common.period.as_ref().map(|it| format!("started {it}")));
    let mut columns = Vec::new();
    for column in all_columns(common.time_format) {
        let start = column
            .said_once
            .filter(|_| width.is_some() && runs.len() > 1);
        match start.and_then(|start| Some((start, column.shared_value(runs)?))) {
            Some((start, value)) => phrases.push(format!("{start}{value}")),
            None => columns.extend(column.width(runs).map(|width| (column, width))),
        }
    }
    let room = width.map(|width| keep_what_fits(&mut columns, width, runs, &common));

    let widths: Vec<usize> = columns.iter().map(|(_, width)| *width).chain([0]).collect();
    let aligns: Vec<Align> = columns.iter().map(|(column, _)| column.align).collect();
    let mut write_row = |mut cells: Vec<String>, last: String| {
        cells.push(room.map_or(last.clone(), |room| clip(&last, room)));
        writeln!(output, "{}", line_up(&cells, &widths, &aligns))
    };
    let headings = columns.iter().map(|(column, _)| column.heading.into());
    write_row(headings.collect(), common.last_heading(runs))?;
    for run in runs {
        let cells = (columns.iter()).map(|(column, _)| column.text(run).unwrap_or(UNKNOWN.into()));
        write_row(cells.collect(), common.text_of(run))?;
    }
    match width {
        Some(width) => common.write(output, phrases, width),
        None => Ok(()),
    }
}

/// Drops the columns that have no room, and returns what is left for the labels and the command.
fn keep_what_fits(
    columns: &mut Vec<(ScreenColumn, usize)>,
    width: usize,
    runs: &[Run],
    common: &Common,
) -> usize {
    let widest = |text: &dyn Fn(&Run) -> String| runs.iter().map(|run| text(run).width()).max();
    // Where a command is cut, its dots must not take the end of a label.
    let labels = widest(&|run| common.labels_of(run) + " ...").unwrap_or(0);
    let text = widest(&|run| common.text_of(run)).unwrap_or(0);
    let mut room = width;
    for priority in [Priority::Always, Priority::Basic, Priority::Extra] {
        let kept_back = match priority {
            Priority::Always => None,
            Priority::Basic => Some(labels.max(LEAST_FOR_TEXT).min(width / 2)),
            Priority::Extra => Some(labels.max(ENOUGH_FOR_TEXT)),
        };
        let kept_back = kept_back.map(|most| most.min(text).max(LEAST_FOR_TEXT));
        columns.retain(|(column, width)| {
            let fits = kept_back.is_none_or(|kept_back| width + GAP + kept_back <= room);
            if column.priority == priority && fits {
                room = room.saturating_sub(width + GAP);
            }
            column.priority != priority || fits
        });
    }
    room.max(LEAST_FOR_TEXT)
}

impl ScreenColumn {
    fn text(&self, run: &Run) -> Option<String> {
        Some(printable(&(self.cell)(run)?))
    }

    /// `None` if no run has a value.
    fn width(&self, runs: &[Run]) -> Option<usize> {
        let cells = runs.iter().filter_map(|run| self.text(run));
        let widest = cells.map(|cell| cell.width()).max()?;
        Some(widest.max(self.heading.len()))
    }

    /// A run that never started got no GPU, and is no reason to repeat the model on every row.
    fn shared_value(&self, runs: &[Run]) -> Option<String> {
        let cells = runs
            .iter()
            .map(|run| (self.text(run), run.first().has_started()));
        let telling = cells.filter(|(text, has_started)| text.is_some() || *has_started);
        the_same(telling.map(|(text, _)| text))?
    }
}

fn the_same<T: PartialEq>(mut values: impl Iterator<Item = T>) -> Option<T> {
    let first = values.next()?;
    values.all(|value| value == first).then_some(first)
}

const FULL_TIME: &str = "%F %R";

/// What the rows leave out of their time, labels and command, since every run has it.
struct Common<'a> {
    /// "on 2027-01-04" or "in 2027".
    period: Option<String>,
    /// For the rest of the time.
    time_format: &'static str,
    labels: Vec<&'a (String, String)>,
    first_words: Vec<&'a str>,
    last_words: Vec<&'a str>,
    is_whole_command: bool,
}

impl Default for Common<'_> {
    fn default() -> Self {
        Self {
            period: None,
            time_format: FULL_TIME,
            labels: Vec::new(),
            first_words: Vec::new(),
            last_words: Vec::new(),
            is_whole_command: false,
        }
    }
}

impl<'a> Common<'a> {
    fn of(runs: &[Run<'a>]) -> Self {
        let mut common = Self::default();
        for (shared, rest) in [("in %Y", "%m-%d %R"), ("on %F", "%R")] {
            if let Some(Some(period)) = the_same(runs.iter().map(|run| start_time(run, shared))) {
                (common.period, common.time_format) = (Some(period), rest);
            }
        }
        common.labels = runs[0].first().labels.iter().collect();
        (common.labels).retain(|label| runs.iter().all(|run| run.first().labels.contains(label)));
        common.add_command(runs);
        common
    }

    fn add_command(&mut self, runs: &[Run<'a>]) {
        let mut words = words_of(&runs[0]);
        let (mut first, mut last, mut fewest) = (words.len(), words.len(), words.len());
        let mut are_equal = true;
        for other in runs.iter().map(words_of) {
            first = first.min(count_equal(words.iter(), other.iter()));
            last = last.min(count_equal(words.iter().rev(), other.iter().rev()));
            fewest = fewest.min(other.len());
            are_equal &= words == other;
        }
        self.is_whole_command = are_equal && !words.is_empty();
        if !are_equal {
            last = last.min(fewest - first);
            // A value that differs means little without its flag.
            let is_flag = |word: &&str| word.starts_with('-') && !word.contains('=');
            first -= usize::from(words[..first].last().is_some_and(is_flag));
            self.last_words = words[words.len() - last..].into();
        }
        words.truncate(first);
        self.first_words = words;
    }

    fn labels_of(&self, run: &Run) -> String {
        let own = (run.first().labels.iter()).filter(|label| !self.labels.contains(label));
        printable(&join(own.map(|(key, value)| format!("{key}={value}")), " "))
    }

    /// The labels and the part of the command that are the run's own.
    fn text_of(&self, run: &Run) -> String {
        let words = words_of(run);
        let own = &words[self.first_words.len()..words.len() - self.last_words.len()];
        let command = match words.is_empty() {
            // A six-field report has neither, and only its path tells it apart.
            true => run.first().path.to_string_lossy().into(),
            false => own.join(" "),
        };
        let parts = [self.labels_of(run), printable(&command)];
        join(parts.iter().filter(|part| !part.is_empty()), " ")
    }

    fn last_heading(&self, runs: &[Run]) -> String {
        let has_labels = runs.iter().any(|run| !self.labels_of(run).is_empty());
        let headings = [("LABELS", has_labels), ("COMMAND", !self.is_whole_command)];
        join(
            headings
                .iter()
                .filter(|(_, is_shown)| *is_shown)
                .map(|(name, _)| name),
            ", ",
        )
    }

    /// Says it once. `phrases` are the values of the columns that are left out for being the same.
    fn write(
        &self,
        output: &mut dyn Write,
        mut phrases: Vec<String>,
        width: usize,
    ) -> io::Result<()> {
        const MOST_LINES: usize = 3;
        phrases.extend(
            self.labels
                .iter()
                .map(|(key, value)| format!("{key}={value}")),
        );
        let mut lines = Vec::new();
        if !phrases.is_empty() {
            lines.push(format!("In common: {}", phrases.join(", ")));
        }
        if !self.first_words.is_empty() || !self.last_words.is_empty() {
            let gap = (!self.is_whole_command).then_some(&OWN_WORDS);
            let words = self.first_words.iter().chain(gap).chain(&self.last_words);
            lines.push(format!("Command: {}", join(words, " ")));
        }
        if !lines.is_empty() {
            writeln!(output)?;
        }
        let wrapping = textwrap::Options::new(width.max(LEAST_FOR_TEXT))
            .subsequent_indent("  ")
            .word_splitter(textwrap::WordSplitter::NoHyphenation);
        for line in lines {
            let line = clip(&printable(&line), MOST_LINES * wrapping.width);
            writeln!(output, "{}", textwrap::fill(&line, &wrapping))?;
        }
        Ok(())
    }
}

fn words_of<'a>(run: &Run<'a>) -> Vec<&'a str> {
    run.first().command.split_terminator(' ').collect()
}

/// How many of their first items are equal.
fn count_equal<T: PartialEq>(a: impl Iterator<Item = T>, b: impl Iterator<Item = T>) -> usize {
    a.zip(b).take_while(|(a, b)| a == b).count()
}

fn start_time(run: &Run, format: &str) -> Option<String> {
    Some(run.first().time?.strftime(format).to_string())
}

fn start_of(text: &Option<String>, length: usize) -> Option<String> {
    Some(text.as_ref()?.chars().take(length).collect())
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

pub fn readable(value: &Value) -> String {
    match value.as_f64() {
        Some(number) if value.is_f64() => figure(number),
        _ if value.is_null() => UNKNOWN.into(),
        _ => json::words(value),
    }
}

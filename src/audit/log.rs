//! The end of a failed run's output, for `report show`.
//!
//! A report can name any file, and a job can print anything. So a file is read only if it is known
//! to be the output of this user's own run, and what is shown of it is short and plain.

use std::fs::{File, Metadata};
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::fcntl::OFlag;

use super::files::{is_detached_log, is_own, is_own_report};
use crate::os::files::read_up_to;
use crate::os::{describe, host, shown};
use crate::report::{Report, Text};
use crate::text::{clip, join, parse_time, printable};

const MOST_LINES: usize = 15;
const MOST_BYTES: usize = 64 << 10;
/// PyTorch's message that memory ran out is one line of about 600 characters.
const LONGEST_LINE: usize = 700;
/// How far a file server's clock may be from the host's.
const CLOCK_SKEW_SECONDS: i64 = 300;
/// A watcher prints its last line just after it has written the report for the last time.
const LAST_LINE_SECONDS: i64 = 2;

/// Each file once. Standard error comes last, since its end is where a reader looks.
pub fn files_of(report: &Report) -> Vec<&Text> {
    let streams = report.output.iter().flat_map(|it| [&it.stdout, &it.stderr]);
    let mut files: Vec<&Text> = streams.flatten().collect();
    files.dedup();
    files
}

/// A paragraph for each output file of `report`, which is at `report_path`.
pub fn last_lines(report: &Report, report_path: &Path) -> String {
    let is_here = report.host.name.is_some() && report.host.name == host::name();
    if !is_here || !is_own_report(report_path, report) {
        return String::new();
    }
    let paragraphs = files_of(report).into_iter().map(|file| {
        let path = PathBuf::from(file.exact());
        let name = shown(&path);
        match read_end(&path, report, report_path).map(|bytes| plain_lines(&bytes)) {
            Ok(lines) if lines.is_empty() => format!("\n{name} has no text at its end.\n"),
            Ok(lines) => format!("\nThe end of {name}:\n  | {}\n", lines.join("\n  | ")),
            Err(error) => format!("\n{name} is not shown: {}.\n", describe(&error)),
        }
    });
    join(paragraphs, "")
}

fn read_end(path: &Path, report: &Report, report_path: &Path) -> io::Result<Vec<u8>> {
    let check = |log: &Metadata| match doubt(path, log, report, &report_path.metadata()?) {
        Some(doubt) => Err(io::Error::other(doubt)),
        None => Ok(log.len()),
    };
    // Merely opening a device can act on it, and the file can be swapped before it is opened.
    check(&path.symlink_metadata()?)?;
    let flags = OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_NOCTTY;
    let mut file = (File::options().read(true).custom_flags(flags.bits())).open(path)?;
    let length = check(&file.metadata()?)?;
    file.seek(SeekFrom::Start(length.saturating_sub(MOST_BYTES as u64)))?;
    read_up_to(&file, MOST_BYTES)
}

/// Why the file at `path` is not known to hold the run's output.
fn doubt(
    path: &Path,
    log: &Metadata,
    report: &Report,
    report_file: &Metadata,
) -> Option<&'static str> {
    if !path.is_absolute() || !log.is_file() || !is_own(log) {
        return Some("it is not a regular file of your own");
    }
    // Only a launch makes a file of this name, and for one run.
    if is_detached_log(path) && path.file_stem() == Some(report.run_id.as_ref()) {
        return None;
    }
    let seconds = |time: &str| Some(parse_time(time)?.as_second());
    let start = seconds(&report.time);
    let end = report
        .run
        .as_ref()
        .map_or(start, |run| seconds(&run.last_seen));
    // Whoever unpacks a report from elsewhere owns the file, and host names and uids are easily
    // guessed. What its author cannot choose is the time at which the file came to be here.
    let is_in_place =
        end.is_some_and(|end| (report_file.ctime() - end).abs() <= CLOCK_SKEW_SECONDS);
    if !is_in_place {
        Some("the report has been copied or changed since the run")
    } else if start.is_none_or(|start| log.mtime() < start - CLOCK_SKEW_SECONDS) {
        Some("the run wrote nothing to it")
    } else if log.mtime() > report_file.mtime().saturating_add(LAST_LINE_SECONDS) {
        Some("it has been written to since the run")
    } else {
        None
    }
}

/// The last lines that are not blank, as a terminal would have left them, but without colour.
fn plain_lines(bytes: &[u8]) -> Vec<String> {
    let text = String::from_utf8_lossy(bytes);
    // A progress bar redraws its line after each carriage return.
    let as_left = text.rsplit('\n').filter_map(|line| {
        let mut drawings = line.rsplit('\r').map(without_sequences);
        drawings.find(|drawing| !drawing.trim().is_empty())
    });
    let plain = as_left.map(|line| printable(line.replace('\t', "    ").trim_end()));
    let mut lines: Vec<String> = (plain.take(MOST_LINES))
        .map(|line| clip(&line, LONGEST_LINE))
        .collect();
    lines.reverse();
    lines
}

/// Drops the sequences that set colours and move the cursor: ESC [, numbers, and one letter.
fn without_sequences(text: &str) -> String {
    let mut pieces = text.split("\x1b[");
    let first = pieces.next().unwrap_or_default();
    let rest = pieces.map(|piece| {
        let piece = piece.trim_start_matches(|c: char| c.is_ascii_digit() || ";:?".contains(c));
        piece
            .strip_prefix(|c: char| c.is_ascii_alphabetic())
            .unwrap_or(piece)
    });
    [first].into_iter().chain(rest).collect()
}

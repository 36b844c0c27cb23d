//! Text on its way in from files, and on its way out to people.

pub mod json;
mod layout;
mod quote;

pub use layout::{
    Align, clip, columns, counted, elapsed, join, line_up, or_unknown, printable, ranges,
};
pub use quote::{OneLine, is_shell_name, portable_shell_word, shell_word, spreadsheet_cell};

use std::borrow::Cow;

use jiff::Timestamp;
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;

/// Why a piece of text is not the value it should be, worded for the person who typed it.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

impl Invalid {
    pub fn too_large(limit_bytes: usize) -> Self {
        Self(format!(
            "it is larger than the limit of {} MiB",
            limit_bytes >> 20
        ))
    }
}

/// Reads UTF-8, or the UTF-16 with a byte-order mark that Notepad and PowerShell write.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Invalid> {
    let (text, encoding, had_errors) = encoding_rs::UTF_8.decode(bytes);
    // UTF-16 without a mark is often valid UTF-8, full of NULs. No format that gpurun reads allows those.
    if !had_errors && !text.contains('\0') {
        return Ok(text);
    }
    let is_whole = |line: &&str| !line.contains(['\0', char::REPLACEMENT_CHARACTER]);
    let line = 1 + text.lines().take_while(is_whole).count();
    Err(Invalid(format!(
        "line {line} is not {} text; save the file as UTF-8",
        encoding.name()
    )))
}

/// A date with as much of a time as is given, in UTC unless an offset such as +05:30 follows.
pub fn parse_time(text: &str) -> Option<Timestamp> {
    let pieces = Pieces::parse(text).ok()?;
    let offset = match (pieces.to_numeric_offset(), pieces.time_zone_annotation()) {
        (Some(offset), _) => offset,
        (None, None) => Offset::UTC,
        // A zone's name, such as [Europe/Paris], cannot be looked up, and must not be taken for UTC.
        (None, Some(_)) => return None,
    };
    let local = pieces.date().to_datetime(pieces.time().unwrap_or_default());
    offset.to_timestamp(local).ok()
}

/// The candidate that `typed` is most likely a slip for, with how alike they are from 0 to 1.
pub fn nearest<'a>(
    typed: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<(&'a str, f64)> {
    let typed: String = typed
        .trim()
        .to_lowercase()
        .replace('-', "_")
        .chars()
        .take(64)
        .collect();
    candidates
        .into_iter()
        .map(|candidate| (candidate, likeness(&typed, candidate)))
        .max_by(|a, b| a.1.total_cmp(&b.1))
}

/// The mean of two measures: the first notices shared words, and the second swapped letters.
fn likeness(a: &str, b: &str) -> f64 {
    f64::midpoint(strsim::sorensen_dice(a, b), strsim::jaro(a, b))
}

/// A whole number in its one plain spelling: no sign, spaces or leading zeros.
pub fn plain_number(text: &str) -> Option<u32> {
    let plain =
        text.bytes().all(|byte| byte.is_ascii_digit()) && (text == "0" || !text.starts_with('0'));
    text.parse().ok().filter(|_| plain)
}

//! The TOML of profiles and the host file, as people type it, with a hint for each common slip.
//!
//! Values are read from the parser's tree and not through serde, which hands over numbers without
//! their text: the version 12.10 would become 12.1, and `RATE = 0.10` would reach the command as 0.1.

use std::ops::Range;
use std::str::FromStr;

use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use crate::gpu::VersionRange;
use crate::text::{Invalid, clip, decode, printable};

/// The keys whose values are versions, which people often leave unquoted.
const VERSION_KEYS: [&str; 3] = ["architecture", "driver_version", "cuda_version"];

/// A mistake, with its file and line.
#[derive(Debug, thiserror::Error)]
#[error("{}{}: {}", printable(.file), .line.map(|line| format!(":{line}")).unwrap_or_default(), printable(.cause))]
pub struct FileError {
    file: String,
    line: Option<usize>,
    cause: String,
}

impl FileError {
    fn new(file: &str, line: Option<usize>, cause: &str) -> Self {
        Self {
            file: file.into(),
            line,
            cause: clip(cause, 400),
        }
    }
}

/// Something wrong in a file's text.
pub struct Mistake {
    /// Where it starts in the text, in bytes.
    offset: Option<usize>,
    cause: String,
}

impl Mistake {
    pub fn at<T>(place: &Spanned<T>, cause: String) -> Self {
        Self {
            offset: Some(place.span().start),
            cause,
        }
    }

    /// A mistake in the value of `key`, which the message starts with.
    pub fn in_key(key: &Spanned<DeString>, why: Invalid) -> Self {
        Self::at(key, format!("{}: {why}", clip(key.get_ref(), 60)))
    }

    /// The number of its line in `text`, from 1.
    fn line(&self, text: &str) -> Option<usize> {
        self.offset.map(|offset| 1 + lines_before(text, offset))
    }
}

/// Gives `read_entry` each top-level key of a file with its value. They come in the file's order,
/// so that the first mistake is the one reported. `bytes` came from `source`.
pub fn read(
    source: &str,
    bytes: &[u8],
    mut read_entry: impl FnMut(&Spanned<DeString>, &Spanned<DeValue>) -> Result<(), Mistake>,
) -> Result<(), FileError> {
    let mut text = decode(bytes).map_err(|why| FileError::new(source, None, &why.0))?;
    // Some old editors end lines with a carriage return alone.
    if !text.contains('\n') {
        text = text.replace('\r', "\n").into();
    }
    let in_file = |mistake: Mistake| FileError::new(source, mistake.line(&text), &mistake.cause);
    for (key, value) in &parse(&text).map_err(in_file)? {
        read_entry(key, value).map_err(in_file)?;
    }
    Ok(())
}

/// Parses TOML, with one extension: `driver_version = 535.104.05` needs no quotes.
fn parse(text: &str) -> Result<DeTable<'_>, Mistake> {
    let (table, errors) = DeTable::parse_recoverable(text);
    let mut table = table.into_inner();
    let versions = accept_unquoted_versions(&mut table, text);
    match errors.iter().find(|error| !is_within(error, &versions)) {
        Some(error) => Err(explain(error, text)),
        None => Ok(table),
    }
}

/// The parser takes 535.104.05 for a malformed number, reports it and goes on. This puts the typed
/// text in that value's place, and returns the spans whose errors no longer count.
fn accept_unquoted_versions<'a>(table: &mut DeTable<'a>, text: &'a str) -> Vec<Range<usize>> {
    let mut spans = Vec::new();
    for key in VERSION_KEYS {
        if let Some(value) = table.get_mut(key)
            && let Some(typed) = text.get(value.span())
            && is_long_version(typed)
        {
            *value.get_mut() = DeValue::String(typed.into());
            spans.push(value.span());
        }
    }
    spans
}

/// Numbers with more than one point between them, which TOML has no type for.
fn is_long_version(text: &str) -> bool {
    text.matches('.').count() > 1 && text.chars().all(|c| c.is_ascii_digit() || c == '.')
}

fn is_within(error: &toml::de::Error, spans: &[Range<usize>]) -> bool {
    error
        .span()
        .is_some_and(|at| spans.iter().any(|span| span.contains(&at.start)))
}

fn explain(error: &toml::de::Error, text: &str) -> Mistake {
    let offset = error.span().map(|span| span.start);
    let line = offset.and_then(|offset| text.lines().nth(lines_before(text, offset)));
    let cause = line.and_then(hint_for_line).unwrap_or(error.message());
    Mistake {
        offset,
        cause: format!("not valid TOML: {cause}"),
    }
}

fn lines_before(text: &str, offset: usize) -> usize {
    text.bytes()
        .take(offset)
        .filter(|&byte| byte == b'\n')
        .count()
}

/// What to do about a line that is not TOML, where the cause is a common one.
fn hint_for_line(line: &str) -> Option<&'static str> {
    if line.trim_start().starts_with("```") {
        Some("remove the ``` lines, which come from Markdown")
    } else if line.contains(['“', '”', '‘', '’', '„']) {
        Some("it has curly quotes; replace them with straight ones")
    } else if line.contains(['\u{a0}', '\u{202f}', '\u{200b}', '\u{feff}']) {
        Some("it has a non-breaking or invisible space; retype the spaces")
    } else if let Some((_, rest)) = line.split_once('=') {
        let before_comment = rest.split('#').next().unwrap_or_default();
        hint_for_value(before_comment.trim())
    } else if line.contains(':') {
        Some("write key = value, with an equals sign")
    } else {
        None
    }
}

fn hint_for_value(value: &str) -> Option<&'static str> {
    let is_text = !matches!(value, "true" | "false")
        && value.contains(|c: char| c.is_alphabetic() || "<>*-".contains(c));
    if matches!(value, "True" | "False" | "TRUE" | "FALSE") {
        Some("write true and false in lower case")
    } else if value.contains(',') && !value.starts_with(['[', '{']) {
        Some("it has a comma: a list goes in [brackets], and decimals take a point")
    } else if is_long_version(value) || (is_text && !value.contains(['"', '\''])) {
        Some("text goes in \"quotes\"")
    } else {
        None
    }
}

/// A string, number or boolean, as the text that was typed.
pub fn scalar(value: &DeValue) -> Result<String, Invalid> {
    match value {
        DeValue::String(text) => Ok(text.to_string()),
        DeValue::Integer(number) => Ok(number.to_string()),
        DeValue::Float(number) => Ok(number.as_str().into()),
        DeValue::Boolean(flag) => Ok(flag.to_string()),
        other => Err(wrong_type("a single value", other)),
    }
}

pub fn string(value: &DeValue) -> Result<String, Invalid> {
    value
        .as_str()
        .map(str::to_owned)
        .ok_or_else(|| wrong_type("text in \"quotes\"", value))
}

pub fn parsed<T: FromStr<Err = Invalid>>(value: &DeValue) -> Result<T, Invalid> {
    scalar(value)?.parse()
}

/// Like `parsed`, but a number is refused: it is never a name.
pub fn name<T: FromStr<Err = Invalid>>(value: &DeValue) -> Result<T, Invalid> {
    string(value)?.parse()
}

pub fn boolean(value: &DeValue) -> Result<bool, Invalid> {
    let text = scalar(value)?;
    text.trim()
        .to_ascii_lowercase()
        .parse()
        .map_err(|_| Invalid(format!("expected true or false, found {text:?}")))
}

pub fn index(value: &DeValue) -> Result<u32, Invalid> {
    let text = scalar(value)?;
    text.trim().parse().map_err(|_| {
        Invalid(format!(
            "expected GPU indices such as [5, 7], found {text:?}"
        ))
    })
}

/// A version, unless it is a number whose trailing zero other TOML readers would drop.
fn version<T: FromStr<Err = Invalid>>(value: &DeValue) -> Result<T, Invalid> {
    if let Some(text) = value.as_float().map(|number| number.as_str())
        && text.ends_with('0')
        && !text.ends_with(".0")
    {
        let short = text.trim_end_matches('0').trim_end_matches('.');
        return Err(Invalid(format!(
            "unquoted, {text} is the same number as {short}; write \"{text}\" in quotes"
        )));
    }
    parsed(value)
}

/// A list, or one value standing for a list of one.
pub fn list<T>(
    value: &DeValue,
    item: impl Fn(&DeValue) -> Result<T, Invalid>,
) -> Result<Vec<T>, Invalid> {
    match value {
        DeValue::Array(items) => items.iter().map(|value| item(value.get_ref())).collect(),
        single => Ok(vec![item(single)?]),
    }
}

/// The choices that a rule allows: a list that is not empty.
pub fn choices<T>(
    value: &DeValue,
    item: impl Fn(&DeValue) -> Result<T, Invalid>,
) -> Result<Vec<T>, Invalid> {
    let choices = list(value, item)?;
    if choices.is_empty() {
        return Err(Invalid(
            "an empty list allows no GPU; remove the key to allow any".into(),
        ));
    }
    Ok(choices)
}

/// The choices of a version rule. `[">=535", "<560"]` is refused: it reads as two bounds, but as
/// two choices it lets every version through.
pub fn version_choices<T: FromStr<Err = Invalid>>(value: &DeValue) -> Result<Vec<T>, Invalid> {
    // Every pair is tried, so a huge list must not be searched whole.
    const MOST_SEARCHED: usize = 64;
    let ranges: Vec<VersionRange> = list(value, scalar)?
        .iter()
        .take(MOST_SEARCHED)
        .filter_map(|text| text.parse().ok())
        .collect();
    for low in &ranges {
        if let Some(high) = ranges.iter().find(|high| low.covers_all_with(high)) {
            return Err(Invalid(format!(
                "a list means any of its entries; for both bounds write \"{low}, {high}\""
            )));
        }
    }
    choices(value, version)
}

pub fn wrong_type(expected: &str, found: &DeValue) -> Invalid {
    let found = match found {
        DeValue::String(_) => "text",
        DeValue::Integer(_) | DeValue::Float(_) => "a number",
        DeValue::Boolean(_) => "a boolean",
        DeValue::Datetime(_) => "a date",
        DeValue::Array(_) => "a list",
        DeValue::Table(_) => "a table",
    };
    Invalid(format!("expected {expected}, found {found}"))
}

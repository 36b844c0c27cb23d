//! TOML as people type it: values in whichever type came to hand, and slips with a known cure.

use std::borrow::Cow;
use std::str::FromStr;

use toml::de::DeValue;

use crate::gpu::VersionRange;
use crate::text::Invalid;

/// The keys whose values are versions, which people often leave unquoted.
const VERSION_KEYS: [&str; 3] = ["architecture", "driver_version", "cuda_version"];

/// Quotes `driver_version = 535.104.05`, which is not TOML but can mean only one thing.
pub fn quote_long_versions(text: &str) -> String {
    let mend = |line: &str| {
        let (key, rest) = line
            .split_once('=')
            .filter(|(key, _)| VERSION_KEYS.contains(&key.trim()))?;
        let value = rest.split('#').next()?.trim();
        let is_long = value.matches('.').count() > 1
            && value.bytes().all(|b| b.is_ascii_digit() || b == b'.');
        is_long.then(|| format!("{key}={}", rest.replacen(value, &format!("\"{value}\""), 1)))
    };
    text.split_inclusive('\n')
        .map(|line| mend(line).map_or(Cow::Borrowed(line), Cow::Owned))
        .collect()
}

/// What to do about a line that is not TOML, where the cause is a common one.
pub fn cure(line: &str) -> Option<&'static str> {
    let value = line
        .split_once('=')
        .map(|(_, value)| value.split('#').next().unwrap_or_default().trim());
    if line.trim_start().starts_with("```") {
        Some("remove the ``` lines, which come from Markdown")
    } else if line.contains(['“', '”', '‘', '’', '„']) {
        Some("it has curly quotes; replace them with straight ones")
    } else if line.contains(['\u{a0}', '\u{202f}', '\u{200b}', '\u{feff}']) {
        Some("it has a non-breaking or invisible space; retype the spaces")
    } else if matches!(value, Some("True" | "False" | "TRUE" | "FALSE")) {
        Some("write true and false in lower case")
    } else if value.is_some_and(|value| value.contains(',') && !value.starts_with(['[', '{'])) {
        Some("it has a comma: a list goes in [brackets], and decimals take a point")
    } else if value
        .is_some_and(|value| !value.is_empty() && !value.contains(['"', '\'']) && !is_bare(value))
    {
        Some("text goes in \"quotes\"")
    } else if value.is_none() && line.contains(':') {
        Some("write key = value, with an equals sign")
    } else {
        None
    }
}

fn is_bare(value: &str) -> bool {
    matches!(value, "true" | "false")
        || !value.contains(|c: char| c.is_alphabetic() || "<>*-".contains(c))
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

/// The choices that a rule allows.
pub fn choices<T>(
    value: &DeValue,
    item: impl Fn(&DeValue) -> Result<T, Invalid>,
) -> Result<Option<Vec<T>>, Invalid> {
    match list(value, item)? {
        none if none.is_empty() => Err(Invalid(
            "an empty list allows no GPU; remove the key to allow any".into(),
        )),
        some => Ok(Some(some)),
    }
}

/// The choices of a version rule. Two bounds given as two choices would let every version through.
pub fn version_choices<T: FromStr<Err = Invalid>>(
    value: &DeValue,
) -> Result<Option<Vec<T>>, Invalid> {
    let ranges: Vec<VersionRange> = list(value, scalar)?
        .iter()
        .take(64)
        .filter_map(|text| text.parse().ok())
        .collect();
    match ranges
        .iter()
        .find_map(|low| Some((low, ranges.iter().find(|high| low.covers_all_with(high))?)))
    {
        Some((low, high)) => Err(Invalid(format!(
            "a list means any of its entries; for both bounds write \"{low}, {high}\""
        ))),
        None => choices(value, version),
    }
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

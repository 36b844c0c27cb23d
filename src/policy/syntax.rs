//! Reading a profile's values in whichever TOML type people typed them.

use std::str::FromStr;

use toml::de::DeValue;

use crate::gpu::VersionRange;
use crate::text::Invalid;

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

//! Reading JSON files, with errors that name the field and the line, and writing JSON values out.

use std::borrow::Cow;

use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Deserializer, Error, Value};

use super::layout::is_acted_on;
use super::{Invalid, clip, printable};

/// The largest report or snapshot that is read. Real ones are a few kilobytes.
pub const MAX_BYTES: usize = 16 << 20;
/// The deepest nesting that serde_json reads, for messages. Real files reach 5. Fields that gpurun
/// does not know are skipped without recursion, at any depth.
const MAX_DEPTH: usize = 127;

pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T, Invalid> {
    let error = match serde_json::from_str(text) {
        Ok(value) => return Ok(value),
        Err(error) if error.is_data() => error,
        Err(error) => return Err(explain_syntax(text, &error)),
    };
    // A value does not fit its field. That is only worth saying if the rest is JSON at all.
    let mut tree: Value =
        serde_json::from_str(text).map_err(|error| explain_syntax(text, &error))?;
    if restore_integers(&mut tree)
        && let Ok(value) = serde_json::from_value(tree)
    {
        return Ok(value);
    }
    Err(explain_data::<T>(text, &error))
}

/// Turns 8192.0, as some programs write it back, into 8192. Returns whether it changed anything.
fn restore_integers(value: &mut Value) -> bool {
    let mut changed = false;
    match value {
        Value::Array(items) => {
            for item in items {
                changed |= restore_integers(item);
            }
        }
        Value::Object(fields) => {
            for field in fields.values_mut() {
                changed |= restore_integers(field);
            }
        }
        Value::Number(number) if number.is_f64() => {
            let float = number.as_f64().unwrap_or(f64::NAN);
            let whole = float as u32;
            if f64::from(whole) == float {
                *value = whole.into();
                changed = true;
            }
        }
        _ => {}
    }
    changed
}

/// A value as the tree that it serializes to.
pub fn tree(value: &impl Serialize) -> Value {
    serde_json::to_value(value).unwrap_or_default()
}

/// The dotted `path`, which is empty at the top of a document, with one more key.
pub fn extended(path: &str, key: &str) -> String {
    if path.is_empty() {
        key.into()
    } else {
        format!("{path}.{key}")
    }
}

/// A value as a person reads it: strings bare, and `null` as "unknown".
pub fn words(value: &Value) -> String {
    match value {
        Value::Null => "unknown".into(),
        Value::String(text) if text.is_empty() => "\"\"".into(),
        Value::String(text) => printable(text),
        Value::Array(items) if !items.is_empty() => super::join(items.iter().map(words), ", "),
        other => printable(&other.to_string()),
    }
}

/// A value as it would be typed: a string without its quotes, and `null` as nothing.
pub fn bare(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

pub fn pretty(value: &impl Serialize) -> String {
    // Serializing fails only for maps whose keys are not strings, which gpurun has none of.
    let json = serde_json::to_string_pretty(value).unwrap_or_default();
    escape_controls(&json).into_owned() + "\n"
}

/// JSON has to escape only ASCII's controls, but a terminal acts on some others too.
pub fn escape_controls(json: &str) -> Cow<'_, str> {
    if json.is_ascii() {
        return json.into();
    }
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        if !c.is_ascii() && is_acted_on(c) {
            escaped += &format!("\\u{:04x}", u32::from(c));
        } else {
            escaped.push(c);
        }
    }
    escaped.into()
}

/// Words an error in text that serde_json cannot read as any type.
fn explain_syntax(text: &str, error: &Error) -> Invalid {
    let line = text
        .lines()
        .nth(error.line().saturating_sub(1))
        .unwrap_or_default();
    let from_error = line
        .get(error.column().saturating_sub(1)..)
        .unwrap_or_default();
    let cause = if text.trim().is_empty() {
        "it is empty".into()
    } else if error.is_eof() {
        format!("it is cut short at line {}", error.line())
    } else if is_too_deep(text, from_error, error) {
        format!("it is nested deeper than the limit of {MAX_DEPTH} levels")
    } else if line.contains(['“', '”']) {
        format!("it is not JSON: {error}; replace the curly quotes with straight ones")
    } else {
        // The text shows causes that the parser has no word for: NaN, a comment, a Markdown fence.
        format!("it is not JSON: {error}, at {:?}", clip(from_error, 20))
    };
    Invalid(printable(&cause))
}

/// serde_json gives its limit no category of its own. It shows as an error at an opening bracket
/// that skipping, which has no limit, gets past.
fn is_too_deep(text: &str, from_error: &str, error: &Error) -> bool {
    let skipping = serde_json::from_str::<IgnoredAny>(text).err();
    from_error.starts_with(['[', '{'])
        && skipping
            .is_none_or(|later| later.line() > error.line() || later.column() > error.column())
}

/// Words an error in JSON that does not fit `T`, with the path of the field.
fn explain_data<T: DeserializeOwned>(text: &str, error: &Error) -> Invalid {
    let mut cause = clip(&error.to_string(), 300);
    // Tracking the path is slow, so only a file already known to be wrong pays for it.
    if let Err(tracked) =
        serde_path_to_error::deserialize::<_, T>(&mut Deserializer::from_str(text))
        && tracked.path().iter().next().is_some()
    {
        cause = format!("{}: {cause}", clip(&tracked.path().to_string(), 100));
    }
    Invalid(printable(&cause))
}

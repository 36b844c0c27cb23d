//! Reading JSON files within stated limits, with errors that name the field and the line.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Invalid, clip, printable};

/// The largest report or snapshot that is read. Real ones are a few kilobytes.
pub const MAX_BYTES: usize = 16 << 20;
/// The deepest nesting that is read. Real files reach 5.
pub const MAX_DEPTH: usize = 64;

pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T, Invalid> {
    if too_deep(text) {
        return Err(Invalid(format!(
            "it is nested deeper than the limit of {MAX_DEPTH} levels"
        )));
    }
    serde_json::from_str(text).or_else(|error| {
        let with_integers =
            || serde_json::from_value(restore_integers(serde_json::from_str(text).ok()?)).ok();
        let is_float = error.to_string().contains("floating point");
        is_float
            .then(with_integers)
            .flatten()
            .ok_or_else(|| Invalid(printable(&explain::<T>(text, &error))))
    })
}

/// Some programs write 8192 back as 8192.0.
fn restore_integers(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(restore_integers).collect(),
        Value::Object(fields) => fields
            .into_iter()
            .map(|(key, value)| (key, restore_integers(value)))
            .collect(),
        _ => value
            .as_f64()
            .filter(|&number| number == number as u32 as f64)
            .map_or(value, |whole| (whole as u32).into()),
    }
}

/// A value as the tree that it serializes to.
pub fn tree(value: &impl Serialize) -> Value {
    serde_json::to_value(value).unwrap_or_default()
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

pub fn pretty(value: &impl Serialize) -> String {
    // Serializing fails only for maps whose keys are not strings, which gpurun has none of.
    serde_json::to_string_pretty(value).unwrap_or_default() + "\n"
}

fn explain<T: DeserializeOwned>(text: &str, error: &serde_json::Error) -> String {
    if text.trim().is_empty() {
        return "it is empty".into();
    }
    if error.is_eof() {
        return format!("it is cut short at line {}", error.line());
    }
    if error.is_syntax() {
        let line = text
            .lines()
            .nth(error.line().saturating_sub(1))
            .unwrap_or_default();
        let hint = if line.contains(['“', '”']) {
            "; replace the curly quotes with straight ones"
        } else {
            ""
        };
        return format!("it is not JSON: {error}{hint}");
    }
    // Tracking the path is slow, so only a file already known to be wrong pays for it.
    let tracked =
        serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(text));
    let cause = clip(&error.to_string(), 300);
    match tracked.err().map(|error| error.path().to_string()) {
        Some(path) if path != "." => format!("{}: {cause}", clip(&path, 100)),
        _ => cause,
    }
}

fn too_deep(text: &str) -> bool {
    let (mut depth, mut in_string) = (0usize, false);
    let mut bytes = text.bytes();
    while let Some(byte) = bytes.next() {
        match (byte, in_string) {
            (b'"', _) => in_string = !in_string,
            (b'\\', true) => drop(bytes.next()),
            (b'[' | b'{', false) if depth == MAX_DEPTH => return true,
            (b'[' | b'{', false) => depth += 1,
            (b']' | b'}', false) => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    false
}

//! The encodings that editors and PowerShell save text in.

use std::borrow::Cow;

use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE};

use super::Invalid;

/// Reads UTF-8 or UTF-16, with or without a byte-order mark.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Invalid> {
    // TOML and JSON start with an ASCII character, so a zero beside it shows UTF-16 without a mark.
    let unless_marked = match bytes {
        [1..=0x7f, 0, ..] => UTF_16LE,
        [0, 1..=0x7f, ..] => UTF_16BE,
        _ => UTF_8,
    };
    let (text, encoding, had_errors) = unless_marked.decode(bytes);
    if !had_errors {
        return Ok(text);
    }
    if encoding != UTF_8 {
        return Err(Invalid("it is UTF-16 that is damaged or cut short".into()));
    }
    let whole_lines = text
        .lines()
        .take_while(|line| !line.contains(char::REPLACEMENT_CHARACTER));
    let line = 1 + whole_lines.count();
    Err(Invalid(format!(
        "line {line} is not UTF-8 text; save the file as UTF-8"
    )))
}

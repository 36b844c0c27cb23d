//! The encodings that editors and PowerShell save text in.

use std::borrow::Cow;

use super::Invalid;

/// Reads UTF-8 or UTF-16, with or without a byte-order mark.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Invalid> {
    // TOML and JSON start with an ASCII character, so a zero beside it shows UTF-16 without a mark.
    match bytes {
        [0xff, 0xfe, rest @ ..] | rest @ [1..=0x7f, 0, ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] | rest @ [0, 1..=0x7f, ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => utf8(rest),
    }
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<Cow<'_, str>, Invalid> {
    let (pairs, odd_byte) = bytes.as_chunks();
    let units: Vec<u16> = pairs.iter().copied().map(unit).collect();
    match String::from_utf16(&units) {
        Ok(text) if odd_byte.is_empty() => Ok(text.into()),
        _ => Err(Invalid("it is UTF-16 that is damaged or cut short".into())),
    }
}

fn utf8(bytes: &[u8]) -> Result<Cow<'_, str>, Invalid> {
    str::from_utf8(bytes).map(Cow::from).map_err(|error| {
        let good = &bytes[..error.valid_up_to()];
        let line = good.split(|&byte| byte == b'\n').count();
        Invalid(format!(
            "line {line} is not UTF-8 text; save the file as UTF-8"
        ))
    })
}

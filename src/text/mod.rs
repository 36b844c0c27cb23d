//! Text on its way in from files, and on its way out to people.

mod decode;
pub mod json;
mod layout;
mod quote;

pub use decode::decode;
pub use layout::{
    Align, clip, columns, counted, elapsed, join, line_up, or_unknown, printable, ranges,
};
pub use quote::{is_shell_name, portable_shell_word, shell_word, spreadsheet_cell};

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

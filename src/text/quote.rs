//! Keeping text from outside as text, in a shell line and in a spreadsheet.

use super::{join, printable};

/// These bytes as one word of a shell line, with nothing in it that a terminal would act on.
pub fn shell_word(bytes: impl AsRef<[u8]>) -> String {
    let bytes = bytes.as_ref();
    match str::from_utf8(bytes) {
        Ok(text) if printable(text) == text => shell_escape::unix::escape(text.into()).into(),
        _ => format!("$'{}'", bytes.escape_ascii()),
    }
}

/// Whether a shell can have a variable of this name.
pub fn is_shell_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// The text for a cell of a CSV file. A spreadsheet runs a cell that starts like a formula, unless
/// an apostrophe comes first.
pub fn spreadsheet_cell(text: &str) -> String {
    let cell = join(text.split('\n').map(printable), "\n");
    let is_number = cell.parse::<f64>().is_ok_and(f64::is_finite);
    if cell.trim_start().starts_with(['=', '+', '-', '@']) && !is_number {
        format!("'{cell}")
    } else {
        cell
    }
}

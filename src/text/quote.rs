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

/// As `shell_word`, for a line that dash must read too: it has no `$'...'`.
pub fn portable_shell_word(bytes: &[u8]) -> String {
    let mut word = String::new();
    let mut quoted = String::new();
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars().map(String::from) {
            // A line break cannot come from `printf`, since `$(...)` drops it.
            if character == "\n" || printable(&character) == character {
                quoted += &character;
            } else {
                word += &in_quotes(&std::mem::take(&mut quoted));
                word += &from_printf(character.as_bytes());
            }
        }
        if !chunk.invalid().is_empty() {
            word += &in_quotes(&std::mem::take(&mut quoted));
            word += &from_printf(chunk.invalid());
        }
    }
    word += &in_quotes(&quoted);
    if word.is_empty() { "''".into() } else { word }
}

/// Writes the words of a line for any POSIX shell. The line has no line break, so that it stays whole
/// through `head`, `grep` or `xargs`.
#[derive(Default)]
pub struct OneLine {
    has_line_break: bool,
}

impl OneLine {
    pub fn word(&mut self, bytes: &[u8]) -> String {
        match str::from_utf8(bytes) {
            Ok(text) if printable(text) == text => shell_word(text),
            _ => {
                self.has_line_break |= bytes.contains(&b'\n');
                // A line break is always between single quotes there.
                portable_shell_word(bytes).replace('\n', r#"'"$gpurun_nl"'"#)
            }
        }
    }

    /// What the shell has to run before the words.
    pub fn preamble(&self) -> &'static str {
        match self.has_line_break {
            // The dot keeps `$(...)` from dropping the line break.
            true => r"gpurun_nl=$(printf '\n.'); gpurun_nl=${gpurun_nl%.}; ",
            false => "",
        }
    }
}

/// With no empty pair of quotes, which zsh can be set to read as one quote.
fn in_quotes(text: &str) -> String {
    let pieces = text.split('\'').map(|piece| match piece {
        "" => String::new(),
        _ => format!("'{piece}'"),
    });
    join(pieces, "\\'")
}

fn from_printf(bytes: &[u8]) -> String {
    let octal = bytes.iter().map(|byte| format!("\\{byte:03o}"));
    format!("\"$(printf '{}')\"", join(octal, ""))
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

//! Where a listing goes: how wide that is, and whether it takes colour and more than ASCII.

use std::io::{self, IsTerminal};

use anstyle::{AnsiColor, Style};
use textwrap::{Options, WordSplitter};
use unicode_width::UnicodeWidthStr;

use crate::os::Environment;
use crate::os::output::stdout_takes_colour;
use crate::text::{clip, printable};

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GREEN: Style = AnsiColor::Green.on_default();
pub const YELLOW: Style = AnsiColor::Yellow.on_default();
pub const RED: Style = AnsiColor::Red.on_default();
pub const CYAN: Style = AnsiColor::Cyan.on_default();

/// Between two columns.
pub const GAP: &str = "  ";
/// The figures cannot be fitted into less.
const NARROWEST: usize = 50;

pub struct Screen {
    /// `None` where nothing is to be cut, folded or wrapped.
    pub width: Option<usize>,
    colour: bool,
    unicode: bool,
}

impl Screen {
    /// `width` is from `--width`. With `whole`, a terminal gets all that a pipe would.
    pub fn of_stdout(env: &Environment, width: Option<u16>, whole: bool) -> Self {
        let is_terminal = io::stdout().is_terminal();
        let of_terminal = (is_terminal && !whole).then(|| {
            terminal_size::terminal_size_of(io::stdout()).map_or(80, |(width, _)| width.0)
        });
        let width = width.or(of_terminal);
        let locale = env.first_of(&["LC_ALL", "LC_CTYPE", "LANG"]);
        let is_utf8 = locale.is_some_and(|name| name.to_lowercase().contains("utf"));
        Self {
            width: width.map(|width| usize::from(width).max(NARROWEST)),
            colour: stdout_takes_colour(env),
            unicode: is_utf8 && (is_terminal || width.is_some()),
        }
    }

    /// The columns that are left after `used`.
    pub fn room(&self, used: usize) -> usize {
        (self.width).map_or(usize::MAX, |width| width.saturating_sub(used))
    }

    pub fn paint(&self, style: Style, text: &str) -> String {
        if self.colour && !text.is_empty() {
            format!("{style}{text}{style:#}")
        } else {
            text.into()
        }
    }

    /// Text from outside, made printable and, on a terminal, cut to `most` columns.
    pub fn fit(&self, text: &str, most: usize) -> String {
        let text = printable(text);
        match self.width {
            Some(_) => clip(&text, most),
            None => text,
        }
    }

    /// Any use shows, and a bar is full only when little is left.
    pub fn bar(&self, used: u64, total: u64, length: usize, style: Style) -> String {
        let (full, empty) = if self.unicode {
            ("■", "·")
        } else {
            ("#", ".")
        };
        let share = (used as f64 / total.max(1) as f64).min(1.0);
        let least = usize::from(share >= 0.02).min(length);
        let filled = ((share * length as f64).round() as usize).max(least);
        self.paint(style, &full.repeat(filled)) + &self.paint(DIM, &empty.repeat(length - filled))
    }

    /// Lines of `text`, each `indent` columns in, broken only between words.
    pub fn paragraph(&self, indent: usize, style: Style, text: &str) -> Vec<String> {
        let room = self.room(indent);
        let options = Options::new(room)
            .break_words(false)
            .word_splitter(WordSplitter::NoHyphenation);
        let text = printable(text);
        let lines = textwrap::wrap(&text, options).into_iter();
        let lines = lines.map(|line| self.paint(style, &clip(&line, room)));
        lines.map(|line| " ".repeat(indent) + &line).collect()
    }
}

/// Left-aligned in `width` columns. Rust's own padding counts characters, and some take two.
pub fn pad(text: &str, width: usize) -> String {
    format!("{text}{}", " ".repeat(width.saturating_sub(text.width())))
}

pub fn widest<'a>(cells: impl IntoIterator<Item = &'a String>) -> usize {
    let widths = cells.into_iter().map(|cell| cell.width());
    widths.max().unwrap_or(0)
}

/// "40.3"
pub fn gib(mib: u64) -> String {
    format!("{:.1}", mib as f64 / 1024.0)
}

/// "512 MiB", "40.3 GiB"
pub fn size(mib: u64) -> String {
    match mib {
        ..1000 => format!("{mib} MiB"),
        _ => format!("{} GiB", gib(mib)),
    }
}

pub fn or_question_mark(value: Option<impl ToString>) -> String {
    value.map_or("?".into(), |value| value.to_string())
}

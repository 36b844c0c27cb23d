//! Small pieces of wording and alignment that every message shares.

use std::fmt::Display;
use std::time::Duration;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Text from outside, with everything that a terminal would act on written as an escape.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if is_acted_on(c) {
            shown.extend(c.escape_default())
        } else {
            shown.push(c)
        }
    }
    shown
}

pub(super) fn is_acted_on(c: char) -> bool {
    c.is_control() || reorders_text(c)
}

/// Unicode's direction marks and line separators, which can make a line read as something else.
fn reorders_text(c: char) -> bool {
    matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// At most `width` columns of `text`, ending in dots if any was left out.
pub fn clip(text: &str, width: usize) -> String {
    const DOTS: &str = "...";
    if text.chars().map(columns_taken).sum::<usize>() <= width {
        return text.into();
    }
    let mut clipped = String::new();
    let mut used = DOTS.len();
    for c in text.chars() {
        used += columns_taken(c);
        if used > width {
            break;
        }
        clipped.push(c);
    }
    clipped + DOTS
}

/// Never 0, so that a limit on columns also limits the length of text made of invisible characters.
fn columns_taken(c: char) -> usize {
    c.width().unwrap_or(1).max(1)
}

pub fn join(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    items
        .into_iter()
        .map(|item| item.to_string())
        .collect::<Vec<_>>()
        .join(separator)
}

pub fn or_unknown(value: Option<impl Display>) -> String {
    value.map_or_else(|| "unknown".into(), |value| printable(&value.to_string()))
}

/// "1 GPU", "2 GPUs".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Labels with runs of three or more consecutive numbers folded: "0-4, 6".
pub fn ranges(labels: &[impl AsRef<str>]) -> String {
    let runs = labels
        .chunk_by(|a, b| are_consecutive(a.as_ref(), b.as_ref()))
        .map(|run| match run {
            [first, _, .., last] => format!("{}-{}", first.as_ref(), last.as_ref()),
            _ => join(run.iter().map(AsRef::as_ref), ", "),
        });
    join(runs, ", ")
}

fn are_consecutive(a: &str, b: &str) -> bool {
    // The instances of one card are "2:0", "2:1" and so on.
    let [(card_a, a), (card_b, b)] = [a, b].map(|it| it.split_once(':').unwrap_or(("", it)));
    match (a.parse::<u64>(), b.parse::<u64>()) {
        (Ok(a), Ok(b)) => card_a == card_b && a.checked_add(1) == Some(b),
        _ => false,
    }
}

/// A length of time in its two largest units: "2h13m".
pub fn elapsed(time: Duration) -> String {
    match time.as_secs() {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds @ ..86400 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d{:02}h", seconds / 86400, seconds / 3600 % 24),
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Align {
    Left,
    Right,
}

/// One line a row, cells made printable and lined up. Columns past `aligns` are left-aligned.
pub fn columns(rows: &[Vec<String>], aligns: &[Align]) -> Vec<String> {
    let rows: Vec<Vec<String>> = rows
        .iter()
        .map(|row| row.iter().map(|cell| printable(cell)).collect())
        .collect();
    let widths: Vec<usize> = (0..)
        .map_while(|column| widest_cell(&rows, column))
        .collect();
    rows.iter()
        .map(|row| line_up(row, &widths, aligns))
        .collect()
}

/// `None` if no row has that column.
fn widest_cell(rows: &[Vec<String>], column: usize) -> Option<usize> {
    rows.iter()
        .filter_map(|row| row.get(column))
        .map(|cell| cell.width())
        .max()
}

/// One row of a table whose columns have these widths.
pub fn line_up(row: &[String], widths: &[usize], aligns: &[Align]) -> String {
    let mut line = String::new();
    for (column, cell) in row.iter().enumerate() {
        let padding = " ".repeat(widths[column].saturating_sub(cell.width()));
        line += &match aligns.get(column) {
            Some(Align::Right) => format!("{padding}{cell}  "),
            Some(Align::Left) | None => format!("{cell}{padding}  "),
        };
    }
    line.trim_end().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_fold_three_or_more() {
        assert_eq!(ranges(&["0", "1", "2", "3", "4", "6"]), "0-4, 6");
        assert_eq!(ranges(&["0", "1", "2:0", "2:1", "3"]), "0, 1, 2:0, 2:1, 3");
    }

    #[test]
    fn elapsed_keeps_two_units() {
        let shown = [5, 65, 7980, 90_000].map(|seconds| elapsed(Duration::from_secs(seconds)));
        assert_eq!(shown, ["5s", "1m05s", "2h13m", "1d01h"]);
    }

    #[test]
    fn wide_characters_take_two_columns() {
        assert_eq!(clip("模型模型模型", 8), "模型...");
        let rows = [
            vec!["模型".into(), "a".into()],
            vec!["x".into(), "b".into()],
        ];
        assert_eq!(columns(&rows, &[]), ["模型  a", "x     b"]);
    }
}

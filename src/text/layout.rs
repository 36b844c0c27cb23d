//! Small pieces of wording and alignment that every message shares.

use std::fmt::Display;
use std::time::Duration;

pub use unicode_truncate::Alignment as Align;
use unicode_truncate::UnicodeTruncateStr;
use unicode_width::UnicodeWidthStr;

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
    // Invisible characters take no column, so the bytes are limited too.
    const MOST_BYTES_A_COLUMN: usize = 8;
    let start = &text[..text.floor_char_boundary(width.saturating_mul(MOST_BYTES_A_COLUMN))];
    if start == text && text.width() <= width {
        return text.into();
    }
    let (kept, _) = start.unicode_truncate(width.saturating_sub(DOTS.len()));
    format!("{kept}{DOTS}")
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
        let align = aligns.get(column).copied().unwrap_or(Align::Left);
        line += &cell.unicode_pad(widths[column], align, false);
        line += "  ";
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
    fn clipping_keeps_an_accent_with_its_letter_and_limits_invisible_text() {
        let decomposed = "re\u{301}sume\u{301}";
        assert_eq!(clip(decomposed, 6), decomposed);
        assert_eq!(clip(decomposed, 5), "re\u{301}...");
        assert!(clip(&"\u{200b}".repeat(10_000), 10).len() < 100);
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

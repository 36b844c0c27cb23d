//! A line for each occupant, with what is amiss below it. The lines of all GPUs share their columns.

use std::time::Duration;

use anstyle::Style;
use unicode_width::UnicodeWidthStr;

use super::listing::Row;
use super::occupants::{Flag, Kind, Occupant};
use super::screen::{CYAN, DIM, GAP, PLAIN, RED, Screen, gib, or_question_mark, size};
use crate::select::{command_line, short_command_line};
use crate::text::{Align, elapsed, join, line_up, ranges};

/// On a terminal, a GPU shows this many of its largest occupants, and any others that are flagged.
const MOST_SHOWN: usize = 8;
/// Until then, a claim with nothing running is most likely still loading.
const STARTING_SECONDS: u64 = 60;
/// With less room than this beside the figures, a command gets a line of its own.
const LEAST_FOR_COMMAND: usize = 20;
const ALIGNS: [Align; 4] = [Align::Left, Align::Left, Align::Right, Align::Right];

pub struct OccupantLines<'a> {
    screen: &'a Screen,
    indent: usize,
    widths: [usize; 4],
}

impl<'a> OccupantLines<'a> {
    pub fn new(rows: &[Row], indent: usize, screen: &'a Screen) -> Self {
        let mut widths = [0; 4];
        for occupant in rows.iter().flat_map(|row| &row.occupants) {
            for (width, cell) in widths.iter_mut().zip(cells(occupant, screen)) {
                *width = cell.width().max(*width);
            }
        }
        Self {
            screen,
            indent,
            widths,
        }
    }

    pub fn of(&self, row: &Row) -> Vec<String> {
        let screen = self.screen;
        let mut lines = Vec::new();
        let mut left_out = 0;
        for (at, occupant) in row.occupants.iter().enumerate() {
            let mut flags = occupant.flags.iter();
            let stands_out = flags.any(|&flag| flag != Flag::Idle);
            if at >= MOST_SHOWN && screen.width.is_some() && !stands_out {
                left_out += 1;
                continue;
            }
            lines.extend(self.of_occupant(occupant));
            for &flag in &occupant.flags {
                let (style, words) = describe(flag, occupant);
                lines.extend(screen.paragraph(self.indent + 2, style, &words));
            }
        }
        if left_out > 0 {
            let words = format!("and {left_out} more; -v shows all");
            lines.extend(screen.paragraph(self.indent, DIM, &words));
        }
        lines
    }

    fn of_occupant(&self, occupant: &Occupant) -> Vec<String> {
        let screen = self.screen;
        let style = match occupant.kind {
            Kind::Resident => DIM,
            _ => PLAIN,
        };
        let figures = line_up(&cells(occupant, screen), &self.widths, &ALIGNS);
        let start = " ".repeat(self.indent) + &figures + GAP;
        let command = match screen.width {
            _ if occupant.command.is_empty() => "(not visible from here)".into(),
            Some(_) => short_command_line(&occupant.command),
            None => command_line(&occupant.command),
        };
        // What does not fit on the first line goes below it, a little further in.
        let below = " ".repeat(self.indent + 2);
        let mut lines = Vec::new();
        let mut line = start;
        if screen.room(line.width()) < command.width().min(LEAST_FOR_COMMAND) {
            lines.push(screen.paint(style, line.trim_end()));
            line = below.clone();
        }
        line += &screen.fit(&command, screen.room(line.width()));
        let tags = screen.fit(&tags(occupant), screen.room(below.len()));
        let painted = screen.paint(style, &line);
        if tags.is_empty() {
            lines.push(painted);
        } else if GAP.len() + tags.width() <= screen.room(line.width()) {
            lines.push(painted + GAP + &screen.paint(CYAN, &tags));
        } else {
            lines.extend([painted, below + &screen.paint(CYAN, &tags)]);
        }
        lines
    }
}

/// The user, the pid, the age and the memory.
fn cells(occupant: &Occupant, screen: &Screen) -> [String; 4] {
    let age = occupant.seconds.map(Duration::from_secs).map(elapsed);
    let used = occupant.used_memory_mib;
    let memory = match occupant.share_mib {
        Some(share @ ..1000) => format!("{}/{}", or_question_mark(used), size(share)),
        Some(share) => format!("{}/{}", or_question_mark(used.map(gib)), size(share)),
        None => or_question_mark(used.map(size)),
    };
    [
        screen.fit(&or_question_mark(occupant.user), 12),
        format!("pid {}", or_question_mark(occupant.pid)),
        or_question_mark(age),
        memory,
    ]
}

/// "(attached) [arm=baseline] [seed=3]"
fn tags(occupant: &Occupant) -> String {
    let mark = match occupant.kind {
        Kind::Resident => Some("(resident)"),
        _ if occupant.encloses => Some("(this job)"),
        _ if occupant.attached => Some("(attached)"),
        _ => None,
    };
    let labels = occupant.labels.iter();
    let labels = labels.map(|(key, value)| format!("[{key}={value}]"));
    join(mark.map(String::from).into_iter().chain(labels), " ")
}

fn describe(flag: Flag, occupant: &Occupant) -> (Style, String) {
    let words = match flag {
        Flag::Idle if occupant.seconds < Some(STARTING_SECONDS) => {
            return (DIM, "nothing running on this GPU yet".into());
        }
        Flag::Idle => "idle: nothing running on this GPU".into(),
        Flag::Stranger => "stranger: not part of any claim on this GPU".into(),
        Flag::Strayed => format!(
            "strayed: it claimed GPU {}, but runs here",
            ranges(&occupant.claimed_gpus)
        ),
        Flag::OverShare => {
            let used = occupant.used_memory_mib.unwrap_or(0);
            let over = used.saturating_sub(occupant.share_mib.unwrap_or(0));
            format!("over its share by {}", size(over))
        }
    };
    (RED, format!("! {words}"))
}

//! The table of a listing: a line for each GPU with its status, and its occupants below it.

use std::time::Duration;

use anstyle::Style;
use unicode_width::UnicodeWidthStr;

use super::listing::{Listing, Row};
use super::occupants::{Flag, OccupantKind, OccupantRow};
use super::screen::{
    BOLD, CYAN, DIM, GAP, GREEN, PLAIN, RED, Screen, YELLOW, gib, or_question_mark, pad, size,
    widest,
};
use crate::gpu::{Gpu, command_line, short_command_line};
use crate::select::{Audience, Obstacle, Reason, UNSEEN_HOLDER, Verdict, Withheld};
use crate::text::{Align, clip, elapsed, join, line_up, ranges};

/// With more GPUs than this, a terminal gets one line for each run of empty ones that are alike.
const MOST_UNFOLDED: usize = 16;
/// The room that the name must leave for the status.
const STATUS_WIDTH: usize = "in use, unclaimed".len();
/// From this width there is room for UUIDs and a longer bar.
const WIDE: usize = 120;
/// "GPU-" and eight digits, which `--device` takes for the whole.
const UUID_PREFIX: usize = 12;
/// On a terminal, a GPU shows this many of its largest occupants, and any others that are flagged.
const MOST_SHOWN: usize = 8;
/// Until then, a claim with nothing running is most likely still loading.
const STARTING_SECONDS: u64 = 60;
/// With less room than this beside the figures, a command gets a line of its own.
const LEAST_FOR_COMMAND: usize = 20;
const ALIGNS: [Align; 4] = [Align::Left, Align::Left, Align::Right, Align::Right];

/// The line of one GPU, or of a run of them.
struct GpuLine<'a> {
    row: &'a Row<'a>,
    id: String,
    host_index: String,
    name: String,
    uuid: String,
    /// "40.3/48.0"
    memory: String,
    load: String,
    status: StatusCell,
}

/// A width of 0 leaves the column out.
struct GpuWidths {
    id: usize,
    host_index: usize,
    name: usize,
    uuid: usize,
    bar: usize,
    memory: usize,
    load: usize,
}

pub fn lines(listing: &Listing, screen: &Screen) -> Vec<String> {
    let rows = listing.gpus.iter();
    let mut lines: Vec<GpuLine> = rows.map(|row| GpuLine::new(row, listing, screen)).collect();
    if screen.width.is_some() && lines.len() > MOST_UNFOLDED {
        lines = fold(lines);
    }
    let widths = GpuWidths::of(&lines, screen);
    // Under the name, unless long ids would take the room.
    let indent = widths.id.min(4) + GAP.len();
    let occupants = OccupantLines::new(&listing.gpus, indent, screen);
    let mut text = vec![screen.paint(BOLD, &widths.header())];
    let mut above = None;
    for line in &lines {
        let start = line.figures(&widths, screen);
        let status = &line.status;
        let headline = screen.paint(status.style, status.headline);
        let room = screen.room(widths.before_status() + status.headline.len());
        let detail = screen.fit(&status.detail, usize::MAX);
        if detail.width() <= room {
            text.push(start + &headline + &screen.paint(status.style, &detail));
        } else if above == Some(status) {
            text.push(start + &headline + &screen.paint(status.style, same_as_above(room)));
        } else {
            text.push(start + &headline);
            let detail = detail.trim_start_matches([':', ';', ',', ' ']);
            text.extend(screen.paragraph(indent, status.style, detail));
        }
        text.extend(occupants.of(line.row));
        above = Some(status);
    }
    text
}

fn same_as_above(room: usize) -> &'static str {
    const WORDS: &str = " as above";
    if WORDS.len() <= room { WORDS } else { "" }
}

impl<'a> GpuLine<'a> {
    fn new(row: &'a Row, listing: &Listing, screen: &Screen) -> Self {
        let gpu = row.gpu;
        let mut name = or_question_mark(gpu.name.as_ref());
        let mut uuid = or_question_mark(gpu.uuid.as_ref());
        if screen.width.is_some() {
            name = without_brand(&name).into();
            uuid = uuid.chars().take(UUID_PREFIX).collect();
        }
        let (used, total) = memory_of(gpu);
        let [used, total] = [used, total].map(|mib| or_question_mark(mib.map(gib)));
        Self {
            row,
            id: gpu.label(),
            host_index: or_question_mark(gpu.physical_index),
            name: screen.fit(&name, 60),
            uuid: screen.fit(&uuid, UUID_PREFIX),
            memory: format!("{used}/{total}"),
            load: (gpu.utilization).map_or("-".into(), |percent| format!("{percent}%")),
            status: StatusCell::of(row, listing),
        }
    }

    fn is_empty_like(&self, other: &Self) -> bool {
        self.row.occupants.is_empty()
            && other.row.occupants.is_empty()
            && (&self.name, &self.memory, &self.load, &self.status)
                == (&other.name, &other.memory, &other.load, &other.status)
    }

    /// All that comes before the status.
    fn figures(&self, widths: &GpuWidths, screen: &Screen) -> String {
        let style = if self.status.style == DIM { DIM } else { PLAIN };
        let bar = match memory_of(self.row.gpu) {
            (Some(used), Some(total)) => screen.bar(used, total, widths.bar, self.status.style),
            _ => " ".repeat(widths.bar),
        };
        let id = format!("{:>1$}{GAP}", self.id, widths.id);
        let names = widths.names(&self.host_index, &self.name, &self.uuid);
        let figures = format!(
            " {:>memory$}{GAP}{:>load$}{GAP}",
            self.memory,
            self.load,
            memory = widths.memory,
            load = widths.load,
        );
        screen.paint(style.bold(), &id)
            + &screen.paint(style, &names)
            + &bar
            + &screen.paint(style, &figures)
    }
}

fn without_brand(name: &str) -> &str {
    let brands = ["NVIDIA ", "AMD ", "GeForce "];
    (brands.iter()).fold(name, |name, brand| name.trim_start_matches(brand))
}

/// What is used, and the total. With unified memory both are the host's.
fn memory_of(gpu: &Gpu) -> (Option<u64>, Option<u64>) {
    let capacity = gpu.capacity_mib();
    if gpu.host_memory.is_none() {
        return (gpu.used_memory_mib, gpu.total_memory_mib.or(capacity));
    }
    let amounts = capacity.zip(gpu.available_mib());
    let used = amounts.map(|(capacity, available)| capacity.saturating_sub(available));
    (used, capacity)
}

fn fold(lines: Vec<GpuLine>) -> Vec<GpuLine> {
    let mut folded: Vec<GpuLine> = Vec::new();
    for line in lines {
        match folded.last_mut() {
            Some(run) if run.is_empty_like(&line) => {
                let first = run.row.gpu;
                run.id = format!("{}-{}", first.label(), line.id);
                if first.physical_index != line.row.gpu.physical_index {
                    let start = or_question_mark(first.physical_index);
                    run.host_index = format!("{start}-{}", line.host_index);
                }
                run.uuid.clear();
            }
            _ => folded.push(line),
        }
    }
    folded
}

impl GpuWidths {
    fn of(lines: &[GpuLine], screen: &Screen) -> Self {
        let column = |title: &str, cell: for<'l> fn(&'l GpuLine) -> &'l String| {
            widest(lines.iter().map(cell)).max(title.len())
        };
        let mut widths = Self {
            id: column("GPU", |line| &line.id),
            host_index: column("HOST", |line| &line.host_index),
            name: column("NAME", |line| &line.name),
            uuid: column("UUID", |line| &line.uuid),
            bar: 20,
            memory: column("USED GiB", |line| &line.memory),
            load: column("LOAD", |line| &line.load),
        };
        let mut gpus = lines.iter().map(|line| line.row.gpu);
        if gpus.all(|gpu| gpu.physical_index == Some(gpu.driver_index)) {
            widths.host_index = 0;
        }
        if screen.room(0) < WIDE {
            widths.uuid = 0;
            widths.bar = 10;
        }
        // The bar gives way first, by half, and then the name.
        widths.bar -= widths.excess(screen).min(widths.bar / 2);
        widths.name -= widths.excess(screen).min(widths.name - "NAME".len());
        widths
    }

    fn excess(&self, screen: &Screen) -> usize {
        (self.before_status() + STATUS_WIDTH).saturating_sub(screen.room(0))
    }

    fn before_status(&self) -> usize {
        self.header().len() - "STATUS".len()
    }

    /// The columns between the id and the bar.
    fn names(&self, host_index: &str, name: &str, uuid: &str) -> String {
        let mut text = String::new();
        if self.host_index > 0 {
            text += &format!("{host_index:>0$}{GAP}", self.host_index);
        }
        let name = if name.width() > self.name {
            &clip(name, self.name)
        } else {
            name
        };
        text += &(pad(name, self.name) + GAP);
        if self.uuid > 0 {
            text += &(pad(uuid, self.uuid) + GAP);
        }
        text
    }

    fn header(&self) -> String {
        format!(
            "{:>id$}{GAP}{}{:bar$.bar$} {:>memory$}{GAP}{:>load$}{GAP}STATUS",
            "GPU",
            self.names("HOST", "NAME", "UUID"),
            if self.bar < 6 { "MEM" } else { "MEMORY" },
            "USED GiB",
            "LOAD",
            id = self.id,
            bar = self.bar,
            memory = self.memory,
            load = self.load,
        )
    }
}

/// A status for people: a word or two that always fit on the GPU's line, and the rest.
#[derive(PartialEq)]
struct StatusCell {
    headline: &'static str,
    style: Style,
    /// What follows the headline, with its punctuation: ": fan is broken".
    detail: String,
}

impl StatusCell {
    fn of(row: &Row, listing: &Listing) -> Self {
        let reason = row.reason.as_deref().unwrap_or_default();
        let mut cell = match row.verdict {
            Some(Verdict::Busy(Obstacle::Withheld(withheld)))
            | Some(Verdict::Excluded(Reason::Withheld(withheld))) => {
                return Self::of_withheld(withheld);
            }
            Some(Verdict::Free(free)) => Self::of_free(row, free.room),
            Some(Verdict::Busy(obstacle)) => Self::of_busy(obstacle, row, listing.now),
            Some(Verdict::Excluded(Reason::Violates(_))) if row.gpu.is_broken() => {
                Self::new("broken", RED, format!(": {reason}"))
            }
            Some(Verdict::Excluded(Reason::OutsideMask(_) | Reason::NotGranted))
                if listing.is_inside_a_job =>
            {
                Self::new("not this job's", DIM, "")
            }
            Some(Verdict::Excluded(_)) => Self::new("excluded", DIM, format!(": {reason}")),
            // The cause is given once, below the table.
            None => Self::new("excluded", DIM, ""),
        };
        if let Some(withheld) = &row.withheld {
            cell.detail += &format!("; {}", withheld.describe(Audience::BRIEF));
        }
        cell
    }

    fn new(headline: &'static str, style: Style, detail: impl Into<String>) -> Self {
        Self {
            headline,
            style,
            detail: detail.into(),
        }
    }

    fn of_withheld(withheld: &Withheld) -> Self {
        if withheld.is_in_doubt {
            return Self::new(
                "excluded",
                RED,
                format!(": {}", withheld.describe(Audience::BRIEF)),
            );
        }
        Self::new("withheld", RED, withheld.terms())
    }

    /// A GPU can be free for this launch with others on it, and "free" would then mislead.
    fn of_free(row: &Row, room: Option<u64>) -> Self {
        let mut occupants = row.occupants.iter();
        let mut cell = if occupants.clone().any(|occupant| occupant.encloses) {
            Self::new("this job's", GREEN, "")
        } else if occupants.all(|occupant| occupant.kind == OccupantKind::Resident) {
            Self::new("free", GREEN, "")
        } else {
            let room = room.map(|mib| format!(": room for {}", size(mib)));
            Self::new("can share", GREEN, room.unwrap_or_default())
        };
        if let Some(doubts) = &row.reason {
            cell.detail += &format!(", but has {doubts}");
        }
        cell
    }

    /// Claims and processes have lines of their own, so their names are not repeated.
    fn of_busy(obstacle: &Obstacle, row: &Row, now: u64) -> Self {
        let (headline, detail) = match obstacle {
            _ if obstacle.is_unseen_claim() => ("claimed", format!(" by {UNSEEN_HOLDER}")),
            Obstacle::Claimed(_) => ("claimed", String::new()),
            Obstacle::Processes(_) if row.claims.is_empty() => ("in use", ", unclaimed".into()),
            Obstacle::Processes(_) => ("in use", String::new()),
            Obstacle::Hidden(_) => ("in use", " by no process visible from here".into()),
            Obstacle::Exclusive(inner) => {
                let inner = Self::of_busy(inner, row, now);
                (inner.headline, inner.detail + ", in exclusive mode")
            }
            Obstacle::Queued(waiter) => ("held", format!(" for {}", waiter.describe(Some(now)))),
            Obstacle::NoRoom { .. } => (
                "no room",
                format!(": {}", obstacle.describe(None, Audience::BRIEF)),
            ),
            Obstacle::Withheld(withheld) => return Self::of_withheld(withheld),
        };
        Self::new(headline, YELLOW, detail)
    }
}

/// A line for each occupant, with what is amiss below it. The lines of all GPUs share their columns.
struct OccupantLines<'a> {
    screen: &'a Screen,
    indent: usize,
    widths: [usize; 4],
}

impl<'a> OccupantLines<'a> {
    fn new(rows: &[Row], indent: usize, screen: &'a Screen) -> Self {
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

    fn of(&self, row: &Row) -> Vec<String> {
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

    fn of_occupant(&self, occupant: &OccupantRow) -> Vec<String> {
        let screen = self.screen;
        let style = match occupant.kind {
            OccupantKind::Resident => DIM,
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
fn cells(occupant: &OccupantRow, screen: &Screen) -> [String; 4] {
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
fn tags(occupant: &OccupantRow) -> String {
    let mark = match occupant.kind {
        OccupantKind::Resident => Some("(resident)"),
        _ if occupant.encloses => Some("(this job)"),
        _ if occupant.attached => Some("(attached)"),
        _ => None,
    };
    let labels = occupant.labels.iter();
    let labels = labels.map(|(key, value)| format!("[{key}={value}]"));
    join(mark.map(String::from).into_iter().chain(labels), " ")
}

fn describe(flag: Flag, occupant: &OccupantRow) -> (Style, String) {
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

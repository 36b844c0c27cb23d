//! A line for each GPU, with its occupants below it.

use unicode_width::UnicodeWidthStr;

use super::listing::{Listing, Row};
use super::occupant_lines::OccupantLines;
use super::screen::{BOLD, DIM, GAP, PLAIN, Screen, gib, or_question_mark, pad, widest};
use super::standing::Words;
use crate::gpu::Gpu;
use crate::text::clip;

/// With more GPUs than this, a terminal gets one line for each run of empty ones that are alike.
const MOST_UNFOLDED: usize = 16;
/// The room that the name must leave for the status.
const STATUS_WIDTH: usize = "in use, unclaimed".len();
/// From this width there is room for UUIDs and a longer bar.
const WIDE: usize = 120;
/// "GPU-" and eight digits, which `--device` takes for the whole.
const UUID_PREFIX: usize = 12;

/// The line of one GPU, or of a run of them.
struct Line<'a> {
    row: &'a Row<'a>,
    id: String,
    host_index: String,
    name: String,
    uuid: String,
    /// "40.3/48.0"
    memory: String,
    load: String,
    words: Words,
}

/// A width of 0 leaves the column out.
struct Widths {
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
    let mut lines: Vec<Line> = rows.map(|row| Line::new(row, listing, screen)).collect();
    if screen.width.is_some() && lines.len() > MOST_UNFOLDED {
        lines = fold(lines);
    }
    let widths = Widths::of(&lines, screen);
    // Under the name, unless long ids would take the room.
    let indent = widths.id.min(4) + GAP.len();
    let occupants = OccupantLines::new(&listing.gpus, indent, screen);
    let mut text = vec![screen.paint(BOLD, &widths.header())];
    let mut above = None;
    for line in &lines {
        let start = line.figures(&widths, screen);
        let words = &line.words;
        let headline = screen.paint(words.style, words.headline);
        let room = screen.room(widths.before_status() + words.headline.len());
        let detail = screen.fit(&words.detail, usize::MAX);
        if detail.width() <= room {
            text.push(start + &headline + &screen.paint(words.style, &detail));
        } else if above == Some(words) {
            text.push(start + &headline + &screen.paint(words.style, same_as_above(room)));
        } else {
            text.push(start + &headline);
            let detail = detail.trim_start_matches([':', ';', ',', ' ']);
            text.extend(screen.paragraph(indent, words.style, detail));
        }
        text.extend(occupants.of(line.row));
        above = Some(words);
    }
    text
}

fn same_as_above(room: usize) -> &'static str {
    const WORDS: &str = " as above";
    if WORDS.len() <= room { WORDS } else { "" }
}

impl<'a> Line<'a> {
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
            words: Words::of(row, listing),
        }
    }

    fn is_empty_like(&self, other: &Self) -> bool {
        self.row.occupants.is_empty()
            && other.row.occupants.is_empty()
            && (&self.name, &self.memory, &self.load, &self.words)
                == (&other.name, &other.memory, &other.load, &other.words)
    }

    /// All that comes before the status.
    fn figures(&self, widths: &Widths, screen: &Screen) -> String {
        let style = if self.words.style == DIM { DIM } else { PLAIN };
        let bar = match memory_of(self.row.gpu) {
            (Some(used), Some(total)) => screen.bar(used, total, widths.bar, self.words.style),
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

fn fold(lines: Vec<Line>) -> Vec<Line> {
    let mut folded: Vec<Line> = Vec::new();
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

impl Widths {
    fn of(lines: &[Line], screen: &Screen) -> Self {
        let column = |title: &str, cell: for<'l> fn(&'l Line) -> &'l String| {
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

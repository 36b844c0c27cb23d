//! A listing, for a person to read: the GPUs, the queue, and a summary.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use super::listing::{Holder, Listing};
use super::occupants::OccupantKind;
use super::screen::{BOLD, DIM, PLAIN, RED, Screen};
use super::table;
use crate::gpu::Driver;
use crate::select::Verdict;
use crate::text::{clip, counted, elapsed, join, or_unknown, ranges};

const MOST_PROGRAMS: usize = 3;

/// `quiet` leaves out the summary, and `verbose` gives each waiter that has labels a line.
pub fn render(listing: &Listing, screen: &Screen, quiet: bool, verbose: bool) -> String {
    let error = listing.error.as_ref();
    if listing.gpus.is_empty() {
        let words = match error.filter(|_| listing.has_gpu_without_driver()) {
            Some(error) => format!("No GPU can be listed: {}.", error.message),
            None => "No GPU is visible here. To see a made-up machine: gpurun list --simulate lab"
                .into(),
        };
        return screen.paragraph(0, PLAIN, &words).join("\n") + "\n";
    }
    let mut sections = vec![table::lines(listing, screen)];
    if !listing.queue.is_empty() {
        sections.push(queue_lines(listing, screen, verbose));
    }
    if let Some(error) = error.filter(|_| listing.is_refused) {
        let words = format!("A launch would be refused: {}", error.message);
        sections.push(screen.paragraph(0, RED, &words));
    }
    if !quiet {
        let mut summary = screen.paragraph(0, PLAIN, &usage(listing));
        summary.extend(screen.paragraph(0, DIM, &setup(listing)));
        sections.push(summary);
    }
    join(sections.iter().map(|lines| lines.join("\n")), "\n\n") + "\n"
}

/// "3 of 8 GPUs available; ana is on 4, ben on 1"
fn usage(listing: &Listing) -> String {
    let mut gpus_by_user: BTreeMap<&str, usize> = BTreeMap::new();
    for row in &listing.gpus {
        let occupants = row.occupants.iter();
        let jobs = occupants.filter(|occupant| occupant.kind != OccupantKind::Resident);
        let users: BTreeSet<&str> = jobs.filter_map(|occupant| occupant.user).collect();
        for user in users {
            *gpus_by_user.entry(user).or_default() += 1;
        }
    }
    let mut users = Vec::from_iter(gpus_by_user);
    users.sort_by_key(|&(_, count)| Reverse(count));
    let free = listing
        .gpus
        .iter()
        .filter(|row| matches!(row.verdict, Some(Verdict::Free(_))));
    let all = counted(listing.gpus.len(), "GPU");
    let available = format!("{} of {all} available", free.count());
    if users.is_empty() {
        return available;
    }
    let each = users
        .iter()
        .map(|(user, count)| format!("{user} on {count}"));
    format!("{available}; {}", join(each, ", "))
}

fn setup(listing: &Listing) -> String {
    let drivers = listing.drivers.iter().map(describe_driver);
    join(
        drivers.chain([format!("profile {}", listing.profile)]),
        "; ",
    )
}

fn describe_driver(driver: &Driver) -> String {
    if let Some(fault) = &driver.fault {
        return fault.cause.clone();
    }
    let mut text = format!(
        "{} driver {}",
        driver.vendor,
        or_unknown(driver.version.as_ref())
    );
    for (runtime, version) in [
        ("CUDA", &driver.cuda_version),
        ("ROCm", &driver.rocm_version),
    ] {
        if let Some(version) = version {
            text += &format!(", {runtime} {version}");
        }
    }
    text
}

struct WaiterGroup<'a> {
    /// That of the user's first waiter, from 1.
    place: usize,
    waiters: Vec<&'a Holder<'a>>,
}

/// The waiters, grouped by user.
fn queue_lines(listing: &Listing, screen: &Screen, verbose: bool) -> Vec<String> {
    let title = format!("Waiting: {}", listing.queue.len());
    let mut lines = vec![screen.paint(BOLD, &title)];
    for group in groups(&listing.queue) {
        lines.extend(screen.paragraph(2, PLAIN, &group.summary(listing, screen)));
        lines.extend(screen.paragraph(4, PLAIN, &group.pids(screen.room(4))));
        let labelled = group.waiters.iter().filter(|it| !it.labels.is_empty());
        for waiter in labelled.filter(|_| verbose) {
            let labels = waiter
                .labels
                .iter()
                .map(|(key, value)| format!("{key}={value}"));
            let line = format!("pid {}: {}", waiter.pid, join(labels, " "));
            lines.extend(screen.paragraph(6, PLAIN, &line));
        }
    }
    lines
}

/// In the order of each user's next turn. Stopped waiters are groups of their own.
fn groups<'a>(queue: &'a [Holder]) -> Vec<WaiterGroup<'a>> {
    let mut by_user: HashMap<(&str, bool), WaiterGroup> = HashMap::new();
    for (place, waiter) in (1..).zip(queue) {
        let group = by_user
            .entry((&waiter.user, waiter.stopped))
            .or_insert(WaiterGroup {
                place,
                waiters: Vec::new(),
            });
        group.waiters.push(waiter);
    }
    let mut groups: Vec<WaiterGroup> = by_user.into_values().collect();
    groups.sort_by_key(|group| group.place);
    groups
}

impl WaiterGroup<'_> {
    /// "ana: 24 runs of python, from place 1 for GPU 0-7; waited up to 2h13m"
    fn summary(&self, listing: &Listing, screen: &Screen) -> String {
        let waiters = self.waiters.iter();
        let wanted: BTreeSet<&String> = waiters.clone().flat_map(|waiter| &waiter.gpus).collect();
        let mut gpus: Vec<String> = listing.gpus.iter().map(|row| row.gpu.label()).collect();
        gpus.retain(|label| wanted.contains(label));
        gpus.dedup();
        let gpus = match &gpus[..] {
            [] => "GPUs not seen from here".into(),
            _ => format!("GPU {}", screen.fit(&ranges(&gpus), screen.room(0) / 3)),
        };
        let longest = waiters.map(|waiter| waiter.seconds).max().unwrap_or(0);
        let longest = elapsed(Duration::from_secs(longest));
        let (user, programs) = (&self.waiters[0].user, self.programs(screen));
        match (self.waiters.len(), self.place) {
            (count, _) if self.waiters[0].stopped => format!(
                "{user}: {} of {programs} stopped, and passed over until resumed",
                counted(count, "run")
            ),
            (1, place) => {
                format!("{user}: {programs}, at place {place} for {gpus}; waited {longest}")
            }
            (count, place) => format!(
                "{user}: {count} runs of {programs}, from place {place} for {gpus}; waited up to {longest}"
            ),
        }
    }

    fn programs(&self, screen: &Screen) -> String {
        let waiters = self.waiters.iter();
        let names: BTreeSet<&String> = waiters.map(|waiter| &waiter.command).collect();
        if screen.width.is_some() && names.len() > MOST_PROGRAMS {
            return format!("{} programs", names.len());
        }
        join(names, ", ")
    }

    /// As many as fit in `room` columns, parted by spaces for `kill`.
    fn pids(&self, room: usize) -> String {
        let current = self.waiters.iter().filter(|waiter| waiter.pid_is_current);
        let pids: Vec<u32> = current.map(|waiter| waiter.pid).collect();
        // Here such a waiter's number would be some other process's.
        let elsewhere = match self.waiters.len() - pids.len() {
            0 => String::new(),
            count if pids.is_empty() => format!(" unknown ({count} in another container)"),
            count => format!(" (and {count} in another container)"),
        };
        let noun = if self.waiters.len() == 1 {
            "pid"
        } else {
            "pids"
        };
        let mut line = format!("{noun} {}", join(&pids, " "));
        let room = room.saturating_sub(elsewhere.len());
        if line.len() > room {
            let ending_length = format!(" and {} more; -v shows all", pids.len()).len();
            let cut = clip(&line, room.saturating_sub(ending_length));
            let whole_words = cut.rsplit_once(' ').map_or(noun, |(start, _)| start);
            let left_out = pids.len() - whole_words.matches(' ').count();
            line = format!("{whole_words} and {left_out} more; -v shows all");
        }
        line.trim_end().to_owned() + &elsewhere
    }
}

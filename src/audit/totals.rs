//! What runs add up to, in figures and in words: a paper's compute statement.

use std::collections::BTreeMap;

use serde::Serialize;

use super::study::{End, Entry, GrantedGpu, Run};
use crate::gpu::PlainName;
use crate::report::RunState;
use crate::text::{Align, columns, counted, or_unknown};

const JOULES_IN_A_KWH: f64 = 3.6e6;

#[derive(Debug, Default, Serialize)]
pub struct Totals {
    /// Those whose command started.
    pub runs: usize,
    pub failed: usize,
    /// Runs whose end is unknown.
    pub unknown: usize,
    /// Null if no run has the figure.
    pub gpu_hours: Option<f64>,
    pub energy_kwh: Option<f64>,
    /// Refusals, failed execs and dry runs, which are not among `runs`.
    pub not_started: usize,
    pub simulated: usize,
    /// Runs that the sums have only as far as they were seen.
    pub still_running: usize,
    /// Runs that the sums leave out, in whole or in part.
    pub without_hours: usize,
    pub without_energy: usize,
    pub gpu_hours_by_model: BTreeMap<String, f64>,
}

/// The time for which one launch had one GPU.
struct Stay<'a> {
    card: &'a GrantedGpu,
    start: f64,
    seconds: f64,
}

impl Totals {
    pub fn of<'a>(runs: impl IntoIterator<Item = &'a Run<'a>>) -> Self {
        let runs: Vec<&Run> = runs.into_iter().collect();
        let leaders = leaders(&runs);
        let mut totals = Self::default();
        // By family and GPU. Launches are of one family if they are ranks of a job, or nested.
        let mut stays: BTreeMap<(&str, u64), Vec<Stay>> = BTreeMap::new();
        for run in runs {
            totals.count(run);
            for entry in &run.reports {
                let Some(progress) = &entry.progress else {
                    continue;
                };
                // A run with no GPU is known to have taken no GPU-hours.
                totals.gpu_hours.get_or_insert(0.0);
                for card in &entry.cards {
                    let stay = Stay {
                        card,
                        start: entry.start().unwrap_or_default(),
                        seconds: progress.seconds,
                    };
                    let key = (family(run, entry, &leaders), card.identity);
                    stays.entry(key).or_default().push(stay);
                }
            }
        }
        for on_one_gpu in stays.into_values() {
            totals.add_without_overlap(on_one_gpu);
        }
        totals.round();
        totals
    }

    fn count(&mut self, run: &Run) {
        match run.end() {
            End::NotStarted => return self.not_started += 1,
            End::Finished => {}
            End::Unknown => self.unknown += 1,
            End::Failed => self.failed += 1,
        }
        self.runs += 1;
        self.simulated += usize::from(run.first().simulated);
        let mut watched = run.reports.iter().flat_map(|entry| &entry.progress);
        self.still_running += usize::from(watched.any(|it| it.state == RunState::Running));
        self.without_hours += usize::from(run.reports.iter().any(|entry| entry.progress.is_none()));
        self.without_energy += usize::from(run.cards().any(|card| card.energy_joules.is_none()));
    }

    fn add_without_overlap(&mut self, mut stays: Vec<Stay>) {
        // Of two that start together the longer goes first, so that it covers the other.
        stays.sort_by(|a, b| (a.start.total_cmp(&b.start)).then(b.seconds.total_cmp(&a.seconds)));
        let mut timed = Covered::default();
        let mut metered = Covered::default();
        for stay in &stays {
            let hours = stay.seconds * timed.new_share(stay) / 3600.0;
            *self.gpu_hours.get_or_insert(0.0) += hours;
            *self.hours_of_model(stay.card) += hours;
            if let Some(joules) = stay.card.energy_joules {
                let new_joules = joules as f64 * metered.new_share(stay);
                *self.energy_kwh.get_or_insert(0.0) += new_joules / JOULES_IN_A_KWH;
            }
        }
    }

    /// The sum for a card's model, under the first spelling of its name that was met.
    fn hours_of_model(&mut self, card: &GrantedGpu) -> &mut f64 {
        let mut name = or_unknown(card.name.as_ref());
        if !self.gpu_hours_by_model.is_empty() && !self.gpu_hours_by_model.contains_key(&name) {
            let plain = PlainName::of(&name).words;
            let mut met = self.gpu_hours_by_model.keys();
            let spelling = met.find(|other| PlainName::of(other).words == plain);
            name = spelling.cloned().unwrap_or(name);
        }
        self.gpu_hours_by_model.entry(name).or_default()
    }

    /// Drops the digits that only the arithmetic put there.
    fn round(&mut self) {
        let sums = self.gpu_hours.iter_mut().chain(&mut self.energy_kwh);
        for sum in sums.chain(self.gpu_hours_by_model.values_mut()) {
            *sum = (*sum * 1e9).round() / 1e9;
        }
    }
}

/// A name that the ranks of a job share, and a launch shares with those nested in it.
fn family<'a>(run: &Run<'a>, entry: &'a Entry, leaders: &BTreeMap<&str, &'a str>) -> &'a str {
    let outermost = run.outermost(entry);
    let leader = leaders.get(outermost.path.as_str()).copied();
    let missing_parent = outermost.parent_run_id.as_deref();
    missing_parent.or(leader).unwrap_or(&outermost.path)
}

/// The path of its job's first report, by the path of each other rank's.
fn leaders<'a>(runs: &[&Run<'a>]) -> BTreeMap<&'a str, &'a str> {
    let mut leaders = BTreeMap::new();
    for run in runs {
        for entry in &run.reports[1..] {
            leaders.insert(entry.path.as_str(), run.first().path.as_str());
        }
    }
    leaders
}

/// How far the stays on one GPU have been counted.
#[derive(Default)]
struct Covered {
    until: f64,
}

impl Covered {
    /// The share of `stay`, from 0 to 1, that no earlier one covered. Stays come in order of their starts.
    fn new_share(&mut self, stay: &Stay) -> f64 {
        let overlap = self.until - stay.start;
        self.until = self.until.max(stay.start + stay.seconds);
        if overlap <= 0.0 {
            1.0
        } else {
            (1.0 - overlap / stay.seconds).max(0.0)
        }
    }
}

/// The totals in words, a line at a time.
pub fn statement(totals: &Totals) -> Vec<String> {
    let mut lines = vec![endings(totals)];
    if totals.simulated > 0 {
        let runs = counted(totals.simulated, "run");
        lines.push(format!("{runs} had SIMULATED GPUs."));
    }
    if totals.runs > 0 {
        lines.push(sum("GPU-hours", totals.gpu_hours, totals.without_hours));
        lines.extend(hours_by_model(totals));
        lines.push(sum(
            "Energy in kWh",
            totals.energy_kwh,
            totals.without_energy,
        ));
    }
    if totals.still_running > 0 {
        let runs = counted(totals.still_running, "run");
        lines.push(format!(
            "The sums have {runs} with no recorded end, only as far as seen."
        ));
    }
    if totals.without_hours > 0 {
        lines.push("Only a launch with --watch records its end, time and energy.".into());
    }
    lines
}

/// "12 runs: 8 finished, 3 failed, 1 unknown; 2 more never started."
fn endings(totals: &Totals) -> String {
    let Totals {
        runs,
        failed,
        unknown,
        ..
    } = *totals;
    let finished = runs - failed - unknown;
    let runs = counted(runs, "run");
    let mut line = format!("{runs}: {finished} finished, {failed} failed, {unknown} unknown");
    if totals.not_started > 0 {
        line += &format!("; {} more never started", totals.not_started);
    }
    line + "."
}

/// `left_out` is the number of runs that lack the figure.
fn sum(name: &str, value: Option<f64>, left_out: usize) -> String {
    match value.map(figure) {
        None => format!("{name}: unknown"),
        Some(value) if left_out == 0 => format!("{name}: {value}"),
        Some(value) => format!(
            "{name}: {value}, and unknown for {}",
            counted(left_out, "run")
        ),
    }
}

fn hours_by_model(totals: &Totals) -> Vec<String> {
    let models = totals.gpu_hours_by_model.iter();
    let rows: Vec<_> = models
        .map(|(model, &hours)| vec![String::new(), figure(hours), model.clone()])
        .collect();
    columns(&rows, &[Align::Left, Align::Right])
}

/// With two decimals, or as many as it takes for a short run not to read as nothing.
pub fn figure(value: f64) -> String {
    if value > 0.0 && value < 0.01 {
        // Not by `log10`, for whose sake every launch would load libm.
        let sizes = std::iter::successors(Some(value), |size| Some(size * 10.0));
        let decimals = 1 + sizes.take_while(|&size| size < 1.0).count();
        format!("{value:.decimals$}")
    } else {
        format!("{value:.2}")
    }
}

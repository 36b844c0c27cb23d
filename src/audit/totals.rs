//! What runs add up to, in figures and in words: a paper's compute statement.

use std::collections::BTreeMap;

use serde::Serialize;

use super::study::{End, Ending, GrantedGpu, Run};
use crate::gpu::PlainName;
use crate::report::RunState;
use crate::text::{Align, columns, counted, join, or_unknown, printable};

const JOULES_IN_A_KWH: f64 = 3.6e6;

#[derive(Debug, Default, Serialize)]
pub struct Totals {
    /// Those whose command started.
    pub runs: usize,
    pub failed: usize,
    /// Runs whose end is unknown.
    pub unknown: usize,
    /// Runs whose process is alive on this host.
    pub running: usize,
    /// Null if no run has the figure.
    pub gpu_hours: Option<f64>,
    pub energy_kwh: Option<f64>,
    /// Refusals, failed execs and dry runs, which are not among `runs`.
    pub not_started: usize,
    /// They are among `runs`, and in no sum.
    pub simulated: usize,
    /// Runs that the sums have only as far as they were seen.
    pub still_running: usize,
    /// Runs that the sums leave out, in whole or in part.
    pub without_hours: usize,
    pub without_energy: usize,
    pub gpu_hours_by_model: BTreeMap<String, f64>,
    #[serde(skip)]
    has_unwatched_run: bool,
}

/// The time for which one launch had one GPU.
struct Stay<'a> {
    gpu: &'a GrantedGpu,
    start: f64,
    seconds: f64,
}

impl Totals {
    pub fn of<'a>(runs: impl IntoIterator<Item = &'a Run<'a>>) -> Self {
        let mut totals = Self::default();
        let mut stays = Vec::new();
        for run in runs {
            totals.count(run);
            if run.is_simulated() {
                totals.simulated += usize::from(run.first().has_started());
            } else if run.first().has_started() {
                totals.collect_stays(run, &mut stays);
            }
        }
        totals.add_without_overlap(stays);
        totals.round();
        totals
    }

    fn count(&mut self, run: &Run) {
        match run.end() {
            End::NotStarted => return self.not_started += 1,
            End::Ok => {}
            End::Unknown => self.unknown += 1,
            End::Running => self.running += 1,
            End::Failed => self.failed += 1,
        }
        self.runs += 1;
    }

    /// Adds the run's stays to `stays`, and counts the run if they are not all of it.
    fn collect_stays<'a>(&mut self, run: &Run<'a>, stays: &mut Vec<Stay<'a>>) {
        // A rank that is known never to have started took nothing.
        let size = run.membership().and_then(|rank| rank.size);
        let mut lacks_time = size.is_some_and(|size| run.all_reports().count() < size as usize);
        let mut is_open = false;
        for entry in &run.reports {
            let Some((start, progress)) = entry.start().zip(entry.progress.as_ref()) else {
                self.has_unwatched_run |=
                    matches!(entry.ending, Ending::NotWatched | Ending::OnlySixFields);
                lacks_time = true;
                continue;
            };
            lacks_time |= progress.left_work;
            is_open |= progress.state == RunState::Running;
            // A run with no GPU is known to have taken no GPU-hours.
            self.gpu_hours.get_or_insert(0.0);
            let seconds = progress.seconds;
            stays.extend(entry.cards.iter().map(|gpu| Stay {
                gpu,
                start,
                seconds,
            }));
        }
        let lacks_energy = lacks_time || run.cards().any(|gpu| gpu.energy_joules.is_none());
        self.still_running += usize::from(is_open);
        self.without_hours += usize::from(lacks_time);
        self.without_energy += usize::from(lacks_energy);
    }

    /// Each moment of a GPU counts once, and so does each moment of a card's meter. Where a stay is
    /// only partly new, its energy is taken to have been spread evenly.
    fn add_without_overlap(&mut self, mut stays: Vec<Stay>) {
        // Of two that start together the longer goes first, so that it covers the other.
        stays.sort_by(|a, b| (a.start.total_cmp(&b.start)).then(b.seconds.total_cmp(&a.seconds)));
        let mut timed: BTreeMap<u64, Covered> = BTreeMap::new();
        let mut metered: BTreeMap<u64, Covered> = BTreeMap::new();
        for stay in &stays {
            let share = timed.entry(stay.gpu.identity).or_default().new_share(stay);
            let hours = stay.seconds * share / 3600.0;
            *self.gpu_hours.get_or_insert(0.0) += hours;
            *self.hours_of_model(stay.gpu) += hours;
            if let Some(joules) = stay.gpu.energy_joules {
                let share = metered.entry(stay.gpu.card).or_default().new_share(stay);
                *self.energy_kwh.get_or_insert(0.0) += joules as f64 * share / JOULES_IN_A_KWH;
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

/// How far the stays on one GPU or card have been counted.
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
        lines.push(format!("{runs} had SIMULATED GPUs, which are in no sum."));
    }
    if totals.runs > totals.simulated {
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
    if totals.has_unwatched_run {
        lines.push("Only a launch with --watch records its end, time and energy.".into());
    }
    lines
}

/// A sentence for a paper. `None` if no run's time on a GPU is known.
pub fn sentence(totals: &Totals) -> Option<String> {
    let hours = totals
        .gpu_hours
        .filter(|_| !totals.gpu_hours_by_model.is_empty())?;
    let bound = |left_out: usize| match left_out + totals.still_running {
        0 => "",
        _ => "at least ",
    };
    let models: Vec<_> = totals.gpu_hours_by_model.iter().collect();
    let models = match models[..] {
        [(model, _)] => format!("on {model}"),
        _ => {
            let each =
                (models.iter()).map(|&(model, &hours)| format!("{} on {model}", figure(hours)));
            format!("({})", join(each, ", "))
        }
    };
    let runs = counted(totals.runs - totals.simulated, "run");
    let mut text = format!(
        "The {runs} took {}{} GPU-hours {models}",
        bound(totals.without_hours),
        figure(hours)
    );
    if let Some(energy) = totals.energy_kwh {
        text += &format!(
            ", and the GPUs drew {}{} kWh",
            bound(totals.without_energy),
            figure(energy)
        );
    }
    Some(printable(&text) + ".")
}

/// "12 runs: 8 finished, 3 failed, 1 unknown; 2 more never started."
fn endings(totals: &Totals) -> String {
    let Totals {
        runs,
        failed,
        unknown,
        running,
        ..
    } = *totals;
    let finished = runs - failed - unknown - running;
    let runs = counted(runs, "run");
    let mut line = format!("{runs}: {finished} finished, {failed} failed, {unknown} unknown");
    if running > 0 {
        line += &format!(", {running} running");
    }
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

//! A study's totals in words: what a paper's compute statement needs.

use crate::audit::study::Totals;
use crate::text::{Align, columns, counted};

pub fn lines(totals: &Totals) -> Vec<String> {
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

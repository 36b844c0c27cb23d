//! The lines of `report show` about a watched run.

use std::time::Duration;

use super::{Page, join_known, named};
use crate::gpu::Gpu;
use crate::report::{GpuUsage, Points, RunRecord, RunState};
use crate::text::{elapsed, join};

/// The heights of a sparkline, from nothing to full.
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

pub(super) fn add(page: &mut Page, run: &RunRecord, gpus: &[Gpu]) {
    page.lines("run", [ending(run), host_usage(run)]);
    for (gpu, usage) in gpus.iter().zip(&run.gpus) {
        page.lines(&format!("on GPU {}", gpu.label()), gpu_lines(usage));
    }
    page.lines("strayed to", run.strayed_to.iter().flatten());
    page.lines("run warnings", &run.warnings);
}

fn ending(run: &RunRecord) -> String {
    let time = elapsed(run.duration());
    match run.state {
        RunState::Running => format!(
            "end unknown: last seen at {}, after {time}; it may still be running",
            run.last_seen
        ),
        RunState::Exited | RunState::Signalled => format!("{} after {time}", run.ending()),
    }
}

fn host_usage(run: &RunRecord) -> String {
    let cpu_time = run
        .cpu_seconds
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    join_known([
        named("CPU time", cpu_time.map(elapsed)),
        run.peak_rss_mib.map(|mib| format!("peak RAM {mib} MiB")),
    ])
}

fn gpu_lines(usage: &GpuUsage) -> Vec<String> {
    let mut phrases = usage.phrases();
    if usage.used.is_none() {
        phrases.insert(0, "use unknown".into());
    }
    let throttled = usage.throttled_seconds.filter(|&seconds| seconds > 0.0);
    let trouble = join_known([
        throttled.map(|seconds| format!("throttled for {seconds} s")),
        named(
            "Xid",
            usage
                .xids
                .as_ref()
                .filter(|xids| !xids.is_empty())
                .map(|xids| join(xids, ", ")),
        ),
    ]);
    let mut lines = vec![phrases.join(", "), trouble];
    if let Some(series) = &usage.series {
        let peak = usage.peak_memory_mib.unwrap_or(0);
        lines.extend(named("memory", sparkline(&series.memory_mib, peak)));
        lines.extend(named("load  ", sparkline(&series.utilization, 100)));
    }
    lines
}

/// One bar a point, of full height at `top`, and a gap where it is unknown. `None` if too few
/// are known to have a shape.
fn sparkline(points: &Points, top: u64) -> Option<String> {
    let bar = |value: u64| {
        let share = value as f64 / top.max(1) as f64;
        // Rounded up, so that the lowest bar means nothing at all.
        let height = (share.min(1.0) * (BARS.len() - 1) as f64).ceil();
        BARS[height as usize]
    };
    let line: String = points
        .0
        .iter()
        .map(|point| point.map_or(' ', bar))
        .collect();
    (points.0.iter().flatten().count() > 1).then_some(line)
}

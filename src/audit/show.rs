//! `gpurun report show`: a report as labelled lines. What the report does not say is left out.

use std::fmt::Display;
use std::path::Path;
use std::time::Duration;

use serde::Serialize;

use super::study::{End, Ending, Run, Study};
use super::{AuditError, log, lookup};
use crate::environment::Job;
use crate::gpu::{Gpu, grouped};
use crate::os::output::print;
use crate::report::compare::Build;
use crate::report::{GpuUsage, Points, Report, RunRecord, RunState};
use crate::text::{columns, counted, elapsed, join, json, or_unknown};

/// Shows the report at `path`. `study` may have the reports of its job's other ranks.
pub fn run(path: &Path, study: &Study) -> Result<(), AuditError> {
    let report = lookup::read(path)?;
    let mut alone = Study::default();
    alone.add(path, report.clone());
    let run = run_with(path, study).or_else(|| run_with(path, &alone));
    let mut text = page(&report, run.as_ref().map(end_line));
    if let Some(run) = run.filter(|run| run.end() == End::Failed) {
        // The reason for a job's failure is with the rank that failed.
        let worst = &run.worst().path;
        text += &match worst == path {
            true => log::last_lines(&report, path),
            false => log::last_lines(&lookup::read(worst)?, worst),
        };
    }
    Ok(print(text)?)
}

fn run_with<'a>(path: &Path, study: &'a Study) -> Option<Run<'a>> {
    let has_report = |run: &Run| run.all_reports().any(|entry| entry.path == path);
    study.runs().into_iter().find(has_report)
}

/// "failed: exit 1, the worst end of 4 ranks: job/2.json"
fn end_line(run: &Run) -> String {
    let (ending, ranks) = (run.ending(), run.all_reports().count());
    let line = format!("{}: {ending}", ending.end());
    match ending {
        _ if ranks == 1 => line,
        Ending::MissingRanks(_) | Ending::RankNotStarted(..) => line,
        Ending::Ok | Ending::NotStarted(_) | Ending::Cancelled => {
            format!("{line}, over {ranks} ranks")
        }
        _ => format!(
            "{line}, the worst end of {ranks} ranks: {}",
            run.worst().path.display()
        ),
    }
}

/// `end` says how the whole run ended, of which the report may be one rank.
pub fn page(report: &Report, end: Option<String>) -> String {
    let mut page = LabelledLines::default();
    add_outcome(&mut page, report);
    page.lines("end", end);
    if let Some(run) = &report.run {
        add_run(&mut page, run, &report.gpus);
    }
    add_launch(&mut page, report);
    add_provenance(&mut page, report);
    add_policy(&mut page, report);
    add_hardware(&mut page, report);
    add_environment(&mut page, report);
    page.lines("passed over", columns(&grouped(&report.passed_over), &[]));
    page.lines("warnings", &report.warnings);
    columns(&page.rows, &[]).join("\n") + "\n"
}

#[derive(Default)]
struct LabelledLines {
    /// Each has a label and a line.
    rows: Vec<Vec<String>>,
}

impl LabelledLines {
    /// Adds the lines that are not empty, with the label beside the first.
    fn lines(&mut self, mut label: &str, lines: impl IntoIterator<Item = impl Display>) {
        for line in lines {
            let line = line.to_string();
            if !line.is_empty() {
                self.rows.push(vec![label.into(), line]);
                label = "";
            }
        }
    }

    /// Adds one line of the phrases that are known.
    fn phrases(&mut self, label: &str, phrases: impl IntoIterator<Item = Option<String>>) {
        self.lines(label, [join_known(phrases)]);
    }
}

fn add_outcome(page: &mut LabelledLines, report: &Report) {
    let outcome = if report.has_only_six_fields {
        "not recorded: this is a six-field report".into()
    } else {
        report.outcome.to_string()
    };
    let simulated = report.simulated.then(|| "on SIMULATED hardware".into());
    let anonymized = report.anonymized.then(|| "anonymized".into());
    let waited = report
        .waited_ms
        .filter(|&ms| ms >= 1000)
        .map(|ms| elapsed(Duration::from_millis(ms)));
    page.phrases(
        "outcome",
        [
            Some(outcome),
            report
                .attached
                .then(|| "attached to a running process".into()),
            report.detached.then(|| "detached".into()),
            simulated,
            anonymized,
            named("after waiting", waited),
        ],
    );
    if let Some(failure) = &report.error {
        let headline = failure.message.lines().next().unwrap_or_default();
        page.lines(
            "error",
            [format!("{headline} (exit {})", failure.exit_code)],
        );
    }
}

/// What was launched, when, where and by whom.
fn add_launch(page: &mut LabelledLines, report: &Report) {
    page.lines("time", [&report.time]);
    page.lines("run id", [&report.run_id]);
    page.lines("inside run", &report.parent_run_id);
    page.lines("command", [report.command_line()]);
    page.lines("folder", &report.working_directory);
    page.lines("output", log::files_of(report));
    page.phrases(
        "host",
        [
            report.host.name.clone(),
            named("user", report.user.as_ref()),
            named("pid", report.pid),
        ],
    );
    let mut job: Vec<_> = report.job.iter().flat_map(job_phrases).collect();
    if let Some(rank) = &report.rank {
        job.push(named("rank", rank.global));
        job.push(named("local rank", Some(rank.local)));
    }
    page.phrases("job", job);
    page.lines(
        "host file",
        report.host_file.iter().map(|file| &file.source),
    );
}

fn job_phrases(job: &Job) -> [Option<String>; 10] {
    [
        Some(job.title()),
        named("task", job.array_task.as_ref()),
        named("step", job.step.as_ref()),
        named("restart", job.restart_count.filter(|&count| count > 0)),
        named("node", job.node.as_ref()),
        named("cluster", job.cluster.as_ref()),
        named("partition", job.partition.as_ref()),
        named("account", job.account.as_ref()),
        job.shards.map(|shards| counted(shards as usize, "shard")),
        job.mps_percent
            .map(|percent| format!("{percent}% under MPS")),
    ]
}

fn add_provenance(page: &mut LabelledLines, report: &Report) {
    if let Some(code) = &report.code {
        let edits = (code.dirty).map(|dirty| {
            if dirty {
                "with uncommitted edits"
            } else {
                "clean"
            }
        });
        page.phrases("code", [code.commit.clone(), edits.map(String::from)]);
    }
    if let Some(software) = &report.software {
        let executable = software.executable.as_ref().map(ToString::to_string);
        let packages = report.python_packages();
        let packages = packages.map(|packages| counted(packages.len(), "Python package"));
        page.phrases("software", [executable, packages]);
        if let Some(container) = &software.container {
            page.phrases(
                "container",
                [Some(container.runtime.clone()), container.image.clone()],
            );
        }
        page.lines(
            "loader",
            software.variables.iter().flatten().map(assignment),
        );
    }
    let host = &report.host;
    let cpus = host.cpu_count.map(|count| counted(count as usize, "CPU"));
    let memory = host.memory_mib.map(|mib| format!("{mib} MiB"));
    page.phrases(
        "system",
        [host.distribution.clone(), host.cpu.clone(), cpus, memory],
    );
}

fn add_policy(page: &mut LabelledLines, report: &Report) {
    let policy = &report.policy;
    let source = Some(policy.source.clone()).filter(|source| !source.is_empty());
    page.phrases("profile", [Some(policy.profile.clone()), source]);
    page.lines(
        "rules",
        [settings(&policy.rules), settings(&policy.unknown_rules)].concat(),
    );
    page.lines("request", settings(&policy.request));
}

fn add_hardware(page: &mut LabelledLines, report: &Report) {
    for gpu in &report.gpus {
        page.lines(&format!("GPU {}", gpu.label()), gpu_lines(gpu));
    }
    if report.gpus.is_empty() {
        page.lines("device", report.device);
    }
    let cuda = named("CUDA", report.cuda_version.as_ref());
    let rocm = named("ROCm", report.rocm_version.as_ref());
    page.phrases("driver", [report.driver_version.clone(), cuda, rocm]);
}

fn gpu_lines(gpu: &Gpu) -> [String; 4] {
    let processes = gpu.processes.as_ref().map(Vec::len);
    let model = join_known([
        Some(or_unknown(gpu.name.as_ref())),
        named("architecture", gpu.architecture.as_ref()),
    ]);
    let identity = join_known([
        gpu.uuid.clone(),
        named("host index", Some(or_unknown(gpu.physical_index))),
        named("PCI", gpu.pci_address),
    ]);
    let partition = join_known([
        named("MIG instance of", gpu.parent_uuid()),
        named("partition", gpu.partition),
        gpu.partition_mode.clone(),
    ]);
    let state = join_known([
        gpu.total_memory_mib.map(|mib| format!("{mib} MiB total")),
        gpu.free_memory_mib.map(|mib| format!("{mib} MiB free")),
        named("other processes:", processes.filter(|&count| count > 0)),
        named("ECC", gpu.ecc.map(|on| if on { "on" } else { "off" })),
        gpu.power_limit_watts
            .map(|watts| format!("limit {watts} W")),
    ]);
    [model, identity, partition, state]
}

fn add_environment(page: &mut LabelledLines, report: &Report) {
    if let Some(masks) = &report.masks {
        page.lines("inherited", masks.inherited.iter().map(assignment));
        let set = masks
            .set
            .iter()
            .filter_map(|(name, value)| Some((name, value.as_ref()?)));
        page.lines("exported", set.map(assignment));
    }
    page.lines("variables", report.variables.iter().map(assignment));
    page.lines("labels", report.labels.iter().map(assignment));
    page.lines("CPUs", &report.bound_cpus);
    page.lines("confined", report.confined);
}

fn join_known(phrases: impl IntoIterator<Item = Option<String>>) -> String {
    join(phrases.into_iter().flatten(), ", ")
}

/// "pid 42", if there is a value.
fn named(name: &str, value: Option<impl Display>) -> Option<String> {
    value.map(|value| format!("{name} {value}"))
}

fn assignment((name, value): (&String, impl Display)) -> String {
    format!("{name}={value}")
}

/// A line of "key = value" for each entry of a table.
fn settings(table: &impl Serialize) -> Vec<String> {
    let tree = json::tree(table);
    let entries = tree.as_object().into_iter().flatten();
    entries
        .map(|(key, value)| format!("{key} = {}", json::words(value)))
        .collect()
}

/// The heights of a sparkline, from nothing to full.
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

fn add_run(page: &mut LabelledLines, run: &RunRecord, gpus: &[Gpu]) {
    page.lines("run", [ending(run), host_usage(run)]);
    for (gpu, usage) in gpus.iter().zip(&run.gpus) {
        page.lines(&format!("on GPU {}", gpu.label()), usage_lines(usage));
    }
    let libraries = run.libraries.iter().flatten();
    let rows = libraries.map(|it| {
        vec![
            it.name.clone(),
            Build::of(it).to_string(),
            it.path.to_string(),
        ]
    });
    page.lines("libraries", columns(&rows.collect::<Vec<_>>(), &[]));
    page.lines("interrupted by", &run.interrupted_by);
    let survivors = run.left_running.iter().flatten();
    page.lines(
        "left running",
        survivors.map(|it| format!("{} (pid {})", it.name, it.pid)),
    );
    page.lines("strayed to", run.strayed_to.iter().flatten());
    page.lines("run warnings", &run.warnings);
}

fn ending(run: &RunRecord) -> String {
    let time = elapsed(run.duration());
    match run.state {
        RunState::Running => format!("last seen at {}, after {time}", run.last_seen),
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

fn usage_lines(usage: &GpuUsage) -> Vec<String> {
    let mut phrases = usage.phrases();
    if usage.used.is_none() {
        phrases.insert(0, "use unknown".into());
    }
    let throttled = usage.throttled_seconds.filter(|&seconds| seconds > 0.0);
    let trouble = join_known([
        (usage.lost == Some(true)).then(|| "lost, or its driver stopped answering".into()),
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

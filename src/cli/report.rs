//! `gpurun report show|diff|schema`.

use std::path::Path;
use std::time::Duration;

use super::args::ReportAction;
use crate::audit::contradictions;
use crate::audit::diff::{Change, Comparison};
use crate::error::{CHECK_FAILED, Error};
use crate::gpu::Gpu;
use crate::os::output::{print, warn};
use crate::os::shown;
use crate::report::{Kind, Report, schema};
use crate::select::grouped;
use crate::store::input::read_report;
use crate::text::{columns, elapsed, join, json, or_unknown};

pub fn run(action: &ReportAction) -> Result<u8, Error> {
    match action {
        ReportAction::Schema => print(json::pretty(&schema()))?,
        ReportAction::Show { report } => {
            let (report, kind) = read(report)?;
            print(show(&report, kind))?;
        }
        ReportAction::Diff { a, b } => {
            let comparison = match (read(a)?, read(b)?) {
                ((a, Kind::Full), (b, Kind::Full)) => Comparison::of_reports(&a, &b),
                ((a, _), (b, _)) => {
                    warn(
                        "a six-field report says little, so only what both reports record is compared",
                    );
                    Comparison::of_hardware((&a.gpus, &a.driver()), (&b.gpus, &b.driver()))
                        .where_known()
                }
            };
            let differ = !comparison.differences.is_empty();
            let verdict = if differ {
                "Differences that could change results:"
            } else {
                "No difference that could change results."
            };
            let notes = if comparison.notes.is_empty() {
                ""
            } else {
                "\nNotes:\n"
            };
            print(format!(
                "{verdict}\n{}{notes}{}",
                changes(&comparison.differences),
                changes(&comparison.notes)
            ))?;
            return Ok(if differ { CHECK_FAILED } else { 0 });
        }
    }
    Ok(0)
}

fn read(path: &Path) -> Result<(Report, Kind), Error> {
    let (report, kind) = read_report(path)?;
    if let Some(problem) = contradictions(&report)
        .first()
        .filter(|_| kind == Kind::Full)
    {
        warn(&format!("{} contradicts itself: {problem}", shown(path)));
    }
    Ok((report, kind))
}

fn changes(changes: &[Change]) -> String {
    let rows: Vec<_> = changes
        .iter()
        .map(|change| {
            vec![
                change.field.clone(),
                format!("{} -> {}", change.a, change.b),
            ]
        })
        .collect();
    columns(&rows, &[])
        .iter()
        .map(|line| format!("  {line}\n"))
        .collect()
}

/// Labelled lines. What the report does not say is left out.
struct Page(Vec<Vec<String>>);

impl Page {
    fn lines(&mut self, label: &str, lines: impl IntoIterator<Item = String>) {
        let labels = [label].into_iter().chain(std::iter::repeat(""));
        let lines = lines.into_iter().filter(|line| !line.is_empty());
        self.0.extend(
            labels
                .zip(lines)
                .map(|(label, line)| vec![label.into(), line]),
        );
    }

    fn phrases(&mut self, label: &str, phrases: impl IntoIterator<Item = Option<String>>) {
        self.lines(label, [known(phrases)]);
    }
}

fn known(phrases: impl IntoIterator<Item = Option<String>>) -> String {
    join(phrases.into_iter().flatten(), ", ")
}

fn named(name: &str, value: Option<impl std::fmt::Display>) -> Option<String> {
    value.map(|value| format!("{name} {value}"))
}

fn show(report: &Report, kind: Kind) -> String {
    let mut page = Page(Vec::new());
    let outcome = if kind == Kind::Bare {
        "not recorded: this is a six-field report"
    } else {
        report.outcome.into()
    };
    let waited = report
        .waited_ms
        .filter(|&ms| ms >= 1000)
        .map(|ms| elapsed(Duration::from_millis(ms)));
    let simulated = report.simulated.then(|| "on SIMULATED hardware".into());
    page.phrases(
        "outcome",
        [
            Some(outcome.into()),
            simulated,
            named("after waiting", waited),
        ],
    );
    page.lines(
        "error",
        report.error.iter().map(|failure| {
            format!(
                "{} (exit {})",
                failure.message.lines().next().unwrap_or_default(),
                failure.exit_code
            )
        }),
    );
    page.lines("time", [report.time.clone()]);
    page.lines("run id", [report.run_id.clone()]);
    page.lines(
        "command",
        [join(
            report.command.iter().map(|word| quoted(&word.to_string())),
            " ",
        )],
    );
    page.phrases(
        "folder",
        [report.working_directory.as_ref().map(ToString::to_string)],
    );
    page.phrases(
        "host",
        [
            report.host.name.clone(),
            named("user", report.user.as_ref()),
            named("pid", report.pid),
        ],
    );
    let job = report.job.iter().flat_map(|job| {
        let restarts = job.restart_count.filter(|&count| count > 0);
        let (task, step, node) = (
            job.array_task.as_ref(),
            job.step.as_ref(),
            job.node.as_ref(),
        );
        [
            Some(job.title()),
            named("task", task),
            named("step", step),
            named("restart", restarts),
            named("node", node),
        ]
    });
    let rank = report.rank.iter().flat_map(|rank| {
        [
            named("rank", rank.global),
            named("local rank", Some(rank.local)),
        ]
    });
    page.phrases("job", job.chain(rank));

    let policy = &report.policy;
    let pairs = |tree: serde_json::Value| -> Vec<String> {
        tree.as_object()
            .into_iter()
            .flatten()
            .map(|(key, value)| format!("{key} = {}", json::words(value)))
            .collect()
    };
    page.phrases(
        "profile",
        [
            Some(policy.profile.clone()),
            Some(policy.source.clone()).filter(|s| !s.is_empty()),
        ],
    );
    page.lines(
        "rules",
        pairs(json::tree(&policy.rules))
            .into_iter()
            .chain(pairs(json::tree(&policy.unknown_rules))),
    );
    page.lines("request", pairs(json::tree(&policy.request)));
    for gpu in &report.gpus {
        page.lines(&format!("GPU {}", gpu.label()), describe(gpu));
    }
    page.phrases(
        "device",
        [report
            .device
            .filter(|_| report.gpus.is_empty())
            .map(|device| device.to_string())],
    );
    let (cuda, rocm) = (report.cuda_version.as_ref(), report.rocm_version.as_ref());
    page.phrases(
        "driver",
        [
            report.driver_version.clone(),
            named("CUDA", cuda),
            named("ROCm", rocm),
        ],
    );
    let assignment = |name: &String, value: &dyn std::fmt::Display| format!("{name}={value}");
    if let Some(masks) = &report.masks {
        page.lines(
            "inherited",
            masks
                .inherited
                .iter()
                .map(|(name, value)| assignment(name, value)),
        );
        page.lines(
            "exported",
            masks
                .set
                .iter()
                .filter_map(|(name, value)| Some(assignment(name, value.as_ref()?))),
        );
    }
    page.lines(
        "variables",
        report
            .variables
            .iter()
            .map(|(name, value)| assignment(name, value)),
    );
    page.lines(
        "labels",
        report
            .labels
            .iter()
            .map(|(name, value)| assignment(name, value)),
    );
    page.phrases(
        "CPUs",
        [report.bound_cpus.as_ref().map(ToString::to_string)],
    );
    page.lines("passed over", columns(&grouped(&report.passed_over), &[]));
    page.lines("warnings", report.warnings.iter().cloned());
    columns(&page.0, &[]).join("\n") + "\n"
}

fn describe(gpu: &Gpu) -> [String; 4] {
    let mib = |mib: Option<u64>, what: &str| mib.map(|mib| format!("{mib} MiB {what}"));
    let processes = gpu
        .processes
        .as_ref()
        .map(Vec::len)
        .filter(|&count| count > 0);
    [
        known([
            Some(or_unknown(gpu.name.as_ref())),
            named("architecture", gpu.architecture.as_ref()),
        ]),
        known([
            gpu.uuid.clone(),
            named("host index", Some(or_unknown(gpu.physical_index))),
            named("PCI", gpu.pci_address),
        ]),
        known([
            named("MIG instance of", gpu.parent_uuid()),
            named("partition", gpu.partition),
            gpu.partition_mode.clone(),
        ]),
        known([
            mib(gpu.total_memory_mib, "total"),
            mib(gpu.free_memory_mib, "free"),
            named("other processes:", processes),
            named("ECC", gpu.ecc.map(|on| if on { "on" } else { "off" })),
            gpu.power_limit_watts
                .map(|watts| format!("limit {watts} W")),
        ]),
    ]
}

/// As a shell would need it, so that the boundaries of arguments show.
fn quoted(word: &str) -> String {
    let plain = !word.is_empty()
        && word
            .chars()
            .all(|c| c.is_alphanumeric() || "-_./=:,+@%".contains(c));
    if plain {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', "'\\''"))
    }
}

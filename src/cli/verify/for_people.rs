//! What `gpurun verify` prints for a person: each failure, a table of the hardware, and the verdict.

use super::{Audit, Output};
use crate::audit::same::{Finding, Group, SameCheck};
use crate::audit::summary::{Hardware, Summary, Tally};
use crate::audit::verify::Verdict;
use crate::policy::Policy;
use crate::text::{Align, columns, counted, join, json, printable};

/// Runs the audit, and returns it with its summary complete.
pub fn write<'a>(mut audit: Audit<'a>, output: &mut Output) -> Audit<'a> {
    audit.judge_files(|path, verdict| {
        if let Verdict::Judged(problems, _) = verdict
            && !problems.is_empty()
        {
            output.push(format!(
                "FAIL {}\n  {}\n",
                printable(path),
                join(problems, "\n  ")
            ));
        }
        output.end_file();
    });
    let lines = summary_lines(&audit.summary, audit.requirements.profile.as_ref());
    output.push(lines.join("\n") + "\n");
    audit
}

fn summary_lines(summary: &Summary, profile: Option<&Policy>) -> Vec<String> {
    let mut lines = Vec::new();
    if summary.total.failed > 0 {
        lines.push(String::new());
    }
    if !summary.hardware.is_empty() {
        lines.extend(hardware_table(summary));
        lines.push(String::new());
    }
    lines.extend(summary.same.iter().flat_map(same_lines));
    if summary.copies > 0 {
        let reports = counted(summary.copies, "report");
        lines.push(format!(
            "Note: a run id repeats in {reports}; copies are counted as runs."
        ));
    }
    lines.push(verdict_line(summary, profile));
    if summary.total.passed + summary.total.failed == 0 {
        lines.push("No report of a launch was found, so nothing is proved.".into());
    }
    lines
}

fn hardware_table(summary: &Summary) -> Vec<String> {
    let header = ["PASSED", "FAILED", "GPUS", "MODEL", "DRIVER", "CUDA"];
    let mut rows = vec![header.map(String::from).to_vec()];
    for (hardware, tally) in &summary.hardware {
        rows.push(hardware_row(hardware, tally));
    }
    columns(&rows, &[Align::Right; 3])
}

fn hardware_row(hardware: &Hardware, tally: &Tally) -> Vec<String> {
    let simulated = if hardware.simulated {
        " (simulated)"
    } else {
        ""
    };
    vec![
        tally.passed.to_string(),
        tally.failed.to_string(),
        hardware.gpus.to_string(),
        format!("{}{simulated}", hardware.model),
        hardware.driver_version.clone().unwrap_or("-".into()),
        hardware.cuda_version.clone().unwrap_or("-".into()),
    ]
}

fn same_lines(check: &SameCheck) -> Vec<String> {
    let field = &check.field;
    let groups = check.groups();
    let why = match check.finding() {
        Finding::NoRuns => return Vec::new(),
        Finding::Same => {
            let value = json::words(&groups[0].value);
            return vec![format!("{field} is the same in every run: {value}")];
        }
        Finding::Unknown => "it is unknown",
        Finding::Varies => "it varies",
        Finding::MemoryVaries => {
            "it varies, since total memory more than 10% below the largest makes another model"
        }
    };
    let rows: Vec<_> = groups.into_iter().map(group_row).collect();
    let mut lines = vec![format!("FAIL --same {field}: {why}")];
    for row in columns(&rows, &[Align::Right]) {
        lines.push(format!("  {row}"));
    }
    lines
}

fn group_row(group: &Group) -> Vec<String> {
    let mut value = json::words(&group.value);
    if let Some(total) = group.total_memory_mib {
        value += &format!(" with {total} MiB");
    }
    vec![
        counted(group.runs, "run"),
        value,
        format!("such as {}", group.example),
    ]
}

/// "FAILED against profile a100: 3 passed, 1 failed, 1 skipped (1 refused); name is not the same"
fn verdict_line(summary: &Summary, profile: Option<&Policy>) -> String {
    let mut line = String::from(if summary.passes() { "OK" } else { "FAILED" });
    if let Some(policy) = profile {
        line += &format!(" against profile {}", printable(&policy.profile));
    }
    let Tally { passed, failed } = summary.total;
    let skipped = summary.skipped_count();
    line += &format!(": {passed} passed, {failed} failed, {skipped} skipped");
    if skipped > 0 {
        let reasons = summary
            .skipped
            .iter()
            .map(|(reason, count)| format!("{count} {reason}"));
        line += &format!(" ({})", join(reasons, ", "));
    }
    for check in &summary.same {
        if !matches!(check.finding(), Finding::Same | Finding::NoRuns) {
            line += &format!("; {} is not the same", check.field);
        }
    }
    line
}

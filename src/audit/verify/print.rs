//! What `gpurun verify` prints, for a person and for a script.

use nix::errno::Errno;
use serde_json::{Value, json};

use super::judge::Requirements;
use super::require::Check;
use super::same::{Finding, SameField, Sameness, Variant};
use super::summary::{FileResult, HardwareUsed, PassCount, Summary};
use crate::audit::output::{print_json, print_streamed};
use crate::report::compare::compared_parts;
use crate::text::{Align, clip, columns, counted, join, json, printable};

/// Prints each failure, a table of the hardware, and the verdict.
pub fn print_for_people(summary: &Summary, requirements: &Requirements) -> Result<(), Errno> {
    print_streamed(|output| {
        for file in summary
            .files
            .iter()
            .filter(|file| !file.problems.is_empty())
        {
            let problems = join(&file.problems, "\n  ");
            writeln!(output, "FAIL {}\n  {problems}", printable(&file.path))?;
        }
        writeln!(
            output,
            "{}",
            summary_lines(summary, requirements).join("\n")
        )
    })
}

fn summary_lines(summary: &Summary, requirements: &Requirements) -> Vec<String> {
    let mut lines = Vec::new();
    if summary.file_tally().failed > 0 {
        lines.push(String::new());
    }
    if !summary.runs_by_hardware.is_empty() {
        lines.extend(hardware_table(summary));
        lines.push(String::new());
    }
    lines.extend(summary.same.iter().flat_map(same_lines));
    for manifest in summary.manifests.iter().filter(|manifest| manifest.ok) {
        lines.push(format!("The files match {}.", printable(&manifest.path)));
    }
    lines.extend(counting_note(summary));
    lines.extend(amiss_notes(summary, requirements));
    lines.push(verdict_line(summary, requirements));
    if summary.file_tally().total() == 0 {
        lines.push(match summary.filter {
            Some(_) => "No launch matches, so nothing is proved.".into(),
            None => "No report of a launch was found, so nothing is proved.".into(),
        });
    }
    lines
}

/// Says why there are fewer runs than reports.
fn counting_note(summary: &Summary) -> Option<String> {
    let reports = summary.launch_tally().total();
    let runs = summary.run_tally().total();
    let mut reasons = Vec::new();
    if summary.copies > 0 {
        let copies = counted(summary.copies, "report");
        reasons.push(format!("a run id repeats in {copies}"));
    }
    if reports - summary.copies > runs {
        reasons.push("the ranks of a job are one run".into());
    }
    let runs = counted(runs, "run");
    (!reasons.is_empty()).then(|| {
        format!(
            "Note: {reports} reports count as {runs}: {}.",
            reasons.join(", and ")
        )
    })
}

/// What is known to be amiss and was not required, each with the check that would fail it.
fn amiss_notes(summary: &Summary, requirements: &Requirements) -> Vec<String> {
    let mut notes = Vec::new();
    for (check, &runs) in &summary.amiss {
        let what = format!("{} {}", counted(runs, "run"), check.complaint());
        notes.push(format!("Note: {what}; --require {check} fails that."));
    }
    if !requirements.checks.contains(&Check::Complete) && summary.run_tally().total() > 0 {
        for path in &summary.paths_without_launch {
            let path = printable(path);
            let matching = summary.filter.as_ref().map_or("", |_| " that matches");
            notes.push(format!(
                "Note: {path} has no launch{matching}; --require complete fails that."
            ));
        }
    }
    notes
}

fn hardware_table(summary: &Summary) -> Vec<String> {
    let header = ["PASSED", "FAILED", "GPUS", "MODEL", "DRIVER", "CUDA"];
    let mut rows = vec![header.map(String::from).to_vec()];
    for (hardware, tally) in &summary.runs_by_hardware {
        rows.push(hardware_row(hardware, tally));
    }
    columns(&rows, &[Align::Right; 3])
}

fn hardware_row(hardware: &HardwareUsed, tally: &PassCount) -> Vec<String> {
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

fn same_lines(same: &Sameness) -> Vec<String> {
    let Sameness {
        field, variants, ..
    } = same;
    let why = match same.finding {
        Finding::NoRuns => return Vec::new(),
        _ if matches!(field, SameField::All) => {
            let mut lines = setup_lines(same.finding, variants);
            lines.extend(scope_lines(variants));
            return lines;
        }
        Finding::Same => {
            let value = json::words(&variants[0].value);
            return vec![format!("{field} is the same in every run: {value}")];
        }
        Finding::Unknown => "it is unknown",
        Finding::Masked => "it is masked as a secret, so it may vary",
        Finding::Varies => "it varies",
        Finding::MemoryVaries => {
            "it varies, since total memory more than 10% below the largest makes another model"
        }
    };
    let rows: Vec<_> = variants.iter().map(variant_row).collect();
    let mut lines = vec![format!("FAIL --same {field}: {why}")];
    for row in columns(&rows, &[Align::Right]) {
        lines.push(format!("  {row}"));
    }
    lines
}

/// For `--same all`, whose variants have their differences from an earlier one.
fn setup_lines(finding: Finding, variants: &[Variant]) -> Vec<String> {
    if finding == Finding::Same {
        return vec![
            "No two runs have a difference that could change results, in what was compared.".into(),
        ];
    }
    let mut lines = vec!["FAIL --same all: the runs differ".into()];
    for variant in variants {
        let runs = counted(variant.runs, "run");
        let mut line = format!("  {runs} such as {}", printable(&variant.example));
        if variant.not_compared != variants[0].not_compared {
            line += &format!(
                ", without {}",
                printable(&variant.not_compared.join(" and "))
            );
        }
        lines.push(line);
        let differences = variant.value.as_object().into_iter().flatten();
        let rows: Vec<_> = differences
            .map(|(field, change)| vec![field.clone(), clip(&json::bare(change), 140)])
            .collect();
        lines.extend(columns(&rows, &[]).iter().map(|row| format!("    {row}")));
    }
    lines
}

/// "Compared: hardware, ..." and "Not compared: code (unknown in 2 runs)."
fn scope_lines(variants: &[Variant]) -> Vec<String> {
    let mut runs_by_spot: Vec<(&str, usize)> = Vec::new();
    for variant in variants {
        for spot in &variant.not_compared {
            match runs_by_spot.iter_mut().find(|(known, _)| known == spot) {
                Some((_, runs)) => *runs += variant.runs,
                None => runs_by_spot.push((spot, variant.runs)),
            }
        }
    }
    let compared = compared_parts(|part| runs_by_spot.iter().any(|&(spot, _)| spot == part));
    let mut lines = vec![format!("Compared: {compared}.")];
    if !runs_by_spot.is_empty() {
        let spots = (runs_by_spot.iter())
            .map(|&(spot, runs)| format!("{spot} (unknown in {})", counted(runs, "run")));
        lines.push(format!("Not compared: {}.", printable(&join(spots, ", "))));
    }
    lines
}

fn variant_row(variant: &Variant) -> Vec<String> {
    let mut value = json::words(&variant.value);
    if let Some(total) = variant.total_memory_mib {
        value += &format!(" with {total} MiB");
    }
    vec![
        counted(variant.runs, "run"),
        value,
        format!("such as {}", variant.example),
    ]
}

/// "FAILED against profile a100: 3 passed, 1 failed, 1 skipped (1 refused); name is not the same"
fn verdict_line(summary: &Summary, requirements: &Requirements) -> String {
    let mut line = String::from(if summary.passes() { "OK" } else { "FAILED" });
    if let Some(policy) = &requirements.profile {
        line += &format!(" against profile {}", printable(&policy.profile));
    }
    if let Some(filter) = &summary.filter {
        line += &format!(" for {filter}");
    }
    let PassCount { passed, failed } = summary.run_tally();
    // A file that is no launch's report can fail too, such as a damaged or a missing one.
    let failed = failed + summary.file_tally().failed - summary.launch_tally().failed;
    let reasons = summary.skipped();
    let skipped: usize = reasons.values().sum();
    line += &format!(": {passed} passed, {failed} failed, {skipped} skipped");
    if skipped > 0 {
        let reasons = reasons
            .iter()
            .map(|(reason, count)| format!("{count} {reason}"));
        line += &format!(" ({})", join(reasons, ", "));
    }
    for same in &summary.same {
        match (&same.field, same.finding) {
            (_, Finding::Same | Finding::NoRuns) => {}
            (SameField::All, _) => line += "; the runs differ",
            (SameField::One(field), _) => line += &format!("; {field} is not the same"),
        }
    }
    line
}

/// The fields of `--json` are only ever added to.
pub fn print_for_scripts(summary: &Summary, requirements: &Requirements) -> Result<(), Errno> {
    let files = summary.files.iter().map(file_entry);
    print_json("files", files, &totals(summary, requirements))
}

fn file_entry(file: &FileResult) -> Value {
    let status = match file.skipped {
        Some(_) => "skipped",
        None if file.problems.is_empty() => "passed",
        None => "failed",
    };
    json!({
        "path": file.path,
        "status": status,
        "reason": file.skipped,
        "problems": file.problems,
    })
}

fn hardware_entry((hardware, tally): (&HardwareUsed, &PassCount)) -> Value {
    let mut entry = json::tree(hardware);
    entry["passed"] = tally.passed.into();
    entry["failed"] = tally.failed.into();
    entry
}

fn totals(summary: &Summary, requirements: &Requirements) -> Value {
    let profile = requirements.profile.as_ref();
    let files = summary.file_tally();
    let groups = summary.files_by_hardware.iter().map(hardware_entry);
    json!({
        "ok": summary.passes(),
        "profile": profile.map(|policy| json!({"name": policy.profile, "sha256": policy.sha256})),
        "passed": files.passed,
        "failed": files.failed,
        "skipped": summary.skipped().values().sum::<usize>(),
        "copies": summary.copies,
        "runs": summary.run_tally().total(),
        "groups": groups.collect::<Vec<_>>(),
        "same": summary.same.iter().map(same_entry).collect::<Vec<_>>(),
        "manifests": summary.manifests,
        "required": requirements.checks,
        "amiss": summary.amiss,
        "paths_without_launch": summary.paths_without_launch,
        "filter": summary.filter,
    })
}

fn same_entry(same: &Sameness) -> Value {
    json!({
        "field": same.field.to_string(),
        "ok": same.finding == Finding::Same,
        "groups": same.variants,
    })
}

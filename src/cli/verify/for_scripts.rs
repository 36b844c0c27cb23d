//! `gpurun verify --json`. Its fields are only ever added to.

use nix::errno::Errno;
use serde::Serialize;
use serde_json::{Value, json};

use crate::audit::Problem;
use crate::audit::same::{Finding, Sameness};
use crate::audit::summary::{FileResult, Hardware, Summary, Tally};
use crate::audit::verify::{Requirements, SkipReason};
use crate::cli::stream::{Lines, print_json};

#[derive(Serialize)]
struct Results<Files> {
    schema_version: u32,
    files: Files,
    #[serde(flatten)]
    totals: Value,
}

#[derive(Serialize)]
struct FileEntry<'a> {
    path: &'a str,
    status: Status,
    reason: Option<SkipReason>,
    problems: &'a [Problem],
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Passed,
    Failed,
    Skipped,
}

#[derive(Serialize)]
struct HardwareEntry<'a> {
    #[serde(flatten)]
    hardware: &'a Hardware,
    #[serde(flatten)]
    tally: &'a Tally,
}

pub fn print(summary: &Summary, requirements: &Requirements) -> Result<(), Errno> {
    print_json(&Results {
        schema_version: 1,
        files: Lines::of(summary.files.iter().map(file_entry)),
        totals: totals(summary, requirements),
    })
}

fn file_entry(file: &FileResult) -> FileEntry<'_> {
    let status = match file.skipped {
        Some(_) => Status::Skipped,
        None if file.problems.is_empty() => Status::Passed,
        None => Status::Failed,
    };
    FileEntry {
        path: &file.path,
        status,
        reason: file.skipped,
        problems: &file.problems,
    }
}

fn totals(summary: &Summary, requirements: &Requirements) -> Value {
    let profile = requirements.profile.as_ref();
    let files = summary.file_tally();
    let groups = summary
        .files_by_hardware
        .iter()
        .map(|(hardware, tally)| HardwareEntry { hardware, tally });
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
    })
}

fn same_entry(same: &Sameness) -> Value {
    json!({
        "field": same.field.to_string(),
        "ok": same.finding == Finding::Same,
        "groups": same.groups,
    })
}

//! `gpurun report show|diff|schema`.

mod show;

use std::path::Path;

use super::args::ReportAction;
use crate::audit::contradictions;
use crate::audit::diff::{Change, Comparison};
use crate::error::{CHECK_FAILED, Error};
use crate::os::output::{print, warn};
use crate::os::shown;
use crate::report::{Kind, Report, schema};
use crate::store::input::read_report;
use crate::text::{columns, json};

pub fn run(action: &ReportAction) -> Result<u8, Error> {
    match action {
        ReportAction::Diff { a, b } => return diff(a, b),
        ReportAction::Schema => print(json::pretty(&schema()))?,
        ReportAction::Show { report } => {
            let (report, kind) = read(report)?;
            print(show::page(&report, kind))?;
        }
    }
    Ok(0)
}

/// Reads a report, with a warning if it contradicts itself.
fn read(path: &Path) -> Result<(Report, Kind), Error> {
    let (report, kind) = read_report(path)?;
    if kind == Kind::Full
        && let Some(problem) = contradictions(&report).first()
    {
        warn(&format!("{} contradicts itself: {problem}", shown(path)));
    }
    Ok((report, kind))
}

fn diff(path_a: &Path, path_b: &Path) -> Result<u8, Error> {
    let (a, kind_a) = read(path_a)?;
    let (b, kind_b) = read(path_b)?;
    let comparison = if kind_a == Kind::Full && kind_b == Kind::Full {
        Comparison::of_reports(&a, &b)
    } else {
        warn("a six-field report says little, so only what both reports record is compared");
        Comparison::of_hardware((&a.gpus, &a.driver()), (&b.gpus, &b.driver())).where_known()
    };
    let differ = !comparison.differences.is_empty();
    let mut text = if differ {
        table(
            "Differences that could change results:",
            &comparison.differences,
        )
    } else {
        "No difference that could change results.\n".into()
    };
    if !comparison.notes.is_empty() {
        text += &table("\nNotes:", &comparison.notes);
    }
    print(text)?;
    Ok(if differ { CHECK_FAILED } else { 0 })
}

fn table(heading: &str, changes: &[Change]) -> String {
    let rows: Vec<_> = changes.iter().map(row).collect();
    format!("{heading}\n  {}\n", columns(&rows, &[]).join("\n  "))
}

fn row(change: &Change) -> Vec<String> {
    vec![
        change.field.clone(),
        format!("{} -> {}", change.a, change.b),
    ]
}

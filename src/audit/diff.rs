//! `gpurun report diff`.

use std::path::Path;

use super::AuditError;
use super::lookup::read;
use crate::os::output::{print, warn};
use crate::report::Report;
use crate::report::compare::{
    CODE, Comparison, FieldChange, LIBRARIES, MOST_MINOR_PACKAGES, PACKAGES, blind_spots,
    compared_parts, is_masked, is_minor_package,
};
use crate::text::{columns, join, printable};

/// Prints the comparison, and says whether the runs have a difference. `verbose` lists every package.
pub fn run(path_a: &Path, path_b: &Path, verbose: bool) -> Result<bool, AuditError> {
    let a = read(path_a)?;
    let b = read(path_b)?;
    let are_full = !a.has_only_six_fields && !b.has_only_six_fields;
    let comparison = if are_full {
        Comparison::of_reports(&a, &b)
    } else {
        warn("a six-field report says little, so only what both reports record is compared");
        Comparison::of_hardware((&a.gpus, &a.driver()), (&b.gpus, &b.driver())).where_known()
    };
    let differ = !comparison.differences.is_empty();
    let mut text = if differ {
        differences(&comparison.differences, verbose)
    } else {
        "No difference that could change results, in what was compared.\n".into()
    };
    if !comparison.notes.is_empty() {
        text += &table("\nNotes:", &comparison.notes);
    }
    if are_full {
        text += &scope(&a, &b, &comparison);
    } else {
        text += "\nCompared: the first GPU's name and memory. No code or packages were seen.\n";
    }
    print(text)?;
    Ok(differ)
}

/// Two environments can differ in hundreds of packages, which would bury all else.
fn differences(changes: &[FieldChange], verbose: bool) -> String {
    let heading = "Differences that could change results:";
    let (major, minor) =
        changes.split_at(changes.partition_point(|it| !is_minor_package(&it.field)));
    if verbose || minor.len() <= MOST_MINOR_PACKAGES {
        return table(heading, changes);
    }
    let count = minor.len();
    table(heading, major)
        + &format!("  {count} Python packages that are no GPU framework; -v lists them\n")
}

fn table(heading: &str, changes: &[FieldChange]) -> String {
    let rows: Vec<_> = changes.iter().map(row).collect();
    let lines = columns(&rows, &[]);
    let lines = lines.iter().map(|line| format!("  {line}\n"));
    format!("{heading}\n{}", join(lines, ""))
}

fn row(change: &FieldChange) -> Vec<String> {
    vec![
        change.field.clone(),
        format!("{} -> {}", change.a, change.b),
    ]
}

/// Says how far the comparison went, since "no difference" is easily read as "the same experiment".
fn scope(a: &Report, b: &Report, comparison: &Comparison) -> String {
    let [of_a, of_b] = [a, b].map(|report| {
        let mut spots = blind_spots(report);
        // The command is only a note, but it is where most secrets are.
        if is_masked(&report.command_line()) {
            spots.push("the masked values of the command".into());
        }
        spots
    });
    let is_blind_spot = |part: &str| of_a.iter().chain(&of_b).any(|spot| spot == part);
    let mut unseen = Vec::new();
    for spot in of_a
        .iter()
        .chain(of_b.iter().filter(|spot| !of_a.contains(spot)))
    {
        let mut differences = comparison.differences.iter();
        match [of_a.contains(spot), of_b.contains(spot)] {
            [true, true] => unseen.push(format!("{spot} (in neither report)")),
            _ if differences.any(|change| change.field.ends_with(spot)) => {}
            [false, _] => unseen.push(format!("{spot} (only in the first)")),
            [true, _] => unseen.push(format!("{spot} (only in the second)")),
        }
    }
    let mut text = format!("\nCompared: {}.\n", compared_parts(is_blind_spot));
    if !unseen.is_empty() {
        text += &format!("Not compared: {}.\n", printable(&unseen.join(", ")));
    }
    if is_blind_spot(CODE) || is_blind_spot(PACKAGES) {
        text += if a.software.is_some() && b.software.is_some() {
            "--provenance finds code only with git, and packages only for Python.\n"
        } else {
            "A launch records code and packages with --provenance.\n"
        };
    }
    if is_blind_spot(LIBRARIES) && (a.run.is_none() || b.run.is_none()) {
        text += "A launch records GPU libraries with --watch.\n";
    }
    text
}

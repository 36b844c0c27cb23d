//! `gpurun report diff`.

use std::path::Path;

use super::AuditError;
use super::lookup::read;
use crate::os::output::{print, warn};
use crate::report::Report;
use crate::report::compare::{Comparison, FieldChange, OPTIONAL_PARTS, recorded_parts};
use crate::text::columns;

/// Prints the comparison, and says whether the runs have a difference.
pub fn run(path_a: &Path, path_b: &Path) -> Result<bool, AuditError> {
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
    if are_full {
        text += &scope(&a, &b);
    } else {
        text += "\nCompared: the first GPU's name and memory. No code or packages were seen.\n";
    }
    print(text)?;
    Ok(differ)
}

fn table(heading: &str, changes: &[FieldChange]) -> String {
    let rows: Vec<_> = changes.iter().map(row).collect();
    format!("{heading}\n  {}\n", columns(&rows, &[]).join("\n  "))
}

fn row(change: &FieldChange) -> Vec<String> {
    vec![
        change.field.clone(),
        format!("{} -> {}", change.a, change.b),
    ]
}

/// Says how far the comparison went, since "no difference" is easily read as "the same experiment".
fn scope(a: &Report, b: &Report) -> String {
    let mut compared = vec!["hardware", "driver", "recorded variables", "policy"];
    let mut unseen = Vec::new();
    for (index, part) in OPTIONAL_PARTS.into_iter().enumerate() {
        match [a, b].map(|report| recorded_parts(report)[index]) {
            [true, true] => compared.push(part),
            [false, false] => unseen.push(format!("{part} (in neither report)")),
            [true, false] => unseen.push(format!("{part} (only in the first)")),
            [false, true] => unseen.push(format!("{part} (only in the second)")),
        }
    }
    let mut text = format!("\nCompared: {}.\n", compared.join(", "));
    if !unseen.is_empty() {
        text += &format!("Not compared: {}.\n", unseen.join(", "));
        text += if a.software.is_some() && b.software.is_some() {
            "--provenance finds code only with git, and packages only for Python.\n"
        } else {
            "A launch records them with --provenance.\n"
        };
    }
    text
}

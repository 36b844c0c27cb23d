//! What must hold of a report that has been tampered with, in everything that reads one.

use serde_json::Value;
use strum::VariantArray;

use crate::audit::anonymize::Survey;
use crate::audit::inspection::Inspection;
use crate::audit::require::Check;
use crate::audit::same::SameField;
use crate::audit::study::Study;
use crate::audit::table::Table;
use crate::audit::verify::{Origin, Requirements};
use crate::cli::report::{repeat, show};
use crate::environment::Environment;
use crate::report::compare::Comparison;
use crate::report::{Document, Report};

const WATCHED: &str = include_str!("../../tests/formats/1-watched/exited.json");

/// The input is lines of N=JSON, each of which replaces the Nth value in a watched run's report.
pub(super) fn studies(bytes: &[u8]) {
    let tree = tampered(&String::from_utf8_lossy(bytes));
    let text = tree.to_string();
    let Ok(report) = read(&text).into_report() else {
        return;
    };
    let original = read(WATCHED).into_report().unwrap();
    let page = show::page(&report, None).replace('\n', "");
    let line = repeat::repeating_line(&report, "p", &Environment::default());
    assert!(!(page + &line).contains(char::is_control));
    assert!(
        Comparison::of_reports(&report, &report)
            .differences
            .is_empty()
    );
    audit(&text);
    tabulate([original, report]);
    anonymize(&tree);
}

fn read(text: &str) -> Document {
    Document::read("r.json", text.as_bytes())
}

fn tampered(edits: &str) -> Value {
    let mut tree: Value = serde_json::from_str(WATCHED).unwrap();
    let places = pointers(&tree, "");
    for (number, value) in edits.lines().filter_map(|line| line.split_once('=')) {
        if let Ok(number) = number.parse::<usize>()
            && let Some(place) = tree.pointer_mut(&places[number % places.len()])
        {
            *place = serde_json::from_str(value).unwrap_or_else(|_| value.into());
        }
    }
    tree
}

/// The JSON pointer of each value under `tree`, which is at `at`.
fn pointers(tree: &Value, at: &str) -> Vec<String> {
    let keys: Vec<String> = match tree {
        Value::Object(fields) => fields.keys().cloned().collect(),
        Value::Array(items) => (0..items.len()).map(|index| index.to_string()).collect(),
        _ => Vec::new(),
    };
    let mut found = Vec::new();
    for key in keys {
        let pointer = format!("{at}/{key}");
        if let Some(inner) = tree.pointer(&format!("/{key}")) {
            found.extend(pointers(inner, &pointer));
        }
        found.push(pointer);
    }
    found
}

fn audit(text: &str) {
    let requirements = Requirements {
        checks: Check::VARIANTS.iter().copied().collect(),
        same: vec![SameField::All, "name".parse().unwrap()],
        ..Requirements::default()
    };
    let mut inspection = Inspection::new(&requirements);
    inspection.add("a.json", read(WATCHED), Origin::Named);
    inspection.add("b.json", read(text), Origin::Named);
    assert_eq!(inspection.finish().file_tally().total(), 2);
}

fn tabulate(reports: [Report; 2]) {
    let mut study = Study::keeping([]);
    for report in reports {
        study.add("r.json", report);
    }
    let runs = study.runs();
    let by = ["state".parse().unwrap()];
    for table in [Table::of_runs(&study, &runs), Table::of_groups(&runs, &by)] {
        let mut csv = Vec::new();
        table.write_csv(&mut csv).unwrap();
        assert!(!csv.contains(&0x1b));
    }
}

fn anonymize(tree: &Value) {
    let mut survey = Survey::new(crate::os::host::new_run_id);
    survey.add_report(tree);
    assert_eq!(survey.finish().unwrap().report(tree)["anonymized"], true);
}

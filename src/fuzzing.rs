//! What must hold of each hand-written parser, whatever it is given. cargo-fuzz and the property tests share these.

#[cfg(test)]
pub mod tests;

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fmt::{Debug, Display};
use std::os::unix::ffi::OsStrExt;
use std::str::FromStr;

use serde_json::Value;

use crate::audit::anonymize::NameSurvey;
use crate::audit::field::Field;
use crate::audit::files::Origin;
use crate::audit::filter::{Condition, Since};
use crate::audit::manifest::Manifest;
use crate::audit::study::Study;
use crate::audit::table::Table;
use crate::audit::verify::{Check, Inspection, Requirements, SameField, parse_checks};
use crate::audit::{repeat, show};
use crate::claims::record::{Name, Record};
use crate::cli::args::Cli;
use crate::environment::{Placement, Portion, Rank, Scope, expose_gpus, exposes};
use crate::escape::Route;
use crate::gpu::{
    Architecture, CpuList, DeviceId, Inventory, PciAddress, Size, Vendor, VersionRange, masks,
};
use crate::os::{Changes, Environment};
use crate::policy::{Count, NamePattern, Policy, Request, Wait};
use crate::probe::{Properties, snapshot};
use crate::report::compare::Comparison;
use crate::report::python::{self, Interpreter};
use crate::report::{Document, Points, Report, secrets};
use crate::text::{portable_shell_word, printable, shell_word, spreadsheet_cell};

type Property = fn(&[u8]);

pub const PARSERS: [(&str, Property); 18] = [
    ("masks", masks),
    ("sizes", sizes),
    ("versions", versions),
    ("ids", ids),
    ("kfd", kfd),
    ("claims", claims),
    ("profiles", profiles),
    ("host_files", host_files),
    ("documents", documents),
    ("manifests", manifests),
    ("fields", fields),
    ("text", text),
    ("commands", commands),
    ("jobs", jobs),
    ("variables", variables),
    ("python", python),
    ("arguments", arguments),
    ("studies", studies),
];

/// Whatever is read, reads the same when written back: reports store values that way.
fn round_trips<T: FromStr + Display + PartialEq + Debug>(bytes: &[u8]) -> Option<T> {
    let value: T = str::from_utf8(bytes).ok()?.parse().ok()?;
    assert_eq!(value.to_string().parse().ok().as_ref(), Some(&value));
    Some(value)
}

/// The input is a mask, and after a `|` a second one, to be stacked on it.
fn masks(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    for (machine, variables) in [
        ("lab", [masks::CUDA, masks::HIP]),
        ("amd", [masks::ROCR, masks::HIP]),
        ("amd", [masks::CUDA, masks::ROCR]),
    ] {
        let inventory = Inventory {
            simulated: false,
            ..snapshot::load(machine.as_ref()).unwrap()
        };
        let vendor = inventory.vendor_for(None);
        let env: Environment = variables.into_iter().zip(text.split('|')).collect();
        let scope = Scope::of(&env, None, &inventory, vendor).ok();
        let Some(scope) = scope.filter(|scope| !scope.gpus.is_empty()) else {
            continue;
        };

        // What gpurun exports for a scope means that scope again, to itself and to an auditor.
        let gpus = inventory.at(&scope.gpus);
        let mut changes = Changes::default();
        expose_gpus(
            &mut changes,
            &gpus,
            &inventory,
            &Request::default(),
            Portion::Whole,
        );
        let exported = env.with(&changes);
        assert_eq!(
            Scope::of(&exported, None, &inventory, vendor).unwrap().gpus,
            scope.gpus
        );
        let set = masks::all()
            .map(|name| (name.into(), exported.get(name).map(String::from)))
            .collect();
        assert!(exposes(
            &set,
            &gpus.into_iter().cloned().collect::<Vec<_>>()
        ));
    }
}

/// The input is a job's file, and its list of GPUs too.
fn jobs(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let inventory = snapshot::load("lab".as_ref()).unwrap();
    for variable in ["_CONDOR_SLOT", "PBS_JOBID", "SGE_TASK_ID", "PATH"] {
        let variables = [(variable, "1"), ("JOB_ID", "1"), ("SGE_HGR_gpu", &text)];
        let env: Environment = variables.into_iter().collect();
        let Some(placement) = Placement::detect(&env, &text, "n1", None) else {
            continue;
        };
        assert!(!placement.job.id.is_empty());
        match Scope::of(&env, Some(&placement), &inventory, Vendor::Nvidia) {
            Ok(scope) if placement.owning_job().is_some() => {
                assert!(scope.gpus.len() <= placement.job.granted_gpus.unwrap_or(0) as usize)
            }
            Ok(_) => {}
            Err(error) => assert_eq!(error.to_string().matches(char::is_control).count(), 1),
        }
    }
}

/// The input is lines of NAME=VALUE, as a scheduler or a launcher sets them.
fn variables(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let env: Environment = text
        .lines()
        .filter_map(|line| line.split_once('='))
        .collect();
    if let Ok(rank) = Rank::detect(&env) {
        assert!(env.raw(&rank.variable).is_some());
    }
    let inventory = snapshot::load("lab".as_ref()).unwrap();
    let placement = Placement::detect(&env, &text, "n1", None);
    if let Ok(scope) = Scope::of(&env, placement.as_ref(), &inventory, Vendor::Nvidia) {
        let distinct: BTreeSet<_> = scope.gpus.iter().collect();
        assert_eq!(distinct.len(), scope.gpus.len());
    }
}

/// The input is a script, and also the name of a package's folder with its metadata on the next lines.
fn python(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    if let Some(Interpreter::At(named) | Interpreter::OnPath(named)) = Interpreter::of_script(&text)
    {
        assert!(text.lines().take(2).any(|line| line.contains(named)));
    }
    let (stem, described) = text.split_once('\n').unwrap_or((&text, ""));
    if let Some((name, version)) = python::package(stem, described) {
        assert!(!name.contains(['_', '.', '\n']) && text.contains(&version));
    }
}

/// The input is gpurun's own arguments. Whatever they are, the command is the last of them, unchanged.
fn arguments(bytes: &[u8]) {
    let typed = bytes.split(|&byte| byte == b' ').map(OsStr::from_bytes);
    let words: Vec<OsString> = [OsStr::new("gpurun")]
        .into_iter()
        .chain(typed)
        .map(Into::into)
        .collect();
    if let Ok(cli) = Cli::parse_words(words.clone()) {
        assert!(words.ends_with(&cli.launch.command));
    }
}

fn sizes(bytes: &[u8]) {
    round_trips::<Size>(bytes);
    round_trips::<Count>(bytes);
    round_trips::<Wait>(bytes);
    round_trips::<CpuList>(bytes);
    round_trips::<Points>(bytes);
}

fn versions(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    round_trips::<Architecture>(bytes);
    if let Some(range) = round_trips::<VersionRange>(bytes) {
        let is_bare = !text.contains(['<', '>', '=']);
        assert!(
            range.accepts(text.trim()) || !is_bare,
            "a version is its own prefix"
        );
    }
}

fn ids(bytes: &[u8]) {
    round_trips::<PciAddress>(bytes);
    if let Some(id) = round_trips::<DeviceId>(bytes) {
        let named = snapshot::load("lab".as_ref())
            .unwrap()
            .gpus
            .iter()
            .filter(|gpu| id.names(gpu))
            .count();
        assert!(named <= 1, "no two of that machine's UUIDs start alike");
    }
}

fn kfd(bytes: &[u8]) {
    let properties = Properties::new(String::from_utf8_lossy(bytes).into());
    assert!(
        properties
            .uuid()
            .is_none_or(|uuid| crate::gpu::is_whole_uuid(&uuid))
    );
    assert!(
        properties
            .target()
            .is_none_or(|target| target.parse::<Architecture>().is_ok())
    );
    assert!(
        properties
            .location()
            .is_none_or(|address| address.to_string().parse() == Ok(address))
    );
    assert!(
        properties
            .garbled()
            .all(|key| properties.get(key).is_none())
    );
}

fn claims(bytes: &[u8]) {
    if let Some(name) = str::from_utf8(bytes).ok().and_then(Name::parse) {
        assert_eq!(name.file_name().as_bytes(), bytes);
        assert_eq!(
            name.partner()
                .and_then(|partner| partner.partner())
                .unwrap_or(name.clone()),
            name
        );
    }
    if let Some(record) = Record::parse(bytes) {
        assert!(!record.booking.describe(Some(0)).contains(char::is_control));
        assert_eq!(
            Record::parse(&serde_json::to_vec(&record).unwrap()),
            Some(record)
        );
    }
}

fn profiles(bytes: &[u8]) {
    match Policy::parse("p", "p.toml", bytes) {
        Ok(policy) => {
            assert_eq!(
                serde_json::from_value::<Policy>(crate::text::json::tree(&policy)).unwrap(),
                policy
            )
        }
        Err(error) => {
            assert!(
                error.to_string().starts_with("p.toml")
                    && !error.to_string().contains(char::is_control)
            )
        }
    }
}

fn host_files(bytes: &[u8]) {
    if let Err(error) = crate::policy::Defaults::parse("defaults.toml", bytes) {
        assert!(!error.to_string().contains(char::is_control));
    }
    match crate::policy::HostFile::parse("host.toml", bytes) {
        Ok(file) => {
            for by in file.withholdings {
                assert!(!by.devices.is_empty());
                let withheld = crate::select::Withheld {
                    by,
                    is_in_doubt: false,
                };
                assert!(
                    !withheld
                        .describe(crate::select::Audience::BRIEF)
                        .contains(char::is_control)
                );
            }
        }
        Err(error) => assert!(!error.to_string().contains(char::is_control)),
    }
}

fn documents(bytes: &[u8]) {
    let judged = Requirements::default().judge(&Document::read("r.json", bytes), Origin::Named);
    assert!(judged.is_ok(), "a named file is never skipped");
    assert!(
        snapshot::parse(bytes)
            .ok()
            .is_none_or(|inventory| inventory.simulated)
    );
}

fn manifests(bytes: &[u8]) {
    if let Ok(manifest) = Manifest::parse(bytes) {
        assert!(
            manifest
                .0
                .values()
                .all(|digest| hex::decode(digest).is_ok())
        );
    }
}

fn fields(bytes: &[u8]) {
    round_trips::<Field>(bytes);
    let text = String::from_utf8_lossy(bytes);
    assert!(text.parse::<Field>().is_err() || text.parse::<SameField>().is_ok());
    assert!(parse_checks(&text).is_err() || text.trim().chars().all(char::is_alphabetic));
    assert!(text.parse::<Condition>().is_err() || text.contains('='));
    assert!(text.parse::<Since>().is_err() || text.contains(|c: char| c.is_ascii_digit()));
}

/// A command can be secret, so the refusal of it must not repeat what was typed.
fn commands(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let words: Vec<&str> = text.split(' ').collect();
    for command in [&words[..], &["sh", "-c", &text]] {
        let route = Route::of(&Vec::from_iter(command.iter().map(Into::into)));
        let escape = route.check_place().err();
        assert!(escape.is_none_or(|escape| escape.to_string().is_ascii()));
    }
}

fn text(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    assert!(!printable(&text).contains(char::is_control));
    assert!(!shell_word(bytes).contains(char::is_control));
    assert!(
        !portable_shell_word(bytes)
            .replace('\n', "")
            .contains(char::is_control)
    );
    assert!(!spreadsheet_cell(&text).starts_with(['=', '@']));
    let masked = secrets::mask_value("", &text);
    assert!(masked == text || masked.contains("***"));
    if let Some(pattern) = round_trips::<NamePattern>(bytes).filter(|_| !text.contains('*')) {
        assert!(pattern.matches(&text, Vendor::Nvidia));
    }
}

const WATCHED: &str = include_str!("../tests/formats/1-watched/exited.json");

/// What must hold of a report that has been tampered with, in everything that reads one.
///
/// The input is lines of N=JSON, each of which replaces the Nth value in a watched run's report.
fn studies(bytes: &[u8]) {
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
        checks: Check::ALL.iter().copied().collect(),
        same: vec![SameField::All, "name".parse().unwrap()],
        ..Requirements::default()
    };
    let mut inspection = Inspection::new(&requirements);
    inspection.add("a.json", read(WATCHED), Origin::Named);
    inspection.add("b.json", read(text), Origin::Named);
    assert_eq!(inspection.finish().file_tally().total(), 2);
}

fn tabulate(reports: [Report; 2]) {
    let mut study = Study::default();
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
    let mut survey = NameSurvey::new(crate::os::host::new_run_id);
    survey.add_report(tree);
    assert_eq!(survey.finish().unwrap().report(tree)["anonymized"], true);
}

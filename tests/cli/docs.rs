//! The manual says what the binary does.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::rig::*;

/// The flags on the lines that define them.
fn flags<'a>(definitions: impl Iterator<Item = &'a str>) -> BTreeSet<String> {
    let words = definitions.flat_map(|line| {
        line.split([' ', ',', '[', '='])
            .take_while(|word| word.is_empty() || word.starts_with('-'))
    });
    words
        .filter(|word| !word.is_empty())
        .map(String::from)
        .collect()
}

const COMMANDS: [&str; 14] = [
    "",
    "list",
    "verify",
    "report",
    "report list",
    "report show",
    "report export",
    "report diff",
    "report schema",
    "profile",
    "profile list",
    "profile show",
    "profile init",
    "completions",
];

fn help(command: &str, flag: &str) -> String {
    let line = format!("COLUMNS=80 gpurun {command} {flag}");
    Rig::bare().sh(&line).ok().stdout
}

fn flags_in_help(help: &str) -> BTreeSet<String> {
    let lines = help.lines();
    flags(lines.filter(|line| line.starts_with("  -") || line.starts_with("      --")))
}

#[test]
fn brief_help_fits_a_screen_and_has_only_real_flags() {
    for command in COMMANDS {
        let brief = help(command, "-h");
        assert!(
            brief.contains(&format!("Usage: gpurun {command}")),
            "{brief}"
        );
        assert!(brief.lines().count() <= 24, "{brief}");
        assert!(brief.lines().all(|line| line.len() <= 80), "{brief}");
        let all = flags_in_help(&help(command, "--help"));
        assert!(flags_in_help(&brief).is_subset(&all), "{brief}");
    }
}

#[test]
fn brief_help_is_found_after_other_options_and_is_left_to_a_command() {
    assert_eq!(help("-p a100", "-qh"), help("", "-h"));
    assert_eq!(help("-p a100 list", "-h"), help("list", "-h"));
    assert_eq!(help("--simulate lab --no-report echo", "-h"), "-h\n");
}

#[test]
fn the_man_page_has_each_flag_and_no_other() {
    let page = document("man/gpurun.1")
        .replace("\\-", "-")
        .replace("\\fB", "")
        .replace("\\fR", "");
    let defined = flags_in_help(&COMMANDS.map(|command| help(command, "--help")).concat());
    assert!(defined.len() > 30);
    assert_eq!(
        flags(page.split(".TP\n").filter_map(|entry| entry.lines().next())),
        defined
    );
}

#[test]
fn completions_know_the_flags() {
    for shell in ["bash", "zsh", "fish"] {
        Rig::bare()
            .sh(&format!("gpurun completions {shell}"))
            .ok()
            .prints("combined-memory")
            .prints("allow-simulated");
    }
}

#[test]
fn the_readmes_first_launch_runs_on_any_machine() {
    let readme = document("README.md");
    let first = readme
        .lines()
        .find(|line| line.starts_with("gpurun "))
        .unwrap();
    assert_eq!(
        Rig::bare().sh(first).report()["physical_gpu_name"],
        "NVIDIA RTX A6000"
    );
}

#[test]
fn the_example_profile_is_one() {
    let rig = Rig::of(2, A100);
    rig.profile("paper", &code_blocks("docs/profiles.md", "toml")[0]);
    rig.launch("-p paper").gets("0,1");
}

#[test]
fn the_example_of_six_fields_verifies() {
    let rig = Rig::bare();
    rig.write("six.json", &code_blocks("docs/reports.md", "json")[0]);
    rig.sh("gpurun verify -p a6000 six.json").ok();
}

#[test]
fn the_guide_names_every_field_of_the_schema() {
    let schema = Rig::bare().sh("gpurun report schema").json();
    let guides = document("docs/reports.md") + &document("docs/profiles.md");
    let types = schema["$defs"]
        .as_object()
        .unwrap()
        .iter()
        .filter(|(name, _)| *name != "Request")
        .map(|(_, schema)| schema);
    for field in types
        .chain([&schema])
        .filter_map(|schema| schema.get("properties").and_then(Value::as_object))
        .flat_map(|fields| fields.keys())
    {
        assert!(guides.contains(&format!("`{field}`")), "{field}");
    }
}

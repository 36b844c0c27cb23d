//! The manual says what the binary does.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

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

/// The README's machine is busier, so only the words that begin each line at the margin are compared.
#[test]
fn the_readmes_listing_is_laid_out_as_it_shows() {
    let transcript = code_block("README.md", "console", "$ gpurun list");
    let (command, shown) = transcript[2..].split_once('\n').unwrap();
    let outline = |text: &str| {
        let first_words = text.lines().filter_map(|line| line.split(' ').next());
        Vec::from_iter(
            first_words
                .filter(|word| !word.is_empty())
                .map(String::from),
        )
    };
    let rig = Rig::of(1, A6000);
    let _somebody = rig.hold("");
    assert_eq!(outline(&rig.sh(command).ok().stdout), outline(shown));
}

fn pages() -> Vec<PathBuf> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let docs = fs::read_dir(root.join("docs")).unwrap();
    let pages = docs.map(|entry| entry.unwrap().path());
    let at_the_top = ["README.md", "CHANGELOG.md"].map(|name| root.join(name));
    pages.chain(at_the_top).collect()
}

/// What a link to a heading has after its `#`.
fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase();
    let is_kept = |c: char| c.is_alphanumeric() || " -_".contains(c);
    words.replace(|c| !is_kept(c), "").replace(' ', "-")
}

#[test]
fn each_link_leads_to_a_page_and_a_heading() {
    for page in pages() {
        let text = fs::read_to_string(&page).unwrap();
        for rest in text.split("](").skip(1) {
            let link = rest.split(')').next().unwrap();
            let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
            let target = match file {
                "" => Ok(text.clone()),
                file => fs::read_to_string(page.with_file_name(file)),
            };
            let target = target.unwrap_or_else(|error| panic!("{page:?}: {link}: {error}"));
            let mut headings = target.lines().filter(|line| line.starts_with('#'));
            let is_found = wanted.is_empty() || headings.any(|line| anchor(line) == wanted);
            assert!(is_found, "{page:?}: {link}");
        }
    }
}

#[test]
fn the_readme_lists_each_page() {
    let readme = document("README.md");
    for page in pages()
        .iter()
        .filter(|page| page.parent().unwrap().ends_with("docs"))
    {
        let name = page.file_name().unwrap().display();
        assert!(readme.contains(&format!("](docs/{name}) |")), "{name}");
    }
}

#[test]
fn the_example_profile_is_one() {
    let rig = Rig::of(2, A100);
    rig.profile("paper", &code_blocks("docs/profiles.md", "toml")[0]);
    rig.launch("-p paper").gets("0,1");
}

#[test]
fn the_example_of_defaults_holds_under_a_profile() {
    let rig = Rig::of(1, A6000);
    let defaults = code_block("docs/profiles.md", "toml", "watch");
    rig.write("home/.config/gpurun/defaults.toml", defaults);
    assert_eq!(rig.launch("-p a6000").report()["run"]["exit_code"], 0);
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
        let in_words_or_in_an_example = [format!("`{field}`"), format!("\"{field}\":")];
        let is_named = in_words_or_in_an_example
            .iter()
            .any(|name| guides.contains(name));
        assert!(is_named, "{field}");
    }
}

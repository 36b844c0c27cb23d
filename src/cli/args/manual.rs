//! The parts of the man pages that follow from the flags, and the tests that keep them current.
//!
//! `UPDATE_MAN_PAGES=1 cargo test --lib args::manual` rewrites those parts, and folds long lines in
//! the rest, which is written by hand.

use std::fs;
use std::path::Path;

use clap::{Arg, ArgAction, Command, CommandFactory};
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};
use strum::VariantArray;

use super::Cli;
use crate::policy::{Conflict, REQUEST_KEYS};
use crate::text::join;

const BEGIN: &str = ".\\\" Generated from here; see src/cli/args/manual.rs.\n";
const END: &str = ".\\\" End of what is generated.\n";

#[test]
fn the_page_of_the_command_has_its_present_options() {
    let mut gpurun = Cli::command();
    gpurun.build();
    let mut generated = options("gpurun", &gpurun.get_arguments().collect::<Vec<_>>());
    for subcommand in gpurun.get_subcommands() {
        let own: Vec<&Arg> = subcommand
            .get_arguments()
            .filter(|flag| !is_shared(flag, &gpurun))
            .collect();
        generated += &options(&format!("gpurun {}", subcommand.get_name()), &own);
        for action in subcommand.get_subcommands() {
            let own = action.get_arguments();
            let own: Vec<&Arg> = own.filter(|flag| !is_shared(flag, &gpurun)).collect();
            let name = format!("gpurun {} {}", subcommand.get_name(), action.get_name());
            generated += &options(&name, &own);
        }
    }
    check_page("gpurun.1", &generated);
}

#[test]
fn the_page_of_profiles_has_the_present_request_keys() {
    let gpurun = Cli::command();
    let mut roff = Roff::new();
    for conflict in Conflict::VARIANTS {
        let keys = REQUEST_KEYS
            .iter()
            .filter(|key| key.in_profiles && key.conflicts.contains(conflict));
        let names = join(keys.map(|key| key.name_in_conflict()), ", ");
        roff.text([roman(format!("Give at most one of: {names}."))]);
    }
    for key in REQUEST_KEYS.iter().filter(|key| key.in_profiles) {
        let flag = gpurun
            .get_arguments()
            .find(|flag| flag.get_id() == key.name)
            .unwrap();
        let value = flag.get_value_names().unwrap()[0].as_str();
        let value = match flag.get_action() {
            ArgAction::Append => format!("[{value}]"),
            _ => value.into(),
        };
        roff.control("TP", []);
        roff.control("B", [key.name, "=", &value]);
        roff.text([roman(description(flag))]);
    }
    check_page("gpurun-profile.5", &roff.to_roff());
}

/// Whether a subcommand's flag is also one of a launch, and so has its entry already.
fn is_shared(flag: &Arg, gpurun: &Command) -> bool {
    gpurun
        .get_arguments()
        .any(|other| other.get_id() == flag.get_id() && other.get_help() == flag.get_help())
}

/// A flag's whole comment, as one paragraph.
fn description(flag: &Arg) -> String {
    let comment = flag
        .get_long_help()
        .or(flag.get_help())
        .unwrap()
        .to_string();
    comment
        .replace("\n\n", ". ")
        .trim_end_matches('.')
        .to_owned()
        + "."
}

/// The entries of the flags, in a subsection for each heading of `--help`.
fn options(command: &str, arguments: &[&Arg]) -> String {
    let flags = arguments.iter().filter(|flag| !flag.is_positional());
    let described = flags.map(|&flag| flag.clone().long_help(description(flag)));
    let page = Man::new(
        Command::new("gpurun")
            .disable_help_flag(true)
            .version("0")
            .disable_version_flag(true)
            .args(described),
    );
    let mut rendered = Vec::new();
    page.render_options_section(&mut rendered).unwrap();
    let rendered = String::from_utf8(rendered).unwrap();
    let sections = rendered.find(".SH").map_or("", |start| &rendered[start..]);
    sections
        .replace(
            ".SH OPTIONS",
            &format!(".SS \"{}\"", command.to_uppercase()),
        )
        .replace(".SH", ".SS")
}

fn check_page(name: &str, generated: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("man").join(name);
    let page = fs::read_to_string(&path).unwrap();
    let (before, rest) = page.split_once(BEGIN).unwrap();
    let (committed, after) = rest.split_once(END).unwrap();
    if std::env::var_os("UPDATE_MAN_PAGES").is_some() {
        let page = [before, BEGIN, generated, END, after].concat();
        fs::write(path, folded(&page)).unwrap();
    } else {
        assert!(
            committed == folded(generated),
            "man/{name} is stale; run UPDATE_MAN_PAGES=1 cargo test --lib args::manual"
        );
    }
}

/// With its running text in lines that `mandoc -T lint` does not find too long.
fn folded(roff: &str) -> String {
    let mut page = String::new();
    let mut is_example = false;
    let mut previous = "";
    for line in roff.lines() {
        match line {
            ".nf" | ".EX" => is_example = true,
            ".fi" | ".EE" => is_example = false,
            _ => {}
        }
        // After .TP, one line is the entry's tag.
        if is_example || line.starts_with('.') || previous == ".TP" {
            page += line;
        } else {
            page += &folded_line(line);
        }
        page.push('\n');
        previous = line;
    }
    page
}

fn folded_line(line: &str) -> String {
    const MOST_BYTES: usize = 79;
    let spaces = line.match_indices(' ').map(|(at, _)| at);
    let mut within_reach = spaces.filter(|&at| at <= MOST_BYTES && line.len() > MOST_BYTES);
    // A line that starts with a point or an apostrophe would be a request.
    let fold = within_reach.rfind(|&at| !line[at + 1..].starts_with(['.', '\'', ' ']));
    match fold {
        Some(at) => format!(
            "{}\n{}",
            line[..at].trim_end(),
            folded_line(&line[at + 1..])
        ),
        None => line.into(),
    }
}

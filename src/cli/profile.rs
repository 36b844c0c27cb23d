//! `gpurun profile list|show|init`.

use std::ffi::OsStr;
use std::path::PathBuf;

use super::args::{ProfileAction, SourceArgs};
use super::resolve;
use crate::error::Error;
use crate::gpu::Gpu;
use crate::os::Environment;
use crate::os::output::{print, warn};
use crate::policy::load::{
    FoundProfile, Project, all_profiles, find_profile, load_defaults, load_host_file,
};
use crate::policy::template;
use crate::probe::Probe;
use crate::select::Refusal;
use crate::text::{self, clip, columns, join, printable};

pub fn run(action: &ProfileAction, env: &Environment) -> Result<(), Error> {
    let text = match action {
        ProfileAction::List { names: false, .. } => list(env),
        ProfileAction::List {
            no_project: true, ..
        } => names(env, || None),
        ProfileAction::List { .. } => names(env, nearest_project),
        ProfileAction::Show { profile } => show(profile.as_deref(), env)?,
        ProfileAction::Init(source) => init(source, env)?,
    };
    Ok(print(text)?)
}

fn list(env: &Environment) -> String {
    let mut rows = Vec::new();
    for entry in all_profiles(env, resolve::project_folder()) {
        let description = match entry.load() {
            _ if !is_in_force(&entry, env, nearest_project) => "(hidden by the one above)".into(),
            Ok((policy, _)) => clip(&policy.description.unwrap_or_default(), 100),
            Err(error) => format!("(unusable: {error})"),
        };
        rows.push(vec![entry.name.clone(), entry.source(), description]);
    }
    rows.sort_by_key(|row| row[0].to_ascii_lowercase());
    rows.insert(
        0,
        ["NAME", "SOURCE", "DESCRIPTION"].map(String::from).to_vec(),
    );
    columns(&rows, &[]).join("\n") + "\n"
}

/// Those that can be typed after `-p`, one a line.
fn names(env: &Environment, project: fn() -> Option<PathBuf>) -> String {
    let mut lines = Vec::new();
    for entry in all_profiles(env, project()) {
        // A shell shows its candidates on the terminal, and reads one from each line.
        let is_plain = printable(&entry.name) == entry.name && !entry.name.starts_with('-');
        if is_plain && is_in_force(&entry, env, project) {
            lines.push(entry.name + "\n");
        }
    }
    lines.sort();
    lines.concat()
}

fn nearest_project() -> Option<PathBuf> {
    Project::find().folder
}

/// Whether its name finds it, and not one that is looked for earlier.
fn is_in_force(entry: &FoundProfile, env: &Environment, project: fn() -> Option<PathBuf>) -> bool {
    let found = find_profile(entry.name.as_ref(), env, project);
    found.is_ok_and(|found| found.source() == entry.source())
}

fn show(name: Option<&OsStr>, env: &Environment) -> Result<String, Error> {
    let (mut policy, bytes) = resolve::profile(name, env)?.load()?;
    let mut shown = format!(
        "# {}: {}\n",
        printable(&policy.profile),
        printable(&policy.source)
    );
    for line in text::decode(&bytes).unwrap_or_default().lines() {
        // Tabs are layout here. TOML allows no other ASCII control character, but does allow others.
        shown += &join(line.split('\t').map(printable), "\t");
        shown.push('\n');
    }
    // These are comments, so that the output can still be saved as a profile.
    let layers = [&load_defaults(env)?, &load_host_file(env, false)?.defaults];
    for default in policy.request.take_defaults(&layers, true) {
        let line = policy.request.line(default.key);
        shown += &format!("# {line}, by default from {}\n", printable(&default.source));
    }
    Ok(shown)
}

fn init(source: &SourceArgs, env: &Environment) -> Result<String, Error> {
    let inventory = Probe::everything(&resolve::source(source)?, env)
        .map_err(|fault| Refusal::of_driver(&fault))?;
    let vendor = inventory.vendor_for(None);
    let mut gpus: Vec<&Gpu> = inventory.at(&inventory.positions_of(vendor));
    gpus.retain(|gpu| gpu.fault.is_none());
    // Naming a display adapter in the profile would invite launches onto it.
    if !inventory.has_only_display_adapters() {
        gpus.retain(|gpu| !gpu.is_display_adapter());
    }
    match inventory.driver_fault(vendor) {
        Some(fault) if !fault.missing => return Err(Refusal::of_driver(fault).into()),
        _ if gpus.is_empty() => {
            warn("no GPU is visible here, so the values below are only examples")
        }
        _ => {}
    }
    Ok(template::describe(&gpus, inventory.driver(vendor)))
}

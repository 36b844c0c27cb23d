//! `gpurun report show --command`: the line that repeats a run, and what would keep it from doing so.

use std::path::Path;

use serde_json::Value;

use super::{AuditError, lookup, restore};
use crate::environment::recorded;
use crate::os::Environment;
use crate::os::output::{print, warn};
use crate::policy::load::{Project, find_profile};
use crate::policy::{Policy, builtin};
use crate::report::Report;
use crate::text::{join, json, shell_word};

/// Prints the line for the report at `path`.
pub fn run(path: &Path, env: &Environment) -> Result<(), AuditError> {
    let report = lookup::read(path)?;
    if report.command.is_empty() {
        return Err(AuditError::NoCommand(path.into()));
    }
    let profile = profile_word(&report.policy, env);
    let line = repeating_line(&report, profile, env);
    if line.contains("***") {
        warn("the report has *** for each secret; put them back before running this");
    }
    if report.anonymized {
        warn("the report is anonymized, so its paths and ids are stand-ins");
    }
    if report.simulated {
        warn("the run had simulated GPUs, and this line takes real ones");
    }
    if report.attached {
        warn("the run was attached to a running process; this line starts that program anew");
    }
    if report.rank.is_some() {
        warn("the run was one rank; start this line with the same launcher");
    }
    if let Some(folder) = &report.working_directory
        && std::env::current_dir().is_ok_and(|here| here != Path::new(folder.as_str()))
    {
        warn(&format!("the run was started in {folder}"));
    }
    restore::warn_of_other_code(&report, path, env);
    Ok(print(line + "\n")?)
}

/// The profile's name if that finds the same profile here, and otherwise its path.
fn profile_word<'a>(policy: &'a Policy, env: &Environment) -> &'a str {
    let is_unchanged = |word: &&String| {
        let loaded = find_profile(word.as_ref(), env, || Project::find().folder)
            .and_then(|entry| entry.load());
        loaded.is_ok_and(|(found, _)| found.sha256 == policy.sha256)
    };
    // A FIFO or a device that a report names must not be opened.
    let file = Some(&policy.source).filter(|source| Path::new(source).is_file());
    let name = Some(&policy.profile).filter(|name| !name.contains('/'));
    if let Some(word) = name.into_iter().chain(file).find(is_unchanged) {
        return word;
    }
    let name = &policy.profile;
    warn(&format!(
        "profile {name} is missing here, or has changed since the run"
    ));
    if policy.source == builtin::SOURCE {
        name
    } else {
        &policy.source
    }
}

/// A line that launches the run again from a shell that has the variables `env`. `profile` is
/// the name or path that finds the run's profile there.
pub fn repeating_line(report: &Report, profile: &str, env: &Environment) -> String {
    let mut words = variable_words(report, env);
    words.push("gpurun".into());
    words.push(flag("profile", profile));
    for model in &report.policy.rules.models {
        words.push(flag("model", &model.to_string()));
    }
    let request = json::tree(&report.policy.request);
    for (key, value) in request.as_object().into_iter().flatten() {
        words.extend(request_flag(key, value));
    }
    for (key, value) in &report.labels {
        words.push(flag("label", &format!("{key}={value}")));
    }
    words.push("--".into());
    words.push(report.command_line());
    words.join(" ")
}

/// A call of `env` that leaves the recorded variables as the run had them, if one is needed.
fn variable_words(report: &Report, env: &Environment) -> Vec<String> {
    let mut words = Vec::new();
    for name in env.names() {
        if recorded::affects_numerics(&name) && !report.variables.contains_key(&*name) {
            words.push(format!("-u {}", shell_word(&*name)));
        }
    }
    // A report from elsewhere must not be able to set PATH or LD_PRELOAD.
    for (name, value) in &report.variables {
        if recorded::affects_numerics(name) {
            words.push(format!("{}={}", shell_word(name), value.shell_word()));
        }
    }
    if !words.is_empty() {
        words.insert(0, "env".into());
    }
    words
}

/// With the equals sign, a value that starts with a dash is not taken for another flag.
fn flag(name: &str, value: &str) -> String {
    format!("--{name}={}", shell_word(value))
}

fn request_flag(key: &str, value: &Value) -> Option<String> {
    let name = key.replace('_', "-");
    match value {
        Value::Bool(true) => Some(format!("--{name}")),
        Value::Array(items) if items.is_empty() => None,
        Value::Array(items) => Some(flag(&name, &join(items.iter().map(json::bare), ","))),
        other => Some(flag(&name, &json::bare(other))),
    }
}

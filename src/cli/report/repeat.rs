//! `gpurun report show --command`: the line, and what would keep it from repeating the run.

use std::path::Path;

use crate::environment::Environment;
use crate::error::{Error, StudyError};
use crate::os::output::{print, warn};
use crate::policy::{Policy, builtin};
use crate::report::Report;
use crate::store::profiles;
use crate::store::project::Project;

pub fn print_line(report: &Report, path: &Path, env: &Environment) -> Result<(), Error> {
    if report.command.is_empty() {
        return Err(StudyError::NoCommand(path.into()).into());
    }
    let profile = profile_word(&report.policy, env);
    let line = report.repeating_line(profile, env);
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
    Ok(print(line + "\n")?)
}

/// The profile's name if that finds the same profile here, and otherwise its path.
fn profile_word<'a>(policy: &'a Policy, env: &Environment) -> &'a str {
    let is_unchanged = |word: &&String| {
        let loaded = profiles::find(word.as_ref(), env, || Project::find().folder)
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

//! Finding one report by its path, its run id or its folder, and reading it.

use std::path::{Path, PathBuf};

use super::AuditError;
use super::files::paths_or_default;
use super::study::{Entry, Study};
use super::verify::contradictions;
use crate::os::output::warn;
use crate::os::{Environment, shown};
use crate::report::write::default_folder;
use crate::report::{Report, read_report};

/// The path of the report that `wanted` names, and the study that was read in the search for it.
/// `wanted` is a file, a folder for its latest report, or the start of a run id to look for in `paths`.
pub fn find(
    wanted: Option<&Path>,
    paths: &[PathBuf],
    env: &Environment,
) -> Result<(PathBuf, Study), AuditError> {
    let Some(wanted) = wanted else {
        return latest(&default_folder(env), env);
    };
    let as_id = wanted.to_str().filter(|id| is_hex(id));
    match as_id {
        Some(id) if !wanted.exists() || !paths.is_empty() => by_id(id, paths, env),
        _ if !paths.is_empty() => Err(AuditError::NotARunId(wanted.into())),
        _ if wanted.is_dir() => latest(wanted, env),
        _ => Ok((wanted.into(), Study::default())),
    }
}

fn is_hex(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn latest(folder: &Path, env: &Environment) -> Result<(PathBuf, Study), AuditError> {
    let mut study = Study::default();
    if folder.exists() {
        study.read(&[folder.into()], env)?;
    }
    let latest = study.entries().iter().max_by_key(|entry| entry.time);
    let entry = latest.ok_or_else(|| AuditError::NoReports(vec![folder.into()]))?;
    Ok((entry.path.clone().into(), study))
}

fn by_id(
    start: &str,
    paths: &[PathBuf],
    env: &Environment,
) -> Result<(PathBuf, Study), AuditError> {
    let start = start.to_ascii_lowercase();
    let mut study = Study::default();
    study.read(&paths_or_default(paths, env), env)?;
    let has_id = |entry: &&Entry| (entry.run_id.as_ref()).is_some_and(|id| id.starts_with(&start));
    let matches: Vec<&Entry> = study.entries().iter().filter(has_id).collect();
    match matches[..] {
        [only] => Ok((only.path.clone().into(), study)),
        [] if paths.is_empty() => Err(AuditError::NoSuchRun(start, vec![default_folder(env)])),
        [] => Err(AuditError::NoSuchRun(start, paths.to_vec())),
        _ => {
            let ids = matches.iter().filter_map(|entry| entry.run_id.clone());
            Err(AuditError::SeveralRuns(start, ids.collect()))
        }
    }
}

/// Reads a report, with a warning if it contradicts itself.
pub fn read(path: &Path) -> Result<Report, AuditError> {
    let report = read_report(path)?;
    if let Some(problem) = contradictions(&report).first() {
        warn(&format!("{} contradicts itself: {problem}", shown(path)));
    }
    Ok(report)
}

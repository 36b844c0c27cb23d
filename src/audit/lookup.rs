//! Finding one report by its path, its run id or its folder, and reading it.

use std::path::{Path, PathBuf};

use super::AuditError;
use super::files::paths_or_default;
use super::study::{Entry, Study};
use super::unreported::is_in_use;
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
        return latest(paths_or_default(&[], env)?, env);
    };
    match as_run_id(wanted, paths) {
        Some(id) => {
            let search = IdSearch::of(paths, id, env)?;
            Ok((search.by_id(id)?, search.study))
        }
        None if !paths.is_empty() => Err(AuditError::NotARunId(wanted.into())),
        None if wanted.is_dir() => latest(vec![wanted.into()], env),
        None => Ok((wanted.into(), Study::default())),
    }
}

/// As `find`, for two reports, of which either or both may be named by a run id.
pub fn find_two(
    wanted: [&Path; 2],
    paths: &[PathBuf],
    env: &Environment,
) -> Result<[PathBuf; 2], AuditError> {
    let search = match wanted.iter().find_map(|it| as_run_id(it, paths)) {
        Some(id) => Some(IdSearch::of(paths, id, env)?),
        None if paths.is_empty() => None,
        None => return Err(AuditError::NotARunId(wanted[0].into())),
    };
    let [a, b] = wanted.map(|it| match as_run_id(it, paths).zip(search.as_ref()) {
        Some((id, search)) => search.by_id(id),
        None => find(Some(it), &[], env).map(|(path, _)| path),
    });
    Ok([a?, b?])
}

/// A file of that name goes first, unless there are `paths` to search.
fn as_run_id<'a>(wanted: &'a Path, paths: &[PathBuf]) -> Option<&'a str> {
    let is_hex = |text: &&str| !text.is_empty() && text.bytes().all(|it| it.is_ascii_hexdigit());
    let id = wanted.to_str().filter(is_hex)?;
    (!wanted.exists() || !paths.is_empty()).then_some(id)
}

fn latest(folders: Vec<PathBuf>, env: &Environment) -> Result<(PathBuf, Study), AuditError> {
    let mut study = Study::default();
    study.read(&folders, env)?;
    let latest = study.entries().iter().max_by_key(|entry| entry.time);
    let entry = latest.ok_or(AuditError::NoReports(folders))?;
    Ok((entry.path.clone(), study))
}

/// The reports among which run ids are looked for.
struct IdSearch {
    places: Vec<PathBuf>,
    study: Study,
}

impl IdSearch {
    /// `id` is the first that is wanted, for the error where there is nothing to search.
    fn of(paths: &[PathBuf], id: &str, env: &Environment) -> Result<Self, AuditError> {
        let places = paths_or_default(paths, env)
            .map_err(|_| AuditError::NoSuchRun(id.into(), vec![default_folder(env)]))?;
        let mut study = Study::default();
        study.read(&places, env)?;
        Ok(Self { places, study })
    }

    fn by_id(&self, start: &str) -> Result<PathBuf, AuditError> {
        let start = start.to_ascii_lowercase();
        let has_id = |it: &&Entry| (it.run_id.as_ref()).is_some_and(|id| id.starts_with(&start));
        let matches: Vec<&Entry> = self.study.entries().iter().filter(has_id).collect();
        match matches[..] {
            [only] => Ok(only.path.clone()),
            [] => Err(match self.study.unreported.logs(&start).next() {
                Some(log) if is_in_use(log) => AuditError::StillWaiting(start.clone(), log.into()),
                Some(log) => AuditError::OnlyALog(start.clone(), log.into()),
                None => AuditError::NoSuchRun(start.clone(), self.places.clone()),
            }),
            _ => {
                let ids = matches.iter().filter_map(|entry| entry.run_id.clone());
                Err(AuditError::SeveralRuns(start, ids.collect()))
            }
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

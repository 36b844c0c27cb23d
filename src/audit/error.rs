//! What keeps `gpurun report` and `gpurun verify` from giving an answer.

use std::io;
use std::path::PathBuf;

use nix::errno::Errno;

use super::problem::Problem;
use crate::os::files::InputError;
use crate::os::{describe, shown};
use crate::text::{Invalid, clip, join};

#[derive(Debug, thiserror::Error)]
pub enum AuditError {
    #[error(transparent)]
    Input(#[from] InputError),
    #[error("cannot write to standard output: {}", .0.desc())]
    Output(#[from] Errno),
    #[error("there is no report in {}", all_shown(.0))]
    NoReports(Vec<PathBuf>),
    #[error("there is no report in {}; to read another folder, name it last, or . for this one", shown(.0))]
    NoDefaultFolder(PathBuf),
    #[error(
        "no file is named {0}, and no run id in {places} starts so\n\
         to search another folder, name it last, as in: gpurun report show {0} FOLDER",
        places = all_shown(.1),
    )]
    NoSuchRun(String, Vec<PathBuf>),
    #[error("run {0} is alive and has no report, as while it is in the queue; its log is {log}", log = shown(.1))]
    StillWaiting(String, PathBuf),
    #[error("run {0} left no report, as after a reboot; its command is the first line of {log}", log = shown(.1))]
    OnlyALog(String, PathBuf),
    #[error("no run in {places} matches {1}, so there is nothing to export", places = all_shown(.0))]
    NoMatch(Vec<PathBuf>, String),
    #[error("cannot tell which runs match: {} and {} have one run id, and differ", shown(.0), shown(.1))]
    Conflict(PathBuf, PathBuf),
    #[error("{count} run ids start with {0}: {ids}", count = .1.len(), ids = clip(&.1.join(", "), 175))]
    SeveralRuns(String, Vec<String>),
    #[error("{} is not a run id; folders to search go only with a run id", shown(.0))]
    NotARunId(PathBuf),
    #[error("{} records no command", shown(.0))]
    NoCommand(PathBuf),
    #[error("{} records no Python packages; a launch of Python records them with --provenance", shown(.0))]
    NoPackages(PathBuf),
    #[error("cannot export an artifact that has been altered: {path}: {1}", path = shown(.0))]
    Altered(PathBuf, Problem),
    #[error("cannot anonymize these reports: {0}")]
    CannotAnonymize(Invalid),
    #[error("cannot anonymize {}: with stand-ins it would not verify as it does now", shown(.0))]
    VerdictWouldChange(PathBuf),
    #[error("{} exists, and export never overwrites; the first argument names a new folder, and the reports follow", shown(.0))]
    Exists(PathBuf),
    #[error("cannot write {}: {}", shown(.0), describe(.1))]
    CannotWrite(PathBuf, io::Error),
}

fn all_shown(paths: &[PathBuf]) -> String {
    join(paths.iter().map(shown), ", ")
}

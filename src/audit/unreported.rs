//! Detached launches that have a log and no report, without which a sweep would look complete.
//!
//! A waiter writes its report when it leaves the queue, and cannot if it is killed outright.

use std::collections::{BTreeMap, HashSet};
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

use super::files::{Content, Found, is_own};
use super::study::fingerprint;
use crate::os::output::warn;
use crate::os::shown;
use crate::report::Document;
use crate::text::counted;

#[derive(Default)]
pub struct Unreported {
    /// This user's logs, by run id. Nobody else's can be opened.
    logs: BTreeMap<String, PathBuf>,
    /// Of the run ids of detached launches.
    reported: HashSet<u64>,
}

impl Unreported {
    /// For each file of a search.
    pub fn note(&mut self, found: &Found) {
        match &found.content {
            Content::Document(Document::Report(report)) if report.detached => {
                self.reported.insert(fingerprint(&report.run_id));
            }
            Content::Log if (found.path.metadata()).is_ok_and(|it| it.is_file() && is_own(&it)) => {
                let run_id = found.path.file_stem().unwrap_or_default().to_string_lossy();
                self.logs.insert(run_id.into(), found.path.into());
            }
            _ => {}
        }
    }

    /// Those whose run ids start with `start`.
    pub fn logs(&self, start: &str) -> impl Iterator<Item = &Path> {
        let logs = self.logs.iter().filter(move |(run_id, _)| {
            run_id.starts_with(start) && !self.reported.contains(&fingerprint(run_id))
        });
        logs.map(|(_, log)| log.as_path())
    }

    pub fn warn(&self) {
        let (waiting, lost): (Vec<&Path>, Vec<&Path>) =
            self.logs("").partition(|log| is_in_use(log));
        if !waiting.is_empty() {
            let runs = counted(waiting.len(), "detached run");
            warn(&format!(
                "no report of {runs} still alive, as while in the queue; see gpurun list"
            ));
        }
        if let Some(log) = lost.first() {
            warn(&format!(
                "no report of {}, as after a reboot; a log has its command in its first line, and can then be deleted: {}",
                counted(lost.len(), "detached run"),
                shown(log),
            ));
        }
    }
}

/// A launch keeps its log locked.
pub fn is_in_use(log: &Path) -> bool {
    File::open(log).is_ok_and(|log| matches!(log.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

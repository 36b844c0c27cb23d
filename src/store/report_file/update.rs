//! Replacing a run's own report, wherever later launches to the same path have moved it.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::rename::{Held, is_moved_form};
use super::{HiddenFile, WriteError, parent, remove};
use crate::os::files::present_path;
use crate::report::Report;
use crate::store::durable::sync_folder;

/// A launch can be moving the report just as it is looked for.
const TRIES: usize = 5;

/// A report that is on disk.
pub struct Written {
    /// Where it was last seen.
    pub path: PathBuf,
    /// Kept open, to be found again if it is renamed.
    folder: Option<File>,
}

impl Written {
    pub fn at(path: PathBuf) -> Self {
        Self { path, folder: None }
    }

    /// For a job's report. A script often gives its output folder a final name as its last step.
    pub fn following_its_folder(self) -> Self {
        Self {
            folder: File::open(parent(&self.path)).ok(),
            ..self
        }
    }

    /// On failure the report stays as it was.
    pub fn update(&mut self, report: &Report) -> Result<(), WriteError> {
        self.replace(report)
            .map_err(|error| WriteError::Update(self.path.clone(), error))
    }

    /// For a report that says that a command started, when it did not. Having none is better than keeping that.
    pub fn correct(&mut self, report: &Report) -> Result<(), WriteError> {
        self.update(report).inspect_err(|_| {
            if let Ok(_held) = self.find(&report.run_id) {
                remove(&self.path);
            }
        })
    }

    fn replace(&mut self, report: &Report) -> io::Result<()> {
        if let Some(folder) = self.folder.as_ref().and_then(present_path) {
            self.path = folder.join(self.path.file_name().unwrap_or_default());
        }
        let draft = HiddenFile::new(parent(&self.path), report)?;
        let held = self.find(&report.run_id)?;
        fs::rename(&draft.path, &self.path)?;
        drop(held);
        sync_folder(parent(&self.path))
    }

    /// Points `path` at the file that has this run id, and holds it there.
    fn find(&mut self, run_id: &str) -> io::Result<Held> {
        for _ in 0..TRIES {
            let moved = std::iter::once_with(|| moved_forms(&self.path)).flatten();
            let mut candidates = [self.path.clone()].into_iter().chain(moved);
            let Some(path) = candidates.find(|path| has_run_id(path, run_id)) else {
                continue;
            };
            if let Some(held) = Held::new(&path).filter(|_| has_run_id(&path, run_id)) {
                self.path = path;
                return Ok(held);
            }
        }
        Err(io::Error::other("it has been moved or deleted"))
    }
}

fn moved_forms(path: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(parent(path)).into_iter().flatten().flatten();
    let paths = entries.map(|entry| entry.path());
    paths.filter(|other| is_moved_form(other, path)).collect()
}

/// Inodes would not do: the file of a later run can get the number of a deleted report.
fn has_run_id(path: &Path, run_id: &str) -> bool {
    #[derive(Deserialize)]
    struct Identity {
        run_id: String,
    }
    let bytes = path.is_file().then(|| fs::read(path).ok()).flatten();
    let identity = bytes.and_then(|bytes| serde_json::from_slice::<Identity>(&bytes).ok());
    identity.is_some_and(|identity| identity.run_id == run_id)
}

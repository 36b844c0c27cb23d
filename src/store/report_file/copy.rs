//! A report's copy at the top of a job's scratch folder, which is all that HTCondor brings back.

use std::fs;
use std::path::{Path, PathBuf};

use nix::sys::signal::Signal;

use super::{HiddenFile, remove};
use crate::os::signals::SuppressedSignal;
use crate::os::{describe, shown};
use crate::report::Report;

#[derive(Debug, thiserror::Error)]
#[error("the report may not be brought back: cannot copy it to {}: {}", shown(.0), describe(.1))]
pub struct CopyError(PathBuf, std::io::Error);

/// Writes the copy, or replaces it: a run's generated name never changes.
pub fn leave_copy(folder: &Path, report: &Report) -> Result<(), CopyError> {
    let _too_large = SuppressedSignal::new(Signal::SIGXFSZ);
    let path = folder.join(report.file_name());
    let copied = HiddenFile::new(folder, report).and_then(|draft| fs::rename(&draft.path, &path));
    copied.map_err(|error| {
        // An earlier copy would say that the command started.
        if report.error.is_some() {
            remove(&path);
        }
        CopyError(folder.into(), error)
    })
}

//! Reading a file that the user named.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use crate::os::files::read_up_to;
use crate::os::{describe, shown};
use crate::report::{Document, Kind, Report};
use crate::text::{Invalid, json, printable};

/// A file that the user named cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("cannot read {what} {}: {}", shown(.path), printable(&.cause.0))]
pub struct InputError {
    pub what: &'static str,
    pub path: PathBuf,
    pub cause: Invalid,
}

impl InputError {
    pub fn of_report(path: &Path, cause: Invalid) -> Self {
        Self {
            what: "report",
            path: path.into(),
            cause,
        }
    }
}

/// The bytes of a file of at most `limit` bytes. Errors call it `what`, such as "profile".
pub fn read_input(what: &'static str, path: &Path, limit: usize) -> Result<Vec<u8>, InputError> {
    let cause = match File::open(path).and_then(|file| read_up_to(&file, limit)) {
        Ok(bytes) if bytes.len() <= limit => return Ok(bytes),
        Ok(_) => Invalid::too_large(limit),
        Err(error) => Invalid(describe(&error)),
    };
    Err(InputError {
        what,
        path: path.into(),
        cause,
    })
}

/// Reads a file that may be a report. One that cannot be opened counts as damaged.
pub fn read_document(path: &Path) -> Document {
    match File::open(path).and_then(|file| read_up_to(&file, json::MAX_BYTES)) {
        Ok(bytes) => Document::read(
            &path.file_name().unwrap_or_default().to_string_lossy(),
            &bytes,
        ),
        Err(error) => unopenable(&error),
    }
}

pub(super) fn unopenable(error: &io::Error) -> Document {
    Document::Damaged(Invalid(format!("it cannot be opened: {}", describe(error))))
}

/// Reads a file that must be a report.
pub fn read_report(path: &Path) -> Result<(Report, Kind), InputError> {
    let report = read_document(path).into_report();
    report.map_err(|cause| InputError::of_report(path, cause))
}

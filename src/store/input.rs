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

pub fn read_input(what: &'static str, path: &Path, limit: usize) -> Result<Vec<u8>, InputError> {
    let cause = match File::open(path).and_then(|file| read_up_to(&file, limit)) {
        Ok(bytes) if bytes.len() <= limit => return Ok(bytes),
        Ok(_) => format!("it is larger than the limit of {} MiB", limit >> 20),
        Err(error) => describe(&error),
    };
    Err(InputError {
        what,
        path: path.into(),
        cause: Invalid(cause),
    })
}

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

pub fn read_report(path: &Path) -> Result<(Report, Kind), InputError> {
    read_document(path)
        .into_report()
        .map_err(|cause| InputError {
            what: "report",
            path: path.into(),
            cause,
        })
}

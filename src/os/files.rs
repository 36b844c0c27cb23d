//! Reading files that could be anything, and finding the reports in a folder.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::{describe, shown};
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

/// Reads up to one byte more than `limit`, so that the caller can tell when there is too much.
pub fn read_up_to(file: &File, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(8192);
    file.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// A small file of sysfs or procfs, trimmed.
pub fn read_attribute(path: &Path) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&read_up_to(&File::open(path)?, 1 << 20)?).trim().into())
}

pub fn read_input(what: &'static str, path: &Path, limit: usize) -> Result<Vec<u8>, InputError> {
    let cause = match File::open(path).and_then(|file| read_up_to(&file, limit)) {
        Ok(bytes) if bytes.len() <= limit => return Ok(bytes),
        Ok(_) => format!("it is larger than the limit of {} MiB", limit >> 20),
        Err(error) => describe(&error),
    };
    Err(InputError { what, path: path.into(), cause: Invalid(cause) })
}

pub fn read_document(path: &Path) -> Document {
    match File::open(path).and_then(|file| read_up_to(&file, json::MAX_BYTES)) {
        Ok(bytes) => Document::read(&path.file_name().unwrap_or_default().to_string_lossy(), &bytes),
        Err(error) => unopenable(&error),
    }
}

fn unopenable(error: &io::Error) -> Document {
    Document::Damaged(Invalid(format!("it cannot be opened: {}", describe(error))))
}

pub fn read_report(path: &Path) -> Result<(Report, Kind), InputError> {
    read_document(path).into_report().map_err(|cause| InputError { what: "report", path: path.into(), cause })
}

/// Finds reports, each file once however many paths and links lead to it.
#[derive(Default)]
pub struct Finder {
    seen: HashSet<(u64, u64)>,
}

impl Finder {
    /// Calls `visit` for `path` itself, saying that it was named, or for each JSON file below it, in order.
    pub fn walk(&mut self, path: &Path, mut visit: impl FnMut(&Path, Document, bool)) {
        if !path.is_dir() {
            if path.metadata().ok().is_none_or(|file| self.is_new(&file)) {
                visit(path, read_document(path), true);
            }
            return;
        }
        let is_json =
            |path: &Path| path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"));
        let mut entries = WalkDir::new(path)
            .follow_links(true)
            .sort_by(|a, b| a.path().as_os_str().cmp(b.path().as_os_str()))
            .into_iter();
        while let Some(entry) = entries.next() {
            match entry {
                Ok(entry) if entry.file_type().is_dir() => {
                    if entry.path().metadata().is_ok_and(|folder| !self.is_new(&folder)) {
                        entries.skip_current_dir();
                    }
                }
                Ok(entry) if is_json(entry.path()) => match entry.path().metadata() {
                    // Opening a FIFO would wait for ever.
                    Ok(file) if !file.is_file() => {
                        visit(entry.path(), Document::Other(Invalid(String::new())), false)
                    }
                    Ok(file) if !self.is_new(&file) => {}
                    _ => visit(entry.path(), read_document(entry.path()), false),
                },
                Ok(_) => {}
                // What cannot be opened may hide a report, unless it is a loop or a dead link to something else.
                Err(error) => {
                    let at = error.path().unwrap_or(path);
                    if let Some(error) =
                        error.io_error().filter(|_| is_json(at) || at.is_dir() || !at.is_symlink())
                    {
                        visit(at, unopenable(error), false);
                    }
                }
            }
        }
    }

    /// Hard links are separate files to whoever made them.
    fn is_new(&mut self, file: &std::fs::Metadata) -> bool {
        (file.is_file() && file.nlink() > 1) || self.seen.insert((file.dev(), file.ino()))
    }
}

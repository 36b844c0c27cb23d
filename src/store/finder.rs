//! Finding the reports in a results folder.

use std::collections::HashSet;
use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use walkdir::WalkDir;

use super::input::{read_document, unopenable};
use super::report_file;
use crate::os::files::read_up_to;
use crate::report::Document;
use crate::text::{Invalid, json};

/// Meets each file once, however many paths and links lead to it.
#[derive(Default)]
pub struct Finder {
    seen: HashSet<(u64, u64)>,
}

impl Finder {
    /// Calls `visit` for `path` itself, saying that it was named, or in order for what may be a report below it.
    pub fn walk(&mut self, path: &Path, mut visit: impl FnMut(&Path, Document, bool)) {
        if !path.is_dir() {
            if path.metadata().ok().is_none_or(|file| self.is_new(&file)) {
                visit(path, read_document(path), true);
            }
            return;
        }
        let walk = WalkDir::new(path).follow_links(true);
        let mut entries = walk
            .sort_by(|a, b| a.path().as_os_str().cmp(b.path().as_os_str()))
            .into_iter();
        while let Some(entry) = entries.next() {
            let entry = match entry {
                Ok(entry) => entry,
                // What cannot be opened may hide a report, unless it is a loop or a dead link to something else.
                Err(error) => {
                    let at = error.path().unwrap_or(path);
                    if let Some(error) = error
                        .io_error()
                        .filter(|_| is_json(at) || at.is_dir() || !at.is_symlink())
                    {
                        visit(at, unopenable(error), false);
                    }
                    continue;
                }
            };
            let at = entry.path();
            match at.metadata() {
                Ok(folder) if folder.is_dir() && !self.is_new(&folder) => {
                    entries.skip_current_dir()
                }
                Ok(folder) if folder.is_dir() => {}
                Ok(file) if !is_json(at) && !begins_as_a_report(at, &file) => {}
                // Opening a FIFO would wait for ever.
                Ok(file) if !file.is_file() => visit(
                    at,
                    Document::Other(Invalid("it is not a file".into())),
                    false,
                ),
                Ok(file) if !self.is_new(&file) => {}
                Err(_) if !is_json(at) => {}
                _ => visit(at, read_document(at), false),
            }
        }
    }

    /// Hard links are separate files to whoever made them.
    fn is_new(&mut self, file: &Metadata) -> bool {
        (file.is_file() && file.nlink() > 1) || self.seen.insert((file.dev(), file.ino()))
    }
}

fn is_json(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("json"))
}

/// `--report` takes any name, and an audit must not miss a run for that.
fn begins_as_a_report(path: &Path, file: &Metadata) -> bool {
    const START: &[u8] = b"{\n  \"schema_version\"";
    file.is_file()
        && file.len() <= json::MAX_BYTES as u64
        && !report_file::is_draft(path)
        && File::open(path)
            .and_then(|file| read_up_to(&file, START.len()))
            .is_ok_and(|head| head.starts_with(START))
}

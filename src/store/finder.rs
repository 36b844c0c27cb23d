//! Finding the reports among the files and folders that an auditor names.

use std::collections::HashSet;
use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::input::{read_document, unopenable};
use super::report_file;
use crate::os::files::read_up_to;
use crate::report::Document;
use crate::text::{Invalid, json};

/// A file that is, or may be, a report.
pub struct Found<'a> {
    pub path: &'a Path,
    pub document: Document,
    /// Whether it was named itself, rather than met in a folder.
    pub named: bool,
}

/// Visits each file once, however many paths and links lead to it.
pub fn find(paths: &[PathBuf], mut visit: impl FnMut(Found)) {
    let mut seen = Seen::default();
    // Files go first, so that one that is also in a named folder still counts as named.
    let (folders, files): (Vec<_>, Vec<_>) = paths.iter().partition(|path| path.is_dir());
    for path in files {
        if path.metadata().ok().is_none_or(|file| seen.is_new(&file)) {
            let document = read_document(path);
            visit(Found {
                path,
                document,
                named: true,
            });
        }
    }
    for folder in folders {
        search(folder, &mut seen, &mut |path, document| {
            visit(Found {
                path,
                document,
                named: false,
            });
        });
    }
}

/// Visits what may be a report below `folder`, in the order of the names.
fn search(folder: &Path, seen: &mut Seen, visit: &mut dyn FnMut(&Path, Document)) {
    let mut entries = WalkDir::new(folder)
        .follow_links(true)
        .sort_by(|a, b| a.path().as_os_str().cmp(b.path().as_os_str()))
        .into_iter();
    while let Some(entry) = entries.next() {
        let entry = match entry {
            Ok(entry) => entry,
            Err(error) => {
                let path = error.path().unwrap_or(folder);
                // A loop of links comes without an I/O error, and hides nothing.
                if let Some(error) = error.io_error()
                    && may_hide_a_report(path)
                {
                    visit(path, unopenable(error));
                }
                continue;
            }
        };
        let path = entry.path();
        match path.metadata() {
            Ok(inner) if inner.is_dir() => {
                if !seen.is_new(&inner) {
                    entries.skip_current_dir();
                }
            }
            Ok(file) if is_json(path) && !file.is_file() => {
                // It is not opened, because opening a FIFO would wait for ever.
                visit(path, Document::Other(Invalid("it is not a file".into())));
            }
            Ok(file) => {
                if (is_json(path) || begins_as_a_report(path, &file)) && seen.is_new(&file) {
                    visit(path, read_document(path));
                }
            }
            Err(_) if is_json(path) => visit(path, read_document(path)),
            Err(_) => {}
        }
    }
}

/// The device and inode of each file and folder that has been met.
#[derive(Default)]
struct Seen(HashSet<(u64, u64)>);

impl Seen {
    /// Hard links are always new: to whoever made them, they are separate files.
    fn is_new(&mut self, file: &Metadata) -> bool {
        (file.is_file() && file.nlink() > 1) || self.0.insert((file.dev(), file.ino()))
    }
}

/// Whether a path that cannot be opened must fail the audit. Only a dead link that is not named
/// like a report is harmless.
fn may_hide_a_report(path: &Path) -> bool {
    is_json(path) || path.is_dir() || !path.is_symlink()
}

fn is_json(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("json"))
}

/// Whether a file starts as gpurun's reports do. `--report` takes any name, and an audit must not
/// miss a run because its report does not end in .json.
fn begins_as_a_report(path: &Path, file: &Metadata) -> bool {
    const START: &[u8] = b"{\n  \"schema_version\"";
    file.is_file()
        && file.len() <= json::MAX_BYTES as u64
        && !report_file::is_draft(path)
        && File::open(path)
            .and_then(|file| read_up_to(&file, START.len()))
            .is_ok_and(|head| head.starts_with(START))
}

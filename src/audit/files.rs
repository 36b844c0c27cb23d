//! Finding the reports among the files and folders that a user names.

use std::collections::HashSet;
use std::fs::{File, Metadata};
use std::io;
use std::iter::repeat_n;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use glob::Pattern;
use nix::unistd::getuid;
use walkdir::WalkDir;

use super::AuditError;
use crate::os::files::read_up_to;
use crate::os::output::say;
use crate::os::{Environment, shown};
use crate::report::write::{default_folder, is_draft, own_project_folder};
use crate::report::{Document, Report};
use crate::text::{Invalid, json};

/// The file that lists an artifact's other files.
pub const MANIFEST_NAME: &str = "gpurun.sha256";
/// The start of an artifact's name while it is being written.
pub const EXPORT_DRAFT_PREFIX: &str = ".gpurun-export-";

/// `paths` or, if there are none, the default folder, which must then exist.
pub fn paths_or_default(paths: &[PathBuf], env: &Environment) -> Result<Vec<PathBuf>, AuditError> {
    if !paths.is_empty() {
        return Ok(paths.to_vec());
    }
    let own = default_folder(env);
    if own.exists() {
        return Ok(vec![own]);
    }
    let is_chosen = env.setting("GPURUN_REPORT_DIR").is_some();
    let Some(above) = (!is_chosen).then(|| in_a_parent(&own)).flatten() else {
        return Err(AuditError::NoDefaultFolder(own));
    };
    say(&format!("reading {}", shown(&above)));
    Ok(vec![above])
}

/// The report folder called `name` in the nearest parent of the working folder that has one.
fn in_a_parent(name: &Path) -> Option<PathBuf> {
    const WRITABLE_BY_ALL: u32 = 0o002;
    // A launch makes this one where another user has closed the common one, so it goes first.
    let personal = own_project_folder();
    let depth = std::env::current_dir().ok()?.ancestors().count();
    let parents = (1..depth).map(|steps| PathBuf::from_iter(repeat_n("..", steps)));
    let mut candidates = parents.flat_map(|parent| [parent.join(&personal), parent.join(name)]);
    candidates.find(|folder| {
        // Anybody can make a folder in /tmp, and it says nothing of the work that is below that.
        let is_open = |parent: Metadata| parent.mode() & WRITABLE_BY_ALL != 0;
        let is_in_the_open = folder.with_file_name(".").metadata().is_ok_and(is_open);
        let is_own = folder.symlink_metadata().is_ok_and(|it| is_own(&it));
        folder.is_dir() && (is_own || !is_in_the_open)
    })
}

pub fn is_own(file: &Metadata) -> bool {
    file.uid() == getuid().as_raw()
}

/// Whether `report`, which is at `path`, is of this user's run. Anybody can write any uid in a
/// report, but cannot make a file that is another user's.
pub fn is_own_report(path: &Path, report: &Report) -> bool {
    let link_and_file = [path.symlink_metadata(), path.metadata()];
    let is_own_file = link_and_file.iter().all(|it| it.as_ref().is_ok_and(is_own));
    is_own_file && report.uid == Some(getuid().as_raw())
}

pub struct Found<'a> {
    pub path: &'a Path,
    /// The PATH that led to it.
    pub root: &'a Path,
    pub content: Content,
}

pub enum Content {
    /// A file that is, or may be, a report.
    Document(Document),
    /// An artifact's `gpurun.sha256`.
    Manifest,
    /// A detached launch's `RUN_ID.log`. A job can print anything there, such as its own report.
    Log,
    /// A file or a whole folder that is not looked at.
    Excluded,
}

/// How a file came into an audit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    /// The auditor named it, so it must be a launch's report.
    Named,
    /// A folder may hold anything.
    InFolder,
}

impl Found<'_> {
    pub fn origin(&self) -> Origin {
        if self.path == self.root && !self.root.is_dir() {
            Origin::Named
        } else {
            Origin::InFolder
        }
    }
}

pub struct Finder<'a> {
    exclude: &'a [Pattern],
    /// In `gpurun verify res > res/audit.json`, the shell has made that file before gpurun starts.
    own_output: Option<FileId>,
}

impl<'a> Finder<'a> {
    pub fn new(exclude: &'a [Pattern]) -> Self {
        let stdout = io::stdout().as_fd().try_clone_to_owned().map(File::from);
        let output = stdout.and_then(|file| file.metadata()).ok();
        Self {
            exclude,
            own_output: output.filter(Metadata::is_file).as_ref().map(file_id),
        }
    }

    /// Visits each file once, however many paths and links lead to it.
    pub fn find(&self, paths: &[PathBuf], mut visit: impl FnMut(Found)) {
        let mut seen = HashSet::new();
        // Files go first, so that one that is also in a named folder still counts as named.
        let (folders, files): (Vec<_>, Vec<_>) = paths.iter().partition(|path| path.is_dir());
        for path in files {
            let file = path.metadata().ok();
            if file.is_none_or(|file| !self.is_own_output(&file) && is_new(&file, &mut seen)) {
                let content = if self.excludes(path) {
                    Content::Excluded
                } else {
                    Content::Document(Document::open(path))
                };
                let root = path;
                visit(Found {
                    path,
                    root,
                    content,
                });
            }
        }
        for root in folders {
            self.search(root, &mut seen, &mut |path, content| {
                visit(Found {
                    path,
                    root,
                    content,
                });
            });
        }
    }

    /// Visits what may be a report below `folder`, in the order of the names.
    fn search(
        &self,
        folder: &Path,
        seen: &mut HashSet<FileId>,
        visit: &mut dyn FnMut(&Path, Content),
    ) {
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
                        visit(
                            path,
                            self.unless_excluded(path, || Document::unopenable(error)),
                        );
                    }
                    continue;
                }
            };
            let path = entry.path();
            if !entry.file_type().is_dir() {
                if let Some(content) = self.content_of(path, seen) {
                    visit(path, content);
                }
            } else if self.excludes(path) {
                visit(path, Content::Excluded);
                entries.skip_current_dir();
            } else if is_export_draft(path) || path.metadata().is_ok_and(|it| !is_new(&it, seen)) {
                entries.skip_current_dir();
            }
        }
    }

    /// `None` for a file that is not worth counting, or was met before.
    fn content_of(&self, path: &Path, seen: &mut HashSet<FileId>) -> Option<Content> {
        if path.ends_with(MANIFEST_NAME) {
            if self.excludes(path) {
                return Some(Content::Excluded);
            }
            return Some(Content::Manifest);
        }
        if is_detached_log(path) {
            return Some(Content::Log);
        }
        let is_candidate = match path.metadata() {
            Ok(file) if is_json(path) && !file.is_file() => {
                // It is not opened, because opening a FIFO would wait for ever.
                let other = Document::Other(Invalid("it is not a file".into()));
                return Some(self.unless_excluded(path, || other));
            }
            Ok(file) if self.is_own_output(&file) => false,
            Ok(file) => (is_json(path) || begins_as_a_report(path, &file)) && is_new(&file, seen),
            Err(_) => is_json(path),
        };
        is_candidate.then(|| self.unless_excluded(path, || Document::open(path)))
    }

    fn unless_excluded(&self, path: &Path, read: impl FnOnce() -> Document) -> Content {
        if self.excludes(path) {
            Content::Excluded
        } else {
            Content::Document(read())
        }
    }

    /// Whether a pattern matches the path's last part, or its last several.
    pub fn excludes(&self, path: &Path) -> bool {
        self.exclude.iter().any(|pattern| {
            let mut endings = path
                .ancestors()
                .filter_map(|start| path.strip_prefix(start).ok());
            let within_a_part = glob::MatchOptions {
                require_literal_separator: true,
                ..glob::MatchOptions::new()
            };
            endings.any(|ending| pattern.matches_with(&ending.to_string_lossy(), within_a_part))
        })
    }

    pub fn is_own_output(&self, file: &Metadata) -> bool {
        self.own_output == Some(file_id(file))
    }
}

/// A file's device and inode.
type FileId = (u64, u64);

fn file_id(file: &Metadata) -> FileId {
    (file.dev(), file.ino())
}

/// Adds a file or folder to those that have been met, and says whether it is new among them. Hard
/// links always are: to whoever made them, they are separate files.
fn is_new(file: &Metadata, seen: &mut HashSet<FileId>) -> bool {
    (file.is_file() && file.nlink() > 1) || seen.insert(file_id(file))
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
        && !is_draft(path)
        && File::open(path)
            .and_then(|file| read_up_to(&file, START.len()))
            .is_ok_and(|head| head.starts_with(START))
}

/// Whether it is named RUN_ID.log.
pub fn is_detached_log(path: &Path) -> bool {
    const ID_LENGTH: usize = 32;
    let id = path
        .file_name()
        .and_then(|it| it.to_str()?.strip_suffix(".log"));
    id.is_some_and(|id| id.len() == ID_LENGTH && hex::decode(id).is_ok())
}

/// An export that was killed can leave its draft behind. The reports in it are no part of a study.
fn is_export_draft(folder: &Path) -> bool {
    let name = folder.file_name().unwrap_or_default();
    name.as_encoded_bytes()
        .starts_with(EXPORT_DRAFT_PREFIX.as_bytes())
}

//! Putting a report on disk: whole, synced, and never over another.

mod copy;
mod rename;
mod update;

pub use copy::{CopyError, leave_copy};
pub(super) use rename::move_if_free;
pub use update::Written;

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};

use std::path::{Path, PathBuf};

use nix::sys::signal::Signal;
use nix::unistd::{AccessFlags, access};

use super::durable::{create_folder, sync, sync_folder};
use super::finder::default_folder;
use super::project_folder;
use crate::environment::{Environment, Rank};
use crate::os::signals::SuppressedSignal;
use crate::os::{describe, shown};
use crate::report::{Outcome, Report};
use crate::text::json;
use rename::{displace, move_to_free_name, tagged};

#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    #[error("--report {} is neither a regular file nor a folder; to write no report, use --no-report", shown(.0))]
    NotAFile(PathBuf),
    #[error(
        "cannot write a report to {}: {}\nchoose another place with --report or GPURUN_REPORT_DIR, or use --no-report",
        shown(.0),
        describe(.1),
    )]
    Io(PathBuf, io::Error),
    #[error("cannot update the report {}: {}", shown(.0), describe(.1))]
    Update(PathBuf, io::Error),
}

/// Where a launch is to write its report.
pub enum Destination {
    /// Under a generated name.
    Folder(PathBuf),
    File(PathBuf),
}

impl Destination {
    /// The place `named` by `--report`, or else the default folder. It is checked without creating
    /// anything, so that a bad one is known before any waiting.
    pub fn new(
        named: Option<&Path>,
        env: &Environment,
        rank: Option<&Rank>,
    ) -> Result<Self, WriteError> {
        let default = default_folder(env);
        let given = named.unwrap_or(&default);
        let path = absolute(given).map_err(|error| WriteError::Io(given.into(), error))?;
        let ends_in_slash = given.as_os_str().as_encoded_bytes().ends_with(b"/");
        let destination = if named.is_none() || path.is_dir() || ends_in_slash {
            Self::Folder(path)
        } else {
            let file = follow_links(&path).ok_or(WriteError::NotAFile(path))?;
            match rank.and_then(Rank::number_among_several) {
                Some(number) => Self::File(tagged(&file, &format!("rank{number}"))),
                None => Self::File(file),
            }
        };
        check_writable(destination.folder())?;
        Ok(destination)
    }

    pub fn draft(&self, report: &Report) -> Result<Draft<'_>, WriteError> {
        let file = self.write_synced(report);
        Ok(Draft {
            file: file.map_err(|error| self.failure(error))?,
            destination: self,
        })
    }

    fn write_synced(&self, report: &Report) -> io::Result<HiddenFile> {
        // Past `ulimit -f` a write must fail with a message, and not end gpurun without one.
        let _too_large = SuppressedSignal::new(Signal::SIGXFSZ);
        if self.folder().ends_with(project_folder::NAME) {
            project_folder::create_if_shared(self.folder(), &report.run_id)?;
        }
        create_folder(self.folder())?;
        HiddenFile::new(self.folder(), report)
    }

    fn failure(&self, error: io::Error) -> WriteError {
        let (Self::Folder(named) | Self::File(named)) = self;
        WriteError::Io(named.clone(), error)
    }

    /// A launch takes a named file's place, and the earlier file gets a number. Any other outcome
    /// goes beside an earlier file, so that the name keeps meaning the last launch.
    fn move_into_place(&self, draft: &Path, report: &Report) -> io::Result<PathBuf> {
        match self {
            Self::Folder(folder) => move_to_free_name(draft, &folder.join(report.file_name())),
            Self::File(file) if report.outcome == Outcome::Launched => {
                displace(draft, file, &report.run_id)
            }
            Self::File(file) => {
                if move_if_free(draft, file)? {
                    Ok(file.clone())
                } else {
                    move_to_free_name(draft, &tagged(file, report.outcome.into()))
                }
            }
        }
    }

    fn folder(&self) -> &Path {
        match self {
            Self::Folder(folder) => folder,
            Self::File(file) => parent(file),
        }
    }
}

/// A report that is on disk, and has yet to get its name.
pub struct Draft<'a> {
    file: HiddenFile,
    destination: &'a Destination,
}

impl Draft<'_> {
    pub fn publish(self, report: &Report) -> Result<Written, WriteError> {
        let destination = self.destination;
        let named = destination.move_into_place(&self.file.path, report);
        let path = named.map_err(|error| destination.failure(error))?;
        if let Err(error) = sync_folder(destination.folder()) {
            // The command will not start, so a report that says it did must not stay.
            remove(&path);
            return Err(destination.failure(error));
        }
        Ok(Written::at(path))
    }
}

pub(super) const DRAFT_PREFIX: &str = ".gpurun-";

/// A launch that was killed can leave a draft behind. It is no report.
pub fn is_draft(path: &Path) -> bool {
    path.file_name()
        .is_some_and(|name| name.as_encoded_bytes().starts_with(DRAFT_PREFIX.as_bytes()))
}

/// A synced report under a hidden name, removed unless it has been moved.
struct HiddenFile {
    path: PathBuf,
}

impl HiddenFile {
    fn new(folder: &Path, report: &Report) -> io::Result<Self> {
        let path = folder.join(format!("{DRAFT_PREFIX}{}.tmp", report.run_id));
        let mut file = File::create_new(&path)?;
        let draft = Self { path };
        file.write_all(json::pretty(report).as_bytes())?;
        sync(&file)?;
        Ok(draft)
    }
}

impl Drop for HiddenFile {
    fn drop(&mut self) {
        remove(&self.path);
    }
}

/// Removes a file if it can. Callers are cleaning up, and have a better error to report.
fn remove(path: &Path) {
    let _ = fs::remove_file(path);
}

fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn absolute(path: &Path) -> io::Result<PathBuf> {
    std::path::absolute(path).map_err(|error| match error.kind() {
        ErrorKind::NotFound => io::Error::other("the working folder has been deleted"),
        _ => error,
    })
}

/// Checks the folder or, if it is still to be created, its nearest parent that exists.
fn check_writable(folder: &Path) -> Result<(), WriteError> {
    let existing = folder
        .ancestors()
        .find(|folder| folder.exists())
        .unwrap_or(folder);
    // With "." added, the check fails for a file that is in a folder's place.
    access(&existing.join("."), AccessFlags::W_OK | AccessFlags::X_OK)
        .map_err(|errno| WriteError::Io(folder.into(), errno.into()))
}

/// The regular or missing file that a path leads to, or `None` if it leads to anything else.
fn follow_links(path: &Path) -> Option<PathBuf> {
    // As many as Linux follows.
    const MOST_LINKS: usize = 40;
    let mut path = path.to_owned();
    for _ in 0..MOST_LINKS {
        if fs::symlink_metadata(&path)
            .ok()
            .is_none_or(|file| file.is_file())
        {
            return Some(path);
        }
        // /dev/stdout leads through /proc to whichever log the output goes to, which gpurun must not move.
        if fs::canonicalize(parent(&path)).is_ok_and(|folder| folder.starts_with("/proc")) {
            return None;
        }
        path = parent(&path).join(fs::read_link(&path).ok()?);
    }
    None
}

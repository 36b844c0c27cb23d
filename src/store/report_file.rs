//! Putting a report on disk: whole, synced, and never over another.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};

use crate::environment::{Environment, Rank};
use crate::os::{describe, shown};
use crate::report::{Outcome, Report};
use crate::text::json;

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
}

pub enum Destination {
    /// Under a generated name.
    Folder(PathBuf),
    File(PathBuf),
}

/// A report that is on disk.
pub struct Written {
    pub path: PathBuf,
    inode: u64,
}

impl Destination {
    /// Checks the place without creating anything, so that a bad one is known before any waiting.
    pub fn new(
        named: Option<&Path>,
        env: &Environment,
        rank: Option<&Rank>,
    ) -> Result<Self, WriteError> {
        let default = Path::new(
            env.setting("GPURUN_REPORT_DIR")
                .unwrap_or("gpurun-reports".as_ref()),
        );
        let given = named.unwrap_or(default);
        let path = std::path::absolute(given).map_err(|error| {
            let gone = error.kind() == ErrorKind::NotFound;
            WriteError::Io(
                given.into(),
                if gone {
                    io::Error::other("the working folder has been deleted")
                } else {
                    error
                },
            )
        })?;
        let destination = if named.is_none()
            || path.is_dir()
            || given.as_os_str().as_encoded_bytes().ends_with(b"/")
        {
            Self::Folder(path)
        } else {
            let file = follow_links(&path).ok_or(WriteError::NotAFile(path))?;
            match rank.and_then(Rank::number_among_several) {
                Some(number) => Self::File(tagged(&file, &format!("rank{number}"))),
                None => Self::File(file),
            }
        };
        let folder = destination.folder();
        let existing = folder
            .ancestors()
            .find(|folder| folder.exists())
            .unwrap_or(folder);
        access(&existing.join("."), AccessFlags::W_OK | AccessFlags::X_OK)
            .map_err(|errno| WriteError::Io(folder.into(), errno.into()))?;
        Ok(destination)
    }

    fn folder(&self) -> &Path {
        match self {
            Self::Folder(folder) => folder,
            Self::File(file) => parent(file),
        }
    }

    pub fn write(&self, report: &Report) -> Result<Written, WriteError> {
        let (Self::Folder(named) | Self::File(named)) = self;
        let write = || {
            create_folder(self.folder())?;
            let draft = Draft::new(self.folder(), report)?;
            let path = match self {
                Self::Folder(folder) => {
                    move_to_free_name(&draft.path, &folder.join(report.file_name()))?
                }
                Self::File(file) if report.outcome == Outcome::Launched => {
                    displace(&draft.path, file, &report.run_id)?
                }
                Self::File(file) if move_if_free(&draft.path, file)? => file.clone(),
                Self::File(file) => {
                    move_to_free_name(&draft.path, &tagged(file, report.outcome.into()))?
                }
            };
            // The command will not start, so a report that says it did must not stay.
            sync_folder(self.folder()).inspect_err(|_| drop(fs::remove_file(&path)))?;
            Ok(Written {
                path,
                inode: draft.inode,
            })
        };
        write().map_err(|error| WriteError::Io(named.clone(), error))
    }
}

impl Written {
    /// Replaces the report, wherever a later launch to the same path has moved it.
    pub fn amend(&self, report: &Report) -> Result<(), WriteError> {
        let is_ours =
            |path: &PathBuf| fs::metadata(path).is_ok_and(|file| file.ino() == self.inode);
        let moved = (1..)
            .map(|number: u64| tagged(&self.path, &number.to_string()))
            .take_while(|path| path.exists());
        let Some(path) = [self.path.clone()].into_iter().chain(moved).find(is_ours) else {
            return Ok(());
        };
        let replace =
            Draft::new(parent(&path), report).and_then(|draft| fs::rename(&draft.path, &path));
        // No report is better than one that says the command started.
        let replace = replace.inspect_err(|_| drop(fs::remove_file(&path)));
        replace
            .and_then(|()| sync_folder(parent(&path)))
            .map_err(|error| WriteError::Io(path, error))
    }
}

const DRAFT_PREFIX: &str = ".gpurun-";

/// A launch that was killed can leave one behind, for a command that never started.
pub fn is_draft(path: &Path) -> bool {
    path.file_name()
        .is_some_and(|name| name.as_encoded_bytes().starts_with(DRAFT_PREFIX.as_bytes()))
}

/// A synced report under a hidden name, removed unless it has been moved.
struct Draft {
    path: PathBuf,
    inode: u64,
}

impl Draft {
    fn new(folder: &Path, report: &Report) -> io::Result<Self> {
        let path = folder.join(format!("{DRAFT_PREFIX}{}.tmp", report.run_id));
        let mut file = File::create_new(&path)?;
        let mut draft = Self { path, inode: 0 };
        file.write_all(json::pretty(report).as_bytes())?;
        sync(&file)?;
        draft.inode = file.metadata()?.ino();
        Ok(draft)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// The regular or missing file that a path leads to.
fn follow_links(path: &Path) -> Option<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..40 {
        match fs::symlink_metadata(&path) {
            Err(_) => return Some(path),
            Ok(file) if file.is_file() => return Some(path),
            // /dev/stdout leads to whichever log the output is going to, which is not gpurun's to move.
            Ok(_)
                if fs::canonicalize(parent(&path))
                    .is_ok_and(|folder| folder.starts_with("/proc")) =>
            {
                return None;
            }
            Ok(_) => path = parent(&path).join(fs::read_link(&path).ok()?),
        }
    }
    None
}

/// NAME.json becomes NAME.tag.json.
fn tagged(path: &Path, tag: &str) -> PathBuf {
    let mut name = OsString::from(path.file_stem().unwrap_or_default());
    name.push(format!(".{tag}."));
    name.push(path.extension().unwrap_or("json".as_ref()));
    path.with_file_name(name)
}

/// Moves `draft` to `path`, keeping whatever is there under the next free number.
fn displace(draft: &Path, path: &Path, run_id: &str) -> io::Result<PathBuf> {
    while !move_if_free(draft, path)? {
        if fs::symlink_metadata(path).is_ok_and(|earlier| !earlier.is_file()) {
            return Err(io::Error::other(
                "something that is not a regular file has that name",
            ));
        }
        // First to a name that is this launch's alone, so that of two launches only one takes the earlier file.
        let aside = tagged(path, &run_id[..12]);
        match fs::rename(path, &aside) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            moved => drop(moved.and_then(|()| move_to_free_number(&aside, path))?),
        }
    }
    Ok(path.into())
}

fn move_to_free_name(from: &Path, to: &Path) -> io::Result<PathBuf> {
    if move_if_free(from, to)? {
        Ok(to.into())
    } else {
        move_to_free_number(from, to)
    }
}

/// Searches by doubling and halving, so that the cost does not grow with the number of earlier reports.
fn move_to_free_number(from: &Path, base: &Path) -> io::Result<PathBuf> {
    let numbered = |number: u64| tagged(base, &number.to_string());
    let is_taken = |number| fs::symlink_metadata(numbered(number)).is_ok();
    let mut free = (0..40)
        .map(|power| 1 << power)
        .find(|&number| !is_taken(number))
        .unwrap_or(1);
    let mut taken = free / 2;
    while free - taken > 1 {
        let middle = taken.midpoint(free);
        if is_taken(middle) {
            taken = middle
        } else {
            free = middle
        }
    }
    while !move_if_free(from, &numbered(free))? {
        free += 1;
    }
    Ok(numbered(free))
}

/// Renames unless `to` exists, by the best means that the file system has.
fn move_if_free(from: &Path, to: &Path) -> io::Result<bool> {
    let by_link = |_| fs::hard_link(from, to).and_then(|()| fs::remove_file(from));
    let under_lock = |_| {
        // Not atomic by itself, so launches take turns where the file system has locks.
        let folder = File::open(parent(to))?;
        let _ = folder.lock();
        if fs::symlink_metadata(to).is_ok() {
            Err(ErrorKind::AlreadyExists.into())
        } else {
            fs::rename(from, to)
        }
    };
    let settled = |result: io::Result<()>| match result {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        other => other.map(|()| true),
    };
    settled(rename_no_replace(from, to))
        .or_else(|error| settled(by_link(error)))
        .or_else(|error| settled(under_lock(error)))
}

#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn rename_no_replace(from: &Path, to: &Path) -> io::Result<()> {
    use nix::libc::{AT_FDCWD, RENAME_NOREPLACE, SYS_renameat2, syscall};
    use nix::{NixPath, errno::Errno};

    // The bare system call: glibc has had a wrapper only since 2.28, and cluster nodes are older.
    let result = from.with_nix_path(|from| {
        // SAFETY: both paths are NUL-terminated and outlive the call.
        to.with_nix_path(|to| unsafe {
            syscall(
                SYS_renameat2,
                AT_FDCWD,
                from.as_ptr(),
                AT_FDCWD,
                to.as_ptr(),
                RENAME_NOREPLACE,
            )
        })
    })??;
    Ok(Errno::result(result).map(drop)?)
}

#[cfg(not(target_os = "linux"))]
fn rename_no_replace(_: &Path, _: &Path) -> io::Result<()> {
    Err(ErrorKind::Unsupported.into())
}

/// A new folder is itself an entry that has to reach the disk.
fn create_folder(folder: &Path) -> io::Result<()> {
    let missing: Vec<&Path> = folder
        .ancestors()
        .take_while(|folder| !folder.exists())
        .collect();
    if !missing.is_empty() {
        fs::create_dir_all(folder)?;
    }
    missing
        .into_iter()
        .try_for_each(|created| sync_folder(parent(created)))
}

fn sync_folder(folder: &Path) -> io::Result<()> {
    match File::open(folder) {
        // A drop box may be written to and not opened.
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(()),
        opened => sync(&opened?),
    }
}

fn sync(file: &File) -> io::Result<()> {
    match file.sync_all() {
        // Some network and FUSE file systems have no such operation.
        Err(error)
            if matches!(
                error.kind(),
                ErrorKind::InvalidInput | ErrorKind::Unsupported
            ) =>
        {
            Ok(())
        }
        result => result,
    }
}

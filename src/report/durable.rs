//! File operations that survive a crash of the machine, and never replace a file even when several
//! launches do them at once.

use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{CWD, RenameFlags, renameat_with};

/// The folder that has `path`. The root is its own.
pub fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// Creates a folder and its missing parents. Each is an entry in its own parent, which is synced.
pub fn create_folder(folder: &Path) -> io::Result<()> {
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

pub fn sync_folder(folder: &Path) -> io::Result<()> {
    match File::open(folder) {
        // A folder with write but no read permission takes reports, and cannot be opened to sync.
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(()),
        opened => sync(&opened?),
    }
}

pub fn sync(file: &File) -> io::Result<()> {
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

/// NAME.json becomes NAME.tag.json.
pub fn tagged(path: &Path, tag: &str) -> PathBuf {
    let mut name = OsString::from(path.file_stem().unwrap_or_default());
    name.push(format!(".{tag}."));
    name.push(path.extension().unwrap_or("json".as_ref()));
    path.with_file_name(name)
}

/// NAME.json becomes NAME.1.json.
fn numbered(path: &Path, number: u64) -> PathBuf {
    tagged(path, &number.to_string())
}

/// Whether `displace` could have moved the file at `path` to `other`.
pub fn is_moved_form(other: &Path, path: &Path) -> bool {
    let tag = other.file_stem().map(Path::new).and_then(Path::extension);
    let tag = tag.and_then(|tag| tag.to_str()).unwrap_or_default();
    // A number, or the start of a run id.
    tag.bytes().all(|byte| byte.is_ascii_hexdigit()) && tagged(path, tag) == other
}

/// A file that no other gpurun moves or replaces while this lives. Without that, a run's update
/// could land on the report that has just taken its place.
pub struct LockedFile {
    _lock: File,
}

impl LockedFile {
    /// A holder that takes longer than this has been stopped, and must not stop others.
    const PATIENCE: Duration = Duration::from_secs(2);

    pub fn new(path: &Path) -> io::Result<Self> {
        let started = Instant::now();
        loop {
            // NFS locks only files that are open for writing.
            let file = File::options().read(true).write(true).open(path);
            let file = file.or_else(|_| File::open(path))?;
            let is_taken = matches!(file.try_lock(), Err(TryLockError::WouldBlock));
            let is_still_there = file.metadata()?.ino() == fs::metadata(path)?.ino();
            if (!is_taken && is_still_there) || started.elapsed() > Self::PATIENCE {
                return Ok(Self { _lock: file });
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

/// Moves `draft` to `path`, keeping whatever is there under the next free number.
pub fn displace(draft: &Path, path: &Path, run_id: &str) -> io::Result<PathBuf> {
    while !move_if_free(draft, path)? {
        if fs::symlink_metadata(path).is_ok_and(|earlier| !earlier.is_file()) {
            return Err(io::Error::other(
                "something that is not a regular file has that name",
            ));
        }
        // The earlier file first gets a name that only this launch uses. Of two launches that try
        // at once, one takes the file and the other finds it gone.
        let aside = tagged(path, &run_id[..12]);
        let _locked = LockedFile::new(path);
        match fs::rename(path, &aside) {
            Ok(()) => drop(move_to_free_number(&aside, path)?),
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
    }
    Ok(path.into())
}

/// Moves `from` to `to` or, if that is taken, to a numbered form of it.
pub fn move_to_free_name(from: &Path, to: &Path) -> io::Result<PathBuf> {
    if move_if_free(from, to)? {
        Ok(to.into())
    } else {
        move_to_free_number(from, to)
    }
}

fn move_to_free_number(from: &Path, base: &Path) -> io::Result<PathBuf> {
    let mut number = first_free_number(base);
    // Another launch may take the number first.
    while !move_if_free(from, &numbered(base, number))? {
        number += 1;
    }
    Ok(numbered(base, number))
}

/// Searches by doubling and halving, so that the cost hardly grows with the number of earlier reports.
fn first_free_number(base: &Path) -> u64 {
    let mut powers_of_two = (0..40).map(|power| 1 << power);
    let mut free = powers_of_two
        .find(|&number| !exists(&numbered(base, number)))
        .unwrap_or(1);
    let mut taken = free / 2;
    while free - taken > 1 {
        let middle = taken.midpoint(free);
        if exists(&numbered(base, middle)) {
            taken = middle;
        } else {
            free = middle;
        }
    }
    free
}

/// Unlike `Path::exists`, true for a dead link too.
fn exists(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok()
}

/// Renames unless `to` exists, by the best means that the file system has. Returns whether it did.
pub fn move_if_free(from: &Path, to: &Path) -> io::Result<bool> {
    was_free(rename_no_replace(from, to))
        .or_else(|_| was_free(link_and_remove(from, to)))
        .or_else(|_| was_free(rename_under_lock(from, to)))
}

fn was_free(moved: io::Result<()>) -> io::Result<bool> {
    match moved {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        Err(error) => Err(error),
    }
}

/// glibc before 2.28 lacks this call. rustix looks for it at run time and otherwise makes the bare
/// system call, so the binary still loads on older cluster nodes.
fn rename_no_replace(from: &Path, to: &Path) -> io::Result<()> {
    Ok(renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE)?)
}

/// For NFS, which has no rename that refuses to replace. Making a link refuses just as atomically.
fn link_and_remove(from: &Path, to: &Path) -> io::Result<()> {
    fs::hard_link(from, to)?;
    fs::remove_file(from)
}

/// For file systems without hard links. Looking and then renaming is not atomic, so launches take
/// turns where there are locks.
fn rename_under_lock(from: &Path, to: &Path) -> io::Result<()> {
    let folder = File::open(parent(to))?;
    let _ = folder.lock();
    if exists(to) {
        return Err(ErrorKind::AlreadyExists.into());
    }
    fs::rename(from, to)
}

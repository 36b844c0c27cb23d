//! The claim folder: where it is, its lock, and touching its files without being led elsewhere.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{OFlag, open, openat};
use nix::sys::signal::Signal;
use nix::sys::stat::{Mode, fchmod, umask};
use nix::unistd::{UnlinkatFlags, unlinkat};

use super::record::Name;
use crate::os::signals::{DeferredStop, SuppressedSignal};
use crate::os::{Environment, describe, is_disk_full, process, shown};
use crate::text::elapsed;

/// What waiters leave free, which is enough for 256 claims.
const BYTES_KEPT_FOR_CLAIMS: u64 = 1 << 20;
const FILES_KEPT_FOR_CLAIMS: u64 = 256;

const FOLDER_VARIABLE: &str = "GPURUN_CLAIM_DIR";

/// The subfolder that keeps the claims of `--simulate` apart from real ones.
const SIMULATED: &str = "simulated";

/// For opening what anyone could have put in the folder: a link, a FIFO or a device.
const UNTRUSTED: OFlag = OFlag::O_NOFOLLOW
    .union(OFlag::O_NONBLOCK)
    .union(OFlag::O_NOCTTY)
    .union(OFlag::O_CLOEXEC);

/// How long the lock may stay with one holder. A launch holds it for under a millisecond.
pub const LOCK_PATIENCE: Duration = Duration::from_secs(5);
/// On an overloaded machine, a holder that is not stopped may wait many seconds for a CPU or the disk.
const PATIENCE_WITH_WORKING_HOLDER: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub enum ClaimError {
    #[error("cannot use the claim folder {}: {}\n{}", shown(.0), describe(.1), cure(.1))]
    Unusable(PathBuf, io::Error),
    #[error(
        "the claim folder {} has been locked for {} by {}\nthat process may be stopped: resume it or end it",
        shown(.folder),
        elapsed(*.locked_for),
        .holder.map_or("another process".into(), |pid| format!("pid {pid}")),
    )]
    Stuck {
        folder: PathBuf,
        locked_for: Duration,
        holder: Option<u32>,
    },
    #[error("cannot start the process that keeps the claim: {}", describe(.0))]
    NoKeeper(io::Error),
}

impl ClaimError {
    pub fn is_lack_of_room(&self) -> bool {
        matches!(self, Self::Unusable(_, error) if is_disk_full(error))
    }
}

fn cure(error: &io::Error) -> &'static str {
    match error.raw_os_error().map(Errno::from_raw) {
        Some(Errno::ENOSPC | Errno::EDQUOT) => {
            "make room on its file system, or cancel some of the waiters that `gpurun list` shows"
        }
        Some(Errno::EMFILE | Errno::ENFILE) => "raise the limit on open files (ulimit -n)",
        Some(Errno::EFBIG) => "raise the limit on the size of files (ulimit -f)",
        Some(Errno::EIO | Errno::ENOMEM) => "tell the machine's administrator",
        Some(Errno::EROFS) => {
            "mount it writable, or set GPURUN_CLAIM_DIR to a folder that all users here share"
        }
        _ => {
            "have its owner make it a folder of mode 1777, or set GPURUN_CLAIM_DIR to one that all users here share"
        }
    }
}

pub struct Folder {
    pub path: PathBuf,
    pub handle: File,
}

impl Folder {
    /// `None` if no launch has made the folder yet.
    pub(super) fn open(env: &Environment, simulated: bool) -> Result<Option<Self>, ClaimError> {
        let (path, links) = location(env)?;
        match Self::open_at(&path, links)? {
            Some(real) if simulated => real.subfolder(SIMULATED),
            folder => Ok(folder),
        }
    }

    /// Makes the folder for all users if it is missing.
    pub(super) fn open_or_create(env: &Environment, simulated: bool) -> Result<Self, ClaimError> {
        let (path, links) = location(env)?;
        let real = Self::create_at(&path, links)?;
        if simulated {
            real.create_subfolder(SIMULATED)
        } else {
            Ok(real)
        }
    }

    pub(super) fn subfolder(&self, name: &str) -> Result<Option<Self>, ClaimError> {
        Self::open_at(&self.path.join(name), OFlag::O_NOFOLLOW)
    }

    pub(super) fn create_subfolder(&self, name: &str) -> Result<Self, ClaimError> {
        Self::create_at(&self.path.join(name), OFlag::O_NOFOLLOW)
    }

    fn open_at(given: &Path, links: OFlag) -> Result<Option<Self>, ClaimError> {
        let path = std::path::absolute(given).map_err(|error| unusable(given, error))?;
        let flags = OFlag::O_RDONLY | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC | links;
        match open(&path, flags, Mode::empty()) {
            Ok(handle) => Ok(Some(Self {
                handle: handle.into(),
                path,
            })),
            Err(Errno::ENOENT) => Ok(None),
            Err(_) if !links.is_empty() && path.is_symlink() => {
                Err(unusable(given, io::Error::other("it is a symbolic link")))
            }
            Err(errno) => Err(unusable(given, errno)),
        }
    }

    fn create_at(path: &Path, links: OFlag) -> Result<Self, ClaimError> {
        if let Some(folder) = Self::open_at(path, links)? {
            return Ok(folder);
        }
        create_shared(path).map_err(|error| unusable(path, error))?;
        Self::open_at(path, links)?.ok_or_else(|| unusable(path, Errno::ENOENT))
    }

    pub(super) fn unusable(&self, error: impl Into<io::Error>) -> ClaimError {
        unusable(&self.path, error)
    }

    pub fn modified(&self) -> Option<SystemTime> {
        self.handle
            .metadata()
            .and_then(|folder| folder.modified())
            .ok()
    }

    pub(super) fn is_deleted(&self) -> bool {
        (self.handle.metadata()).is_ok_and(|folder| folder.nlink() == 0)
    }

    /// Whether only the room that is kept for claims is left. Debian's /run/lock has 5 MiB in all.
    pub fn is_short_of_room(&self) -> bool {
        let Ok(disk) = rustix::fs::fstatvfs(&self.handle) else {
            return false;
        };
        // A file system that has no limit gives a total of 0.
        let bytes_kept = BYTES_KEPT_FOR_CLAIMS.min(disk.f_blocks.saturating_mul(disk.f_frsize) / 4);
        let files_kept = FILES_KEPT_FOR_CLAIMS.min(disk.f_files / 4);
        disk.f_bavail.saturating_mul(disk.f_frsize) < bytes_kept || disk.f_favail < files_kept
    }

    /// The files that are named as gpurun names its own.
    pub(super) fn names(&self) -> Result<Vec<Name>, ClaimError> {
        let listing = Dir::openat(
            &self.handle,
            ".",
            OFlag::O_RDONLY | OFlag::O_CLOEXEC,
            Mode::empty(),
        );
        let mut names = Vec::new();
        for entry in listing.map_err(|errno| self.unusable(errno))? {
            let entry = entry.map_err(|errno| self.unusable(errno))?;
            names.extend(entry.file_name().to_str().ok().and_then(Name::parse));
        }
        Ok(names)
    }

    /// `None` for whatever is gone, or is not gpurun's kind of file. Running out of descriptors is neither.
    pub fn open_file(&self, name: &Name, access: OFlag) -> Result<Option<File>, ClaimError> {
        match openat(
            &self.handle,
            name.file_name().as_str(),
            access | UNTRUSTED,
            Mode::empty(),
        ) {
            Ok(file) => Ok(Some(file.into())),
            Err(errno @ (Errno::EMFILE | Errno::ENFILE | Errno::ENOMEM | Errno::EIO)) => {
                Err(self.unusable(errno))
            }
            Err(_) => Ok(None),
        }
    }

    /// Writes a new file that all can read, and returns it locked and read-only.
    pub(super) fn publish(&self, name: &Name, contents: &[u8]) -> Result<File, ClaimError> {
        let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL;
        loop {
            let file = self
                .open_own(name, flags)
                .map_err(|error| self.unusable(error))?;
            match self.fill(name, file, contents) {
                Ok(held) => return Ok(held),
                // A ticket is written without the folder's lock, whose holder clears empty files away.
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => {
                    self.remove(name);
                    return Err(self.unusable(error));
                }
            }
        }
    }

    fn fill(&self, name: &Name, mut file: File, contents: &[u8]) -> io::Result<File> {
        // The sticky bit keeps systemd-tmpfiles from ageing out the claim of a long job.
        let readable = Mode::from_bits_truncate(0o644);
        fchmod(&file, readable | Mode::S_ISVTX).or_else(|_| fchmod(&file, readable))?;
        // Locked before it has contents, since a reader that could parse it would test the lock.
        let held = self.open_own(name, OFlag::O_RDONLY)?;
        held.try_lock()?;
        let _too_large = SuppressedSignal::new(Signal::SIGXFSZ);
        file.write_all(contents)?;
        Ok(held)
    }

    fn open_own(&self, name: &Name, flags: OFlag) -> io::Result<File> {
        let file_name = name.file_name();
        Ok(openat(
            &self.handle,
            file_name.as_str(),
            flags | UNTRUSTED,
            Mode::S_IRUSR,
        )?
        .into())
    }

    /// Says whether the file is gone. In a sticky folder another user's is not.
    pub fn remove(&self, name: &Name) -> bool {
        let file_name = name.file_name();
        let removed = unlinkat(&self.handle, file_name.as_str(), UnlinkatFlags::NoRemoveDir);
        matches!(removed, Ok(()) | Err(Errno::ENOENT))
    }

    pub fn duplicate(&self) -> Result<Self, ClaimError> {
        Ok(Self {
            path: self.path.clone(),
            handle: self
                .handle
                .try_clone()
                .map_err(|error| self.unusable(error))?,
        })
    }
}

/// The folder's path, and the flag that says whether it may be a link. Anyone could have planted a
/// link at the default paths, so only a path that the user gave may be one.
fn location(env: &Environment) -> Result<(PathBuf, OFlag), ClaimError> {
    if let Some(given) = env.setting(FOLDER_VARIABLE) {
        return Ok((given.into(), OFlag::empty()));
    }
    // Never under TMPDIR: all users must arrive at one folder.
    let installed = Folder::open_at(Path::new("/run/lock/gpurun"), OFlag::O_NOFOLLOW)?;
    let path = installed.map_or("/tmp/gpurun-claims".into(), |folder| folder.path);
    Ok((path, OFlag::O_NOFOLLOW))
}

/// Whether the user has left the folder's place to gpurun, and so means to share with the whole host.
pub(super) fn is_at_default(env: &Environment) -> bool {
    env.setting(FOLDER_VARIABLE).is_none()
}

fn unusable(path: &Path, error: impl Into<io::Error>) -> ClaimError {
    ClaimError::Unusable(path.into(), error.into())
}

fn create_shared(path: &Path) -> io::Result<()> {
    // With its final mode at once: another user's launch may look before a chmod could follow.
    let inherited = umask(Mode::empty());
    let parents = path.parent().map_or(Ok(()), |parent| {
        DirBuilder::new().recursive(true).mode(0o755).create(parent)
    });
    let created = parents.and_then(|()| DirBuilder::new().mode(0o1777).create(path));
    umask(inherited);
    created.or_else(|error| {
        if error.kind() == ErrorKind::AlreadyExists {
            Ok(())
        } else {
            Err(error)
        }
    })
}

/// The folder's lock, which makes choosing and claiming one step.
///
/// It is held until it is dropped. Ctrl-Z takes effect only then, or it would block the whole machine.
pub(super) struct FolderLock<'a> {
    folder: &'a Folder,
    _stop: DeferredStop,
}

impl<'a> FolderLock<'a> {
    /// `None` if another process holds it.
    pub fn if_free(folder: &'a Folder) -> Result<Option<Self>, ClaimError> {
        let stop = DeferredStop::new();
        match folder.handle.try_lock() {
            Ok(()) => Ok(Some(Self {
                folder,
                _stop: stop,
            })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(folder.unusable(error)),
        }
    }

    /// Polls rather than blocks, so that a holder who was stopped costs the others a message, not a hang.
    pub fn within(folder: &'a Folder, patience: Duration) -> Result<Self, ClaimError> {
        let mut modified = None;
        let mut last_progress = Instant::now();
        let mut allowed = patience;
        let mut pause = Duration::from_micros(200);
        loop {
            if let Some(lock) = Self::if_free(folder)? {
                return Ok(lock);
            }
            let locked_for = last_progress.elapsed();
            if folder.modified() != modified {
                // While other launches get their turns, the lock is only busy.
                modified = folder.modified();
                last_progress = Instant::now();
                allowed = patience;
            } else if locked_for > allowed {
                let holder = holder_of(folder);
                if locked_for > PATIENCE_WITH_WORKING_HOLDER
                    || !holder.is_some_and(process::is_at_work)
                {
                    // The holder may have let go while it was being looked up.
                    return Self::if_free(folder)?.ok_or_else(|| ClaimError::Stuck {
                        folder: folder.path.clone(),
                        locked_for,
                        holder,
                    });
                }
                allowed += patience;
            }
            std::thread::sleep(pause);
            pause = (pause * 3 / 2).min(Duration::from_millis(50));
        }
    }
}

impl Drop for FolderLock<'_> {
    fn drop(&mut self) {
        let _ = self.folder.handle.unlock();
    }
}

/// Reading /proc/locks holds up every lock on the machine, so it is done only after a long wait.
fn holder_of(folder: &Folder) -> Option<u32> {
    let inode = format!(":{}", folder.handle.metadata().ok()?.ino());
    let locks = fs::read_to_string("/proc/locks").ok()?;
    locks.lines().find_map(|line| {
        let fields: Vec<&str> = line.split_whitespace().collect();
        match fields[..] {
            [_, "FLOCK", _, _, pid, file, ..] if file.ends_with(&inode) => pid.parse().ok(),
            _ => None,
        }
    })
}

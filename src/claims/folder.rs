//! The claim folder: where it is, and touching its files without being led elsewhere.

use std::fs::{DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{OFlag, open, openat};
use nix::sys::signal::Signal;
use nix::sys::stat::{Mode, fchmod, umask};
use nix::unistd::{UnlinkatFlags, unlinkat};

use super::ClaimError;
use super::record::Name;
use crate::environment::Environment;
use crate::os::signals::SuppressedSignal;

/// What waiters leave free, which is enough for 256 claims.
const BYTES_KEPT_FOR_CLAIMS: u64 = 1 << 20;
const FILES_KEPT_FOR_CLAIMS: u64 = 256;

/// The subfolder that keeps the claims of `--simulate` apart from real ones.
const SIMULATED: &str = "simulated";

/// For opening what anyone could have put in the folder: a link, a FIFO or a device.
const UNTRUSTED: OFlag = OFlag::O_NOFOLLOW
    .union(OFlag::O_NONBLOCK)
    .union(OFlag::O_NOCTTY)
    .union(OFlag::O_CLOEXEC);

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

    /// Whether only the room that is kept for claims is left. Debian's /run/lock has 5 MiB in all.
    pub(super) fn is_short_of_room(&self) -> bool {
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
    pub(super) fn open_file(&self, name: &Name, access: OFlag) -> Result<Option<File>, ClaimError> {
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
    pub(super) fn remove(&self, name: &Name) -> bool {
        let file_name = name.file_name();
        let removed = unlinkat(&self.handle, file_name.as_str(), UnlinkatFlags::NoRemoveDir);
        matches!(removed, Ok(()) | Err(Errno::ENOENT))
    }

    pub(super) fn duplicate(&self) -> Result<Self, ClaimError> {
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
    if let Some(given) = env.setting("GPURUN_CLAIM_DIR") {
        return Ok((given.into(), OFlag::empty()));
    }
    // Never under TMPDIR: all users must arrive at one folder.
    let installed = Folder::open_at(Path::new("/run/lock/gpurun"), OFlag::O_NOFOLLOW)?;
    let path = installed.map_or("/tmp/gpurun-claims".into(), |folder| folder.path);
    Ok((path, OFlag::O_NOFOLLOW))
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

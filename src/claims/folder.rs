//! The claim folder: where it is, and touching its files without being led elsewhere.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{OFlag, open, openat};
use nix::sys::stat::{Mode, fchmod, umask};
use nix::unistd::{UnlinkatFlags, unlinkat};

use super::record::Name;
use crate::environment::Environment;
use crate::os::{describe, shown};

/// How long the folder may stay locked with nothing happening in it. A launch holds it for under a millisecond.
const LOCK_PATIENCE: Duration = Duration::from_secs(5);

const UNTRUSTED: OFlag = OFlag::O_NOFOLLOW
    .union(OFlag::O_NONBLOCK)
    .union(OFlag::O_NOCTTY)
    .union(OFlag::O_CLOEXEC);

#[derive(Debug, thiserror::Error)]
pub enum ClaimError {
    #[error(
        "cannot use the claim folder {}: {}\n\
         have its owner make it a folder of mode 1777, or set GPURUN_CLAIM_DIR to one that all users here share",
        shown(.0),
        describe(.1),
    )]
    Unusable(PathBuf, io::Error),
    #[error(
        "the claim folder {} has been locked for {}s by {}\nthat process may be stopped: resume it or end it",
        shown(.folder),
        LOCK_PATIENCE.as_secs(),
        .holder.map_or("another process".into(), |pid| format!("pid {pid}")),
    )]
    Stuck {
        folder: PathBuf,
        holder: Option<u32>,
    },
}

pub struct Folder {
    pub path: PathBuf,
    handle: File,
}

impl Folder {
    /// With `create`, makes the folder for all users if it is missing; without, gives `None`.
    pub fn open(
        env: &Environment,
        simulated: bool,
        create: bool,
    ) -> Result<Option<Self>, ClaimError> {
        // Never under TMPDIR: all users must arrive at one folder. Anyone could have planted a link at the
        // default paths, so only a path that the user gave may be one.
        let folder = match env.setting("GPURUN_CLAIM_DIR") {
            Some(path) => Self::at(path.as_ref(), OFlag::empty(), create)?,
            None => match Self::at("/run/lock/gpurun".as_ref(), OFlag::O_NOFOLLOW, false)? {
                None => Self::at("/tmp/gpurun-claims".as_ref(), OFlag::O_NOFOLLOW, create)?,
                installed => installed,
            },
        };
        match folder {
            Some(real) if simulated => {
                Self::at(&real.path.join("simulated"), OFlag::O_NOFOLLOW, create)
            }
            folder => Ok(folder),
        }
    }

    fn at(path: &Path, links: OFlag, create: bool) -> Result<Option<Self>, ClaimError> {
        let unusable = |error: io::Error| ClaimError::Unusable(path.into(), error);
        let path = std::path::absolute(path).map_err(unusable)?;
        let open = || {
            open(
                &path,
                OFlag::O_RDONLY | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC | links,
                Mode::empty(),
            )
        };
        let handle = match open() {
            Err(Errno::ENOENT) if !create => return Ok(None),
            Err(Errno::ENOENT) => create_shared(&path).and_then(|()| Ok(open()?)),
            Err(_) if !links.is_empty() && path.is_symlink() => {
                Err(io::Error::other("it is a symbolic link"))
            }
            opened => opened.map_err(io::Error::from),
        };
        Ok(Some(Self {
            handle: handle.map_err(unusable)?.into(),
            path,
        }))
    }

    pub(super) fn unusable(&self, error: impl Into<io::Error>) -> ClaimError {
        ClaimError::Unusable(self.path.clone(), error.into())
    }

    pub fn modified(&self) -> Option<SystemTime> {
        self.handle
            .metadata()
            .and_then(|folder| folder.modified())
            .ok()
    }

    /// Polls rather than blocks, so that a holder who was stopped costs the others a message, not a hang.
    pub(super) fn lock(&self, keep_alive: &dyn Fn()) -> Result<(), ClaimError> {
        let (mut progress, mut pause) = (
            (self.modified(), Instant::now()),
            Duration::from_micros(200),
        );
        loop {
            match self.handle.try_lock() {
                Ok(()) => return Ok(()),
                Err(TryLockError::Error(error)) => return Err(self.unusable(error)),
                Err(TryLockError::WouldBlock) if self.modified() != progress.0 => {
                    progress = (self.modified(), Instant::now());
                }
                Err(TryLockError::WouldBlock) if progress.1.elapsed() > LOCK_PATIENCE => {
                    return Err(ClaimError::Stuck {
                        folder: self.path.clone(),
                        holder: self.lock_holder(),
                    });
                }
                Err(TryLockError::WouldBlock) => {}
            }
            keep_alive();
            std::thread::sleep(pause);
            pause = (pause * 3 / 2).min(Duration::from_millis(50));
        }
    }

    pub(super) fn unlock(&self) {
        let _ = self.handle.unlock();
    }

    fn lock_holder(&self) -> Option<u32> {
        let inode = format!(":{}", self.handle.metadata().ok()?.ino());
        fs::read_to_string("/proc/locks")
            .ok()?
            .lines()
            .find_map(
                |line| match line.split_whitespace().collect::<Vec<_>>()[..] {
                    [_, "FLOCK", _, _, pid, file, ..] if file.ends_with(&inode) => pid.parse().ok(),
                    _ => None,
                },
            )
    }

    /// The files that are named as gpurun names its own, sorted.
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
        names.sort();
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
        let file_name = name.file_name();
        let open = |flags| {
            openat(
                &self.handle,
                file_name.as_str(),
                flags | UNTRUSTED,
                Mode::S_IRUSR,
            )
            .map(File::from)
        };
        let mut file = open(OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL)
            .map_err(|errno| self.unusable(errno))?;
        let mut fill = || -> io::Result<File> {
            // The sticky bit keeps systemd-tmpfiles from ageing out the claim of a long job.
            let readable = Mode::from_bits_truncate(0o644);
            fchmod(&file, readable | Mode::S_ISVTX).or_else(|_| fchmod(&file, readable))?;
            // Locked before it has contents, since a reader that could parse it would test the lock.
            let held = open(OFlag::O_RDONLY)?;
            held.try_lock()?;
            file.write_all(contents)?;
            Ok(held)
        };
        fill().map_err(|error| {
            self.remove(name);
            self.unusable(error)
        })
    }

    /// In a sticky folder this fails for other users' files, which their own next launch removes.
    pub(super) fn remove(&self, name: &Name) {
        let _ = unlinkat(
            &self.handle,
            name.file_name().as_str(),
            UnlinkatFlags::NoRemoveDir,
        );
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

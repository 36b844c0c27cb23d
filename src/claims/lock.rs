//! The folder's lock, which makes choosing and claiming one step.

use std::fs::{self, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use super::ClaimError;
use super::folder::Folder;
use crate::os::process;
use crate::os::signals::DeferredStop;

/// How long the lock may stay with one holder. A launch holds it for under a millisecond.
pub const LOCK_PATIENCE: Duration = Duration::from_secs(5);
/// On an overloaded machine, a holder that is not stopped may wait many seconds for a CPU or the disk.
const PATIENCE_WITH_WORKING_HOLDER: Duration = Duration::from_secs(60);

/// Held until it is dropped. Ctrl-Z takes effect only then, or it would block the whole machine.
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

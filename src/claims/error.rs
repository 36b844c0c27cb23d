//! What can go wrong with the claim folder, and the cure for each.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use nix::errno::Errno;

use crate::os::{describe, is_disk_full, shown};
use crate::text::elapsed;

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

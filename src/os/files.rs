//! Reading files of any size within a limit, and finding an open one again.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

/// Reads up to one byte more than `limit`, so that the caller can tell when there is too much.
pub fn read_up_to(file: &File, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(8192);
    file.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// A small file of sysfs or procfs, trimmed.
pub fn read_attribute(path: &Path) -> io::Result<String> {
    Ok(
        String::from_utf8_lossy(&read_up_to(&File::open(path)?, 1 << 20)?)
            .trim()
            .into(),
    )
}

/// Where an open file is now. `None` if it has been deleted, or there is no /proc to say.
pub fn present_path(file: &File) -> Option<PathBuf> {
    let path = std::fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).ok()?;
    path.exists().then_some(path)
}

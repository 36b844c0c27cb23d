//! Reading files of any size within a limit, hashing them, and finding an open one again.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::{describe, shown};
use crate::text::{Invalid, printable};

/// A file that the user named cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("cannot read {what} {}: {}", shown(.path), printable(&.cause.0))]
pub struct InputError {
    pub what: &'static str,
    pub path: PathBuf,
    pub cause: Invalid,
}

impl InputError {
    pub fn of_report(path: &Path, cause: Invalid) -> Self {
        Self {
            what: "report",
            path: path.into(),
            cause,
        }
    }
}

/// The bytes of a file of at most `limit` bytes. Errors call it `what`, such as "profile".
pub fn read_input(what: &'static str, path: &Path, limit: usize) -> Result<Vec<u8>, InputError> {
    let cause = match File::open(path).and_then(|file| read_up_to(&file, limit)) {
        Ok(bytes) if bytes.len() <= limit => return Ok(bytes),
        Ok(_) => Invalid::too_large(limit),
        Err(error) => Invalid(describe(&error)),
    };
    Err(InputError {
        what,
        path: path.into(),
        cause,
    })
}

/// The SHA-256 of all that can be read, in hex.
pub fn sha256_of(mut input: impl Read) -> io::Result<String> {
    let mut hasher = Sha256::new();
    let mut block = vec![0; 1 << 16];
    loop {
        match input.read(&mut block)? {
            0 => return Ok(hex::encode(hasher.finalize())),
            count => hasher.update(&block[..count]),
        }
    }
}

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
    path_behind("self", file.as_raw_fd())
}

/// As `present_path`, for a descriptor of the process with this name in /proc.
pub fn path_behind(process: &str, descriptor: RawFd) -> Option<PathBuf> {
    let link = format!("/proc/{process}/fd/{descriptor}");
    let path = fs::read_link(&link).ok()?;
    // A file that was opened outside a container can have a name that means another file inside.
    let (open, named) = (fs::metadata(&link).ok()?, fs::metadata(&path).ok()?);
    ((open.dev(), open.ino()) == (named.dev(), named.ino())).then_some(path)
}

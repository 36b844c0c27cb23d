//! Reading a file that the user named, and hashing one of any size.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::os::files::read_up_to;
use crate::os::{describe, shown};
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

pub fn read_report(path: &Path) -> Result<(crate::report::Report, ()), InputError> {
    Ok((crate::report::read_report(path)?, ()))
}

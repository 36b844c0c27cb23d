//! Reading files of any size within a limit.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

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

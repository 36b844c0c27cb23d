//! Hashing what may be too large to hold in memory.

use std::io::{self, Read};

use sha2::{Digest, Sha256};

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

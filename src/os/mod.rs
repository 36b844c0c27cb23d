//! The operating system: processes, signals, files and the terminal.

pub mod affinity;
pub mod byte_locks;
pub mod cancellation;
pub mod child;
pub mod clock;
#[cfg(target_os = "linux")]
pub mod denial;
pub mod descriptors;
pub mod detach;
pub mod exec;
pub mod files;
pub mod host;
pub mod last_words;
pub mod output;
#[cfg(target_os = "linux")]
pub mod parent;
pub mod process;
pub mod signals;
mod variables;
pub mod workers;

pub use variables::{Changes, Environment};

/// An error as the C library words it, without Rust's "(os error 2)".
pub fn describe(error: &std::io::Error) -> String {
    error.raw_os_error().map_or_else(
        || error.to_string(),
        |code| nix::errno::Errno::from_raw(code).desc().into(),
    )
}

pub fn is_disk_full(error: &std::io::Error) -> bool {
    use std::io::ErrorKind::{QuotaExceeded, StorageFull};
    matches!(error.kind(), StorageFull | QuotaExceeded)
}

/// A path for a message.
pub fn shown(path: impl AsRef<std::path::Path>) -> String {
    crate::text::printable(&path.as_ref().to_string_lossy())
}

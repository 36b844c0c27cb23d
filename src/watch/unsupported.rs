//! `--watch` where it does not exist. It relies on Linux to end the command with its parent, and to
//! keep orphaned workers in the job.

mod handover;

pub use handover::{Hardware, Watcher};

pub fn start() -> std::io::Result<Watcher> {
    Err(std::io::Error::other("it needs Linux"))
}

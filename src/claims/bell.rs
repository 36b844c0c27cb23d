//! A FIFO that a waiter holds open, so that those behind it learn at once when it leaves.
//!
//! inotify would not do: a user may have only 128 instances, and other programs need them.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::unix::fs::FileTypeExt;

use nix::fcntl::OFlag;
use nix::sys::stat::{Mode, fchmod};
use nix::unistd::mkfifo;

use super::folder::Folder;
use super::record::Name;

/// `None` on a file system that has no FIFOs. The others then have to keep looking.
pub(super) fn hang(folder: &Folder, name: &Name) -> Option<File> {
    let path = folder.path.join(name.file_name());
    mkfifo(&path, Mode::S_IRUSR | Mode::S_IWUSR).ok()?;
    let bell = open(folder, name, OFlag::O_RDWR)?;
    fchmod(&bell, Mode::from_bits_truncate(0o644)).ok()?;
    Some(bell)
}

/// A file that polls as hung up once the bell's waiter has left. `None` if none holds it now.
pub(super) fn listen(folder: &Folder, name: &Name) -> Option<File> {
    let mut bell = open(folder, name, OFlag::O_RDONLY)?;
    // With no writer it reads as ended. With one, it has nothing to give yet.
    let is_held = (bell.read(&mut [0])).is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
    is_held.then_some(bell)
}

fn open(folder: &Folder, name: &Name, access: OFlag) -> Option<File> {
    let file = folder.open_file(name, access).ok()??;
    let is_fifo = file.metadata().ok()?.file_type().is_fifo();
    is_fifo.then_some(file)
}

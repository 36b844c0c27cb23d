//! A *bell* is a FIFO that a waiter holds open, so that those behind it learn at once when it leaves.
//!
//! Bells are in a subfolder, which keeps them out of the listing that every launch has to read.
//! inotify would not do: a user may have only 128 instances, and other programs need them.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;

use nix::fcntl::OFlag;
use nix::sys::stat::{Mode, fchmod};
use nix::unistd::mkfifo;

use super::folder::Folder;
use super::record::{BELLS, Name};

/// Removed when dropped.
pub struct Bell {
    bells: Folder,
    name: Name,
    _file: File,
}

impl Bell {
    /// `None` on a file system that has no FIFOs. The others then have to keep looking.
    pub fn create(folder: &Folder, ticket: &Name) -> Option<Self> {
        let bells = folder.create_subfolder(BELLS).ok()?;
        let name = ticket.partner()?;
        mkfifo(&path_of(folder, ticket)?, Mode::S_IRUSR | Mode::S_IWUSR).ok()?;
        let file = open(&bells, &name, OFlag::O_RDWR)?;
        fchmod(&file, Mode::from_bits_truncate(0o644)).ok()?;
        Some(Self {
            bells,
            name,
            _file: file,
        })
    }
}

impl Drop for Bell {
    fn drop(&mut self) {
        self.bells.remove(&self.name);
    }
}

fn path_of(folder: &Folder, ticket: &Name) -> Option<PathBuf> {
    Some(folder.path.join(BELLS).join(ticket.partner()?.file_name()))
}

/// A file that polls as hung up once the ticket's waiter has left. `None` if no bell is held for it.
pub fn listen(folder: &Folder, ticket: &Name) -> Option<File> {
    open_if_held(&folder.subfolder(BELLS).ok()??, &ticket.partner()?)
}

/// Removes the bells that killed waiters have left, and then the subfolder if it is empty.
pub(super) fn clear(folder: &Folder) {
    let Ok(Some(bells)) = folder.subfolder(BELLS) else {
        return;
    };
    for name in bells.names().unwrap_or_default() {
        if open_if_held(&bells, &name).is_none() {
            bells.remove(&name);
        }
    }
    let _ = std::fs::remove_dir(&bells.path);
}

fn open_if_held(bells: &Folder, name: &Name) -> Option<File> {
    let mut bell = open(bells, name, OFlag::O_RDONLY)?;
    // With no writer it reads as ended. With one, it has nothing to give yet.
    let is_held = (bell.read(&mut [0])).is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
    is_held.then_some(bell)
}

fn open(bells: &Folder, name: &Name, access: OFlag) -> Option<File> {
    let file = bells.open_file(name, access).ok()??;
    let is_fifo = file.metadata().ok()?.file_type().is_fifo();
    is_fifo.then_some(file)
}

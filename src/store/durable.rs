//! Making files and folders survive a crash of the machine.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;

/// Creates a folder and its missing parents. Each is an entry in its own parent, which is synced.
pub fn create_folder(folder: &Path) -> io::Result<()> {
    let missing: Vec<&Path> = folder
        .ancestors()
        .take_while(|folder| !folder.exists())
        .collect();
    if !missing.is_empty() {
        fs::create_dir_all(folder)?;
    }
    missing
        .into_iter()
        .try_for_each(|created| sync_folder(created.parent().unwrap_or(created)))
}

pub fn sync_folder(folder: &Path) -> io::Result<()> {
    match File::open(folder) {
        // A folder with write but no read permission takes reports, and cannot be opened to sync.
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(()),
        opened => sync(&opened?),
    }
}

pub fn sync(file: &File) -> io::Result<()> {
    match file.sync_all() {
        // Some network and FUSE file systems have no such operation.
        Err(error)
            if matches!(
                error.kind(),
                ErrorKind::InvalidInput | ErrorKind::Unsupported
            ) =>
        {
            Ok(())
        }
        result => result,
    }
}

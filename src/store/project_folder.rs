//! `./gpurun-reports`, in a working folder that several users may share.

use std::fs::{self, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::unistd::{AccessFlags, access, getuid};

use super::durable::sync_folder;
use super::report_file::{DRAFT_PREFIX, move_if_free};
use crate::os::host;

pub const NAME: &str = "gpurun-reports";
const WRITABLE_BY_OTHERS: u32 = 0o022;

/// The folder for this user's reports: the common one, unless another user has made that for
/// themselves alone.
pub fn for_this_user() -> PathBuf {
    let is_anothers = check_writable(NAME) == Err(Errno::EACCES)
        && fs::metadata(NAME).is_ok_and(|folder| folder.uid() != getuid().as_raw());
    // Where nothing can be written, the folder is only being read.
    if !is_anothers || check_writable(".").is_err() {
        return NAME.into();
    }
    let user = host::user_name().map_or_else(|| getuid().to_string(), String::from);
    format!("{NAME}-{user}").into()
}

fn check_writable(folder: &str) -> Result<(), Errno> {
    access(folder, AccessFlags::W_OK | AccessFlags::X_OK)
}

/// Creates `folder` with the group and the mode of its parent, if others can write to that. It
/// appears with both, so a launch of theirs at the same moment is not refused.
pub fn create_if_shared(folder: &Path, run_id: &str) -> io::Result<()> {
    let Some(parent) = folder.parent().filter(|_| !folder.exists()) else {
        return Ok(());
    };
    let model = fs::metadata(parent).ok();
    let Some(model) = model.filter(|model| model.mode() & WRITABLE_BY_OTHERS != 0) else {
        return Ok(());
    };
    let draft = parent.join(format!("{DRAFT_PREFIX}{run_id}.tmp"));
    fs::create_dir(&draft)?;
    share_like(&draft, &model);
    let moved = move_if_free(&draft, folder);
    if !matches!(moved, Ok(true)) {
        let _ = fs::remove_dir(&draft);
    }
    moved?;
    sync_folder(parent)
}

/// Some file systems have no groups or modes. The folder then serves at least this user.
fn share_like(folder: &Path, model: &Metadata) {
    let mut mode = model.mode() & 0o3777 | 0o700;
    if chown(folder, None, Some(model.gid())).is_err() {
        // This user is not of the parent's group, and their own group gets what everyone does.
        mode = mode & 0o1707 | (mode & 0o007) << 3;
    }
    let _ = fs::set_permissions(folder, Permissions::from_mode(mode));
}

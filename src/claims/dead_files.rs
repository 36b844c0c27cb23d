//! The files of launches that have ended.
//!
//! In a sticky folder only their owner can remove them. So that thousands of another user's need not
//! be opened by every launch, each user keeps a list of those that are known to be dead.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;

use nix::fcntl::OFlag;
use nix::unistd::geteuid;

use super::bell;
use super::folder::Folder;
use super::record::Name;
use crate::os::files::read_up_to;

/// Fewer than this cost too little to be worth a list, or a turn at the lock.
const MANY: usize = 32;
const LARGEST_LIST_BYTES: usize = 8 << 20;

#[derive(Default)]
pub(super) struct DeadFiles {
    /// Hashes of the names that are in this user's list, and still in the folder.
    listed: Vec<u64>,
    /// Whether the list names files that have gone.
    is_list_outdated: bool,
    pub dead: Vec<Name>,
    /// One of these may be a file that is just being written, so they are never listed.
    pub empty: Vec<Name>,
    /// Whether the bells' subfolder has outlived the queue.
    pub has_bell_folder: bool,
}

impl DeadFiles {
    /// Takes out of `names` those that this user's list has.
    pub fn leave_out_listed(folder: &Folder, names: &mut Vec<Name>) -> Self {
        let mut dead_files = Self::default();
        if !names.contains(&own_list()) {
            return dead_files;
        }
        let list = read_list(folder).unwrap_or_default();
        names.retain(|name| {
            let hash = hash_of(name);
            let is_listed = list.contains(&hash);
            dead_files.listed.extend(is_listed.then_some(hash));
            !is_listed
        });
        dead_files.is_list_outdated = dead_files.listed.len() < list.len();
        dead_files
    }

    pub fn are_many(&self) -> bool {
        self.dead.len() >= MANY
    }

    /// Removes what can be removed, and lists the rest. Only under the folder's lock: outside it, a
    /// claim can be seen half written, or just as it is replaced.
    pub fn clear(mut self, folder: &Folder) {
        for name in &self.empty {
            folder.remove(name);
        }
        self.dead.retain(|name| !folder.remove(name));
        if self.has_bell_folder {
            bell::clear(folder);
        }
        if !self.are_many() && !self.is_list_outdated {
            return;
        }
        self.listed.extend(self.dead.iter().map(hash_of));
        folder.remove(&own_list());
        if self.listed.len() >= MANY {
            let bytes: Vec<u8> = self.listed.into_iter().flat_map(u64::to_le_bytes).collect();
            // Without it, launches are only slower.
            let _ = folder.publish(&own_list(), &bytes);
        }
    }
}

fn own_list() -> Name {
    Name::DeadList(geteuid().as_raw())
}

fn read_list(folder: &Folder) -> Option<HashSet<u64>> {
    let file = folder.open_file(&own_list(), OFlag::O_RDONLY).ok()??;
    // Another user's list could hide live claims.
    let metadata = file.metadata().ok()?;
    if !metadata.is_file() || metadata.uid() != geteuid().as_raw() {
        return None;
    }
    let bytes = read_up_to(&file, LARGEST_LIST_BYTES).ok()?;
    let (hashes, _) = bytes.as_chunks();
    Some(hashes.iter().copied().map(u64::from_le_bytes).collect())
}

/// A tenth of a name's size. Should another release hash otherwise, it only finds the list outdated.
fn hash_of(name: &Name) -> u64 {
    let mut hasher = DefaultHasher::new();
    name.hash(&mut hasher);
    hasher.finish()
}

//! Finding the folder that has a project's own profiles.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::getuid;

use crate::os::shown;

const FOLDER: &str = ".gpurun/profiles";

/// A project's folder that does not count.
#[derive(Debug, thiserror::Error)]
pub enum Ignored {
    #[error(
        "the profiles in {} were ignored: uid {} owns it, who is not you, root or the working folder's owner; \
         if you trust one, give its path to --profile",
        shown(.0), .1
    )]
    Strangers(PathBuf, u32),
    #[error("any profiles in {} were ignored: you may not look inside it", shown(.0))]
    Closed(PathBuf),
}

#[derive(Default)]
pub struct Project {
    pub folder: Option<PathBuf>,
    /// Those nearer than `folder`.
    pub ignored: Vec<Ignored>,
}

impl Project {
    /// That of the working folder, or of its nearest parent that has one.
    pub fn find() -> Self {
        let mut project = Self::default();
        let Ok(here) = std::env::current_dir() else {
            return project;
        };
        for folder in here.ancestors().map(|parent| parent.join(FOLDER)) {
            match counts(&folder, &here) {
                Ok(true) => {
                    project.folder = Some(folder);
                    break;
                }
                Ok(false) => {}
                // Going on keeps a stranger from switching off the project's real profiles.
                Err(ignored) => project.ignored.push(ignored),
            }
        }
        project
    }
}

/// False if there is no such folder.
fn counts(folder: &Path, here: &Path) -> Result<bool, Ignored> {
    let outer = folder.parent().unwrap_or(folder);
    match fs::metadata(folder) {
        Ok(found) if found.is_dir() => {}
        Err(error) if error.kind() == ErrorKind::PermissionDenied && outer.is_dir() => {
            return Err(Ignored::Closed(outer.into()));
        }
        _ => return Ok(false),
    }
    // A profile can set PATH, and anyone can make a folder in /tmp. Whoever owns `.gpurun`, or a
    // link on the way, can put other profiles there too.
    let owner_here = fs::metadata(here).map_or(0, |found| found.uid());
    let trusted = [getuid().as_raw(), 0, owner_here];
    for path in [folder, outer] {
        let link_and_target = [fs::symlink_metadata(path), fs::metadata(path)];
        let mut owners = link_and_target.iter().flatten().map(MetadataExt::uid);
        if let Some(stranger) = owners.find(|owner| !trusted.contains(owner)) {
            return Err(Ignored::Strangers(path.into(), stranger));
        }
    }
    Ok(true)
}

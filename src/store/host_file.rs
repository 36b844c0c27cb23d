//! Finding and reading the host file, and noticing when it changes.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::input::{InputError, read_input};
use crate::environment::Environment;
use crate::os::host;
use crate::policy::{self, FileError, HostFile};

const VARIABLE: &str = "GPURUN_HOST_FILE";
const USUAL_PATH: &str = "/etc/gpurun/host.toml";

/// An editor empties or moves a file before it writes it, and such a file withholds nothing. So a
/// change counts only once the file has been left alone for this long.
const TIME_TO_SETTLE: Duration = Duration::from_millis(300);

#[derive(Debug, thiserror::Error)]
pub enum HostFileError {
    #[error(transparent)]
    Unreadable(#[from] InputError),
    #[error("{0}\nthis is the host file, which every launch here reads; its owner has to mend it")]
    Invalid(#[from] FileError),
}

/// The host file as it applies now. Made-up GPUs are not this host's, so only a file that the
/// user names applies to them.
pub fn load(env: &Environment, simulated: bool) -> Result<HostFile, HostFileError> {
    match path(env, simulated) {
        Some(path) => read(path),
        None => Ok(HostFile::default()),
    }
}

fn path(env: &Environment, simulated: bool) -> Option<&Path> {
    let usual = (!simulated).then_some(Path::new(USUAL_PATH));
    env.setting(VARIABLE).map(Path::new).or(usual)
}

fn read(path: &Path) -> Result<HostFile, HostFileError> {
    // A dead link is not a missing file: it may be a mount that failed.
    let is_absent = fs::symlink_metadata(path)
        .is_err_and(|error| matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory));
    if is_absent && path == Path::new(USUAL_PATH) {
        return Ok(HostFile::default());
    }
    let bytes = read_input("the host file", path, policy::MAX_BYTES)?;
    let source = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let mut file = HostFile::parse(&source.to_string_lossy(), &bytes)?;
    file.expire(host::unix_time());
    Ok(file)
}

/// Keeps up with the host file for a launch that waits. A look that finds no change costs one `stat`.
pub struct Follower {
    path: Option<PathBuf>,
    /// Of the file when it was last read here, good or bad.
    stamp: Option<Stamp>,
    last_good: HostFile,
}

/// What changes whenever a file does.
#[derive(Clone, Copy, PartialEq)]
enum Stamp {
    Absent,
    File {
        inode: u64,
        length: u64,
        changed: (i64, i64),
    },
    /// Such as a pipe, which cannot be read twice.
    Special,
}

impl Stamp {
    fn of(path: &Path) -> Self {
        match fs::metadata(path) {
            Ok(file) if file.is_file() => Self::File {
                inode: file.ino(),
                length: file.len(),
                changed: (file.ctime(), file.ctime_nsec()),
            },
            Ok(_) => Self::Special,
            Err(_) => Self::Absent,
        }
    }
}

impl Follower {
    /// `loaded` is what `load` gave for the same arguments.
    pub fn new(env: &Environment, simulated: bool, loaded: HostFile) -> Self {
        Self {
            path: path(env, simulated).map(PathBuf::from),
            stamp: None,
            last_good: loaded,
        }
    }

    pub fn last_good(&self) -> &HostFile {
        &self.last_good
    }

    /// Takes in a changed file, and an `until` that has passed. Each bad file is an error once.
    pub fn refresh(&mut self) -> Result<(), HostFileError> {
        self.last_good.expire(host::unix_time());
        let Some(path) = &self.path else {
            return Ok(());
        };
        // A file that is still changing after that is left for the next look.
        for _ in 0..5 {
            let stamp = Stamp::of(path);
            if self.stamp == Some(stamp) || stamp == Stamp::Special {
                return Ok(());
            }
            let found = read(path);
            if found.as_ref().ok() != Some(&self.last_good) {
                std::thread::sleep(TIME_TO_SETTLE);
            }
            if Stamp::of(path) == stamp {
                self.stamp = Some(stamp);
                self.last_good = found?;
                break;
            }
        }
        Ok(())
    }
}

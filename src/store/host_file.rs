//! Finding and reading the host file, and noticing when it changes.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use super::input::{InputError, read_input};
use crate::environment::Environment;
use crate::os::host;
use crate::policy::{self, FileError, HostFile};

const VARIABLE: &str = "GPURUN_HOST_FILE";
const USUAL_PATH: &str = "/etc/gpurun/host.toml";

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

//! Asking git for the commit and the edits, without writing anything in the repository.

use std::io::{self, Read};
use std::process::{Command, Stdio};

use serde::{Deserialize, Serialize};

use crate::environment::Environment;
use crate::os::describe;
use crate::report::Code;
use crate::store::digest::sha256_of;
use crate::text::clip;

#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
pub enum GitError {
    #[error("git cannot be run: {0}")]
    CannotRun(String),
    #[error("the repository has no commit yet")]
    NoCommit,
    #[error("git said: {0}")]
    Refused(String),
}

impl From<io::Error> for GitError {
    fn from(error: io::Error) -> Self {
        Self::CannotRun(describe(&error))
    }
}

pub fn code(env: &Environment) -> Result<Code, GitError> {
    let commit = commit(env)?;
    let diff_sha256 = diff_sha256(&commit, env)?;
    Ok(Code {
        commit: Some(commit),
        dirty: Some(diff_sha256 != sha256_of(io::empty())?),
        diff_sha256: Some(diff_sha256),
    })
}

fn git(env: &Environment) -> Command {
    let mut git = Command::new("git");
    git.env_clear().envs(env.pairs()).stdin(Stdio::null());
    // To look into a submodule git runs `git status`, which would otherwise lock its index.
    git.env("GIT_OPTIONAL_LOCKS", "0");
    // A monitor is a daemon or a program of the repository's choosing. Neither is gpurun's to start.
    git.args(["-c", "core.fsmonitor=", "-c", "core.quotePath=true"]);
    git
}

fn commit(env: &Environment) -> Result<String, GitError> {
    let arguments = ["rev-parse", "--quiet", "--verify", "HEAD"];
    let output = git(env).args(arguments).output()?;
    let commit = String::from_utf8_lossy(&output.stdout).trim().to_owned();
    let is_commit = commit.len() >= 40 && hex::decode(&commit).is_ok();
    match output.status.code() {
        Some(0) if is_commit => Ok(commit),
        Some(1) if output.stderr.is_empty() => Err(GitError::NoCommit),
        _ => Err(refusal(&output.stderr)),
    }
}

/// Unlike `git diff`, `diff-index` never refreshes the index, which takes its lock. It also leaves
/// out the user's settings for prefixes and colour, so that equal edits give equal patches.
fn diff_sha256(commit: &str, env: &Environment) -> Result<String, GitError> {
    let mut child = git(env)
        .args(["diff-index", "--patch", "--binary", "--full-index"])
        .args(["--ignore-submodules=untracked", commit, "--"])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    let pipes = child.stdout.take().zip(child.stderr.take());
    let (patch, mut messages) = pipes.ok_or(io::Error::from(io::ErrorKind::BrokenPipe))?;
    // Both are read at once: git can warn of line endings until a pipe is full.
    let listener = std::thread::Builder::new().spawn(move || {
        let mut said = Vec::new();
        let _ = messages.read_to_end(&mut said);
        said
    })?;
    let digest = sha256_of(patch)?;
    if child.wait()?.success() {
        Ok(digest)
    } else {
        Err(refusal(&listener.join().unwrap_or_default()))
    }
}

fn refusal(stderr: &[u8]) -> GitError {
    let said = String::from_utf8_lossy(stderr);
    let line = said.lines().next().unwrap_or("nothing that is a commit");
    GitError::Refused(clip(line, 200))
}

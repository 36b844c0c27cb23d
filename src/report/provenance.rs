//! What `--provenance` finds out: the code, the software and the host that a command starts with.
//! Nothing is written in the repository.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::path::Path;
use std::process::{Command, Stdio};

use serde::{Deserialize, Serialize};

use super::python::{self, setting};
use super::{Code, HostRecord, Software};
use crate::gpu::CpuList;
use crate::os::files::{read_attribute, sha256_of};
use crate::os::{Environment, describe, exec};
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

/// Asks git for the commit and the edits.
pub fn code(env: &Environment) -> Result<Code, GitError> {
    let commit = commit(env)?;
    let diff_sha256 = diff_sha256(&commit, env)?;
    Ok(Code {
        commit: Some(commit),
        dirty: Some(diff_sha256 != sha256_of(io::empty())?),
        diff_sha256: Some(diff_sha256),
        ..Code::default()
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

/// The processor, the memory and the distribution, as Linux tells them.
pub fn host() -> HostRecord {
    // procfs-core would fail the whole of /proc/meminfo where a line that it expects is missing.
    let read = |path: &str| read_attribute(Path::new(path)).ok();
    let cpus = read("/proc/cpuinfo").unwrap_or_default();
    let memory = read("/proc/meminfo").unwrap_or_default();
    let release = read("/etc/os-release").or_else(|| read("/usr/lib/os-release"));
    let release = release.unwrap_or_default();
    // POWER has the second key. Arm has neither.
    let cpu = setting(&cpus, "model name", ':').or(setting(&cpus, "cpu", ':'));
    let online = read("/sys/devices/system/cpu/online");
    let online = online.and_then(|list| list.parse::<CpuList>().ok());
    let total = setting(&memory, "MemTotal", ':').unwrap_or_default();
    let total_kib = total.trim_end_matches(" kB").parse::<u64>().ok();
    let distribution = setting(&release, "PRETTY_NAME", '=');
    HostRecord {
        cpu: cpu.map(String::from),
        cpu_count: online.map(|cpus| cpus.0.len() as u32),
        memory_mib: total_kib.map(|kib| kib / 1024),
        distribution: distribution.map(|name| name.trim_matches(['"', '\'']).into()),
        ..HostRecord::default()
    }
}

/// `program` is the command's first word, and `env` its environment.
pub fn software(program: Option<&OsStr>, env: &Environment) -> Software {
    let found = program.and_then(|program| exec::find(program, env).ok());
    // Links stay as they are: the one in a virtual environment is what selects its packages.
    let Some(executable) = found.and_then(|path| std::path::absolute(path).ok()) else {
        return Software::default();
    };
    Software {
        python_packages: python::packages(&executable, env),
        executable: Some(executable.as_os_str().into()),
        ..Software::default()
    }
}

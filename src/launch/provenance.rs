//! `--provenance`: finding out the code, the software and the host that a command starts with.
//!
//! Two children do the work while gpurun probes the GPUs. Whatever goes wrong there, including a file
//! system that hangs, costs a value and never the launch.
#![allow(unsafe_code)]

use std::ffi::OsString;
use std::path::Path;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::os::child::{Child, ChildError, Parent, run_apart};
use crate::os::describe;
use crate::report::git::{self, GitError};
use crate::report::python::{Packages, Python, PythonError};
use crate::report::{Code, HostRecord, Software, provenance, script};
use crate::select::Launch;

/// How long a launch waits for git and Python, once it has its GPUs.
const DEADLINE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Provenance {
    /// Only the fields that `provenance` adds.
    pub host: HostRecord,
    pub software: Option<Software>,
    pub code: Option<Code>,
    pub patch: Option<Vec<u8>>,
    pub warnings: Vec<ProvenanceWarning>,
}

#[derive(Debug, thiserror::Error)]
pub enum ProvenanceWarning {
    #[error("provenance has no code: {0}")]
    NoCode(String),
    #[error("provenance has the commit but no patch: {0}")]
    NoPatch(String),
    #[error("provenance has no software: the search for it {0}")]
    NoSoftware(NoAnswer),
    #[error("provenance has no packages: {0}")]
    NoPackages(String),
    #[error("the code changed while this launch waited; the command starts with the new code")]
    CodeChanged,
}

#[derive(Debug, thiserror::Error)]
pub enum NoAnswer {
    #[error("could not start: {0}")]
    CannotStart(String),
    #[error("took longer than {}s", DEADLINE.as_secs())]
    Late,
    #[error("ended without an answer")]
    Ended,
}

impl From<&ChildError> for NoAnswer {
    fn from(error: &ChildError) -> Self {
        match error {
            ChildError::CannotStart(cause) => Self::CannotStart(describe(cause)),
            ChildError::Silent(_) => Self::Late,
            _ => Self::Ended,
        }
    }
}

/// A launch's search, over all its attempts to start.
pub struct Search {
    /// `None` without `provenance`, and during a wait.
    searchers: Option<Searchers>,
    /// The code as the first attempt found it.
    first_code: Option<Code>,
}

impl Search {
    pub fn start(launch: &Launch) -> Self {
        Self {
            searchers: Searchers::start(launch),
            first_code: None,
        }
    }

    /// Before a wait. What has been found so far would be out of date after it.
    pub fn pause(&mut self) {
        if let Some(mut searchers) = self.searchers.take() {
            let mut found = Provenance::default();
            receive_code(&mut searchers, Instant::now() + DEADLINE, &mut found);
            self.first_code = found.code;
        }
    }

    pub fn finish(&mut self, launch: &Launch) -> Provenance {
        let mut found = Provenance::default();
        let Some(mut searchers) = self.searchers.take().or_else(|| Searchers::start(launch)) else {
            return found;
        };
        let deadline = Instant::now() + DEADLINE;
        receive_code(&mut searchers, deadline, &mut found);
        let gap = receive_software(&mut searchers.software, deadline, &mut found).err();
        found.warnings.extend(gap);
        if let Some(now) = &found.code
            && has_changed(self.first_code.get_or_insert_with(|| now.clone()), now)
        {
            found.warnings.push(ProvenanceWarning::CodeChanged);
        }
        found
    }
}

/// What is unknown on either side is no change.
fn has_changed(before: &Code, now: &Code) -> bool {
    let hashes = before.diff_sha256.as_ref().zip(now.diff_sha256.as_ref());
    before.commit != now.commit
        || before.dirty.zip(now.dirty).is_some_and(|(a, b)| a != b)
        || hashes.is_some_and(|(a, b)| a != b)
}

struct Searchers {
    code: Searcher,
    software: Searcher,
    /// Nobody asked this of the launch, so it is no surprise that there is no repository.
    is_default: bool,
}

impl Searchers {
    /// `None` if the launch has not asked for provenance.
    fn start(launch: &Launch) -> Option<Self> {
        if launch.request().provenance != Some(true) {
            return None;
        }
        let running = (launch.attach.as_ref()).map(|attach| attach.process.command_line());
        let command = running.as_ref().unwrap_or(&launch.command);
        Some(Self {
            code: Searcher::start(|parent| send_code(parent, command, launch)),
            software: Searcher::start(|parent| send_software(parent, command, launch)),
            is_default: launch.has_by_default("provenance"),
        })
    }
}

/// Each part is sent once it is known, so that a slow patch loses only its hash.
#[derive(Serialize, Deserialize)]
enum FromGit {
    SoFar(Code),
    Done {
        code: Code,
        patch_in_hex: Option<String>,
    },
    Failed(GitError),
}

fn send_code(parent: &Parent, command: &[OsString], launch: &Launch) {
    let script = script::named_by(command, &launch.command_env());
    let so_far = |code| parent.send(&FromGit::SoFar(code));
    // git is gpurun's tool and not the command's, so no profile has a say in which one runs.
    let found = git::code_and_patch(".".as_ref(), script.as_deref(), &launch.env, &so_far);
    parent.send(&match found {
        Ok((code, patch)) => FromGit::Done {
            code,
            patch_in_hex: patch.map(hex::encode),
        },
        Err(error) => FromGit::Failed(error),
    });
}

fn receive_code(searchers: &mut Searchers, deadline: Instant, found: &mut Provenance) {
    let why = loop {
        match searchers.code.receive(deadline) {
            Ok(FromGit::SoFar(code)) => found.code = Some(code),
            Ok(FromGit::Done { code, patch_in_hex }) => {
                found.code = Some(code);
                found.patch = patch_in_hex.and_then(|patch| hex::decode(patch).ok());
                return;
            }
            Ok(FromGit::Failed(error))
                if searchers.is_default && error.is_outside_any_repository() =>
            {
                return;
            }
            Ok(FromGit::Failed(error)) => break error.to_string(),
            Err(no_answer) => break format!("git {no_answer}"),
        }
    };
    found.warnings.push(match found.code {
        Some(_) => ProvenanceWarning::NoPatch(why),
        None => ProvenanceWarning::NoCode(why),
    });
}

fn send_software(parent: &Parent, command: &[OsString], launch: &Launch) {
    let env = launch.command_env();
    // What a bare name meant when a running process started cannot be known now.
    let is_known = |word: &&OsString| launch.attach.is_none() || Path::new(word).is_absolute();
    let program = command.first().filter(is_known);
    let executable = program.and_then(|program| provenance::executable(program, &env));
    let software = provenance::software(executable.as_deref(), &env);
    parent.send(&(provenance::host(), software));

    // A dry run starts nothing of the command's.
    let executable = executable.filter(|_| !launch.dry_run);
    let python = executable.and_then(|path| Python::of(&path, &command[1..], &env));
    let script = script::named_by(command, &env);
    parent.send(&python.map(|python| python.packages(script.as_deref(), &env)));
}

fn receive_software(
    searcher: &mut Searcher,
    deadline: Instant,
    found: &mut Provenance,
) -> Result<(), ProvenanceWarning> {
    let (host, software) = searcher
        .receive(deadline)
        .map_err(ProvenanceWarning::NoSoftware)?;
    found.host = host;
    let software = found.software.insert(software);
    let answer: Option<Result<Packages, PythonError>> = searcher
        .receive(deadline)
        .map_err(|no_answer| ProvenanceWarning::NoPackages(format!("Python {no_answer}")))?;
    software.python_packages =
        (answer.transpose()).map_err(|error| ProvenanceWarning::NoPackages(error.to_string()))?;
    Ok(())
}

struct Searcher(Result<Child, ChildError>);

impl Searcher {
    fn start(work: impl FnOnce(&Parent)) -> Self {
        // SAFETY: a launch has one thread, and so has its new child.
        Self(unsafe { Child::fork(|parent| run_apart(parent, || work(parent))) })
    }

    fn receive<T: DeserializeOwned>(&mut self, deadline: Instant) -> Result<T, NoAnswer> {
        // An answer that is waiting is still read once the other searcher has used up the time.
        const TIME_TO_READ: Duration = Duration::from_millis(100);
        let left = deadline.saturating_duration_since(Instant::now());
        let child = self.0.as_mut().map_err(|error| NoAnswer::from(&*error))?;
        (child.receive(left.max(TIME_TO_READ))).map_err(|error| NoAnswer::from(&error))
    }
}

impl Drop for Searcher {
    /// Killing the child would leave git or Python behind. Hanging up lets it end them all.
    fn drop(&mut self) {
        const TIME_TO_END: Duration = Duration::from_millis(500);
        if let Ok(child) = std::mem::replace(&mut self.0, Err(ChildError::Vanished)) {
            let _ = child.join(TIME_TO_END);
        }
    }
}

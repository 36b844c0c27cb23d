//! `--provenance`: finding out the code, the software and the host that a command starts with.
//!
//! A child does the work while gpurun probes the GPUs. Whatever goes wrong there, including a file
//! system that hangs, costs a value and never the launch.
#![allow(unsafe_code)]

use std::ffi::OsStr;
use std::path::Path;
use std::time::Duration;

use nix::sys::signal::{SigHandler, Signal, killpg, signal};
use nix::unistd::setsid;
use serde::de::DeserializeOwned;

use crate::os::child::{Child, ChildError, Parent};
use crate::os::describe;
use crate::report::provenance::{self, GitError};
use crate::report::{Code, HostRecord, Software};
use crate::select::Launch;

/// How long a launch waits for the software, and then for git, once it has its GPUs.
const DEADLINE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Provenance {
    /// Only the fields that `provenance` adds.
    pub host: HostRecord,
    pub software: Option<Software>,
    pub code: Option<Code>,
    pub warning: Option<Gap>,
}

/// Why a part is null.
#[derive(Debug, thiserror::Error)]
pub enum Gap {
    #[error("provenance has no code: {0}")]
    Git(GitError),
    #[error("provenance has no code: git {}", no_answer(.0))]
    NoAnswerFromGit(ChildError),
    #[error("provenance has no software or code: the search for them {}", no_answer(.0))]
    NoAnswer(ChildError),
}

fn no_answer(error: &ChildError) -> String {
    match error {
        ChildError::CannotStart(cause) => format!("could not start: {}", describe(cause)),
        ChildError::Silent(time) => format!("took longer than {}s", time.as_secs()),
        _ => "ended without an answer".into(),
    }
}

/// The search, while it is under way.
pub struct Search(Result<Searcher, ChildError>);

impl Search {
    /// `None` if the launch has not asked for provenance.
    pub fn start(launch: &Launch) -> Option<Self> {
        if launch.request().provenance != Some(true) {
            return None;
        }
        let running = (launch.attach.as_ref()).map(|attach| attach.process.command_line());
        let program = match &running {
            // What a bare name meant when that process started cannot be known now.
            Some(words) => words.first().filter(|word| Path::new(word).is_absolute()),
            None => launch.command.first(),
        };
        let program = program.map(AsRef::as_ref);
        // SAFETY: a launch has one thread; only its forked children start others.
        let child = unsafe { Child::fork(|parent| search(parent, program, launch)) };
        Some(Self(child.map(|child| Searcher(Some(child)))))
    }

    pub fn finish(self) -> Provenance {
        let mut provenance = Provenance::default();
        provenance.warning = self.receive_into(&mut provenance).err();
        provenance
    }

    fn receive_into(self, provenance: &mut Provenance) -> Result<(), Gap> {
        let mut searcher = self.0.map_err(Gap::NoAnswer)?;
        provenance.host = searcher.receive().map_err(Gap::NoAnswer)?;
        provenance.software = searcher.receive().map_err(Gap::NoAnswer)?;
        let code: Result<Code, GitError> = searcher.receive().map_err(Gap::NoAnswerFromGit)?;
        provenance.code = Some(code.map_err(Gap::Git)?);
        Ok(())
    }
}

/// The child, which is `None` only while this is dropped.
struct Searcher(Option<Child>);

impl Searcher {
    fn receive<T: DeserializeOwned>(&mut self) -> Result<T, ChildError> {
        let child = self.0.as_mut().ok_or(ChildError::Vanished)?;
        child.receive(DEADLINE)
    }
}

impl Drop for Searcher {
    /// Killing the child would leave git behind. Hanging up lets the child end them both.
    fn drop(&mut self) {
        const TIME_TO_END: Duration = Duration::from_millis(500);
        if let Some(child) = self.0.take() {
            let _ = child.join(TIME_TO_END);
        }
    }
}

/// The child's work. Each part is sent once it is known, so that a slow git loses only the code.
fn search(parent: &'static Parent, program: Option<&OsStr>, launch: &Launch) {
    // With SIGCHLD ignored, as a caller may have left it, git's exit status would be lost.
    // SAFETY: this sets the default action, and no handler.
    let _ = unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) };
    // In a session of its own, git cannot prompt on the terminal, and ends with all that it started.
    if let Ok(group) = setsid() {
        let _ = std::thread::Builder::new().spawn(move || {
            parent.receive::<()>();
            let _ = killpg(group, Signal::SIGKILL);
        });
    }
    parent.send(&provenance::host());
    parent.send(&provenance::software(program, &launch.command_env()));
    // git is gpurun's tool and not the command's, so no profile has a say in which one runs.
    parent.send(&provenance::code(&launch.env));
}

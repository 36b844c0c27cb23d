//! Things that people type and probably did not mean.

use std::ffi::OsStr;

use super::Launch;
use crate::os::shown;
use crate::policy::parse_duration;

/// Commands that start their work somewhere that the masks and the claim do not reach.
const REMOTE_STARTERS: [&str; 9] = [
    "srun", "sbatch", "salloc", "qsub", "bsub", "docker", "podman", "kubectl", "ssh",
];
/// What a command that is not found may have been meant as.
const OWN_WORDS: [&str; 6] = ["--help", "--version", "list", "verify", "report", "profile"];

#[derive(Debug, thiserror::Error)]
pub(super) enum Slip {
    // In the name of a command that is not found.
    #[error("a time limit needs an equals sign: --wait={0}")]
    TimeLimit(String),
    #[error("give the command as separate words, or run it with sh -c")]
    CommandInOneWord,
    #[error("set variables before gpurun, or after it with env: gpurun -- env {0} COMMAND")]
    Assignment(String),
    #[error("did you mean gpurun {0}?")]
    OwnWord(&'static str),

    // In a launch that goes ahead.
    #[error("the GPUs are simulated: no real one was checked, and the report says so")]
    Simulated,
    #[error(
        "{0} starts its work elsewhere, where these GPUs and this report do not apply; \
         gpurun belongs inside it: {0} ... gpurun -- COMMAND"
    )]
    RemoteStarter(&'static str),
    #[error("the profile sets {0} literally: nothing in [env] expands ~ or $")]
    Unexpanded(String),
}

impl Slip {
    /// What a program that does not exist may have been meant as.
    pub(super) fn in_program(program: &OsStr) -> Option<Self> {
        let program = shown(program.to_str()?);
        if parse_duration(&program).is_ok() {
            Some(Self::TimeLimit(program))
        } else if program.contains('/') {
            None
        } else if program.contains(' ') {
            Some(Self::CommandInOneWord)
        } else if program.contains('=') {
            Some(Self::Assignment(program))
        } else {
            OWN_WORDS
                .into_iter()
                .find(|word| strsim::osa_distance(word.trim_start_matches('-'), &program) <= 1)
                .map(Self::OwnWord)
        }
    }
}

pub(super) fn in_launch(launch: &Launch) -> Vec<Slip> {
    let invocation = &launch.invocation;
    let mut slips = Vec::new();
    if invocation.is_simulated() {
        slips.push(Slip::Simulated);
    }
    slips.extend(remote_starter(launch).map(Slip::RemoteStarter));
    for (name, value) in &invocation.context.policy.env {
        if expects_a_shell(name, value) {
            slips.push(Slip::Unexpanded(name.clone()));
        }
    }
    slips
}

pub(super) fn remote_starter(launch: &Launch) -> Option<&'static str> {
    let mut starters = REMOTE_STARTERS.into_iter();
    starters.find(|&name| name == launch.invocation.program)
}

/// Whether a value starts at the home folder, or extends the variable's own.
fn expects_a_shell(name: &str, value: &str) -> bool {
    let unbraced = value.replace('{', "");
    value.starts_with("~/") || unbraced.contains("$HOME") || unbraced.contains(&format!("${name}"))
}

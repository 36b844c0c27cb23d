//! What a command that cannot be run may have been meant as.

use std::path::Path;

use nix::errno::Errno;

use crate::gpu::masks;
use crate::os::exec::{self, ExecError};
use crate::os::{Environment, shown};
use crate::policy::{builtin, parse_duration};
use crate::text::shell_word;

/// gpurun's own words, each with those that other tools use for the same.
const OWN_WORDS: [(&str, &[&str]); 13] = [
    (
        "list",
        &[
            "status", "state", "info", "queue", "jobs", "gpus", "smi", "usage", "monitor",
        ],
    ),
    ("--help", &[]),
    ("--version", &[]),
    ("verify", &["check", "audit", "validate"]),
    ("report", &[]),
    ("profile", &["config"]),
    ("completions", &[]),
    ("report list", &["history", "runs", "log", "logs"]),
    ("report show", &["show"]),
    ("report export", &["export"]),
    ("-- COMMAND", &["run", "exec", "launch", "start"]),
    ("--wait -- COMMAND", &["wait", "submit"]),
    ("--attach PID", &["attach", "claim", "reserve"]),
];
const WORDS_FOR_ENDING: [&str; 4] = ["cancel", "stop", "release", "kill"];
/// A script's extension, and the programs that run it, the usual one first.
const INTERPRETERS: [(&str, &[&str]); 5] = [
    ("py", &["python", "python3"]),
    ("sh", &["bash"]),
    ("R", &["Rscript"]),
    ("jl", &["julia"]),
    ("ipynb", &["jupyter execute"]),
];

#[derive(Debug, thiserror::Error)]
pub enum Typo {
    #[error("a time limit needs an equals sign: --wait={0}")]
    TimeLimit(String),
    #[error("give the command as separate words, or run it with sh -c")]
    CommandInOneWord,
    #[error("set variables before gpurun, or after it with env: gpurun -- env {0} COMMAND")]
    Assignment(String),
    #[error("a mask goes before gpurun, which then chooses within it: {0} gpurun -- COMMAND")]
    Mask(String),
    #[error("did you mean gpurun {0}?")]
    OwnWord(&'static str),
    #[error("that is a profile: gpurun -p {0} -- COMMAND")]
    Profile(&'static str),
    #[error("a claim or a wait ends with its process: kill the pid that gpurun list shows")]
    Ending,
    #[error("the file is there, but is not a program on PATH: gpurun -- {0}")]
    FileIsThere(String),
    #[error("the file is there, but is not executable: chmod +x {0}, and then gpurun -- {0}")]
    NotExecutable(String),
}

impl Typo {
    /// `env` is what the command would have had.
    pub fn behind(error: &ExecError, env: &Environment) -> Option<Self> {
        let program = error.program.to_str()?;
        match error.errno {
            _ if error.interpreter.is_some() => None,
            Errno::ENOENT | Errno::EACCES if Path::new(program).is_file() => {
                Some(Self::of_file(program, env))
            }
            Errno::ENOENT => Self::of_word(shown(program)),
            _ => None,
        }
    }

    fn of_file(file: &str, env: &Environment) -> Self {
        let path = if file.contains('/') {
            file.to_owned()
        } else {
            format!("./{file}")
        };
        let word = shell_word(&path);
        if let Some(interpreter) = interpreter_of(file, env) {
            Self::FileIsThere(format!("{interpreter} {word}"))
        } else if exec::find(path.as_ref(), env).is_ok() {
            Self::FileIsThere(word)
        } else {
            Self::NotExecutable(word)
        }
    }

    fn of_word(word: String) -> Option<Self> {
        let mut profiles = builtin::PROFILES.iter().map(|&(name, _)| name);
        if parse_duration(&word).is_ok() {
            Some(Self::TimeLimit(word))
        } else if word.contains('/') {
            None
        } else if word.contains(' ') {
            Some(Self::CommandInOneWord)
        } else if masks::all().any(|mask| word.starts_with(&format!("{mask}="))) {
            Some(Self::Mask(word))
        } else if word.contains('=') {
            Some(Self::Assignment(word))
        } else if WORDS_FOR_ENDING.contains(&word.as_str()) {
            Some(Self::Ending)
        } else if let Some(name) = profiles.find(|name| name.eq_ignore_ascii_case(&word)) {
            Some(Self::Profile(name))
        } else {
            own_word_for(&word).map(Self::OwnWord)
        }
    }
}

fn interpreter_of(file: &str, env: &Environment) -> Option<&'static str> {
    let extension = Path::new(file).extension()?;
    let (_, programs) = INTERPRETERS.iter().find(|(known, _)| extension == *known)?;
    let mut programs = programs.iter().copied();
    let installed = (programs.clone()).find(|name| exec::find(name.as_ref(), env).is_ok());
    installed.or(programs.next())
}

fn own_word_for(typed: &str) -> Option<&'static str> {
    let found = OWN_WORDS.into_iter().find(|(own, others)| {
        others.contains(&typed) || strsim::osa_distance(own.trim_start_matches('-'), typed) <= 1
    });
    found.map(|(own, _)| own)
}

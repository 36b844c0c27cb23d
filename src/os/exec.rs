//! Becoming the command, exactly as `env` would.
#![allow(unsafe_code)]

use std::ffi::{CString, OsStr, OsString};
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::unistd::{AccessFlags, access, execvp};

use super::shown;
use crate::environment::{Changes, Environment};
use crate::policy::parse_duration;

#[derive(Debug, thiserror::Error)]
#[error(
    "cannot run '{}': {}{}",
    shown(.program),
    .errno.desc(),
    .hint.as_ref().map(|hint| format!("\n{hint}")).unwrap_or_default(),
)]
pub struct ExecError {
    program: OsString,
    pub errno: Errno,
    hint: Option<String>,
}

/// Predicts whether `execvp` will find something to run, so that a typo does not wait in the queue first.
pub fn find(program: &OsStr, env: &Environment) -> Result<(), ExecError> {
    let candidates: Vec<PathBuf> = match program.as_bytes() {
        name if name.is_empty() || name.contains(&b'/') => vec![program.into()],
        _ => {
            let path = env.raw("PATH").unwrap_or(OsStr::new("/bin:/usr/bin"));
            std::env::split_paths(path)
                .map(|folder| folder.join(program))
                .collect()
        }
    };
    let (mut errno, mut hint) = (Errno::ENOENT, None);
    for candidate in candidates {
        let failure = match access(&candidate, AccessFlags::X_OK) {
            Ok(()) if !fs::metadata(&candidate).is_ok_and(|file| file.is_file()) => Errno::EACCES,
            Ok(()) => {
                let Some(interpreter) = missing_interpreter(&candidate) else {
                    return Ok(());
                };
                let crlf = if interpreter.ends_with('\r') {
                    "; it has Windows line endings"
                } else {
                    ""
                };
                hint = Some(format!(
                    "its #! line names '{}', which does not exist{crlf}",
                    shown(&interpreter)
                ));
                Errno::ENOENT
            }
            Err(errno) => errno,
        };
        // As in execvp, a file that may not be run outranks the folders that lack one.
        errno = if errno == Errno::EACCES {
            errno
        } else {
            failure
        };
    }
    let hint =
        hint.or_else(|| misplaced_argument(program.to_str()?).filter(|_| errno == Errno::ENOENT));
    Err(ExecError {
        program: program.into(),
        errno,
        hint,
    })
}

fn missing_interpreter(script: &Path) -> Option<String> {
    let mut head = Vec::with_capacity(256);
    File::open(script)
        .ok()?
        .take(256)
        .read_to_end(&mut head)
        .ok()?;
    let line = &head.strip_prefix(b"#!")?[..head.iter().position(|&byte| byte == b'\n')? - 2];
    let interpreter = line
        .split(|byte| b" \t".contains(byte))
        .find(|word| !word.is_empty())?;
    (access(interpreter, AccessFlags::F_OK) == Err(Errno::ENOENT))
        .then(|| String::from_utf8_lossy(interpreter).into())
}

fn misplaced_argument(program: &str) -> Option<String> {
    let program = &shown(program);
    if parse_duration(program).is_ok() {
        Some(format!(
            "a time limit needs an equals sign: --wait={program}"
        ))
    } else if program.contains('/') {
        None
    } else if program.contains(' ') {
        Some("give the command as separate words, or run it with sh -c".into())
    } else if program.contains('=') {
        Some(format!(
            "set variables before gpurun, or after it with env: gpurun -- env {program} COMMAND"
        ))
    } else {
        let is_near = |word: &&str| strsim::osa_distance(word, program) <= 1;
        ["--help", "--version", "list", "verify", "report", "profile"]
            .into_iter()
            .find(|word| is_near(&word.trim_start_matches('-')))
            .map(|word| format!("did you mean gpurun {word}?"))
    }
}

/// Returns only if the command could not be started.
pub fn exec(command: &[OsString], inherited: &Environment, changes: &Changes) -> ExecError {
    for (name, value) in changes.iter() {
        // A stale second entry would win in any program that reads the list from its end.
        let repeated = inherited
            .names()
            .filter(|inherited| inherited == name)
            .count()
            > 1;
        // SAFETY: this process has one thread; only the forked probes start others.
        unsafe {
            if value.is_none() || repeated {
                std::env::remove_var(name);
            }
            if let Some(value) = value {
                std::env::set_var(name, value);
            }
        }
    }
    // Arguments came from the kernel, so none holds a NUL.
    let arguments: Vec<CString> = command
        .iter()
        .filter_map(|word| CString::new(word.as_bytes()).ok())
        .collect();
    let Err(errno) = execvp(&arguments[0], &arguments);
    let hint = "the file was there a moment ago, so the interpreter or loader that it names may be missing";
    ExecError {
        program: command[0].clone(),
        errno,
        hint: (errno == Errno::ENOENT).then(|| hint.into()),
    }
}

//! Becoming the command, exactly as `env` would.

use std::ffi::{CString, OsStr, OsString};
use std::fmt;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::unistd::{AccessFlags, access, execvp};

use super::{environ, shown};
use crate::environment::{Changes, Environment};

#[derive(Debug, thiserror::Error)]
pub struct ExecError {
    pub program: OsString,
    pub errno: Errno,
    /// Set where the error is about another file than the program's own.
    pub interpreter: Option<MissingInterpreter>,
}

#[derive(Debug)]
pub enum MissingInterpreter {
    /// The one that a script's `#!` line names.
    Named(String),
    /// The program was found, and yet the kernel says that a file is missing.
    Suspected,
}

impl fmt::Display for ExecError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "cannot run '{}': {}",
            shown(&self.program),
            self.errno.desc()
        )?;
        match &self.interpreter {
            None => Ok(()),
            Some(MissingInterpreter::Named(name)) => {
                write!(f, "\nits #! line names '{}', which does not exist", shown(name))?;
                if name.ends_with('\r') {
                    f.write_str("; it has Windows line endings")?;
                }
                Ok(())
            }
            Some(MissingInterpreter::Suspected) => f.write_str(
                "\nthe file was there a moment ago, so the interpreter or loader that it names may be missing",
            ),
        }
    }
}

/// Predicts what `execvp` will find to run, so that a typo does not wait in the queue first.
pub fn find(program: &OsStr, env: &Environment) -> Result<PathBuf, ExecError> {
    let mut errno = Errno::ENOENT;
    let mut interpreter = None;
    for candidate in candidates(program, env) {
        let failure = match access(&candidate, AccessFlags::X_OK) {
            Err(errno) => errno,
            Ok(()) if !fs::metadata(&candidate).is_ok_and(|file| file.is_file()) => Errno::EACCES,
            Ok(()) => {
                let Some(name) = missing_interpreter(&candidate) else {
                    return Ok(candidate);
                };
                interpreter = Some(MissingInterpreter::Named(name));
                Errno::ENOENT
            }
        };
        // As in execvp, a file that may not be run outranks the folders that lack one.
        if errno != Errno::EACCES {
            errno = failure;
        }
    }
    Err(ExecError {
        program: program.into(),
        errno,
        interpreter,
    })
}

fn candidates(program: &OsStr, env: &Environment) -> Vec<PathBuf> {
    if program.is_empty() || program.as_bytes().contains(&b'/') {
        return vec![program.into()];
    }
    let path = env.raw("PATH").unwrap_or(OsStr::new("/bin:/usr/bin"));
    std::env::split_paths(path)
        .map(|folder| folder.join(program))
        .collect()
}

fn missing_interpreter(script: &Path) -> Option<String> {
    let mut head = Vec::with_capacity(256);
    File::open(script)
        .ok()?
        .take(256)
        .read_to_end(&mut head)
        .ok()?;
    let line_end = head.iter().position(|&byte| byte == b'\n')?;
    let interpreter = head[..line_end]
        .strip_prefix(b"#!")?
        .split(|byte| b" \t".contains(byte))
        .find(|word| !word.is_empty())?;
    let is_missing = access(interpreter, AccessFlags::F_OK) == Err(Errno::ENOENT);
    is_missing.then(|| String::from_utf8_lossy(interpreter).into())
}

/// Returns only if the command could not be started.
pub fn exec(command: &[OsString], changes: &Changes) -> ExecError {
    super::child::reap_stragglers();
    // Arguments came from the kernel, so none holds a NUL.
    let arguments: Vec<CString> = command
        .iter()
        .filter_map(|word| CString::new(word.as_bytes()).ok())
        .collect();
    let Err(errno) = environ::with_changes(changes, || execvp(&arguments[0], &arguments));
    ExecError {
        program: command[0].clone(),
        errno,
        interpreter: (errno == Errno::ENOENT).then_some(MissingInterpreter::Suspected),
    }
}

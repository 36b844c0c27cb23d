//! Becoming the command, exactly as `env` would.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, OsStr, OsString, c_char};
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fmt, ptr};

use nix::errno::Errno;
use nix::unistd::{AccessFlags, access, execvp};

use super::{Changes, Environment, shown};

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
    let Err(errno) = with_changes(changes, || execvp(&arguments[0], &arguments));
    ExecError {
        program: command[0].clone(),
        errno,
        interpreter: (errno == Errno::ENOENT).then_some(MissingInterpreter::Suspected),
    }
}

unsafe extern "C" {
    static mut environ: *const *const c_char;
}

/// Runs `work` with the variables changed, and then puts them back. The process must have one thread.
///
/// The whole list is replaced at once, because `setenv` would search it for each variable.
fn with_changes<T>(changes: &Changes, work: impl FnOnce() -> T) -> T {
    let entries = changed(&own_entries(), changes);
    let mut list: Vec<*const c_char> = entries.iter().map(|entry| entry.as_ptr()).collect();
    list.push(ptr::null());
    // SAFETY: no other thread reads the list, and the new one outlives its use.
    unsafe {
        let before = environ;
        environ = list.as_ptr();
        let result = work();
        environ = before;
        result
    }
}

/// Unlike `std::env::vars_os`, this has the entries with no equals sign too, which `env` passes on.
fn own_entries() -> Vec<&'static CStr> {
    let mut entries = Vec::new();
    // SAFETY: the list is null, or C strings up to a null pointer, and nothing changes it meanwhile.
    unsafe {
        let mut next = environ;
        while !next.is_null() && !(*next).is_null() {
            entries.push(CStr::from_ptr(*next));
            next = next.add(1);
        }
    }
    entries
}

/// As with `setenv`, a variable keeps its place and new ones go last. A changed variable has only
/// one entry, since a stale second one would win in any program that reads the list from its end.
fn changed(inherited: &[&CStr], changes: &Changes) -> Vec<CString> {
    let mut unplaced: BTreeMap<&[u8], Option<CString>> = BTreeMap::new();
    for (name, value) in changes.iter() {
        let entry = value.map(|value| [name.as_bytes(), b"=", value.as_bytes()].concat());
        // A profile with a NUL in a variable has been refused.
        unplaced.insert(
            name.as_bytes(),
            entry.and_then(|entry| CString::new(entry).ok()),
        );
    }
    let mut entries = Vec::new();
    for &entry in inherited {
        match name_of(entry).and_then(|name| unplaced.get_mut(name)) {
            Some(replacement) => entries.extend(replacement.take()),
            None => entries.push(entry.into()),
        }
    }
    for (name, _) in changes.iter() {
        entries.extend(unplaced.remove(name.as_bytes()).flatten());
    }
    entries
}

fn name_of(entry: &CStr) -> Option<&[u8]> {
    let bytes = entry.to_bytes();
    Some(&bytes[..bytes.iter().position(|&byte| byte == b'=')?])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_not_changed_stays_as_it_was() {
        let mut changes = Changes::default();
        changes.set("Z", "new");
        changes.set("A", "a=b");
        changes.set("C", "");
        changes.put("B", None);
        let inherited = [c"A=1", c"B=1", c"B", c"K=1", c"A=2", c"B=2", c"K=2"];
        let expected = [c"A=a=b", c"B", c"K=1", c"K=2", c"Z=new", c"C="];
        assert_eq!(changed(&inherited, &changes), expected.map(CString::from));
    }
}

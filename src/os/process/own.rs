//! A running process of this user's, named by its pid.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::{Pid, getuid};

use super::{ProcessStart, State, lineage, program_name, read};

#[derive(Debug, thiserror::Error)]
pub enum NotOwn {
    #[error("no process has that pid")]
    Gone,
    #[error("it has ended")]
    Ended,
    #[error("it is another user's process")]
    AnotherUsers,
    #[error("it is a thread of process {0}")]
    Thread(u32),
    #[error("/proc does not show it")]
    Unseen,
}

#[derive(Clone, Debug)]
pub struct OwnProcess {
    pub pid: u32,
    pub start: ProcessStart,
}

impl OwnProcess {
    pub fn find(pid: u32) -> Result<Self, NotOwn> {
        let number = i32::try_from(pid).ok().filter(|&number| number > 0);
        // Unlike /proc, a signal also finds the processes that `hidepid` hides.
        match kill(Pid::from_raw(number.ok_or(NotOwn::Gone)?), None) {
            Ok(()) => {}
            Err(Errno::EPERM) => return Err(NotOwn::AnotherUsers),
            Err(_) => return Err(NotOwn::Gone),
        }
        let start = ProcessStart::of(pid).ok_or(NotOwn::Unseen)?;
        let status = read(pid, "status").unwrap_or_default();
        let status = String::from_utf8_lossy(&status);
        let process = Self { pid, start };
        match (
            first_number(&status, "Uid:"),
            first_number(&status, "Tgid:"),
        ) {
            _ if !process.is_running() => Err(NotOwn::Ended),
            (Some(uid), _) if uid != getuid().as_raw() => Err(NotOwn::AnotherUsers),
            (Some(_), Some(leader)) if leader != pid => Err(NotOwn::Thread(leader)),
            (Some(_), Some(_)) => Ok(process),
            _ => Err(NotOwn::Unseen),
        }
    }

    pub fn is_running(&self) -> bool {
        matches!(self.start.state(self.pid), State::Running | State::Stopped)
    }

    /// Whether this process descends from it, and so has inherited its variables.
    pub fn is_ancestor(&self) -> bool {
        lineage(std::process::id()).contains(&self.pid)
    }

    pub fn name(&self) -> String {
        program_name(self.pid).unwrap_or_default()
    }

    pub fn command_line(&self) -> Vec<OsString> {
        let mut bytes = read(self.pid, "cmdline").unwrap_or_default();
        bytes.pop_if(|last| *last == 0);
        let words = bytes.split(|&byte| byte == 0);
        words.map(|word| OsString::from_vec(word.into())).collect()
    }

    pub fn has_open(&self, path: &Path) -> bool {
        let descriptors = fs::read_dir(format!("/proc/{}/fd", self.pid));
        let mut entries = descriptors.into_iter().flatten().flatten();
        entries.any(|entry| fs::read_link(entry.path()).is_ok_and(|open| open == path))
    }
}

/// From the line of /proc/PID/status that starts with `key`.
fn first_number(status: &str, key: &str) -> Option<u32> {
    let values = status.lines().find_map(|line| line.strip_prefix(key))?;
    values.split_whitespace().next()?.parse().ok()
}

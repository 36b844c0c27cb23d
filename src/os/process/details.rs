//! Whose a process is, what it runs and since when. These are read only to be shown.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use nix::unistd::{SysconfVar, Uid, User, sysconf};

use super::{Stat, read};

pub struct Details {
    /// A name, or "uid 1007" for a user with no account.
    pub user: String,
    pub command: Vec<OsString>,
    pub age: Option<Duration>,
}

impl Details {
    /// `None` for a process that cannot be seen from here.
    pub fn of(pid: u32) -> Option<Self> {
        let command_line = read(pid, "cmdline")?;
        // A program that renames itself leaves the rest of the space as NULs.
        let end = command_line.iter().rposition(|&byte| byte != 0)?;
        let words = command_line[..=end].split(|&byte| byte == 0);
        Some(Self {
            user: user_of(pid)?,
            command: words.map(|word| OsStr::from_bytes(word).into()).collect(),
            age: age_of(pid),
        })
    }
}

/// The variables that a process was started with. Only its user and root can read them.
pub fn variables_of(pid: u32) -> Option<Vec<(OsString, OsString)>> {
    let entries = read(pid, "environ")?;
    let pairs = entries.split(|&byte| byte == 0).filter_map(|entry| {
        let at = entry.iter().position(|&byte| byte == b'=')?;
        let [name, value] = [&entry[..at], &entry[at + 1..]].map(OsStr::from_bytes);
        Some((name.into(), value.into()))
    });
    Some(pairs.collect())
}

/// From `status`, since the process's folder can belong to root whoever runs it.
fn user_of(pid: u32) -> Option<String> {
    let status = read(pid, "status")?;
    let status = String::from_utf8_lossy(&status);
    let uids = status.lines().find_map(|line| line.strip_prefix("Uid:"))?;
    let uid = Uid::from_raw(uids.split_whitespace().next()?.parse().ok()?);
    let account = User::from_uid(uid).ok().flatten();
    Some(account.map_or_else(|| format!("uid {uid}"), |user| user.name))
}

fn age_of(pid: u32) -> Option<Duration> {
    let ticks_a_second = sysconf(SysconfVar::CLK_TCK).ok()?? as u64;
    let started = Stat::read(pid)?.start_time.checked_div(ticks_a_second)?;
    let uptime = fs::read_to_string("/proc/uptime").ok()?;
    let now: u64 = uptime.split('.').next()?.parse().ok()?;
    now.checked_sub(started).map(Duration::from_secs)
}

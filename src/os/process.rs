//! Facts about processes, from /proc. Where there is none, they are unknown.

use std::fs;
use std::sync::OnceLock;

use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::{Pid, getppid};
use serde::{Deserialize, Serialize};

use super::files::read_up_to;

/// What tells a process from a later one with its pid. It means something only to a process whose `view` is
/// the same: that is, in the same boot and the same pid and time namespaces.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Birth {
    pub view: Option<String>,
    pub start_time: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Running,
    Stopped,
    /// Gone, or not to be seen from here.
    Unknown,
}

impl Birth {
    pub fn own() -> &'static Self {
        static OWN: OnceLock<Birth> = OnceLock::new();
        OWN.get_or_init(Self::read_own)
    }

    fn read_own() -> Self {
        // /proc can belong to another pid namespace, and then its numbers are not this process's.
        let stat = Stat::read("self").filter(|stat| stat.pid == std::process::id());
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok();
        let view = boot
            .filter(|_| stat.is_some())
            .map(|boot| format!("{} {} {}", boot.trim(), namespace("pid"), namespace("time")));
        Self {
            view,
            start_time: stat.map(|stat| stat.start_time),
        }
    }

    /// The state of the process that had `pid` and this birth.
    pub fn state(&self, pid: u32) -> State {
        let Some(pid) = i32::try_from(pid).ok().filter(|&pid| pid > 0) else {
            return State::Unknown;
        };
        if self.view.is_none() || self.view != Self::own().view {
            return State::Unknown;
        }
        match Stat::read(pid) {
            Some(stat) if Some(stat.start_time) != self.start_time => State::Unknown,
            // A zombie with other threads is a live process whose first thread has ended.
            Some(Stat {
                state: 'Z' | 'X',
                threads: ..=1,
                ..
            }) => State::Unknown,
            Some(Stat { state: 'T', .. }) => State::Stopped,
            Some(_) => State::Running,
            // Mounted with hidepid, /proc leaves out other users' processes.
            None if kill(Pid::from_raw(pid), None) == Err(Errno::EPERM) => State::Running,
            None => State::Unknown,
        }
    }
}

struct Stat {
    pid: u32,
    state: char,
    parent: u32,
    threads: u32,
    start_time: u64,
}

impl Stat {
    fn read(pid: impl std::fmt::Display) -> Option<Self> {
        let bytes = read(pid, "stat")?;
        let text = String::from_utf8_lossy(&bytes);
        // The name between the brackets can hold anything, brackets included.
        let fields: Vec<&str> = text
            .rsplit_once(')')?
            .1
            .split_whitespace()
            .take(20)
            .collect();
        Some(Self {
            pid: text.split_once(' ')?.0.parse().ok()?,
            state: fields.first()?.chars().next()?,
            parent: fields.get(1)?.parse().ok()?,
            threads: fields.get(17)?.parse().ok()?,
            start_time: fields.get(19)?.parse().ok()?,
        })
    }
}

fn read(pid: impl std::fmt::Display, file: &str) -> Option<Vec<u8>> {
    read_up_to(
        &fs::File::open(format!("/proc/{pid}/{file}")).ok()?,
        4 << 20,
    )
    .ok()
}

/// What tells this process's namespace of that kind from others.
pub fn namespace(kind: &str) -> String {
    fs::read_link(format!("/proc/self/ns/{kind}"))
        .unwrap_or_default()
        .to_string_lossy()
        .into()
}

/// A process and its ancestors, nearest first.
pub fn lineage(pid: u32) -> Vec<u32> {
    let parent = |&pid: &u32| {
        Stat::read(pid)
            .map(|stat| stat.parent)
            .filter(|&parent| parent > 0)
    };
    // Bounded, because pids can be reused while the chain is being read.
    std::iter::successors(Some(pid), parent).take(64).collect()
}

pub fn name(pid: u32) -> Option<String> {
    Some(
        String::from_utf8_lossy(&read(pid, "comm")?)
            .trim_end()
            .into(),
    )
}

/// The nearest ancestor that was started without `variable`: the launcher that set it for its children.
pub fn setter_of(variable: &str) -> u32 {
    let prefix = format!("{variable}=");
    let inherited_it = |&pid: &u32| {
        read(pid, "environ").is_some_and(|all| {
            all.split(|&byte| byte == 0)
                .any(|entry| entry.starts_with(prefix.as_bytes()))
        })
    };
    let parent = getppid().as_raw() as u32;
    lineage(parent)
        .into_iter()
        .find(|pid| !inherited_it(pid))
        .unwrap_or(parent)
}

//! Facts about processes, from /proc. Where there is none, they are unknown.

mod details;
mod family;
mod handle;
mod own;

pub use details::{Details, variables_of};
pub use family::{Family, Kinship};
pub use handle::ProcessHandle;
pub use own::{NotOwn, OwnProcess};

use std::fs;
use std::sync::OnceLock;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::kill;
use nix::sys::time::{TimeVal, TimeValLike};
use nix::unistd::{Pid, getppid, getsid};
use serde::{Deserialize, Serialize};

use super::files::read_up_to;
use crate::text::clip;

/// What tells a process from a later one with its pid. It means something only to a process whose `view` is
/// the same: that is, in the same boot and the same pid and time namespaces.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProcessStart {
    pub view: Option<String>,
    pub start_time: Option<u64>,
    /// These two can be checked where /proc hides the process.
    pub serial: Option<u64>,
    pub session: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Running,
    Stopped,
    /// Gone, or not to be seen from here.
    Unknown,
}

impl ProcessStart {
    pub fn own() -> &'static Self {
        static OWN: OnceLock<ProcessStart> = OnceLock::new();
        OWN.get_or_init(Self::read_own)
    }

    /// `None` unless /proc shows the process.
    fn of(pid: u32) -> Option<Self> {
        Some(Self {
            view: Some(Self::own().view.clone()?),
            start_time: Some(Stat::read(pid)?.start_time),
            serial: serial_of(pid),
            session: session_of(pid),
        })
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
            serial: serial_of(std::process::id()),
            session: session_of(std::process::id()),
        }
    }

    /// Given that the two have one pid. A process can change its session.
    pub fn is_of_same_process(&self, other: &Self) -> bool {
        self.view == other.view && self.start_time == other.start_time
    }

    /// The state of the process that had `pid` and this start.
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
            None if self.is_hidden_process(pid) => State::Running,
            None => State::Unknown,
        }
    }

    /// Whether it is known to be over, rather than only out of sight.
    pub fn has_ended(&self, pid: u32) -> bool {
        let is_in_view = self.view.is_some() && self.view == Self::own().view;
        let is_hidden = Stat::read(pid).is_none() && family::exists(pid);
        is_in_view && !is_hidden && self.state(pid) == State::Unknown
    }

    /// Whether another user's process has `pid`, and is this one as far as can be told.
    fn is_hidden_process(&self, pid: i32) -> bool {
        if kill(Pid::from_raw(pid), None) != Err(Errno::EPERM) {
            return false;
        }
        let handle = ProcessHandle::open(pid as u32);
        if handle.as_ref().is_some_and(ProcessHandle::has_ended) {
            return false;
        }
        // A kernel that gives every process one serial gives this process the same.
        let serial = handle.and_then(|handle| handle.serial());
        match self.serial {
            Some(_) if serial.is_some() && serial != Self::own().serial => serial == self.serial,
            // The first release recorded neither, and its job may well be running.
            _ => self.session.is_none() || self.session == session_of(pid as u32),
        }
    }
}

fn serial_of(pid: u32) -> Option<u64> {
    ProcessHandle::open(pid)?.serial()
}

fn session_of(pid: u32) -> Option<i32> {
    getsid(Some(Pid::from_raw(pid as i32)))
        .ok()
        .map(Pid::as_raw)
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

/// Whether this process is outside any container that has pids of its own.
pub fn has_host_pids() -> bool {
    // The kernel's first pid namespace always has this number, PROC_PID_INIT_INO.
    namespace("pid") == "pid:[4026531836]"
}

pub fn is_stopped(pid: Pid) -> bool {
    Stat::read(pid).is_some_and(|stat| stat.state == 'T')
}

/// Whether a process is running, or only waiting for a CPU or a disk.
pub fn is_at_work(pid: u32) -> bool {
    Stat::read(pid).is_some_and(|stat| matches!(stat.state, 'R' | 'D'))
}

/// What this process, and the children that it has waited for, have used so far.
pub fn own_cpu_time() -> Duration {
    let usages = [UsageWho::RUSAGE_SELF, UsageWho::RUSAGE_CHILDREN].map(getrusage);
    let times = usages.iter().flatten();
    times
        .map(|usage| duration(usage.user_time()) + duration(usage.system_time()))
        .sum()
}

pub(super) fn duration(time: TimeVal) -> Duration {
    Duration::from_micros(time.num_microseconds() as u64)
}

/// A process and its ancestors, nearest first.
pub fn lineage(pid: u32) -> Vec<u32> {
    // Bounded, because pids can be reused while the chain is being read.
    std::iter::successors(Some(pid), |&pid| parent_of(pid))
        .take(64)
        .collect()
}

/// In clock ticks since boot.
pub fn start_time(pid: u32) -> Option<u64> {
    Some(Stat::read(pid)?.start_time)
}

fn parent_of(pid: u32) -> Option<u32> {
    Some(Stat::read(pid)?.parent).filter(|&parent| parent > 0)
}

/// The file name of a process's program, or of the script that it was started as.
pub fn program_name(pid: u32) -> Option<String> {
    let short_name = read(pid, "comm")?;
    // A kernel thread has no command line, and is on no GPU: the pid is then another namespace's.
    let command_line = read(pid, "cmdline").filter(|words| !words.is_empty())?;
    let name = name_from(
        String::from_utf8_lossy(&short_name).trim_end_matches('\n'),
        &String::from_utf8_lossy(&command_line),
    );
    Some(clip(&name, 64))
}

/// The kernel's name for a process is cut to 15 bytes, and some libraries change it. The first word
/// of the command line is whole, but for a script it names the interpreter.
fn name_from(short_name: &str, command_line: &str) -> String {
    let names: Vec<&str> = command_line.split('\0').take(3).map(file_name).collect();
    let completed = names.iter().find(|name| name.starts_with(short_name));
    match (completed, names.first()) {
        (Some(name), _) | (None, Some(name)) if !name.is_empty() => (*name).into(),
        _ => short_name.into(),
    }
}

fn file_name(word: &str) -> &str {
    // Browsers rewrite their whole command line as one word.
    let program = word.split(" -").next().unwrap_or(word);
    program.rsplit('/').next().unwrap_or(program)
}

/// The nearest ancestor that was started without `variable`: the launcher that set it for its children.
pub fn setter_of(variable: &str) -> u32 {
    let parent = getppid().as_raw() as u32;
    lineage(parent)
        .into_iter()
        .find(|&pid| !was_started_with(pid, variable))
        .unwrap_or(parent)
}

fn was_started_with(pid: u32, variable: &str) -> bool {
    let prefix = format!("{variable}=");
    let variables = read(pid, "environ").unwrap_or_default();
    variables
        .split(|&byte| byte == 0)
        .any(|entry| entry.starts_with(prefix.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::name_from;

    #[test]
    fn a_program_is_named_by_its_file() {
        let cases = [
            ("ollama", "/usr/local/bin/ollama\0runner\0", "ollama"),
            (
                "nvidia-cuda-mps",
                "nvidia-cuda-mps-server\0",
                "nvidia-cuda-mps-server",
            ),
            (
                "serve-the-model",
                "/bin/sh\0./serve-the-model.sh\0",
                "serve-the-model.sh",
            ),
            (
                "pt_main_thread",
                "/opt/env/bin/python3\0train.py\0",
                "python3",
            ),
            (
                "chrome",
                "/opt/chrome/chrome --type=gpu --dir=/a/b\0",
                "chrome",
            ),
            ("blanked", "\0\0", "blanked"),
        ];
        for (short_name, command_line, expected) in cases {
            assert_eq!(name_from(short_name, command_line), expected);
        }
    }
}

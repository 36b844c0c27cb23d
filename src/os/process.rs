//! Facts about processes, from /proc. Where there is no /proc, they are unknown.
//!
//! Mounted with `hidepid`, /proc leaves out other users' processes. A signal and a pidfd still find those, so they
//! decide whether a process that /proc lacks exists.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::{BufRead, BufReader};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::{Signal, kill};
use nix::sys::stat::fstat;
use nix::sys::time::{TimeVal, TimeValLike};
use nix::unistd::{Pid, SysconfVar, Uid, User, getppid, getsid, getuid, sysconf};
use procfs_core::process::Stat;
use procfs_core::{FromRead, Uptime};
use serde::{Deserialize, Serialize};

use super::descriptors::wait_for_input;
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
pub enum ProcessState {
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
            start_time: Some(stat_of(pid)?.starttime),
            serial: serial_of(pid),
            session: session_of(pid),
        })
    }

    fn read_own() -> Self {
        // /proc can belong to another pid namespace, and then its numbers are not this process's.
        let stat = stat_of("self").filter(|stat| stat.pid as u32 == std::process::id());
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok();
        let view = boot
            .filter(|_| stat.is_some())
            .map(|boot| format!("{} {} {}", boot.trim(), namespace("pid"), namespace("time")));
        Self {
            view,
            start_time: stat.map(|stat| stat.starttime),
            serial: serial_of(std::process::id()),
            session: session_of(std::process::id()),
        }
    }

    /// Whether two records for one pid are of one process. The session is left out, since a process can change it.
    pub fn is_of_same_process(&self, other: &Self) -> bool {
        self.view == other.view && self.start_time == other.start_time
    }

    /// The state of the process that had `pid` and this start.
    pub fn state(&self, pid: u32) -> ProcessState {
        if self.view.is_none() || self.view != Self::own().view {
            return ProcessState::Unknown;
        }
        match stat_of(pid) {
            Some(stat) if Some(stat.starttime) != self.start_time => ProcessState::Unknown,
            // A zombie with other threads is a live process whose first thread has ended.
            Some(Stat {
                state: 'Z' | 'X',
                num_threads: ..=1,
                ..
            }) => ProcessState::Unknown,
            Some(Stat { state: 'T', .. }) => ProcessState::Stopped,
            Some(_) => ProcessState::Running,
            None if self.is_hidden_process(pid) => ProcessState::Running,
            None => ProcessState::Unknown,
        }
    }

    /// Whether it is known to be over, rather than only out of sight.
    pub fn has_ended(&self, pid: u32) -> bool {
        let is_in_view = self.view.is_some() && self.view == Self::own().view;
        let is_hidden = stat_of(pid).is_none() && exists(pid);
        is_in_view && !is_hidden && self.state(pid) == ProcessState::Unknown
    }

    /// Whether another user's process has `pid`, and is this one as far as can be told.
    fn is_hidden_process(&self, pid: u32) -> bool {
        if try_signal(pid) != Err(Errno::EPERM) {
            return false;
        }
        let handle = ProcessHandle::open(pid);
        if handle.as_ref().is_some_and(ProcessHandle::has_ended) {
            return false;
        }
        // Before Linux 6.9 every process has the same serial, this one included, and only the session is left to go by.
        let serial = handle.and_then(|handle| handle.serial());
        match self.serial {
            Some(_) if serial.is_some() && serial != Self::own().serial => serial == self.serial,
            _ => self.session == session_of(pid),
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

pub(super) fn stat_of(pid: impl std::fmt::Display) -> Option<Stat> {
    Stat::from_file(format!("/proc/{pid}/stat")).ok()
}

/// The first number on one line of /proc/PID/status. procfs-core's `Status` fails as a whole for a process whose
/// name is not UTF-8, as happens when the kernel cuts a name in the middle of a letter.
fn status_number(pid: u32, key: &str) -> Option<u32> {
    let status = read(pid, "status")?;
    let status = String::from_utf8_lossy(&status);
    let values = status.lines().find_map(|line| line.strip_prefix(key))?;
    values.split_whitespace().next()?.parse().ok()
}

/// The words of a process's command line. A kernel thread and a zombie have none.
fn command_line(pid: u32) -> Vec<OsString> {
    let bytes = read(pid, "cmdline").unwrap_or_default();
    if bytes.is_empty() {
        return Vec::new();
    }
    let words = bytes
        .strip_suffix(b"\0")
        .unwrap_or(&bytes)
        .split(|&byte| byte == 0);
    words.map(|word| OsStr::from_bytes(word).into()).collect()
}

/// Sends no signal, and only asks whether one could be sent. `EPERM` means that the process is another user's.
fn try_signal(pid: u32) -> Result<(), Errno> {
    // To `kill`, zero and negative numbers mean whole groups.
    let pid = i32::try_from(pid).ok().filter(|&pid| pid > 0);
    kill(Pid::from_raw(pid.ok_or(Errno::ESRCH)?), None)
}

fn exists(pid: u32) -> bool {
    try_signal(pid) != Err(Errno::ESRCH)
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
    stat_of(pid).is_some_and(|stat| stat.state == 'T')
}

/// Whether a process is running, or only waiting for a CPU or a disk.
pub fn is_at_work(pid: u32) -> bool {
    stat_of(pid).is_some_and(|stat| matches!(stat.state, 'R' | 'D'))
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

/// Whether a process has asked never to get a signal.
pub fn ignores(pid: Pid, signal: Signal) -> bool {
    stat_of(pid).is_some_and(|stat| stat.sigignore & (1 << (signal as i32 - 1)) != 0)
}

/// A process and its ancestors, nearest first.
pub fn lineage(pid: u32) -> Vec<u32> {
    // An ancestor can end while the chain is being read, and its child then has another parent. The chain also
    // breaks where /proc hides a process, and no number of tries mends that.
    const TRIES: usize = 3;
    let mut chain = Vec::new();
    for _ in 0..TRIES {
        chain = vec![pid];
        if add_ancestors(&mut chain).is_some() {
            break;
        }
    }
    chain
}

/// `None` if the chain broke before its top.
fn add_ancestors(chain: &mut Vec<u32>) -> Option<()> {
    let mut child = stat_of(chain.last()?)?;
    while child.ppid > 0 && !chain.contains(&(child.ppid as u32)) {
        let parent = stat_of(child.ppid);
        // A parent is never the younger, so this one has been given the real parent's pid.
        if parent
            .as_ref()
            .is_some_and(|it| it.starttime > child.starttime)
        {
            return None;
        }
        chain.push(child.ppid as u32);
        child = parent?;
    }
    Some(())
}

/// When a process started, in clock ticks since boot.
pub fn start_time(pid: u32) -> Option<u64> {
    Some(stat_of(pid)?.starttime)
}

/// The file name of a process's program, or of the script that it was started as.
pub fn program_name(pid: u32) -> Option<String> {
    let short_name = stat_of(pid)?.comm;
    // A kernel thread has no command line, and is on no GPU: the pid is then another namespace's.
    let command_line = read(pid, "cmdline").filter(|words| !words.is_empty())?;
    let name = name_from(&short_name, &String::from_utf8_lossy(&command_line));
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
    let variables = variables_of(pid).unwrap_or_default();
    variables.iter().any(|(name, _)| name == variable)
}

/// A pidfd. It polls as readable once the process has ended.
pub struct ProcessHandle(OwnedFd);

impl ProcessHandle {
    /// `None` if there is no such process, and before Linux 5.3.
    #[cfg(target_os = "linux")]
    pub fn open(pid: u32) -> Option<Self> {
        use rustix::process::{Pid, PidfdFlags, pidfd_open};

        let pid = Pid::from_raw(pid.try_into().ok()?)?;
        pidfd_open(pid, PidfdFlags::empty()).ok().map(Self)
    }

    #[cfg(not(target_os = "linux"))]
    pub fn open(_: u32) -> Option<Self> {
        None
    }

    #[cfg(target_os = "linux")]
    fn send(&self, signal: Signal) -> Result<(), Errno> {
        let signal = rustix::process::Signal::from_named_raw(signal as i32).ok_or(Errno::EINVAL)?;
        let sent = rustix::process::pidfd_send_signal(&self.0, signal);
        sent.map_err(|errno| Errno::from_raw(errno.raw_os_error()))
    }

    pub fn ends_within(&self, time: Duration) -> bool {
        wait_for_input(&[self.0.as_fd()], Some(time))
    }

    pub fn has_ended(&self) -> bool {
        self.ends_within(Duration::ZERO)
    }

    /// From Linux 6.9 on, a number that no other process of this boot has. Before, all have the same.
    fn serial(&self) -> Option<u64> {
        fstat(&self.0).ok().map(|handle| handle.st_ino)
    }
}

impl From<ProcessHandle> for OwnedFd {
    fn from(handle: ProcessHandle) -> Self {
        handle.0
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kinship {
    /// The command itself counts as one.
    Descendant,
    Stranger,
    /// No process here has that pid.
    Missing,
}

/// The processes that belong to a command, orphans included.
pub struct Family {
    /// The command's parent. It adopts the command's orphans, and has no other children than `helpers`.
    guardian: u32,
    pub helpers: Vec<Pid>,
}

impl Family {
    pub fn under(guardian: Pid) -> Self {
        Self {
            guardian: guardian.as_raw() as u32,
            helpers: Vec::new(),
        }
    }

    /// False without a /proc of this pid namespace.
    pub fn is_visible(&self) -> bool {
        ProcessStart::own().view.is_some()
    }

    pub fn kinship(&self, pid: u32) -> Kinship {
        let ancestors = lineage(pid);
        let under_guardian = ancestors.windows(2).find(|pair| pair[1] == self.guardian);
        if self.is_visible() && under_guardian.is_some_and(|pair| !self.is_helper(pair[0])) {
            Kinship::Descendant
        } else if exists(pid) {
            Kinship::Stranger
        } else {
            Kinship::Missing
        }
    }

    pub fn is_helper(&self, pid: u32) -> bool {
        self.helpers.contains(&Pid::from_raw(pid as i32))
    }

    /// Those that are alive, by pid. `None` if /proc does not tell.
    pub fn members(&self) -> Option<Vec<OwnProcess>> {
        let guardian_start = start_time(self.guardian).filter(|_| self.is_visible())?;
        if self.is_known_to_be_empty() {
            return Some(Vec::new());
        }
        let entries = fs::read_dir("/proc").ok()?.flatten();
        let pids: Vec<u32> = entries
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
            .collect();
        let members = (pids.into_iter())
            .filter(|&pid| start_time(pid) >= Some(guardian_start))
            .filter_map(OwnProcess::at)
            // It is asked last whether it still runs, so that the kinship is not that of its pid's next owner.
            .filter(|it| self.kinship(it.pid) == Kinship::Descendant && it.is_running());
        Some(members.collect())
    }

    /// Most jobs leave nothing, and this spares them a reading of every process. Some kernels lack the file.
    fn is_known_to_be_empty(&self) -> bool {
        let children = read(self.guardian, &format!("task/{}/children", self.guardian));
        children.is_some_and(|list| {
            let list = String::from_utf8_lossy(&list);
            let mut pids = list.split_whitespace();
            pids.all(|pid| pid.parse().is_ok_and(|pid| self.is_helper(pid)))
        })
    }
}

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

/// One process, which is never taken for a later one with its pid.
#[derive(Clone, Debug)]
pub struct OwnProcess {
    pub pid: u32,
    pub start: ProcessStart,
}

impl OwnProcess {
    /// Whichever has that pid now. `None` unless /proc shows it.
    pub fn at(pid: u32) -> Option<Self> {
        ProcessStart::of(pid).map(|start| Self { pid, start })
    }

    /// The same, if it is running and is this user's.
    pub fn find(pid: u32) -> Result<Self, NotOwn> {
        match try_signal(pid) {
            Ok(()) => {}
            Err(Errno::EPERM) => return Err(NotOwn::AnotherUsers),
            Err(_) => return Err(NotOwn::Gone),
        }
        let process = Self::at(pid).ok_or(NotOwn::Unseen)?;
        match (status_number(pid, "Uid:"), status_number(pid, "Tgid:")) {
            _ if !process.is_running() => Err(NotOwn::Ended),
            (Some(uid), _) if uid != getuid().as_raw() => Err(NotOwn::AnotherUsers),
            (Some(_), Some(leader)) if leader != pid => Err(NotOwn::Thread(leader)),
            (Some(_), Some(_)) => Ok(process),
            _ => Err(NotOwn::Unseen),
        }
    }

    pub fn is_running(&self) -> bool {
        matches!(
            self.start.state(self.pid),
            ProcessState::Running | ProcessState::Stopped
        )
    }

    /// Sends a signal to this process, and to no other. `ESRCH` means that it has ended.
    #[cfg(target_os = "linux")]
    pub fn signal(&self, signal: Signal) -> Result<(), Errno> {
        // A pidfd stays with one process, so it is opened before the check. Without one, a moment is left in doubt.
        let handle = ProcessHandle::open(self.pid);
        let serials = (handle.as_ref().and_then(ProcessHandle::serial)).zip(self.start.serial);
        if !self.is_running() || serials.is_some_and(|(now, before)| now != before) {
            return Err(Errno::ESRCH);
        }
        match handle {
            Some(handle) => handle.send(signal),
            None => kill(Pid::from_raw(self.pid as i32), signal),
        }
    }

    /// Whether this process descends from it, and so has inherited its variables.
    pub fn is_ancestor(&self) -> bool {
        lineage(std::process::id()).contains(&self.pid)
    }

    pub fn name(&self) -> String {
        program_name(self.pid).unwrap_or_default()
    }

    pub fn command_line(&self) -> Vec<OsString> {
        command_line(self.pid)
    }

    pub fn has_open(&self, path: &Path) -> bool {
        let descriptors = fs::read_dir(format!("/proc/{}/fd", self.pid));
        let mut entries = descriptors.into_iter().flatten().flatten();
        entries.any(|entry| fs::read_link(entry.path()).is_ok_and(|open| open == path))
    }

    /// The files that it has mapped to be run: its program and its libraries. `None` if /proc does not tell, as for
    /// another user's process.
    pub fn mapped_code(&self) -> Option<Vec<MappedFile>> {
        // procfs-core's `MemoryMaps` fails as a whole for one path that is not UTF-8.
        let mut maps = BufReader::new(fs::File::open(format!("/proc/{}/maps", self.pid)).ok()?);
        let (mut files, mut line) = (Vec::new(), Vec::new());
        while maps.read_until(b'\n', &mut line).ok()? > 0 {
            files.extend(MappedFile::if_code(self.pid, &line));
            line.clear();
        }
        Some(files)
    }
}

pub struct MappedFile {
    pid: u32,
    pub path: PathBuf,
    pub inode: u64,
}

impl MappedFile {
    /// `line` has the addresses, permissions, offset, device, inode and path of one mapping.
    fn if_code(pid: u32, line: &[u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        if !fields.nth(1)?.contains(&b'x') {
            return None;
        }
        let inode = str::from_utf8(fields.nth(2)?).ok()?.parse().ok()?;
        let path = fields.next()?.trim_ascii();
        let path = path.strip_suffix(b" (deleted)").unwrap_or(path);
        path.starts_with(b"/").then(|| Self {
            pid,
            path: OsStr::from_bytes(path).into(),
            inode,
        })
    }

    /// The file, and the path that leads to it from here. `None` if it has been deleted or replaced.
    pub fn open(&self) -> Option<(PathBuf, fs::File)> {
        // A process in a container has other files under the same paths.
        let mut in_its_root = OsString::from(format!("/proc/{}/root", self.pid));
        in_its_root.push(&self.path);
        // An overlay keeps its layer's number in the high bits of an inode, which the maps can lack.
        let is_same =
            |found: fs::Metadata| found.is_file() && found.ino() as u32 == self.inode as u32;
        let mut paths = [self.path.clone(), in_its_root.into()].into_iter();
        let path = paths.find(|path| path.metadata().is_ok_and(is_same))?;
        let file = fs::File::open(&path).ok()?;
        Some((path, file))
    }
}

/// Whose a process is, what it runs and since when. These are read only to be shown.
pub struct Details {
    /// A name, or "uid 1007" for a user with no account.
    pub user: String,
    pub command: Vec<OsString>,
    pub age: Option<Duration>,
}

impl Details {
    /// `None` for a process that cannot be seen from here.
    pub fn of(pid: u32) -> Option<Self> {
        let mut command = command_line(pid);
        // A program that renames itself leaves the rest of the space as NULs.
        command.truncate(command.iter().rposition(|word| !word.is_empty())? + 1);
        Some(Self {
            user: user_of(pid)?,
            command,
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

/// The user comes from `status`, since the process's folder in /proc can belong to root whoever runs it.
fn user_of(pid: u32) -> Option<String> {
    let uid = Uid::from_raw(status_number(pid, "Uid:")?);
    let account = User::from_uid(uid).ok().flatten();
    Some(account.map_or_else(|| format!("uid {uid}"), |user| user.name))
}

fn age_of(pid: u32) -> Option<Duration> {
    let ticks_a_second = sysconf(SysconfVar::CLK_TCK).ok()?? as u64;
    let started = stat_of(pid)?.starttime.checked_div(ticks_a_second)?;
    let now = Uptime::from_file("/proc/uptime").ok()?.uptime as u64;
    now.checked_sub(started).map(Duration::from_secs)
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

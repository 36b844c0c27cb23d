//! Which processes belong to a command, orphans included.

use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::Pid;

use super::{ProcessStart, Stat, lineage};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kinship {
    /// The command itself counts as one.
    Descendant,
    Stranger,
    /// No process here has that pid.
    Missing,
}

pub struct Family {
    /// The command's parent, which adopts its orphans.
    guardian: u32,
    /// `None` if /proc does not show the command.
    command_start: Option<u64>,
}

impl Family {
    pub fn new(guardian: Pid, command: Pid) -> Self {
        let is_own_proc = ProcessStart::own().view.is_some();
        let command = Stat::read(command).filter(|_| is_own_proc);
        Self {
            guardian: guardian.as_raw() as u32,
            command_start: command.map(|stat| stat.start_time),
        }
    }

    pub fn is_visible(&self) -> bool {
        self.command_start.is_some()
    }

    pub fn kinship(&self, pid: u32) -> Kinship {
        let ancestors = lineage(pid);
        let under_guardian = ancestors.windows(2).find(|pair| pair[1] == self.guardian);
        // The guardian can have children from before the command, as after `server & exec gpurun`.
        let eldest = under_guardian.and_then(|pair| Stat::read(pair[0]));
        if eldest.is_some_and(|stat| Some(stat.start_time) >= self.command_start) {
            Kinship::Descendant
        } else if exists(pid) {
            Kinship::Stranger
        } else {
            Kinship::Missing
        }
    }
}

/// Unlike /proc, a signal also finds the processes that `hidepid` hides.
pub(super) fn exists(pid: u32) -> bool {
    let pid = i32::try_from(pid).ok().filter(|&pid| pid > 0);
    pid.is_some_and(|pid| kill(Pid::from_raw(pid), None) != Err(Errno::ESRCH))
}

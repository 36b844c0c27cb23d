//! A descriptor for a process. Unlike /proc, it can be had of another user's under `hidepid`.

use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::stat::fstat;

/// It polls as readable once the process has ended.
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

    pub fn ends_within(&self, time: Duration) -> bool {
        let timeout = PollTimeout::try_from(time).unwrap_or(PollTimeout::MAX);
        let mut handle = [PollFd::new(self.0.as_fd(), PollFlags::POLLIN)];
        poll(&mut handle, timeout).is_ok_and(|ready| ready > 0)
    }

    pub fn has_ended(&self) -> bool {
        self.ends_within(Duration::ZERO)
    }

    /// From Linux 6.9 on, a number that no other process of this boot has. Before, all have the same.
    pub(super) fn serial(&self) -> Option<u64> {
        fstat(&self.0).ok().map(|handle| handle.st_ino)
    }
}

impl From<ProcessHandle> for OwnedFd {
    fn from(handle: ProcessHandle) -> Self {
        handle.0
    }
}

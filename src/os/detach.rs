//! A process that outlives gpurun, and that gpurun's caller never notices.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, chdir, fork, setsid};

use super::descriptors::{close_all_but, wait_for_input};
use super::signals::SuppressedSignal;

/// Runs `work` in a copy of this process that has no terminal, no parent to reap it, and of all
/// descriptors only those `kept`. This process must have only one thread.
pub fn run_detached(kept: &[BorrowedFd], work: impl FnOnce()) -> io::Result<()> {
    let kept: Vec<RawFd> = kept.iter().map(AsRawFd::as_raw_fd).collect();
    let _sigchld = SuppressedSignal::new(Signal::SIGCHLD);
    // SAFETY: gpurun's main process has one thread whenever it forks.
    let ForkResult::Parent { child } = unsafe { fork() }? else {
        let code = leave_and_run(&kept, work).map_or_else(|errno| errno as i32, |()| 0);
        // SAFETY: ends the copy at once, without the destructors that remove its parent's files.
        unsafe { libc::_exit(code) }
    };
    match waitpid(child, None) {
        // With SIGCHLD ignored the kernel reaps it, and its status is lost.
        Ok(WaitStatus::Exited(_, 0)) | Err(Errno::ECHILD) => Ok(()),
        Ok(WaitStatus::Exited(_, code)) => Err(Errno::from_raw(code).into()),
        Ok(_) => Err(Errno::EINTR.into()),
        Err(errno) => Err(errno.into()),
    }
}

/// Returns twice: at once in the child, whose end hands the grandchild to init, and in the
/// grandchild when `work` is done.
fn leave_and_run(kept: &[RawFd], work: impl FnOnce()) -> Result<(), Errno> {
    setsid()?;
    // Its working folder would keep a disk from being unmounted.
    let _ = chdir("/");
    // SAFETY: neither copy returns to the code that owns the descriptors.
    unsafe { close_all_but(kept) };
    // SAFETY: there is still one thread.
    if unsafe { fork() }?.is_child() {
        let _ = catch_unwind(AssertUnwindSafe(work));
    }
    Ok(())
}

/// For sleeping until a process that is no child ends. Linux has had the means since 5.3.
pub struct EndOfProcess(Option<OwnedFd>);

impl EndOfProcess {
    #[cfg(target_os = "linux")]
    pub fn of(pid: u32) -> Self {
        use rustix::process::{Pid, PidfdFlags, pidfd_open};
        let pid = i32::try_from(pid).ok().and_then(Pid::from_raw);
        Self(pid.and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok()))
    }

    #[cfg(not(target_os = "linux"))]
    pub fn of(_: u32) -> Self {
        Self(None)
    }

    /// Sleeps for up to `limit`, and says whether the process is known to have ended.
    pub fn comes_within(&self, limit: Duration) -> bool {
        let descriptor = self.0.as_ref().map(AsFd::as_fd);
        wait_for_input(descriptor.as_slice(), Some(limit))
    }
}

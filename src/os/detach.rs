//! A process that outlives gpurun, and that gpurun's caller never notices.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::panic::{AssertUnwindSafe, catch_unwind};

use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, chdir, fork, setsid};

use super::descriptors::close_all_but;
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

//! Touching signals without leaving a trace that the command could see.
#![allow(unsafe_code)]

use std::ffi::{CString, c_int};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};

use nix::libc;
use nix::sys::signal::{
    SaFlags, SigAction, SigHandler, SigSet, SigmaskHow, Signal, raise, sigaction,
};
use nix::unistd::{Pid, getpid};

/// While this lives, the signal is blocked; afterwards, any that gpurun's own doings raised is
/// discarded. One that was pending before stays so.
pub struct SuppressedSignal {
    signal: Signal,
    was_blocked: bool,
    was_pending: bool,
}

impl SuppressedSignal {
    pub fn new(signal: Signal) -> Self {
        let before = SigSet::from(signal).thread_swap_mask(SigmaskHow::SIG_BLOCK);
        let was_blocked = before.is_ok_and(|mask| mask.contains(signal));
        Self {
            signal,
            was_blocked,
            was_pending: was_blocked && is_pending(signal),
        }
    }

    /// The kernel has just sent the signal to this thread. Beside one pending for the process, it would be a second.
    pub fn take_back_duplicate(&self) {
        if self.was_pending && SigSet::from(self.signal).wait().is_ok() && !is_pending(self.signal)
        {
            let _ = raise(self.signal);
        }
    }
}

impl Drop for SuppressedSignal {
    fn drop(&mut self) {
        let set = SigSet::from(self.signal);
        if !self.was_pending && is_pending(self.signal) {
            let _ = set.wait();
        }
        if !self.was_blocked {
            let _ = set.thread_unblock();
        }
    }
}

fn is_pending(signal: Signal) -> bool {
    let mut pending = MaybeUninit::uninit();
    // SAFETY: sigpending fills the set before sigismember reads it.
    unsafe {
        libc::sigpending(pending.as_mut_ptr()) == 0
            && libc::sigismember(pending.as_ptr(), signal as c_int) == 1
    }
}

const FATAL: [Signal; 4] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
];

/// The process that owns the files, since a forked probe inherits the handler, and their paths.
static FILES_TO_REMOVE: AtomicPtr<(Pid, Vec<CString>)> = AtomicPtr::new(ptr::null_mut());

/// Removes files if a signal ends gpurun while this lives. It still dies of that signal.
pub struct RemoveOnSignal(Vec<(Signal, SigAction)>);

impl RemoveOnSignal {
    pub fn new(paths: &[&Path]) -> Self {
        let paths = paths
            .iter()
            .filter_map(|path| CString::new(path.as_os_str().as_bytes()).ok())
            .collect();
        // Leaked, so that the handler can never see it freed.
        FILES_TO_REMOVE.store(Box::into_raw(Box::new((getpid(), paths))), Ordering::SeqCst);
        let action = SigAction::new(
            SigHandler::Handler(remove_and_die),
            SaFlags::SA_RESETHAND,
            SigSet::all(),
        );
        let mut replaced = Vec::new();
        // An ignored signal is left alone: under nohup a hang-up must not end the wait.
        for signal in FATAL.into_iter().filter(|&signal| is_default(signal)) {
            // SAFETY: the handler makes only async-signal-safe calls.
            if let Ok(before) = unsafe { sigaction(signal, &action) } {
                replaced.push((signal, before));
            }
        }
        Self(replaced)
    }
}

impl Drop for RemoveOnSignal {
    fn drop(&mut self) {
        for (signal, before) in &self.0 {
            // SAFETY: this puts back the default action.
            let _ = unsafe { sigaction(*signal, before) };
        }
    }
}

fn is_default(signal: Signal) -> bool {
    let mut action = MaybeUninit::uninit();
    // SAFETY: with no new action, sigaction only fills in the old one.
    unsafe {
        libc::sigaction(signal as c_int, ptr::null(), action.as_mut_ptr()) == 0
            && action.assume_init().sa_sigaction == libc::SIG_DFL
    }
}

extern "C" fn remove_and_die(signal: c_int) {
    // SAFETY: FILES_TO_REMOVE is null or points to leaked memory; getpid, unlink and raise are async-signal-safe.
    unsafe {
        if let Some((_, paths)) = FILES_TO_REMOVE
            .load(Ordering::SeqCst)
            .as_ref()
            .filter(|(owner, _)| *owner == getpid())
        {
            for path in paths {
                libc::unlink(path.as_ptr());
            }
        }
        libc::raise(signal);
    }
}

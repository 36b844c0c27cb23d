//! Touching signals without leaving a trace that the command could see.
#![allow(unsafe_code)]

use std::ffi::{CString, c_int};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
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

/// While this lives, a stop from the terminal has to wait.
pub struct DeferredStop(Option<SigSet>);

impl DeferredStop {
    pub fn new() -> Self {
        let stops: SigSet = [Signal::SIGTSTP, Signal::SIGTTIN, Signal::SIGTTOU]
            .into_iter()
            .collect();
        Self(stops.thread_swap_mask(SigmaskHow::SIG_BLOCK).ok())
    }
}

impl Drop for DeferredStop {
    fn drop(&mut self) {
        if let Some(before) = self.0 {
            let _ = before.thread_set_mask();
        }
    }
}

/// What the handler needs.
#[derive(Clone)]
struct Cleanup {
    /// A forked probe inherits the handler, and must leave the files alone.
    owner: Pid,
    paths: Vec<CString>,
    replaced: Vec<(Signal, SigAction)>,
}

static CLEANUP: AtomicPtr<Cleanup> = AtomicPtr::new(ptr::null_mut());

/// Removes files if a signal ends gpurun while this lives. It still dies of that signal.
pub struct RemoveOnSignal(Cleanup);

impl RemoveOnSignal {
    pub fn new() -> Self {
        let action = SigAction::new(
            SigHandler::Handler(remove_and_die),
            SaFlags::SA_RESETHAND,
            SigSet::all(),
        );
        let mut replaced = Vec::new();
        // An ignored signal is left alone: under nohup a hang-up must not end the wait.
        for signal in FATAL.into_iter().filter(|&signal| !is_ignored(signal)) {
            // SAFETY: the handler makes only async-signal-safe calls.
            if let Ok(before) = unsafe { sigaction(signal, &action) } {
                replaced.push((signal, before));
            }
        }
        Self(Cleanup {
            owner: getpid(),
            paths: Vec::new(),
            replaced,
        })
    }

    pub fn set_paths(&mut self, paths: &[PathBuf]) {
        let paths = paths.iter().map(|path| path.as_os_str().as_bytes());
        self.0.paths = paths.filter_map(|path| CString::new(path).ok()).collect();
        // Leaked, so that the handler can never see it freed.
        CLEANUP.store(Box::into_raw(self.0.clone().into()), Ordering::SeqCst);
    }
}

impl Drop for RemoveOnSignal {
    fn drop(&mut self) {
        self.0.put_back_actions();
    }
}

impl Cleanup {
    fn put_back_actions(&self) {
        for (signal, before) in &self.replaced {
            // SAFETY: this puts back what was there.
            let _ = unsafe { sigaction(*signal, before) };
        }
    }
}

fn is_ignored(signal: Signal) -> bool {
    let mut action = MaybeUninit::uninit();
    // SAFETY: with no new action, sigaction only fills in the old one.
    unsafe {
        libc::sigaction(signal as c_int, ptr::null(), action.as_mut_ptr()) == 0
            && action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

extern "C" fn remove_and_die(signal: c_int) {
    // SAFETY: CLEANUP is null or points to leaked memory, and every call here is async-signal-safe.
    unsafe {
        if let Some(cleanup) = CLEANUP.load(Ordering::SeqCst).as_ref() {
            for path in cleanup.paths.iter().filter(|_| cleanup.owner == getpid()) {
                libc::unlink(path.as_ptr());
            }
            cleanup.put_back_actions();
        }
        if let Ok(signal) = Signal::try_from(signal) {
            let _ = SigSet::from(signal).thread_unblock();
        }
        libc::raise(signal);
        // A container's first process gets here, since no signal's default action applies to it.
        libc::_exit(128 + signal);
    }
}

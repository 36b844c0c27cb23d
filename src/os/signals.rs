//! Touching signals without leaving a trace that the command could see.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::ptr;
use std::thread;

use nix::libc;
use nix::sys::signal::{SigSet, SigmaskHow, Signal, raise};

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

pub(super) const FATAL: [Signal; 4] = [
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

pub fn is_ignored(signal: Signal) -> bool {
    action_of(signal) == libc::SIG_IGN
}

fn action_of(signal: Signal) -> libc::sighandler_t {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action, sigaction only fills in the old one, and zeros are the default action.
    unsafe {
        libc::sigaction(signal as c_int, ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction
    }
}

/// Does work on a file system that may stall, such as NFS, so that a signal can still end gpurun.
///
/// The kernel breaks off such a wait for a signal that kills, but not for one that has a handler. Where there is
/// a handler, the work therefore gets a thread, and this one stays free to run the handler.
pub fn interruptibly<T: Send>(work: impl Fn() -> T + Sync) -> T {
    let has_handler =
        |&signal: &Signal| ![libc::SIG_DFL, libc::SIG_IGN].contains(&action_of(signal));
    if !FATAL.iter().any(has_handler) {
        return work();
    }
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    let _action = SavedThreadSignal::new();
    let done = thread::scope(|scope| {
        let worker = thread::Builder::new().spawn_scoped(scope, || {
            let _ = SigSet::all().thread_block();
            work()
        });
        worker.ok()?.join().ok()
    });
    done.unwrap_or_else(work)
}

/// With its first thread glibc handles a signal of its own, which the command would then no longer inherit as
/// ignored. This puts the earlier action back when it is dropped. `sigaction` refuses that signal.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
struct SavedThreadSignal([u64; 4]);

#[cfg(all(target_os = "linux", target_env = "gnu"))]
impl SavedThreadSignal {
    const NUMBER: c_int = 33;
    const SET_BYTES: usize = 8;

    fn new() -> Self {
        let mut action = [0; 4];
        // SAFETY: the array has room for the kernel's form of an action.
        unsafe {
            libc::syscall(
                libc::SYS_rt_sigaction,
                Self::NUMBER,
                ptr::null::<u64>(),
                &raw mut action,
                Self::SET_BYTES,
            )
        };
        Self(action)
    }
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
impl Drop for SavedThreadSignal {
    fn drop(&mut self) {
        // SAFETY: this puts back what was there. glibc needs its own only to change the user of several threads.
        unsafe {
            libc::syscall(
                libc::SYS_rt_sigaction,
                Self::NUMBER,
                &raw const self.0,
                ptr::null_mut::<u64>(),
                Self::SET_BYTES,
            )
        };
    }
}

//! What a command would inherit through `exec`, and would lose to a parent that forks it.

use std::ffi::c_int;
use std::ptr;

use nix::libc;
use nix::sys::signal::{SigSet, SigmaskHow};
use nix::unistd::getpid;

use super::{SignalQueue, send_signal};

const TIMERS: [c_int; 3] = [libc::ITIMER_REAL, libc::ITIMER_VIRTUAL, libc::ITIMER_PROF];

pub struct Inheritance {
    mask: SigSet,
    pending: Vec<c_int>,
    /// A process that ignores SIGCHLD gets no exit status, so the parent cannot.
    sigchld: libc::sighandler_t,
    timers: [libc::itimerval; 3],
}

impl Inheritance {
    /// Takes it all from this process, and leaves every signal blocked.
    pub fn take(signals: &SignalQueue) -> Self {
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK);
        Self {
            mask: mask.unwrap_or(SigSet::empty()),
            pending: signals.arrived().map(|found| found.signal).collect(),
            // SAFETY: the default action needs no handler.
            sigchld: unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) },
            timers: TIMERS.map(take_timer),
        }
    }

    pub fn restore(self) {
        // SAFETY: after an exec the action can only have been the default, or to ignore.
        unsafe { libc::signal(libc::SIGCHLD, self.sigchld) };
        for (which, timer) in TIMERS.into_iter().zip(&self.timers) {
            // SAFETY: the timer outlives the call.
            unsafe { libc::setitimer(which, timer, ptr::null_mut()) };
        }
        for signal in self.pending {
            send_signal(getpid(), signal);
        }
        let _ = self.mask.thread_set_mask();
    }
}

fn take_timer(which: c_int) -> libc::itimerval {
    // SAFETY: zeros are a timer that is off, and both pointers are to locals.
    unsafe {
        let off: libc::itimerval = std::mem::zeroed();
        let mut before = off;
        libc::setitimer(which, &off, &mut before);
        before
    }
}

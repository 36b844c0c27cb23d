//! Putting off a signal that ends gpurun, for as long as it takes to say so.
//!
//! The handler only notes the signal and starts a timer. Its ticks break off whatever gpurun sleeps
//! on, so no signal is missed between a check and a sleep. They also end a gpurun that is stuck.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, AtomicU32, Ordering::SeqCst};

use nix::libc;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, raise, sigaction};

use super::signals::{FATAL, is_ignored};

const TICKS_A_SECOND: u32 = 4;
/// Enough for thousands of waiters that are cancelled together to sync a report each.
const LAST_TICK: u32 = 10 * TICKS_A_SECOND;

/// 0 until a signal has come.
static SIGNAL: AtomicI32 = AtomicI32::new(0);
static TICKS: AtomicU32 = AtomicU32::new(0);
static EARLIER_ACTIONS: OnceLock<Vec<(Signal, SigAction)>> = OnceLock::new();

/// While this lives, a signal that would end gpurun shows in `signal` instead.
pub struct Cancellable(());

impl Cancellable {
    pub fn new() -> Self {
        // An ignored signal is left alone: under nohup a hang-up must not end the wait.
        let fatal = FATAL.into_iter().filter(|&signal| !is_ignored(signal));
        let replaced = fatal.filter_map(|signal| Some((signal, handle(signal, on_signal)?)));
        let _ = EARLIER_ACTIONS.set(replaced.collect());
        Self(())
    }
}

impl Drop for Cancellable {
    /// Once a signal has come the handler stays, since `timeout` and others send theirs twice.
    fn drop(&mut self) {
        if signal().is_none() {
            put_back_actions();
        }
    }
}

/// The signal that has been put off, if one has.
pub fn signal() -> Option<Signal> {
    Signal::try_from(SIGNAL.load(SeqCst)).ok()
}

/// Lets that signal do now what it would have done at once. It is safe in a handler.
pub fn end_if_cancelled() {
    let Some(signal) = signal() else {
        return;
    };
    put_back_actions();
    let _ = SigSet::from(signal).thread_unblock();
    let _ = raise(signal);
    // A container's first process gets here, since no signal's default action applies to it.
    // SAFETY: this only ends the process.
    unsafe { libc::_exit(128 + signal as c_int) }
}

/// Returns the earlier action.
fn handle(signal: Signal, handler: extern "C" fn(c_int)) -> Option<SigAction> {
    let handler = SigHandler::Handler(handler);
    let action = SigAction::new(handler, SaFlags::SA_RESTART, SigSet::all());
    // SAFETY: both handlers make only calls that are safe in one.
    unsafe { sigaction(signal, &action) }.ok()
}

fn put_back_actions() {
    for (signal, action) in EARLIER_ACTIONS.get().into_iter().flatten() {
        // SAFETY: this puts back what was there.
        let _ = unsafe { sigaction(*signal, action) };
    }
}

extern "C" fn on_signal(number: c_int) {
    if SIGNAL.compare_exchange(0, number, SeqCst, SeqCst).is_ok() {
        handle(Signal::SIGALRM, on_tick);
        start_ticking();
    } else if TICKS.load(SeqCst) >= TICKS_A_SECOND {
        // Whoever sends another after a second does not want to wait.
        end_if_cancelled();
    }
}

extern "C" fn on_tick(_: c_int) {
    if TICKS.fetch_add(1, SeqCst) >= LAST_TICK {
        end_if_cancelled();
    }
}

fn start_ticking() {
    let tick = libc::timeval {
        tv_sec: 0,
        tv_usec: (1_000_000 / TICKS_A_SECOND) as _,
    };
    let timer = libc::itimerval {
        it_interval: tick,
        it_value: tick,
    };
    // SAFETY: the timer outlives the call.
    unsafe { libc::setitimer(libc::ITIMER_REAL, &timer, ptr::null_mut()) };
}

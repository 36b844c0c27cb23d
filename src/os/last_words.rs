//! Telling the shell that will `eval` gpurun's output that gpurun was killed.
#![allow(unsafe_code)]

use std::ffi::c_int;

use nix::libc;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

/// From now on, a signal that ends this process first prints `(exit N)`, N being the status that a
/// shell would give it. An `eval` of no output at all would succeed.
pub fn print_exit_line_if_killed() {
    let handler = SigHandler::Handler(print_and_die);
    let action = SigAction::new(handler, SaFlags::SA_RESETHAND, SigSet::empty());
    for signal in [Signal::SIGHUP, Signal::SIGINT, Signal::SIGTERM] {
        // SAFETY: the handler makes only calls that are safe in one, and what is put back was there.
        unsafe {
            if let Ok(before) = sigaction(signal, &action)
                && matches!(before.handler(), SigHandler::SigIgn)
            {
                let _ = sigaction(signal, &before);
            }
        }
    }
}

extern "C" fn print_and_die(signal: c_int) {
    let line = match signal {
        libc::SIGHUP => b"(exit 129)\n",
        libc::SIGINT => b"(exit 130)\n",
        _ => b"(exit 143)\n",
    };
    // SAFETY: both are safe in a handler. The signal's action is the default again by now.
    unsafe {
        libc::write(libc::STDOUT_FILENO, line.as_ptr().cast(), line.len());
        libc::raise(signal);
    }
}

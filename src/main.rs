//! A C `main`, because Rust's own start-up ignores SIGPIPE and reopens closed standard descriptors,
//! and the command would inherit both.
#![no_main]

use std::ffi::{c_char, c_int};

// Loading libgcc_s, only for a backtrace that is never printed, would cost every launch a tenth of a millisecond.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code)]
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle")]
unsafe extern "C" {}

#[allow(unsafe_code)]
#[unsafe(no_mangle)]
extern "C" fn main(_argc: c_int, _argv: *const *const c_char) -> c_int {
    gpurun::main().into()
}

//! A C `main`, because Rust's own start-up ignores SIGPIPE and reopens closed standard descriptors,
//! and the command would inherit both.
#![no_main]

use std::ffi::{c_char, c_int};

#[allow(unsafe_code)]
#[unsafe(no_mangle)]
extern "C" fn main(_argc: c_int, _argv: *const *const c_char) -> c_int {
    gpurun::main().into()
}

//! `env(1)` for GPUs, with a record. The public interface is the `gpurun` command, not this library.
//!
//! Each module uses only those listed after it; see docs/architecture.md.

// These macros panic when the write fails; `os::output` does not.
#![deny(clippy::print_stdout, clippy::print_stderr)]
// What only `watch` uses is left over where there is none.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, unused_imports))]

#[cfg(fuzzing)]
pub mod fuzzing;
#[cfg(all(test, not(fuzzing)))]
mod fuzzing;

mod cli;

mod list;

mod launch;

#[cfg(target_os = "linux")]
mod watch;
#[cfg(not(target_os = "linux"))]
#[path = "watch/unsupported.rs"]
mod watch;

mod queue;

mod error;

mod claims;
mod probe;

mod os;

#[forbid(unsafe_code)]
mod audit;

#[forbid(unsafe_code)]
mod report;

#[forbid(unsafe_code)]
mod escape;

#[forbid(unsafe_code)]
mod select;

#[forbid(unsafe_code)]
mod environment;

#[forbid(unsafe_code)]
mod policy;

#[forbid(unsafe_code)]
mod gpu;

#[forbid(unsafe_code)]
mod text;

#[doc(hidden)]
pub use cli::main;

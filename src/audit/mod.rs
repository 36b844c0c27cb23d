//! The tool that reads reports: `gpurun report` and `gpurun verify`. It uses no launch code.
//!
//!     files -> runs -> filter -> table, verdict or artifact
//!
//! `files` finds the reports, `study` makes runs of them, and `field` says what value a run has.
//! `list`, `show`, `repeat`, `requirements`, `diff`, `verify` and `export` are what a user can then ask for.
//! `screen` lays out the listing, and `log` reads the end of a failed run's output.

pub mod anonymize;
pub mod diff;
mod error;
pub mod export;
pub mod field;
pub mod files;
pub mod filter;
pub mod list;
mod log;
pub mod lookup;
pub mod manifest;
mod output;
mod overview;
mod problem;
pub mod repeat;
pub mod requirements;
mod restore;
mod screen;
pub mod show;
pub mod study;
pub mod table;
mod totals;
mod unreported;
pub mod verify;

pub use error::AuditError;

//! Finding, reading and writing the files that users keep: profiles, the host file, reports and snapshots.

pub mod artifact;
pub mod digest;
mod durable;
pub mod finder;
pub mod host_file;
pub mod input;
pub mod job;
pub mod profiles;
pub mod project;
mod project_folder;
pub mod report_file;

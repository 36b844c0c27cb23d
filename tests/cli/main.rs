//! The real binary, driven from a shell against stand-in drivers. docs/architecture.md explains the rig.

#[macro_use]
#[path = "../rig/mod.rs"]
mod rig;

mod advice;
mod amd;
mod amd_captures;
mod amd_masks;
mod attach;
mod chaos;
mod choosing;
mod claims;
mod completions;
mod confine;
mod default_folders;
mod defaults;
mod detach;
mod diff;
mod docs;
mod driver;
mod escapes;
mod exec;
mod faults;
mod formats;
mod hardware_check;
mod host_file;
mod jobs;
mod large_inputs;
mod list;
mod masks;
mod mig;
mod numbering;
mod profiles;
mod recipes;
mod report_contents;
mod report_files;
mod root;
mod shares;
mod slips;
mod states;
mod study;
mod variables;
mod verify;
mod waiting;
mod watch;

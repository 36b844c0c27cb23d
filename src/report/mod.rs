//! One report: its fields, its provenance, keeping secrets out of it, writing it, reading it back,
//! and comparing it with another.

pub mod compare;
mod container;
pub mod durable;
pub mod git;
pub mod provenance;
pub mod python;
mod read;
mod record;
mod redact;
mod run;
pub mod script;
pub mod secrets;
pub mod write;

pub use read::{Document, is_finder_litter, read_report};
pub use record::{
    Code, Confined, Container, Failure, HostFileRecord, HostRecord, MaskRecord, Outcome, Output,
    Report, Software, Text, is_generated_name, schema,
};
pub use run::{GpuUsage, Library, Points, RunRecord, RunState, Series, Survivor};

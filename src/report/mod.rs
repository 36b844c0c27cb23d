//! One report: its fields, reading it back, and keeping secrets out of it.

mod file_name;
mod read;
mod record;
mod redact;
mod run;
pub mod secrets;
mod six_fields;

pub use read::{Document, Kind};
pub use record::{Failure, Host, MaskRecord, Outcome, Report, Text, schema};
pub use run::{GpuUsage, Points, Run, RunState, Series};

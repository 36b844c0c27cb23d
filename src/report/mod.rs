//! One report: its fields, reading it back, and keeping secrets out of it.

mod command_line;
mod file_name;
mod host_file;
mod provenance;
mod read;
mod record;
mod redact;
mod run;
pub mod secrets;
mod six_fields;

pub use file_name::is_generated as is_generated_name;
pub use host_file::HostFileRecord;
pub use provenance::{Code, Software};
pub use read::{Document, Kind, is_finder_litter};
pub use record::{Failure, Host, MaskRecord, Outcome, Report, Text, schema};
pub use run::{GpuUsage, Points, Run, RunState, Series};

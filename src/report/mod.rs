//! One report: its fields, reading it back, and keeping secrets out of it.

mod read;
mod record;
pub mod secrets;

pub use read::{Document, Kind};
pub use record::{Failure, Host, MaskRecord, Outcome, Report, Text, schema};

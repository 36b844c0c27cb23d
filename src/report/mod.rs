//! The audit record: writing one, reading one back, and judging it.

pub mod diff;
mod read;
mod record;
pub mod secrets;
pub mod summary;
pub mod verify;

pub use read::{Document, Kind};
pub use record::{Failure, Host, MaskRecord, Outcome, Report, Text, schema};

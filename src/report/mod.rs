//! The audit record: writing one, reading one back, and judging it.

mod consistency;
pub mod diff;
mod problem;
mod read;
mod record;
pub mod secrets;
pub mod summary;
pub mod verify;

pub use consistency::contradictions;
pub use problem::Problem;
pub use read::{Document, Kind};
pub use record::{Failure, Host, MaskRecord, Outcome, Report, Text, schema};

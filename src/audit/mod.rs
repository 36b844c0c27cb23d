//! Judging and comparing reports.

mod consistency;
pub mod diff;
mod problem;
pub mod summary;
pub mod verify;

pub use consistency::contradictions;
pub use problem::Problem;

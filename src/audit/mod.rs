//! Judging and comparing reports.

mod consistency;
pub mod diff;
mod facts;
mod problem;
mod run;
pub mod same;
pub mod summary;
pub mod verify;

pub use consistency::contradictions;
pub use problem::Problem;

//! Many reports: their fields, judging and comparing them, listing them, and making them fit to publish.

pub mod anonymize;
mod consistency;
pub mod diff;
pub mod field;
pub mod filter;
pub mod inspection;
pub mod manifest;
mod paths;
mod problem;
pub mod require;
mod run;
pub mod same;
mod setups;
pub mod study;
pub mod summary;
pub mod table;
mod time;
pub mod verify;

pub use consistency::contradictions;
pub use problem::Problem;

//! From a scope and a policy to a choice of GPUs, or a reason for each GPU.
//!
//! A `Plan` settles what could ever do, `Occupancy` what is free now, and `ranking` which of those
//! is best. Reasons and advice are enums, each worded once in its own file.

mod advice;
mod advise;
mod assessment;
mod booking;
mod busy;
mod context;
mod deadlock;
mod doubt;
mod emptied;
mod like;
mod need;
mod obstacle;
mod occupancy;
#[cfg(test)]
mod occupancy_tests;
mod order;
#[cfg(test)]
mod order_tests;
mod particulars;
mod plan;
mod pool;
mod queue;
mod ranking;
mod reach;
mod reason;
mod refusal;
mod shares;
mod shortfall;
mod tenancy;
#[cfg(test)]
mod tests;
mod warning;
mod withheld;

pub use assessment::{Assessment, Choice, Verdict};
pub use booking::{Ancestor, Booking, Bookings, Lineages, Sibling, Waiting};
pub use context::Context;
pub use doubt::Doubt;
pub use emptied::EmptiedMask;
pub use like::Like;
pub use obstacle::Obstacle;
pub use occupancy::Occupancy;
pub use order::Passes;
pub use particulars::{Particulars, command_line, short_command_line};
pub use plan::{Plan, PlanError};
pub use pool::takes_no_display_adapter;
pub use queue::Outlook;
pub use reach::{Outsiders, Reach};
pub use reason::{PassedOver, Reason, grouped};
pub use refusal::{EndOfWait, Refusal, Retry};
pub use tenancy::Tenancy;
pub use warning::Warning;
pub use withheld::{Withheld, unknown_devices};

//! From a scope and a policy to a choice of GPUs, or a reason for each GPU.
//!
//! `Plan` settles what could ever do, `Occupancy` what is free now, and `ranking` which of those is best.

mod advice;
mod booking;
mod choose;
mod like;
mod obstacle;
mod occupancy;
mod plan;
mod ranking;
mod refusal;
#[cfg(test)]
mod tests;

pub use booking::{Booking, Bookings, Lineages, Sibling};
pub use choose::Choice;
pub use like::Like;
pub use obstacle::Obstacle;
pub use occupancy::{Occupancy, Outlook};
pub use plan::{Demand, Plan};
pub use refusal::{PassedOver, Refusal, Retry, grouped};

//! The states that real machines are in: what is free, what is busy, and what is broken.

mod broken;
mod busy;
mod check_cuda;
mod kinds;
mod questions;
mod sandboxes;

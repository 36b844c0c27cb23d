//! A time of day that a step of the wall clock does not move.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nix::time::{ClockId, clock_gettime};

/// When the monotonic clock started, in milliseconds of Unix time as the wall clock has it now.
pub fn start() -> u64 {
    let now = SystemTime::now().duration_since(UNIX_EPOCH);
    now.unwrap_or_default().saturating_sub(uptime()).as_millis() as u64
}

/// The time now, had the wall clock been left alone since `start` was taken, by any process.
pub fn steady_now(start: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(start) + uptime()
}

fn uptime() -> Duration {
    clock_gettime(ClockId::CLOCK_MONOTONIC).map_or(Duration::ZERO, Duration::from)
}

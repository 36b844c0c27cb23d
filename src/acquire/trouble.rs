//! Faults that a waiter sits out. One that lasts a moment must not empty the whole queue.

use std::time::Duration;

use crate::claims::ClaimError;
use crate::error::Error;
use crate::os::is_disk_full;
use crate::select::Retry;
use crate::store::report_file::WriteError;

pub(super) const LONGEST_FAULT: Duration = Duration::from_secs(600);
/// The fault may be this launch's alone, such as its user's quota. After this long it lets others pass.
const LONGEST_HOLD: Duration = Duration::from_secs(30);
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
/// A driver that hangs keeps the process that asked it, so it must not be asked often.
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

/// What a failed attempt means to a launch that is willing to wait.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Setback {
    Busy,
    /// Another launch was stopped while it held the folder's lock.
    Locked,
    Fault,
    Final,
}

impl Setback {
    /// `has_lost_gpus` says that the driver shows fewer than it did before.
    pub fn of(error: &Error, has_lost_gpus: bool) -> Self {
        match error {
            Error::Refused(refusal) if refusal.retry() == Retry::Later => Self::Busy,
            Error::Refused(refusal) if refusal.is_of_a_fault() || has_lost_gpus => Self::Fault,
            Error::Claim(ClaimError::Stuck { .. }) => Self::Locked,
            // The mask and the folder were fine when the launch joined, so the machine has changed.
            Error::Mask(_) | Error::Claim(_) => Self::Fault,
            Error::Report(WriteError::Io(_, error)) if is_disk_full(error) => Self::Fault,
            _ => Self::Final,
        }
    }
}

#[derive(Debug, PartialEq)]
pub(super) enum Response {
    Retry { after: Duration, steps_aside: bool },
    GiveUp,
}

/// For a setback that has `lasted` this long.
pub(super) fn respond(setback: Setback, lasted: Duration) -> Response {
    if setback == Setback::Fault && lasted >= LONGEST_FAULT {
        return Response::GiveUp;
    }
    Response::Retry {
        after: (lasted / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE),
        // A lock keeps everybody out, so there is nobody to let pass.
        steps_aside: setback == Setback::Fault && lasted >= LONGEST_HOLD,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_is_retried_ever_less_often_for_ten_minutes_and_a_lock_for_ever() {
        let retry = |millis, steps_aside| Response::Retry {
            after: Duration::from_millis(millis),
            steps_aside,
        };
        let table = [
            (Setback::Fault, 0, retry(100, false)),
            (Setback::Fault, 29, retry(7250, false)),
            (Setback::Fault, 30, retry(7500, true)),
            (Setback::Fault, 599, retry(15_000, true)),
            (Setback::Fault, 600, Response::GiveUp),
            (Setback::Locked, 86_400, retry(15_000, false)),
        ];
        for (setback, seconds, expected) in table {
            assert_eq!(respond(setback, Duration::from_secs(seconds)), expected);
        }
    }
}

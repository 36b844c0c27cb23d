//! When a waiter asks the driver again. The claim folder is cheap to read and the driver is not, so
//! it does so only when it might succeed.

use std::time::Duration;

use crate::select::Outlook;

/// A job's memory can outlast its claim by a moment, so the first look again comes soon.
pub(super) const FIRST_RECHECK: Duration = Duration::from_millis(50);
/// How often those first in line look for the end of a process that gpurun did not start.
const SLOWEST_RECHECK: Duration = Duration::from_secs(3);

/// What a waiter knew when it last failed.
pub(super) struct LastAttempt {
    pub outlook: Outlook,
    /// The fewest GPUs that it can start with.
    pub fewest: usize,
    /// How long after that attempt the next is due, if nothing changes.
    pub recheck: Duration,
}

#[derive(Debug, PartialEq)]
pub(super) enum Next {
    /// If this attempt fails too, the next is due after `recheck`.
    Attempt { recheck: Duration },
    /// Unless something that it watches moves first.
    Sleep(Duration),
}

pub(super) fn next_step(
    last: &LastAttempt,
    outlook: &Outlook,
    since_attempt: Duration,
    time_left: Duration,
) -> Next {
    let could_start = outlook.open.len() >= last.fewest;
    let has_moved = outlook.open != last.outlook.open || outlook.claims != last.outlook.claims;
    if could_start && has_moved {
        return Next::Attempt {
            recheck: FIRST_RECHECK,
        };
    }
    let until_due = if could_start {
        last.recheck.saturating_sub(since_attempt)
    } else {
        Duration::MAX
    };
    // The end of its time is a last attempt, which also gives the refusal fresh reasons.
    match until_due.min(time_left) {
        Duration::ZERO => Next::Attempt {
            recheck: (last.recheck * 4).min(SLOWEST_RECHECK),
        },
        pause => Next::Sleep(pause),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FOREVER: Duration = Duration::MAX;

    fn ms(count: u64) -> Duration {
        Duration::from_millis(count)
    }

    fn outlook(open: usize, claims: &[&str]) -> Outlook {
        let gpus = (0..open).map(|number| serde_json::from_value(number.to_string().into()));
        Outlook {
            open: gpus.map(Result::unwrap).collect(),
            claims: claims.iter().map(|&run_id| run_id.into()).collect(),
            ..Outlook::default()
        }
    }

    fn after(outlook: Outlook, fewest: usize, recheck: Duration) -> LastAttempt {
        LastAttempt {
            outlook,
            fewest,
            recheck,
        }
    }

    #[test]
    fn behind_claims_it_leaves_the_driver_alone_until_enough_have_ended() {
        let last = after(outlook(0, &["a", "b"]), 2, SLOWEST_RECHECK);
        let hour = Duration::from_secs(3600);
        assert_eq!(
            next_step(&last, &outlook(1, &["b"]), hour, FOREVER),
            Next::Sleep(FOREVER)
        );
        assert_eq!(
            next_step(&last, &outlook(2, &[]), ms(1), FOREVER),
            Next::Attempt {
                recheck: FIRST_RECHECK
            }
        );
    }

    #[test]
    fn the_end_of_a_share_beside_it_is_worth_an_attempt() {
        let last = after(outlook(1, &["a", "b"]), 1, SLOWEST_RECHECK);
        assert_eq!(
            next_step(&last, &outlook(1, &["b"]), ms(1), FOREVER),
            Next::Attempt {
                recheck: FIRST_RECHECK
            }
        );
    }

    #[test]
    fn behind_an_outside_process_it_looks_ever_less_often() {
        let mut last = after(outlook(1, &[]), 1, FIRST_RECHECK);
        let mut pauses = Vec::new();
        for _ in 0..5 {
            let early = next_step(&last, &last.outlook, ms(10), FOREVER);
            assert_eq!(early, Next::Sleep(last.recheck - ms(10)));
            pauses.push(last.recheck);
            let Next::Attempt { recheck } = next_step(&last, &last.outlook, last.recheck, FOREVER)
            else {
                panic!("an attempt was due");
            };
            last.recheck = recheck;
        }
        assert_eq!(pauses, [50, 200, 800, 3000, 3000].map(ms));
    }

    #[test]
    fn it_sleeps_no_longer_than_its_time_and_then_tries_once_more() {
        let last = after(outlook(0, &["a"]), 1, FIRST_RECHECK);
        assert_eq!(
            next_step(&last, &last.outlook, ms(5), ms(70)),
            Next::Sleep(ms(70))
        );
        assert!(matches!(
            next_step(&last, &last.outlook, ms(5), ms(0)),
            Next::Attempt { .. }
        ));
    }
}

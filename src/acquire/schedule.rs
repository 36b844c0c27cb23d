//! When a waiter asks the driver again. The claim folder is cheap to read and the driver is not, so
//! it does so only when it might succeed.

use std::time::Duration;

use crate::select::Outlook;

/// A job's memory can outlast its claim by a moment, so the first look again comes soon.
pub(super) const FIRST_RECHECK: Duration = Duration::from_millis(50);
/// How often the first in the queue looks for the end of a process that gpurun did not start.
const PROMPT_RECHECK: Duration = Duration::from_secs(3);
/// For a waiter that will hear of it from the one ahead, which wants the same.
const SLOWEST_RECHECK: Duration = Duration::from_secs(60);

/// What a waiter knew when it last failed.
pub(super) struct LastAttempt {
    pub outlook: Outlook,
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
    is_first_in_line: bool,
    since_attempt: Duration,
    time_left: Duration,
) -> Next {
    // One that holds too few GPUs to start looks too: if an outsider has come, it must let them go.
    let has_open_gpus = !outlook.open.is_empty();
    let needs_driver = has_open_gpus || outlook.awaits_outsiders;
    let has_moved = outlook.open != last.outlook.open || outlook.claims != last.outlook.claims;
    if needs_driver && has_moved {
        return Next::Attempt {
            recheck: FIRST_RECHECK,
        };
    }
    let interval = if has_open_gpus || (needs_driver && is_first_in_line) {
        // With hundreds of lines, those far back must not all keep the driver busy.
        let prompt = PROMPT_RECHECK * (1 + outlook.place / 16) as u32;
        last.recheck.min(prompt)
    } else if needs_driver {
        SLOWEST_RECHECK
    } else {
        Duration::MAX
    };
    // The end of its time is a last attempt, which also gives the refusal fresh reasons.
    match interval.saturating_sub(since_attempt).min(time_left) {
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

    fn after(outlook: Outlook, recheck: Duration) -> LastAttempt {
        LastAttempt { outlook, recheck }
    }

    fn behind_an_outsider() -> Outlook {
        Outlook {
            awaits_outsiders: true,
            ..Outlook::default()
        }
    }

    const AT_ONCE: Next = Next::Attempt {
        recheck: FIRST_RECHECK,
    };

    #[test]
    fn behind_claims_it_leaves_the_driver_alone_until_one_has_ended() {
        let last = after(outlook(0, &[]), FIRST_RECHECK);
        let hour = Duration::from_secs(3600);
        let next = next_step(&last, &last.outlook, true, hour, FOREVER);
        assert!(matches!(next, Next::Sleep(pause) if pause > hour));
        let next = next_step(&last, &outlook(1, &[]), true, ms(1), FOREVER);
        assert_eq!(next, AT_ONCE);
    }

    #[test]
    fn the_end_of_a_share_beside_it_is_worth_an_attempt() {
        let last = after(outlook(1, &["a", "b"]), SLOWEST_RECHECK);
        let next = next_step(&last, &outlook(1, &["b"]), true, ms(1), FOREVER);
        assert_eq!(next, AT_ONCE);
    }

    #[test]
    fn behind_an_outside_process_it_looks_ever_less_often() {
        let mut last = after(behind_an_outsider(), FIRST_RECHECK);
        for pause in [50, 200, 800, 3000, 3000].map(ms) {
            let early = next_step(&last, &last.outlook, true, ms(10), FOREVER);
            assert_eq!(early, Next::Sleep(pause - ms(10)));
            let Next::Attempt { recheck } = next_step(&last, &last.outlook, true, pause, FOREVER)
            else {
                panic!("an attempt was due");
            };
            last.recheck = recheck;
        }
    }

    #[test]
    fn the_rest_of_its_line_looks_when_a_claim_shows_that_the_outsider_has_gone() {
        let last = after(behind_an_outsider(), FIRST_RECHECK);
        let next = next_step(&last, &last.outlook, false, ms(0), FOREVER);
        assert_eq!(next, Next::Sleep(SLOWEST_RECHECK));
        let claimed = Outlook {
            claims: ["first".into()].into(),
            ..behind_an_outsider()
        };
        assert_eq!(next_step(&last, &claimed, false, ms(0), FOREVER), AT_ONCE);
    }

    #[test]
    fn it_sleeps_no_longer_than_its_time_and_then_tries_once_more() {
        let last = after(outlook(0, &[]), FIRST_RECHECK);
        let next = next_step(&last, &last.outlook, true, ms(5), ms(70));
        assert_eq!(next, Next::Sleep(ms(70)));
        let next = next_step(&last, &last.outlook, true, ms(5), ms(0));
        assert!(matches!(next, Next::Attempt { .. }));
    }
}

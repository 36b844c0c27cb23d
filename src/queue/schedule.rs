//! When a waiter asks the driver again. The claim folder is cheap to read and the driver is not, so
//! it does so only when it might succeed.

use std::time::Duration;

use super::situation::Situation;

/// A job's memory can outlast its claim by a moment, so the driver is soon asked a second time.
pub(super) const FIRST_RECHECK: Duration = Duration::from_millis(50);
/// How often the first in the queue looks for the end of a process that gpurun did not start.
const PROMPT_RECHECK: Duration = Duration::from_secs(3);
/// The rest of a line ask this seldom. They see from the claim of the first that such a process has gone.
const SLOWEST_RECHECK: Duration = Duration::from_secs(60);

/// What a waiter knew when it last failed.
pub(super) struct LastAttempt {
    pub situation: Situation,
    /// How long after that attempt the next is due, if nothing changes.
    pub recheck: Duration,
}

#[derive(Debug, PartialEq)]
pub(super) enum NextStep {
    /// If this attempt fails too, the next is due after `recheck`.
    Attempt { recheck: Duration },
    /// It wakes sooner if a claim or a waiter that it watches goes.
    Sleep(Duration),
}

pub(super) fn next_step(
    last: &LastAttempt,
    situation: &Situation,
    is_first_in_line: bool,
    since_attempt: Duration,
    time_left: Duration,
) -> NextStep {
    // A waiter asks even if too few GPUs are open for it to start. An outsider may have taken one of
    // them, and then it has to stop keeping the others idle.
    let has_open_gpus = !situation.open_gpus.is_empty();
    let needs_driver = has_open_gpus || situation.awaits_outsiders;
    let has_moved = situation.open_gpus != last.situation.open_gpus
        || situation.claims != last.situation.claims;
    if needs_driver && has_moved {
        return NextStep::Attempt {
            recheck: FIRST_RECHECK,
        };
    }
    let interval = if has_open_gpus || (needs_driver && is_first_in_line) {
        // Waiters far back ask less often, or hundreds of lines would keep the driver busy.
        let prompt = PROMPT_RECHECK * (1 + situation.place / 16) as u32;
        last.recheck.min(prompt)
    } else if needs_driver {
        SLOWEST_RECHECK
    } else {
        Duration::MAX
    };
    // When its time is up it makes a last attempt, so that the refusal has fresh reasons.
    match interval.saturating_sub(since_attempt).min(time_left) {
        Duration::ZERO => NextStep::Attempt {
            recheck: (last.recheck * 4).min(SLOWEST_RECHECK),
        },
        pause => NextStep::Sleep(pause),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FOREVER: Duration = Duration::MAX;

    fn ms(count: u64) -> Duration {
        Duration::from_millis(count)
    }

    fn situation(open: usize, claims: &[&str]) -> Situation {
        let gpus = (0..open).map(|number| serde_json::from_value(number.to_string().into()));
        Situation {
            open_gpus: gpus.map(Result::unwrap).collect(),
            claims: claims.iter().map(|&run_id| run_id.into()).collect(),
            ..Situation::default()
        }
    }

    fn after(situation: Situation, recheck: Duration) -> LastAttempt {
        LastAttempt { situation, recheck }
    }

    fn behind_an_outsider() -> Situation {
        Situation {
            awaits_outsiders: true,
            ..Situation::default()
        }
    }

    const AT_ONCE: NextStep = NextStep::Attempt {
        recheck: FIRST_RECHECK,
    };

    #[test]
    fn behind_claims_it_leaves_the_driver_alone_until_one_has_ended() {
        let last = after(situation(0, &[]), FIRST_RECHECK);
        let hour = Duration::from_secs(3600);
        let next = next_step(&last, &last.situation, true, hour, FOREVER);
        assert!(matches!(next, NextStep::Sleep(pause) if pause > hour));
        let next = next_step(&last, &situation(1, &[]), true, ms(1), FOREVER);
        assert_eq!(next, AT_ONCE);
    }

    #[test]
    fn the_end_of_a_share_beside_it_is_worth_an_attempt() {
        let last = after(situation(1, &["a", "b"]), SLOWEST_RECHECK);
        let next = next_step(&last, &situation(1, &["b"]), true, ms(1), FOREVER);
        assert_eq!(next, AT_ONCE);
    }

    #[test]
    fn behind_an_outside_process_it_looks_ever_less_often() {
        let mut last = after(behind_an_outsider(), FIRST_RECHECK);
        for pause in [50, 200, 800, 3000, 3000].map(ms) {
            let early = next_step(&last, &last.situation, true, ms(10), FOREVER);
            assert_eq!(early, NextStep::Sleep(pause - ms(10)));
            let NextStep::Attempt { recheck } =
                next_step(&last, &last.situation, true, pause, FOREVER)
            else {
                panic!("an attempt was due");
            };
            last.recheck = recheck;
        }
    }

    #[test]
    fn the_rest_of_its_line_looks_when_a_claim_shows_that_the_outsider_has_gone() {
        let last = after(behind_an_outsider(), FIRST_RECHECK);
        let next = next_step(&last, &last.situation, false, ms(0), FOREVER);
        assert_eq!(next, NextStep::Sleep(SLOWEST_RECHECK));
        let claimed = Situation {
            claims: ["first".into()].into(),
            ..behind_an_outsider()
        };
        assert_eq!(next_step(&last, &claimed, false, ms(0), FOREVER), AT_ONCE);
    }

    #[test]
    fn it_sleeps_no_longer_than_its_time_and_then_tries_once_more() {
        let last = after(situation(0, &[]), FIRST_RECHECK);
        let next = next_step(&last, &last.situation, true, ms(5), ms(70));
        assert_eq!(next, NextStep::Sleep(ms(70)));
        let next = next_step(&last, &last.situation, true, ms(5), ms(0));
        assert!(matches!(next, NextStep::Attempt { .. }));
    }
}

//! Whether the record of a watched run agrees with its launch.

use super::problem::Problems;
use crate::report::{Outcome, Report, RunRecord, RunState};
use crate::text::join;

pub(super) fn check_run(run: &RunRecord, report: &Report, problems: &mut Problems) {
    if report.outcome != Outcome::Launched {
        let against = format!("the outcome is {}", report.outcome);
        return problems.add("run", "none", run.ending(), &against);
    }
    let state_of_ending = match (run.exit_code, &run.signal) {
        (None, None) => Some(RunState::Running),
        (Some(_), None) => Some(RunState::Exited),
        (None, Some(_)) => Some(RunState::Signalled),
        (Some(_), Some(_)) => None,
    };
    problems.expect_equal(
        "run.state",
        Some(run.state),
        state_of_ending,
        "run.exit_code and run.signal",
    );
    let watched: Vec<_> = run.gpus.iter().map(|usage| &usage.uuid).collect();
    let granted: Vec<_> = report.gpus.iter().map(|gpu| &gpu.uuid).collect();
    problems.expect_equal("run.gpus[].uuid", watched, granted, "gpus");
    if let Some(strays) = run.strayed_to.as_ref().filter(|strays| !strays.is_empty()) {
        let against = "the job ran on a GPU that it was not given";
        problems.add("run.strayed_to", "none", join(strays, ", "), against);
    }
}

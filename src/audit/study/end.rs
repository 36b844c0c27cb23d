//! How a run ended. The listing, the totals, `report show` and `--require finished` all ask here.

use std::fmt;

use jiff::{SignedDuration, Timestamp};
use strum::VariantNames;

use super::{Entry, Run};
use crate::os::host;
use crate::os::process::Details;
use crate::report::{Outcome, Report, RunState};
use crate::text::{join, parse_time};

/// From best to worst. A job ends as the worst of its ranks did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum End {
    NotStarted,
    Ok,
    Unknown,
    Running,
    Failed,
}

/// An `End` with its cause.
#[derive(Clone, Debug, PartialEq)]
pub enum Ending {
    NotStarted(Outcome),
    /// By a signal, in the queue.
    Cancelled,
    Ok,
    OnlySixFields,
    NotWatched,
    LastSeenRunningAt(String),
    /// The processes that outlived the command, in words.
    LeftBehind(String),
    /// The ranks that are there, in words.
    MissingRanks(String),
    Running,
    Exit(u8),
    Killed(String),
    /// It exited 0 after this signal.
    Interrupted(String),
    Strayed,
    /// The path of that rank's report, and what gpurun exited with.
    RankNotStarted(String, Option<u8>),
}

impl Ending {
    /// Of one launch, as far as its own report tells. `Run::ending` has the last word.
    pub(super) fn of_launch(report: &Report) -> Self {
        if report
            .error
            .as_ref()
            .is_some_and(|error| error.exit_code > 128)
        {
            return Self::Cancelled;
        }
        if report.outcome != Outcome::Launched {
            return Self::NotStarted(report.outcome);
        }
        if report.has_only_six_fields {
            return Self::OnlySixFields;
        }
        let Some(run) = &report.run else {
            return Self::NotWatched;
        };
        let has_strayed = run.strayed_to.iter().flatten().next().is_some();
        let survivors = run.left_running.as_deref().unwrap_or_default();
        match (run.exit_code, &run.signal, &run.interrupted_by) {
            (Some(code @ 1..), ..) => Self::Exit(code),
            (_, Some(signal), _) => Self::Killed(signal.clone()),
            _ if has_strayed => Self::Strayed,
            (None, ..) if run.state == RunState::Running && is_alive(report) => Self::Running,
            (None, ..) => Self::LastSeenRunningAt(run.last_seen.clone()),
            (Some(0), _, Some(signal)) => Self::Interrupted(signal.clone()),
            (Some(0), ..) if survivors.is_empty() => Self::Ok,
            (Some(0), ..) => {
                let each = (survivors.iter()).map(|it| format!("{} (pid {})", it.name, it.pid));
                Self::LeftBehind(join(each, ", "))
            }
        }
    }

    pub fn end(&self) -> End {
        match self {
            Self::NotStarted(_) | Self::Cancelled => End::NotStarted,
            Self::Ok => End::Ok,
            Self::OnlySixFields
            | Self::NotWatched
            | Self::LastSeenRunningAt(_)
            | Self::LeftBehind(_)
            | Self::MissingRanks(_) => End::Unknown,
            Self::Running => End::Running,
            Self::Exit(_)
            | Self::Killed(_)
            | Self::Interrupted(_)
            | Self::Strayed
            | Self::RankNotStarted(..) => End::Failed,
        }
    }

    /// For a narrow column, where a failure shows as its cause: "ok", "exit 1", "SIGKILL" or "refused".
    pub fn brief(&self) -> String {
        match self {
            Self::NotStarted(_) | Self::Cancelled | Self::Exit(_) => self.to_string(),
            Self::RankNotStarted(_, Some(code)) => format!("exit {code}"),
            Self::Killed(signal) | Self::Interrupted(signal) => signal.clone(),
            Self::Strayed => "strayed".into(),
            _ => self.end().to_string(),
        }
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotStarted(outcome) => f.write_str(&outcome.to_string().replace('_', " ")),
            Self::Cancelled => f.write_str("cancelled"),
            Self::Ok => f.write_str("exit 0"),
            Self::OnlySixFields => f.write_str("a six-field report does not say"),
            Self::NotWatched => f.write_str("it ran without --watch"),
            Self::LastSeenRunningAt(time) => write!(f, "it was last seen running at {time}"),
            Self::LeftBehind(survivors) => write!(f, "it left work behind: {survivors}"),
            Self::MissingRanks(present) => write!(f, "the reports read have {present}"),
            Self::Running => f.write_str("its process is alive on this host"),
            Self::Exit(code) => write!(f, "exit {code}"),
            Self::Killed(signal) => write!(f, "killed by {signal}"),
            Self::Interrupted(signal) => write!(f, "an exit after {signal}"),
            Self::Strayed => f.write_str("work on a GPU that it was not given"),
            Self::RankNotStarted(path, _) => write!(f, "a rank that never started, in {path}"),
        }
    }
}

impl<'a> Run<'a> {
    /// How the run ended.
    pub fn ending(&self) -> Ending {
        // A rank that never started goes first, since it is what brings the others down.
        if let Some(rank) = self.unstarted.first() {
            return Ending::RankNotStarted(rank.path.display().to_string(), rank.error_code);
        }
        let of_worst = &self.worst().ending;
        match self.missing_ranks() {
            Some(present) if *of_worst == Ending::Ok => Ending::MissingRanks(present),
            _ => of_worst.clone(),
        }
    }

    pub fn end(&self) -> End {
        self.ending().end()
    }

    /// The lowest of the ranks that ended worst.
    pub fn worst(&self) -> &'a Entry {
        let lowest_rank_last = self.reports.iter().rev();
        let worst = lowest_rank_last.max_by_key(|entry| entry.ending.end());
        self.unstarted.first().or(worst).unwrap_or(&self.first())
    }
}

/// Whether the report's command runs on this host now.
///
/// A pid is reused, and means another process in a container. So the process must also have started
/// when the launch did: before the report was made, by the wait in the queue and a little more.
fn is_alive(report: &Report) -> bool {
    /// A process's age is known only in whole seconds.
    const ROUNDING: SignedDuration = SignedDuration::from_secs(2);
    const LONGEST_LAUNCH: SignedDuration = SignedDuration::from_mins(10);
    let start_to_report = || {
        let age = SignedDuration::try_from(Details::of(report.pid?)?.age?).ok()?;
        age.checked_sub(Timestamp::now().duration_since(parse_time(&report.time)?))
    };
    let waited_ms = report.waited_ms.and_then(|ms| i64::try_from(ms).ok());
    let longest = SignedDuration::from_millis(waited_ms.unwrap_or(0)) + LONGEST_LAUNCH;
    let is_here = report.host.name.is_some() && report.host.name == host::name();
    is_here && start_to_report().is_some_and(|time| (-ROUNDING..=longest).contains(&time))
}

//! One run of a study, and the value that it has for each field.

use std::collections::BTreeSet;

use serde_json::Value;

use super::entry::{Card, Entry, Progress};
use super::{Study, Totals};
use crate::audit::field::{Column, Field, Source};
use crate::report::RunState;
use crate::text::json::tree;
use crate::text::{join, or_unknown};

/// One launch, or all the ranks of one job.
pub struct Run<'a> {
    pub(super) study: &'a Study,
    /// In the order of their ranks. There is at least one.
    pub reports: Vec<&'a Entry>,
    /// The ranks that were refused or could not exec while others started. They are not in `reports`.
    pub unstarted: Vec<&'a Entry>,
}

pub struct Ranks {
    /// As the launcher stated it.
    pub size: Option<u32>,
    /// Those that have a report, in order.
    pub present: Vec<u32>,
}

/// How a run ended, from best to worst. A job ends as the worst of its ranks did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ending {
    NotStarted,
    Finished,
    /// It was not watched, or was still running when last seen.
    Unknown,
    Failed,
}

impl Ending {
    fn of(entry: &Entry) -> Self {
        match &entry.progress {
            _ if !entry.has_started() => Self::NotStarted,
            None => Self::Unknown,
            Some(progress) if progress.state == RunState::Running => Self::Unknown,
            Some(progress) if progress.exit_code == Some(0) => Self::Finished,
            Some(_) => Self::Failed,
        }
    }
}

impl<'a> Run<'a> {
    pub(super) fn new(study: &'a Study, mut reports: Vec<&'a Entry>) -> Self {
        reports.sort_by_key(|entry| entry.rank.map(|rank| rank.number));
        let mut unstarted = Vec::new();
        if reports.iter().any(|entry| entry.has_started()) {
            unstarted.extend(reports.iter().filter(|entry| !entry.has_started()));
            reports.retain(|entry| entry.has_started());
        }
        Self {
            study,
            reports,
            unstarted,
        }
    }

    /// The report of the lowest rank, which speaks for the run.
    pub fn first(&self) -> &'a Entry {
        self.reports[0]
    }

    /// A rank that never started is the worst, since it is what brings the others down.
    pub fn worst(&self) -> &'a Entry {
        if let Some(entry) = self.unstarted.first() {
            return entry;
        }
        let lowest_rank_last = self.reports.iter().rev().copied();
        let worst = lowest_rank_last.max_by_key(|entry| Ending::of(entry));
        worst.unwrap_or(self.first())
    }

    pub fn ending(&self) -> Ending {
        if self.unstarted.is_empty() {
            Ending::of(self.worst())
        } else {
            Ending::Failed
        }
    }

    /// Of the rank that ended worst.
    pub fn exit_code(&self) -> Option<u8> {
        match self.unstarted.first() {
            Some(entry) => entry.error_code,
            None => self.progress()?.exit_code,
        }
    }

    /// "ok", "exit 1", "SIGKILL", "unknown" or "refused".
    pub fn end_in_words(&self) -> Option<String> {
        Some(match (self.ending(), self.exit_code()) {
            (Ending::NotStarted, _) => self.first().outcome.to_string().replace('_', " "),
            (Ending::Unknown, _) => "unknown".into(),
            (Ending::Finished, _) => "ok".into(),
            (Ending::Failed, Some(code)) => format!("exit {code}"),
            (Ending::Failed, None) => self.progress()?.signal.clone()?,
        })
    }

    /// The places among `rank`'s GPUs of those that it left unused, and that another rank used.
    pub fn left_to_others(&self, rank: &Entry) -> Vec<usize> {
        let is_used = |identity: u64| {
            let mut cards = self.reports.iter().flat_map(|other| &other.cards);
            cards.any(|card| card.identity == identity && card.used == Some(true))
        };
        let mut places: Vec<usize> = (0..rank.cards.len()).collect();
        places.retain(|&at| rank.cards[at].used == Some(false) && is_used(rank.cards[at].identity));
        places
    }

    /// The lowest rank that has `value` for `field`.
    pub fn rank_with(&self, field: &Field, value: &Value) -> &'a Entry {
        let has_it = |rank: &&Entry| self.values_among(&[rank], field).contains(value);
        self.reports
            .iter()
            .copied()
            .find(has_it)
            .unwrap_or(self.first())
    }

    /// Those of ranks that never started too.
    pub fn all_reports(&self) -> impl Iterator<Item = &'a Entry> {
        self.reports.iter().chain(&self.unstarted).copied()
    }

    /// Of the rank that ended worst.
    pub fn progress(&self) -> Option<&'a Progress> {
        self.worst().progress.as_ref()
    }

    /// Of the rank that ran longest.
    pub fn seconds(&self) -> Option<f64> {
        let watched = self.reports.iter().flat_map(|entry| &entry.progress);
        watched.map(|progress| progress.seconds).reduce(f64::max)
    }

    /// `None` if it is no job of ranks.
    pub fn ranks(&self) -> Option<Ranks> {
        let size = self.study.own_rank(self.first())?.size;
        let ranks = self.reports.iter().flat_map(|entry| entry.rank);
        let present = ranks.map(|rank| rank.number).collect();
        Some(Ranks { size, present })
    }

    /// The GPUs of each rank. One that ranks share comes several times.
    pub fn cards(&self) -> impl Iterator<Item = &'a Card> {
        self.reports.iter().flat_map(|entry| &entry.cards)
    }

    pub fn gpu_count(&self) -> usize {
        let identities: BTreeSet<u64> = self.cards().map(|card| card.identity).collect();
        identities.len()
    }

    pub fn gpu_name(&self) -> Option<String> {
        model_names(self.cards().map(|card| &card.name))
    }

    /// A sum is null unless each of its parts is known.
    pub fn column(&self, column: Column) -> Value {
        match column {
            Column::State => tree(&self.progress().map(|progress| progress.state)),
            Column::ExitCode => tree(&self.exit_code()),
            Column::Seconds => tree(&self.seconds()),
            Column::GpuHours => {
                let totals = Totals::of([self]);
                tree(&totals.gpu_hours.filter(|_| totals.without_hours == 0))
            }
            Column::EnergyKwh => {
                let totals = Totals::of([self]);
                tree(&totals.energy_kwh.filter(|_| totals.without_energy == 0))
            }
            Column::GpuCount => self.gpu_count().into(),
            Column::GpuName => self.gpu_name().into(),
            Column::PeakMemoryMib => {
                let peaks = self.cards().filter_map(|card| card.peak_memory_mib);
                peaks.max().into()
            }
            _ => own_column(self.first(), column).unwrap_or_default(),
        }
    }

    /// Each value that the run has for `field`, once. Its ranks or its GPUs may differ.
    pub fn values(&self, field: &Field) -> Vec<Value> {
        self.values_among(&self.reports, field)
    }

    /// As `values`, for some of its ranks.
    pub fn values_among(&self, ranks: &[&Entry], field: &Field) -> Vec<Value> {
        if let Source::Column(column) = field.source
            && own_column(self.first(), column).is_none()
        {
            return vec![self.column(column)];
        }
        let mut distinct = Vec::new();
        for entry in ranks {
            for value in self.values_in(entry, field) {
                if !distinct.contains(&value) {
                    distinct.push(value);
                }
            }
        }
        distinct
    }

    fn values_in(&self, entry: &Entry, field: &Field) -> Vec<Value> {
        match &field.source {
            Source::Column(column) => vec![own_column(entry, *column).unwrap_or_default()],
            Source::Label(key) => vec![entry.label(key).into()],
            Source::Path(keys) => {
                let place = self.study.kept_paths.iter().position(|kept| kept == keys);
                place.map_or(vec![Value::Null], |place| entry.kept[place].clone())
            }
        }
    }
}

/// A column that each report has by itself. `None` for those that are worked out over a job's ranks.
fn own_column(entry: &Entry, column: Column) -> Option<Value> {
    Some(match column {
        Column::RunId => tree(&entry.run_id),
        Column::Time => tree(&entry.time),
        Column::Outcome => tree(&entry.outcome),
        Column::DriverVersion => tree(&entry.driver_version),
        Column::CudaVersion => tree(&entry.cuda_version),
        Column::Profile => tree(&entry.profile),
        Column::Host => tree(&entry.host),
        Column::User => tree(&entry.user),
        Column::Commit => tree(&entry.commit),
        Column::Dirty => tree(&entry.dirty),
        Column::Command => tree(&Some(&entry.command).filter(|line| !line.is_empty())),
        Column::Path => tree(&entry.path),
        Column::State
        | Column::ExitCode
        | Column::Seconds
        | Column::GpuHours
        | Column::EnergyKwh
        | Column::GpuCount
        | Column::GpuName
        | Column::PeakMemoryMib => return None,
    })
}

/// "NVIDIA A100 + NVIDIA T4": each name once. `None` if none is known.
pub fn model_names<'a>(names: impl Iterator<Item = &'a Option<String>>) -> Option<String> {
    let names: BTreeSet<_> = names.collect();
    let is_any_known = names.iter().any(|name| name.is_some());
    is_any_known.then(|| join(names.iter().map(|name| or_unknown(name.as_ref())), " + "))
}

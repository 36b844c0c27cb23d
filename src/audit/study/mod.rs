//! Many reports, seen as runs: copies of a report count once, and the ranks of a job are one run.

mod entry;
mod ranks;
mod run;
mod totals;

pub use entry::{Entry, fingerprint};
pub use run::{Ending, Run, model_names};
pub use totals::Totals;

use std::collections::{BTreeSet, HashMap};

use super::field::{Field, Source};
use crate::report::Report;
use ranks::Membership;

#[derive(Default)]
pub struct Study {
    /// One for each report that is not a copy. Of copies, the one that was written last is kept.
    entries: Vec<Entry>,
    by_run_id: HashMap<String, usize>,
    /// The paths in a report whose values each entry keeps.
    kept_paths: Vec<Vec<String>>,
    /// How many reports had a run id that was there already.
    pub copies: usize,
}

/// What a report turned out to be when it was added.
pub struct Added {
    /// The place of its run id's entry.
    pub entry: usize,
    pub novelty: Novelty,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Novelty {
    First,
    /// A copy that has seen more of the run, and now stands for it.
    LaterCopy,
    Copy,
    /// It differs outside `run` from the report at this path, which has the same run id.
    ConflictsWith(String),
}

impl Added {
    pub fn conflict(&self) -> Option<&str> {
        match &self.novelty {
            Novelty::ConflictsWith(path) => Some(path),
            Novelty::First | Novelty::LaterCopy | Novelty::Copy => None,
        }
    }
}

impl Study {
    /// A study whose runs can be asked for any column or label, and for `fields`.
    pub fn keeping<'a>(fields: impl IntoIterator<Item = &'a Field>) -> Self {
        let paths = fields.into_iter().filter_map(|field| match &field.source {
            Source::Path(keys) => Some(keys.clone()),
            Source::Column(_) | Source::Label(_) => None,
        });
        Self {
            kept_paths: paths.collect(),
            ..Self::default()
        }
    }

    pub fn add(&mut self, path: &str, report: Report) -> Added {
        let known = self.place_of(Some(&report.run_id));
        let entry = known.unwrap_or(self.entries.len());
        let new = Entry::new(entry, path, report, &self.kept_paths);
        if known.is_none() {
            self.by_run_id.extend(new.run_id.clone().zip(Some(entry)));
            self.entries.push(new);
            let novelty = Novelty::First;
            return Added { entry, novelty };
        }
        self.copies += 1;
        let old = &mut self.entries[entry];
        let novelty = if new.fingerprint != old.fingerprint {
            Novelty::ConflictsWith(old.path.clone())
        } else if new.is_later_than(old) {
            *old = new;
            Novelty::LaterCopy
        } else {
            Novelty::Copy
        };
        Added { entry, novelty }
    }

    fn place_of(&self, run_id: Option<&str>) -> Option<usize> {
        self.by_run_id.get(run_id?).copied()
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// Oldest first.
    pub fn runs(&self) -> Vec<Run<'_>> {
        let mut entries: Vec<&Entry> = self.entries.iter().collect();
        entries.sort_by_key(|entry| &entry.time);
        let launches = entries.iter().map(|&entry| (entry, self.own_rank(entry)));
        let jobs = ranks::into_jobs(launches).into_iter();
        jobs.map(|reports| Run::new(self, reports)).collect()
    }

    /// Every label that some run has.
    pub fn label_keys(&self) -> BTreeSet<&str> {
        let labels = self.entries.iter().flat_map(|entry| &entry.labels);
        labels.map(|(key, _)| key.as_str()).collect()
    }

    fn parent_of(&self, entry: &Entry) -> Option<&Entry> {
        Some(&self.entries[self.place_of(entry.parent_run_id.as_deref())?])
    }

    /// The launch's rank, unless it only runs inside a rank.
    fn own_rank(&self, entry: &Entry) -> Option<Membership> {
        let of_parent = self.parent_of(entry).and_then(|parent| parent.rank);
        let rank = entry.rank?;
        let is_inherited = of_parent.is_some_and(|parent| rank.is_inherited_from(&parent));
        (!is_inherited).then_some(rank)
    }

    /// The outermost launch around `entry` that has a report here, which may be `entry` itself.
    fn outermost<'a>(&'a self, entry: &'a Entry) -> &'a Entry {
        // The limit ends a circle of parents, which only edited reports can have.
        const DEEPEST_NESTING: usize = 64;
        let around = std::iter::successors(Some(entry), |inner| self.parent_of(inner));
        around.take(DEEPEST_NESTING).last().unwrap_or(entry)
    }
}

//! Many reports, seen as runs: copies of a report count once, and the ranks of a job are one run.

mod end;
mod entry;
mod interner;
mod ranks;

pub use end::{End, Ending};
pub use entry::{Entry, GrantedGpu};
pub use interner::{Interner, fingerprint};

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::iter::successors;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::files::{Content, Finder, Origin};
use super::output::FileCounter;
use super::unreported::Unreported;
use crate::os::files::InputError;
use crate::os::output::warn;
use crate::os::{Environment, shown};
use crate::report::{Document, Report};
use crate::text::{join, or_unknown, ranges};
use entry::{Membership, Watched};

#[derive(Default)]
pub struct Study {
    /// One for each report that is not a copy. Of copies, the one that was written last is kept.
    entries: Vec<Entry>,
    by_run_id: HashMap<String, usize>,
    /// Among the files that `read` has searched.
    pub(super) unreported: Unreported,
    /// The paths in a report whose values each entry keeps.
    kept_paths: Vec<Vec<String>>,
    kept_values: Interner<Vec<Value>>,
}

/// What a report turned out to be when it was added.
#[derive(Clone, Debug, PartialEq)]
pub enum Novelty {
    /// It now stands for its run id: it is the first to have that, a copy that has seen more of the
    /// run, or the original of an anonymized one.
    Latest,
    Copy,
    /// It differs outside `run` from the report at this path, which has the same run id.
    ConflictsWith(PathBuf),
}

impl Study {
    /// A study whose entries also keep the values at these paths of a report.
    pub fn keeping(kept_paths: Vec<Vec<String>>) -> Self {
        Self {
            kept_paths,
            ..Self::default()
        }
    }

    /// Adds the reports at `paths`. A file that was named must be one. A damaged report in a folder
    /// costs a warning, and not the listing.
    pub fn read(&mut self, paths: &[PathBuf], env: &Environment) -> Result<(), InputError> {
        let mut counter = FileCounter::new("read", env);
        let mut result = Ok(());
        Finder::new(&[]).find(paths, |found| {
            counter.count_file();
            let origin = found.origin();
            self.unreported.note(&found);
            let Content::Document(document) = found.content else {
                return;
            };
            let why_left_out = match document {
                Document::Report(report) => match self.add(found.path, *report) {
                    Novelty::ConflictsWith(other) => {
                        format!("{} has its run id, and differs", shown(other))
                    }
                    Novelty::Latest | Novelty::Copy => return,
                },
                Document::Damaged(cause) | Document::Other(cause) if origin == Origin::Named => {
                    result = Err(InputError::of_report(found.path, cause));
                    return;
                }
                Document::Damaged(cause) => cause.0,
                Document::Other(_) => return,
            };
            counter.wipe();
            warn(&format!(
                "{} is left out: {why_left_out}",
                shown(found.path)
            ));
        });
        result
    }

    pub fn add(&mut self, path: impl AsRef<Path>, report: Report) -> Novelty {
        let known = self.place_of(&report.run_id);
        let place = known.unwrap_or(self.entries.len());
        let kept = entry::keep(&report, &self.kept_paths, &mut self.kept_values);
        let new = Entry::new(place, path.as_ref(), report, kept);
        if known.is_none() {
            self.by_run_id.extend(new.run_id.clone().zip(Some(place)));
            self.entries.push(new);
            return Novelty::Latest;
        }
        let old = &mut self.entries[place];
        let takes_its_place = if new.fingerprint == old.fingerprint {
            new.is_later_than(old)
        } else if new.is_renamed_copy_of(old) {
            !new.anonymized
        } else {
            return Novelty::ConflictsWith(old.path.clone());
        };
        if !takes_its_place {
            return Novelty::Copy;
        }
        *old = new;
        Novelty::Latest
    }

    /// The place of the entry that has this run id.
    pub fn place_of(&self, run_id: &str) -> Option<usize> {
        self.by_run_id.get(run_id).copied()
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// Oldest first.
    pub fn runs(&self) -> Vec<Run<'_>> {
        let mut entries: Vec<&Entry> = self.entries.iter().collect();
        entries.sort_by_key(|entry| entry.time);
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
        Some(&self.entries[self.place_of(entry.parent_run_id.as_ref()?)?])
    }

    /// The launch's rank, unless it only runs inside a rank.
    fn own_rank(&self, entry: &Entry) -> Option<Membership> {
        let of_parent = self.parent_of(entry).and_then(|parent| parent.rank);
        let rank = entry.rank?;
        let is_inherited = of_parent.is_some_and(|parent| rank.is_inherited_from(&parent));
        (!is_inherited).then_some(rank)
    }
}

/// One launch, or all the ranks of one job.
pub struct Run<'a> {
    study: &'a Study,
    /// In the order of their ranks. There is at least one.
    pub reports: Vec<&'a Entry>,
    /// The ranks that were refused or could not exec while others started. They are not in `reports`.
    pub unstarted: Vec<&'a Entry>,
}

impl<'a> Run<'a> {
    fn new(study: &'a Study, mut reports: Vec<&'a Entry>) -> Self {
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

    /// That of its lowest rank, whether or not that one started. See `Entry::task`.
    pub fn task(&self) -> Option<u64> {
        let by_rank = |entry: &&Entry| entry.rank.map(|rank| rank.number);
        self.all_reports().min_by_key(by_rank)?.task
    }

    /// The tasks of the launches that it ran inside.
    pub fn outer_tasks(&self) -> impl Iterator<Item = u64> {
        /// Reports that were made by hand can be each other's parents.
        const DEEPEST: usize = 16;
        let chain = successors(Some(self.first()), |entry| self.study.parent_of(entry));
        let own = self.task();
        let tasks = chain.skip(1).take(DEEPEST).filter_map(|entry| entry.task);
        tasks.filter(move |&task| Some(task) != own)
    }

    /// Of the rank that ended worst.
    pub fn exit_code(&self) -> Option<u8> {
        match self.unstarted.first() {
            Some(entry) => entry.error_code,
            None => self.progress()?.exit_code,
        }
    }

    /// "only rank 0-1 of 4", if the launcher said that there are more ranks than have started here.
    pub fn missing_ranks(&self) -> Option<String> {
        let size = self.membership()?.size?;
        let ranks = self.reports.iter().flat_map(|entry| entry.rank);
        let numbers = ranks.map(|rank| rank.number);
        if numbers.clone().eq(0..size) {
            return None;
        }
        let present: Vec<String> = numbers.map(|number| number.to_string()).collect();
        Some(format!("only rank {} of {size}", ranges(&present)))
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

    /// Those of ranks that never started too.
    pub fn all_reports(&self) -> impl Iterator<Item = &'a Entry> {
        self.reports.iter().chain(&self.unstarted).copied()
    }

    /// Of the rank that ended worst.
    pub fn progress(&self) -> Option<&'a Watched> {
        self.worst().progress.as_ref()
    }

    /// Of the rank that ran longest.
    pub fn seconds(&self) -> Option<f64> {
        let watched = self.reports.iter().flat_map(|entry| &entry.progress);
        watched.map(|progress| progress.seconds).reduce(f64::max)
    }

    /// That of its lowest rank. `None` if it is no job of ranks.
    pub fn membership(&self) -> Option<Membership> {
        self.study.own_rank(self.first())
    }

    pub fn is_simulated(&self) -> bool {
        self.reports.iter().any(|entry| entry.simulated)
    }

    /// The GPUs of each rank. One that ranks share comes several times.
    pub fn cards(&self) -> impl Iterator<Item = &'a GrantedGpu> {
        self.reports.iter().flat_map(|entry| &entry.cards)
    }

    pub fn gpu_count(&self) -> usize {
        let identities: BTreeSet<u64> = self.cards().map(|card| card.identity).collect();
        identities.len()
    }

    pub fn gpu_name(&self) -> Option<String> {
        model_names(self.cards().map(|card| &card.name))
    }

    /// The values at a path in the report of one of its ranks. The study must have been told to keep that path.
    pub fn values_at(&self, rank: &Entry, keys: &[String]) -> Vec<Value> {
        let place = self.study.kept_paths.iter().position(|kept| kept == keys);
        place.map_or(vec![Value::Null], |place| rank.kept[place].to_vec())
    }
}

/// "NVIDIA A100 + NVIDIA T4": each name once. `None` if none is known.
pub fn model_names<'a>(names: impl Iterator<Item = &'a Option<String>>) -> Option<String> {
    let names: BTreeSet<_> = names.collect();
    let is_any_known = names.iter().any(|name| name.is_some());
    is_any_known.then(|| join(names.iter().map(|name| or_unknown(name.as_ref())), " + "))
}

/// The runs that have one value.
pub struct RunGroup<'a, V> {
    /// As the first of those runs has it.
    pub value: V,
    pub runs: Vec<&'a Run<'a>>,
}

/// Groups the runs, in the order of the keys. `keyed_values` gives a run's values, each with a key
/// that equal values share. A run is in a group once, however many of its ranks or GPUs have the value.
pub fn group<'a, K: Ord, V, I: IntoIterator<Item = (K, V)>>(
    runs: &'a [Run<'a>],
    keyed_values: impl Fn(&'a Run<'a>) -> I,
) -> Vec<RunGroup<'a, V>> {
    let mut groups = BTreeMap::new();
    for run in runs {
        for (key, value) in keyed_values(run) {
            let runs = Vec::new();
            let group = groups.entry(key).or_insert(RunGroup { value, runs });
            let has_run = group
                .runs
                .last()
                .is_some_and(|&last| std::ptr::eq(last, run));
            if !has_run {
                group.runs.push(run);
            }
        }
    }
    groups.into_values().collect()
}

//! `gpurun verify`: one audit, from the first file to its summary.

mod consistency;
mod judge;
mod print;
mod require;
mod same;
mod summary;

pub use consistency::contradictions;
pub use judge::Requirements;
pub use print::{print_for_people, print_for_scripts};
pub use require::{Check, parse_checks};
pub use same::SameField;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use glob::Pattern;

use super::files::{Content, Finder, Found, Origin};
use super::manifest;
use super::output::FileCounter;
use super::problem::Problem;
use super::study::{Ending, Entry, Novelty, Run, Study};
use super::unreported::Unreported;
use crate::environment::Rank;
use crate::os::Environment;
use crate::report::{Document, Outcome, Report};
use judge::SkipReason;
use require::{Lapse, Unmet};
use same::{Sameness, Setups};
use summary::{FileResult, HardwareUsed, ManifestResult, Summary};

/// Audits the files and folders at `paths`, but for those that match `exclude`.
pub fn inspect(
    paths: &[PathBuf],
    exclude: &[Pattern],
    requirements: &Requirements,
    env: &Environment,
) -> Summary {
    let finder = Finder::new(exclude);
    let mut inspection = Inspection::new(requirements);
    let mut counter = FileCounter::new("checked", env);
    let mut unreported = Unreported::default();
    finder.find(paths, |found| {
        unreported.note(&found);
        add(found, &finder, &mut inspection);
        counter.count_file();
    });
    counter.wipe();
    unreported.warn();
    inspection.apply_filter();
    for (manifest, problems) in manifest::check_parts(paths, &finder) {
        inspection.add_manifest(&manifest.to_string_lossy(), problems);
    }
    for folder in paths.iter().filter(|path| path.is_dir()) {
        if !has_launch(folder, &finder, &inspection) {
            inspection.note_no_launch(&folder.to_string_lossy());
        }
    }
    inspection.finish()
}

fn add(found: Found, finder: &Finder, inspection: &mut Inspection) {
    let path = found.path.to_string_lossy();
    let origin = found.origin();
    match found.content {
        Content::Document(document) => inspection.add(&path, document, origin),
        Content::Log => {}
        Content::Excluded => inspection.skip(&path, SkipReason::Excluded),
        Content::Manifest => inspection.add_manifest(&path, manifest::check(found.path, finder)),
    }
}

/// Whether a launch in this folder is among those that are checked.
fn has_launch(folder: &PathBuf, finder: &Finder, inspection: &Inspection) -> bool {
    let mut checked = inspection.files_by_hardware.values().flatten();
    if checked.any(|&file| Path::new(&inspection.files[file].path).starts_with(folder)) {
        return true;
    }
    // It is searched again, because its launches may have been met through another PATH first.
    let mut has_launch = false;
    finder.find(std::slice::from_ref(folder), |found| {
        if let Content::Document(Document::Report(report)) = &found.content {
            let place = inspection.study.place_of(&report.run_id);
            let is_selected = place.map_or(inspection.left_out.is_empty(), |place| {
                !inspection.left_out.contains(&place)
            });
            has_launch |= report.outcome == Outcome::Launched && is_selected;
        }
    });
    has_launch
}

/// No verdict is final until all files are in, since a later file can be a newer copy of an earlier
/// one, another rank, or in conflict with it.
pub struct Inspection<'a> {
    requirements: &'a Requirements,
    files: Vec<FileResult>,
    /// Of the launches, and at the end of `unstarted` too.
    study: Study,
    /// One for each launch of the study, in their order.
    launches: Vec<Copies>,
    /// The reports of what never started, with their places in `files`: those of ranks, each of
    /// which may fail its job, and all that a filter has to pass or leave out.
    unstarted: Vec<(usize, Report)>,
    /// The places in the study of the runs that the filter leaves out.
    left_out: HashSet<usize>,
    /// Only for `--same all`.
    setups: Option<Setups>,
    /// The hardware of launches, with the places in `files` of their reports.
    files_by_hardware: BTreeMap<HardwareUsed, Vec<usize>>,
    /// What is wrong with files from outside them, by path.
    outside_problems: Vec<(String, Problem)>,
    paths_without_launch: Vec<String>,
    manifests: Vec<ManifestResult>,
}

/// The reports that have one run id.
#[derive(Default)]
struct Copies {
    /// Their places in `files`.
    files: Vec<usize>,
    /// The place of the one that was written last, which the checks go by.
    latest: usize,
    lapses: Vec<Lapse>,
    has_conflict: bool,
}

impl<'a> Inspection<'a> {
    pub fn new(requirements: &'a Requirements) -> Self {
        let paths = requirements.same.iter().filter_map(|same| match same {
            SameField::One(field) => field.path(),
            SameField::All => None,
        });
        let compares_all = (requirements.same.iter()).any(|same| matches!(same, SameField::All));
        Self {
            requirements,
            files: Vec::new(),
            study: Study::keeping(paths.chain(requirements.filter.paths()).collect()),
            launches: Vec::new(),
            unstarted: Vec::new(),
            left_out: HashSet::new(),
            setups: compares_all.then(Setups::default),
            files_by_hardware: BTreeMap::new(),
            outside_problems: Vec::new(),
            paths_without_launch: Vec::new(),
            manifests: Vec::new(),
        }
    }

    pub fn add(&mut self, path: &str, document: Document, origin: Origin) {
        let judged = self.requirements.judge(&document, origin);
        self.files.push(FileResult::new(path, judged));
        let Document::Report(report) = document else {
            return;
        };
        let rank = report.rank.as_ref().and_then(Rank::number_among_several);
        if report.outcome == Outcome::Launched {
            self.add_launch(path, *report);
        } else if rank.is_some() || !self.requirements.filter.keeps_all() {
            self.unstarted.push((self.files.len() - 1, *report));
        }
    }

    /// Adds them to the study, and gives each one's place there and in `files`. They come last, so
    /// that the entries of launches keep their places in `launches`.
    fn add_unstarted(&mut self) -> Vec<(usize, usize)> {
        let mut places = Vec::new();
        for (file, report) in std::mem::take(&mut self.unstarted) {
            let place = self.study.place_of(&report.run_id);
            places.push((place.unwrap_or(self.study.entries().len()), file));
            self.study.add(&self.files[file].path, report);
        }
        places
    }

    /// Skips the reports of the runs that the filter leaves out. A damaged file and reports in
    /// conflict still fail, since nothing shows that they are not among the wanted runs.
    fn apply_filter(&mut self) {
        let filter = &self.requirements.filter;
        if filter.keeps_all() {
            return;
        }
        let unstarted = self.add_unstarted();
        let has_conflict =
            |entry: &Entry| (self.launches.get(entry.place)).is_some_and(|it| it.has_conflict);
        let mut in_doubt = self.study.runs();
        in_doubt.retain(|run| run.all_reports().any(has_conflict));
        self.left_out = (0..self.study.entries().len()).collect();
        for run in filter.runs_of(&self.study).iter().chain(&in_doubt) {
            for entry in run.all_reports() {
                self.left_out.remove(&entry.place);
            }
        }
        let launched = (self.launches.iter().enumerate())
            .flat_map(|(place, launch)| launch.files.iter().map(move |&file| (place, file)));
        for (place, file) in launched.chain(unstarted) {
            if self.left_out.contains(&place) {
                self.files[file].problems.clear();
                self.files[file].skipped = Some(SkipReason::NotSelected);
            }
        }
        self.files_by_hardware.retain(|_, files| {
            files.retain(|&file| self.files[file].skipped.is_none());
            !files.is_empty()
        });
    }

    fn skip(&mut self, path: &str, reason: SkipReason) {
        self.files.push(FileResult::new(path, Err(reason)));
    }

    /// Takes what came of holding a folder against the manifest at `path`.
    fn add_manifest(&mut self, path: &str, problems: Vec<(PathBuf, Problem)>) {
        self.manifests.push(ManifestResult {
            path: path.into(),
            ok: problems.is_empty(),
        });
        for (file, problem) in problems {
            self.fail(&file.to_string_lossy(), problem);
        }
    }

    /// Fails the file at `path`, whether or not it is added too.
    fn fail(&mut self, path: &str, problem: Problem) {
        self.outside_problems.push((path.into(), problem));
    }

    /// Notes that one of the auditor's folders holds no launch.
    fn note_no_launch(&mut self, path: &str) {
        if self.requirements.checks.contains(&Check::Complete) {
            let against = "--require complete";
            self.fail(path, Problem::new("folder", "a launch", "none", against));
        }
        self.paths_without_launch.push(path.into());
    }

    /// For the file that was added last.
    fn add_launch(&mut self, path: &str, report: Report) {
        let file = self.files.len() - 1;
        let alike = self
            .files_by_hardware
            .entry(HardwareUsed::of_report(&report));
        alike.or_default().push(file);
        let lapses = self.lapses(&report);
        let known = self.study.place_of(&report.run_id);
        let place = known.unwrap_or(self.launches.len());
        if known.is_none() {
            self.launches.push(Copies::default());
        }
        // An original takes the place of its anonymized copy, whose stand-ins would be differences.
        if let Some(setups) = &mut self.setups
            && (known.is_none() || !report.anonymized)
        {
            setups.add(place, &report);
        }
        let launch = &mut self.launches[place];
        launch.files.push(file);
        match self.study.add(path, report) {
            Novelty::Latest => {
                launch.latest = file;
                launch.lapses = lapses;
            }
            Novelty::Copy => {}
            // Nothing shows which of the two is true.
            Novelty::ConflictsWith(other) => {
                launch.has_conflict = true;
                let other = other.to_string_lossy();
                self.files[file].problems.push(conflict_with(&other));
                self.files[launch.latest].problems.push(conflict_with(path));
            }
        }
    }

    /// Those that are required, and those that are known to be amiss.
    fn lapses(&self, report: &Report) -> Vec<Lapse> {
        let Requirements {
            profile, checks, ..
        } = self.requirements;
        let lapses = Check::ALL
            .iter()
            .flat_map(|check| check.lapses(report, profile.as_ref()));
        let matters =
            |lapse: &Lapse| checks.contains(&lapse.check) || matches!(lapse.unmet, Unmet::Amiss(_));
        lapses.filter(matters).collect()
    }

    pub fn finish(mut self) -> Summary {
        self.apply_outside_problems();
        self.add_unstarted();
        let study = std::mem::take(&mut self.study);
        let mut runs = study.runs();
        runs.retain(|run| run.first().has_started() && !self.left_out.contains(&run.first().place));
        // An example is the first of its kind in the order of the files.
        runs.sort_unstable_by_key(|run| run.first().place);
        let mut summary = Summary::default();
        for run in &runs {
            for check in self.apply_checks(run) {
                *summary.amiss.entry(check).or_default() += 1;
            }
            let launches = run.reports.iter().map(|entry| &self.launches[entry.place]);
            let mut files = launches.flat_map(|launch| &launch.files);
            let passed = files.all(|&file| self.files[file].problems.is_empty());
            let tally = summary.runs_by_hardware.entry(HardwareUsed::of_run(run));
            tally.or_default().count(passed);
        }
        for (hardware, files) in std::mem::take(&mut self.files_by_hardware) {
            let tally = summary.files_by_hardware.entry(hardware).or_default();
            for file in files {
                tally.count(self.files[file].problems.is_empty());
            }
        }
        let same = self.requirements.same.iter();
        summary.same = same.filter_map(|same| self.sameness(same, &runs)).collect();
        let checked = runs.iter().flat_map(|run| &run.reports);
        summary.copies = checked
            .map(|it| self.launches[it.place].files.len() - 1)
            .sum();
        summary.filter = self.requirements.filter.flags();
        summary.paths_without_launch = self.paths_without_launch;
        summary.manifests = self.manifests;
        summary.files = self.files;
        summary
    }

    fn sameness(&self, same: &SameField, runs: &[Run]) -> Option<Sameness> {
        match same {
            SameField::One(field) => Some(Sameness::of(field, runs)),
            SameField::All => self.setups.as_ref().map(|setups| setups.sameness(runs)),
        }
    }

    /// Fails the run's reports for the required checks. Returns the others that are amiss.
    fn apply_checks(&mut self, run: &Run) -> BTreeSet<Check> {
        let ending = run.ending();
        let has_gap = matches!(ending, Ending::MissingRanks(_) | Ending::RankNotStarted(..));
        let complete = require::complete(run);
        let without_gpus = require::ran_without_its_gpus(run);
        let mut amiss = BTreeSet::new();
        for entry in &run.reports {
            let launch = &self.launches[entry.place];
            self.files[launch.latest]
                .problems
                .extend(without_gpus.clone());
            // A gap among the ranks fails them all. Otherwise each answers for its own part.
            let finished = require::finished(if has_gap { &ending } else { &entry.ending });
            let of_job = [
                (Check::Finished, finished),
                (Check::Complete, complete.clone()),
            ];
            let of_job = of_job.map(|(check, outcome)| Some((check, outcome.err()?)));
            let own = require::gravest(&launch.lapses, &run.left_to_others(entry));
            for (check, unmet) in of_job.iter().flatten().chain(&own) {
                if self.requirements.checks.contains(check) {
                    let problem = check.problem(unmet);
                    self.files[launch.latest].problems.push(problem);
                } else if let Unmet::Amiss(_) = unmet {
                    amiss.insert(*check);
                }
            }
        }
        amiss
    }

    fn apply_outside_problems(&mut self) {
        if self.outside_problems.is_empty() {
            return;
        }
        let paths = self.files.iter().map(|file| file.path.clone());
        let mut places: HashMap<String, usize> = paths.zip(0..).collect();
        for (path, problem) in self.outside_problems.drain(..) {
            let place = *places.entry(path).or_insert_with_key(|path| {
                self.files.push(FileResult::new(path, Ok(Vec::new())));
                self.files.len() - 1
            });
            let file = &mut self.files[place];
            file.skipped = None;
            // An artifact and a part of it can both be named.
            if !file.problems.contains(&problem) {
                file.problems.push(problem);
            }
        }
    }
}

fn conflict_with(other_path: &str) -> Problem {
    let found = format!("another report with this id in {other_path}");
    let against = "copies may differ only in run";
    Problem::new("run_id", "one report for each id", found, against)
}

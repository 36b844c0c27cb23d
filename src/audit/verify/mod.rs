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
use std::path::PathBuf;

use glob::Pattern;

use super::files::{Content, Finder, Found, Origin};
use super::manifest;
use super::output::FileCounter;
use super::problem::Problem;
use super::study::{Ending, Novelty, Run, Study};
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
    let mut with_launch = HashSet::new();
    finder.find(paths, |found| {
        if is_launch(&found) && !with_launch.contains(found.root) {
            with_launch.insert(found.root.to_owned());
        }
        add(found, &finder, &mut inspection);
        counter.count_file();
    });
    for (manifest, problems) in manifest::check_parts(paths, &finder) {
        inspection.add_manifest(&manifest.to_string_lossy(), problems);
    }
    for folder in paths.iter().filter(|path| path.is_dir()) {
        if !with_launch.contains(folder) && !has_launch(folder, &finder) {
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
        Content::Excluded => inspection.skip(&path, SkipReason::Excluded),
        Content::Manifest => inspection.add_manifest(&path, manifest::check(found.path, finder)),
    }
}

/// Searches one folder again, because its launches may have been met through another PATH first.
fn has_launch(folder: &PathBuf, finder: &Finder) -> bool {
    let mut has_launch = false;
    finder.find(std::slice::from_ref(folder), |found| {
        has_launch |= is_launch(&found);
    });
    has_launch
}

fn is_launch(found: &Found) -> bool {
    let Content::Document(Document::Report(report)) = &found.content else {
        return false;
    };
    report.outcome == Outcome::Launched
}

/// No verdict is final until all files are in, since a later file can be a newer copy of an earlier
/// one, another rank, or in conflict with it.
pub struct Inspection<'a> {
    requirements: &'a Requirements,
    files: Vec<FileResult>,
    /// Of the launches only.
    study: Study,
    /// One for each entry of the study, in their order.
    launches: Vec<Copies>,
    /// The paths and reports of ranks that never started, each of which may fail its job.
    unstarted: Vec<(String, Report)>,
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
            study: Study::keeping(paths.collect()),
            launches: Vec::new(),
            unstarted: Vec::new(),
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
        } else if rank.is_some() {
            self.unstarted.push((path.into(), *report));
        }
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
        let place = self.study.place_of(&report.run_id).unwrap_or_else(|| {
            if let Some(setups) = &mut self.setups {
                setups.add(&report);
            }
            self.launches.push(Copies::default());
            self.launches.len() - 1
        });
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
        let mut study = std::mem::take(&mut self.study);
        let copies = study.copies;
        // They come last, so that the entries of launches keep their places in `launches`.
        for (path, report) in std::mem::take(&mut self.unstarted) {
            study.add(&path, report);
        }
        let mut runs = study.runs();
        runs.retain(|run| run.first().has_started());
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
        summary.copies = copies;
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

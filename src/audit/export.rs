//! `gpurun report export`: a study's reports as a folder for a paper's artifact, which is written
//! whole or not at all.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde_json::Value;
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use super::AuditError;
use super::anonymize::{Anonymizer, NameSurvey};
use super::files::{Content, EXPORT_DRAFT_PREFIX, Finder, Found, MANIFEST_NAME, Origin};
use super::filter::Filter;
use super::manifest::{self, Manifest, REPORTS};
use super::output::FileCounter;
use super::overview::Overview;
use super::study::{Novelty, Study};
use super::table::Table;
use super::totals::{Totals, sentence, statement};
use super::unreported::Unreported;
use super::verify::Requirements;
use crate::os::files::{InputError, read_input};
use crate::os::output::{say, warn};
use crate::os::{Environment, host, shown};
use crate::report::{Document, Report, durable, is_generated_name, read_report};
use crate::text::{self, counted, json};

/// A report that is to be exported.
struct ToExport {
    path: PathBuf,
    /// The PATH that led to it.
    root: PathBuf,
}

/// Makes the folder `out` from the reports at `paths` whose runs pass `filter`.
pub fn run(
    out: &Path,
    paths: &[PathBuf],
    filter: &Filter,
    anonymize: bool,
    env: &Environment,
) -> Result<(), AuditError> {
    Artifact::check_free(out)?;
    let mut sources = find_sources(paths, env)?;
    // A name that only a report which is left out states can still be in another's command.
    let anonymizer = anonymize.then(|| survey(&sources, env)).transpose()?;
    let found = sources.len();
    if let Some(flags) = filter.flags() {
        sources = select(sources, filter, env)?;
        if sources.is_empty() {
            return Err(AuditError::NoMatch(paths.to_vec(), flags));
        }
    }
    let flags = match &anonymizer {
        Some(anonymizer) => filter.anonymous_flags().map(|it| anonymizer.text(&it)),
        None => filter.flags(),
    };
    let selection = flags.map(|flags| {
        let (kept, found) = (sources.len(), counted(found, "report"));
        format!("This is a selection: {kept} of {found}, chosen by {flags}.\nAll figures below are of these alone.\n\n")
    });
    let mut artifact = Artifact::new(out)?;
    let mut names = ArtifactNames::new(paths, anonymizer.as_ref());
    let mut study = Study::default();
    let mut overview = Overview::default();
    let mut counter = FileCounter::new("wrote", env);
    for source in &sources {
        let mut bytes = read_input("report", &source.path, json::MAX_BYTES)?;
        if let Some(anonymizer) = &anonymizer {
            bytes = anonymized(&source.path, &bytes, anonymizer)?;
        }
        // The table is made from the bytes that are exported: a watched run may just have changed.
        let report = parse_report(&source.path, &bytes)?;
        let name = names.choose(&source.path, &source.root, &report);
        artifact.add(&name, &bytes)?;
        let known = study.place_of(&report.run_id);
        if known.is_none() || !report.anonymized {
            overview.add(known.unwrap_or(study.entries().len()), &report);
        }
        study.add(&name, report);
        counter.count_file();
    }
    drop(counter);
    let runs = study.runs();
    let mut csv = Vec::new();
    // The author of an anonymized artifact reads this table to find what is left of free text.
    let table = if anonymize {
        Table::of_runs_with_all_text(&study, &runs)
    } else {
        Table::of_runs(&study, &runs)
    };
    let written = table.write_csv(&mut csv);
    written.map_err(|error| AuditError::CannotWrite(out.into(), error.into()))?;
    artifact.add("runs.csv".as_ref(), &csv)?;
    let totals = Totals::of(&runs);
    let selection = selection.unwrap_or_default();
    let summary = summary(&selection, &totals, &overview.text(&runs), anonymize);
    artifact.add("summary.txt".as_ref(), summary.as_bytes())?;
    artifact.finish()?;

    let reports = counted(sources.len(), "report");
    let runs = counted(totals.runs, "run");
    let mut line = format!("exported {reports} of {runs} to {}", shown(out));
    if found > sources.len() {
        line += &format!(
            ", and left out {}",
            counted(found - sources.len(), "report")
        );
    }
    say(&line);
    if anonymize {
        warn(
            "only names that the reports state were replaced; read the commands and labels in runs.csv before you publish",
        );
    }
    Ok(())
}

/// Whatever would fail an audit and cannot be exported is an error. Leaving it out would give an
/// artifact that passes where the original does not.
fn find_sources(paths: &[PathBuf], env: &Environment) -> Result<Vec<ToExport>, AuditError> {
    let finder = Finder::new(&[]);
    let mut counter = FileCounter::new("read", env);
    let parts = manifest::check_parts(paths, &finder).into_iter();
    if let Some((path, problem)) = parts.flat_map(|(_, departures)| departures).next() {
        return Err(AuditError::Altered(path, problem));
    }
    let mut sources = Vec::new();
    let mut unreported = Unreported::default();
    finder.find(paths, |found| {
        unreported.note(&found);
        sources.extend(source(found, &finder).transpose());
        counter.count_file();
    });
    counter.wipe();
    unreported.warn();
    if sources.is_empty() {
        return Err(AuditError::NoReports(paths.to_vec()));
    }
    sources.into_iter().collect()
}

/// Those of `sources` whose runs pass `filter`, with all their ranks and copies.
fn select(
    sources: Vec<ToExport>,
    filter: &Filter,
    env: &Environment,
) -> Result<Vec<ToExport>, AuditError> {
    let mut study = Study::keeping(filter.paths().collect());
    let mut places = Vec::new();
    let mut counter = FileCounter::new("compared", env);
    for ToExport { path, .. } in &sources {
        let report = read_report(path)?;
        let known = study.place_of(&report.run_id);
        places.push(known.unwrap_or(study.entries().len()));
        if let Novelty::ConflictsWith(other) = study.add(path, report) {
            return Err(AuditError::Conflict(other, path.clone()));
        }
        counter.count_file();
    }
    drop(counter);
    let runs = filter.runs_of(&study);
    let selected: HashSet<usize> = (runs.iter().flat_map(|run| run.all_reports()))
        .map(|entry| entry.place)
        .collect();
    let placed = sources.into_iter().zip(places);
    let kept = placed.filter(|(_, place)| selected.contains(place));
    Ok(kept.map(|(source, _)| source).collect())
}

fn source(found: Found, finder: &Finder) -> Result<Option<ToExport>, AuditError> {
    let origin = found.origin();
    match found.content {
        Content::Document(Document::Report(..)) => Ok(Some(ToExport {
            path: found.path.into(),
            root: found.root.into(),
        })),
        Content::Document(Document::Other(_)) if origin == Origin::InFolder => Ok(None),
        Content::Document(Document::Other(cause) | Document::Damaged(cause)) => {
            Err(InputError::of_report(found.path, cause).into())
        }
        Content::Manifest => match manifest::check(found.path, finder).into_iter().next() {
            Some((path, problem)) => Err(AuditError::Altered(path, problem)),
            None => Ok(None),
        },
        Content::Log | Content::Excluded => Ok(None),
    }
}

fn survey(sources: &[ToExport], env: &Environment) -> Result<Anonymizer, AuditError> {
    let mut survey = NameSurvey::new(host::new_run_id);
    if let Some(home) = env.get("HOME") {
        survey.add_home(&home);
    }
    let mut counter = FileCounter::new("searched", env);
    for ToExport { path, .. } in sources {
        let bytes = read_input("report", path, json::MAX_BYTES)?;
        survey.add_report(&parse_tree(path, &bytes)?);
        counter.count_file();
    }
    survey.finish().map_err(AuditError::CannotAnonymize)
}

/// The report with stand-ins, which must get the verdict that the original gets.
fn anonymized(path: &Path, bytes: &[u8], anonymizer: &Anonymizer) -> Result<Vec<u8>, AuditError> {
    let new = json::pretty(&anonymizer.report(&parse_tree(path, bytes)?)).into_bytes();
    if problem_count(bytes) != problem_count(&new) {
        return Err(AuditError::VerdictWouldChange(path.into()));
    }
    Ok(new)
}

fn problem_count(bytes: &[u8]) -> usize {
    let document = Document::read("", bytes);
    let problems = Requirements::default().judge(&document, Origin::InFolder);
    problems.map_or(0, |problems| problems.len())
}

fn parse_tree(path: &Path, bytes: &[u8]) -> Result<Value, InputError> {
    let tree = text::decode(bytes).and_then(|text| json::parse(&text));
    tree.map_err(|cause| InputError::of_report(path, cause))
}

fn parse_report(path: &Path, bytes: &[u8]) -> Result<Report, InputError> {
    let report = Document::read("", bytes).into_report();
    report.map_err(|cause| InputError::of_report(path, cause))
}

fn summary(selection: &str, totals: &Totals, overview: &str, anonymize: bool) -> String {
    let version = env!("CARGO_PKG_VERSION");
    let for_paper = sentence(totals).map(|it| format!("For a paper:\n  {it}\n\n"));
    let for_paper = for_paper.unwrap_or_default();
    let totals = statement(totals).join("\n");
    let mut text = format!(
        "GPU runs, exported by gpurun {version}\n\n{selection}{totals}\n\n{for_paper}{overview}\
         reports/ has a report of each launch, and runs.csv a row for each run, with its command.\n\
         {MANIFEST_NAME} lists every file. Neither check needs a GPU:\n\n    \
         sha256sum -c {MANIFEST_NAME}   # the files are unchanged\n    \
         gpurun verify .              # and each run met its profile\n"
    );
    if anonymize {
        text += "\nThese reports are anonymized. They keep only the fields that are known to be safe.\n\
                 Hosts, users, folders, profiles, commits, GPUs' UUIDs and jobs are random stand-ins:\n\
                 one real value has one stand-in throughout. gpurun's own messages are removed.\n";
    }
    text
}

/// Where each report goes within an artifact.
struct ArtifactNames<'a> {
    anonymizer: Option<&'a Anonymizer>,
    /// The folder within the artifact for each PATH that is a folder.
    folders: HashMap<&'a Path, PathBuf>,
    /// In lower case, since the artifact may be unpacked where letter case does not count. Each
    /// has the last number that was tried with it, so that the next search starts there.
    taken: HashMap<String, usize>,
}

impl<'a> ArtifactNames<'a> {
    /// A single folder becomes `reports`. Several keep their names, inside it.
    fn new(paths: &'a [PathBuf], anonymizer: Option<&'a Anonymizer>) -> Self {
        let mut names = Self {
            anonymizer,
            folders: HashMap::new(),
            taken: HashMap::new(),
        };
        for path in paths.iter().filter(|path| path.is_dir()) {
            let mut folder = PathBuf::from(REPORTS);
            if paths.len() > 1 {
                let name = names.portable(path.file_name().unwrap_or("folder".as_ref()));
                folder = names.take(&folder, &name, "");
            }
            names.folders.insert(path, folder);
        }
        names
    }

    /// The place for `report`, which was found at `path` by way of `root`.
    fn choose(&mut self, path: &Path, root: &Path, report: &Report) -> PathBuf {
        let mut folder = self.folders.get(root).cloned().unwrap_or(REPORTS.into());
        let inner = path.strip_prefix(root).ok().and_then(Path::parent);
        folder.extend(inner.into_iter().flatten().map(|part| self.portable(part)));
        let mut name = self.portable(path.file_name().unwrap_or_default());
        // A generated name has the host and the job in shortened forms, so it is made afresh.
        if self.anonymizer.is_some() && is_generated_name(&name) && !report.run_id.is_empty() {
            name = self.portable(report.file_name().as_ref());
        }
        // Under another ending, a report that somebody has reformatted would not be found again.
        self.take(&folder, name.trim_end_matches(".json"), ".json")
    }

    /// A name without what `sha256sum` would escape or a path would be split at.
    fn portable(&self, name: &OsStr) -> String {
        let mut name = name.to_string_lossy().into_owned();
        if let Some(anonymizer) = self.anonymizer {
            name = anonymizer.text(&name);
        }
        name.replace(|c: char| c.is_control() || c == '\\' || c == '/', "_")
    }

    /// NAME.json, or NAME.2.json if that is taken.
    fn take(&mut self, folder: &Path, stem: &str, ending: &str) -> PathBuf {
        let key = |path: &Path| path.to_string_lossy().to_lowercase();
        let plain = folder.join(format!("{stem}{ending}"));
        let mut number = self.taken.get(&key(&plain)).copied().unwrap_or(1);
        let mut path = plain.clone();
        while self.taken.contains_key(&key(&path)) {
            number += 1;
            path = folder.join(format!("{stem}.{number}{ending}"));
        }
        self.taken.insert(key(&path), 1);
        self.taken.insert(key(&plain), number);
        path
    }
}

/// An artifact in the making, under a hidden name beside its place. It is removed unless it is finished.
struct Artifact {
    place: PathBuf,
    folder: TempDir,
    manifest: Manifest,
}

impl Artifact {
    fn check_free(place: &Path) -> Result<(), AuditError> {
        // Without a slash at its end, a link or a file of that name is found too.
        match fs::symlink_metadata(place.components().as_path()) {
            Ok(_) => Err(AuditError::Exists(place.into())),
            Err(_) => Ok(()),
        }
    }

    fn new(place: &Path) -> Result<Self, AuditError> {
        let folder = std::path::absolute(place).and_then(|place| {
            let parent = place.parent().unwrap_or(&place);
            fs::create_dir_all(parent)?;
            tempfile::Builder::new()
                .prefix(EXPORT_DRAFT_PREFIX)
                .tempdir_in(parent)
        });
        Ok(Self {
            folder: folder.map_err(|error| AuditError::CannotWrite(place.into(), error))?,
            place: place.into(),
            manifest: Manifest::default(),
        })
    }

    /// Adds a file at `path` within the artifact.
    fn add(&mut self, path: &Path, bytes: &[u8]) -> Result<(), AuditError> {
        let written = write_synced(&self.folder.path().join(path), bytes);
        written.map_err(|error| AuditError::CannotWrite(self.place.join(path), error))?;
        let digest = hex::encode(Sha256::digest(bytes));
        self.manifest.0.insert(path.into(), digest);
        Ok(())
    }

    /// Adds the manifest, and moves the folder into its place.
    fn finish(mut self) -> Result<(), AuditError> {
        self.add(MANIFEST_NAME.as_ref(), self.manifest.to_string().as_bytes())?;
        Self::check_free(&self.place)?;
        // Should something appear there even now, a folder is renamed only over an empty one.
        let moved = fs::rename(self.folder.path(), &self.place);
        moved.map_err(|error| AuditError::CannotWrite(self.place, error))?;
        self.folder.disable_cleanup(true);
        Ok(())
    }
}

fn write_synced(path: &Path, bytes: &[u8]) -> io::Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    let mut file = File::create_new(path)?;
    file.write_all(bytes)?;
    durable::sync(&file)
}

//! `gpurun report export`: a study's reports as a folder for a paper's artifact.

mod names;

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::statement;
use crate::audit::anonymize::{Anonymizer, Survey};
use crate::audit::manifest;
use crate::audit::study::{Study, Totals};
use crate::audit::table::Table;
use crate::audit::verify::{Origin, Requirements};
use crate::cli::args::ExportArgs;
use crate::cli::progress::Progress;
use crate::environment::Environment;
use crate::error::{Error, StudyError};
use crate::os::output::{say, warn};
use crate::os::{host, shown};
use crate::report::{Document, Report};
use crate::store::artifact::{self, ArtifactError, Draft};
use crate::store::finder::{Content, Finder, Found};
use crate::store::input::{InputError, read_input};
use crate::text::{self, counted, json};
use names::Names;

/// A report that is to be exported.
struct Source {
    path: PathBuf,
    /// The PATH that led to it.
    root: PathBuf,
}

pub fn run(args: &ExportArgs, env: &Environment) -> Result<(), Error> {
    Draft::check_free(&args.out)?;
    let sources = find_sources(&args.paths, env)?;
    let anonymizer = args.anonymize.then(|| survey(&sources, env)).transpose()?;
    let mut draft = Draft::new(&args.out)?;
    let mut names = Names::new(&args.paths, anonymizer.as_ref());
    let mut study = Study::default();
    let mut progress = Progress::new("wrote", env);
    for source in &sources {
        let mut bytes = read_input("report", &source.path, json::MAX_BYTES)?;
        if let Some(anonymizer) = &anonymizer {
            bytes = anonymized(&source.path, &bytes, anonymizer)?;
        }
        // The table is made from the bytes that are exported: a watched run may just have changed.
        let report = parse_report(&source.path, &bytes)?;
        let name = names.choose(&source.path, &source.root, &report);
        draft.add(&name, &bytes)?;
        study.add(&name.to_string_lossy(), report);
        progress.count_file();
    }
    drop(progress);
    let runs = study.runs();
    let mut csv = Vec::new();
    let written = Table::of_runs(&study, &runs).write_csv(&mut csv);
    written.map_err(|error| ArtifactError::Io(args.out.clone(), error.into()))?;
    draft.add("runs.csv".as_ref(), &csv)?;
    let totals = Totals::of(&runs);
    draft.add("summary.txt".as_ref(), summary(&totals, args).as_bytes())?;
    draft.finish()?;

    let reports = counted(sources.len(), "report");
    let runs = counted(totals.runs, "run");
    say(&format!(
        "exported {reports} of {runs} to {}",
        shown(&args.out)
    ));
    if args.anonymize {
        warn(
            "only names that the reports state were replaced; read the commands and labels in runs.csv before you publish",
        );
    }
    Ok(())
}

/// Whatever would fail an audit and cannot be exported is an error. Leaving it out would give an
/// artifact that passes where the original does not.
fn find_sources(paths: &[PathBuf], env: &Environment) -> Result<Vec<Source>, Error> {
    let finder = Finder::new(&[]);
    let mut progress = Progress::new("read", env);
    let mut sources = Vec::new();
    finder.find(paths, |found| {
        sources.extend(source(found, &finder).transpose());
        progress.count_file();
    });
    if sources.is_empty() {
        return Err(StudyError::NoReports(paths.to_vec()).into());
    }
    sources.into_iter().collect()
}

fn source(found: Found, finder: &Finder) -> Result<Option<Source>, Error> {
    let origin = found.origin();
    match found.content {
        Content::Document(Document::Report(..)) => Ok(Some(Source {
            path: found.path.into(),
            root: found.root.into(),
        })),
        Content::Document(Document::Other(_)) if origin == Origin::InFolder => Ok(None),
        Content::Document(Document::Other(cause) | Document::Damaged(cause)) => {
            Err(InputError::of_report(found.path, cause).into())
        }
        Content::Manifest => match artifact::check(found.path, finder).into_iter().next() {
            Some((path, discrepancy)) => {
                Err(StudyError::Altered(path, discrepancy.problem()).into())
            }
            None => Ok(None),
        },
        Content::Excluded => Ok(None),
    }
}

fn survey(sources: &[Source], env: &Environment) -> Result<Anonymizer, Error> {
    let mut survey = Survey::new(host::new_run_id);
    if let Some(home) = env.get("HOME") {
        survey.add_home(&home);
    }
    let mut progress = Progress::new("searched", env);
    for Source { path, .. } in sources {
        let bytes = read_input("report", path, json::MAX_BYTES)?;
        survey.add_report(&parse_tree(path, &bytes)?);
        progress.count_file();
    }
    Ok(survey.finish().map_err(StudyError::CannotAnonymize)?)
}

/// The report with stand-ins, which must get the verdict that the original gets.
fn anonymized(path: &Path, bytes: &[u8], anonymizer: &Anonymizer) -> Result<Vec<u8>, Error> {
    let new = json::pretty(&anonymizer.report(&parse_tree(path, bytes)?)).into_bytes();
    if problem_count(bytes) != problem_count(&new) {
        return Err(StudyError::VerdictWouldChange(path.into()).into());
    }
    Ok(new)
}

fn problem_count(bytes: &[u8]) -> usize {
    let document = Document::read("", bytes);
    let verdict = Requirements::default().judge(document, Origin::InFolder);
    verdict.problems().len()
}

fn parse_tree(path: &Path, bytes: &[u8]) -> Result<Value, InputError> {
    let tree = text::decode(bytes).and_then(|text| json::parse(&text));
    tree.map_err(|cause| InputError::of_report(path, cause))
}

fn parse_report(path: &Path, bytes: &[u8]) -> Result<Report, InputError> {
    let report = Document::read("", bytes).into_report();
    report.map_err(|cause| InputError::of_report(path, cause))
}

fn summary(totals: &Totals, args: &ExportArgs) -> String {
    let version = env!("CARGO_PKG_VERSION");
    let totals = statement::lines(totals).join("\n");
    let manifest = manifest::FILE_NAME;
    let mut text = format!(
        "GPU runs, exported by gpurun {version}\n\n{totals}\n\n\
         reports/ has a report of each launch, and runs.csv a row for each run.\n\
         {manifest} lists every file. To check them and the reports, with no GPU:\n\n    \
         gpurun verify .\n"
    );
    if args.anonymize {
        text += "\nThese reports are anonymized. Hosts, users, home and working folders, commits,\n\
                 GPUs' UUIDs, and jobs' ids, clusters and accounts are random stand-ins: one real\n\
                 value has one stand-in throughout. gpurun's own messages are removed.\n";
    }
    text
}

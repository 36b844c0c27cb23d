//! Reading a study's reports, and finding one run among them.

use std::path::{Path, PathBuf};

use crate::audit::study::{Ending, Entry, Run, Study};
use crate::audit::verify::Origin;
use crate::cli::args::ShowArgs;
use crate::cli::progress::Progress;
use crate::environment::Environment;
use crate::error::{Error, StudyError};
use crate::os::output::warn;
use crate::os::shown;
use crate::report::Document;
use crate::report::write::default_folder;
use crate::store::finder::{Content, Finder};
use crate::store::input::InputError;

/// `paths` or, if there are none, the default folder if it exists.
pub fn places(paths: &[PathBuf], env: &Environment) -> Vec<PathBuf> {
    if !paths.is_empty() {
        return paths.to_vec();
    }
    let folder = Some(default_folder(env));
    folder
        .filter(|folder| folder.exists())
        .into_iter()
        .collect()
}

/// Adds the reports at `paths` to `study`. A file that was named must be one. A damaged report in
/// a folder costs a warning, and not the listing.
pub fn read_into(study: &mut Study, paths: &[PathBuf], env: &Environment) -> Result<(), Error> {
    let mut progress = Progress::new("read", env);
    let mut result = Ok(());
    Finder::new(&[]).find(paths, |found| {
        progress.count_file();
        let origin = found.origin();
        let Content::Document(document) = found.content else {
            return;
        };
        match document {
            Document::Report(report) => {
                let added = study.add(&found.path.to_string_lossy(), *report);
                if let Some(other) = added.conflict() {
                    progress.wipe();
                    let path = shown(found.path);
                    warn(&format!(
                        "{path} is left out: {other} has its run id, and differs"
                    ));
                }
            }
            Document::Damaged(cause) | Document::Other(cause) if origin == Origin::Named => {
                result = Err(InputError::of_report(found.path, cause).into());
            }
            Document::Damaged(cause) => {
                progress.wipe();
                warn(&format!("{} is left out: {cause}", shown(found.path)));
            }
            Document::Other(_) => {}
        }
    });
    result
}

pub struct ToShow {
    pub path: PathBuf,
    /// How its job ended, if the search met the reports of other ranks.
    pub whole_run: Option<String>,
}

impl ToShow {
    fn of(entry: &Entry, study: &Study) -> Self {
        let runs = study.runs();
        let has_entry = |run: &&Run| run.all_reports().any(|other| other.place == entry.place);
        Self {
            path: entry.path.clone().into(),
            whole_run: runs.iter().find(has_entry).and_then(whole_run),
        }
    }
}

/// "exit 1, the worst end of 4 ranks: job/2.json"
fn whole_run(run: &Run) -> Option<String> {
    let ranks = run.all_reports().count();
    let end = run.end_in_words().filter(|_| ranks > 1)?;
    Some(match run.ending() {
        Ending::Finished | Ending::NotStarted => format!("{end}, over {ranks} ranks"),
        Ending::Unknown | Ending::Failed => {
            format!(
                "{end}, the worst end of {ranks} ranks: {}",
                run.worst().path
            )
        }
    })
}

/// The file that `report show` was given, or the one that its run id or its folder leads to.
pub fn report_to_show(args: &ShowArgs, env: &Environment) -> Result<ToShow, Error> {
    let Some(wanted) = &args.report else {
        return latest(&default_folder(env), env);
    };
    let as_id = wanted.to_str().filter(|id| is_hex(id));
    match as_id {
        Some(id) if !wanted.exists() || !args.paths.is_empty() => by_id(id, &args.paths, env),
        _ if !args.paths.is_empty() => Err(StudyError::NotARunId(wanted.clone()).into()),
        _ if wanted.is_dir() => latest(wanted, env),
        _ => Ok(ToShow {
            path: wanted.clone(),
            whole_run: None,
        }),
    }
}

fn is_hex(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn latest(folder: &Path, env: &Environment) -> Result<ToShow, Error> {
    let mut study = Study::default();
    if folder.exists() {
        read_into(&mut study, &[folder.into()], env)?;
    }
    let latest = study.entries().iter().max_by_key(|entry| &entry.time);
    let entry = latest.ok_or_else(|| StudyError::NoReports(vec![folder.into()]))?;
    Ok(ToShow::of(entry, &study))
}

fn by_id(start: &str, paths: &[PathBuf], env: &Environment) -> Result<ToShow, Error> {
    let start = start.to_ascii_lowercase();
    let mut study = Study::default();
    read_into(&mut study, &places(paths, env), env)?;
    let has_id = |entry: &&Entry| (entry.run_id.as_ref()).is_some_and(|id| id.starts_with(&start));
    let matches: Vec<&Entry> = study.entries().iter().filter(has_id).collect();
    let error = match matches[..] {
        [only] => return Ok(ToShow::of(only, &study)),
        [] if paths.is_empty() => StudyError::NoSuchRun(start, vec![default_folder(env)]),
        [] => StudyError::NoSuchRun(start, paths.to_vec()),
        _ => {
            let ids = matches.iter().filter_map(|entry| entry.run_id.clone());
            StudyError::SeveralRuns(start, ids.collect())
        }
    };
    Err(error.into())
}

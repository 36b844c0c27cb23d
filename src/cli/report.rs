//! `gpurun report list|show|diff|export|schema`.

mod diff;
mod export;
mod list;
mod lookup;
pub mod repeat;
pub mod show;
mod statement;

use std::path::Path;

use super::args::ReportAction;
use crate::audit::contradictions;
use crate::environment::Environment;
use crate::error::Error;
use crate::os::output::{print, warn};
use crate::os::shown;
use crate::report::{Report, read_report, schema};
use crate::text::json;

pub fn run(action: &ReportAction, env: &Environment) -> Result<u8, Error> {
    match action {
        ReportAction::List(args) => list::run(args, env)?,
        ReportAction::Show(args) => {
            let lookup::ToShow { path, whole_run } = lookup::report_to_show(args, env)?;
            let report = read(&path)?;
            if args.command {
                repeat::print_line(&report, &path, env)?;
            } else {
                print(show::page(&report, whole_run))?;
            }
        }
        ReportAction::Diff { a, b } => return diff::run(a, b),
        ReportAction::Export(args) => export::run(args, env)?,
        ReportAction::Schema => print(json::pretty(&schema()))?,
    }
    Ok(0)
}

/// Reads a report, with a warning if it contradicts itself.
fn read(path: &Path) -> Result<Report, Error> {
    let report = read_report(path)?;
    if let Some(problem) = contradictions(&report).first() {
        warn(&format!("{} contradicts itself: {problem}", shown(path)));
    }
    Ok(report)
}

//! The flags of `gpurun report`, handed to the part of `audit` that each subcommand needs.

use super::args::{ListRunsArgs, ReportAction};
use crate::audit::filter::Filter;
use crate::audit::list::{self, ListFormat};
use crate::audit::{AuditError, diff, export, lookup, repeat, show};
use crate::environment::Environment;
use crate::error::{CHECK_FAILED, Error};
use crate::os::output::print;
use crate::report::schema;
use crate::text::json;

pub fn run(action: &ReportAction, env: &Environment) -> Result<u8, Error> {
    match action {
        ReportAction::List(args) => list_runs(args, env)?,
        ReportAction::Show(args) => {
            let (path, study) = lookup::find(args.report.as_deref(), &args.paths, env)?;
            if args.command {
                repeat::run(&path, env)?;
            } else {
                show::run(&path, &study)?;
            }
        }
        ReportAction::Diff { a, b } => {
            if diff::run(a, b)? {
                return Ok(CHECK_FAILED);
            }
        }
        ReportAction::Export(args) => export::run(&args.out, &args.paths, args.anonymize, env)?,
        ReportAction::Schema => print(json::pretty(&schema()))?,
    }
    Ok(0)
}

fn list_runs(args: &ListRunsArgs, env: &Environment) -> Result<(), AuditError> {
    let filter = Filter {
        conditions: args.conditions.clone(),
        since: args.since,
    };
    let format = if args.csv {
        ListFormat::Csv
    } else if args.json {
        ListFormat::Json
    } else {
        ListFormat::Text
    };
    list::run(&args.paths, &filter, &args.by, format, env)
}

//! The flags of `gpurun report` and `gpurun verify`, handed to the part of `audit` that each needs.

use std::collections::BTreeSet;

use super::args::{self, ListRunsArgs, ReportAction, VerifyArgs};
use crate::audit::files::paths_or_default;
use crate::audit::list::{self, ListFormat};
use crate::audit::verify::{self, Check, Requirements};
use crate::audit::{AuditError, diff, export, lookup, repeat, requirements, show};
use crate::error::{CHECK_FAILED, Error};
use crate::os::Environment;
use crate::os::output::print;
use crate::policy::load::find_profile_for_audit;
use crate::report::schema;
use crate::text::json;

pub fn report(action: &ReportAction, env: &Environment) -> Result<u8, Error> {
    match action {
        ReportAction::List(args) => list_runs(args, env)?,
        ReportAction::Show(args) => {
            let (path, study) = lookup::find(args.report.as_deref(), &args.paths, env)?;
            if args.command {
                repeat::run(&path, env)?;
            } else if args.requirements {
                requirements::run(&path)?;
            } else {
                show::run(&path, &study)?;
            }
        }
        ReportAction::Diff {
            a,
            b,
            paths,
            verbose,
        } => {
            let [a, b] = lookup::find_two([a, b], paths, env)?;
            if diff::run(&a, &b, *verbose)? {
                return Ok(CHECK_FAILED);
            }
        }
        ReportAction::Export(args) => {
            let paths = paths_or_default(&args.paths, env)?;
            export::run(&args.out, &paths, &args.filter, args.anonymize, env)?;
        }
        ReportAction::Schema => print(json::pretty(&schema()))?,
    }
    Ok(0)
}

fn list_runs(args: &ListRunsArgs, env: &Environment) -> Result<(), AuditError> {
    let format = if args.csv {
        ListFormat::Csv
    } else if args.json {
        ListFormat::Json
    } else if args.commands {
        ListFormat::Commands
    } else {
        ListFormat::Text {
            whole: args.verbose,
        }
    };
    list::run(&args.paths, &args.filter, &args.by, format, env)
}

pub fn verify(args: &VerifyArgs, env: &Environment) -> Result<u8, Error> {
    // GPURUN_PROFILE is not used: what an audit demands must be on its command line.
    let profile = match &args.profile {
        Some(name) => Some(find_profile_for_audit(name, env)?.load()?.0),
        None => None,
    };
    let requirements = Requirements {
        profile,
        allow_simulated: args.allow_simulated,
        checks: required_checks(args)?,
        same: args.same.clone(),
        filter: args.filter.clone(),
    };
    check_profile_has_a_say(&requirements)?;
    let paths = paths_or_default(&args.paths, env)?;
    let summary = verify::inspect(&paths, &args.exclude, &requirements, env);
    if args.json {
        verify::print_for_scripts(&summary, &requirements)?;
    } else {
        verify::print_for_people(&summary, &requirements)?;
    }
    Ok(if summary.passes() { 0 } else { CHECK_FAILED })
}

/// "OK against profile X" must not be printed where X could have failed no run.
fn check_profile_has_a_say(requirements: &Requirements) -> Result<(), Error> {
    let Some(profile) = requirements
        .profile
        .as_ref()
        .filter(|it| it.rules.is_empty())
    else {
        return Ok(());
    };
    let cure = if profile.env.is_empty() && profile.unset_env.is_empty() {
        "leave out -p, or name a profile with rules"
    } else if requirements.checks.contains(&Check::Env) {
        return Ok(());
    } else {
        "add --require env to check its variables"
    };
    let message = format!(
        "{} has no rules, so -p has nothing to check; {cure}",
        profile.wanted()
    );
    Err(args::usage_error(&message).into())
}

fn required_checks(args: &VerifyArgs) -> Result<BTreeSet<Check>, Error> {
    let mut checks: BTreeSet<Check> = args.require.concat().into_iter().collect();
    if args.profile.is_none() {
        if args.require.iter().any(|word| word == &[Check::Env]) {
            let message = "--require env needs -p, to name the profile whose variables the runs must have had";
            return Err(args::usage_error(message).into());
        }
        // `all` means every check that can be made.
        checks.remove(&Check::Env);
    }
    Ok(checks)
}

//! `gpurun verify`: finding the files, having them judged, and printing the result.

mod for_people;
mod for_scripts;

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;

use super::args::{self, VerifyArgs};
use super::progress::Progress;
use crate::audit::inspection::Inspection;
use crate::audit::require::{Check, Demand};
use crate::audit::summary::Summary;
use crate::audit::verify::{Requirements, SkipReason};
use crate::environment::Environment;
use crate::error::{CHECK_FAILED, Error};
use crate::policy::load::find_profile_for_audit;
use crate::report::{Document, Outcome};
use crate::store::artifact;
use crate::store::finder::{Content, Finder, Found};

pub fn run(args: &VerifyArgs, env: &Environment) -> Result<u8, Error> {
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
    };
    let summary = inspect(args, &requirements, env);
    if args.json {
        for_scripts::print(&summary, &requirements)?;
    } else {
        for_people::print(&summary, &requirements)?;
    }
    Ok(if summary.passes() { 0 } else { CHECK_FAILED })
}

fn required_checks(args: &VerifyArgs) -> Result<BTreeSet<Check>, Error> {
    let mut checks = BTreeSet::new();
    for demand in &args.require {
        match demand {
            Demand::One(Check::Env) if args.profile.is_none() => {
                let message = "--require env needs -p, to name the profile whose variables the runs must have had";
                return Err(args::usage_error(message).into());
            }
            Demand::One(check) => checks.extend([check]),
            Demand::All => checks.extend(Check::ALL),
        }
    }
    if args.profile.is_none() {
        checks.remove(&Check::Env);
    }
    Ok(checks)
}

fn inspect(args: &VerifyArgs, requirements: &Requirements, env: &Environment) -> Summary {
    let finder = Finder::new(&args.exclude);
    let mut inspection = Inspection::new(requirements);
    let mut progress = Progress::new("checked", env);
    let mut with_launch = HashSet::new();
    finder.find(&args.paths, |found| {
        if is_launch(&found) && !with_launch.contains(found.root) {
            with_launch.insert(found.root.to_owned());
        }
        add(found, &finder, &mut inspection);
        progress.count_file();
    });
    for folder in args.paths.iter().filter(|path| path.is_dir()) {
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
        Content::Manifest => inspection.add_manifest(&path, artifact::check(found.path, finder)),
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

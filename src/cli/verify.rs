//! The flags of `gpurun verify`, turned into what the auditor requires.

use std::collections::BTreeSet;

use super::args::{self, VerifyArgs};
use crate::audit::verify::{self, Check, Requirements};
use crate::environment::Environment;
use crate::error::{CHECK_FAILED, Error};
use crate::policy::load::find_profile_for_audit;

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
    let summary = verify::inspect(&args.paths, &args.exclude, &requirements, env);
    if args.json {
        verify::print_for_scripts(&summary, &requirements)?;
    } else {
        verify::print_for_people(&summary, &requirements)?;
    }
    Ok(if summary.passes() { 0 } else { CHECK_FAILED })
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

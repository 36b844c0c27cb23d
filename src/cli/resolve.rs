//! From flags as typed to the values that they stand for, which takes reading the files that they name.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::args::{ChoiceArgs, LaunchArgs, SourceArgs};
use crate::environment::{Rank, load_placement, recorded};
use crate::error::Error;
use crate::gpu::Source;
use crate::launch::attach;
use crate::os::files::InputError;
use crate::os::{Environment, host, output};
use crate::policy::load::{
    DEFAULT_PROFILE, FoundProfile, LookupError, Project, find_profile, load_defaults,
    load_host_file, project_profile_hidden_by,
};
use crate::policy::{Defaulted, Policy, REQUEST_KEYS, Request, RequestError, Wait};
use crate::probe::snapshot;
use crate::report::read_report;
use crate::select::{Launch, Like};
use crate::text::{Invalid, shell_word};

const PROFILE_VARIABLE: &str = "GPURUN_PROFILE";

pub fn launch(args: LaunchArgs, env: Environment) -> Result<Launch, Error> {
    args.check_attach()?;
    let is_simulated = args.choice.source.simulate.is_some();
    let (attach, env) = match args.attach {
        Some(pid) => {
            let (attach, env) = attach::find(pid, args.json, &env, is_simulated)?;
            (Some(attach), env)
        }
        None => (None, env),
    };
    let mut flags = args.choice.request();
    if args.detach {
        flags.wait.get_or_insert(Wait::Forever);
        flags.watch.get_or_insert(true);
    }
    // A default must not bring a warning that watching did nothing.
    let can_watch = attach.is_none() && cfg!(target_os = "linux");
    Ok(Launch {
        command: args.command,
        attach,
        detach: args.detach,
        labels: args.label,
        report: args.report,
        no_report: args.no_report,
        dry_run: args.dry_run,
        quiet: args.quiet,
        ..with_choice(&args.choice, flags, can_watch, env)?
    })
}

/// A launch that has no command, and only looks.
pub fn dry_run(args: &ChoiceArgs, env: Environment) -> Result<Launch, Error> {
    with_choice(args, args.request(), true, env)
}

fn with_choice(
    args: &ChoiceArgs,
    flags: Request,
    can_watch: bool,
    env: Environment,
) -> Result<Launch, Error> {
    let found = profile(args.profile.as_deref(), &env)?;
    let (policy, bytes) = found.load()?;
    let is_named = args.profile.is_some() || env.setting(PROFILE_VARIABLE).is_some();
    if found.is_of_project && !is_named {
        check_unnamed(&policy)?;
    }
    if bytes.trim_ascii().is_empty() {
        output::warn(&format!("{} is empty, so any GPU will do", policy.source));
    }
    if let Some(hidden) = project_profile_hidden_by(&policy) {
        output::warn(&format!(
            "the built-in profile {} is used, and not the project's; for that one, write -p {}",
            policy.profile,
            shell_word(hidden.source())
        ));
    }
    let mut policy = policy.with_flags(flags.clone(), args.model.clone())?;
    let host = load_host_file(&env, args.source.simulate.is_some())?;
    let layers = [&load_defaults(&env)?, &host.defaults];
    let defaulted = policy.request.take_defaults(&layers, can_watch);
    log_origins(&policy, &flags, &defaulted);
    let like = args.like.as_deref().map(earlier_run).transpose()?;
    let per_rank = policy.request.per_rank();
    let rank = match Rank::detect(&env) {
        Err(why) if per_rank => return Err(RequestError::NoRank(why).into()),
        rank => rank.ok(),
    };
    let placement = load_placement(&env, &host);
    let is_from_outside = |rank: &Rank| {
        placement
            .as_ref()
            .is_some_and(|it| rank.is_from_outside(&it.job))
    };
    Ok(Launch {
        run_id: host::new_run_id(),
        dry_run: true,
        source: source(&args.source)?,
        user: host::user_or_uid(),
        // A user who asks for a GPU per rank means the rank that there is.
        rank: rank.filter(|rank| per_rank || !is_from_outside(rank)),
        env,
        policy,
        defaulted,
        has_project_profile: found.is_of_project,
        host,
        like,
        placement,
        ..Launch::default()
    })
}

/// For `-v`: where each key of the request came from.
fn log_origins(policy: &Policy, flags: &Request, defaulted: &[Defaulted]) {
    tracing::info!(target: "gpurun::policy", "profile {} is {}", policy.profile, policy.source);
    let keys = REQUEST_KEYS.iter();
    for key in keys.filter(|key| (key.is_set)(&policy.request)) {
        let origin = match defaulted.iter().find(|default| default.key == key.name) {
            Some(default) => &default.source,
            None if (key.is_set)(flags) => "the command line",
            None => "the profile",
        };
        tracing::info!(target: "gpurun::policy", "{}, from {origin}", policy.request.line(key.name));
    }
}

/// Cloning a project and starting gpurun in it must neither run its code nor take a busy GPU.
fn check_unnamed(policy: &Policy) -> Result<(), LookupError> {
    let request = &policy.request;
    let mut variables = policy.env.keys().chain(&policy.unset_env);
    let setting = if request.allow_busy == Some(true) {
        "allow_busy"
    } else if request.ignore_processes.iter().flatten().next().is_some() {
        "ignore_processes"
    } else if let Some(name) = variables.find(|name| !recorded::affects_numerics(name)) {
        name
    } else {
        return Ok(());
    };
    Err(LookupError::Unnamed {
        setting: setting.into(),
        path: shell_word(&policy.source),
    })
}

pub fn profile(given: Option<&OsStr>, env: &Environment) -> Result<FoundProfile, Error> {
    let name = given.or(env.setting(PROFILE_VARIABLE));
    let name = name.unwrap_or(DEFAULT_PROFILE.as_ref());
    Ok(find_profile(name, env, project_folder)?)
}

/// Warns of each nearer one that does not count.
pub fn project_folder() -> Option<PathBuf> {
    let project = Project::find();
    for ignored in &project.ignored {
        output::warn(&ignored.to_string());
    }
    project.folder
}

pub fn source(args: &SourceArgs) -> Result<Source, InputError> {
    Ok(Source {
        snapshot: args.simulate.as_deref().map(snapshot::load).transpose()?,
        timeout: args.probe_timeout,
    })
}

fn earlier_run(path: &Path) -> Result<Like, InputError> {
    let report = read_report(path)?;
    if report.gpus.is_empty() {
        let outcome = report.outcome;
        return Err(InputError {
            what: "the hardware from report",
            path: path.into(),
            cause: Invalid(format!(
                "it names no GPU to be like (its outcome is {outcome})"
            )),
        });
    }
    Ok(Like {
        driver: report.driver(),
        run_id: Some(report.run_id).filter(|id| !id.is_empty()),
        gpus: report.gpus,
    })
}

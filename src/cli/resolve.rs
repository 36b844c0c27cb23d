//! From flags as typed to the values that they stand for, which takes reading the files that they name.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::args::{ChoiceArgs, LaunchArgs, SourceArgs};
use crate::acquire::{Invocation, labels};
use crate::environment::Environment;
use crate::error::Error;
use crate::launch::{Attach, Launch};
use crate::os::{host, output};
use crate::probe::{Source, snapshot};
use crate::select::{Context, Like};
use crate::store::input::{InputError, read_report};
use crate::store::profiles::{self, Entry};
use crate::store::project::Project;
use crate::store::report_file::Destination;
use crate::store::{host_file, job};
use crate::text::Invalid;

pub fn launch(args: LaunchArgs, env: Environment) -> Result<Launch, Error> {
    args.check_attach()?;
    let (attach, env) = match args.attach {
        Some(pid) => {
            let (attach, env) =
                Attach::new(pid, args.json, &env, args.choice.source.simulate.is_some())?;
            (Some(attach), env)
        }
        None => (None, env),
    };
    let attach_to = attach.as_ref().map(|attach| attach.process.clone());
    let program = args
        .command
        .first()
        .and_then(|program| Path::new(program).file_name());
    let invocation = Invocation {
        program: match &attach_to {
            Some(process) => process.name(),
            None => program.unwrap_or_default().to_string_lossy().into(),
        },
        attach_to,
        labels: labels::for_claim(&args.label),
        dry_run: args.dry_run,
        quiet: args.quiet,
        ..invocation(&args.choice, env)?
    };
    let destination = if args.no_report || args.dry_run {
        None
    } else {
        let Context { env, rank, .. } = &invocation.context;
        Some(Destination::new(
            args.report.as_deref(),
            env,
            rank.as_ref(),
        )?)
    };
    let context = &invocation.context;
    let copy_folder = (context.any_job())
        .filter(|_| destination.is_some() && args.report.is_none())
        .and_then(|job| job.scratch_folder(&context.env));
    Ok(Launch {
        copy_folder,
        invocation,
        command: args.command,
        attach,
        labels: args.label,
        destination,
    })
}

/// An invocation that has no command, and only looks.
pub fn invocation(args: &ChoiceArgs, env: Environment) -> Result<Invocation, Error> {
    let (policy, bytes) = profile(args.profile.as_deref(), &env)?.load()?;
    if bytes.trim_ascii().is_empty() {
        output::warn(&format!("{} is empty, so any GPU will do", policy.source));
    }
    let policy = policy.with_flags(args.request(), args.model.clone())?;
    tracing::info!(target: "gpurun::policy", "profile {} is {}", policy.profile, policy.source);
    let like = args.like.as_deref().map(earlier_run).transpose()?;
    let context = Context {
        host: host_file::load(&env, args.source.simulate.is_some())?,
        user: host::user_or_uid(),
        ..Context::new(env, policy, like)?
    };
    let placement = job::placement(&context.env, &context.host);
    Ok(Invocation {
        source: source(&args.source)?,
        context: context.placed(placement),
        run_id: host::new_run_id(),
        program: String::new(),
        attach_to: None,
        labels: Default::default(),
        dry_run: true,
        quiet: false,
    })
}

pub fn profile(given: Option<&OsStr>, env: &Environment) -> Result<Entry, Error> {
    let name = given.or(env.setting("GPURUN_PROFILE"));
    let name = name.unwrap_or(profiles::DEFAULT.as_ref());
    Ok(profiles::find(name, env, project_folder)?)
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
    let (report, _) = read_report(path)?;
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

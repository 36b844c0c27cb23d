//! The command line: resolving what was typed, and what each subcommand prints.

mod args;
mod list;
mod logging;
mod profile;
mod report;
mod verify;

use std::ffi::OsStr;
use std::path::Path;

use clap::CommandFactory;

use crate::acquire::Situation;
use crate::environment::Environment;
use crate::error::Error;
use crate::launch::{self, Launch};
use crate::os::output::{self, print, say};
use crate::probe::{Source, snapshot};
use crate::select::Like;
use crate::store::input::{InputError, read_report};
use crate::store::profiles::{self, Entry};
use crate::store::report_file::Destination;
use crate::text::Invalid;
use args::{Action, ChoiceArgs, Cli, LaunchArgs, SourceArgs};

/// Returns the exit code, unless this process has become the command.
pub fn main() -> u8 {
    output::occupy_closed_descriptors();
    run(std::env::vars_os().collect()).unwrap_or_else(|error| {
        say(&error.to_string());
        error.exit_code()
    })
}

fn run(env: Environment) -> Result<u8, Error> {
    let cli = match Cli::parse_words(std::env::args_os().collect()) {
        Err(help) if !help.use_stderr() => {
            let text = help.render();
            print(if output::stdout_takes_colour(&env) {
                text.ansi().to_string()
            } else {
                text.to_string()
            })?;
            return Ok(0);
        }
        parsed => parsed?,
    };
    logging::start(cli.launch.verbose, &env);
    match cli.subcommand {
        None => launch::run(&resolve_launch(cli.launch, env)?)?,
        Some(Action::List(args)) => list::run(&resolve_choice(&args.choice, env)?, args.json)?,
        Some(Action::Verify(args)) => return verify::run(&args, &env),
        Some(Action::Report(action)) => return report::run(&action),
        Some(Action::Profile(action)) => profile::run(&action, &env)?,
        Some(Action::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "gpurun", &mut script);
            print(script)?;
        }
    }
    Ok(0)
}

fn resolve_launch(args: LaunchArgs, env: Environment) -> Result<Launch, Error> {
    let program = args
        .command
        .first()
        .and_then(|program| Path::new(program).file_name())
        .unwrap_or_default();
    let situation = Situation {
        program: program.to_string_lossy().into(),
        dry_run: args.dry_run,
        quiet: args.quiet,
        ..resolve_choice(&args.choice, env)?
    };
    let destination = (!args.no_report && !args.dry_run)
        .then(|| {
            Destination::new(
                args.report.as_deref(),
                &situation.env,
                situation.rank.as_ref(),
            )
        })
        .transpose()?;
    Ok(Launch {
        situation,
        command: args.command,
        labels: args.label,
        destination,
    })
}

fn resolve_choice(args: &ChoiceArgs, env: Environment) -> Result<Situation, Error> {
    let (policy, bytes) = find_profile(args.profile.as_deref(), &env)?.load()?;
    if bytes.trim_ascii().is_empty() {
        output::warn(&format!("{} is empty, so any GPU will do", policy.source));
    }
    let policy = policy.with_flags(args.request(), args.model.clone())?;
    tracing::info!(target: "gpurun::policy", "profile {} is {}", policy.profile, policy.source);
    let like = args.like.as_deref().map(read_earlier_run).transpose()?;
    Ok(Situation::new(
        env,
        policy,
        resolve_source(&args.source)?,
        like,
    )?)
}

fn find_profile(given: Option<&OsStr>, env: &Environment) -> Result<Entry, Error> {
    Ok(profiles::find(
        given
            .or(env.setting("GPURUN_PROFILE"))
            .unwrap_or("default".as_ref()),
        env,
    )?)
}

fn resolve_source(args: &SourceArgs) -> Result<Source, InputError> {
    match &args.simulate {
        Some(machine) => snapshot::load(machine).map(Source::Snapshot),
        None => Ok(Source::Machine {
            timeout: args.probe_timeout,
        }),
    }
}

fn read_earlier_run(path: &Path) -> Result<Like, InputError> {
    let (report, _) = read_report(path)?;
    if report.gpus.is_empty() {
        let cause = Invalid(format!(
            "it names no GPU to be like (its outcome is {})",
            report.outcome
        ));
        return Err(InputError {
            what: "the hardware from report",
            path: path.into(),
            cause,
        });
    }
    Ok(Like {
        driver: report.driver(),
        run_id: Some(report.run_id).filter(|id| !id.is_empty()),
        gpus: report.gpus,
    })
}

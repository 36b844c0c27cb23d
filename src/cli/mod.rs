//! The command line: resolving what was typed, and what each subcommand prints.

pub(crate) mod args;
mod audit;
mod completions;
mod logging;
mod profile;
mod resolve;

use std::ffi::OsString;

use crate::error::Error;
use crate::os::output::{self, print, say};
use crate::os::{Environment, cancellation, last_words};
use crate::probe::cuda;
use crate::select::Audience;
use crate::select::Launch;
use crate::{launch, list};
use args::{Action, Cli};

/// Returns the exit code, unless this process has become the command.
pub fn main() -> u8 {
    output::occupy_closed_descriptors();
    let words: Vec<OsString> = std::env::args_os().collect();
    if matches!(&words[..], [_, only] if only == cuda::HELPER_FLAG) {
        cuda::run_helper();
        return 0;
    }
    let is_for_eval = args::is_for_eval(&words);
    if is_for_eval {
        last_words::print_exit_line_if_killed();
    }
    run(words, std::env::vars_os().collect()).unwrap_or_else(|error| {
        match &error {
            Error::Refused(refusal) => say(&refusal.describe(Audience::Terminal(list::LOOKUP))),
            other => say(&other.to_string()),
        }
        cancellation::end_if_cancelled();
        if is_for_eval {
            let _ = print(format!("(exit {})\n", error.exit_code()));
        }
        error.exit_code()
    })
}

fn run(words: Vec<OsString>, env: Environment) -> Result<u8, Error> {
    let cli = match Cli::parse_words(words) {
        // clap returns the help and the version as errors.
        Err(help) if !help.use_stderr() => return print_help(&help, &env),
        parsed => parsed?,
    };
    logging::start(cli.launch.verbose, &env);
    match cli.subcommand {
        None => launch::run(resolve::launch(cli.launch, env)?)?,
        Some(Action::List(args)) if args.pids => {
            let is_simulated = args.choice.source.simulate.is_some();
            list::pids::run(&args.labels, &env, is_simulated)?;
        }
        Some(Action::List(args)) => {
            let launch = Launch {
                quiet: cli.launch.quiet,
                ..resolve::dry_run(&args.choice, env)?
            };
            list::run(&launch, args.json, args.width, cli.launch.verbose)?;
        }
        Some(Action::Verify(args)) => return audit::verify(&args, &env),
        Some(Action::Report(action)) => return audit::report(&action, &env),
        Some(Action::Profile(action)) => profile::run(&action, &env)?,
        Some(Action::Completions { shell }) => print(completions::script(shell))?,
    }
    Ok(0)
}

fn print_help(help: &clap::Error, env: &Environment) -> Result<u8, Error> {
    let text = help.render();
    if output::stdout_takes_colour(env) {
        print(text.ansi().to_string())?;
    } else {
        print(text.to_string())?;
    }
    Ok(0)
}

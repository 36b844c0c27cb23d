//! The command line as typed. Nothing here consults the system.
//!
//! The first paragraph of a flag's comment is its line in `--help`, and the whole comment is its
//! entry in the man page. The flags that are also profile keys are declared in `policy::Request`.

mod advice;
mod audit;
mod brief;
#[cfg(test)]
mod manual;

pub use audit::{ListRunsArgs, ReportAction, VerifyArgs};

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::error::ErrorKind;
use clap::{ArgAction, Args, Command, CommandFactory, Parser, Subcommand, ValueHint};

use crate::list::pids::parse_label_filter;
use crate::policy::{COMMAND_GETS, NamePattern, Request, WHICH_GPUS, parse_duration};
use crate::text::Invalid;

const EXAMPLES: &str = "\
Examples:
  gpurun -p a6000 -- python train.py       one free A6000, verified and recorded
  gpurun -n 4 --wait -- ./sweep.sh         queue for four GPUs
  gpurun --detach -- python train.py       queue and run without the terminal
  gpurun --memory 10GiB -- python eval.py  share a GPU with whatever else fits
  eval \"$(gpurun --attach $$)\"             keep one until this shell exits
  gpurun --simulate lab -- env             try it on a made-up machine

The exit status is the command's, or:
  121  busy; retry later                   125  bad usage or input
  122  nothing here meets the request      126  the command is not executable
  123  the driver or a GPU is broken       127  the command was not found

See also: man gpurun, man gpurun-profile.";

/// Pick and verify a GPU, write an audit report, and become the command: env(1) for GPUs, with a record.
#[derive(Parser)]
#[command(
    name = "gpurun",
    version,
    override_usage = "gpurun [OPTIONS] [--] COMMAND [ARG]...\n       gpurun [OPTIONS] --attach PID\n       gpurun SUBCOMMAND ...",
    subcommand_help_heading = "Subcommands",
    after_help = EXAMPLES,
    max_term_width = 110,
    args_conflicts_with_subcommands = true,
    args_override_self = true,
    disable_help_subcommand = true,
    disable_help_flag = true,
    with_rare_flags_last()
)]
pub struct Cli {
    #[command(subcommand)]
    pub subcommand: Option<Action>,
    #[command(flatten)]
    pub launch: LaunchArgs,
    // clap's own `--help` would print whole comments, which are the man page's.
    /// Print help; -h keeps it to one screen
    #[arg(short, long, global = true, action = ArgAction::HelpShort, help_heading = None, display_order = 998)]
    help: (),
}

// A launch need not pay for building the subcommands' flags.
#[derive(Subcommand)]
#[command(defer = true)]
pub enum Action {
    /// Show each GPU, who holds it, and whether a launch with these options could take it
    List(Box<ListArgs>),
    /// Check reports against themselves, their policy and a profile; needs no GPU
    Verify(VerifyArgs),
    /// List, show, compare or export reports, or print their schema
    #[command(subcommand)]
    Report(ReportAction),
    /// List, show or start profiles
    #[command(subcommand)]
    Profile(ProfileAction),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct LaunchArgs {
    #[command(flatten)]
    pub choice: ChoiceArgs,
    /// In place of COMMAND: claim for a running process, and print its variables for eval
    ///
    /// The claim lasts as long as PID, which must be your own. A failure prints (exit N), so that
    /// eval fails too. A second attach to PID replaces the first.
    #[arg(long, value_name = "PID", help_heading = "A running process")]
    pub attach: Option<u32>,
    /// With --attach: print the variables as one JSON object, with null for unset
    #[arg(long, help_heading = "A running process")]
    pub json: bool,
    /// Go on without the terminal, with the output in RUN_ID.log; implies --wait and --watch
    ///
    /// gpurun prints the run id and returns, once the command has started or the launch has its
    /// place in the queue. The log is beside the report, and only you can read it.
    #[arg(long, conflicts_with = "attach", help_heading = COMMAND_GETS)]
    pub detach: bool,
    /// A file or folder for the report [default: $GPURUN_REPORT_DIR, else ./gpurun-reports/]
    ///
    /// PATH is a folder if it is one or ends in /. A launch keeps an earlier file as NAME.1.json,
    /// a refusal writes beside it, and ranks write NAME.rankN.json.
    #[arg(long, value_name = "PATH", help_heading = "Report")]
    pub report: Option<PathBuf>,
    /// Write no report
    #[arg(long, conflicts_with = "report", help_heading = "Report")]
    pub no_report: bool,
    /// Add a label to the report; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_label, help_heading = "Report")]
    pub label: Vec<(String, String)>,
    /// Print the report, and claim, write and run nothing
    #[arg(long, help_heading = "Report")]
    pub dry_run: bool,
    /// Print only warnings and errors
    #[arg(short, long, global = true, help_heading = "General")]
    pub quiet: bool,
    /// Print gpurun's reasoning
    #[arg(short, long, global = true, help_heading = "General")]
    pub verbose: bool,
    /// The command; everything from here on is its own
    #[arg(trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments, help_heading = None)]
    pub command: Vec<OsString>,
}

impl LaunchArgs {
    /// Refuses what makes no sense with `--attach`, or without it.
    pub fn check_attach(&self) -> Result<(), clap::Error> {
        let conflict = match self.attach {
            None if self.json => "--json goes with --attach, or with a subcommand such as list",
            None => return Ok(()),
            Some(_) if !self.command.is_empty() => {
                "--attach takes the place of a command; give one of them"
            }
            Some(_) if self.dry_run => {
                "--dry-run and --attach conflict: a report is not for eval; drop --attach to see the choice"
            }
            Some(_) if self.choice.request.watch == Some(true) => {
                "--watch and --attach conflict: gpurun can watch only a command that it starts"
            }
            Some(_) if self.choice.request.clean_up == Some(true) => {
                "--clean-up and --attach conflict: gpurun can clean up only after a command that it starts"
            }
            Some(_) => return Ok(()),
        };
        Err(usage_error(conflict))
    }
}

/// The options that bear on which GPUs are chosen.
#[derive(Args)]
pub struct ChoiceArgs {
    /// The hardware profile: a name, or a path [default: $GPURUN_PROFILE, else "default"]
    ///
    /// It is a path if it has a / or ends in .toml. See gpurun-profile(5).
    #[arg(short, long, help_heading = WHICH_GPUS)]
    pub profile: Option<OsString>,
    /// Require this model, by its whole name, on top of the profile; * is the only wildcard
    #[arg(long, value_name = "NAME", help_heading = WHICH_GPUS)]
    pub model: Vec<NamePattern>,
    /// Take hardware like that of an earlier run
    ///
    /// It requires that run's architecture, prefers its model and its card, and warns of any
    /// difference.
    #[arg(long, value_name = "REPORT", help_heading = WHICH_GPUS)]
    pub like: Option<PathBuf>,
    #[command(flatten)]
    request: Request,
    #[command(flatten)]
    pub source: SourceArgs,
}

impl ChoiceArgs {
    /// The request that the flags make, before a profile's keys are laid under it.
    pub fn request(&self) -> Request {
        self.request.clone()
    }
}

/// The options that say where the list of GPUs comes from.
#[derive(Args)]
pub struct SourceArgs {
    /// Use made-up GPUs: lab, amd, or a file that `gpurun list --json` wrote
    #[arg(long, value_name = "NAME|FILE", help_heading = "General")]
    pub simulate: Option<PathBuf>,
    /// How long the driver gets to answer
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = parse_timeout, help_heading = "General")]
    pub probe_timeout: Duration,
}

#[derive(Args)]
#[command(args_override_self = true, with_rare_flags_last())]
pub struct ListArgs {
    /// Print a snapshot for scripts, and for --simulate
    #[arg(long)]
    pub json: bool,
    /// Fit this many columns [default: the terminal's; in a pipe, or with -v, nothing is cut]
    #[arg(long, value_name = "COLUMNS", conflicts_with = "json")]
    pub width: Option<u16>,
    /// Print only pids, for kill: those of your own waiters, and then of your jobs
    ///
    /// It leaves out processes that were attached, and the job that it runs in.
    #[arg(long, conflicts_with_all = ["json", "width"])]
    pub pids: bool,
    /// With --pids: only the launches that have this label; may be repeated
    #[arg(long = "where", value_name = "labels.KEY=VALUE", value_parser = parse_label_filter, requires = "pids")]
    pub labels: Vec<(String, String)>,
    #[command(flatten)]
    pub choice: ChoiceArgs,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum ProfileAction {
    /// List the profiles that a name can find
    List {
        /// For completion scripts: only the names, one a line
        #[arg(long, hide = true)]
        names: bool,
        /// For completion scripts: only the names that `verify` finds
        #[arg(long, hide = true, requires = "names")]
        no_project: bool,
    },
    /// Check a profile and print it [default: $GPURUN_PROFILE, else "default"]
    Show { profile: Option<OsString> },
    /// Print a commented profile for this machine's GPUs
    Init(SourceArgs),
}

impl Cli {
    /// Parses the program's arguments, of which the first is its own name.
    pub fn parse_words(mut words: Vec<OsString>) -> Result<Self, clap::Error> {
        let cli = Self::parse_in_order(&words)?;
        let command = &cli.launch.command;
        let Some(program) = command.first() else {
            if cli.subcommand.is_some() || cli.launch.dry_run || cli.launch.attach.is_some() {
                return Ok(cli);
            }
            let message = "no command to run; try gpurun -- python train.py, or gpurun list";
            return Err(usage_error(message));
        };
        let program_at = words.len() - command.len();
        let is_subcommand = program.to_str().is_some_and(Action::has_subcommand);
        if !is_subcommand || words[program_at - 1] == "--" {
            return Ok(cli);
        }
        // In `gpurun -p a100 list`, clap took the subcommand for a command because options came
        // first. Move it to the front, with its action if it has one, and parse again.
        let has_action = (program == "profile" || program == "report") && command.len() > 1;
        let moved = if has_action { 2 } else { 1 };
        words[1..program_at + moved].rotate_right(moved);
        Self::parse_in_order(&words)
    }

    fn parse_in_order(words: &[OsString]) -> Result<Self, clap::Error> {
        Self::try_parse_from(words)
            .map_err(|error| advice::with_better_advice(error, words))
            .map_err(|error| brief::shorten_help(error, words))
    }
}

/// `#[command(with_rare_flags_last())]` calls the method of that name.
trait HelpOrder {
    fn with_rare_flags_last(self) -> Self;
}

impl HelpOrder for Command {
    /// Headings come in the order of their first flags, and `mut_arg` moves a flag to the end.
    fn with_rare_flags_last(self) -> Self {
        let rare = [
            "combined_memory",
            "workers",
            "headroom",
            "first_gpu_headroom",
        ];
        (rare.into_iter()).fold(self, |command, name| command.mut_arg(name, |flag| flag))
    }
}

/// Whether a shell will `eval` the output. This must be known even of words that do not parse.
pub fn is_for_eval(words: &[OsString]) -> bool {
    let has = |flag: &str| {
        let options = words.iter().take_while(|word| *word != "--");
        let mut names = options.filter_map(|word| word.to_str()?.split('=').next());
        names.any(|name| name == flag)
    };
    // In `gpurun debugger --attach 7` the flag is the command's.
    has("--attach")
        && !has("--json")
        && Cli::try_parse_from(words).map_or(true, |cli| cli.launch.attach.is_some())
}

/// For something missing that clap cannot know of.
pub fn usage_error(message: &str) -> clap::Error {
    Cli::command().error(ErrorKind::MissingRequiredArgument, message)
}

fn parse_label(text: &str) -> Result<(String, String), Invalid> {
    match text.split_once('=') {
        Some((key, value)) if !key.trim().is_empty() => Ok((key.trim().into(), value.into())),
        _ => Err(Invalid("write it as KEY=VALUE".into())),
    }
}

fn parse_timeout(text: &str) -> Result<Duration, Invalid> {
    let timeout = parse_duration(text)?;
    if timeout.is_zero() {
        Err(Invalid("no driver answers in no time".into()))
    } else {
        Ok(timeout)
    }
}

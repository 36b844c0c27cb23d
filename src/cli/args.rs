//! The command line as typed. Nothing here consults the system.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::error::ErrorKind;
use clap::{Args, CommandFactory, Parser, Subcommand, ValueHint};

use crate::gpu::{DeviceId, Size};
use crate::policy::{
    Count, NamePattern, ProgramPattern, Request, VisibleAs, Wait, parse_duration, parse_workers,
};
use crate::text::{Invalid, nearest};

const EXAMPLES: &str = "\
Examples:
  gpurun -p a6000 -- python train.py       one free A6000, verified and recorded
  gpurun -n 4 --wait -- ./sweep.sh         queue for four GPUs
  gpurun --memory 10GiB -- python eval.py  share a GPU with whatever else fits
  gpurun --simulate lab -- env             try it on a made-up machine

Exit status: the command's, or 121 busy (retry later), 122 nothing here can do, 123 driver broken,
125 bad usage or input, 126 not executable, 127 not found. See also: man gpurun, man gpurun-profile.";

const WHICH: &str = "Which GPUs";
const HOW_MUCH: &str = "How much";
const GETS: &str = "What the command gets";

trait OptionalValue {
    /// The value needs its equals sign, or `--wait python` would take the command for one.
    fn true_if_bare(self) -> Self;
}

impl OptionalValue for clap::Arg {
    fn true_if_bare(self) -> Self {
        self.num_args(0..=1)
            .require_equals(true)
            .default_missing_value("true")
    }
}

/// Pick and verify a GPU, write an audit report, and become the command: env(1) for GPUs, with a record.
#[derive(Parser)]
#[command(
    name = "gpurun",
    version,
    override_usage = "gpurun [OPTIONS] [--] COMMAND [ARG]...\n       gpurun SUBCOMMAND ...",
    subcommand_help_heading = "Subcommands",
    after_help = EXAMPLES,
    max_term_width = 110,
    args_conflicts_with_subcommands = true,
    args_override_self = true,
    disable_help_subcommand = true
)]
pub struct Cli {
    #[command(subcommand)]
    pub subcommand: Option<Action>,
    #[command(flatten)]
    pub launch: LaunchArgs,
}

#[derive(Subcommand)]
pub enum Action {
    /// Show each GPU, who holds it, and whether a launch with these options could take it
    List(Box<ListArgs>),
    /// Check reports against themselves, their policy and a profile; needs no GPU
    Verify(VerifyArgs),
    /// Show or compare reports, or print their schema
    #[command(subcommand)]
    Report(ReportAction),
    /// List, show or start profiles
    #[command(subcommand)]
    Profile(ProfileAction),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

const SUBCOMMANDS: [&str; 5] = ["list", "verify", "report", "profile", "completions"];

#[derive(Args)]
pub struct LaunchArgs {
    #[command(flatten)]
    pub choice: ChoiceArgs,
    /// A file or folder for the report [default: $GPURUN_REPORT_DIR, else ./gpurun-reports/]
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
    #[arg(short, long, help_heading = "General")]
    pub quiet: bool,
    /// Explain the choice
    #[arg(short, long, help_heading = "General")]
    pub verbose: bool,
    /// The command; everything from here on is its own
    #[arg(trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments, help_heading = None)]
    pub command: Vec<OsString>,
}

/// The options that bear on which GPUs are chosen.
#[derive(Args)]
pub struct ChoiceArgs {
    /// The hardware profile: a name, or a path [default: $GPURUN_PROFILE, else "default"]
    #[arg(short, long, help_heading = WHICH)]
    pub profile: Option<OsString>,
    /// Require this whole name as well; * is the only wildcard
    #[arg(long, value_name = "NAME", help_heading = WHICH)]
    pub model: Vec<NamePattern>,
    /// Exactly these, in this order: driver index, UUID or its prefix, or PCI address
    #[arg(short, long, value_name = "ID,...", value_delimiter = ',', help_heading = WHICH)]
    device: Option<Vec<DeviceId>>,
    /// Hardware like that of an earlier run
    #[arg(long, value_name = "REPORT", help_heading = WHICH)]
    pub like: Option<PathBuf>,

    /// N, MIN-MAX (as many as are free) or all [default: 1, and in a scheduler job all]
    #[arg(short = 'n', long, value_name = "COUNT", help_heading = HOW_MUCH)]
    gpus: Option<Count>,
    /// Need SIZE on each GPU (such as 10GiB), and share it with whatever else fits
    #[arg(long, value_name = "SIZE", help_heading = HOW_MUCH)]
    memory: Option<Size>,
    /// The fewest unclaimed GPUs whose free memory adds up to SIZE; 0 takes them all
    #[arg(long, value_name = "SIZE", help_heading = HOW_MUCH)]
    combined_memory: Option<Size>,
    /// Take the most free memory, whatever runs or is claimed there
    #[arg(long, help_heading = HOW_MUCH, value_name = "BOOL", value_parser = parse_bool, true_if_bare())]
    allow_busy: Option<bool>,
    /// These programs do not make a GPU busy; * is the only wildcard
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', help_heading = HOW_MUCH)]
    ignore_processes: Option<Vec<ProgramPattern>>,
    /// Queue until GPUs are free; --wait=30m sets a limit
    #[arg(long, help_heading = HOW_MUCH, value_name = "TIME", true_if_bare())]
    wait: Option<Wait>,
    /// One GPU for each rank of srun, mpirun or torchrun
    #[arg(long, help_heading = HOW_MUCH, value_name = "BOOL", value_parser = parse_bool, true_if_bare())]
    per_rank: Option<bool>,
    /// With no GPU hardware, or none granted, run on mps or cpu
    #[arg(long, help_heading = HOW_MUCH, value_name = "BOOL", value_parser = parse_bool, true_if_bare())]
    fallback: Option<bool>,

    /// How the masks name the GPUs: auto, index, uuid, or keep them as they are [default: auto]
    #[arg(long, value_name = "HOW", help_heading = GETS)]
    visible_as: Option<VisibleAs>,
    /// Start it only if the CUDA driver shows exactly the chosen GPUs
    #[arg(long, help_heading = GETS, value_name = "BOOL", value_parser = parse_bool, true_if_bare())]
    check_cuda: Option<bool>,
    /// Pin it to the CPUs nearest its GPUs
    #[arg(long, help_heading = GETS, value_name = "BOOL", value_parser = parse_bool, true_if_bare())]
    bind_cpus: Option<bool>,
    /// The length of GPURUN_DEVICES [default: one entry a GPU]
    #[arg(long, value_name = "N", value_parser = parse_workers, help_heading = GETS)]
    workers: Option<usize>,
    /// Kept back from GPURUN_MAX_MEMORY on each GPU [default: 2GiB]
    #[arg(long, value_name = "SIZE", help_heading = GETS)]
    headroom: Option<Size>,
    /// Kept back on the first GPU as well [default: 3GiB]
    #[arg(long, value_name = "SIZE", help_heading = GETS)]
    first_gpu_headroom: Option<Size>,

    #[command(flatten)]
    pub source: SourceArgs,
}

impl ChoiceArgs {
    pub fn request(&self) -> Request {
        Request {
            gpus: self.gpus,
            device: self.device.clone(),
            memory: self.memory,
            combined_memory: self.combined_memory,
            allow_busy: self.allow_busy,
            wait: self.wait,
            per_rank: self.per_rank,
            bind_cpus: self.bind_cpus,
            visible_as: self.visible_as,
            fallback: self.fallback,
            ignore_processes: self.ignore_processes.clone(),
            check_cuda: self.check_cuda,
            workers: self.workers,
            headroom: self.headroom,
            first_gpu_headroom: self.first_gpu_headroom,
        }
    }
}

#[derive(Args)]
pub struct SourceArgs {
    /// Made-up GPUs: lab, amd, or a file that `gpurun list --json` wrote
    #[arg(long, value_name = "NAME|FILE", help_heading = "General")]
    pub simulate: Option<PathBuf>,
    /// How long the driver gets to answer
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = parse_timeout, help_heading = "General")]
    pub probe_timeout: Duration,
}

#[derive(Args)]
#[command(args_override_self = true)]
pub struct ListArgs {
    /// Print a snapshot for scripts, and for --simulate
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub choice: ChoiceArgs,
}

#[derive(Args)]
pub struct VerifyArgs {
    /// Every run must also meet this profile's rules
    #[arg(short, long)]
    pub profile: Option<OsString>,
    /// These must not vary: fields of gpus[] (such as name), driver_version or cuda_version
    #[arg(long, value_name = "FIELD,...", value_delimiter = ',', value_parser = parse_field)]
    pub same: Vec<String>,
    /// Let runs on simulated GPUs pass
    #[arg(long)]
    pub allow_simulated: bool,
    /// Print the result for scripts
    #[arg(long)]
    pub json: bool,
    /// Reports, or folders to search for them
    #[arg(required = true, value_name = "PATH")]
    pub paths: Vec<PathBuf>,
}

#[derive(Subcommand)]
pub enum ReportAction {
    /// Show one report for a person to read
    Show { report: PathBuf },
    /// Show what differs between two runs; exit 1 if it could change results
    Diff { a: PathBuf, b: PathBuf },
    /// Print the JSON Schema of a report
    Schema,
}

#[derive(Subcommand)]
pub enum ProfileAction {
    /// List the profiles that a name can find
    List,
    /// Check a profile and print it [default: $GPURUN_PROFILE, else "default"]
    Show { profile: Option<OsString> },
    /// Print a commented profile for this machine's GPUs
    Init(SourceArgs),
}

impl Cli {
    pub fn parse_words(mut words: Vec<OsString>) -> Result<Self, clap::Error> {
        let cli = Self::try_parse_from(&words)?;
        let LaunchArgs {
            command, dry_run, ..
        } = &cli.launch;
        let at = words.len() - command.len();
        match command.first() {
            // `gpurun -p a100 list`. Only after `--` is such a word a command.
            Some(word) if SUBCOMMANDS.iter().any(|name| word == name) && words[at - 1] != "--" => {
                let has_action = (word == "profile" || word == "report") && command.len() > 1;
                words[1..=at + usize::from(has_action)].rotate_right(1 + usize::from(has_action));
                Self::try_parse_from(words)
            }
            None if cli.subcommand.is_none() && !dry_run => {
                let message = "no command to run; try gpurun -- python train.py, or gpurun list";
                Err(Self::command().error(ErrorKind::MissingRequiredArgument, message))
            }
            _ => Ok(cli),
        }
    }
}

fn parse_bool(text: &str) -> Result<bool, Invalid> {
    text.trim()
        .to_ascii_lowercase()
        .parse()
        .map_err(|_| Invalid("write true or false".into()))
}

fn parse_label(text: &str) -> Result<(String, String), Invalid> {
    let pair = text
        .split_once('=')
        .filter(|(key, _)| !key.trim().is_empty());
    pair.map(|(key, value)| (key.trim().into(), value.into()))
        .ok_or_else(|| Invalid("write it as KEY=VALUE".into()))
}

fn parse_timeout(text: &str) -> Result<Duration, Invalid> {
    let timeout = parse_duration(text)?;
    if timeout.is_zero() {
        Err(Invalid("no driver answers in no time".into()))
    } else {
        Ok(timeout)
    }
}

fn parse_field(text: &str) -> Result<String, Invalid> {
    let (field, known) = (
        text.trim().to_ascii_lowercase(),
        crate::audit::verify::comparable_fields(),
    );
    if known.contains(&field) {
        Ok(field)
    } else {
        let nearest =
            nearest(&field, known.iter().map(String::as_str)).filter(|_| field != "model");
        let nearest = nearest.map_or("name", |(name, _)| name);
        Err(Invalid(format!(
            "did you mean {nearest}? `gpurun report schema` lists the fields of gpus[]"
        )))
    }
}

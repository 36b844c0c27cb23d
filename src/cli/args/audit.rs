//! The arguments of `verify` and `report`.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Subcommand};

use crate::audit::field::Field;
use crate::audit::filter::Filter;
use crate::audit::verify::{Check, SameField, parse_checks};

#[derive(Args)]
pub struct VerifyArgs {
    /// Every run must also meet this profile's rules
    #[arg(short, long)]
    pub profile: Option<OsString>,
    /// Every run must be: finished, used, clean, alone, healthy, complete, env, or all of them
    ///
    /// finished: its end is ok. used: it was seen on each of its GPUs. clean: it ran a commit with no
    /// edits. alone: it had no neighbour on a GPU. healthy: its GPUs showed no trouble. complete:
    /// each rank has a report, and each PATH a launch. env: it had the variables of the profile
    /// given with -p. What a report cannot tell fails, so finished, used, alone and healthy need
    /// runs with --watch.
    #[arg(long, value_name = "CHECK,...", value_delimiter = ',', value_parser = parse_checks)]
    pub require: Vec<&'static [Check]>,
    /// These must not vary: name, code.commit, all, ...
    ///
    /// all is what `report diff` counts.
    /// For name, the GPUs must be one model: one name, whatever its brand and letter case, and
    /// total memory within 10% of the largest.
    #[arg(long, value_name = "FIELD,...", value_delimiter = ',')]
    pub same: Vec<SameField>,
    /// Skip paths that end in a match; may be repeated
    #[arg(long, value_name = "GLOB", value_parser = parse_glob)]
    pub exclude: Vec<glob::Pattern>,
    /// Let runs on simulated GPUs pass
    #[arg(long)]
    pub allow_simulated: bool,
    /// Print the result for scripts
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub filter: Filter,
    /// Reports, or folders to search for them [default: $GPURUN_REPORT_DIR, else the nearest gpurun-reports/]
    #[arg(value_name = "PATH")]
    pub paths: Vec<PathBuf>,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum ReportAction {
    /// List runs, with their GPU-hours and energy
    ///
    /// On a terminal, what all the runs have in common is said once. A pipe, and -v, get every row whole.
    List(ListRunsArgs),
    /// Show one report for a person to read, with the end of a failed run's log
    Show(ShowArgs),
    /// Show what differs between two runs; exit 1 if it could change results
    ///
    /// A long list of Python packages is cut down to the GPU frameworks and a count, unless -v is given.
    Diff {
        /// The run to compare with: a file, a run id or its start, or a folder for its latest report
        a: PathBuf,
        /// The run whose differences are shown
        b: PathBuf,
        /// Where to look for run ids [default: $GPURUN_REPORT_DIR, else the nearest gpurun-reports/]
        #[arg(value_name = "PATH")]
        paths: Vec<PathBuf>,
        #[arg(from_global)]
        verbose: bool,
    },
    /// Make a folder to publish: the reports, a table, a summary and checksums
    Export(ExportArgs),
    /// Print the JSON Schema of a report
    Schema,
}

#[derive(Args)]
pub struct ListRunsArgs {
    #[command(flatten)]
    pub filter: Filter,
    /// One row for each group of runs that share these fields
    #[arg(long, value_name = "FIELD,...", value_delimiter = ',')]
    pub by: Vec<Field>,
    /// Print every column, for a spreadsheet
    #[arg(long, conflicts_with = "json")]
    pub csv: bool,
    /// Print every column and the totals, for scripts
    #[arg(long)]
    pub json: bool,
    /// Print a line for each run that repeats it from any folder, for sh
    ///
    /// The new report goes to the folder of the old one. A run that a line cannot safely repeat,
    /// such as another user's or one whose secret was masked, is left out with a warning.
    #[arg(long, conflicts_with_all = ["by", "csv", "json"])]
    pub commands: bool,
    #[arg(from_global)]
    pub verbose: bool,
    /// Reports, or folders to search for them [default: $GPURUN_REPORT_DIR, else the nearest gpurun-reports/]
    #[arg(value_name = "PATH")]
    pub paths: Vec<PathBuf>,
}

#[derive(Args)]
pub struct ShowArgs {
    /// Print a shell line that repeats the run, and how to restore its code
    #[arg(long)]
    pub command: bool,
    /// Print the run's Python packages, for pip install -r
    #[arg(long, conflicts_with = "command")]
    pub requirements: bool,
    /// A file, a run id or its start, or a folder for its latest report [default: the latest]
    #[arg(value_name = "REPORT|RUN_ID")]
    pub report: Option<PathBuf>,
    /// Where to look for RUN_ID [default: $GPURUN_REPORT_DIR, else the nearest gpurun-reports/]
    #[arg(value_name = "PATH")]
    pub paths: Vec<PathBuf>,
}

#[derive(Args)]
pub struct ExportArgs {
    /// Keep only the fields that are known to be safe, with stand-ins for names and ids
    ///
    /// A name that no report states stays in an argument, a label or a file's name.
    #[arg(long)]
    pub anonymize: bool,
    /// The folder to make, which must not exist
    pub out: PathBuf,
    #[command(flatten)]
    pub filter: Filter,
    /// Reports, or folders to search for them [default: $GPURUN_REPORT_DIR, else the nearest gpurun-reports/]
    #[arg(value_name = "PATH")]
    pub paths: Vec<PathBuf>,
}

/// A shell's completion leaves `./` before a folder's name and `/` after it.
fn parse_glob(text: &str) -> Result<glob::Pattern, glob::PatternError> {
    glob::Pattern::new(text.trim_start_matches("./").trim_end_matches('/'))
}

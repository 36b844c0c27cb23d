//! The request keys. Each is declared here once, and from that follow its field in `Request` and in
//! reports, its profile key, its flag, its help and its entries in the man pages.
//!
//! A declaration has:
//! - a comment, whose first paragraph is the line in `--help`, and all of which is in the man pages
//! - clap's settings for the flag
//! - `in_profile`: the function that reads its TOML value, or `None` for a key that is only a flag
//! - `conflicts`: each `Conflict` that it takes part in
//! - `in_diff`: whether `report diff` counts a change in it as a `Difference` or a `Note`
//!
//! docs/install.md says how to regenerate the man pages after a change.

use clap::Arg;
use toml::de::DeValue;

use super::key::{self, request_keys};
use super::values::{
    Count, VisibleAs, Wait, parse_bool, parse_gpus_per_rank, parse_visible_as, parse_workers,
};
use crate::gpu::{DeviceId, Size};
use crate::policy::ProgramPattern;
use crate::policy::syntax::{boolean, list, name, parsed, scalar};
use crate::text::Invalid;

// The headings of `--help`.
pub const WHICH_GPUS: &str = "Which GPUs";
const HOW_MUCH: &str = "How much";
const COMMAND_GETS: &str = "What the command gets";
const THE_RECORD: &str = "Report";

request_keys! {
    /// How many GPUs: N, MIN-MAX (as many as are free) or all [default: 1, and in a scheduler job all]
    #[arg(short = 'n', value_name = "COUNT", help_heading = HOW_MUCH)]
    gpus: Count { in_profile: Some(parsed), conflicts: [HowMany, HowManyEach], in_diff: Difference }

    /// Take exactly these, in this order: driver index, UUID or its prefix, or PCI address
    ///
    /// A MIG instance is also CARD:N.
    #[arg(short, value_name = "ID,...", value_delimiter = ',', help_heading = WHICH_GPUS)]
    device: Vec<DeviceId> { in_profile: None, conflicts: [HowMany, HowManyEach], in_diff: Note }

    /// Need SIZE on each GPU (such as 10GiB), and share it with whatever else fits
    #[arg(value_name = "SIZE", help_heading = HOW_MUCH)]
    memory: Size { in_profile: Some(parsed), conflicts: [Sharing], in_diff: Difference }

    /// Take the fewest unclaimed GPUs whose free memory adds up to SIZE; 0 takes them all
    #[arg(value_name = "SIZE", help_heading = HOW_MUCH)]
    combined_memory: Size {
        in_profile: Some(parsed),
        conflicts: [HowMany, HowManyEach, Sharing, WhoChooses, Room],
        in_diff: Difference
    }

    /// Take the GPU with the most free memory, whatever runs or is claimed there
    #[arg(switch(), help_heading = HOW_MUCH)]
    allow_busy: bool { in_profile: Some(boolean), conflicts: [Sharing, Room], in_diff: Difference }

    /// Take the fullest GPU that fits, rather than the emptiest
    #[arg(switch(), help_heading = HOW_MUCH)]
    pack: bool { in_profile: Some(boolean), conflicts: [Room], in_diff: Note }

    /// Queue until GPUs are free; --wait=30m sets a limit
    ///
    /// The user who holds the fewest GPUs goes first, and then the first to come. In place of a
    /// TIME, true means no limit.
    #[arg(true_if_bare(), value_name = "TIME", help_heading = HOW_MUCH)]
    wait: Wait { in_profile: Some(parsed), conflicts: [], in_diff: Note }

    /// Give each rank of srun, mpirun or torchrun one GPU
    ///
    /// A rank takes the qualifying GPU at its local rank modulo their count. It never waits.
    #[arg(switch(), help_heading = HOW_MUCH)]
    per_rank: bool { in_profile: Some(boolean), conflicts: [HowMany], in_diff: Difference }

    /// As --per-rank, with N consecutive GPUs for each rank
    #[arg(value_name = "N", value_parser = parse_gpus_per_rank, help_heading = HOW_MUCH)]
    gpus_per_rank: usize { in_profile: Some(gpus_per_rank), conflicts: [HowManyEach], in_diff: Difference }

    /// Pin the command to the CPUs nearest its GPUs
    ///
    /// It stays within the inherited CPU set.
    #[arg(switch(), help_heading = COMMAND_GETS)]
    bind_cpus: bool { in_profile: Some(boolean), conflicts: [], in_diff: Difference }

    /// How the masks name the GPUs: auto, index, uuid, or keep them as they are [default: auto]
    ///
    /// auto gives indices unless they could mislead; index and keep then refuse. keep changes no
    /// mask, and verifies every GPU that the command will see.
    #[arg(value_name = "HOW", value_parser = parse_visible_as, help_heading = COMMAND_GETS)]
    visible_as: VisibleAs { in_profile: Some(visible_as), conflicts: [WhoChooses], in_diff: Note }

    /// With no GPU hardware, or none granted, run on mps or cpu
    ///
    /// The flag cannot be added to a profile that has rules.
    #[arg(switch(), help_heading = HOW_MUCH)]
    fallback: bool { in_profile: Some(boolean), conflicts: [], in_diff: Difference }

    /// The length of GPURUN_DEVICES [default: one entry a GPU]
    #[arg(value_name = "N", value_parser = parse_workers, help_heading = COMMAND_GETS)]
    workers: usize { in_profile: Some(workers), conflicts: [], in_diff: Difference }

    /// Keep this back from GPURUN_MAX_MEMORY on each GPU [default: 2GiB]
    #[arg(value_name = "SIZE", help_heading = COMMAND_GETS)]
    headroom: Size { in_profile: Some(parsed), conflicts: [], in_diff: Difference }

    /// Keep this much more back on the first GPU [default: 3GiB]
    #[arg(value_name = "SIZE", help_heading = COMMAND_GETS)]
    first_gpu_headroom: Size { in_profile: Some(parsed), conflicts: [], in_diff: Difference }

    /// These programs do not make a GPU busy; * is the only wildcard
    ///
    /// A NAME is a program's file name. The lists of the profile and of each use of the flag add up.
    #[arg(value_name = "NAME,...", value_delimiter = ',', help_heading = HOW_MUCH)]
    ignore_processes: Vec<ProgramPattern> { in_profile: Some(programs), conflicts: [], in_diff: Note }

    /// Start the command only if the CUDA driver shows exactly the chosen GPUs
    #[arg(switch(), help_heading = COMMAND_GETS)]
    check_cuda: bool { in_profile: Some(boolean), conflicts: [], in_diff: Note }

    /// Stay as the command's parent, and add to the report how it ended and what it used
    ///
    /// Signals, the terminal and the exit status pass through. It needs Linux.
    #[arg(switch(), help_heading = THE_RECORD)]
    watch: bool { in_profile: Some(boolean), conflicts: [], in_diff: Note }

    /// Add the git commit, the Python packages and the host's CPU to the report
    ///
    /// It never stops a launch: what cannot be known is null.
    #[arg(switch(), help_heading = THE_RECORD)]
    provenance: bool { in_profile: Some(boolean), conflicts: [], in_diff: Note }
}

fn visible_as(value: &DeValue) -> Result<VisibleAs, Invalid> {
    parse_visible_as(&scalar(value)?)
}

fn workers(value: &DeValue) -> Result<usize, Invalid> {
    parse_workers(&scalar(value)?)
}

fn gpus_per_rank(value: &DeValue) -> Result<usize, Invalid> {
    parse_gpus_per_rank(&scalar(value)?)
}

fn programs(value: &DeValue) -> Result<Vec<ProgramPattern>, Invalid> {
    list(value, name)
}

/// Settings that several flags share. `#[arg(switch())]` calls the method of that name.
trait FlagShape {
    /// `--flag` means `--flag=true`. A value needs its equals sign, or `--wait python` would take
    /// the command for one.
    fn true_if_bare(self) -> Self;

    /// A boolean flag, which `--flag=false` turns off again.
    fn switch(self) -> Self;
}

impl FlagShape for Arg {
    fn true_if_bare(self) -> Self {
        self.num_args(0..=1)
            .require_equals(true)
            .default_missing_value("true")
    }

    fn switch(self) -> Self {
        self.true_if_bare()
            .value_name("BOOL")
            .value_parser(parse_bool)
    }
}

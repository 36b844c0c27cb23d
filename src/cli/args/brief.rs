//! What `-h` prints for a launch and for `list`, whose flags are too many for one screen.
//!
//! The other subcommands have few flags, so their `-h` is their `--help`.

use std::ffi::OsString;

use clap::CommandFactory;
use clap::error::ErrorKind;

use super::Cli;

const LAUNCH: &str = "\
Pick a free GPU, check it, write a report, and run the command on it.

Usage: gpurun [OPTIONS] [--] COMMAND [ARG]...

  -p, --profile NAME     Require this hardware, such as a100
  -n, --gpus COUNT       Take N GPUs, MIN-MAX or all, rather than one
  -d, --device ID,...    Take exactly these GPUs
      --memory SIZE      Share a GPU that has this much room, such as 10GiB
      --wait[=TIME]      Queue until GPUs are free
      --watch            Also record how the run ended and what it used
      --detach           Both, without the terminal, and with a log
      --confine          Keep the command from opening any other GPU
      --label KEY=VALUE  Add a label to the report
      --attach PID       Claim for a running process, in place of COMMAND
      --simulate lab     Try it on made-up GPUs

Subcommands, each with its own -h:
  list         Show each GPU, who is on it, and the queue
  report       List, show, compare or export past runs
  verify       Check reports, on any machine
  profile      List, show or start hardware profiles
  completions  Print a completion script for a shell

`gpurun --help` has every option and the exit codes, and `man gpurun` the rest.";

const LIST: &str = "\
Show each GPU, who is on it, and the queue.

Usage: gpurun list [OPTIONS]

      --json           Print a snapshot for scripts, and for --simulate
      --width COLUMNS  Lay the table out for this many columns
      --pids           Print the pids of your own waiters and jobs, for kill
      --where TEST     With --pids: only those with a label, as in labels.arm=a
  -v, --verbose        Cut nothing short, and print gpurun's reasoning
  -q, --quiet          Leave out the summary

Given the options of a launch, it shows which GPUs that launch could take:
  -p, --profile NAME   Require this hardware, such as a100
      --memory SIZE    Share a GPU that has this much room, such as 10GiB
      --simulate lab   Try it on made-up GPUs

`gpurun list --help` has every option.";

/// Puts the brief help in place of the whole one, unless `--help` was typed. clap returns help as an
/// error, and any other error stays as it is.
pub fn shorten_help(error: clap::Error, words: &[OsString]) -> clap::Error {
    if error.kind() != ErrorKind::DisplayHelp || words.iter().any(|word| word == "--help") {
        return error;
    }
    // Only clap knows whose `-h` it was, so the words are parsed again.
    let brief = Cli::command()
        .override_help(LAUNCH)
        .mut_subcommand("list", |list| list.override_help(LIST));
    brief.try_get_matches_from(words).err().unwrap_or(error)
}

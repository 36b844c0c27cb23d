//! `gpurun report list`.

mod screen;

use std::time::SystemTime;

use nix::errno::Errno;
use serde::Serialize;
use serde_json::{Map, Value};

use super::{lookup, statement};
use crate::audit::study::{Run, Study, Totals};
use crate::audit::table::Table;
use crate::cli::args::ListRunsArgs;
use crate::cli::stream::{Lines, print_json, print_streamed};
use crate::environment::Environment;
use crate::error::{Error, StudyError};
use crate::os::output::say;
use crate::report::write::default_folder;

pub fn run(args: &ListRunsArgs, env: &Environment) -> Result<(), Error> {
    let tested = args.conditions.iter().map(|condition| &condition.field);
    let mut study = Study::keeping(tested.chain(&args.by));
    lookup::read_into(&mut study, &lookup::places(&args.paths, env), env)?;
    let runs = chosen_runs(&study, args);
    if study.entries().is_empty() {
        let default = args.paths.is_empty().then(|| default_folder(env));
        let searched = args.paths.iter().cloned().chain(default).collect();
        say(&StudyError::NoReports(searched).to_string());
    }
    let table = if args.by.is_empty() {
        Table::of_runs(&study, &runs)
    } else {
        Table::of_groups(&runs, &args.by)
    };
    if args.csv {
        print_streamed(|output| Ok(table.write_csv(output)?))?;
    } else if args.json {
        print_for_scripts(table, &runs, args)?;
    } else if !study.entries().is_empty() {
        print_for_people(table, &runs, args, env)?;
    }
    Ok(())
}

fn chosen_runs<'a>(study: &'a Study, args: &ListRunsArgs) -> Vec<Run<'a>> {
    let now = SystemTime::now();
    let mut runs = study.runs();
    runs.retain(|run| args.since.is_none_or(|since| since.holds_for(run, now)));
    runs.retain(|run| args.conditions.iter().all(|test| test.holds_for(run)));
    runs
}

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
struct Listing<Rows> {
    schema_version: u32,
    /// Left out with `--by`.
    runs: Option<Rows>,
    /// Only with `--by`.
    groups: Option<Rows>,
    totals: Totals,
}

fn print_for_scripts(table: Table, runs: &[Run], args: &ListRunsArgs) -> Result<(), Errno> {
    let Table { headings, rows } = table;
    let as_object = |row| -> Map<String, Value> { headings.iter().cloned().zip(row).collect() };
    let mut listing = Listing {
        schema_version: 1,
        runs: Some(Lines::of(rows.map(as_object))),
        groups: None,
        totals: Totals::of(runs),
    };
    if !args.by.is_empty() {
        listing.groups = listing.runs.take();
    }
    print_json(&listing)
}

fn print_for_people(
    table: Table,
    runs: &[Run],
    args: &ListRunsArgs,
    env: &Environment,
) -> Result<(), Errno> {
    print_streamed(|output| {
        if runs.is_empty() {
            return writeln!(output, "No run matches.");
        }
        if args.by.is_empty() {
            screen::write_runs(output, runs, screen::width(env))?;
        } else {
            screen::write_groups(output, table)?;
        }
        let totals = statement::lines(&Totals::of(runs));
        writeln!(output, "\n{}", totals.join("\n"))
    })
}

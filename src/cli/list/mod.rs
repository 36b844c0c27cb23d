//! `gpurun list`: each GPU, who holds it, and whether a launch could take it.

mod listing;
mod occupant_lines;
mod occupants;
mod page;
mod queue;
mod screen;
mod sightings;
mod standing;
mod table;

use super::args::ListArgs;
use crate::acquire::{Invocation, Preview, preview};
use crate::error::Error;
use crate::os::output::{print, warn};
use crate::probe::Probe;
use crate::select::{Refusal, unknown_devices};
use crate::text::json;
use listing::Listing;
use screen::Screen;
use sightings::Sightings;

/// `verbose` cuts nothing, even on a terminal.
pub fn run(invocation: &Invocation, args: &ListArgs, verbose: bool) -> Result<(), Error> {
    let context = &invocation.context;
    let inventory = Probe::everything(&invocation.source, &context.command_env())
        .map_err(|fault| Refusal::of_driver(&fault))?;
    let Preview {
        bookings,
        assessment,
    } = preview(invocation, &inventory)?;
    let sightings = Sightings::gather(&inventory, &bookings, &context.env);
    let listing = Listing::new(context, &inventory, &bookings, &assessment, &sightings);

    if inventory.simulated {
        warn("these GPUs are simulated");
    }
    for warning in context
        .scope(&inventory)
        .into_iter()
        .flat_map(|scope| scope.warnings)
    {
        warn(&warning.to_string());
    }
    for unknown in unknown_devices(&context.host, &inventory) {
        warn(&unknown.to_string());
    }
    let has_failed = assessment.is_err() && !listing.is_refused;
    // A bad mask or a broken driver is the very time to look, so the list is printed before the error.
    if args.json {
        print(json::pretty(&listing))?;
    } else if !has_failed || !listing.gpus.is_empty() {
        let screen = Screen::of_stdout(&context.env, args.width, verbose);
        print(page::render(&listing, &screen, invocation.quiet))?;
    }
    assessment.err().filter(|_| has_failed).map_or(Ok(()), Err)
}

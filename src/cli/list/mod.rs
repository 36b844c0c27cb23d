//! `gpurun list`: each GPU, who holds it, and whether a launch could take it.

mod listing;
mod table;

use crate::acquire::{Invocation, Preview, preview};
use crate::error::Error;
use crate::os::output::{print, stdout_takes_colour, warn};
use crate::probe::Probe;
use crate::select::{Refusal, unknown_devices};
use crate::text::json;
use listing::Listing;

pub fn run(invocation: &Invocation, as_json: bool) -> Result<(), Error> {
    let context = &invocation.context;
    let inventory = Probe::everything(&invocation.source, &context.command_env())
        .map_err(|fault| Refusal::of_driver(&fault))?;
    let Preview {
        bookings,
        assessment,
    } = preview(invocation, &inventory)?;
    let listing = Listing::new(context, &inventory, &bookings, &assessment);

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
    let failure = assessment.err().filter(|_| !listing.is_refused);
    // A bad mask or a broken driver is the very time to look, so the list is printed before the error.
    if as_json {
        print(json::pretty(&listing))?;
    } else if failure.is_none() || !listing.gpus.is_empty() {
        print(table::render(&listing, stdout_takes_colour(&context.env)))?;
    }
    failure.map_or(Ok(()), Err)
}

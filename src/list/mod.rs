//! `gpurun list`: each GPU, who holds it, and whether a launch could take it.

mod listing;
mod occupants;
mod page;
pub mod pids;
mod screen;
mod table;

pub use occupants::LOOKUP;

use crate::claims::Ledger;
use crate::error::Error;
use crate::launch::{Machine, booking};
use crate::os::output::{print, warn};
use crate::probe::Probe;
use crate::select::{
    self, Booking, Bookings, Launch, Occupancy, Refusal, Verdicts, order, unknown_devices,
};
use crate::text::json;
use listing::Listing;
use occupants::ProcessTable;
use screen::Screen;

/// `width` is from `--width`, and `verbose` cuts nothing, even on a terminal.
pub fn run(launch: &Launch, as_json: bool, width: Option<u16>, verbose: bool) -> Result<(), Error> {
    let inventory = Probe::everything(&launch.source, &launch.command_env())
        .map_err(|fault| Refusal::of_driver(&fault))?;
    let machine = Machine::of(launch, Probe::closed(inventory));
    let inventory = machine.inventory();
    let mut bookings = Ledger::peek(&launch.env, launch.is_simulated())?.bookings;
    let verdicts = verdicts(launch, &machine, &bookings);
    // A verdict depends only on the front of the queue, and a listing shows all of it.
    bookings.queue = whole_queue(launch)?;
    let processes = ProcessTable::read(inventory, &bookings, &launch.env);
    let listing = Listing::new(launch, inventory, &bookings, &verdicts, &processes);

    if inventory.simulated {
        warn("these GPUs are simulated");
    }
    for warning in machine.scope().iter().flat_map(|scope| &scope.warnings) {
        warn(&warning.to_string());
    }
    for unknown in unknown_devices(&launch.host, inventory) {
        warn(&unknown.to_string());
    }
    let has_failed = verdicts.is_err() && !listing.is_refused;
    // A bad mask or a broken driver is the very time to look, so the list is printed before the error.
    if as_json {
        print(json::pretty(&listing))?;
    } else if !has_failed || !listing.gpus.is_empty() {
        let screen = Screen::of_stdout(&launch.env, width, verbose);
        print(page::render(&listing, &screen, launch.quiet, verbose))?;
    }
    verdicts.err().filter(|_| has_failed).map_or(Ok(()), Err)
}

/// An error where the launch would stop before it looked at what is free.
fn verdicts(launch: &Launch, machine: &Machine, bookings: &Bookings) -> Result<Verdicts, Error> {
    let plan = machine.plan(launch)?;
    let me = booking::own(&plan, bookings);
    let survey = booking::survey(&plan, &me, bookings);
    let occupancy = Occupancy::new(launch, &me, bookings).with_survey(&survey);
    Ok(select::verdicts(&plan, &occupancy))
}

/// Every waiter in the order that it would be served, with the stopped ones last.
fn whole_queue(launch: &Launch) -> Result<Vec<Booking>, Error> {
    let reading = Ledger::peek_at_all(&launch.env, launch.is_simulated())?;
    let nobody = Booking::default();
    let mut queue = order::queue_in_order(&Occupancy::new(launch, &nobody, &reading.bookings));
    queue.extend(reading.stopped);
    Ok(queue)
}

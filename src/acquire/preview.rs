//! What a launch would find, for `list` and `--dry-run`. It takes no lock and changes nothing.

use super::{Invocation, booking};
use crate::claims::Ledger;
use crate::error::Error;
use crate::gpu::Inventory;
use crate::select::{Assessment, Booking, Bookings, Lineages, Plan, Warning};

pub struct Preview {
    /// With the queue in the order that it would be served, and stopped waiters last.
    pub bookings: Bookings,

    /// An error where the launch would stop before it looked at what is free.
    pub assessment: Result<Assessment, Error>,
}

pub fn preview(invocation: &Invocation, inventory: &Inventory) -> Result<Preview, Error> {
    let ledger = Ledger::open(&invocation.context.env, inventory.simulated)?;
    let contents = ledger.as_ref().map(Ledger::peek).transpose()?;
    let contents = contents.unwrap_or_default();
    let mut assessment = assess(invocation, inventory, &contents.bookings);
    if let Ok(Assessment {
        outcome: Ok(choice),
        ..
    }) = &mut assessment
    {
        choice
            .warnings
            .extend(contents.garbled.map(Warning::GarbledClaim));
    }
    let mut bookings = contents.bookings;
    let has_waiters = !bookings.queue.is_empty() || !contents.stopped.is_empty();
    // A choice depends only on the front of the queue, and a listing shows all of it.
    if let Some(ledger) = ledger.filter(|_| has_waiters) {
        let all = ledger.peek_at_all()?;
        bookings.queue = all.bookings.queue;

        let nobody = Booking::default();
        let no_processes = Lineages::new();
        let occupancy = booking::occupancy(invocation, &nobody, &bookings, &no_processes);
        bookings.queue = occupancy.queue_in_order();
        bookings.queue.extend(all.stopped);
    }
    Ok(Preview {
        bookings,
        assessment,
    })
}

fn assess(
    invocation: &Invocation,
    inventory: &Inventory,
    bookings: &Bookings,
) -> Result<Assessment, Error> {
    let scope = invocation.context.scope(inventory)?;
    let plan = Plan::new(&invocation.context, inventory, &scope)?;
    let me = booking::own(invocation, &plan, bookings);
    let lineages = booking::lineages(inventory);
    let occupancy = booking::occupancy(invocation, &me, bookings, &lineages);
    Ok(Assessment::of(&plan, &occupancy))
}

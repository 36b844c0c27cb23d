//! What a launch would find, for `list` and `--dry-run`. It takes no lock and changes nothing.

use super::{Invocation, booking};
use crate::claims::Ledger;
use crate::error::Error;
use crate::gpu::Inventory;
use crate::select::{Assessment, Bookings, Plan, Warning};

pub struct Preview {
    pub bookings: Bookings,
    /// An error where the launch would stop before it looked at what is free.
    pub assessment: Result<Assessment, Error>,
}

pub fn preview(invocation: &Invocation, inventory: &Inventory) -> Result<Preview, Error> {
    let contents = match Ledger::open(&invocation.context.env, inventory.simulated)? {
        Some(ledger) => ledger.read(None)?,
        None => Default::default(),
    };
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
    Ok(Preview {
        bookings: contents.bookings,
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

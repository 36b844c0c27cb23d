//! What a waiter says: on a terminal one live line, and in a log a line when more than the time has changed.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::environment::Environment;
use crate::gpu::Inventory;
use crate::os::host;
use crate::os::output::{LiveLine, say};
use crate::select::{Booking, Obstacle, Occupancy, PassedOver, grouped};
use crate::text::{clip, elapsed, join};

pub(super) struct Status {
    quiet: bool,
    line: LiveLine,
    logged: String,
    /// Each GPU that would do, with what the driver last said of it. Claims are read afresh.
    gpus: Vec<PassedOver>,
}

impl Status {
    pub fn new(env: &Environment, quiet: bool) -> Self {
        Self {
            quiet,
            line: LiveLine::new(env),
            logged: String::new(),
            gpus: Vec::new(),
        }
    }

    pub fn note_attempt(&mut self, occupancy: &Occupancy, inventory: &Inventory, pool: &[usize]) {
        let describe = |(&position, verdict): (&usize, Result<_, Obstacle>)| {
            let reason = match verdict {
                Ok(_) | Err(Obstacle::Claimed(_) | Obstacle::Queued(_)) => "unclaimed".into(),
                Err(obstacle) => obstacle.summary(),
            };
            PassedOver::new(&inventory.gpus[position], reason)
        };
        self.gpus = pool
            .iter()
            .zip(occupancy.assess(inventory, pool))
            .map(describe)
            .collect();
    }

    /// `is_news` says that the ledger has been read since the last call.
    pub fn show(&mut self, occupancy: &Occupancy, place: usize, waited: Duration, is_news: bool) {
        let holders = |now| holders(&self.gpus, occupancy, now);
        let live = || {
            format!(
                "waiting {}, place {place} in the queue: {}",
                elapsed(waited),
                holders(Some(host::unix_time()))
            )
        };
        if !self.quiet && !self.line.show(live) && is_news {
            let status = format!("waiting, place {place} in the queue: {}", holders(None));
            if status != self.logged {
                say(&status);
                self.logged = status;
            }
        }
    }
}

/// "GPU 0-3 claimed by ana (pid 4121, python); GPU 5 in use by pid 977". `now` is given for the live line.
fn holders(gpus: &[PassedOver], occupancy: &Occupancy, now: Option<u64>) -> String {
    let Occupancy { me, bookings, .. } = occupancy;
    let in_the_way = |claim: &&Booking| {
        !bookings.encloses(claim, me) && me.gpus.iter().any(|gpu| claim.covers(gpu))
    };
    let claims: Vec<&Booking> = bookings.claims.iter().filter(in_the_way).collect();
    let describe = |(gpu, identity): (&PassedOver, &String)| {
        let on_it: Vec<Booking> = claims
            .iter()
            .filter(|claim| claim.covers(identity))
            .map(|&claim| claim.clone())
            .collect();
        let reason = match now {
            _ if on_it.is_empty() => gpu.reason.clone(),
            // One line of a terminal has room for the particulars of only one holder.
            Some(_) if claims.len() > 1 => join(
                on_it
                    .iter()
                    .map(|claim| clip(&claim.user, 16))
                    .collect::<BTreeSet<_>>(),
                "+",
            ),
            _ => Obstacle::Claimed(on_it).describe(now),
        };
        PassedOver {
            reason,
            ..gpu.clone()
        }
    };
    let gpus: Vec<PassedOver> = gpus.iter().zip(&me.gpus).map(describe).collect();
    join(
        grouped(&gpus)
            .iter()
            .map(|row| format!("GPU {}", row.join(" "))),
        "; ",
    )
}

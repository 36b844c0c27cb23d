//! What a waiter says: on a terminal one live line, and in a log a line when more than the time
//! has changed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::environment::Environment;
use crate::gpu::GpuPosition;
use crate::os::host;
use crate::os::output::{LiveLine, say};
use crate::select::{Booking, Obstacle, Occupancy, PassedOver, Plan, Verdict, grouped};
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

    pub fn note_attempt(&mut self, plan: &Plan, verdicts: &BTreeMap<GpuPosition, Verdict>) {
        let gpus = plan.pool().iter().map(|&position| {
            let reason = match &verdicts[&position] {
                Verdict::Busy(Obstacle::Claimed(_) | Obstacle::Queued(_)) => "unclaimed".into(),
                Verdict::Busy(obstacle) => obstacle.summary(),
                _ => "unclaimed".into(),
            };
            PassedOver::new(&plan.inventory[position], reason)
        });
        self.gpus = gpus.collect();
    }

    /// `is_news` says that the ledger has been read since the last call.
    pub fn show(&mut self, occupancy: &Occupancy, place: usize, waited: Duration, is_news: bool) {
        if self.quiet {
            return;
        }
        let is_on_terminal = self.line.show(|| {
            let holders = holders(&self.gpus, occupancy, Some(host::unix_time()));
            format!(
                "waiting {}, place {place} in the queue: {holders}",
                elapsed(waited)
            )
        });
        if is_news && !is_on_terminal {
            let holders = holders(&self.gpus, occupancy, None);
            let status = format!("waiting, place {place} in the queue: {holders}");
            if status != self.logged {
                say(&status);
                self.logged = status;
            }
        }
    }
}

/// "GPU 0-3 claimed by ana (pid 4121, python); GPU 5 in use by pid 977". `now` is given for the
/// live line.
fn holders(gpus: &[PassedOver], occupancy: &Occupancy, now: Option<u64>) -> String {
    let Occupancy { me, bookings, .. } = occupancy;
    let in_the_way: Vec<&Booking> = bookings
        .claims
        .iter()
        .filter(|claim| {
            !bookings.encloses(claim, me) && me.gpus.iter().any(|gpu| claim.covers(gpu))
        })
        .collect();
    let mut gpus = gpus.to_vec();
    for (gpu, identity) in gpus.iter_mut().zip(&me.gpus) {
        let on_it = in_the_way.iter().filter(|claim| claim.covers(identity));
        let on_it: Vec<Booking> = on_it.map(|&claim| claim.clone()).collect();
        if on_it.is_empty() {
            continue;
        }
        // One line of a terminal has room for the particulars of only one holder.
        gpu.reason = if now.is_some() && in_the_way.len() > 1 {
            let users: BTreeSet<String> = on_it.iter().map(|claim| clip(&claim.user, 16)).collect();
            join(users, "+")
        } else {
            Obstacle::Claimed(on_it).describe(now)
        };
    }
    let rows = grouped(&gpus);
    join(
        rows.iter().map(|row| format!("GPU {}", row.join(" "))),
        "; ",
    )
}

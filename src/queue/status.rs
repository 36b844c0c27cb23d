//! What a waiter says: on a terminal one live line, and in a log a few lines however long it waits.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::error::Error;
use crate::gpu::{GpuIdentity, PassedOver, grouped};
use crate::os::output::{LiveLine, say, warn};
use crate::os::{Environment, host};
use crate::select::{self, Audience, Booking, Bookings, Obstacle, Occupancy, Plan, Verdict};
use crate::text::{clip, elapsed, join};

/// Who is in the way is logged again only after this, and then after twice as long each time.
const FIRST_REPEAT: Duration = Duration::from_secs(60);
const WIDEST_HOLDERS: usize = 120;

pub struct StatusLine {
    quiet: bool,
    line: LiveLine,
    logged: Option<Logged>,
    /// Each GPU that would do, with what the driver last said of it.
    gpus: Vec<(GpuIdentity, PassedOver)>,
}

struct Logged {
    place: usize,
    holders: String,
    lets_others_pass: bool,
    /// How long it had waited when the holders were logged.
    waited: Duration,
}

impl StatusLine {
    pub fn new(env: &Environment, quiet: bool) -> Self {
        Self {
            quiet,
            line: LiveLine::new(env),
            logged: None,
            gpus: Vec::new(),
        }
    }

    pub fn note_attempt(&mut self, plan: &Plan, occupancy: &Occupancy) {
        if self.quiet {
            return;
        }
        let verdicts = select::free_or_busy(occupancy, plan.inventory, plan.pool());
        let gpus = plan.pool().iter().map(|&position| {
            let reason = match &verdicts[&position] {
                Verdict::Busy(obstacle) if obstacle.is_unseen_claim() => obstacle.summary(),
                // Claims are read afresh for each line, so this is for when they have gone.
                Verdict::Busy(Obstacle::Claimed(_) | Obstacle::Queued(_)) => "unclaimed".into(),
                Verdict::Busy(obstacle) => obstacle.summary(),
                Verdict::Free(_) | Verdict::Excluded(_) => "unclaimed".into(),
            };
            let gpu = PassedOver::new(&plan.inventory[position], reason);
            (plan.inventory.identity(position), gpu)
        });
        self.gpus = gpus.collect();
    }

    pub fn show(&mut self, me: &Booking, bookings: &Bookings, place: usize, waited: Duration) {
        if self.quiet {
            return;
        }
        let is_on_terminal = self.line.show(|| {
            let holders = holders(&self.gpus, me, bookings, Some(host::unix_time()));
            let waited = elapsed(waited);
            format!("waiting {waited}, place {place} in the queue: {holders}")
        });
        if !is_on_terminal {
            self.log(me, bookings, place, waited);
        }
    }

    fn log(&mut self, me: &Booking, bookings: &Bookings, place: usize, waited: Duration) {
        let lets_others_pass = me.lets_others_pass();
        let is_due = self.logged.as_ref().is_none_or(|logged| {
            waited > logged.waited * 2 + FIRST_REPEAT
                || (lets_others_pass && !logged.lets_others_pass)
        });
        let holders = is_due.then(|| holders(&self.gpus, me, bookings, None));
        let logged_holders = self.logged.as_ref().map(|logged| &logged.holders);
        if let Some(holders) = holders.filter(|holders| Some(holders) != logged_holders) {
            let shown = clip(&holders, WIDEST_HOLDERS);
            let note = if lets_others_pass {
                "; others may go first meanwhile"
            } else {
                ""
            };
            say(&format!(
                "waiting, place {place} in the queue: {shown}{note}"
            ));
            let has_said_so = self.logged.as_ref().is_some_and(|it| it.lets_others_pass);
            self.logged = Some(Logged {
                place,
                holders,
                lets_others_pass: lets_others_pass || has_said_so,
                waited,
            });
        } else if let Some(logged) = self.logged.as_mut().filter(|it| place <= it.place / 2) {
            say(&format!("waiting, place {place} in the queue"));
            logged.place = place;
        }
    }

    /// `limit` is how long the launch will put up with it.
    pub fn say_trouble(&mut self, error: &Error, limit: Option<Duration>) {
        self.wipe();
        let limit = limit.map(|limit| format!(" for up to {}", humantime::format_duration(limit)));
        warn(&format!(
            "{}; keeping the place in the queue, and trying again{}",
            error.headline(),
            limit.unwrap_or_default()
        ));
    }

    pub fn say_host_file_is_bad(&mut self, error: &Error) {
        self.wipe();
        warn(&format!(
            "{}; going by the last good host file",
            error.headline()
        ));
    }

    pub fn say_driver_is_crowded(&mut self) {
        self.wipe();
        if !self.quiet {
            say("waiting for the driver, which is busy with other launches");
        }
    }

    /// The live line has to go before anything else is printed.
    pub fn wipe(&mut self) {
        self.line.wipe();
    }
}

/// "GPU 0-3 claimed by ana (pid 4121, python); GPU 5 in use by pid 977". `now` is given for the
/// live line.
fn holders(
    gpus: &[(GpuIdentity, PassedOver)],
    me: &Booking,
    bookings: &Bookings,
    now: Option<u64>,
) -> String {
    let mut in_the_way: Vec<&Booking> = bookings.claims.iter().collect();
    in_the_way.retain(|claim| !bookings.encloses(claim, me) && claim.overlaps(me));
    let mut reasons = Vec::new();
    for (identity, gpu) in gpus {
        let mut on_it = in_the_way.clone();
        on_it.retain(|claim| claim.covers(identity));
        // One line has room for the particulars of only one holder.
        let reason = match on_it[..] {
            [] => gpu.reason.clone(),
            [claim] if in_the_way.len() == 1 => {
                Obstacle::Claimed(vec![claim.clone()]).describe(now, Audience::BRIEF)
            }
            _ => {
                let users: BTreeSet<String> = on_it.iter().map(|it| clip(&it.user, 16)).collect();
                format!("claimed by {}", join(users, "+"))
            }
        };
        reasons.push(PassedOver {
            reason,
            ..gpu.clone()
        });
    }
    let rows = grouped(&reasons);
    join(
        rows.iter().map(|row| format!("GPU {}", row.join(" "))),
        "; ",
    )
}

//! Jobs that wait for each other.
//!
//! A claim cannot end while a launch inside it waits. If such launches need each other's claims to
//! end, none ever starts, so those inside the youngest of the claims give up.

use super::{Booking, Bookings, Occupancy};

impl Occupancy<'_> {
    /// If this waiter has to give up, a claim that it is waiting for in vain.
    pub fn deadlock(&self) -> Option<Booking> {
        if self.me.within.is_empty() {
            return None;
        }
        let (stuck, lasting) = self.stuck_waiters();
        // One that nobody waits for gains nothing by leaving, and the first release never leaves.
        let could_leave = stuck.iter().filter(|waiter| {
            let mut others = stuck
                .iter()
                .flat_map(|other| self.in_way_of(other, &lasting));
            waiter.waiting.is_some() && others.any(|claim| lasting.encloses(&claim, waiter))
        });
        let leaving = could_leave.max_by_key(|waiter| youngest_outer_claim(waiter, &lasting))?;
        let is_with_it =
            youngest_outer_claim(leaving, &lasting) == youngest_outer_claim(self.me, &lasting);
        let is_stuck = stuck.iter().any(|waiter| waiter.run_id == self.me.run_id);
        let mut in_way = self.in_way_of(self.me, &lasting);
        in_way.pop().filter(|_| is_with_it && is_stuck)
    }

    /// The waiters that could not start even after every claim that can end has, and the claims that remain.
    fn stuck_waiters(&self) -> (Vec<&Booking>, Bookings) {
        let mut stuck: Vec<&Booking> = self.bookings.queue.iter().collect();
        stuck.retain(|waiter| !waiter.within.is_empty() && waiter.run_id != self.me.run_id);
        stuck.push(self.me);
        loop {
            let mut claims = self.bookings.claims.clone();
            claims.retain(|claim| {
                stuck
                    .iter()
                    .any(|waiter| waiter.within.contains(&claim.run_id))
            });
            let lasting = Bookings {
                claims,
                queue: Vec::new(),
            };
            let before = stuck.len();
            stuck.retain(|waiter| !self.in_way_of(waiter, &lasting).is_empty());
            if stuck.len() == before {
                return (stuck, lasting);
            }
        }
    }

    /// The claims among `bookings` that keep `waiter` from starting. None, if it could start.
    fn in_way_of(&self, waiter: &Booking, bookings: &Bookings) -> Vec<Booking> {
        let view = Occupancy {
            me: waiter,
            request: &waiter.request(),
            bookings,
            ..*self
        };
        let (open, closed): (Vec<_>, Vec<_>) =
            (waiter.gpus.iter()).partition(|gpu| view.has_booked_room(gpu));
        let fewest = waiter.waiting.as_ref().map_or(1, |waiting| waiting.fewest);
        if open.len() >= fewest {
            return Vec::new();
        }
        let claims = closed.into_iter().flat_map(|gpu| view.rivals_on(gpu));
        claims.cloned().collect()
    }
}

fn youngest_outer_claim<'a>(waiter: &Booking, bookings: &'a Bookings) -> Option<(u64, &'a str)> {
    let outer = bookings.outer_claims(waiter);
    outer
        .map(|claim| (claim.since, claim.run_id.as_str()))
        .max()
}

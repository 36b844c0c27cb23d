//! Jobs that wait for each other.
//!
//! A claim cannot end while a launch inside it waits. If such launches need each other's claims to
//! end, none ever starts, so those inside the youngest of the claims give up.

use crate::select::{Booking, Bookings, Occupancy};

/// If this waiter has to give up, a claim that it is waiting for in vain.
pub fn find(occupancy: &Occupancy) -> Option<Booking> {
    if occupancy.me.within.is_empty() {
        return None;
    }
    let (stuck, lasting) = stuck_waiters(occupancy);
    // Giving up helps only if another stuck waiter needs the claim that this one is inside.
    let could_leave = stuck.iter().filter(|waiter| {
        let mut others = stuck
            .iter()
            .flat_map(|other| in_way_of(occupancy, other, &lasting));
        others.any(|claim| lasting.encloses(&claim, waiter))
    });
    let leaving = could_leave.max_by_key(|waiter| youngest_outer_claim(waiter, &lasting))?;
    let is_in_same_claim =
        youngest_outer_claim(leaving, &lasting) == youngest_outer_claim(occupancy.me, &lasting);
    let is_stuck = stuck
        .iter()
        .any(|waiter| waiter.run_id == occupancy.me.run_id);
    let mut in_way = in_way_of(occupancy, occupancy.me, &lasting);
    in_way.pop().filter(|_| is_in_same_claim && is_stuck)
}

/// The waiters that could not start even after every claim that can end has, and the claims that remain.
fn stuck_waiters<'a>(occupancy: &Occupancy<'a>) -> (Vec<&'a Booking>, Bookings) {
    let mut stuck: Vec<&Booking> = occupancy.bookings.queue.iter().collect();
    stuck.retain(|waiter| !waiter.within.is_empty() && waiter.run_id != occupancy.me.run_id);
    stuck.push(occupancy.me);
    loop {
        let mut claims = occupancy.bookings.claims.clone();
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
        stuck.retain(|waiter| !in_way_of(occupancy, waiter, &lasting).is_empty());
        if stuck.len() == before {
            return (stuck, lasting);
        }
    }
}

/// The claims among `bookings` that keep `waiter` from starting. None, if it could start.
fn in_way_of(occupancy: &Occupancy, waiter: &Booking, bookings: &Bookings) -> Vec<Booking> {
    let view = Occupancy {
        me: waiter,
        request: &waiter.request(),
        bookings,
        ..*occupancy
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

fn youngest_outer_claim<'a>(waiter: &Booking, bookings: &'a Bookings) -> Option<(u64, &'a str)> {
    let outer = bookings.outer_claims(waiter);
    outer
        .map(|claim| (claim.since, claim.run_id.as_str()))
        .max()
}

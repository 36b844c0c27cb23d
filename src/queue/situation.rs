//! How things stand for a waiter, going by the claim folder alone. This costs the driver nothing.

use std::collections::BTreeSet;

use crate::gpu::GpuIdentity;
use crate::select::{Booking, Occupancy, order};

/// How many launches of other users may go first before a waiter is overdue.
pub(super) const MOST_OVERTAKES: usize = 16;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Situation {
    /// The GPUs that neither a claim nor the queue keeps from it. Only the driver knows if they are free.
    pub open_gpus: Vec<GpuIdentity>,
    /// Whether something other than a job is in its way, whose end only the driver can tell.
    pub awaits_outsiders: bool,
    /// The run ids of the claims on the GPUs that are open, or out of its reach. When these change,
    /// the use of such a GPU has changed too.
    pub claims: BTreeSet<String>,
    /// The run ids of the waiters for which a GPU is kept that would otherwise be open.
    pub blocking_waiters: BTreeSet<String>,
    /// The run ids of other users' launches that have, or are about to get, a GPU that it could use.
    /// `None` while an earlier waiter of its own user is ahead.
    pub overtakers: Option<BTreeSet<String>>,
    /// Counted from 1, among the waiters that could use one of the same GPUs.
    pub place: usize,
    /// Whether it is the first of those, though another arrived before it.
    pub has_taken_the_lead: bool,
}

impl Situation {
    pub fn of(occupancy: &Occupancy) -> Self {
        let Occupancy { me, bookings, .. } = occupancy;
        let ahead = order::turns_ahead(occupancy, None);
        let reach = me.reach();
        let mut situation = Self {
            awaits_outsiders: reach.parked || !reach.out_of_reach.is_empty(),
            ..Self::default()
        };
        let mut overtakers = BTreeSet::new();
        for identity in &me.gpus {
            let claims = occupancy
                .rivals_on(identity)
                .map(|claim| claim.run_id.clone());
            let mut before_it: Vec<&Booking> = occupancy.rivals_on(identity).collect();
            if reach.out_of_reach.contains(identity) {
                situation.claims.extend(claims);
            } else if !reach.parked && occupancy.has_booked_room(identity) {
                if let Some(waiter) = order::kept_for(occupancy, identity, &ahead) {
                    situation.blocking_waiters.insert(waiter.run_id.clone());
                    before_it.push(waiter);
                } else {
                    situation.open_gpus.push(identity.clone());
                    situation.claims.extend(claims);
                }
            }
            before_it.retain(|other| other.user != me.user);
            overtakers.extend(before_it.iter().map(|other| other.run_id.clone()));
        }
        // Once one rank has its GPUs, its siblings join it without a turn of their own.
        if let Some(sibling) = bookings
            .queue
            .iter()
            .find(|waiter| waiter.is_sibling_of(me))
        {
            situation.blocking_waiters.insert(sibling.run_id.clone());
        }
        let mut of_own_user = ahead.iter().filter(|turn| turn.waiter.user == me.user);
        let is_users_next = !of_own_user.any(|turn| turn.kept.iter().any(|gpu| me.covers(gpu)));
        situation.overtakers = is_users_next.then_some(overtakers);
        situation.place = ahead.iter().filter(|turn| turn.waiter.overlaps(me)).count() + 1;
        let mut earlier = bookings
            .queue
            .iter()
            .take_while(|waiter| waiter.run_id != me.run_id);
        situation.has_taken_the_lead = situation.place == 1
            && earlier.any(|waiter| waiter.overlaps(me) && occupancy.gives_way_to(waiter));
        situation
    }
}

/// How a waiter has fared in the order so far. The folder keeps no history, so each waiter keeps its
/// own, and says in its ticket what follows from it.
#[derive(Default)]
pub struct Seniority {
    /// The launches that have been ahead of it. `None` until the waiter is its user's next.
    seen: Option<BTreeSet<String>>,
    /// How many of those were not yet ahead of it then.
    overtakes: usize,
    has_taken_the_lead: bool,
}

impl Seniority {
    pub fn note(&mut self, situation: &Situation) {
        let Some(overtakers) = situation.overtakers.as_ref().filter(|_| !self.is_overdue()) else {
            return;
        };
        self.has_taken_the_lead |= situation.has_taken_the_lead;
        let seen = self.seen.get_or_insert_with(|| overtakers.clone());
        for run_id in overtakers {
            self.overtakes += usize::from(seen.insert(run_id.clone()));
        }
    }

    pub fn add_to(&self, waiter: &mut Booking) {
        if let Some(waiting) = &mut waiter.waiting {
            waiting.overdue = self.is_overdue();
            waiting.has_taken_the_lead = self.has_taken_the_lead;
        }
    }

    fn is_overdue(&self) -> bool {
        // A launch is counted as soon as a GPU is kept for it, before it has started. So the one
        // that takes the count over the limit is the first that this waiter goes before.
        self.overtakes > MOST_OVERTAKES
    }
}

//! The queue as it bears on one launch: the waiters that it has to let go first, and what it can
//! hope for while it waits.

use std::collections::BTreeSet;

use super::order::{self, Contender, Turn};
use super::{Booking, Occupancy};
use crate::gpu::{Gpu, GpuIdentity, Inventory};
use crate::policy::{Request, Sharing};

/// How things stand for a waiter. It is drawn from the claim folder alone, at no cost to the driver.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outlook {
    /// The GPUs that neither the queue nor a claim keeps from it. Only the driver knows if they are free.
    pub open: Vec<GpuIdentity>,
    /// Whether something other than a job is in its way, whose end only the driver can tell.
    pub awaits_outsiders: bool,
    /// The run ids of the claims on the GPUs that are open or out of reach.
    pub claims: BTreeSet<String>,
    /// The run ids of the waiters that alone keep a GPU from being open.
    pub holders: BTreeSet<String>,
    /// The run ids of other users' launches that have, or are about to get, a GPU that it could use.
    /// `None` while an earlier waiter of its own user is ahead.
    pub rivals: Option<BTreeSet<String>>,
    /// Counted from 1, among those that could use one of the same GPUs.
    pub place: usize,
    /// Whether it is the first of those, though another came before it.
    pub has_taken_the_lead: bool,
}

/// How one GPU stands for one waiter.
#[derive(PartialEq)]
enum Prospect {
    Taken,
    /// As far as claims go.
    Unbooked,
    /// The driver has just shown it to be.
    Free,
}

impl<'a> Occupancy<'a> {
    pub fn outlook(&self) -> Outlook {
        let ahead = self.turns_ahead(None);
        let reach = self.me.waiting.as_ref().map(|waiting| &waiting.reach);
        let out_of_reach = reach.map_or(&[][..], |reach| &reach.out_of_reach);
        let is_parked = reach.is_some_and(|reach| reach.parked);
        let mut outlook = Outlook {
            awaits_outsiders: is_parked || !out_of_reach.is_empty(),
            ..Outlook::default()
        };
        let mut rivals = BTreeSet::new();
        for identity in &self.me.gpus {
            let claims = self.rivals_on(identity).map(|claim| claim.run_id.clone());
            let mut before_it: Vec<&Booking> = self.rivals_on(identity).collect();
            if out_of_reach.contains(identity) {
                outlook.claims.extend(claims);
            } else if !is_parked && self.has_booked_room(identity) {
                if let Some(holder) = self.waiter_holding(identity, &ahead) {
                    outlook.holders.insert(holder.run_id.clone());
                    before_it.push(holder);
                } else {
                    outlook.open.push(identity.clone());
                    outlook.claims.extend(claims);
                }
            }
            before_it.retain(|other| other.user != self.me.user);
            rivals.extend(before_it.iter().map(|other| other.run_id.clone()));
        }
        // The first sibling to get its turn lets the others past the queue.
        let mut queue = self.bookings.queue.iter();
        if let Some(sibling) = queue.find(|waiter| waiter.is_sibling_of(self.me)) {
            outlook.holders.insert(sibling.run_id.clone());
        }
        let mut own_users = ahead.iter().filter(|turn| turn.waiter.user == self.me.user);
        let is_users_next = !own_users.any(|turn| turn.holds.iter().any(|gpu| self.me.covers(gpu)));
        outlook.rivals = is_users_next.then_some(rivals);
        let in_competition = ahead.iter().filter(|turn| turn.waiter.overlaps(self.me));
        outlook.place = in_competition.count() + 1;
        let queue = self.bookings.queue.iter();
        let mut earlier = queue.take_while(|waiter| waiter.run_id != self.me.run_id);
        outlook.has_taken_the_lead = outlook.place == 1
            && earlier.any(|waiter| waiter.overlaps(self.me) && self.gives_way_to(waiter));
        outlook
    }

    /// The whole queue, in the order that it would be served as things stand.
    pub fn queue_in_order(&self) -> Vec<Booking> {
        let turns = self.turns(self.bookings.queue.iter().collect(), None);
        turns.iter().map(|turn| turn.waiter.clone()).collect()
    }

    /// The turns that this launch has to respect. Without an inventory, only claims are weighed.
    pub(super) fn turns_ahead(&self, inventory: Option<&Inventory>) -> Vec<Turn<'a>> {
        let mut queue: Vec<&Booking> = self.bookings.queue.iter().collect();
        if queue.is_empty() || self.request.sharing() == Sharing::Anybody {
            return Vec::new();
        }
        match queue
            .iter_mut()
            .find(|waiter| waiter.run_id == self.me.run_id)
        {
            Some(own_ticket) => *own_ticket = self.me,
            None if self.me.waiting.is_some() => queue.push(self.me),
            // A launch that does not wait has no turn, and so comes after all.
            None => {}
        }
        let turns = self.turns(queue, inventory).into_iter();
        turns
            .take_while(|turn| turn.waiter.run_id != self.me.run_id)
            .filter(|turn| self.gives_way_to(turn.waiter))
            .collect()
    }

    /// The first of the waiters `ahead` that this GPU is being held for.
    pub(super) fn waiter_holding(
        &self,
        identity: &GpuIdentity,
        ahead: &[Turn<'a>],
    ) -> Option<&'a Booking> {
        let holder = ahead.iter().find(|turn| turn.holds.contains(&identity))?;
        let is_own_already = self.claims_on(identity).any(|claim| {
            self.bookings.encloses(claim, self.me) && !self.bookings.encloses(claim, holder.waiter)
        });
        (!is_own_already && !self.is_held_by_a_sibling(identity)).then_some(holder.waiter)
    }

    fn turns(&self, queue: Vec<&'a Booking>, inventory: Option<&Inventory>) -> Vec<Turn<'a>> {
        let requests: Vec<Request> = queue.iter().map(|waiter| waiter.request()).collect();
        let views: Vec<Occupancy> = (queue.iter().zip(&requests))
            .map(|(me, request)| Occupancy {
                me,
                request,
                ..*self
            })
            .collect();
        let inspected = inventory.map_or(Vec::new(), inspected_gpus);
        let contenders: Vec<Contender> = (queue.iter().zip(&views))
            .map(|(waiter, view)| contender(waiter, |gpu| view.prospect(gpu, &inspected)))
            .collect();
        order::turns(&self.bookings.claims, &contenders, |position, earlier| {
            views[position].gives_way_to(earlier)
        })
    }

    fn gives_way_to(&self, waiter: &Booking) -> bool {
        // A waiter outside an enclosing claim may be waiting for that claim to end, and so for this
        // launch. Only those inside every enclosing claim can go first. Nobody holds a GPU
        // while waiting for an attached claim, so that one is no way past the queue.
        let mut enclosing = self
            .bookings
            .outer_claims(self.me)
            .filter(|claim| !claim.attached);
        self.competes(waiter)
            && !waiter.is_sibling_of(self.me)
            && enclosing.all(|claim| self.bookings.encloses(claim, waiter))
    }

    fn prospect(&self, identity: &GpuIdentity, inspected: &[Inspected]) -> Prospect {
        match inspected.iter().find(|found| found.identity == *identity) {
            Some(Inspected { gpu, inventory, .. }) => {
                if !gpu.is_broken() && self.availability(gpu, identity, inventory).is_ok() {
                    Prospect::Free
                } else {
                    Prospect::Taken
                }
            }
            None if self.has_booked_room(identity) => Prospect::Unbooked,
            None => Prospect::Taken,
        }
    }

    /// Whether the claims alone leave this launch room on a GPU.
    pub(super) fn has_booked_room(&self, identity: &GpuIdentity) -> bool {
        if !self.blocking_claims(identity).is_empty() {
            return false;
        }
        let capacity = self.me.waiting.as_ref().and_then(|me| me.capacity_mib);
        let Some((share, capacity)) = self.me.memory_mib.zip(capacity) else {
            return true;
        };
        // On a GPU where nothing is seen to run, all of each share is still promised.
        let booked = self.promised(&Gpu::default(), identity);
        booked.saturating_add(share) <= capacity || self.is_held_by_a_sibling(identity)
    }
}

struct Inspected<'a> {
    identity: GpuIdentity,
    gpu: &'a Gpu,
    inventory: &'a Inventory,
}

/// A GPU outside this launch's scope was not asked who uses it.
fn inspected_gpus(inventory: &Inventory) -> Vec<Inspected<'_>> {
    let known = inventory.iter().filter(|(_, gpu)| {
        gpu.processes.is_some() || gpu.used_memory_mib.is_some() || gpu.is_broken()
    });
    let inspected = known.map(|(position, gpu)| Inspected {
        identity: inventory.identity(position),
        gpu,
        inventory,
    });
    inspected.collect()
}

/// A waiter's own word on what is out of its reach stands, unless such a GPU is seen to be free: it
/// looks only every few seconds, and must not lose its turn meanwhile.
fn contender(waiter: &Booking, prospect: impl Fn(&GpuIdentity) -> Prospect) -> Contender<'_> {
    let reach = waiter.waiting.as_ref().map(|waiting| &waiting.reach);
    let mut is_parked = reach.is_some_and(|reach| reach.parked);
    let mut wanted = Vec::new();
    let mut free = Vec::new();
    for gpu in &waiter.gpus {
        let prospect = prospect(gpu);
        if reach.is_some_and(|reach| reach.out_of_reach.contains(gpu)) {
            if prospect != Prospect::Free {
                continue;
            }
            is_parked = false;
        }
        wanted.push(gpu);
        if prospect != Prospect::Taken {
            free.push(gpu);
        }
    }
    if is_parked {
        wanted.clear();
        free.clear();
    }
    Contender {
        booking: waiter,
        wanted,
        free,
    }
}

//! The order in which waiters are served, and the idle GPUs that are kept for each of them.
//!
//! Every launch respects this order, whether or not it is willing to wait. Each works it out for
//! itself from the claim folder, so all arrive at the same one.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::booking::Booking;
use super::occupancy::Occupancy;
use crate::gpu::{GpuIdentity, GpuPosition, Inventory};
use crate::policy::Sharing;

/// One waiter's place in the order.
pub struct Turn<'a> {
    pub waiter: &'a Booking,
    /// The GPUs that are kept for it: those that it is about to take or, if too few are free, all
    /// that it could use.
    pub kept: Vec<&'a GpuIdentity>,
}

/// The turns that a launch has to respect. Without an inventory, only claims make a GPU busy.
pub fn turns_ahead<'a>(occupancy: &Occupancy<'a>, inventory: Option<&Inventory>) -> Vec<Turn<'a>> {
    let me = occupancy.me;
    let mut queue: Vec<&Booking> = occupancy.bookings.queue.iter().collect();
    if queue.is_empty() || occupancy.request.sharing() == Sharing::Anybody {
        return Vec::new();
    }
    match queue.iter_mut().find(|waiter| waiter.run_id == me.run_id) {
        Some(own_ticket) => *own_ticket = me,
        None if me.waiting.is_some() => queue.push(me),
        // A launch that does not wait has no turn, and so comes after all.
        None => {}
    }
    turns(occupancy, queue, inventory)
        .into_iter()
        .take_while(|turn| turn.waiter.run_id != me.run_id)
        .filter(|turn| occupancy.gives_way_to(turn.waiter))
        .collect()
}

/// The first of the waiters `ahead` for which a GPU is kept from this launch.
pub fn kept_for<'a>(
    occupancy: &Occupancy,
    identity: &GpuIdentity,
    ahead: &[Turn<'a>],
) -> Option<&'a Booking> {
    let Occupancy { me, bookings, .. } = occupancy;
    let waiter = ahead
        .iter()
        .find(|turn| turn.kept.contains(&identity))?
        .waiter;
    let mut claims = occupancy.claims_on(identity);
    let is_own_already =
        claims.any(|claim| bookings.encloses(claim, me) && !bookings.encloses(claim, waiter));
    (!is_own_already && !occupancy.is_held_by_a_sibling(identity)).then_some(waiter)
}

/// The whole queue, in the order that it would be served as things stand.
pub fn queue_in_order(occupancy: &Occupancy) -> Vec<Booking> {
    let turns = turns(occupancy, occupancy.bookings.queue.iter().collect(), None);
    turns.iter().map(|turn| turn.waiter.clone()).collect()
}

#[derive(Default)]
struct User<'a> {
    gpus: BTreeSet<&'a GpuIdentity>,
    /// The positions in the queue of this user's waiters that have no turn yet.
    waiters: VecDeque<usize>,
}

/// Puts `queue`, which is in the order of arrival, into the order of service.
fn turns<'a>(
    occupancy: &Occupancy<'a>,
    queue: Vec<&'a Booking>,
    inventory: Option<&Inventory>,
) -> Vec<Turn<'a>> {
    let mut users: BTreeMap<&str, User> = BTreeMap::new();
    for claim in &occupancy.bookings.claims {
        let user = users.entry(&claim.user).or_default();
        user.gpus.extend(&claim.gpus);
    }
    let mut overdue = VecDeque::new();
    for (position, waiter) in queue.iter().enumerate() {
        if waiter.is_overdue() {
            overdue.push_back(position);
        } else {
            let user = users.entry(&waiter.user).or_default();
            user.waiters.push_back(position);
        }
    }

    let probed = inventory.map(|inventory| (inventory, probed_gpus(inventory)));
    let mut turns: Vec<Turn> = Vec::new();
    while let Some(position) = overdue
        .pop_front()
        .or_else(|| next_in_fairness(&mut users, &queue))
    {
        let waiter = queue[position];
        let request = waiter.request();
        let view = Occupancy {
            me: waiter,
            request: &request,
            ..*occupancy
        };
        let (wanted, mut free) = wanted_and_free(waiter, |identity| {
            let seen = probed.as_ref().and_then(|(inventory, positions)| {
                let gpu = &inventory[*positions.get(identity)?];
                Some(!gpu.is_broken() && view.availability(gpu, identity, inventory).is_ok())
            });
            seen.or_else(|| (!view.has_booked_room(identity)).then_some(false))
        });
        free.retain(|gpu| {
            let mut earlier = turns.iter().filter(|turn| turn.kept.contains(gpu));
            !earlier.any(|turn| view.gives_way_to(turn.waiter))
        });
        let kept = match waiter.takes.and_then(|count| free.get(..count)) {
            Some(taken) => {
                // They count as its user's already, so that GPUs freed together are shared out too.
                users.entry(&waiter.user).or_default().gpus.extend(taken);
                taken.to_vec()
            }
            None => wanted,
        };
        turns.push(Turn { waiter, kept });
    }
    turns
}

/// The earliest waiter of the user who holds the fewest GPUs.
///
/// A waiter that has once been first in this order wins a tie against one that arrived earlier.
/// Otherwise a sweep would be first again each time that its last job ended, and the GPUs that were
/// kept for a large waiter would have idled in vain.
fn next_in_fairness(users: &mut BTreeMap<&str, User>, queue: &[&Booking]) -> Option<usize> {
    let waiting = users.values_mut().filter(|user| !user.waiters.is_empty());
    let next = waiting.min_by_key(|user| {
        let position = user.waiters[0];
        let loses_ties = !queue[position].has_taken_the_lead();
        (user.gpus.len(), loses_ties, position)
    })?;
    next.waiters.pop_front()
}

/// The GPUs whose use is known. One outside this launch's scope was not asked who uses it.
fn probed_gpus(inventory: &Inventory) -> BTreeMap<GpuIdentity, GpuPosition> {
    let known = inventory.iter().filter(|(_, gpu)| {
        gpu.processes.is_some() || gpu.used_memory_mib.is_some() || gpu.is_broken()
    });
    known
        .map(|(position, _)| (inventory.identity(position), position))
        .collect()
}

/// The GPUs that a waiter could have once jobs end, and those of them that it could have now.
///
/// `is_free` is `None` for a GPU that claims leave open and the driver was not asked about. What the
/// waiter's ticket says is out of its reach stands, unless that GPU has just been seen to be free:
/// the waiter looks only every few seconds, and must not lose its turn meanwhile.
fn wanted_and_free(
    waiter: &Booking,
    is_free: impl Fn(&GpuIdentity) -> Option<bool>,
) -> (Vec<&GpuIdentity>, Vec<&GpuIdentity>) {
    let mut is_parked = waiter.reach().parked;
    let mut wanted = Vec::new();
    let mut free = Vec::new();
    for gpu in &waiter.gpus {
        let is_free = is_free(gpu);
        if waiter.reach().out_of_reach.contains(gpu) {
            if is_free != Some(true) {
                continue;
            }
            is_parked = false;
        }
        wanted.push(gpu);
        if is_free != Some(false) {
            free.push(gpu);
        }
    }
    if is_parked {
        return Default::default();
    }
    (wanted, free)
}

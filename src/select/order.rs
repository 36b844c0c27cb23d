//! The queue's order: who goes first, and which GPUs each waiter keeps from those behind it.
//!
//! Every launch works this out for itself from the claim folder, so all arrive at the same order.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::{Booking, Outlook};
use crate::gpu::GpuIdentity;

/// A waiter, and how the GPUs stand for it if the rest of the queue is left aside.
pub(super) struct Contender<'a> {
    pub booking: &'a Booking,
    /// The GPUs that it could have once jobs end. None, if those would not be enough.
    pub wanted: Vec<&'a GpuIdentity>,
    /// Those of them that it could have now.
    pub free: Vec<&'a GpuIdentity>,
}

/// One place in the order.
pub(super) struct Turn<'a> {
    pub waiter: &'a Booking,
    /// What it is about to take or, if too few are free, all that it wants.
    pub holds: Vec<&'a GpuIdentity>,
}

/// Puts `queue`, which is in the order of arrival, into the order of service.
///
/// `gives_way(position, earlier)` says whether `queue[position]` has to respect an earlier turn.
pub(super) fn turns<'a>(
    claims: &'a [Booking],
    queue: &[Contender<'a>],
    gives_way: impl Fn(usize, &Booking) -> bool,
) -> Vec<Turn<'a>> {
    let mut users: BTreeMap<&str, User> = BTreeMap::new();
    for claim in claims {
        let user = users.entry(&claim.user).or_default();
        user.gpus.extend(&claim.gpus);
    }
    let gpus_by_arrival = gpus_served_by_arrival(queue);
    let mut by_arrival = VecDeque::new();
    for (position, Contender { booking, .. }) in queue.iter().enumerate() {
        let mut gpus = booking.gpus.iter();
        if booking.is_overdue() || gpus.any(|gpu| gpus_by_arrival.contains(gpu)) {
            by_arrival.push_back(position);
        } else {
            let user = users.entry(&booking.user).or_default();
            user.waiters.push_back(position);
        }
    }

    let mut turns: Vec<Turn> = Vec::new();
    while let Some(position) = by_arrival
        .pop_front()
        .or_else(|| next_in_fairness(&mut users, queue))
    {
        let contender = &queue[position];
        let waiter = contender.booking;
        let mut free = contender.free.clone();
        free.retain(|gpu| {
            let mut holders = turns.iter().filter(|turn| turn.holds.contains(gpu));
            !holders.any(|turn| gives_way(position, turn.waiter))
        });
        let holds = match waiter.takes.and_then(|count| free.get(..count)) {
            Some(taken) => {
                // Counted as held already, so that GPUs freed together are shared out too.
                users.entry(&waiter.user).or_default().gpus.extend(taken);
                taken.to_vec()
            }
            None => contender.wanted.clone(),
        };
        turns.push(Turn { waiter, holds });
    }
    turns
}

#[derive(Default)]
struct User<'a> {
    gpus: BTreeSet<&'a GpuIdentity>,
    /// Positions in the queue, of those that have no turn yet.
    waiters: VecDeque<usize>,
}

/// The earliest waiter of the user who holds the fewest GPUs.
///
/// One that has taken the lead keeps it in a tie. Otherwise a sweep would be first again each time
/// that its last job ended, and the GPUs that were kept for a large waiter would idle in vain.
fn next_in_fairness(users: &mut BTreeMap<&str, User>, queue: &[Contender]) -> Option<usize> {
    let waiting = users.values_mut().filter(|user| !user.waiters.is_empty());
    let next = waiting.min_by_key(|user| {
        let position = user.waiters[0];
        let loses_ties = !queue[position].booking.has_taken_the_lead();
        (user.gpus.len(), loses_ties, position)
    })?;
    next.waiters.pop_front()
}

/// A waiter of the first release knows no order but arrival. Were another order used for its GPUs,
/// or for others that their waiters could take, two launches could each wait for the other.
fn gpus_served_by_arrival<'a>(queue: &[Contender<'a>]) -> BTreeSet<&'a GpuIdentity> {
    let mut gpus = BTreeSet::new();
    loop {
        let before = gpus.len();
        for Contender { booking, .. } in queue {
            if booking.waiting.is_none() || booking.gpus.iter().any(|gpu| gpus.contains(gpu)) {
                gpus.extend(&booking.gpus);
            }
        }
        if gpus.len() == before {
            return gpus;
        }
    }
}

/// How many other users' launches may go first before a waiter goes by its arrival alone.
pub(super) const MOST_PASSES: usize = 16;

/// How a waiter has fared. The folder keeps no history, so each waiter keeps its own, and says in its
/// ticket what follows from it.
#[derive(Default)]
pub struct Passes {
    /// The launches that have gone before it. `None` until the waiter is its user's next.
    seen: Option<BTreeSet<String>>,
    count: usize,
    has_taken_the_lead: bool,
}

impl Passes {
    pub fn note(&mut self, outlook: &Outlook) {
        let Some(rivals) = outlook.rivals.as_ref().filter(|_| !self.is_overdue()) else {
            return;
        };
        self.has_taken_the_lead |= outlook.has_taken_the_lead;
        let seen = self.seen.get_or_insert_with(|| rivals.clone());
        for run_id in rivals {
            self.count += usize::from(seen.insert(run_id.clone()));
        }
    }

    pub fn mark(&self, waiter: &mut Booking) {
        if let Some(waiting) = &mut waiter.waiting {
            waiting.overdue = self.is_overdue();
            waiting.has_taken_the_lead = self.has_taken_the_lead;
        }
    }

    fn is_overdue(&self) -> bool {
        // The last one counted may be only about to go.
        self.count > MOST_PASSES
    }
}

//! The queue's order: which earlier waiters a launch has to let go first.

use std::collections::{BTreeSet, HashMap};

use super::busy::Usage;
use super::{Booking, Occupancy};
use crate::gpu::{Gpu, GpuIdentity, Inventory};
use crate::policy::Sharing;

/// What a waiter has to watch. It is drawn from the claim folder alone, at no cost to the driver.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outlook {
    /// The GPUs that neither the queue nor a claim keeps from it. Only the driver knows if they are free.
    pub open: Vec<GpuIdentity>,
    /// The run ids of the claims on the GPUs for which it is next in line.
    pub claims: BTreeSet<String>,
    /// The run ids of the waiters directly ahead of it.
    pub predecessors: BTreeSet<String>,
    /// Counted from 1, among those that could use one of the same GPUs.
    pub place: usize,
}

/// By run id, the idle GPUs that a waiter is about to take.
pub(super) type Allotments<'a> = HashMap<&'a str, Vec<GpuIdentity>>;

impl<'a> Occupancy<'a> {
    pub fn outlook(&self) -> Outlook {
        let mut outlook = Outlook::default();
        let mut ahead = BTreeSet::new();
        for identity in &self.me.gpus {
            let waiters = self.waiters_ahead_on(identity);
            ahead.extend(waiters.iter().map(|waiter| &waiter.run_id));
            if let Some(last) = waiters.last() {
                outlook.predecessors.insert(last.run_id.clone());
                continue;
            }
            let rivals = self.rivals_on(identity);
            outlook
                .claims
                .extend(rivals.map(|claim| claim.run_id.clone()));
            if self.blocking_claims(identity).is_empty() {
                outlook.open.push(identity.clone());
            }
        }
        // The first sibling to get its turn lets the others past the queue.
        let mut queue = self.bookings.queue.iter();
        if let Some(sibling) = queue.find(|waiter| waiter.is_sibling_of(self.me)) {
            outlook.predecessors.insert(sibling.run_id.clone());
        }
        outlook.place = ahead.len() + 1;
        outlook
    }

    /// The first earlier waiter that this GPU is being held for.
    pub(super) fn waiter_holding(
        &self,
        identity: &GpuIdentity,
        allotments: &Allotments,
    ) -> Option<&'a Booking> {
        self.waiters_ahead_on(identity).into_iter().find(|waiter| {
            let allotted = allotments.get(waiter.run_id.as_str());
            allotted.is_none_or(|gpus| gpus.contains(identity))
        })
    }

    /// The earlier waiters that have the right of way on a GPU, first to last.
    fn waiters_ahead_on(&self, identity: &GpuIdentity) -> Vec<&'a Booking> {
        if self.request.sharing() == Sharing::Anybody || self.is_held_by_a_sibling(identity) {
            return Vec::new();
        }
        // A waiter outside an enclosing claim may be waiting for that claim to end, and so for this
        // launch. Only those inside every enclosing claim can go first.
        let enclosing: Vec<&Booking> = self.bookings.outer_claims(self.me).collect();
        let ahead = self.bookings.queue.iter().filter(|waiter| {
            waiter.covers(identity)
                && self.competes(waiter)
                && !waiter.is_sibling_of(self.me)
                && enclosing
                    .iter()
                    .all(|claim| self.bookings.encloses(claim, waiter))
        });
        ahead.collect()
    }

    /// The waiters for whom enough GPUs stand idle. They are about to start, and need not hold up
    /// anybody on the other GPUs.
    pub(super) fn allot_idle_gpus(&self, inventory: &Inventory) -> Allotments<'a> {
        let mut allotments = Allotments::new();
        if self.bookings.queue.is_empty() {
            return allotments;
        }
        let mut idle: Vec<(&Gpu, GpuIdentity)> = inventory
            .iter()
            .map(|(position, gpu)| (gpu, inventory.identity(position)))
            .filter(|(gpu, identity)| self.is_idle(gpu, identity, inventory))
            .collect();
        for waiter in &self.bookings.queue {
            let taken: Vec<GpuIdentity> = idle
                .iter()
                .filter(|(gpu, identity)| {
                    waiter.covers(identity) && gpu.available_mib() >= waiter.memory_mib
                })
                .take(waiter.takes.unwrap_or(0))
                .map(|(_, identity)| identity.clone())
                .collect();
            if waiter.takes == Some(taken.len()) {
                idle.retain(|(_, identity)| !taken.contains(identity));
                allotments.insert(&waiter.run_id, taken);
            } else {
                idle.retain(|(_, identity)| !waiter.covers(identity));
            }
        }
        allotments
    }

    fn is_idle(&self, gpu: &Gpu, identity: &GpuIdentity, inventory: &Inventory) -> bool {
        // A GPU outside this launch's scope was not asked who uses it.
        let use_is_known = gpu.processes.is_some() || gpu.used_memory_mib.is_some();
        use_is_known
            && !gpu.is_broken()
            && self.claims_on(identity).next().is_none()
            && !matches!(self.usage(gpu, inventory), Usage::Busy(_))
    }
}

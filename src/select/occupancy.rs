//! Whether a GPU is free for this launch, now.

use std::collections::{HashMap, HashSet};

use super::{Booking, Bookings, Lineages, Obstacle};
use crate::gpu::{ComputeMode, Gpu, Inventory, Process};
use crate::policy::Sharing;

/// What a waiter has to watch. It is drawn from the claim folder alone, at no cost to the driver.
#[derive(Debug, Default, PartialEq)]
pub struct Outlook {
    /// The GPUs that neither the queue nor a whole claim keeps from it. Only the driver knows if they are free.
    pub open: Vec<String>,
    /// The run ids of the claims on the GPUs for which it is next in line.
    pub claims: Vec<String>,
    /// The run ids of the waiters directly ahead of it.
    pub predecessors: Vec<String>,
    /// Counted from 1, among those that could use one of the same GPUs.
    pub place: usize,
}

/// The claims, the queue and the processes, as they bear on one launch.
pub struct Occupancy<'a> {
    pub me: &'a Booking,
    pub sharing: Sharing,
    pub bookings: &'a Bookings,
    pub lineages: &'a Lineages,
}

impl<'a> Occupancy<'a> {
    /// In a job, occupants from outside it are the scheduler's business, unless memory has to add up.
    pub fn minds_strangers(&self) -> bool {
        self.me.job.is_none() || matches!(self.sharing, Sharing::Beside(_))
    }

    fn encloses_me(&self, claim: &Booking) -> bool {
        self.bookings.encloses(claim, self.me)
    }

    fn competes(&self, other: &Booking) -> bool {
        !self.encloses_me(other) && (self.minds_strangers() || other.job == self.me.job)
    }

    fn claims_on(&self, identity: &str) -> impl Iterator<Item = &'a Booking> {
        self.bookings
            .claims
            .iter()
            .filter(move |claim| claim.covers(identity))
    }

    /// The competing claims that rule the GPU out whatever the driver says.
    pub fn blocking_claims(&self, identity: &str) -> Vec<Booking> {
        let blocks = |claim: &&Booking| match self.sharing {
            Sharing::Anybody => false,
            Sharing::Beside(_) if claim.memory_mib.is_some() => false,
            _ => self.competes(claim) && !self.is_siblings(claim),
        };
        self.claims_on(identity).filter(blocks).cloned().collect()
    }

    /// A sibling's own claim, or one inside it: a late rank must not be kept out by what an early one has started.
    fn is_siblings(&self, claim: &Booking) -> bool {
        let is_outer =
            |outer: &Booking| claim.within.contains(&outer.run_id) && outer.is_sibling_of(self.me);
        claim.is_sibling_of(self.me)
            || (!claim.within.is_empty() && self.bookings.claims.iter().any(is_outer))
    }

    /// A sibling has already found the GPU free and waited its turn, for all its ranks.
    fn held_by_sibling(&self, identity: &str) -> bool {
        self.claims_on(identity)
            .any(|claim| claim.is_sibling_of(self.me))
    }

    /// The earlier waiters that have the right of way on a GPU, first to last.
    fn ahead_on(&self, identity: &str) -> impl Iterator<Item = &'a Booking> {
        let exempt = self.sharing == Sharing::Anybody || self.held_by_sibling(identity);
        // A waiter outside an enclosing claim may be waiting for that claim to end, and so for this launch.
        let walls: Vec<&Booking> = self
            .bookings
            .claims
            .iter()
            .filter(|claim| self.me.within.contains(&claim.run_id))
            .collect();
        self.bookings.queue.iter().filter(move |waiter| {
            !exempt
                && waiter.covers(identity)
                && self.competes(waiter)
                && !waiter.is_sibling_of(self.me)
                && walls
                    .iter()
                    .all(|wall| self.bookings.encloses(wall, waiter))
        })
    }

    pub fn outlook(&self, identities: &[String]) -> Outlook {
        let mut outlook = Outlook::default();
        let mut ahead = HashSet::new();
        for identity in identities {
            let waiters: Vec<&Booking> = self.ahead_on(identity).collect();
            ahead.extend(waiters.iter().map(|waiter| &waiter.run_id));
            if let Some(last) = waiters.last() {
                outlook.predecessors.push(last.run_id.clone());
                continue;
            }
            let claims = self
                .claims_on(identity)
                .filter(|claim| self.competes(claim));
            outlook
                .claims
                .extend(claims.map(|claim| claim.run_id.clone()));
            if self.blocking_claims(identity).is_empty() {
                outlook.open.push(identity.clone());
            }
        }
        // The first sibling to get its turn lets the others past the queue.
        let siblings = self
            .bookings
            .queue
            .iter()
            .filter(|waiter| waiter.is_sibling_of(self.me));
        outlook
            .predecessors
            .extend(siblings.take(1).map(|waiter| waiter.run_id.clone()));
        for run_ids in [&mut outlook.claims, &mut outlook.predecessors] {
            run_ids.sort();
            run_ids.dedup();
        }
        Outlook {
            place: ahead.len() + 1,
            ..outlook
        }
    }

    /// For each of `positions`, the memory that the launch would find there, or what is in its way.
    pub fn assess(
        &self,
        inventory: &Inventory,
        positions: &[usize],
    ) -> Vec<Result<Option<u64>, Obstacle>> {
        let served = self.allot_idle_gpus(inventory);
        let assess = |&position: &usize| {
            let (gpu, identity) = (
                &inventory.gpus[position],
                inventory.identity(&inventory.gpus[position]),
            );
            let mps = inventory
                .driver(gpu.vendor)
                .is_some_and(|driver| driver.mps);
            let room = self.room(gpu, &identity, inventory)?;
            // Under MPS the server holds the one context, and its clients share it.
            if gpu.compute_mode == Some(ComputeMode::Exclusive) && !mps {
                self.alone(gpu, &identity)
                    .map_err(|inner| Obstacle::Exclusive(inner.into()))?;
            }
            let wants_it = |waiter: &&Booking| {
                let allotment = served.iter().find(|(run_id, _)| *run_id == waiter.run_id);
                allotment.is_none_or(|(_, gpus)| gpus.contains(&identity))
            };
            self.ahead_on(&identity)
                .find(wants_it)
                .map_or(Ok(room), |w| Err(Obstacle::Queued(w.clone().into())))
        };
        positions.iter().map(assess).collect()
    }

    pub fn claim_count(&self, identity: &str) -> usize {
        self.claims_on(identity)
            .filter(|claim| self.competes(claim))
            .count()
    }

    /// The waiters for whom enough GPUs stand idle, each with those GPUs. They are about to start, and need
    /// not hold up anybody on the others.
    fn allot_idle_gpus(&self, inventory: &Inventory) -> Vec<(&'a str, Vec<String>)> {
        let mut served = Vec::new();
        if self.bookings.queue.is_empty() {
            return served;
        }
        let mut idle: Vec<(&Gpu, String)> = inventory
            .gpus
            .iter()
            .map(|gpu| (gpu, inventory.identity(gpu)))
            .collect();
        idle.retain(|(gpu, identity)| {
            gpu.fault.is_none()
                && self.claims_on(identity).next().is_none()
                && self.unused(gpu).is_ok()
        });
        for waiter in &self.bookings.queue {
            let fits =
                |gpu: &Gpu| waiter.memory_mib.is_none() || gpu.free_memory_mib >= waiter.memory_mib;
            let suitable = idle
                .iter()
                .filter(|(gpu, identity)| waiter.covers(identity) && fits(gpu));
            let taken: Vec<String> = suitable
                .take(waiter.takes.unwrap_or(0))
                .map(|(_, id)| id.clone())
                .collect();
            if waiter.takes == Some(taken.len()) {
                idle.retain(|(_, identity)| !taken.contains(identity));
                served.push((waiter.run_id.as_str(), taken));
            } else {
                idle.retain(|(_, identity)| !waiter.covers(identity));
            }
        }
        served
    }

    fn room(
        &self,
        gpu: &Gpu,
        identity: &str,
        inventory: &Inventory,
    ) -> Result<Option<u64>, Obstacle> {
        let claims = self.blocking_claims(identity);
        if !claims.is_empty() {
            return Err(Obstacle::Claimed(claims));
        }
        match self.sharing {
            Sharing::Beside(_)
                if self.me.joint_group().is_some() && self.held_by_sibling(identity) =>
            {
                Ok(gpu.free_memory_mib)
            }
            Sharing::Beside(size) => {
                let free = gpu.free_memory_mib.unwrap_or(0);
                let same_memory = inventory
                    .gpus
                    .iter()
                    .filter(|other| other.shares_memory_with(gpu));
                let promised = same_memory
                    .map(|other| self.promised(other, &inventory.identity(other)))
                    .fold(0, u64::saturating_add);
                let room = free.checked_sub(promised).filter(|&room| room >= size.0);
                room.map(Some).ok_or(Obstacle::NoRoom {
                    free,
                    promised,
                    needed: size.0,
                })
            }
            Sharing::Nobody if self.minds_strangers() && !self.held_by_sibling(identity) => {
                self.unused(gpu).map(|()| gpu.free_memory_mib)
            }
            _ => Ok(gpu.free_memory_mib),
        }
    }

    /// What the competing shares have yet to allocate. Ranks that hold a GPU jointly have one share between them.
    fn promised(&self, gpu: &Gpu, identity: &str) -> u64 {
        let mut shares: HashMap<&str, u64> = HashMap::new();
        for claim in self
            .claims_on(identity)
            .filter(|claim| self.competes(claim))
        {
            let share = shares
                .entry(claim.joint_group().unwrap_or(&claim.run_id))
                .or_insert(u64::MAX);
            *share = self.unallocated(claim, gpu, identity).min(*share);
        }
        shares.into_values().fold(0, u64::saturating_add)
    }

    /// The part of a share that free memory does not show yet. Shares inside it answer for themselves.
    fn unallocated(&self, claim: &Booking, gpu: &Gpu, identity: &str) -> u64 {
        let is_own = |process: &&Process| {
            self.owner(process)
                .is_some_and(|owner| owner.run_id == claim.run_id)
        };
        let allocated = gpu
            .processes
            .iter()
            .flatten()
            .filter(is_own)
            .filter_map(|process| process.used_memory_mib);
        let is_inner = |other: &&Booking| {
            other.within.contains(&claim.run_id) && other.within.len() <= claim.within.len() + 1
        };
        let handed_on = self
            .claims_on(identity)
            .filter(is_inner)
            .filter_map(|inner| inner.memory_mib);
        allocated
            .chain(handed_on)
            .fold(claim.memory_mib.unwrap_or(0), u64::saturating_sub)
    }

    fn owner(&self, process: &Process) -> Option<&Booking> {
        self.bookings.owner(process.pid, self.lineages)
    }

    /// The GPU's processes: those of the enclosing launches, and the others.
    fn split_processes(&self, gpu: &Gpu) -> (Vec<Process>, Vec<Process>) {
        let is_enclosing = |process: &Process| {
            self.owner(process)
                .is_some_and(|owner| self.encloses_me(owner))
        };
        gpu.processes
            .iter()
            .flatten()
            .cloned()
            .partition(is_enclosing)
    }

    fn unused(&self, gpu: &Gpu) -> Result<(), Obstacle> {
        let (enclosing, others) = self.split_processes(gpu);
        if !others.is_empty() {
            return Err(Obstacle::Processes(others));
        }
        // A process of unknown size may account for all of it.
        let excused = enclosing
            .iter()
            .map(|process| process.used_memory_mib.unwrap_or(u64::MAX));
        let unexplained = |used| {
            excused
                .chain(gpu.graphics_memory_mib)
                .fold(used, u64::saturating_sub)
        };
        match gpu.used_memory_mib.zip(gpu.total_memory_mib) {
            Some((used, total)) if unexplained(used) > total / 4 => {
                Err(Obstacle::Memory { used, total })
            }
            _ => Ok(()),
        }
    }

    /// Exclusive mode allows one context, so no request can share.
    fn alone(&self, gpu: &Gpu, identity: &str) -> Result<(), Obstacle> {
        let leaves_it =
            |claim: &Booking| claim.is_sibling_of(self.me) && claim.joint_group().is_some();
        let (siblings, rivals): (Vec<&Booking>, _) = self
            .claims_on(identity)
            .filter(|claim| self.competes(claim))
            .partition(|claim| leaves_it(claim));
        let (_, others) = self.split_processes(gpu);
        if !rivals.is_empty() {
            Err(Obstacle::Claimed(rivals.into_iter().cloned().collect()))
        } else if siblings.is_empty() && self.minds_strangers() && !others.is_empty() {
            Err(Obstacle::Processes(others))
        } else {
            Ok(())
        }
    }
}

//! Whether a GPU is free for this launch now, given the claims, the queue and the processes.

use std::collections::HashMap;

use super::busy::{self, Evidence, Usage};
use super::{Booking, Bookings, Lineages, Obstacle};
use crate::gpu::{ComputeMode, Gpu, GpuIdentity, GpuPosition, Inventory, Process, Size};
use crate::policy::{HostFile, Request, Sharing};

/// The other launches and processes, as they bear on one launch.
#[derive(Clone, Copy)]
pub struct Occupancy<'a> {
    /// This launch, as the queue would hold it.
    pub me: &'a Booking,
    pub request: &'a Request,
    pub host: &'a HostFile,
    pub bookings: &'a Bookings,
    pub lineages: &'a Lineages,
}

/// What a launch would find on a GPU that is free for it.
#[derive(Clone, Copy, Debug)]
pub struct Free {
    /// The memory that it could allocate, in MiB.
    pub room: Option<u64>,
    /// Memory that no visible process holds, where it is enough to mention.
    pub unexplained_mib: Option<u64>,
    /// How many claims it would share the GPU with.
    pub claims: usize,
}

impl<'a> Occupancy<'a> {
    /// For each of `positions`, what the launch would find there, or what is in its way.
    pub fn assess(
        &self,
        inventory: &Inventory,
        positions: &[GpuPosition],
    ) -> Vec<Result<Free, Obstacle>> {
        let ahead = self.turns_ahead(Some(inventory));
        let verdicts = positions.iter().map(|&position| {
            let identity = inventory.identity(position);
            let free = self.availability(&inventory[position], &identity, inventory)?;
            match self.waiter_holding(&identity, &ahead) {
                Some(waiter) => Err(Obstacle::Queued(waiter.clone().into())),
                None => Ok(free),
            }
        });
        verdicts.collect()
    }

    /// Whether processes that gpurun did not start keep this launch off a GPU.
    pub(super) fn wants_idle_gpu(&self) -> bool {
        self.request.sharing() == Sharing::Nobody && self.counts_outsiders()
    }

    /// In a job, occupants from outside it are the scheduler's business, unless memory has to add up.
    fn counts_outsiders(&self) -> bool {
        self.me.job.is_none() || matches!(self.request.sharing(), Sharing::Beside(_))
    }

    pub(super) fn competes(&self, other: &Booking) -> bool {
        !self.bookings.encloses(other, self.me)
            && !self.me.was_placed_beside(other)
            && (self.counts_outsiders() || self.me.is_in_job_with(other))
    }

    /// What a job finds on a GPU that was granted to it alone. It is no reason to refuse, since the
    /// job has no other GPU to go to.
    pub(super) fn intruder(
        &self,
        position: GpuPosition,
        inventory: &Inventory,
    ) -> Option<Obstacle> {
        let has_part = (self.me.tenancy.as_ref()).is_some_and(|own| own.has_part_of_gpu);
        if self.me.job.is_none() || has_part || self.request.sharing() != Sharing::Nobody {
            return None;
        }
        // An earlier launch of the job has said so already, and what is there now may be its own.
        let identity = inventory.identity(position);
        if (self.claims_on(&identity)).any(|claim| self.me.is_in_job_with(claim)) {
            return None;
        }
        match self.usage(&inventory[position], inventory) {
            Usage::Busy(obstacle) => Some(obstacle),
            _ => None,
        }
    }

    /// For a launch in a job: the claims from outside it that the scheduler did not mean to be there.
    pub(super) fn foreign_claims(&self, identity: &GpuIdentity) -> Option<Obstacle> {
        let foreign = self.claims_on(identity).filter(|claim| {
            !self.me.is_in_job_with(claim)
                && !self.bookings.encloses(claim, self.me)
                && !self.me.was_placed_beside(claim)
        });
        let foreign: Vec<Booking> = foreign.cloned().collect();
        (!foreign.is_empty()).then_some(Obstacle::Claimed(foreign))
    }

    pub(super) fn claims_on(&self, identity: &GpuIdentity) -> impl Iterator<Item = &'a Booking> {
        let claims = self.bookings.claims.iter();
        claims.filter(move |claim| claim.covers(identity))
    }

    pub(super) fn rivals_on(&self, identity: &GpuIdentity) -> impl Iterator<Item = &'a Booking> {
        self.claims_on(identity)
            .filter(|claim| self.competes(claim))
    }

    /// The claims that rule the GPU out whatever the driver says.
    pub(super) fn blocking_claims(&self, identity: &GpuIdentity) -> Vec<Booking> {
        let blocking = self
            .rivals_on(identity)
            .filter(|claim| match self.request.sharing() {
                Sharing::Anybody => false,
                Sharing::Beside(_) if claim.memory_mib.is_some() => false,
                _ => !self.belongs_to_a_sibling(claim),
            });
        blocking.cloned().collect()
    }

    /// A sibling's own claim, or one inside it: a late rank must not be kept out by what an early
    /// one has started.
    fn belongs_to_a_sibling(&self, claim: &Booking) -> bool {
        claim.is_sibling_of(self.me)
            || (self.bookings.outer_claims(claim)).any(|outer| outer.is_sibling_of(self.me))
    }

    /// A sibling has already found the GPU free and waited its turn, for all its ranks.
    pub(super) fn is_held_by_a_sibling(&self, identity: &GpuIdentity) -> bool {
        self.claims_on(identity)
            .any(|claim| claim.is_sibling_of(self.me))
    }

    /// Whether the GPU is free, leaving the queue aside.
    pub(super) fn availability(
        &self,
        gpu: &Gpu,
        identity: &GpuIdentity,
        inventory: &Inventory,
    ) -> Result<Free, Obstacle> {
        if let Some(withheld) = self.withheld(gpu, identity, inventory) {
            return Err(Obstacle::Withheld(withheld.into()));
        }
        let blocking = self.blocking_claims(identity);
        if !blocking.is_empty() {
            return Err(Obstacle::Claimed(blocking));
        }
        let mut free = Free {
            room: gpu.free_memory_mib,
            unexplained_mib: None,
            claims: self.rivals_on(identity).count(),
        };
        let joins_siblings = self.is_held_by_a_sibling(identity);
        if let Sharing::Beside(size) = self.request.sharing() {
            // Ranks that hold a GPU jointly have one share between them, and it is booked already.
            if !(joins_siblings && self.me.joint_group().is_some()) {
                free.room = Some(self.room_for_share(size, gpu, inventory)?);
            }
        } else if self.wants_idle_gpu() && !joins_siblings {
            match self.usage(gpu, inventory) {
                Usage::Idle => {}
                Usage::Doubtful(mib) => free.unexplained_mib = Some(mib),
                Usage::Busy(obstacle) => return Err(obstacle),
            }
        }
        // Under MPS the server holds the one context, and its clients share it.
        let under_mps = inventory
            .driver(gpu.vendor)
            .is_some_and(|driver| driver.mps);
        if gpu.compute_mode == Some(ComputeMode::Exclusive) && !under_mps {
            self.check_alone(gpu, identity, inventory)
                .map_err(|inner| Obstacle::Exclusive(inner.into()))?;
        }
        Ok(free)
    }

    pub(super) fn usage(&self, gpu: &Gpu, inventory: &Inventory) -> Usage {
        let processes = gpu.processes.iter().flatten();
        let enclosing: Vec<u32> = processes
            .filter(|process| {
                let owner = self.owner(process);
                owner.is_some_and(|owner| self.bookings.encloses(owner, self.me))
            })
            .map(|process| process.pid)
            .chain(self.me.attaching_to)
            .collect();
        let requested = self.request.ignore_processes.as_deref().unwrap_or_default();
        busy::judge(&Evidence {
            gpu,
            platform: inventory.platform,
            ignored: &[&self.host.ignore_processes, requested].concat(),
            enclosing: &enclosing,
        })
    }

    fn owner(&self, process: &Process) -> Option<&Booking> {
        self.bookings.owner(process.pid, self.lineages)
    }

    /// Exclusive mode allows one context, so no request can share.
    fn check_alone(
        &self,
        gpu: &Gpu,
        identity: &GpuIdentity,
        inventory: &Inventory,
    ) -> Result<(), Obstacle> {
        // Ranks that hold GPUs jointly leave each of them to one rank.
        let (siblings, rivals): (Vec<Booking>, Vec<Booking>) = self
            .rivals_on(identity)
            .cloned()
            .partition(|claim| claim.is_sibling_of(self.me) && claim.joint_group().is_some());
        if !rivals.is_empty() {
            return Err(Obstacle::Claimed(rivals));
        }
        match self.usage(gpu, inventory) {
            Usage::Busy(obstacle) if siblings.is_empty() && self.counts_outsiders() => {
                Err(obstacle)
            }
            _ => Ok(()),
        }
    }

    /// The available memory, less what other shares have yet to allocate, if that leaves `size`.
    fn room_for_share(
        &self,
        size: Size,
        gpu: &Gpu,
        inventory: &Inventory,
    ) -> Result<u64, Obstacle> {
        let mut promised = 0u64;
        let mut taken_from_same_memory = 0;
        for (position, other) in inventory.iter() {
            if other.shares_memory_with(gpu) {
                let identity = inventory.identity(position);
                promised = promised.saturating_add(self.promised(other, &identity));
                taken_from_same_memory += u64::from(self.me.covers(&identity));
            }
        }
        // Several integrated GPUs draw on the one host, so a share of each is that many shares.
        let shares = match gpu.host_memory {
            Some(_) => taken_from_same_memory
                .min(self.me.takes.unwrap_or(1) as u64)
                .max(1),
            None => 1,
        };
        let free = match gpu.host_memory {
            Some(host) if shares > 1 => host.available_mib,
            _ => gpu.available_mib().unwrap_or(0),
        };
        let needed = size.0.saturating_mul(shares);
        let room = free.checked_sub(promised).filter(|&room| room >= needed);
        room.ok_or(Obstacle::NoRoom {
            free,
            promised,
            needed,
        })
    }

    /// What the rival shares of one GPU have yet to allocate.
    pub(super) fn promised(&self, gpu: &Gpu, identity: &GpuIdentity) -> u64 {
        let mut by_holder: HashMap<&str, u64> = HashMap::new();
        for claim in self.rivals_on(identity) {
            // Ranks that hold a GPU jointly are one holder.
            let holder = claim.joint_group().unwrap_or(&claim.run_id);
            let share = by_holder.entry(holder).or_insert(u64::MAX);
            *share = self.unallocated(claim, gpu, identity).min(*share);
        }
        by_holder.into_values().fold(0, u64::saturating_add)
    }

    /// The part of a share that free memory does not show yet. Shares inside it count for themselves.
    fn unallocated(&self, claim: &Booking, gpu: &Gpu, identity: &GpuIdentity) -> u64 {
        let processes = gpu.processes.iter().flatten();
        let allocated = processes
            .filter(|process| {
                self.owner(process)
                    .is_some_and(|owner| owner.run_id == claim.run_id)
            })
            .filter_map(|process| process.used_memory_mib);
        let handed_on = self
            .claims_on(identity)
            .filter(|inner| inner.is_directly_inside(claim))
            .filter_map(|inner| inner.memory_mib);
        allocated
            .chain(handed_on)
            .fold(claim.memory_mib.unwrap_or(0), u64::saturating_sub)
    }
}

//! Whether a GPU is free for this launch now, given the claims and the processes on it.

use std::collections::{BTreeMap, HashMap};

use super::booking::{Booking, Bookings, Lineages, Survey};
use super::launch::Launch;
use super::verdict::{Free, Obstacle};
use super::withheld::Withheld;
use crate::gpu::{
    ComputeMode, Gpu, GpuIdentity, GpuPosition, Inventory, Occupant, Occupants, Owner, Pids,
    Process, Size, Viewpoint,
};
use crate::policy::{HostFile, Request, Sharing};

/// The other launches and processes, as they bear on one launch.
#[derive(Clone, Copy)]
pub struct Occupancy<'a> {
    /// This launch, as the queue would hold it.
    pub me: &'a Booking,
    pub request: &'a Request,
    pub host: &'a HostFile,
    pub bookings: &'a Bookings,
    pub survey: &'a Survey,
}

impl<'a> Occupancy<'a> {
    pub fn new(launch: &'a Launch, me: &'a Booking, bookings: &'a Bookings) -> Self {
        static NONE: Survey = Survey {
            lineages: Lineages::new(),
            unseen_claims: Vec::new(),
        };
        Self {
            me,
            request: launch.request(),
            host: &launch.host,
            bookings,
            survey: &NONE,
        }
    }

    /// Without them, no process is known to run under any claim.
    pub fn with_survey(self, survey: &'a Survey) -> Self {
        Self { survey, ..self }
    }

    /// Whether processes that gpurun did not start keep this launch off a GPU.
    pub(super) fn wants_idle_gpu(&self) -> bool {
        self.request.sharing() == Sharing::Nobody && self.counts_outsiders()
    }

    /// On GPUs that a scheduler has granted, occupants from outside the job are its business, unless
    /// memory has to add up.
    fn counts_outsiders(&self) -> bool {
        let is_granted = self.me.job.is_some() && !self.me.tenancy.is_unbacked;
        !is_granted || matches!(self.request.sharing(), Sharing::Beside(_))
    }

    fn competes(&self, other: &Booking) -> bool {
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
        let has_part = self.me.tenancy.has_part_of_gpu;
        if self.counts_outsiders() || has_part || self.request.sharing() != Sharing::Nobody {
            return None;
        }
        // An earlier launch of the job has said so already, and what is there now may be its own.
        let identity = inventory.identity(position);
        if (self.claims_on(&identity)).any(|claim| self.me.is_in_job_with(claim)) {
            return None;
        }
        self.check_idle(&inventory[position], inventory).err()
    }

    pub fn claims_on(&self, identity: &GpuIdentity) -> impl Iterator<Item = &'a Booking> {
        let claims = (self.bookings.claims.iter()).chain(&self.survey.unseen_claims);
        claims.filter(move |claim| claim.covers(identity))
    }

    /// The claims on a GPU that count against this launch.
    pub fn rivals_on(&self, identity: &GpuIdentity) -> impl Iterator<Item = &'a Booking> {
        self.claims_on(identity)
            .filter(|claim| self.competes(claim))
    }

    /// The claims that rule the GPU out whatever the driver says.
    fn blocking_claims(&self, identity: &GpuIdentity) -> Vec<Booking> {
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
            free.unexplained_mib = self.check_idle(gpu, inventory)?;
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

    fn occupants<'g>(&self, gpu: &'g Gpu, inventory: &Inventory) -> Occupants<'g, &'a Booking> {
        occupants(gpu, inventory, self.request, self.host, |process| {
            self.claim_of(process)
        })
    }

    /// The claim that a process descends from. A process that is being attached is this launch's.
    fn claim_of(&self, process: &Process) -> Option<&'a Booking> {
        let attached = (self.me.attaching_to == Some(process.pid)).then_some(self.me);
        attached.or_else(|| self.bookings.owner(process.pid, &self.survey.lineages))
    }

    /// The processes on a GPU that are known to run under a claim, each with that claim.
    pub(super) fn claimed_processes<'g>(
        &self,
        gpu: &'g Gpu,
        inventory: &Inventory,
    ) -> Vec<(&'g Process, &'a Booking)> {
        let occupants = self.occupants(gpu, inventory);
        let claimed = occupants
            .listed
            .into_iter()
            .filter_map(|occupant| match occupant.owner {
                Owner::Job(claim) => Some((occupant.process, claim)),
                Owner::Stranger | Owner::Unknown => None,
            });
        claimed.collect()
    }

    /// Fails if the driver shows a job in this launch's way, whatever the claims say. Otherwise it
    /// returns the memory that no visible process holds, where that is enough to mention.
    pub(super) fn check_idle(
        &self,
        gpu: &Gpu,
        inventory: &Inventory,
    ) -> Result<Option<u64>, Obstacle> {
        let occupants = self.occupants(gpu, inventory);
        let is_own = |claim: &&Booking| {
            claim.run_id == self.me.run_id
                || self.bookings.encloses(claim, self.me)
                || self.me.was_placed_beside(claim)
        };
        let in_the_way: Vec<&Occupant<_>> = if gpu.compute_mode == Some(ComputeMode::Exclusive) {
            // Here any context shuts the command out, except the one that MPS shares.
            let listed = occupants.listed.iter();
            listed
                .filter(|occupant| {
                    !occupant.process.is_mps_server() && !occupant.belongs_to(is_own)
                })
                .collect()
        } else {
            occupants.others(is_own).collect()
        };
        if !in_the_way.is_empty() {
            let processes = in_the_way.iter().map(|occupant| occupant.process.clone());
            return Err(Obstacle::Processes(processes.collect()));
        }
        match occupants.hidden_job() {
            Some(hidden) => Err(Obstacle::Hidden(hidden)),
            None => Ok(occupants.hidden.map(|hidden| hidden.used)),
        }
    }

    /// What keeps a GPU from this launch for a time. A job that has the GPU already goes on, and so
    /// do its steps and its late ranks: to make them wait would only keep the GPU longer.
    fn withheld(
        &self,
        gpu: &Gpu,
        identity: &GpuIdentity,
        inventory: &Inventory,
    ) -> Option<Withheld> {
        let withheld = Withheld::find(self.host, &self.me.user, gpu, inventory)?;
        let mut claims = self.claims_on(identity);
        let has_it_already = claims
            .any(|claim| self.bookings.encloses(claim, self.me) || claim.is_sibling_of(self.me));
        (!has_it_already).then_some(withheld)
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
        if siblings.is_empty() && self.counts_outsiders() {
            self.check_idle(gpu, inventory)?;
        }
        Ok(())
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
                let unallocated =
                    self.promised(&identity, &self.claimed_processes(other, inventory));
                let in_sandbox = self.allocated_in_sandbox(position, inventory);
                promised = promised.saturating_add(unallocated.saturating_sub(in_sandbox));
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

    /// What the rival shares of one GPU have yet to allocate, given the processes that are on it.
    fn promised(&self, identity: &GpuIdentity, processes: &[(&Process, &Booking)]) -> u64 {
        let mut by_holder: HashMap<&str, u64> = HashMap::new();
        for claim in self.rivals_on(identity) {
            let allocated = processes
                .iter()
                .filter(|(_, owner)| owner.run_id == claim.run_id)
                .filter_map(|(process, _)| process.used_memory_mib);
            // Shares inside it count for themselves.
            let handed_on = self
                .claims_on(identity)
                .filter(|inner| inner.is_directly_inside(claim))
                .filter_map(|inner| inner.memory_mib);
            let unallocated = allocated
                .chain(handed_on)
                .fold(claim.memory_mib.unwrap_or(0), u64::saturating_sub);
            // Ranks that hold a GPU jointly are one holder.
            let holder = claim.joint_group().unwrap_or(&claim.run_id);
            let share = by_holder.entry(holder).or_insert(u64::MAX);
            *share = unallocated.min(*share);
        }
        by_holder.into_values().fold(0, u64::saturating_add)
    }

    /// What the rival shares have allocated between them under gVisor, where no process can be told
    /// from another. That is what the sandbox holds beyond what it held for no share when they started.
    fn allocated_in_sandbox(&self, position: GpuPosition, inventory: &Inventory) -> u64 {
        let Some(held) = held_by_sandbox(position, inventory) else {
            return 0;
        };
        let identity = inventory.identity(position);
        let rivals = self.rivals_on(&identity);
        // A share that noted nothing is outside the sandbox, and then none of the memory is surely a share's.
        let unbooked =
            rivals.map(|claim| claim.unbooked_mib.get(&identity).copied().unwrap_or(held));
        let allocated = held.saturating_sub(unbooked.max().unwrap_or(held));
        allocated.min(self.promised(&identity, &[]))
    }

    /// The `Booking::unbooked_mib` of this launch's claim on these GPUs.
    pub fn unbooked_mib(
        &self,
        gpus: &[GpuPosition],
        inventory: &Inventory,
    ) -> BTreeMap<GpuIdentity, u64> {
        let shared = gpus.iter().filter(|_| self.me.memory_mib.is_some());
        let unbooked = shared.filter_map(|&position| {
            let held = held_by_sandbox(position, inventory)?;
            let mib = held - self.allocated_in_sandbox(position, inventory);
            Some((inventory.identity(position), mib))
        });
        unbooked.collect()
    }

    /// Whether the claims alone leave this launch room on a GPU.
    pub fn has_booked_room(&self, identity: &GpuIdentity) -> bool {
        if !self.blocking_claims(identity).is_empty() {
            return false;
        }
        let capacity = self.me.waiting.as_ref().and_then(|me| me.capacity_mib);
        let Some((share, capacity)) = self.me.memory_mib.zip(capacity) else {
            return true;
        };
        // On a GPU where nothing is seen to run, all of each share is still promised.
        let booked = self.promised(identity, &[]);
        booked.saturating_add(share) <= capacity || self.is_held_by_a_sibling(identity)
    }

    /// Whether this launch has to let a waiter go first, if the queue's order has that waiter ahead.
    pub fn gives_way_to(&self, waiter: &Booking) -> bool {
        // A waiter outside an enclosing claim may be waiting for that claim to end, and so for this
        // launch. Therefore only a waiter that is inside every enclosing claim goes first. Attached
        // claims are left out of that rule, since no GPU is kept idle for a waiter behind one.
        let mut enclosing = self
            .bookings
            .outer_claims(self.me)
            .filter(|claim| !claim.attached);
        self.competes(waiter)
            && !waiter.is_sibling_of(self.me)
            && enclosing.all(|claim| self.bookings.encloses(claim, waiter))
    }
}

/// Who is on a GPU, with the programs ignored that the request and the host file name. `claim_of`
/// gives the claim that a process runs under.
pub fn occupants<'g, 'b>(
    gpu: &'g Gpu,
    inventory: &Inventory,
    request: &Request,
    host: &HostFile,
    claim_of: impl Fn(&Process) -> Option<&'b Booking>,
) -> Occupants<'g, &'b Booking> {
    let ignored = request
        .ignore_processes
        .iter()
        .flatten()
        .chain(&host.ignore_processes);
    let from = Viewpoint {
        platform: inventory.platform,
        pids: inventory.pids(gpu.vendor),
        ignores: Some(&|name| ignored.clone().any(|pattern| pattern.matches(name))),
    };
    Occupants::of(gpu, from, claim_of)
}

/// All the memory that a gVisor sandbox holds on a GPU. `None` anywhere else.
fn held_by_sandbox(position: GpuPosition, inventory: &Inventory) -> Option<u64> {
    let gpu = &inventory[position];
    let sizes = gpu
        .processes
        .iter()
        .flatten()
        .filter_map(|process| process.used_memory_mib);
    (inventory.pids(gpu.vendor) == Pids::Sandbox).then(|| sizes.fold(0, u64::saturating_add))
}

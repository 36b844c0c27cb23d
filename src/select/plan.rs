//! How many of the qualifying GPUs a request takes, or why it cannot be met even on an idle machine.

use super::booking::Tenancy;
use super::launch::Launch;
use super::pool::Pool;
use super::shortfall::Shortfall;
use super::verdict::Reason;
use crate::environment::{Limit, Portion, Scope};
use crate::gpu::{DeviceId, Gpu, GpuPosition, Inventory, Size};
use crate::policy::{Count, VisibleAs};
use crate::text::join;

/// A request that this machine can meet, now or once its GPUs are free. There is no other kind.
pub struct Plan<'a> {
    pub launch: &'a Launch,
    pub inventory: &'a Inventory,
    pub scope: &'a Scope,
    pub(super) pool: Pool,
    pub(super) need: Need,
}

/// A request's amount, with its defaults settled.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Need {
    /// Every GPU of the pool, which has been narrowed to those that `--device` names, or that an
    /// attached process is on.
    Named,
    /// Every GPU of the pool. Sibling ranks share them: it is the whole scope, or one rank's GPUs.
    Shared,
    /// Every GPU of the pool, because the masks are kept and the command will see them all.
    Kept,
    Between(usize, usize),
    /// Enough for their free memory to add up to this.
    Sum(Size),
}

impl<'a> Plan<'a> {
    /// The error has the pool as far as it was narrowed. See `Pool::of` for `assumed_fit`.
    pub(super) fn new(
        launch: &'a Launch,
        inventory: &'a Inventory,
        scope: &'a Scope,
        assumed_fit: &[GpuPosition],
    ) -> Result<Self, (Shortfall, Pool)> {
        let mut pool = Pool::of(launch, inventory, scope, assumed_fit);
        match settle(&mut pool, launch, inventory, scope) {
            Ok(need) => Ok(Self {
                launch,
                inventory,
                scope,
                pool,
                need,
            }),
            Err(shortfall) => Err((shortfall, pool)),
        }
    }

    /// For a request that is only being tried out, where the reason for failing does not matter.
    pub fn if_possible(
        launch: &'a Launch,
        inventory: &'a Inventory,
        scope: &'a Scope,
    ) -> Option<Self> {
        Self::new(launch, inventory, scope, &[]).ok()
    }

    /// The GPUs that would do, in the order that the command would see them.
    pub fn pool(&self) -> &[GpuPosition] {
        &self.pool.gpus
    }

    /// The fewest GPUs that could meet the request.
    pub fn fewest(&self) -> usize {
        match self.need {
            Need::Named | Need::Shared | Need::Kept => self.pool.gpus.len(),
            Need::Between(min, _) => min,
            Need::Sum(_) => 1,
        }
    }

    /// The most GPUs that it will take, if that is known.
    pub fn most(&self) -> Option<usize> {
        match self.need {
            Need::Named | Need::Shared | Need::Kept => Some(self.pool.gpus.len()),
            Need::Between(_, max) => Some(max),
            Need::Sum(_) => None,
        }
    }

    pub fn is_shared_by_ranks(&self) -> bool {
        self.need == Need::Shared
    }

    pub fn tenancy(&self) -> Tenancy {
        let Some(job) = self.launch.job() else {
            return Tenancy::default();
        };
        let takes_all = match self.need {
            Need::Shared | Need::Kept => true,
            // The default is one GPU under `single_gpu_per_process` and for MIG, and that may be all.
            Need::Between(..) => self.launch.request().gpus.is_none() && self.scope.gpus.len() == 1,
            Need::Named | Need::Sum(_) => false,
        };
        let has_part_of_gpu = job.portion() != Portion::Whole;
        let is_masked = matches!(self.scope.limit, Limit::Mask(_));
        Tenancy {
            job: Some(job.key()),
            whole_step: takes_all.then(|| job.step.clone().unwrap_or_default()),
            has_part_of_gpu,
            is_unbacked: is_masked && job.granted_gpus.is_none() && !has_part_of_gpu,
        }
    }
}

/// Settles the need, and narrows `pool` where the request names its GPUs.
fn settle(
    pool: &mut Pool,
    launch: &Launch,
    inventory: &Inventory,
    scope: &Scope,
) -> Result<Need, Shortfall> {
    let request = launch.request();
    let need = if scope.gpus.is_empty() {
        return Err(Shortfall::of_empty_scope(launch, inventory, scope));
    } else if let in_use @ [_, ..] = &launch.gpus_in_use(inventory)[..] {
        check_in_use(in_use, pool, launch, inventory, scope)?;
        pool.narrow(in_use.into(), Reason::NotInUse);
        Need::Named
    } else if let Some(ids) = &request.device {
        let named = resolve_devices(ids, pool, inventory, scope)?;
        pool.narrow(named, Reason::NotNamed);
        Need::Named
    } else if let Some(rank) = launch.rank.as_ref().filter(|_| request.per_rank()) {
        let own = gpus_of_rank(rank.local, request.gpus_per_rank.unwrap_or(1), pool)?;
        pool.narrow(own, Reason::AnotherRanks);
        Need::Shared
    } else if let Some(size) = request.combined_memory {
        check_sum(size, pool, inventory)?
    } else {
        check_count(count_of(launch, inventory, scope), pool, scope)?
    };
    let need = match request.visible_as() {
        VisibleAs::Keep => check_keep(need, pool, inventory, scope)?,
        _ => need,
    };
    let takes_whole_pool = matches!(need, Need::Named | Need::Shared | Need::Kept);
    if takes_whole_pool && pool.gpus.len() > 1 && has_instance(&pool.gpus, inventory) {
        return Err(Shortfall::InstanceNotAlone);
    }
    Ok(need)
}

/// The pool is cut into runs of `needed` GPUs, and ranks take those in turn.
fn gpus_of_rank(local: u32, needed: usize, pool: &Pool) -> Result<Vec<GpuPosition>, Shortfall> {
    let qualify = check_not_empty(pool)?;
    let runs = qualify / needed;
    if runs == 0 {
        return Err(Shortfall::TooFew { needed, qualify });
    }
    let first = local as usize % runs * needed;
    Ok(pool.gpus[first..first + needed].to_vec())
}

fn has_instance(gpus: &[GpuPosition], inventory: &Inventory) -> bool {
    gpus.iter()
        .any(|&gpu| inventory[gpu].mig_instance.is_some())
}

/// Returns the size of the pool.
fn check_not_empty(pool: &Pool) -> Result<usize, Shortfall> {
    match pool.gpus.len() {
        0 => Err(Shortfall::NoneQualifies),
        size => Ok(size),
    }
}

fn count_of(launch: &Launch, inventory: &Inventory, scope: &Scope) -> Count {
    let is_whole_allocation = launch.job().is_some() && !has_instance(&scope.gpus, inventory);
    let takes_all = is_whole_allocation || launch.request().visible_as() == VisibleAs::Keep;
    match launch.request().gpus {
        Some(count) => count,
        None if takes_all && !launch.policy.rules.single_gpu_per_process => Count::All,
        None => Count::ONE,
    }
}

fn check_count(count: Count, pool: &Pool, scope: &Scope) -> Result<Need, Shortfall> {
    let qualify = check_not_empty(pool)?;
    let reasons = pool.unfit.values();
    let display_adapters = reasons.filter(|&reason| *reason == Reason::DisplayAdapter);
    let in_scope = scope.gpus.len() - display_adapters.count();
    match count {
        Count::All if qualify < in_scope => Err(Shortfall::NotAllQualify { in_scope, qualify }),
        Count::All => Ok(Need::Shared),
        Count::Between(needed, _) if qualify < needed => Err(Shortfall::TooFew { needed, qualify }),
        Count::Between(min, max) => Ok(Need::Between(min, max)),
    }
}

fn check_sum(size: Size, pool: &Pool, inventory: &Inventory) -> Result<Need, Shortfall> {
    check_not_empty(pool)?;
    // Cards add up, and a MIG instance can only be used alone.
    let mut of_cards = 0u64;
    let mut of_largest_instance = 0;
    for gpu in inventory.at(&pool.gpus) {
        let capacity = gpu.capacity_mib().unwrap_or(0);
        if gpu.mig_instance.is_some() {
            of_largest_instance = capacity.max(of_largest_instance);
        } else {
            of_cards = of_cards.saturating_add(capacity);
        }
    }
    let offered = of_cards.max(of_largest_instance);
    if offered < size.0 {
        return Err(Shortfall::TooLittleMemory {
            offered,
            needed: size.0,
        });
    }
    Ok(Need::Sum(size))
}

/// With the masks left alone, the command sees the whole scope, so the request must come to that.
fn check_keep(
    need: Need,
    pool: &Pool,
    inventory: &Inventory,
    scope: &Scope,
) -> Result<Need, Shortfall> {
    let shown = match scope.limit {
        // A list hides nothing from the command.
        Limit::Listed(_) => inventory.of(scope.vendor).count(),
        _ => scope.gpus.len(),
    };
    match need {
        _ if pool.gpus != scope.gpus || shown > pool.gpus.len() => {
            Err(Shortfall::KeepShowsOthers { shown })
        }
        Need::Between(_, max) if max < shown => Err(Shortfall::KeepShowsOthers { shown }),
        Need::Between(..) | Need::Sum(_) => Ok(Need::Kept),
        whole_pool => Ok(whole_pool),
    }
}

/// No mask can move a process that computes already, so the request has to come to the GPUs that it is on.
fn check_in_use(
    in_use: &[GpuPosition],
    pool: &Pool,
    launch: &Launch,
    inventory: &Inventory,
    scope: &Scope,
) -> Result<(), Shortfall> {
    let request = launch.request();
    let is_asked_for = match (&request.device, request.gpus) {
        (Some(ids), _) => {
            let mut named = resolve_devices(ids, pool, inventory, scope)?;
            named.sort();
            named == in_use
        }
        (None, Some(Count::Between(min, max))) => (min..=max).contains(&in_use.len()),
        (None, Some(Count::All)) => in_use.len() == pool.gpus.len(),
        (None, None) => in_use.len() == 1 || !launch.policy.rules.single_gpu_per_process,
    };
    let qualify = in_use.iter().all(|position| pool.gpus.contains(position));
    if is_asked_for && qualify {
        return Ok(());
    }
    let labels = inventory.at(in_use).into_iter().map(Gpu::label);
    Err(Shortfall::AlreadyOn(join(labels, ",")))
}

fn resolve_devices(
    ids: &[DeviceId],
    pool: &Pool,
    inventory: &Inventory,
    scope: &Scope,
) -> Result<Vec<GpuPosition>, Shortfall> {
    let mut named = Vec::new();
    for id in ids {
        let mut matches = scope.gpus.clone();
        matches.retain(|&position| id.names(&inventory[position]));
        // As in a mask, a card in MIG mode means its first instance.
        matches.dedup_by(|later, first| {
            id.names_card_of(&inventory[*later])
                && inventory[*later].driver_index == inventory[*first].driver_index
        });
        let id = id.clone();
        match matches[..] {
            [position] if named.contains(&position) => {
                return Err(Shortfall::DeviceRepeated(inventory[position].label()));
            }
            [position] if pool.gpus.contains(&position) => named.push(position),
            [position] if matches!(pool.unfit.get(&position), Some(Reason::Violates(_))) => {
                return Err(Shortfall::DeviceUnfit(id));
            }
            [_] => return Err(Shortfall::DeviceUnusable(id)),
            [] if inventory.gpus.iter().any(|gpu| id.names(gpu)) => {
                return Err(Shortfall::DeviceOutOfScope(id));
            }
            [] => return Err(Shortfall::DeviceUnknown(id)),
            _ => return Err(Shortfall::DeviceAmbiguous(id, matches.len())),
        }
    }
    Ok(named)
}

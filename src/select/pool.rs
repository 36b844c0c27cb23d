//! Which GPUs qualify for a launch, whether or not they are free.

use std::collections::BTreeMap;

use super::launch::{Launch, Like};
use super::verdict::Reason;
use super::withheld::Withheld;
use crate::environment::{Limit, Scope, check_nameable};
use crate::gpu::{Architecture, Gpu, GpuPosition, Inventory, are_unlike_cards, is_same_name};
use crate::policy::{Count, Rules, Violation, VisibleAs};

#[derive(Clone)]
pub(super) struct Pool {
    /// The GPUs that qualify, in the order that the command would see them.
    pub gpus: Vec<GpuPosition>,
    /// The reason for every other GPU.
    pub unfit: BTreeMap<GpuPosition, Reason>,
}

impl Pool {
    /// The GPUs in `assumed_fit` qualify unless something that is known of them is wrong. That is
    /// for asking what would happen if a broken GPU, of which little can be read, were repaired.
    pub fn of(
        launch: &Launch,
        inventory: &Inventory,
        scope: &Scope,
        assumed_fit: &[GpuPosition],
    ) -> Self {
        let mut unfit = BTreeMap::new();
        for (position, gpu) in inventory.iter() {
            let reason = if !scope.gpus.contains(&position) {
                Some(out_of_scope(gpu, scope))
            } else if let Some(withheld) =
                Withheld::find(&launch.host, &launch.user, gpu, inventory)
                && withheld.is_indefinite()
            {
                Some(Reason::Withheld(withheld.into()))
            } else if assumed_fit.contains(&position) {
                known_violation(launch, inventory, gpu)
            } else {
                objection(launch, inventory, gpu)
            };
            unfit.extend(reason.map(|reason| (position, reason)));
        }
        let mut gpus = scope.gpus.clone();
        gpus.retain(|position| !unfit.contains_key(position));
        let mut pool = Self { gpus, unfit };
        if !pool.may_have_display_adapters(launch, inventory, scope) {
            let mut kept = pool.gpus.clone();
            kept.retain(|&position| !inventory[position].is_display_adapter());
            pool.narrow(kept, Reason::DisplayAdapter);
        }
        pool
    }

    /// Keeps these GPUs in this order, and gives the others a reason.
    pub fn narrow(&mut self, kept: Vec<GpuPosition>, reason: Reason) {
        for position in std::mem::replace(&mut self.gpus, kept) {
            if !self.gpus.contains(&position) {
                self.unfit.insert(position, reason.clone());
            }
        }
    }

    /// A display adapter is taken only where the user can have meant it, or where there is no other.
    fn may_have_display_adapters(
        &self,
        launch: &Launch,
        inventory: &Inventory,
        scope: &Scope,
    ) -> bool {
        let request = launch.request();
        if request.device.is_some() {
            return true;
        }
        // A mask or rule picks one out if the other GPUs that it leaves are too few. Broken and withheld
        // ones count among those, or a display adapter would take their place without a word.
        let needed = match request.gpus {
            Some(Count::Between(min, _)) => min,
            _ => 1,
        };
        let mut others = scope.gpus.clone();
        others.retain(|&position| !inventory[position].is_display_adapter());
        let is_masked = matches!(scope.limit, Limit::Mask(_)) || launch.job().is_some();
        let wants_whole_scope = request.gpus == Some(Count::All)
            || request.visible_as() == VisibleAs::Keep
            || (launch.job().is_some() && request.gpus.is_none());
        let by_mask = is_masked && (wants_whole_scope || others.len() < needed);

        others.retain(|&position| match self.unfit.get(&position) {
            None | Some(Reason::Withheld(_)) => true,
            Some(_) => inventory[position].is_broken(),
        });
        let by_rule = names_gpus(&launch.policy.rules) && others.len() < needed;

        by_mask || by_rule || (inventory.has_only_display_adapters() && !launch.wants_fallback())
    }
}

/// On a host that has only display adapters, whether nothing in the launch asks for one.
pub fn takes_no_display_adapter(launch: &Launch, inventory: &Inventory, scope: &Scope) -> bool {
    let pool = Pool::of(launch, inventory, scope, &[]);
    let mut reasons = pool.unfit.values();
    let hides_withheld = reasons.any(|reason| matches!(reason, Reason::Withheld(_)));
    pool.gpus.is_empty()
        && !hides_withheld
        && launch.request().device.is_none()
        && launch.job().is_none()
}

/// Whether the launch itself leaves no doubt which of a host's unlike cards it is meant for. A rule
/// that several models meet does not.
pub(super) fn says_which_model(launch: &Launch, inventory: &Inventory, scope: &Scope) -> bool {
    let gpus = inventory.of(scope.vendor).map(|(_, gpu)| gpu);
    let allowed = gpus.filter(|gpu| known_violation(launch, inventory, gpu).is_none());
    launch.request().device.is_some()
        || launch.like.is_some()
        || !are_unlike_cards(&Vec::from_iter(allowed))
}

/// Whether the rules say which GPUs they mean, rather than only set a floor.
fn names_gpus(rules: &Rules) -> bool {
    let mut architectures = rules.architecture.iter().flatten();
    rules.allowed_device_names.is_some()
        || !rules.models.is_empty()
        || rules.allowed_uuids.is_some()
        || rules.allowed_physical_gpu_indices.is_some()
        || architectures.any(|architecture| matches!(architecture, Architecture::Target(_)))
}

fn out_of_scope(gpu: &Gpu, scope: &Scope) -> Reason {
    if gpu.vendor != scope.vendor {
        return Reason::OtherVendor {
            launch: scope.vendor,
        };
    }
    match &scope.limit {
        Limit::Mask(masks) | Limit::EmptyMask(masks) => Reason::OutsideMask(masks.clone()),
        Limit::Indistinct { .. } | Limit::Unknown => Reason::MayBeAnotherJobs,
        Limit::NoGrant | Limit::Listed(_) | Limit::Nothing => Reason::NotGranted,
    }
}

fn known_violation(launch: &Launch, inventory: &Inventory, gpu: &Gpu) -> Option<Reason> {
    let violations = launch
        .policy
        .rules
        .violations(gpu, inventory.driver(gpu.vendor));
    let known = violations
        .into_iter()
        .find(|violation| !is_of_unknown_value(violation));
    known.map(Reason::Violates)
}

fn is_of_unknown_value(violation: &Violation) -> bool {
    matches!(
        violation,
        Violation::Name { found: None, .. }
            | Violation::PhysicalIndex { found: None, .. }
            | Violation::Uuid { found: None, .. }
            | Violation::Architecture { found: None, .. }
            | Violation::TotalMemory {
                found_mib: None,
                ..
            }
            | Violation::Ecc { found: None, .. }
    )
}

/// The most basic thing that keeps a GPU in scope from qualifying.
fn objection(launch: &Launch, inventory: &Inventory, gpu: &Gpu) -> Option<Reason> {
    let request = launch.request();
    let violations = launch
        .policy
        .rules
        .violations(gpu, inventory.driver(gpu.vendor));
    if let Some(violation) = violations.into_iter().next() {
        return Some(Reason::Violates(violation));
    }
    if let Some(reason) = launch.like.as_ref().and_then(|like| unlikeness(like, gpu)) {
        return Some(reason);
    }
    if let Some(size) = request.memory.filter(|size| size.0 > 0) {
        if let Some(capacity) = gpu.capacity_mib().filter(|&capacity| capacity < size.0) {
            return Some(Reason::TooSmall {
                capacity,
                needed: size.0,
            });
        }
        if gpu.available_mib().is_none() {
            return Some(Reason::FreeMemoryUnknown);
        }
    }
    if request.combined_memory.is_some_and(|size| size.0 > 0) && gpu.free_memory_mib.is_none() {
        return Some(Reason::FreeMemoryUnknown);
    }
    if gpu.mig_instance.is_some() && matches!(request.gpus, Some(Count::Between(2.., _))) {
        return Some(Reason::InstanceNotAlone);
    }
    let in_job = launch.job().is_some();
    check_nameable(gpu, request.visible_as(), &launch.env, inventory, in_job)
        .err()
        .map(Reason::Unnameable)
}

/// Why `gpu` is not like enough to those of the run that `--like` names.
fn unlikeness(like: &Like, gpu: &Gpu) -> Option<Reason> {
    let earlier = like.gpus.iter();
    let architectures = Vec::from_iter(earlier.clone().map(|earlier| earlier.architecture.clone()));
    if architectures.iter().any(Option::is_some) {
        let is_like = gpu.architecture.is_some() && architectures.contains(&gpu.architecture);
        return (!is_like).then_some(Reason::UnlikeArchitecture(architectures));
    }
    // A six-field report has no architecture, and only a card of the same name is sure to share it.
    let names: Vec<Option<String>> = earlier.map(|earlier| earlier.name.clone()).collect();
    let is_like = names
        .iter()
        .any(|name| is_same_name(name.as_deref(), gpu.name.as_deref()));
    (!is_like).then_some(Reason::UnlikeName(names))
}

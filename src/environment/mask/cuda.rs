//! `CUDA_VISIBLE_DEVICES`, as CUDA reads it.

use std::collections::BTreeMap;

use super::{
    Dialect, Hazard, Mask, MaskError, MaskWarning, Masks, Surroundings, Unnameable, entries, nth,
    only_match, without_hazard,
};
use crate::gpu::masks::{CUDA, CUDA_ORDER};
use crate::gpu::{ComputeMode, FaultKind, Gpu, GpuPosition, Inventory, Vendor, are_unlike_cards};
use crate::os::Changes;
use crate::policy::VisibleAs;
use crate::text::join;

const PCI_ORDER: &str = "PCI_BUS_ID";

pub(super) struct Cuda;

impl Dialect for Cuda {
    fn in_effect(&self, around: Surroundings) -> Vec<Mask> {
        Mask::read(around.env, CUDA).into_iter().collect()
    }

    fn read(
        &self,
        masks: &[Mask],
        around: Surroundings,
    ) -> Result<(Vec<GpuPosition>, Vec<MaskWarning>), MaskError> {
        let inventory = around.inventory;
        let cards = cards_as_masks_count_them(around);
        let Some(mask) = masks.first() else {
            let mut all = inventory.positions_of(Vendor::Nvidia);
            all.sort_by_cached_key(|&gpu| {
                let index = inventory[gpu].driver_index;
                cards
                    .iter()
                    .position(|&card| inventory[card].driver_index == index)
            });
            return Ok((all, Vec::new()));
        };
        let renumbered = inventory.hides_gpus(Vendor::Nvidia);
        let gpus = mask.resolve(|entry| match index_of(entry) {
            Some(index) => nth(&cards, index, "the driver shows", renumbered),
            None if is_uuid_entry(entry) => by_uuid(entry, inventory),
            None if is_uuid_entry(entry.trim()) => Err("has a space beside the UUID".into()),
            None => Err("is neither a GPU index nor a UUID".into()),
        })?;
        match entries(&mask.value).filter_map(index_of).count() {
            0 => Ok((gpus, Vec::new())),
            integers if integers < gpus.len() => {
                Err(mask.malformed("it mixes indices and UUIDs".into()))
            }
            _ if mps_may_renumber(inventory) => {
                Ok((gpus, vec![MaskWarning::MpsNumbering(mask.clone())]))
            }
            _ => Ok((gpus, Vec::new())),
        }
    }

    /// Unless its order is pinned, CUDA counts the fastest card first, by a measure that it keeps to
    /// itself. A scheduler always means PCI order.
    fn ambiguous_mask(&self, masks: &[Mask], around: Surroundings) -> Option<Mask> {
        let mask = masks.first()?;
        let cards = around.inventory.at(&cards(around.inventory));
        let integers = entries(&mask.value).filter_map(index_of).count();
        let is_pinned = around.in_job || around.env.get(CUDA_ORDER).as_deref() == Some(PCI_ORDER);
        let leaves_one_out = (1..cards.len()).contains(&integers);
        (leaves_one_out && !is_pinned && are_unlike_cards(&cards)).then(|| mask.clone())
    }

    fn check_nameable(
        &self,
        gpu: &Gpu,
        visible_as: VisibleAs,
        around: Surroundings,
    ) -> Result<(), Unnameable> {
        let inventory = around.inventory;
        let inherited = around.env.get(CUDA);
        let has_only_uuids = inherited.is_some_and(|mask| entries(&mask).all(is_uuid_entry));
        match (visible_as, integer_hazard(inventory)) {
            (VisibleAs::Keep, _) if has_only_uuids => Ok(()),
            (VisibleAs::Index | VisibleAs::Keep, hazard) => without_hazard(hazard),
            (VisibleAs::Auto, None) => Ok(()),
            _ if inventory.unique_uuid(gpu).is_some_and(is_uuid_entry) => Ok(()),
            _ => Err(Unnameable::NoUuid),
        }
    }

    fn write(
        &self,
        gpus: &[&Gpu],
        visible_as: VisibleAs,
        inventory: &Inventory,
        changes: &mut Changes,
    ) {
        let by_uuid = visible_as == VisibleAs::Uuid || integer_hazard(inventory).is_some();
        let entries = gpus.iter().map(|gpu| match &gpu.uuid {
            Some(uuid) if by_uuid => uuid.clone(),
            _ => gpu.driver_index.to_string(),
        });
        if visible_as != VisibleAs::Keep {
            changes.set(CUDA, join(entries, ","));
        }
        changes.set(CUDA_ORDER, PCI_ORDER);
    }

    fn exposes(&self, masks: &Masks, gpus: &[Gpu]) -> bool {
        let order_is_pinned = masks.get(CUDA_ORDER).and_then(Option::as_deref) == Some(PCI_ORDER);
        // With no mask, CUDA shows every GPU in its order.
        let mask = masks.get(CUDA).cloned().flatten();
        let mask = mask.unwrap_or_else(|| join(0..gpus.len(), ","));
        entries(&mask).count() == gpus.len()
            && entries(&mask)
                .zip(gpus)
                .all(|(entry, gpu)| match index_of(entry) {
                    Some(index) => {
                        order_is_pinned && gpu.mig_instance.is_none() && index == gpu.driver_index
                    }
                    None => uuid_names(entry, gpu),
                })
    }

    fn escaped(
        &self,
        inherited: &BTreeMap<String, String>,
        set: &Masks,
        gpus: &[Gpu],
    ) -> Option<&'static str> {
        let mask = inherited.get(CUDA)?;
        // Where gpurun exported UUIDs, an inherited integer need not have been the driver's index.
        let exported = set.get(CUDA).and_then(Option::as_deref);
        let exported_uuids = exported.is_some_and(|mask| entries(mask).any(is_uuid_entry));
        let all_inside = gpus.iter().all(|gpu| {
            entries(mask).any(|entry| match index_of(entry) {
                Some(index) => exported_uuids || index == gpu.driver_index,
                None => uuid_names(entry, gpu),
            })
        });
        (entries(mask).count() < gpus.len() || !all_inside).then_some(CUDA)
    }
}

/// CUDA reads `07` and `+7` as 7. It would also drop any text after the digits, as in `0-3`, and such an
/// entry is refused, since its author meant something else.
fn index_of(entry: &str) -> Option<u32> {
    entry.trim_matches(' ').parse().ok()
}

/// Whether a UUID can be an entry of a mask as it stands.
fn is_uuid_entry(uuid: &str) -> bool {
    let Some(rest) = uuid.strip_prefix("GPU-").or(uuid.strip_prefix("MIG-")) else {
        return false;
    };
    rest.starts_with(|c: char| c.is_ascii_alphanumeric())
        && rest
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '/')
}

/// CUDA compares only the digits of a UUID, so neither their letter case nor the dashes matter.
fn is_start_of(entry: &str, uuid: &str) -> bool {
    let digits = |text: &str| text.replace('-', "").to_ascii_lowercase();
    is_uuid_entry(entry) && digits(uuid).starts_with(&digits(entry))
}

/// One position for each card, in the driver's order. A card in MIG mode has its first instance's.
fn cards(inventory: &Inventory) -> Vec<GpuPosition> {
    let mut cards = inventory.positions_of(Vendor::Nvidia);
    cards.dedup_by_key(|position| inventory[*position].driver_index);
    cards
}

/// What the integers of a mask count through: the cards, or their instances, in PCI order.
fn cards_as_masks_count_them(around: Surroundings) -> Vec<GpuPosition> {
    let inventory = around.inventory;
    let mut cards = match around.numbers_instances {
        true => inventory.positions_of(Vendor::Nvidia),
        false => cards(inventory),
    };
    // A lost card has no address, and then the driver's order stands.
    if cards
        .iter()
        .all(|&card| inventory[card].pci_address.is_some())
    {
        cards.sort_by_key(|&card| inventory[card].pci_address);
    }
    // A scheduler counts a card that failed to start in its place. People count as nvidia-smi does,
    // which skips it.
    if !around.in_job {
        cards.sort_by_key(|&card| inventory[card].fault_kind == Some(FaultKind::FailedToStart));
    }
    cards
}

fn by_uuid(entry: &str, inventory: &Inventory) -> Result<GpuPosition, String> {
    let mut matches = inventory.positions_of(Vendor::Nvidia);
    matches.retain(|&gpu| uuid_names(entry, &inventory[gpu]));
    if entry.starts_with("GPU-") {
        matches.dedup_by_key(|gpu| inventory[*gpu].driver_index);
    }
    // A lost card no longer tells its UUID. The mask is then not at fault: the card is.
    let mut gpus = inventory.of(Vendor::Nvidia);
    match gpus.find(|(_, gpu)| gpu.uuid.is_none() && gpu.fault.is_some()) {
        Some((lost, _)) if matches.is_empty() => Ok(lost),
        _ => only_match(&matches),
    }
}

fn uuid_names(entry: &str, gpu: &Gpu) -> bool {
    // The older MIG spelling is MIG-<card>/<gi>/<ci>, and its card part may be shortened.
    let old_spelling = entry
        .strip_prefix("MIG-")
        .and_then(|rest| rest.split_once('/'));
    if let Some(((card, ids), instance)) = old_spelling.zip(gpu.mig_instance.as_ref()) {
        let own_ids = instance.gpu_instance.zip(instance.compute_instance);
        return gpu
            .parent_uuid()
            .is_some_and(|uuid| is_start_of(card, uuid))
            && own_ids.is_some_and(|(gi, ci)| ids == format!("{gi}/{ci}"));
    }
    let mut uuids = gpu.uuid.as_deref().into_iter().chain(gpu.parent_uuid());
    uuids.any(|uuid| is_start_of(entry, uuid))
}

fn mps_may_renumber(inventory: &Inventory) -> bool {
    let Some(driver) = inventory.driver(Vendor::Nvidia) else {
        return false;
    };
    // A Jetson's UUID cannot go in a mask, but a host's only GPU is number 0 in any numbering.
    let only_zero_can_name_it = match inventory.positions_of(Vendor::Nvidia)[..] {
        [only] => !driver.hides_gpus && !inventory[only].uuids().any(is_uuid_entry),
        _ => false,
    };
    driver.mps && !only_zero_can_name_it
}

fn integer_hazard(inventory: &Inventory) -> Option<Hazard> {
    let cards = inventory.at(&cards(inventory));
    let has_index_gaps = (0..).zip(&cards).any(|(n, card)| card.driver_index != n);
    let is_in_pci_order = cards
        .windows(2)
        .all(|pair| pair[0].pci_address.is_some() && pair[0].pci_address < pair[1].pci_address);
    if inventory.simulated {
        Some(Hazard::Simulated)
    } else if cards.iter().any(|card| card.mig == Some(true)) {
        Some(Hazard::Mig)
    } else if cards.iter().any(|card| card.fault.is_some()) {
        Some(Hazard::BrokenGpu)
    } else if cards.iter().any(|card| card.mig.is_none()) {
        Some(Hazard::MigUnknown)
    } else if cards
        .iter()
        .any(|card| card.compute_mode == Some(ComputeMode::Prohibited))
    {
        Some(Hazard::Prohibited)
    } else if mps_may_renumber(inventory) {
        Some(Hazard::Mps)
    } else if has_index_gaps {
        Some(Hazard::DeniedGpus)
    } else if !is_in_pci_order {
        Some(Hazard::NotPciOrder)
    } else {
        None
    }
}

//! `CUDA_VISIBLE_DEVICES`, as CUDA reads it.

use std::collections::BTreeMap;

use super::dialect::{
    self, Dialect, MaskError, Masks, Reading, entries, is_mask_entry, nth, only_match,
};
use super::{Changes, Environment};
use crate::gpu::masks::{CUDA, CUDA_ORDER};
use crate::gpu::{ComputeMode, Gpu, Inventory, Vendor};
use crate::policy::VisibleAs;
use crate::text::{join, plain_number};

const PCI_ORDER: &str = "PCI_BUS_ID";

pub(super) struct Cuda;

impl Dialect for Cuda {
    fn masks(&self) -> &'static [&'static str] {
        &[CUDA]
    }

    fn in_effect(&self, env: &Environment, _: &Inventory, _: bool) -> Vec<(&'static str, String)> {
        env.get(CUDA)
            .map(|mask| (CUDA, mask.into()))
            .into_iter()
            .collect()
    }

    fn read(
        &self,
        masks: &[(&'static str, String)],
        env: &Environment,
        inventory: &Inventory,
    ) -> Reading {
        let cards = cards_in_pci_order(inventory);
        let Some((_, mask)) = masks.first() else {
            let card_rank = |gpu: &Gpu| {
                cards
                    .iter()
                    .position(|&c| inventory.gpus[c].driver_index == gpu.driver_index)
            };
            let mut all: Vec<usize> = inventory
                .of(Vendor::Nvidia)
                .map(|(position, _)| position)
                .collect();
            all.sort_by_cached_key(|&position| card_rank(&inventory.gpus[position]));
            return Ok((all, Vec::new()));
        };
        let integers = entries(mask)
            .filter(|entry| index_of(entry).is_some())
            .count();
        let driver = inventory.driver(Vendor::Nvidia);
        let gpus = dialect::resolve_all(CUDA, mask, |entry| match index_of(entry) {
            Some(index) => nth(
                &cards,
                index,
                "the driver shows",
                driver.is_some_and(|driver| driver.hides_gpus),
            ),
            None if is_mask_entry(entry) => by_uuid(entry, inventory),
            None if is_mask_entry(entry.trim()) => Err("has a space beside the UUID".into()),
            None => Err("is neither a GPU index nor a UUID".into()),
        })?;
        if integers > 0 && integers < gpus.len() {
            return Err(MaskError::new(
                CUDA,
                mask,
                "it mixes indices and UUIDs".into(),
            ));
        }

        let mut warnings = Vec::new();
        let name = |card: usize| card_name(&inventory.gpus[card]);
        let mixed = cards
            .windows(2)
            .any(|pair| !crate::gpu::is_same_name(name(pair[0]), name(pair[1])));
        if integers > 0 && mixed && env.get(CUDA_ORDER).as_deref() != Some(PCI_ORDER) {
            warnings.push(format!(
                "{CUDA}={mask} is ambiguous on a host with unlike GPUs, since {CUDA_ORDER} is not {PCI_ORDER}; \
                 it was read in PCI order, as nvidia-smi and Slurm number them"
            ));
        }
        if integers > 0 && driver.is_some_and(|driver| driver.mps) {
            warnings.push(format!(
                "MPS seems to be in use, and its daemon may number GPUs differently; {CUDA}={mask} was read as \
                 nvidia-smi numbers them"
            ));
        }
        Ok((gpus, warnings))
    }

    fn obstacle(
        &self,
        gpu: &Gpu,
        visible_as: VisibleAs,
        env: &Environment,
        inventory: &Inventory,
    ) -> Option<String> {
        let kept_uuids = env
            .get(CUDA)
            .is_some_and(|mask| entries(&mask).all(is_mask_entry));
        match (visible_as, integer_hazard(inventory)) {
            (VisibleAs::Keep, _) if kept_uuids => None,
            (VisibleAs::Index | VisibleAs::Keep, hazard) => hazard.map(dialect::misleading),
            (VisibleAs::Auto, None) => None,
            _ if inventory.unique_uuid(gpu).is_some_and(is_mask_entry) => None,
            _ => Some(dialect::NO_UUID.into()),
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
        let entry = |gpu: &&Gpu| {
            gpu.uuid
                .clone()
                .filter(|_| by_uuid)
                .unwrap_or(gpu.driver_index.to_string())
        };
        if visible_as != VisibleAs::Keep {
            changes.set(CUDA, join(gpus.iter().map(entry), ","));
        }
        changes.set(CUDA_ORDER, PCI_ORDER);
    }

    fn exposes(&self, masks: &Masks, gpus: &[Gpu]) -> bool {
        let get = |name| masks.get(name).and_then(Option::as_deref);
        let pinned = get(CUDA_ORDER) == Some(PCI_ORDER);
        let is_index = |index: u32, gpu: &Gpu| {
            pinned && gpu.mig_instance.is_none() && index == gpu.driver_index
        };
        let Some(mask) = get(CUDA) else {
            return (0..).zip(gpus).all(|(index, gpu)| is_index(index, gpu));
        };
        entries(mask).count() == gpus.len()
            && entries(mask)
                .zip(gpus)
                .all(|(entry, gpu)| match index_of(entry) {
                    Some(index) => is_index(index, gpu),
                    None => is_mask_entry(entry) && uuid_names(entry, gpu),
                })
    }

    fn escaped(
        &self,
        inherited: &BTreeMap<String, String>,
        set: &Masks,
        gpus: &[Gpu],
    ) -> Option<&'static str> {
        // Where gpurun exported UUIDs, an inherited integer need not have been the driver's index.
        let by_uuid = set
            .get(CUDA)
            .and_then(Option::as_deref)
            .is_some_and(|mask| entries(mask).any(is_mask_entry));
        let names = |entry, gpu: &Gpu| match index_of(entry) {
            Some(index) => by_uuid || index == gpu.driver_index,
            None => is_mask_entry(entry) && uuid_names(entry, gpu),
        };
        let mask = inherited.get(CUDA)?;
        let is_inside = |gpu| entries(mask).any(|entry| names(entry, gpu));
        (entries(mask).count() < gpus.len() || !gpus.iter().all(is_inside)).then_some(CUDA)
    }
}

fn index_of(entry: &str) -> Option<u32> {
    plain_number(entry.trim_matches(' '))
}

fn card_name(gpu: &Gpu) -> Option<&str> {
    gpu.mig_instance
        .as_ref()
        .map_or(gpu.name.as_deref(), |instance| {
            instance.parent_name.as_deref()
        })
}

/// One position for each card in the driver's order; for a card in MIG mode, its first instance.
fn cards(inventory: &Inventory) -> Vec<usize> {
    let mut cards: Vec<usize> = inventory
        .of(Vendor::Nvidia)
        .map(|(position, _)| position)
        .collect();
    cards.dedup_by_key(|position| inventory.gpus[*position].driver_index);
    cards
}

/// What the integers of a mask count through. A lost card has no address, and then the driver's order stands.
fn cards_in_pci_order(inventory: &Inventory) -> Vec<usize> {
    let mut cards = cards(inventory);
    if cards
        .iter()
        .all(|&card| inventory.gpus[card].pci_address.is_some())
    {
        cards.sort_by_key(|&card| inventory.gpus[card].pci_address);
    }
    cards
}

fn by_uuid(entry: &str, inventory: &Inventory) -> Result<usize, String> {
    let mut matches: Vec<(usize, &Gpu)> = inventory
        .of(Vendor::Nvidia)
        .filter(|(_, gpu)| uuid_names(entry, gpu))
        .collect();
    if entry.starts_with("GPU-") {
        matches.dedup_by_key(|(_, gpu)| gpu.driver_index);
    }
    let unnamed = inventory
        .of(Vendor::Nvidia)
        .find(|(_, gpu)| gpu.uuid.is_none() && gpu.fault.is_some());
    match unnamed {
        // A lost card no longer tells its UUID. The mask is then not at fault: the card is, and never qualifies.
        Some((lost, _)) if matches.is_empty() => Ok(lost),
        _ => only_match(matches.into_iter().map(|(position, _)| position)),
    }
}

fn uuid_names(entry: &str, gpu: &Gpu) -> bool {
    match (
        entry
            .strip_prefix("MIG-")
            .and_then(|rest| rest.split_once('/')),
        &gpu.mig_instance,
    ) {
        // The older MIG spelling, whose card part may be shortened.
        (Some((card, ids)), Some(instance)) => {
            let own_ids = instance
                .gpu_instance
                .zip(instance.compute_instance)
                .map(|(gi, ci)| format!("{gi}/{ci}"));
            gpu.parent_uuid().is_some_and(|uuid| uuid.starts_with(card))
                && own_ids.as_deref() == Some(ids)
        }
        _ => gpu
            .uuid
            .as_deref()
            .into_iter()
            .chain(gpu.parent_uuid())
            .any(|uuid| uuid.starts_with(entry)),
    }
}

/// Why CUDA's numbers might not be the driver's.
fn integer_hazard(inventory: &Inventory) -> Option<&'static str> {
    let any = |test: fn(&Gpu) -> bool| inventory.of(Vendor::Nvidia).any(|(_, gpu)| test(gpu));
    let cards: Vec<&Gpu> = cards(inventory)
        .into_iter()
        .map(|card| &inventory.gpus[card])
        .collect();
    let ascending =
        |pair: &[&Gpu]| pair[0].pci_address.is_some() && pair[0].pci_address < pair[1].pci_address;
    [
        (inventory.simulated, "the hardware is simulated"),
        (any(|gpu| gpu.mig == Some(true)), "a card is in MIG mode"),
        (any(|gpu| gpu.fault.is_some()), "a GPU is lost"),
        (any(|gpu| gpu.mig.is_none()), "a card may be in MIG mode"),
        (
            any(|gpu| gpu.compute_mode == Some(ComputeMode::Prohibited)),
            "a GPU is in prohibited mode",
        ),
        (
            inventory
                .driver(Vendor::Nvidia)
                .is_some_and(|driver| driver.mps),
            "MPS seems to be in use",
        ),
        (
            (0..).zip(&cards).any(|(n, card)| card.driver_index != n),
            "the driver counts GPUs that it denies access to",
        ),
        (
            !cards.windows(2).all(ascending),
            "the driver's order is not known to be PCI order",
        ),
    ]
    .into_iter()
    .find_map(|(holds, hazard)| holds.then_some(hazard))
}

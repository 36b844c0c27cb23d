//! ROCm's masks, which stack: ROCR applies first, then HIP (else CUDA) counts within what it left.
//! An empty HIP or CUDA list means no GPU, as it does from ROCm 5.6 on.

use std::collections::BTreeMap;

use super::{
    Dialect, Hazard, Mask, MaskError, MaskWarning, Masks, Surroundings, Unnameable, entries,
    means_none, nth, only_match, without_hazard,
};
use crate::gpu::masks::{CUDA, HIP, ORDINAL, ROCR};
use crate::gpu::{Gpu, GpuPosition, Inventory, Vendor};
use crate::os::{Changes, Environment};
use crate::policy::VisibleAs;
use crate::text::{join, plain_number};

pub(super) struct Rocm;

impl Dialect for Rocm {
    fn in_effect(&self, around: Surroundings) -> Vec<Mask> {
        let rocr = Mask::read(around.env, ROCR);
        let cuda = Mask::read(around.env, CUDA)
            .filter(|cuda| is_meant_for_hip(cuda, rocr.as_ref(), around));
        let hip = Mask::read(around.env, HIP).or(cuda);
        rocr.into_iter().chain(hip).collect()
    }

    fn read(
        &self,
        masks: &[Mask],
        around: Surroundings,
    ) -> Result<(Vec<GpuPosition>, Vec<MaskWarning>), MaskError> {
        if let Some(hip) = Mask::read(around.env, HIP)
            && let Some(cuda) = around.env.first_of(&[CUDA])
            && !hip.value.is_empty()
            && hip.value != cuda
            && !around.inventory.has_hardware(Vendor::Nvidia)
        {
            return Err(MaskError {
                mask: hip,
                cause: format!("it disagrees with {CUDA}={cuda:?}"),
                advice: "HIP would follow the first and some frameworks the second; unset one of them",
            });
        }
        Ok((apply(masks, around.inventory)?, Vec::new()))
    }

    fn ignored_mask(&self, chosen: &[&Gpu], env: &Environment) -> Option<MaskWarning> {
        // AMD's documentation says that HIP obeys this variable, so people set it.
        let mask = Mask::read(env, ORDINAL)?;
        let all_inside = chosen
            .iter()
            .all(|gpu| entries(&mask.value).any(|entry| entry_names(entry.trim(), gpu)));
        (!all_inside).then_some(MaskWarning::OutsideOpenClMask(mask))
    }

    fn check_nameable(
        &self,
        gpu: &Gpu,
        visible_as: VisibleAs,
        around: Surroundings,
    ) -> Result<(), Unnameable> {
        let inventory = around.inventory;
        let has_uuid = uuid_entry(gpu, inventory).is_some();
        let has_bad_node = inventory
            .of(Vendor::Amd)
            .any(|(_, gpu)| gpu.fault.is_some());
        without_hazard(match visible_as {
            VisibleAs::Auto | VisibleAs::Uuid if has_uuid => None,
            VisibleAs::Uuid => return Err(Unnameable::NoUuid),
            VisibleAs::Index | VisibleAs::Keep if inventory.simulated => Some(Hazard::Simulated),
            _ if has_bad_node => Some(Hazard::UnreadableNode),
            VisibleAs::Keep if !self.masks_mean_what_they_say(around) => Some(Hazard::SecondMask),
            _ => None,
        })
    }

    fn write(
        &self,
        gpus: &[&Gpu],
        visible_as: VisibleAs,
        inventory: &Inventory,
        changes: &mut Changes,
    ) {
        match visible_as {
            VisibleAs::Keep => {}
            VisibleAs::Index => {
                changes.set(HIP, join(gpus.iter().map(|gpu| gpu.driver_index), ","))
            }
            VisibleAs::Auto | VisibleAs::Uuid => {
                let entries = gpus.iter().map(|gpu| match uuid_entry(gpu, inventory) {
                    Some(uuid) => uuid.to_owned(),
                    None => gpu.driver_index.to_string(),
                });
                changes.set(ROCR, join(entries, ","));
                // Redundant to ROCm, but Ray refuses ROCR without it.
                changes.set(HIP, join(0..gpus.len(), ","));
            }
        }
    }

    fn exposes(&self, masks: &Masks, gpus: &[Gpu]) -> bool {
        let [rocr, hip, cuda] = [ROCR, HIP, CUDA].map(|name| masks.get(name)?.as_deref());
        let rocr: Option<Vec<&str>> = rocr.map(|mask| entries(mask).map(str::trim).collect());
        let ordinals: Vec<Option<u32>> = match hip.or(cuda) {
            Some(mask) => entries(mask).map(plain_number).collect(),
            None => (0..rocr.as_ref().map_or(gpus.len(), Vec::len) as u32)
                .map(Some)
                .collect(),
        };
        ordinals.len() == gpus.len()
            && ordinals
                .into_iter()
                .zip(gpus)
                .all(|(ordinal, gpu)| match (ordinal, &rocr) {
                    (None, _) => false,
                    (Some(ordinal), None) => ordinal == gpu.driver_index,
                    (Some(ordinal), Some(rocr)) => rocr
                        .get(ordinal as usize)
                        .is_some_and(|entry| entry_names(entry, gpu)),
                })
    }

    fn escaped(
        &self,
        inherited: &BTreeMap<String, String>,
        set: &Masks,
        gpus: &[Gpu],
    ) -> Option<&'static str> {
        let [rocr, hip, cuda] =
            [ROCR, HIP, CUDA].map(|name| Some((name, inherited.get(name)?.as_str())));
        // gpurun empties the CUDA list, rather than unsets it, only beside NVIDIA cards. There the
        // inherited one may have been theirs.
        let cuda = cuda.filter(|(_, cuda)| {
            set.get(CUDA).is_some_and(Option::is_none) && rocr.is_none_or(|(_, rocr)| rocr != *cuda)
        });
        let hip = hip.or(cuda);
        let (_, first) = rocr.or(hip)?;
        let mut left: Vec<&str> = entries(first).map(str::trim).collect();
        if let (Some(_), Some((_, second))) = (rocr, hip) {
            left = entries(second)
                .filter_map(|entry| left.get(plain_number(entry)? as usize).copied())
                .collect();
        }
        let all_inside = gpus
            .iter()
            .all(|gpu| left.iter().any(|entry| entry_names(entry, gpu)));
        let (variable, _) = hip.or(rocr)?;
        (!all_inside).then_some(variable)
    }
}

impl Rocm {
    /// Whether the masks, left as they are, show the command what gpurun takes them to mean.
    fn masks_mean_what_they_say(&self, around: Surroundings) -> bool {
        let hip = Mask::read(around.env, HIP).or_else(|| Mask::read(around.env, CUDA));
        let literal: Vec<Mask> = Mask::read(around.env, ROCR)
            .into_iter()
            .chain(hip)
            .collect();
        apply(&literal, around.inventory) == apply(&self.in_effect(around), around.inventory)
    }
}

/// Whether the CUDA list is a mask for AMD's GPUs.
fn is_meant_for_hip(cuda: &Mask, rocr: Option<&Mask>, around: Surroundings) -> bool {
    // Slurm writes one list into both, and means it once.
    if rocr.is_some_and(|rocr| rocr.value == cuda.value) {
        return false;
    }
    if !around.inventory.has_hardware(Vendor::Nvidia) {
        return true;
    }
    // Beside NVIDIA cards the variable is theirs first. It counts only where HIP would make sense
    // of it, and never as a scheduler's grant.
    let stacked: Vec<Mask> = rocr.into_iter().chain([cuda]).cloned().collect();
    !around.in_job && (means_none(&cuda.value) || apply(&stacked, around.inventory).is_ok())
}

fn apply(masks: &[Mask], inventory: &Inventory) -> Result<Vec<GpuPosition>, MaskError> {
    let mut left: Option<Vec<GpuPosition>> = None;
    for mask in masks {
        left = Some(within(mask, left.as_deref(), inventory)?);
    }
    Ok(left.unwrap_or_else(|| inventory.positions_of(Vendor::Amd)))
}

/// What one mask makes of the GPUs that an earlier one `left`, or of all of them.
fn within(
    mask: &Mask,
    left: Option<&[GpuPosition]>,
    inventory: &Inventory,
) -> Result<Vec<GpuPosition>, MaskError> {
    // Only ROCr trims spaces, and only ROCr takes UUIDs in every release: HIP before 6.2 drops them.
    let is_rocr = mask.variable == ROCR;
    mask.resolve(|entry| {
        let entry = if is_rocr {
            entry.trim_matches(' ')
        } else {
            entry
        };
        match (plain_number(entry), left) {
            (Some(index), Some(left)) => nth(
                left,
                index,
                &format!("it counts within {ROCR}, which leaves"),
                false,
            ),
            (Some(index), None) => by_index(index, inventory),
            _ if !is_uuid_prefix(entry) => {
                Err("is neither a plain GPU index nor an AMD UUID".into())
            }
            _ if !is_rocr => Err(format!(
                "is a UUID, which HIP before 6.2 drops; put it in {ROCR}"
            )),
            _ => {
                let mut matches = inventory.positions_of(Vendor::Amd);
                matches.retain(|&gpu| uuid_names(entry, &inventory[gpu]));
                only_match(&matches)
            }
        }
    })
}

fn by_index(index: u32, inventory: &Inventory) -> Result<GpuPosition, String> {
    let mut earlier = inventory.of(Vendor::Amd).take(index as usize);
    if earlier.any(|(_, gpu)| gpu.fault.is_some() && gpu.physical_index.is_none()) {
        return Err(
            "counts past a KFD node that cannot be read, and may or may not be a GPU; use a UUID"
                .into(),
        );
    }
    let renumbered = inventory
        .driver(Vendor::Amd)
        .is_some_and(|driver| driver.hides_gpus);
    nth(
        &inventory.positions_of(Vendor::Amd),
        index,
        "the driver shows",
        renumbered,
    )
}

fn is_uuid_prefix(entry: &str) -> bool {
    entry.split_at_checked(4).is_some_and(|(tag, digits)| {
        tag.eq_ignore_ascii_case("GPU-")
            && !digits.is_empty()
            && digits.bytes().all(|byte| byte.is_ascii_hexdigit())
    })
}

fn entry_names(entry: &str, gpu: &Gpu) -> bool {
    plain_number(entry) == Some(gpu.driver_index) || uuid_names(entry, gpu)
}

fn uuid_names(entry: &str, gpu: &Gpu) -> bool {
    let start = gpu.uuid.as_deref().and_then(|uuid| uuid.get(..entry.len()));
    is_uuid_prefix(entry) && start.is_some_and(|start| start.eq_ignore_ascii_case(entry))
}

/// ROCr gives no GPU at all for a UUID that partitions share.
fn uuid_entry<'a>(gpu: &'a Gpu, inventory: &Inventory) -> Option<&'a str> {
    inventory
        .unique_uuid(gpu)
        .filter(|uuid| is_uuid_prefix(uuid))
}

//! ROCm's masks, which stack: ROCR applies first, then HIP (else CUDA) counts within what it left.

use std::collections::BTreeMap;

use super::dialect::{
    self, Dialect, MaskError, Masks, Reading, entries, means_none, nth, only_match,
};
use super::{Changes, Environment, Job};
use crate::gpu::masks::{CUDA, HIP, ROCR};
use crate::gpu::{Gpu, Inventory, Vendor};
use crate::policy::VisibleAs;
use crate::text::{join, plain_number, printable};

pub(super) struct Rocm;

impl Dialect for Rocm {
    fn masks(&self) -> &'static [&'static str] {
        &[ROCR, HIP]
    }

    fn in_effect(
        &self,
        env: &Environment,
        inventory: &Inventory,
        in_job: bool,
    ) -> Vec<(&'static str, String)> {
        let get = |name: &'static str| env.get(name).map(|mask| (name, mask.into_owned()));
        let rocr = get(ROCR);
        let cuda = get(CUDA).filter(|(_, cuda)| match &rocr {
            // Slurm writes one list into both, and means it once.
            Some((_, rocr)) if rocr == cuda => false,
            _ if !inventory.has_hardware(Vendor::Nvidia) => true,
            // Beside NVIDIA cards the variable is theirs first. It counts only where HIP would make sense of
            // it, and never as a scheduler's grant.
            _ => {
                let stacked: Vec<_> = rocr.iter().cloned().chain([(CUDA, cuda.clone())]).collect();
                !in_job && (means_none(cuda) || apply(&stacked, inventory).is_ok())
            }
        });
        rocr.into_iter().chain(get(HIP).or(cuda)).collect()
    }

    fn read(
        &self,
        masks: &[(&'static str, String)],
        env: &Environment,
        inventory: &Inventory,
    ) -> Reading {
        if let (Some(hip), Some(cuda)) = (env.setting(HIP), env.setting(CUDA))
            && hip != cuda
            && !inventory.has_hardware(Vendor::Nvidia)
        {
            return Err(MaskError {
                variable: HIP,
                value: hip.to_string_lossy().into(),
                cause: format!("it disagrees with {CUDA}={cuda:?}"),
                advice: "HIP would follow the first and some frameworks the second; unset one of them",
            });
        }
        Ok((apply(masks, inventory)?, Vec::new()))
    }

    fn obstacle(
        &self,
        gpu: &Gpu,
        visible_as: VisibleAs,
        env: &Environment,
        inventory: &Inventory,
    ) -> Option<String> {
        let has_uuid = uuid_entry(gpu, inventory).is_some();
        let uncertain = inventory
            .of(Vendor::Amd)
            .any(|(_, gpu)| gpu.fault.is_some());
        let hazard = uncertain.then_some("a KFD node cannot be read");
        match visible_as {
            VisibleAs::Auto | VisibleAs::Uuid if has_uuid => None,
            VisibleAs::Uuid => Some(dialect::NO_UUID.into()),
            VisibleAs::Auto => hazard.map(dialect::misleading),
            _ if inventory.simulated => Some(dialect::misleading("the hardware is simulated")),
            VisibleAs::Index => hazard.map(dialect::misleading),
            VisibleAs::Keep => hazard
                .map(dialect::misleading)
                .or_else(|| self.unkeepable(env, inventory)),
        }
    }

    fn write(
        &self,
        gpus: &[&Gpu],
        visible_as: VisibleAs,
        inventory: &Inventory,
        changes: &mut Changes,
    ) {
        let entry = |gpu: &&Gpu| {
            uuid_entry(gpu, inventory).map_or(gpu.driver_index.to_string(), str::to_owned)
        };
        match visible_as {
            VisibleAs::Keep => {}
            VisibleAs::Index => {
                changes.set(HIP, join(gpus.iter().map(|gpu| gpu.driver_index), ","))
            }
            VisibleAs::Auto | VisibleAs::Uuid => {
                changes.set(ROCR, join(gpus.iter().map(entry), ","));
                // Redundant to ROCm, but Ray refuses ROCR without it.
                changes.set(HIP, join(0..gpus.len(), ","));
            }
        }
    }

    fn exposes(&self, masks: &Masks, gpus: &[Gpu]) -> bool {
        let get = |name| masks.get(name).and_then(Option::as_deref);
        let rocr: Option<Vec<&str>> = get(ROCR).map(|mask| entries(mask).map(str::trim).collect());
        let ordinals: Option<Vec<u32>> = match get(HIP).or(get(CUDA)) {
            Some(mask) => entries(mask).map(plain_number).collect(),
            None => Some((0..rocr.as_ref().map_or(gpus.len(), Vec::len) as u32).collect()),
        };
        let leads_to = |(&ordinal, gpu): (&u32, &Gpu)| match &rocr {
            None => ordinal == gpu.driver_index,
            Some(rocr) => rocr
                .get(ordinal as usize)
                .is_some_and(|entry| entry_names(entry, gpu)),
        };
        ordinals.is_some_and(|ordinals| {
            ordinals.len() == gpus.len() && ordinals.iter().zip(gpus).all(leads_to)
        })
    }

    fn escaped(
        &self,
        inherited: &BTreeMap<String, String>,
        set: &Masks,
        gpus: &[Gpu],
    ) -> Option<&'static str> {
        let get = |name: &'static str| Some((name, inherited.get(name)?.as_str()));
        // gpurun empties the CUDA list only beside NVIDIA cards, where the inherited one may have been theirs.
        let is_ours = |cuda: &(&str, &str)| {
            set.get(CUDA).is_some_and(Option::is_none)
                && get(ROCR).is_none_or(|(_, rocr)| rocr != cuda.1)
        };
        let (rocr, hip) = (get(ROCR), get(HIP).or(get(CUDA).filter(is_ours)));
        let mut left: Vec<&str> = entries(rocr.or(hip)?.1).map(str::trim).collect();
        if let Some((_, hip)) = hip.filter(|_| rocr.is_some()) {
            left = entries(hip)
                .filter_map(|entry| left.get(plain_number(entry)? as usize).copied())
                .collect();
        }
        let is_inside = |gpu| left.iter().any(|entry| entry_names(entry, gpu));
        (!gpus.iter().all(is_inside)).then_some(hip.or(rocr)?.0)
    }
}

impl Rocm {
    /// Why the masks, left as they are, would not show the command what gpurun takes them to mean.
    fn unkeepable(&self, env: &Environment, inventory: &Inventory) -> Option<String> {
        let get = |name: &'static str| env.get(name).map(|mask| (name, mask.into_owned()));
        let literal: Vec<_> = get(ROCR)
            .into_iter()
            .chain(get(HIP).or(get(CUDA)))
            .collect();
        let meant = apply(
            &self.in_effect(env, inventory, Job::detect(env).is_some()),
            inventory,
        );
        (apply(&literal, inventory) != meant).then(|| {
            let cuda = printable(&env.get(CUDA).unwrap_or_default());
            dialect::misleading(&format!("HIP would apply {CUDA}={cuda} as a second mask"))
        })
    }
}

fn all(inventory: &Inventory) -> Vec<usize> {
    inventory
        .of(Vendor::Amd)
        .map(|(position, _)| position)
        .collect()
}

fn apply(masks: &[(&'static str, String)], inventory: &Inventory) -> Result<Vec<usize>, MaskError> {
    let mut left: Option<Vec<usize>> = None;
    for (variable, mask) in masks {
        left = Some(within(variable, mask, left.as_deref(), inventory)?);
    }
    Ok(left.unwrap_or_else(|| all(inventory)))
}

/// What one mask makes of the GPUs that an earlier one `left`, or of all of them.
fn within(
    variable: &'static str,
    mask: &str,
    left: Option<&[usize]>,
    inventory: &Inventory,
) -> Result<Vec<usize>, MaskError> {
    let all = all(inventory);
    let renumbered = inventory
        .driver(Vendor::Amd)
        .is_some_and(|driver| driver.hides_gpus);
    let is_unplaced = |&gpu: &usize| {
        inventory.gpus[gpu].fault.is_some() && inventory.gpus[gpu].physical_index.is_none()
    };
    dialect::resolve_all(variable, mask, |entry| {
        // Only ROCr trims spaces, and only ROCr takes UUIDs in every release.
        let entry = if variable == ROCR {
            entry.trim_matches(' ')
        } else {
            entry
        };
        match (plain_number(entry), left) {
            (Some(index), Some(left)) => {
                nth(left, index, &format!("it counts within {ROCR}, which leaves"), false)
            }
            (Some(index), None) if all.iter().take(index as usize).any(is_unplaced) => {
                Err("counts past a KFD node that cannot be read, and may or may not be a GPU; use a UUID"
                    .into())
            }
            (Some(index), None) => nth(&all, index, "the driver shows", renumbered),
            _ if !is_uuid_prefix(entry) => Err("is neither a plain GPU index nor an AMD UUID".into()),
            _ if variable != ROCR => Err(format!("is a UUID, which HIP before 6.2 drops; put it in {ROCR}")),
            _ => only_match(all.iter().copied().filter(|&gpu| uuid_names(entry, &inventory.gpus[gpu]))),
        }
    })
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

//! What each vendor's mask dialect provides, and the grammar that they share.

use std::collections::BTreeMap;

use super::{Changes, Environment, amd, nvidia};
use crate::gpu::{Gpu, Inventory, Vendor};
use crate::policy::VisibleAs;
use crate::text::{clip, counted, printable};

/// Mask variables by name, `None` where unset.
pub type Masks = BTreeMap<String, Option<String>>;

pub(super) trait Dialect {
    /// The variables that say which of this vendor's GPUs are visible.
    fn masks(&self) -> &'static [&'static str];

    /// The masks that limit a launch, as `(variable, value)`, in the order that they apply.
    fn in_effect(
        &self,
        env: &Environment,
        inventory: &Inventory,
        in_job: bool,
    ) -> Vec<(&'static str, String)>;

    /// The GPUs that those masks leave.
    fn read(
        &self,
        masks: &[(&'static str, String)],
        env: &Environment,
        inventory: &Inventory,
    ) -> Reading;

    /// Why the command could not be pointed at exactly this GPU in the way asked for.
    fn obstacle(
        &self,
        gpu: &Gpu,
        visible_as: VisibleAs,
        env: &Environment,
        inventory: &Inventory,
    ) -> Option<String>;

    fn write(
        &self,
        gpus: &[&Gpu],
        visible_as: VisibleAs,
        inventory: &Inventory,
        changes: &mut Changes,
    );

    /// Whether a command with these masks sees these GPUs, in this order, and no others.
    fn exposes(&self, masks: &Masks, gpus: &[Gpu]) -> bool;

    /// The inherited mask that `gpus` are provably outside of, given the masks that were then `set`.
    fn escaped(
        &self,
        inherited: &BTreeMap<String, String>,
        set: &Masks,
        gpus: &[Gpu],
    ) -> Option<&'static str>;
}

/// Positions in the inventory, and warnings.
pub(super) type Reading = Result<(Vec<usize>, Vec<String>), MaskError>;

pub(super) fn of(vendor: Vendor) -> &'static dyn Dialect {
    match vendor {
        Vendor::Nvidia => &nvidia::Cuda,
        Vendor::Amd => &amd::Rocm,
    }
}

pub fn check_nameable(
    gpu: &Gpu,
    visible_as: VisibleAs,
    env: &Environment,
    inventory: &Inventory,
) -> Option<String> {
    of(gpu.vendor).obstacle(gpu, visible_as, env, inventory)
}

/// Whether recorded masks lead to the recorded GPUs.
pub fn exposes(masks: &Masks, gpus: &[Gpu]) -> bool {
    gpus.first()
        .is_none_or(|first| of(first.vendor).exposes(masks, gpus))
}

pub fn escaped(
    inherited: &BTreeMap<String, String>,
    set: &Masks,
    gpus: &[Gpu],
) -> Option<&'static str> {
    of(gpus.first()?.vendor).escaped(inherited, set, gpus)
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{variable}=\"{}\" is malformed: {}\n{advice}", printable(&clip(.value, 200)), printable(&clip(.cause, 400)))]
pub struct MaskError {
    pub(super) variable: &'static str,
    pub(super) value: String,
    pub(super) cause: String,
    pub(super) advice: &'static str,
}

impl MaskError {
    pub(super) fn new(variable: &'static str, value: &str, cause: String) -> Self {
        let advice = "the runtime would misread it without a word; list each GPU once, as in 0,2, or unset it";
        Self {
            variable,
            value: value.into(),
            cause,
            advice,
        }
    }
}

pub(super) fn means_none(mask: &str) -> bool {
    matches!(mask, "" | "-1" | "NoDevFiles")
}

/// A mask's entries. One trailing comma, as shell loops leave, loses nothing in any runtime.
pub(super) fn entries(mask: &str) -> impl Iterator<Item = &str> {
    mask.strip_suffix(',').unwrap_or(mask).split(',')
}

/// Resolves each entry to a GPU, none twice.
pub(super) fn resolve_all(
    variable: &'static str,
    mask: &str,
    resolve: impl Fn(&str) -> Result<usize, String>,
) -> Result<Vec<usize>, MaskError> {
    let mut gpus = Vec::new();
    for entry in entries(mask) {
        match resolve(entry) {
            Ok(gpu) if !gpus.contains(&gpu) => gpus.push(gpu),
            Ok(_) => {
                return Err(MaskError::new(
                    variable,
                    mask,
                    format!("{entry:?} names a GPU a second time"),
                ));
            }
            Err(cause) => return Err(MaskError::new(variable, mask, format!("{entry:?} {cause}"))),
        }
    }
    Ok(gpus)
}

/// The GPU that an integer entry means.
pub(super) fn nth(
    gpus: &[usize],
    index: u32,
    counted_by: &str,
    renumbered: bool,
) -> Result<usize, String> {
    gpus.get(index as usize).copied().ok_or_else(|| {
        let why = if renumbered || gpus.len() == 1 {
            " (a container or cgroup renumbers its GPUs from 0)"
        } else {
            ""
        };
        format!(
            "is out of range: {counted_by} {}, numbered from 0{why}",
            counted(gpus.len(), "GPU")
        )
    })
}

/// The one GPU that a UUID prefix means.
pub(super) fn only_match(mut matches: impl Iterator<Item = usize>) -> Result<usize, String> {
    match (matches.next(), matches.next()) {
        (Some(gpu), None) => Ok(gpu),
        (None, _) => Err("matches no GPU here".into()),
        _ => Err("is ambiguous: it matches several GPUs".into()),
    }
}

/// Whether a UUID can be an entry of a mask as it stands.
pub(super) fn is_mask_entry(uuid: &str) -> bool {
    let tagged = uuid.strip_prefix("GPU-").or(uuid.strip_prefix("MIG-"));
    tagged.is_some_and(|rest| {
        !rest.is_empty()
            && rest
                .bytes()
                .all(|b| b.is_ascii_alphanumeric() || b"-/".contains(&b))
    })
}

pub(super) fn misleading(hazard: &str) -> String {
    format!("integers could mislead the command here: {hazard}")
}

pub(super) const NO_UUID: &str = "has no UUID of its own to be named by";

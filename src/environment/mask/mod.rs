//! Masks: the variables that list visible GPUs. Each vendor's runtime has a dialect of its own.

mod cuda;
mod dialect;
mod grammar;
mod rocm;

pub(super) use dialect::{Dialect, Surroundings};
pub use dialect::{MaskWarning, Masks, Unnameable};
pub use grammar::MaskError;
pub(super) use grammar::{Mask, means_none, only_match};

use std::collections::BTreeMap;

use super::Environment;
use crate::gpu::{Gpu, Inventory, Vendor};
use crate::policy::VisibleAs;

pub(super) fn dialect_of(vendor: Vendor) -> &'static dyn Dialect {
    match vendor {
        Vendor::Nvidia => &cuda::Cuda,
        Vendor::Amd => &rocm::Rocm,
    }
}

/// Whether a mask can point the command at exactly this GPU, in the way asked for.
pub fn check_nameable(
    gpu: &Gpu,
    visible_as: VisibleAs,
    env: &Environment,
    inventory: &Inventory,
    in_job: bool,
) -> Result<(), Unnameable> {
    let around = Surroundings {
        env,
        inventory,
        in_job,
        numbers_instances: false,
    };
    dialect_of(gpu.vendor).check_nameable(gpu, visible_as, around)
}

/// Whether recorded masks lead to the recorded GPUs.
pub fn exposes(masks: &Masks, gpus: &[Gpu]) -> bool {
    gpus.first()
        .is_none_or(|first| dialect_of(first.vendor).exposes(masks, gpus))
}

/// The inherited mask that recorded GPUs are provably outside of, given the masks that were `set`.
pub fn escaped(
    inherited: &BTreeMap<String, String>,
    set: &Masks,
    gpus: &[Gpu],
) -> Option<&'static str> {
    dialect_of(gpus.first()?.vendor).escaped(inherited, set, gpus)
}

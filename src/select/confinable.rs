//! The launches that `--confine` cannot serve, on any host.

use super::launch::Launch;
use crate::gpu::{Gpu, Inventory, Platform};
use crate::policy::VisibleAs;

/// Why no mechanism would help.
#[derive(Debug, thiserror::Error)]
pub enum Unconfinable {
    #[error("--attach: a process that is running cannot be confined from outside")]
    Attach,
    #[error(
        "a GPU for each rank: ranks that are confined apart lose CUDA IPC and NVLink; confine the whole torchrun or mpirun instead"
    )]
    PerRank,
    #[error("MIG: the instances of a card share its device file")]
    Mig,
    #[error("MPS: its server opens the GPUs, and not the command")]
    Mps,
    #[error("WSL: one device file leads to every GPU there")]
    Wsl,
    #[error(
        "visible_as = keep: the inherited mask counts cards that the command will no longer see"
    )]
    Keep,
}

/// Fails on what the request alone rules out.
pub fn check_request(launch: &Launch) -> Result<(), Unconfinable> {
    match launch.request().confines() {
        true if launch.attach.is_some() => Err(Unconfinable::Attach),
        true if launch.request().per_rank() => Err(Unconfinable::PerRank),
        _ => Ok(()),
    }
}

/// Fails if none of `gpus` can be set apart from the rest of the host.
pub fn check_gpus(
    launch: &Launch,
    gpus: &[&Gpu],
    inventory: &Inventory,
) -> Result<(), Unconfinable> {
    let Some(first) = gpus.first().filter(|_| launch.request().confines()) else {
        return Ok(());
    };
    let driver = inventory.driver(first.vendor);
    let mask = launch.env.first_of(first.vendor.masks());
    let has_integers = mask.is_some_and(|mask| !mask.starts_with("GPU-"));
    let leaves_one_out = gpus.len() < inventory.of(first.vendor).count();
    if inventory.platform == Some(Platform::Wsl) {
        Err(Unconfinable::Wsl)
    } else if gpus.iter().all(|gpu| gpu.mig_instance.is_some()) {
        Err(Unconfinable::Mig)
    } else if driver.is_some_and(|it| it.mps) || gpus.iter().all(|gpu| gpu.runs_mps_server()) {
        Err(Unconfinable::Mps)
    } else if launch.request().visible_as() == VisibleAs::Keep && has_integers && leaves_one_out {
        Err(Unconfinable::Keep)
    } else {
        Ok(())
    }
}

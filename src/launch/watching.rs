//! A launch's part in `--watch`: starting the watcher, and telling it what to sample.

use super::{Launch, slips};
use crate::acquire::Grant;
use crate::gpu::Inventory;
use crate::os::describe;
use crate::watch::{self, Hardware, Watcher};

#[derive(Debug, thiserror::Error)]
#[error("watch did nothing: {}", describe(.0))]
pub(super) struct Unwatched(std::io::Error);

/// `None` if the launch is not to be watched.
pub(super) fn start(launch: &Launch) -> Result<Option<Watcher>, Unwatched> {
    let invocation = &launch.invocation;
    let is_wanted = invocation.context.request().watch == Some(true)
        && !invocation.dry_run
        && launch.attach.is_none();
    is_wanted.then(watch::start).transpose().map_err(Unwatched)
}

/// `None` for simulated GPUs, and without any.
pub(super) fn hardware(launch: &Launch, grant: &Grant, inventory: &Inventory) -> Option<Hardware> {
    let granted = inventory.at(&grant.choice.gpus);
    let vendor = granted.first().filter(|_| !inventory.simulated)?.vendor;
    // A card with a fault runs no job, and asking it could hang.
    let others = (inventory.of(vendor))
        .filter(|(position, gpu)| !grant.choice.gpus.contains(position) && gpu.fault.is_none());
    Some(Hardware {
        driver: inventory.driver(vendor)?.clone(),
        granted: granted.into_iter().cloned().collect(),
        others: others.map(|(_, gpu)| gpu.clone()).collect(),
        works_elsewhere: slips::works_elsewhere(launch),
    })
}

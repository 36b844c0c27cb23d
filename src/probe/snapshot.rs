//! `--simulate`: an inventory from a built-in machine, or from a file that `gpurun list --json` wrote.

use std::collections::HashSet;
use std::path::Path;

use super::machines::MACHINES;
use crate::gpu::Inventory;
use crate::store::input::{InputError, read_input};
use crate::text::{self, Invalid, join, json};

/// The `schema_version` of what `list --json` writes. Fields are only ever added, so any version is read.
pub const VERSION: u32 = 1;
/// Choosing compares GPUs in pairs. The largest real host has 64.
const MOST_GPUS: usize = 256;

pub fn load(name_or_path: &Path) -> Result<Inventory, InputError> {
    let name = name_or_path.to_string_lossy();
    if let Some((_, machine)) = MACHINES
        .iter()
        .find(|(known, _)| name.trim().eq_ignore_ascii_case(known))
    {
        return Ok(machine());
    }
    let bytes = read_input("snapshot", name_or_path, json::MAX_BYTES).map_err(|mut error| {
        if !name_or_path.exists() {
            let names = join(MACHINES.map(|(name, _)| name), " and ");
            error.cause.0 += &format!("; the built-in machines are {names}");
        }
        error
    })?;
    parse(&bytes).map_err(|cause| InputError {
        what: "snapshot",
        path: name_or_path.into(),
        cause,
    })
}

pub fn parse(bytes: &[u8]) -> Result<Inventory, Invalid> {
    let mut inventory: Inventory = json::parse(&text::decode(bytes)?)?;
    if inventory.gpus.len() > MOST_GPUS {
        return Err(Invalid(format!(
            "it has more than the limit of {MOST_GPUS} GPUs"
        )));
    }
    let mut seen = HashSet::new();
    if let Some(twice) = inventory
        .gpus
        .iter()
        .find(|gpu| !seen.insert((gpu.vendor.key(), gpu.label())))
    {
        return Err(Invalid(format!(
            "two {} GPUs have driver_index {}",
            twice.vendor, twice.driver_index
        )));
    }
    inventory
        .gpus
        .sort_by_key(|gpu| (gpu.vendor, gpu.driver_index));
    Ok(Inventory {
        simulated: true,
        ..inventory
    })
}

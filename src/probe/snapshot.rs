//! `--simulate`: an inventory from a built-in machine, or from a file that `gpurun list --json` wrote.

use std::collections::HashSet;
use std::path::Path;

use crate::gpu::{ComputeMode, Driver, Gpu, IndexSource, Inventory, PciAddress, Process, Vendor};
use crate::os::files::{InputError, read_input};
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

type Machine = fn() -> Inventory;

/// The made-up machines that `--simulate` knows by name.
const MACHINES: [(&str, Machine); 2] = [("lab", lab), ("amd", amd)];

/// Eight RTX A6000s in bridged pairs.
fn lab() -> Inventory {
    let driver = Driver {
        version: Some("550.54.15".into()),
        cuda_version: Some("12.4".into()),
        ..Driver::default()
    };
    machine(driver, a6000)
}

fn a6000(index: u32) -> Gpu {
    let start = 0x1ab6_0000 + index * 0x1000_0000;
    Gpu {
        uuid: Some(format!("GPU-{start:08x}-51b0-4a60-8000-00000000000{index}")),
        name: Some("NVIDIA RTX A6000".into()),
        physical_index_source: Some(IndexSource::Driver),
        minor: Some(index),
        architecture: Some("8.6".into()),
        compute_mode: Some(ComputeMode::Shared),
        ecc: Some(false),
        power_limit_watts: Some(300),
        nvlink_peers: Some(vec![index ^ 1]),
        ..slot(index, 49140)
    }
}

/// Eight Instinct MI210s in two XGMI hives.
fn amd() -> Inventory {
    let driver = Driver {
        vendor: Vendor::Amd,
        version: Some("6.8.5".into()),
        rocm_version: Some("6.2.0".into()),
        ..Driver::default()
    };
    machine(driver, mi210)
}

fn mi210(index: u32) -> Gpu {
    let start = 0x1a21_0000 + index * 0x1000_0000;
    Gpu {
        vendor: Vendor::Amd,
        uuid: Some(format!("GPU-{start:08x}51b0000{index}")),
        name: Some("AMD Instinct MI210".into()),
        physical_index_source: Some(IndexSource::Kfd),
        minor: Some(128 + index),
        architecture: Some("gfx90a".into()),
        ecc: Some(true),
        xgmi_hive: Some((1 + index / 4).to_string()),
        ..slot(index, 65520)
    }
}

fn machine(driver: Driver, gpu: fn(u32) -> Gpu) -> Inventory {
    Inventory {
        simulated: true,
        platform: None,
        drivers: vec![Driver {
            has_hardware: true,
            ..driver
        }],
        gpus: (0..8).map(gpu).collect(),
    }
}

/// What both machines have in common: two sockets, with somebody at work on three of the cards.
fn slot(index: u32, total_mib: u64) -> Gpu {
    let occupant = match index {
        0 => Some((4121, 41_230)),
        1 => Some((4122, 41_230)),
        4 => Some((977, 2012)),
        _ => None,
    };
    let used = occupant.map_or(0, |(_, mib)| mib);
    Gpu {
        physical_index: Some(index),
        driver_index: index,
        pci_address: Some(PciAddress {
            domain: 0,
            bus: 0x01 + 0x20 * index as u8,
            device: 0,
            function: 0,
        }),
        total_memory_mib: Some(total_mib),
        free_memory_mib: Some(total_mib - used),
        used_memory_mib: Some(used),
        utilization: Some(match used {
            0 => 0,
            1..10_000 => 3,
            _ => 98,
        }),
        processes: Some(
            occupant
                .map(|(pid, mib)| Process {
                    pid,
                    used_memory_mib: Some(mib),
                    ..Process::default()
                })
                .into_iter()
                .collect(),
        ),
        mig: Some(false),
        numa_node: Some(index / 4),
        ..Gpu::default()
    }
}

//! NVML's view set against the host's: whether GPUs are hidden, and what the host calls those that are not.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use crate::environment::Environment;
use crate::gpu::masks;
use crate::gpu::{Fault, Gpu, IndexSource, PciAddress, Vendor};
use crate::os::files::read_attribute;
use crate::os::process;
use crate::probe::Answer;
use crate::probe::bus::Bus;

const PROCFS: &str = "/proc/driver/nvidia/gpus";

pub(in crate::probe) fn place_on_host(mut answer: Answer, bus: &Bus, env: &Environment) -> Answer {
    let listed = fs::read_dir(PROCFS).into_iter().flatten().flatten();
    let procfs: BTreeSet<PciAddress> = listed
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect();
    let on_host = bus.has(Vendor::Nvidia) || !procfs.is_empty();
    if answer.driver.is_none() && on_host {
        let cause = "this host has an NVIDIA GPU, but libnvidia-ml.so.1 cannot be found".into();
        let advice =
            "install the NVIDIA driver; a container needs docker run --gpus, or apptainer --nv"
                .into();
        answer = Answer::failed(
            Vendor::Nvidia,
            Fault {
                missing: true,
                cause,
                advice,
            },
        );
    }
    if let Some(driver) = &mut answer.driver {
        driver.has_hardware |= on_host;
        driver.mps = suspects_mps(&answer.gpus, env);
        if let Some(fault) = driver
            .fault
            .as_mut()
            .filter(|fault| fault.missing && !on_host)
        {
            fault.cause += ", and the PCI bus shows no NVIDIA GPU";
            fault.advice =
                "run this on a GPU node, or add --fallback; if this is one, tell its administrator"
                    .into();
        }
        let counted = answer
            .gpus
            .chunk_by(|a, b| a.driver_index == b.driver_index)
            .count()
            + answer.denied;
        let listings = Listings {
            procfs,
            pci: bus.bound_to("nvidia").into_iter().collect(),
        };
        driver.hides_gpus |= number(&mut answer.gpus, counted, listings, env);
    }
    answer
}

/// The driver's cards as the kernel lists them, whatever a cgroup allows.
struct Listings {
    procfs: BTreeSet<PciAddress>,
    pci: BTreeSet<PciAddress>,
}

/// Gives each GPU its physical index, and says whether the host has more cards than the driver has `shown`.
fn number(gpus: &mut [Gpu], shown: usize, mut listings: Listings, env: &Environment) -> bool {
    let mut listed_minors = BTreeSet::new();
    // Reading a card's file can wake it, so that is done only where the counts differ.
    if listings.procfs.len() > shown {
        for address in listings.procfs.clone() {
            let text = read_attribute(
                &Path::new(PROCFS)
                    .join(address.to_string())
                    .join("information"),
            )
            .unwrap_or_default();
            let field = |key| {
                text.lines()
                    .find_map(|line| Some(line.strip_prefix(key)?.strip_prefix(':')?.trim()))
            };
            listed_minors.extend(field("Device Minor").and_then(|minor| minor.parse::<u32>().ok()));
            // nvidia-smi gives an excluded card no index.
            if field("GPU Excluded") == Some("Yes") {
                listings.procfs.remove(&address);
                listings.pci.remove(&address);
            }
        }
    }
    let lists_more = listings.procfs.len().max(listings.pci.len()) > shown;
    // A card that tells no minor, lost or denied, may be the one that fills a gap.
    let minor_gap = gpus
        .iter()
        .any(|gpu| gpu.minor.is_some_and(|minor| minor as usize >= shown));
    let container_names_some = env
        .first_of(&[masks::CONTAINER])
        .is_some_and(|value| !matches!(value.trim(), "all" | "void" | "none"));
    if !lists_more && !minor_gap && !container_names_some {
        for gpu in gpus {
            (gpu.physical_index, gpu.physical_index_source) =
                (Some(gpu.driver_index), Some(IndexSource::Driver));
        }
        return false;
    }

    // A container's procfs holds only its own cards. The bus shows that, where it can be read; otherwise
    // procfs is trusted only if it goes beyond the driver's view and its own minors have no gap.
    let procfs_is_whole = if listings.pci.is_empty() {
        let gapless = listed_minors
            .last()
            .is_none_or(|&last| (last as usize) < listed_minors.len());
        listings.procfs.len() > shown && gapless && !container_names_some
    } else {
        listings.procfs.is_superset(&listings.pci)
    };
    let (listing, source) = if procfs_is_whole {
        (listings.procfs, IndexSource::Procfs)
    } else {
        (listings.pci, IndexSource::Pci)
    };
    for gpu in gpus {
        let rank = listing
            .iter()
            .position(|&address| Some(address) == gpu.pci_address);
        (gpu.physical_index, gpu.physical_index_source) =
            rank.map(|rank| (rank as u32, source)).unzip();
    }
    true
}

/// There is no sure test for MPS. A false alarm costs only UUIDs in the mask.
fn suspects_mps(gpus: &[Gpu], env: &Environment) -> bool {
    let mut processes = gpus.iter().flat_map(|gpu| gpu.processes.iter().flatten());
    env.names().any(|name| name.starts_with("CUDA_MPS_"))
        || fs::read_dir("/tmp/nvidia-mps").is_ok()
        || processes.any(|found| {
            process::name(found.pid).is_some_and(|name| name.starts_with("nvidia-cuda-mps"))
        })
}

/// "; the loaded module is 550.54.15", where procfs says.
pub(super) fn loaded_module() -> String {
    let text = read_attribute("/proc/driver/nvidia/version".as_ref()).unwrap_or_default();
    let version = text
        .split_whitespace()
        .find(|word| word.contains('.') && word.starts_with(|c: char| c.is_ascii_digit()));
    version
        .map(|version| format!("; the loaded kernel module is {version}"))
        .unwrap_or_default()
}

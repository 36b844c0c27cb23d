//! NVML's view set against the host's: which cards it lacks, and what the host calls the others.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;

use nix::errno::Errno;
use serde::{Deserialize, Serialize};

use super::identify::blank_card;
use crate::gpu::{
    Driver, DriverFault, FaultKind, Gpu, IndexSource, PciAddress, is_whole_uuid, masks,
};
use crate::os::Environment;
use crate::os::files::read_attribute;
use crate::probe::backend::{Findings, Host};
use crate::probe::driver_process;

pub const PCI_VENDOR_ID: u32 = 0x10de;
const PROCFS: &str = "/proc/driver/nvidia/gpus";

/// NVIDIA's cards as the kernel lists them, whatever a cgroup allows.
pub struct Listings {
    procfs: BTreeSet<PciAddress>,
    /// The PCI devices that are bound to the driver.
    pci: BTreeSet<PciAddress>,
    /// The bus has a card, with or without a driver.
    on_bus: bool,
}

impl Listings {
    pub fn read(host: &Host) -> Self {
        let entries = fs::read_dir(PROCFS).into_iter().flatten().flatten();
        Self {
            procfs: entries
                .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
                .collect(),
            pci: host.bus.bound_to("nvidia").collect(),
            on_bus: host.bus.has_gpu_of(PCI_VENDOR_ID),
        }
    }

    pub fn show_a_card(&self) -> bool {
        self.on_bus || !self.procfs.is_empty()
    }
}

/// Completes what is known of a driver that did not start. `None` if the host has no trace of one.
pub fn explain_failure(mut driver: Driver, listings: &Listings) -> Option<Findings> {
    driver.has_hardware |= listings.show_a_card();
    match (&mut driver.fault, driver.has_hardware) {
        (None, false) => return None,
        (None, true) => driver.fault = Some(library_not_found()),
        (Some(fault), false) if fault.missing => {
            fault.cause += ", and the PCI bus shows no NVIDIA GPU";
            fault.advice =
                "run this on a GPU node, or add --fallback; if this is one, tell its administrator"
                    .into();
        }
        (Some(_), _) => {}
    }
    Some(Findings {
        driver,
        gpus: Vec::new(),
    })
}

/// Completes what NVML said. `denied` counts the cards that it refused a handle for.
pub fn place(
    findings: Findings,
    denied: usize,
    mut listings: Listings,
    env: &Environment,
    timeout: Duration,
) -> Findings {
    let Findings {
        mut driver,
        mut gpus,
    } = findings;
    driver.has_hardware |= listings.show_a_card();
    driver.mps = suspects_mps(env);

    let shown = count_cards(&gpus) + denied;
    let missing = find_missing(&gpus, shown, &listings, timeout);
    // nvidia-smi gives an excluded card no index.
    for card in missing.iter().filter(|card| card.is_excluded) {
        listings.procfs.remove(&card.address);
        listings.pci.remove(&card.address);
    }
    let failed = failed_cards(&missing, &gpus, shown);
    let known = shown + failed.len();
    let hides_gpus = seems_to_hide_gpus(&gpus, known, &listings, env);
    driver.hides_gpus = hides_gpus || denied > 0;
    if hides_gpus || !failed.is_empty() {
        gpus.extend(failed);
        number_by_listing(&mut gpus, &missing, shown, &listings, env);
    } else {
        for gpu in &mut gpus {
            gpu.physical_index = Some(gpu.driver_index);
            gpu.physical_index_source = Some(IndexSource::Driver);
        }
    }
    Findings { driver, gpus }
}

fn library_not_found() -> DriverFault {
    DriverFault {
        missing: true,
        cause: "this host has an NVIDIA GPU, but libnvidia-ml.so.1 cannot be found".into(),
        advice: "install the NVIDIA driver; a container needs docker run --gpus, or apptainer --nv"
            .into(),
    }
}

/// There is no sure test for MPS. A false alarm costs only UUIDs in the mask.
fn suspects_mps(env: &Environment) -> bool {
    env.names().any(|name| name.starts_with("CUDA_MPS_")) || fs::read_dir("/tmp/nvidia-mps").is_ok()
}

fn count_cards(gpus: &[Gpu]) -> usize {
    gpus.chunk_by(|a, b| a.driver_index == b.driver_index)
        .count()
}

fn find_missing(
    gpus: &[Gpu],
    shown: usize,
    listings: &Listings,
    timeout: Duration,
) -> Vec<MissingCard> {
    if listings.procfs.len() <= shown {
        return Vec::new();
    }
    let addresses = listings.procfs.iter().copied();
    let unseen: Vec<PciAddress> = addresses
        .filter(|&address| gpus.iter().all(|gpu| gpu.pci_address != Some(address)))
        .collect();
    examine(&unseen, timeout)
}

/// The cards that failed to start. They have no index of the driver's, so they get the next ones.
fn failed_cards(missing: &[MissingCard], gpus: &[Gpu], shown: usize) -> Vec<Gpu> {
    // A lost card tells no address, so it is among the missing too, and must not count twice.
    let lost = gpus.iter().filter(|gpu| gpu.pci_address.is_none()).count();
    let failed = missing.iter().filter_map(MissingCard::as_failed_gpu);
    failed
        .skip(lost)
        .zip(shown as u32..)
        .map(|(gpu, driver_index)| Gpu {
            driver_index,
            ..gpu
        })
        .collect()
}

/// Whether the host has more cards than the `known` ones.
fn seems_to_hide_gpus(gpus: &[Gpu], known: usize, listings: &Listings, env: &Environment) -> bool {
    let lists_more = listings.procfs.len().max(listings.pci.len()) > known;
    // A card that tells no minor, lost or denied, may be the one that fills a gap.
    let minors_have_a_gap = gpus
        .iter()
        .any(|gpu| gpu.minor.is_some_and(|minor| minor as usize >= known));
    lists_more || minors_have_a_gap || container_names_gpus(env)
}

fn container_names_gpus(env: &Environment) -> bool {
    env.first_of(&[masks::CONTAINER])
        .is_some_and(|value| !matches!(value.trim(), "all" | "void" | "none"))
}

/// Gives each GPU its rank among the host's cards as its physical index, if those are all listed.
/// SLURM_STEP_GPUS would not do, since it names the wrong card under per-task binding.
fn number_by_listing(
    gpus: &mut [Gpu],
    missing: &[MissingCard],
    shown: usize,
    listings: &Listings,
    env: &Environment,
) {
    // A container's procfs holds only its own cards. The bus shows that, where it can be read.
    // Otherwise procfs is trusted only if it goes beyond NVML's view, and its minors have no gap.
    let procfs_is_whole = if listings.pci.is_empty() {
        let minors: BTreeSet<u32> = gpus
            .iter()
            .filter_map(|gpu| gpu.minor)
            .chain(missing.iter().filter_map(|card| card.minor))
            .collect();
        let gapless = minors
            .last()
            .is_none_or(|&last| (last as usize) < minors.len());
        listings.procfs.len() > shown && gapless && !container_names_gpus(env)
    } else {
        listings.procfs.is_superset(&listings.pci)
    };
    let (listing, source) = if procfs_is_whole {
        (&listings.procfs, IndexSource::Procfs)
    } else {
        (&listings.pci, IndexSource::Pci)
    };
    for gpu in gpus {
        let mut addresses = listing.iter();
        if let Some(rank) = addresses.position(|&address| Some(address) == gpu.pci_address) {
            gpu.physical_index = Some(rank as u32);
            gpu.physical_index_source = Some(source);
        }
    }
}

/// A card that the kernel lists and NVML does not.
///
/// NVML leaves out a card that failed to start just as it does one that a cgroup hides, with no
/// error for either. Opening the card's device file tells them apart.
#[derive(Serialize, Deserialize)]
struct MissingCard {
    address: PciAddress,
    minor: Option<u32>,
    /// The administrator has told the driver to leave it alone.
    is_excluded: bool,
    name: Option<String>,
    uuid: Option<String>,
    /// The error from opening its device file, if that error means a failure to start.
    start_errno: Option<i32>,
}

/// Reading a card's procfs file can wake the card, so this too is done in a child with a deadline.
fn examine(addresses: &[PciAddress], timeout: Duration) -> Vec<MissingCard> {
    let cards = driver_process::ask_once(timeout, || {
        addresses.iter().copied().map(MissingCard::read).collect()
    });
    cards.unwrap_or_default()
}

impl MissingCard {
    fn read(address: PciAddress) -> Self {
        let path = Path::new(PROCFS).join(format!("{address}/information"));
        let text = read_attribute(&path).unwrap_or_default();
        let minor = field(&text, "Device Minor").and_then(|minor| minor.parse().ok());
        let is_excluded = field(&text, "GPU Excluded").as_deref() == Some("Yes");
        Self {
            address,
            minor,
            is_excluded,
            name: field(&text, "Model").filter(|name| name != "Unknown"),
            uuid: field(&text, "GPU UUID").filter(|uuid| is_whole_uuid(uuid)),
            start_errno: minor.filter(|_| !is_excluded).and_then(start_errno),
        }
    }

    /// The card as a broken GPU, if it failed to start. Its driver index is yet to be given.
    fn as_failed_gpu(&self) -> Option<Gpu> {
        let cause = format!(
            "failed to start, so nvidia-smi omits it: /dev/nvidia{} ({}) gives \"{}\"",
            self.minor?,
            self.address,
            Errno::from_raw(self.start_errno?).desc()
        );
        let mut gpu = Gpu {
            name: self.name.clone(),
            uuid: self.uuid.clone(),
            minor: self.minor,
            pci_address: Some(self.address),
            ..blank_card(0)
        };
        gpu.set_fault(FaultKind::FailedToStart, cause);
        Some(gpu)
    }
}

fn field(text: &str, key: &str) -> Option<String> {
    text.lines().find_map(|line| {
        let value = line.strip_prefix(key)?.strip_prefix(':')?;
        Some(value.trim().into())
    })
}

/// A cgroup gives EPERM, a container ENOENT and a file's mode EACCES. None of those is a fault.
fn start_errno(minor: u32) -> Option<i32> {
    let device = format!("/dev/nvidia{minor}");
    let error = File::options().read(true).write(true).open(device).err()?;
    error
        .raw_os_error()
        .filter(|&code| matches!(Errno::from_raw(code), Errno::EIO | Errno::ENODEV))
}

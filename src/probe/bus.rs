//! The GPUs on the PCI bus. Cgroups and containers seldom hide them there, and reading it wakes no card.

use std::fs;
use std::path::{Path, PathBuf};

use crate::gpu::{Gpu, PciAddress, Vendor};
use crate::os::files::read_attribute;

const DEVICES: &str = "/sys/bus/pci/devices";

struct Card {
    address: PciAddress,
    vendor: Vendor,
    driver: Option<String>,
}

pub struct Bus(Vec<Card>);

impl Bus {
    pub fn read() -> Self {
        let card = |path: PathBuf| {
            let vendor = match hex(&path.join("vendor"))? {
                0x10de => Vendor::Nvidia,
                0x1002 => Vendor::Amd,
                _ => return None,
            };
            // Display controllers, and the accelerator class of the MI300; not a card's audio, nor an NVSwitch.
            hex(&path.join("class")).filter(|class| matches!(class >> 16, 0x03 | 0x12))?;
            let driver = fs::read_link(path.join("driver")).ok();
            let driver = driver.and_then(|link| Some(link.file_name()?.to_str()?.to_owned()));
            Some(Card {
                address: path.file_name()?.to_str()?.parse().ok()?,
                vendor,
                driver,
            })
        };
        let devices = fs::read_dir(DEVICES).into_iter().flatten().flatten();
        let mut cards: Vec<Card> = devices.filter_map(|entry| card(entry.path())).collect();
        // Given to a virtual machine, or a server's console chip from before ROCm.
        cards.retain(|card| {
            !matches!(
                card.driver.as_deref(),
                Some("vfio-pci" | "pci-stub" | "radeon")
            )
        });
        cards.sort_by_key(|card| card.address);
        Self(cards)
    }

    pub fn has(&self, vendor: Vendor) -> bool {
        self.0.iter().any(|card| card.vendor == vendor)
    }

    /// In address order.
    pub fn bound_to(&self, driver: &str) -> Vec<PciAddress> {
        self.0
            .iter()
            .filter(|card| card.driver.as_deref() == Some(driver))
            .map(|card| card.address)
            .collect()
    }
}

pub fn folder_of(address: PciAddress) -> PathBuf {
    Path::new(DEVICES).join(address.to_string())
}

pub fn parse_hex(text: &str) -> Option<u32> {
    u32::from_str_radix(text.to_ascii_lowercase().trim_start_matches("0x"), 16).ok()
}

fn hex(path: &Path) -> Option<u32> {
    parse_hex(&read_attribute(path).ok()?)
}

/// Fills in the NUMA node and the CPUs nearest the card.
pub fn locate(gpu: &mut Gpu) {
    let Some(folder) = gpu.pci_address.map(folder_of) else {
        return;
    };
    gpu.numa_node = read_attribute(&folder.join("numa_node"))
        .ok()
        .and_then(|node| node.parse().ok());
    gpu.local_cpus = read_attribute(&folder.join("local_cpulist"))
        .ok()
        .and_then(|cpus| cpus.parse().ok());
}

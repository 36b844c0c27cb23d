//! The GPUs on the PCI bus. Cgroups and containers seldom hide them there, and reading it wakes no card.

use std::fs;
use std::path::{Path, PathBuf};

use crate::gpu::{Gpu, PciAddress};
use crate::os::files::read_attribute;

const DEVICES: &str = "/sys/bus/pci/devices";
/// Display controllers, and the accelerator class of the MI300; not a card's audio, nor an NVSwitch.
const GPU_CLASSES: [u32; 2] = [0x03, 0x12];
/// A card with one of these is given to a virtual machine, or is a console chip from before ROCm.
const USELESS_DRIVERS: [&str; 3] = ["vfio-pci", "pci-stub", "radeon"];

struct PciCard {
    address: PciAddress,
    vendor_id: u32,
    driver: String,
}

impl PciCard {
    fn read(folder: &Path) -> Option<Self> {
        let class = read_hex(&folder.join("class"))?;
        if !GPU_CLASSES.contains(&(class >> 16)) {
            return None;
        }
        let driver = fs::read_link(folder.join("driver")).unwrap_or_default();
        Some(Self {
            address: folder.file_name()?.to_str()?.parse().ok()?,
            vendor_id: read_hex(&folder.join("vendor"))?,
            driver: driver
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .into(),
        })
    }
}

pub struct Bus(Vec<PciCard>);

impl Bus {
    pub fn read() -> Self {
        let devices = fs::read_dir(DEVICES).into_iter().flatten().flatten();
        let cards = devices
            .filter_map(|entry| PciCard::read(&entry.path()))
            .filter(|card| !USELESS_DRIVERS.contains(&card.driver.as_str()));
        Self(cards.collect())
    }

    pub fn has_gpu_of(&self, vendor_id: u32) -> bool {
        self.0.iter().any(|card| card.vendor_id == vendor_id)
    }

    pub fn bound_to(&self, driver: &str) -> impl Iterator<Item = PciAddress> {
        let bound = self.0.iter().filter(move |card| card.driver == driver);
        bound.map(|card| card.address)
    }
}

pub fn folder_of(address: PciAddress) -> PathBuf {
    Path::new(DEVICES).join(address.to_string())
}

pub fn parse_hex(text: &str) -> Option<u32> {
    u32::from_str_radix(text.to_ascii_lowercase().trim_start_matches("0x"), 16).ok()
}

pub fn read_hex(path: &Path) -> Option<u32> {
    parse_hex(&read_attribute(path).ok()?)
}

/// Fills in the NUMA node and the CPUs nearest the card.
pub fn locate(gpu: &mut Gpu) {
    if let Some(folder) = gpu.pci_address.map(folder_of) {
        gpu.numa_node = read_parsed(&folder.join("numa_node"));
        gpu.local_cpus = read_parsed(&folder.join("local_cpulist"));
    }
}

fn read_parsed<T: std::str::FromStr>(path: &Path) -> Option<T> {
    read_attribute(path).ok()?.parse().ok()
}

//! What a machine has.

use serde::{Deserialize, Serialize};

use super::{Gpu, Vendor};
use crate::text::or_unknown;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    /// The driver is not there at all, as on a login node, rather than there and failing.
    pub missing: bool,
    pub cause: String,
    pub advice: String,
}

/// One vendor's driver. A vendor of which the machine shows no trace has none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Driver {
    pub vendor: Vendor,
    pub version: Option<String>,
    pub cuda_version: Option<String>,
    pub nvml_version: Option<String>,
    pub rocm_version: Option<String>,
    /// The host has GPUs of this vendor, whether or not this process can use them.
    #[serde(default)]
    pub has_hardware: bool,
    /// A cgroup or container seems to hide some of them.
    #[serde(default)]
    pub hides_gpus: bool,
    /// NVIDIA's Multi-Process Service seems to be in use.
    #[serde(default)]
    pub mps: bool,
    pub fault: Option<Fault>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Inventory {
    #[serde(default)]
    pub simulated: bool,
    #[serde(default)]
    pub drivers: Vec<Driver>,
    /// By vendor, then in the driver's order, with a card in MIG mode replaced by its instances.
    pub gpus: Vec<Gpu>,
}

impl Inventory {
    pub fn driver(&self, vendor: Vendor) -> Option<&Driver> {
        self.drivers.iter().find(|driver| driver.vendor == vendor)
    }

    pub fn has_hardware(&self, vendor: Vendor) -> bool {
        self.driver(vendor)
            .is_some_and(|driver| driver.has_hardware)
            || self.of(vendor).next().is_some()
    }

    /// The vendor of a launch: the one asked for, else AMD only where there is nothing of NVIDIA's.
    pub fn vendor_for(&self, wanted: Option<Vendor>) -> Vendor {
        let amd_only = self.has_hardware(Vendor::Amd) && !self.has_hardware(Vendor::Nvidia);
        wanted.unwrap_or(if amd_only {
            Vendor::Amd
        } else {
            Vendor::Nvidia
        })
    }

    /// One vendor's GPUs, each with its position in `gpus`.
    pub fn of(&self, vendor: Vendor) -> impl Iterator<Item = (usize, &Gpu)> {
        self.gpus
            .iter()
            .enumerate()
            .filter(move |(_, gpu)| gpu.vendor == vendor)
    }

    /// The GPU's UUID, if it has one that names no other.
    pub fn unique_uuid<'a>(&self, gpu: &'a Gpu) -> Option<&'a str> {
        gpu.uuid.as_deref().filter(|_| {
            self.gpus
                .iter()
                .filter(|other| other.uuid == gpu.uuid)
                .count()
                == 1
        })
    }

    /// What claims call a GPU. It must be the same inside and outside a container.
    pub fn identity(&self, gpu: &Gpu) -> String {
        match (gpu.vendor, self.unique_uuid(gpu), gpu.pci_address) {
            (Vendor::Nvidia, Some(uuid), _) | (_, Some(uuid), None) => uuid.into(),
            // AMD partitions can share a UUID that looks unique where a container hides the siblings.
            (_, _, Some(address)) => {
                let part = gpu
                    .partition
                    .or(gpu.mig_instance.as_ref().map(|instance| instance.index));
                format!(
                    "{}@{address}/{}",
                    or_unknown(gpu.uuid.as_ref()),
                    part.unwrap_or(0)
                )
            }
            (vendor, None, None) => format!("{}-{}", vendor.key(), gpu.label()),
        }
    }
}

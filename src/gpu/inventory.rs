//! What a machine has: its drivers and their GPUs.

use std::ops::{Index, IndexMut};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Gpu, Pids, Vendor};
use crate::text::or_unknown;

/// Why a vendor's driver cannot be used at all. Snapshots store it in these words.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DriverFault {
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
    /// NVML works, but cannot find the library that CUDA programs need.
    #[serde(default)]
    pub lacks_libcuda: bool,
    #[serde(default)]
    pub pids: Pids,
    pub fault: Option<DriverFault>,
}

/// A kind of host that has a GPU even where no driver shows one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Platform {
    /// Windows owns the GPU, and Linux sees none of its programs.
    Wsl,
    Jetson,
    /// A platform that a later release added.
    #[serde(other)]
    Other,
}

/// A GPU's place in `Inventory::gpus`. It is no driver's index, and means nothing to another process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GpuPosition(usize);

/// What claims call a GPU. It is the same for every process on the host, also inside a container.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct GpuIdentity(String);

impl GpuIdentity {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Inventory {
    #[serde(default)]
    pub simulated: bool,
    pub platform: Option<Platform>,
    #[serde(default)]
    pub drivers: Vec<Driver>,
    /// By vendor, then in the driver's order, with a card in MIG mode replaced by its instances.
    pub gpus: Vec<Gpu>,
}

/// Where the GPUs are looked for.
#[derive(Clone, Default)]
pub struct Source {
    /// From `--simulate`. It takes the place of the machine.
    pub snapshot: Option<Inventory>,
    /// How long a driver gets to answer.
    pub timeout: Duration,
}

impl Inventory {
    pub fn pids(&self, vendor: Vendor) -> Pids {
        self.driver(vendor).map_or(Pids::Host, |driver| driver.pids)
    }

    pub fn driver(&self, vendor: Vendor) -> Option<&Driver> {
        self.drivers.iter().find(|driver| driver.vendor == vendor)
    }

    pub fn driver_fault(&self, vendor: Vendor) -> Option<&DriverFault> {
        self.driver(vendor)?.fault.as_ref()
    }

    pub fn has_hardware(&self, vendor: Vendor) -> bool {
        self.driver(vendor)
            .is_some_and(|driver| driver.has_hardware)
            || self.of(vendor).next().is_some()
    }

    /// Whether a cgroup or container seems to hide some of a vendor's GPUs.
    pub fn hides_gpus(&self, vendor: Vendor) -> bool {
        self.driver(vendor).is_some_and(|driver| driver.hides_gpus)
    }

    /// The vendors other than `vendor` whose GPUs the host has.
    pub fn vendors_besides(&self, vendor: Vendor) -> impl Iterator<Item = Vendor> {
        Vendor::all().filter(move |&other| other != vendor && self.has_hardware(other))
    }

    /// The vendor of a launch: the one asked for, else the first that the host has.
    pub fn vendor_for(&self, wanted: Option<Vendor>) -> Vendor {
        wanted
            .or_else(|| Vendor::all().find(|&vendor| self.has_hardware(vendor)))
            .unwrap_or_default()
    }

    /// Every GPU, with its position.
    pub fn iter(&self) -> impl Iterator<Item = (GpuPosition, &Gpu)> {
        (0..).map(GpuPosition).zip(&self.gpus)
    }

    /// One vendor's GPUs, with their positions.
    pub fn of(&self, vendor: Vendor) -> impl Iterator<Item = (GpuPosition, &Gpu)> {
        self.iter().filter(move |(_, gpu)| gpu.vendor == vendor)
    }

    pub fn positions_of(&self, vendor: Vendor) -> Vec<GpuPosition> {
        self.of(vendor).map(|(position, _)| position).collect()
    }

    pub fn at(&self, positions: &[GpuPosition]) -> Vec<&Gpu> {
        positions.iter().map(|&position| &self[position]).collect()
    }

    /// Whether the host has GPUs, and all of them are there only to drive a screen.
    pub fn has_only_display_adapters(&self) -> bool {
        let has_unseen_gpus = Vendor::all()
            .any(|vendor| self.has_hardware(vendor) && self.of(vendor).next().is_none());
        !self.gpus.is_empty() && self.gpus.iter().all(Gpu::is_display_adapter) && !has_unseen_gpus
    }

    /// The machine as a process sees it that can open only these of its GPUs.
    pub fn confined_to(&self, gpus: &[&Gpu]) -> Self {
        let mut gpus = renumbered(gpus);
        gpus.sort_by_key(|gpu| gpu.driver_index);
        Self {
            gpus,
            ..self.clone()
        }
    }

    /// The GPU's UUID, if it has one that names no other.
    pub fn unique_uuid<'a>(&self, gpu: &'a Gpu) -> Option<&'a str> {
        let bearers = self.gpus.iter().filter(|other| other.uuid == gpu.uuid);
        gpu.uuid.as_deref().filter(|_| bearers.count() == 1)
    }

    pub fn identity(&self, position: GpuPosition) -> GpuIdentity {
        let gpu = &self[position];
        GpuIdentity(match (gpu.vendor, self.unique_uuid(gpu), gpu.pci_address) {
            (Vendor::Nvidia, Some(uuid), _) | (_, Some(uuid), None) => uuid.into(),
            // AMD partitions can share a UUID that looks unique where a container hides the siblings.
            (_, _, Some(address)) => {
                let instance = gpu.mig_instance.as_ref().map(|instance| instance.index);
                let part = gpu.partition.or(instance).unwrap_or(0);
                format!("{}@{address}/{part}", or_unknown(gpu.uuid.as_ref()))
            }
            (vendor, None, None) => format!("{}-{}", vendor.key(), gpu.label()),
        })
    }

    pub fn identities(&self, positions: &[GpuPosition]) -> Vec<GpuIdentity> {
        positions
            .iter()
            .map(|&position| self.identity(position))
            .collect()
    }
}

/// These GPUs in the same order, each with the index that its driver gives it once all others are denied.
pub fn renumbered(gpus: &[&Gpu]) -> Vec<Gpu> {
    let renumber = |gpu: &&Gpu| {
        let before = gpus.iter().filter(|it| it.driver_index < gpu.driver_index);
        Gpu {
            driver_index: before.count() as u32,
            ..(*gpu).clone()
        }
    };
    gpus.iter().map(renumber).collect()
}

impl Index<GpuPosition> for Inventory {
    type Output = Gpu;

    fn index(&self, position: GpuPosition) -> &Gpu {
        &self.gpus[position.0]
    }
}

impl IndexMut<GpuPosition> for Inventory {
    fn index_mut(&mut self, position: GpuPosition) -> &mut Gpu {
        &mut self.gpus[position.0]
    }
}

//! One GPU, as reports and snapshots record it. Whatever could not be read is `None`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CpuList, FaultKind, PciAddress, Vendor};

/// Where a physical index came from.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum IndexSource {
    /// Nothing suggests that GPUs are hidden, so it is the driver's index.
    Driver,
    /// The card's rank by PCI address in /proc/driver/nvidia/gpus.
    Procfs,
    /// The card's rank among the PCI devices bound to the driver.
    Pci,
    /// The rank among KFD's GPU nodes, hidden ones included.
    Kfd,
    /// A source that a later release added.
    #[serde(other)]
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ComputeMode {
    Shared,
    Exclusive,
    Prohibited,
}

/// A process that has a compute context on a GPU.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Process {
    pub pid: u32,
    pub used_memory_mib: Option<u64>,
    /// Its program's file name. Left out where the process cannot be seen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// It draws as well, as a terminal or a browser does. Left out if it only computes.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub graphics: bool,
}

/// The host's memory, as a GPU that has none of its own finds it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HostMemory {
    pub total_mib: u64,
    /// What the kernel could give out without swapping.
    pub available_mib: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MigInstance {
    /// Its place among the card's instances, as `nvidia-smi -L` numbers them.
    pub index: u32,
    pub parent_uuid: Option<String>,
    pub parent_name: Option<String>,
    pub gpu_instance: Option<u32>,
    pub compute_instance: Option<u32>,
    /// The spelling of drivers 450 and 460: `MIG-GPU-<parent>/<gi>/<ci>`.
    pub legacy_uuid: Option<String>,
}

/// A card, a MIG instance or an AMD partition.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Gpu {
    pub vendor: Vendor,
    pub uuid: Option<String>,
    pub name: Option<String>,
    /// What `nvidia-smi` shows on the bare host; for AMD, KFD order on the bare host.
    pub physical_index: Option<u32>,
    pub physical_index_source: Option<IndexSource>,
    /// What this process's driver calls the card. Cgroups and containers renumber it from 0.
    pub driver_index: u32,
    /// The N of /dev/nvidiaN or /dev/dri/renderDN.
    pub minor: Option<u32>,
    pub pci_address: Option<PciAddress>,
    /// Compute capability, or AMD target.
    pub architecture: Option<String>,
    pub total_memory_mib: Option<u64>,
    pub free_memory_mib: Option<u64>,
    pub used_memory_mib: Option<u64>,
    /// What the driver keeps for itself. Where this is null, the used memory may include it.
    pub reserved_memory_mib: Option<u64>,
    /// What clients that only draw hold of the used memory. Read only if the GPU looks used.
    pub graphics_memory_mib: Option<u64>,
    /// Set for a GPU with unified memory.
    pub host_memory: Option<HostMemory>,
    /// The percentage of the last second in which a kernel ran. Read only if the GPU looks used.
    pub utilization: Option<u32>,
    /// Compute processes at the time of the probe.
    pub processes: Option<Vec<Process>>,
    pub compute_mode: Option<ComputeMode>,
    pub ecc: Option<bool>,
    /// Whether the card is in MIG mode.
    pub mig: Option<bool>,
    pub mig_instance: Option<MigInstance>,
    /// The number of an AMD partition within its card.
    pub partition: Option<u32>,
    /// AMD's compute and memory partitioning, such as "CPX/NPS4".
    pub partition_mode: Option<String>,
    /// Why the GPU cannot be used at all.
    pub fault: Option<String>,
    pub fault_kind: Option<FaultKind>,
    pub uncorrected_ecc_errors: Option<u64>,
    /// AMD's count of memory that is poisoned and has not been touched yet.
    pub deferred_errors: Option<u64>,
    /// Whether a bad page waits for a reset to be retired, on cards from before row remapping.
    pub retirement_pending: Option<bool>,
    pub remap_pending: Option<bool>,
    pub remap_failed: Option<bool>,
    /// Whether the hardware is slowing itself for heat or power.
    pub throttled: Option<bool>,
    pub vbios_version: Option<String>,
    pub power_limit_watts: Option<u32>,
    pub max_sm_clock_mhz: Option<u32>,
    pub max_memory_clock_mhz: Option<u32>,
    pub application_sm_clock_mhz: Option<u32>,
    pub application_memory_clock_mhz: Option<u32>,
    /// The clock at the time of the probe.
    pub sm_clock_mhz: Option<u32>,
    pub numa_node: Option<u32>,
    pub local_cpus: Option<CpuList>,
    /// Driver indices of the cards that NVLink reaches. Read only when several GPUs are to be chosen.
    pub nvlink_peers: Option<Vec<u32>>,
    /// AMD GPUs with the same value are linked by XGMI.
    pub xgmi_hive: Option<String>,
    /// Four hex digits.
    pub pci_device_id: Option<String>,
    /// Two hex digits.
    pub pci_revision: Option<String>,
    /// Where the name came from: "driver", the path of an amdgpu.ids file, "built-in" or "ids".
    pub name_source: Option<String>,
    /// Files that could not be read or understood, each with the reason.
    #[serde(default)]
    pub unreadable: Vec<String>,
}

impl Gpu {
    /// What messages call it, and `--device` takes: the driver index, and for a MIG instance `card:instance`.
    pub fn label(&self) -> String {
        match &self.mig_instance {
            Some(instance) => format!("{}:{}", self.driver_index, instance.index),
            None => self.driver_index.to_string(),
        }
    }

    /// Its UUID in each spelling.
    pub fn uuids(&self) -> impl Iterator<Item = &str> {
        let legacy = self
            .mig_instance
            .as_ref()
            .and_then(|instance| instance.legacy_uuid.as_deref());
        self.uuid.as_deref().into_iter().chain(legacy)
    }

    pub fn parent_uuid(&self) -> Option<&str> {
        self.mig_instance.as_ref()?.parent_uuid.as_deref()
    }

    /// The memory that would be free if nothing ran: the total, less what the driver keeps.
    pub fn capacity_mib(&self) -> Option<u64> {
        let usable = self
            .free_memory_mib
            .zip(self.used_memory_mib)
            .map(|(free, used)| free.saturating_add(used));
        usable.or(self.total_memory_mib)
    }

    /// True of itself, and of the other compute instances of a MIG GPU instance.
    pub fn shares_memory_with(&self, other: &Self) -> bool {
        let memory = |gpu: &Self| {
            gpu.mig_instance
                .as_ref()
                .map(|instance| instance.gpu_instance.ok_or(instance.index))
        };
        (self.vendor, self.driver_index, memory(self))
            == (other.vendor, other.driver_index, memory(other))
    }

    pub fn is_linked_to(&self, other: &Self) -> bool {
        let reaches = |a: &Self, b: &Self| {
            a.nvlink_peers
                .iter()
                .flatten()
                .any(|&peer| peer == b.driver_index)
        };
        reaches(self, other)
            || reaches(other, self)
            || (self.xgmi_hive.is_some() && self.xgmi_hive == other.xgmi_hive)
    }
}

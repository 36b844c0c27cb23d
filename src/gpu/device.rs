//! One GPU, as reports and snapshots record it. Whatever could not be read is `None`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CpuList, FaultKind, PciAddress, Process, Vendor};
use crate::text::ranges;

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
    /// The clients that only draw. Read only if the GPU looks used, and left out if there are none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub drawing_clients: Vec<Process>,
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
    /// Whether it failed to join its NVSwitch fabric. It then computes, but has no peer links.
    pub fabric_failed: Option<bool>,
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

    /// Its label, with the host's index where that differs, so that nobody repairs the wrong card.
    pub fn label_on_host(&self) -> String {
        match self
            .physical_index
            .filter(|&index| index != self.driver_index)
        {
            Some(index) => format!("{} (host index {index})", self.label()),
            None => self.label(),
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

    /// Every process that the driver lists, whether it computes or only draws.
    pub fn clients(&self) -> impl Iterator<Item = &Process> {
        self.processes.iter().flatten().chain(&self.drawing_clients)
    }

    pub fn runs_mps_server(&self) -> bool {
        self.processes.iter().flatten().any(Process::is_mps_server)
    }

    /// The memory that a job could allocate now. With unified memory, that is what the host has.
    pub fn available_mib(&self) -> Option<u64> {
        match self.host_memory {
            Some(host) => Some(self.within_total(host.available_mib)),
            None => self.free_memory_mib,
        }
    }

    /// The memory that would be available if nothing ran: the total, less what the driver keeps.
    pub fn capacity_mib(&self) -> Option<u64> {
        match (self.host_memory, self.free_memory_mib, self.used_memory_mib) {
            (Some(host), ..) => Some(self.within_total(host.total_mib)),
            (None, Some(free), Some(used)) => Some(free.saturating_add(used)),
            _ => self.total_memory_mib,
        }
    }

    /// The driver may let an integrated GPU have only a part of the host's memory.
    fn within_total(&self, mib: u64) -> u64 {
        self.total_memory_mib.map_or(mib, |total| total.min(mib))
    }

    /// True of itself, of the other compute instances of a MIG GPU instance, and of any two GPUs
    /// that use the host's memory.
    pub fn shares_memory_with(&self, other: &Self) -> bool {
        if self.host_memory.is_some() && other.host_memory.is_some() {
            return true;
        }
        let same_card = self.vendor == other.vendor && self.driver_index == other.driver_index;
        same_card
            && match (&self.mig_instance, &other.mig_instance) {
                (Some(a), Some(b)) if a.gpu_instance.is_some() => a.gpu_instance == b.gpu_instance,
                (Some(a), Some(b)) => a.index == b.index,
                _ => true,
            }
    }

    pub fn is_linked_to(&self, other: &Self) -> bool {
        let same_hive = self.xgmi_hive.is_some() && self.xgmi_hive == other.xgmi_hive;
        same_hive || self.has_nvlink_to(other) || other.has_nvlink_to(self)
    }

    fn has_nvlink_to(&self, other: &Self) -> bool {
        let mut peers = self.nvlink_peers.iter().flatten();
        peers.any(|&peer| peer == other.driver_index)
    }
}

/// A GPU that a launch did not take.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PassedOver {
    pub vendor: Vendor,
    /// Its driver index, or for a MIG instance "card:instance".
    pub id: String,
    pub uuid: Option<String>,
    pub name: Option<String>,
    pub reason: String,
}

impl PassedOver {
    pub fn new(gpu: &Gpu, reason: String) -> Self {
        Self {
            vendor: gpu.vendor,
            id: gpu.label(),
            uuid: gpu.uuid.clone(),
            name: gpu.name.clone(),
            reason,
        }
    }
}

/// Rows of `[ids, reason]`, with the GPUs that have the same reason on one.
pub fn grouped(gpus: &[PassedOver]) -> Vec<Vec<String>> {
    let mut groups: Vec<(&PassedOver, Vec<&str>)> = Vec::new();
    for gpu in gpus {
        let group = groups
            .iter_mut()
            .find(|(first, _)| first.vendor == gpu.vendor && first.reason == gpu.reason);
        match group {
            Some((_, ids)) => ids.push(&gpu.id),
            None => groups.push((gpu, vec![&gpu.id])),
        }
    }
    let has_several_vendors = gpus.iter().any(|gpu| gpu.vendor != gpus[0].vendor);
    let mut rows = Vec::new();
    for (first, ids) in groups {
        let mut ids = ranges(&ids);
        if has_several_vendors {
            ids = format!("{} {ids}", first.vendor);
        }
        rows.push(vec![ids, first.reason.clone()]);
    }
    rows
}

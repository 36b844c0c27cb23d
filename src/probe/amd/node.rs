//! One KFD node, joined with its card's PCI files.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use nix::libc::EPERM;

use super::names::Names;
use super::sysfs::{Properties, SysfsFolder};
use crate::gpu::{Gpu, PciAddress, Process, Vendor};
use crate::os::files::read_attribute;
use crate::os::{describe, process};
use crate::probe::bus::{self, parse_hex};
use crate::probe::platform;

pub enum Node {
    Cpu,
    /// A GPU that the device cgroup denies.
    Denied,
    Unreadable {
        cause: String,
        surely_a_gpu: bool,
    },
    Gpu(GpuNode),
}

pub struct GpuNode {
    folder: PathBuf,
    properties: Properties,
    /// What KFD's files about processes call it.
    gpu_id: Option<u64>,
    pub render_minor: u32,
}

impl Node {
    pub fn read(folder: &Path) -> Self {
        let gpu_id = read_attribute(&folder.join("gpu_id"));
        let properties = read_attribute(&folder.join("properties"));
        if is_denied(&gpu_id) || is_denied(&properties) {
            return Self::Denied;
        }
        let gpu_id: Option<u64> = gpu_id.ok().and_then(|id| id.parse().ok());
        let properties = match properties {
            Ok(text) => Properties::new(text),
            Err(_) if gpu_id == Some(0) => return Self::Cpu,
            Err(error) => return Self::unreadable(folder, &describe(&error), gpu_id.is_some()),
        };
        let simd_count = properties.get("simd_count");
        match (simd_count, properties.get("drm_render_minor")) {
            (Some(0), _) => Self::Cpu,
            (None, _) if gpu_id == Some(0) => Self::Cpu,
            (None, _) => {
                Self::unreadable(folder, "simd_count is missing or garbled", gpu_id.is_some())
            }
            (_, Some(minor @ 128..=255)) => Self::Gpu(GpuNode {
                folder: folder.into(),
                properties,
                gpu_id,
                render_minor: minor as u32,
            }),
            _ => Self::unreadable(folder, "drm_render_minor is missing or garbled", true),
        }
    }

    fn unreadable(folder: &Path, why: &str, surely_a_gpu: bool) -> Self {
        Self::Unreadable {
            cause: format!("{}: {why}", folder.join("properties").display()),
            surely_a_gpu,
        }
    }
}

fn is_denied(file: &io::Result<String>) -> bool {
    file.as_ref()
        .is_err_and(|error| error.raw_os_error() == Some(EPERM))
}

/// What all the nodes are described against.
pub struct Topology {
    names: Names,
    locations: Vec<PciAddress>,
    /// KFD's clients: each one's pid on the host, and its folder.
    clients: Option<Vec<(u32, PathBuf)>>,
}

impl Topology {
    pub fn read(kfd: &Path, nodes: &[Node]) -> Self {
        let locations = nodes.iter().filter_map(|node| match node {
            Node::Gpu(node) => node.properties.location(),
            _ => None,
        });
        Self {
            names: Names::load(),
            locations: locations.collect(),
            clients: read_clients(kfd),
        }
    }
}

pub fn read_clients(kfd: &Path) -> Option<Vec<(u32, PathBuf)>> {
    let entries = fs::read_dir(kfd.join("proc")).ok()?.flatten();
    let mut clients: Vec<(u32, PathBuf)> = entries
        .filter_map(|entry| Some((entry.file_name().to_str()?.parse().ok()?, entry.path())))
        .collect();
    clients.sort();
    Some(clients)
}

impl GpuNode {
    pub fn describe(&self, topology: &Topology) -> Gpu {
        let properties = &self.properties;
        let (pci_address, partition) = self.place(topology).unzip();
        let mut card = SysfsFolder::new(pci_address.map(bus::folder_of));
        let garbled = properties.garbled();
        card.unreadable
            .extend(garbled.map(|key| format!("properties: {key} is garbled")));

        let compute_mode = card
            .read_rare("current_compute_partition")
            .filter(|mode| mode != "UNKNOWN");
        let is_partitioned = compute_mode.as_ref().is_some_and(|mode| mode != "SPX");
        let modes = compute_mode
            .into_iter()
            .chain(card.read_rare("current_memory_partition"));
        let device_id = self.device_id().or_else(|| card.read("device", parse_hex));
        let revision = card.read("revision", parse_hex);
        let (name, name_source) = device_id.map(|id| topology.names.of(id, revision)).unzip();
        let errors = card.read("ras/umc_err_count", MemoryErrors::parse);
        let mut gpu = Gpu {
            vendor: Vendor::Amd,
            uuid: properties.uuid(),
            name,
            name_source: name_source.map(str::to_owned),
            minor: Some(self.render_minor),
            pci_address,
            architecture: properties.target(),
            processes: (topology.clients.as_ref()).and_then(|clients| self.processes(clients)),
            // The memory's error counter exists only where ECC is on. Its absence proves nothing.
            ecc: errors.map(|_| true),
            uncorrected_ecc_errors: errors.map(|errors| errors.uncorrected),
            deferred_errors: errors.and_then(|errors| errors.deferred),
            mig: Some(false),
            partition: partition.flatten().or(is_partitioned.then_some(0)),
            partition_mode: modes.reduce(|compute, memory| format!("{compute}/{memory}")),
            vbios_version: card.read("vbios_version", |text| {
                (!text.is_empty()).then(|| text.into())
            }),
            xgmi_hive: properties
                .get("hive_id")
                .filter(|&hive| hive != 0)
                .map(|hive| hive.to_string()),
            max_sm_clock_mhz: properties
                .get("max_engine_clk_fcompute")
                .and_then(|mhz| mhz.try_into().ok()),
            pci_device_id: device_id.map(|id| format!("{id:04x}")),
            pci_revision: revision.map(|revision| format!("{revision:02x}")),
            ..Gpu::default()
        };
        measure_memory(&mut gpu, &self.folder, properties, &mut card);
        bus::locate(&mut gpu);
        gpu.unreadable = card.unreadable;
        gpu
    }

    fn device_id(&self) -> Option<u32> {
        let id = self.properties.get("device_id")?;
        u32::try_from(id).ok().filter(|&id| id != 0)
    }

    /// The card's address, and the node's number among its partitions if it is seen to have any.
    fn place(&self, topology: &Topology) -> Option<(PciAddress, Option<u32>)> {
        let location = self.properties.location()?;
        let card = card_of(location);
        if location.function == 0 {
            let mut others = topology.locations.iter();
            let has_later_partitions =
                others.any(|&other| card_of(other) == card && !self.is_pci_device(other));
            Some((card, has_later_partitions.then_some(0)))
        } else if self.is_pci_device(location) {
            Some((location, None))
        } else {
            Some((card, Some(location.function.into())))
        }
    }

    /// Whether an address is a real device, such as a virtual function, rather than a partition's.
    fn is_pci_device(&self, address: PciAddress) -> bool {
        address.function == 0 || {
            let id = bus::read_hex(&bus::folder_of(address).join("device"));
            id.is_some() && id == self.device_id()
        }
    }

    /// A client has a file for every GPU that it can reach, so only memory shows which it uses.
    pub fn processes(&self, clients: &[(u32, PathBuf)]) -> Option<Vec<Process>> {
        let file = format!("vram_{}", self.gpu_id?);
        let mut processes = Vec::new();
        for (pid, folder) in clients {
            let Ok(text) = read_attribute(&folder.join(&file)) else {
                continue;
            };
            let bytes: Option<u64> = text.parse().ok();
            if bytes != Some(0) {
                processes.push(Process {
                    pid: *pid,
                    used_memory_mib: bytes.map(|bytes| bytes >> 20),
                    name: process::program_name(*pid),
                    graphics: false,
                });
            }
        }
        Some(processes)
    }
}

fn card_of(address: PciAddress) -> PciAddress {
    PciAddress {
        function: 0,
        ..address
    }
}

#[derive(Clone, Copy)]
struct MemoryErrors {
    uncorrected: u64,
    /// On an MI300, a poisoned page is counted only here.
    deferred: Option<u64>,
}

impl MemoryErrors {
    fn parse(text: &str) -> Option<Self> {
        Some(Self {
            uncorrected: count_of(text, "ue:")?,
            deferred: count_of(text, "de:"),
        })
    }
}

fn count_of(text: &str, key: &str) -> Option<u64> {
    let count = text.lines().find_map(|line| line.strip_prefix(key))?;
    count.trim().parse().ok()
}

/// Fills in the memory of `gpu`, whose target and partition are known already.
fn measure_memory(gpu: &mut Gpu, node: &Path, properties: &Properties, card: &mut SysfsFolder) {
    let mut node = SysfsFolder::new(Some(node.into()));
    let of_node = total_of_banks(&mut node, properties);
    // The oldest APUs are one node that has CPU cores too.
    let is_apu = gpu.is_integrated_radeon() || properties.get("cpu_cores_count") > Some(0);

    let mut total = of_node;
    let mut used = None;
    if is_apu {
        // Its VRAM files describe a token pool, or are missing.
        gpu.host_memory = platform::host_memory();
    } else if gpu.partition.is_none() {
        // Usage figures cover a whole card, KFD's own included, so they say nothing of one partition.
        let of_card = card
            .read("mem_info_vram_total", parse_bytes)
            .filter(|&size| size > 0);
        total = of_node.or(of_card);
        // Sizes far apart give away an APU or a partition that was not recognised as one.
        let sizes_agree = of_node
            .zip(of_card)
            .is_none_or(|(node, card)| node.abs_diff(card) < card / 8);
        if sizes_agree {
            used = card
                .read("mem_info_vram_used", parse_bytes)
                .or_else(|| parse_bytes(&node.read_rare("mem_banks/0/used_memory")?));
        }
    }
    card.unreadable.append(&mut node.unreadable);
    gpu.total_memory_mib = total.map(|total| total >> 20);
    if let Some((total, used)) = total.zip(used) {
        gpu.used_memory_mib = Some(used >> 20);
        gpu.free_memory_mib = Some(total.saturating_sub(used) >> 20);
    }
}

/// In bytes. `None` unless every bank can be read.
fn total_of_banks(node: &mut SysfsFolder, properties: &Properties) -> Option<u64> {
    let count = properties.get("mem_banks_count").unwrap_or(1).clamp(1, 8);
    let sizes: Vec<Option<u64>> = (0..count)
        .map(|number| node.read(&format!("mem_banks/{number}/properties"), size_of_bank))
        .collect();
    sizes
        .into_iter()
        .try_fold(0u64, |sum, size| sum.checked_add(size?))
        .filter(|&sum| sum > 0)
}

/// Heap types above 2 are windows onto memory, and count as empty.
fn size_of_bank(text: &str) -> Option<u64> {
    let bank = Properties::new(text.into());
    if bank.get("heap_type")? <= 2 {
        bank.get("size_in_bytes")
    } else {
        Some(0)
    }
}

fn parse_bytes(text: &str) -> Option<u64> {
    text.parse().ok()
}

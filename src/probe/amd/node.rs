//! One KFD node, joined with its card's PCI files. Any file may be missing or garbled.

use std::fs;
use std::path::{Path, PathBuf};

use nix::libc::EPERM;

use super::names::Names;
use super::properties::Properties;
use crate::gpu::{Gpu, PciAddress, Process};
use crate::os::describe;
use crate::os::files::read_attribute;
use crate::probe::bus::{self, parse_hex};

/// Chips that share the system's memory. Their VRAM files describe a token pool, or are missing.
const APU_TARGETS: [&str; 9] = [
    "gfx902", "gfx909", "gfx90c", "gfx1033", "gfx1035", "gfx1036", "gfx1037", "gfx1103", "gfx115",
];
const MI300A: u64 = 0x74a0;

pub enum Node {
    Cpu,
    /// A GPU that the device cgroup denies.
    Denied,
    Unreadable {
        fault: String,
        surely_a_gpu: bool,
    },
    Gpu(GpuNode),
}

pub struct GpuNode {
    folder: PathBuf,
    properties: Properties,
    gpu_id: Option<u64>,
    pub render_minor: u32,
}

impl Node {
    pub fn read(folder: &Path) -> Self {
        let (gpu_id, properties) = (
            read_attribute(&folder.join("gpu_id")),
            read_attribute(&folder.join("properties")),
        );
        if [&gpu_id, &properties].iter().any(|file| {
            file.as_ref()
                .is_err_and(|error| error.raw_os_error() == Some(EPERM))
        }) {
            return Self::Denied;
        }
        let gpu_id: Option<u64> = gpu_id.ok().and_then(|id| id.parse().ok());
        let unreadable = |why: String, surely_a_gpu: bool| match gpu_id {
            Some(0) if !surely_a_gpu => Self::Cpu,
            _ => {
                let fault = format!("{}: {why}", folder.join("properties").display());
                Self::Unreadable {
                    fault,
                    surely_a_gpu: surely_a_gpu || gpu_id.is_some(),
                }
            }
        };
        let properties = match properties {
            Ok(text) => Properties::new(text),
            Err(error) => return unreadable(describe(&error), false),
        };
        match (
            properties.get("simd_count"),
            properties.get("drm_render_minor"),
        ) {
            (Some(0), _) => Self::Cpu,
            (None, _) => unreadable("simd_count is missing or garbled".into(), false),
            (_, Some(minor @ 128..=255)) => Self::Gpu(GpuNode {
                folder: folder.into(),
                properties,
                gpu_id,
                render_minor: minor as u32,
            }),
            _ => unreadable("drm_render_minor is missing or garbled".into(), true),
        }
    }
}

/// What all the nodes are described against.
pub struct Host {
    names: Names,
    locations: Vec<PciAddress>,
    /// KFD's clients, by their pids on the host.
    clients: Option<Vec<(u32, PathBuf)>>,
}

impl Host {
    pub fn read(kfd: &Path, nodes: &[Node]) -> Self {
        let location = |node: &Node| {
            if let Node::Gpu(node) = node {
                node.properties.location()
            } else {
                None
            }
        };
        let client =
            |entry: fs::DirEntry| Some((entry.file_name().to_str()?.parse().ok()?, entry.path()));
        let clients = fs::read_dir(kfd.join("proc"))
            .ok()
            .map(|entries| entries.flatten().filter_map(client).collect());
        Self {
            names: Names::load(),
            locations: nodes.iter().filter_map(location).collect(),
            clients,
        }
    }
}

/// Reads a card's files, and keeps the reason for each that gives no value.
struct Files {
    folder: Option<PathBuf>,
    unreadable: Vec<String>,
}

impl Files {
    fn read<T>(&mut self, name: &str, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
        let text = read_attribute(&self.folder.as_ref()?.join(name));
        let value = text
            .map_err(|error| describe(&error))
            .and_then(|text| parse(&text).ok_or("garbled".into()));
        value
            .map_err(|why| self.unreadable.push(format!("{name}: {why}")))
            .ok()
    }

    /// For files that most cards lack, whose absence needs no remark.
    fn read_rare(&self, name: &str) -> Option<String> {
        read_attribute(&self.folder.as_ref()?.join(name))
            .ok()
            .filter(|text| !text.is_empty())
    }
}

impl GpuNode {
    pub fn describe(&self, host: &Host) -> Gpu {
        let properties = &self.properties;
        let (pci_address, partition) = self.place(host).unzip();
        let garbled = properties
            .garbled()
            .map(|key| format!("properties: {key} is garbled"));
        let mut files = Files {
            folder: pci_address.map(bus::folder_of),
            unreadable: garbled.collect(),
        };

        let compute_mode = files
            .read_rare("current_compute_partition")
            .filter(|mode| mode != "UNKNOWN");
        let partition = partition.flatten().or(compute_mode
            .as_ref()
            .filter(|mode| *mode != "SPX")
            .map(|_| 0));
        let modes = compute_mode
            .into_iter()
            .chain(files.read_rare("current_memory_partition"));
        let device_id = properties
            .get("device_id")
            .and_then(|id| u32::try_from(id).ok())
            .filter(|&id| id != 0);
        let device_id = device_id.or_else(|| files.read("device", parse_hex));
        let revision = files.read("revision", parse_hex);
        let (name, name_source) = device_id.map(|id| host.names.of(id, revision)).unzip();
        let uncorrected_ecc_errors = files.read("ras/umc_err_count", |text| {
            text.lines()
                .find_map(|line| line.strip_prefix("ue:"))?
                .trim()
                .parse()
                .ok()
        });
        let mut gpu = Gpu {
            uuid: properties.uuid(),
            name,
            name_source: name_source.map(str::to_owned),
            minor: Some(self.render_minor),
            pci_address,
            architecture: properties.target(),
            processes: self.processes(host),
            // The memory's error counter exists only where ECC is on. Its absence proves nothing.
            ecc: uncorrected_ecc_errors.map(|_| true),
            uncorrected_ecc_errors,
            mig: Some(false),
            partition,
            partition_mode: modes.reduce(|compute, memory| format!("{compute}/{memory}")),
            vbios_version: files.read("vbios_version", |text| {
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
        self.measure_memory(&mut gpu, &mut files);
        bus::locate(&mut gpu);
        Gpu {
            unreadable: files.unreadable,
            ..gpu
        }
    }

    /// The card's address, and the node's number among its partitions if it is seen to have any.
    fn place(&self, host: &Host) -> Option<(PciAddress, Option<u32>)> {
        // A virtual function of the same chip really is at that address.
        let is_device = |address: PciAddress| {
            let id = read_attribute(&bus::folder_of(address).join("device"))
                .ok()
                .and_then(|id| parse_hex(&id));
            address.function == 0
                || (id.is_some() && id.map(u64::from) == self.properties.get("device_id"))
        };
        let location = self.properties.location()?;
        let card = PciAddress {
            function: 0,
            ..location
        };
        let is_later_partition = |&other: &PciAddress| {
            PciAddress {
                function: 0,
                ..other
            } == card
                && !is_device(other)
        };
        Some(match location.function {
            0 => (
                card,
                host.locations.iter().any(is_later_partition).then_some(0),
            ),
            _ if is_device(location) => (location, None),
            number => (card, Some(number.into())),
        })
    }

    fn measure_memory(&self, gpu: &mut Gpu, files: &mut Files) {
        let bytes = |text: &str| text.parse::<u64>().ok();
        let mut bank = Files {
            folder: Some(self.folder.clone()),
            unreadable: Vec::new(),
        };
        let size_if_vram = |text: &str| {
            let bank = Properties::new(text.into());
            if bank.get("heap_type")? <= 2 {
                bank.get("size_in_bytes")
            } else {
                Some(0)
            }
        };
        let banks = 0..self
            .properties
            .get("mem_banks_count")
            .unwrap_or(1)
            .clamp(1, 8);
        let sizes =
            banks.map(|number| bank.read(&format!("mem_banks/{number}/properties"), size_if_vram));
        let of_node = sizes
            .reduce(|a, b| a?.checked_add(b?))
            .flatten()
            .filter(|&size| size > 0);
        let is_apu = self.properties.get("cpu_cores_count") > Some(0)
            || self.properties.get("device_id") == Some(MI300A)
            || gpu
                .architecture
                .as_ref()
                .is_some_and(|target| APU_TARGETS.iter().any(|apu| target.starts_with(apu)));

        // Usage figures cover a whole card, KFD's own included, so they say nothing of one partition.
        let (mut total, mut used) = (of_node, None);
        if !is_apu && gpu.partition.is_none() {
            let of_card = files
                .read("mem_info_vram_total", bytes)
                .filter(|&size| size > 0);
            total = of_node.or(of_card);
            // Sizes far apart give away an APU or a partition that was not recognised as one.
            if of_node
                .zip(of_card)
                .is_none_or(|(node, card)| node.abs_diff(card) < card / 8)
            {
                used = files
                    .read("mem_info_vram_used", bytes)
                    .or_else(|| bytes(&bank.read_rare("mem_banks/0/used_memory")?));
            }
        }
        files.unreadable.append(&mut bank.unreadable);
        gpu.total_memory_mib = total.map(|total| total >> 20);
        (gpu.used_memory_mib, gpu.free_memory_mib) = total
            .zip(used)
            .map(|(total, used)| (used >> 20, total.saturating_sub(used) >> 20))
            .unzip();
    }

    /// A client has a file for every GPU that it can reach, so only memory shows which it uses.
    fn processes(&self, host: &Host) -> Option<Vec<Process>> {
        let file = format!("vram_{}", self.gpu_id?);
        let usage = |(pid, folder): &(u32, PathBuf)| {
            let bytes: Option<u64> = read_attribute(&folder.join(&file)).ok()?.parse().ok();
            (bytes != Some(0)).then(|| Process {
                pid: *pid,
                used_memory_mib: bytes.map(|bytes| bytes >> 20),
                ..Process::default()
            })
        };
        let mut processes: Vec<Process> = host.clients.as_ref()?.iter().filter_map(usage).collect();
        processes.sort_by_key(|process| process.pid);
        Some(processes)
    }
}

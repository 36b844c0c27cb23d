//! AMD, from the kernel's KFD topology alone. It numbers GPUs the way that ROCm's runtime does.

#[cfg(target_os = "linux")]
mod meter;
mod names;
mod node;
mod sysfs;

#[cfg(any(test, fuzzing))]
pub use sysfs::Properties;

#[cfg(target_os = "linux")]
pub(super) use meter::KfdMeter;

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::libc::{EACCES, ENOENT, EPERM};
use nix::unistd::{Gid, Group};

use super::backend::{Backend, Findings, Host, Patience, Stage};
use super::{bus, driver_process};
use crate::gpu::{Driver, DriverFault, FaultKind, Gpu, IndexSource, Vendor};
use crate::os::files::read_attribute;
use crate::os::{Environment, describe, host};
use node::{Node, Topology};

const KFD: &str = "/sys/class/kfd/kfd";
pub(super) const PCI_VENDOR_ID: u32 = 0x1002;

/// Reading sysfs is cheap, so `identify` tells all that a launch needs of every GPU.
#[derive(Default)]
pub(super) struct Kfd {
    timeout: Duration,
}

impl Backend for Kfd {
    fn is_on_host(&self, host: &Host) -> bool {
        host.bus.has_gpu_of(PCI_VENDOR_ID)
            || match gpu_nodes() {
                Ok(nodes) => !nodes.is_empty(),
                // A topology that cannot be read counts: it must never pass for "no GPUs".
                Err(error) => error.raw_os_error() != Some(ENOENT),
            }
    }

    fn identify(&mut self, host: &Host, patience: &Patience) -> Option<Findings> {
        if !self.is_on_host(host) {
            return None;
        }
        // Opening a render node wakes its card, which can hang like any call into a driver.
        let findings = driver_process::ask_once(patience.timeout, || survey(host.env));
        let mut findings = findings.unwrap_or_else(|error| {
            Findings::of_fault(Vendor::Amd, driver_process::fault(Vendor::Amd, error))
        });
        findings.driver.has_hardware = true;
        self.timeout = patience.timeout;
        Some(findings)
    }

    /// Only a listing wants the load. It is read from the card's firmware, which can hang.
    fn ask(&mut self, _: &mut Driver, questions: &mut [(Gpu, Vec<Stage>)]) {
        if !questions[0].1.contains(&Stage::Load) {
            return;
        }
        let loads = driver_process::ask_once(self.timeout, || {
            Vec::from_iter(questions.iter().map(|(gpu, _)| load_of(gpu)))
        });
        for ((gpu, _), load) in questions.iter_mut().zip(loads.unwrap_or_default()) {
            gpu.utilization = load;
        }
    }
}

/// The nodes that are or may be GPUs, in numeric order, which is not the order of their names.
fn gpu_nodes() -> io::Result<Vec<Node>> {
    let root = Path::new(KFD).join("topology/nodes");
    let mut numbers: Vec<u32> = fs::read_dir(&root)?
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect();
    numbers.sort_unstable();
    let nodes = numbers
        .into_iter()
        .map(|number| Node::read(&root.join(number.to_string())));
    Ok(nodes.filter(|node| !matches!(node, Node::Cpu)).collect())
}

/// Those of every GPU, each partition of a card among them.
pub(super) fn render_minors() -> Vec<u32> {
    let minors = gpu_nodes()
        .into_iter()
        .flatten()
        .filter_map(|node| match node {
            Node::Gpu(node) => Some(node.render_minor),
            _ => None,
        });
    minors.collect()
}

fn survey(env: &Environment) -> Findings {
    let nodes = match gpu_nodes() {
        Ok(nodes) => nodes,
        Err(error) => return Findings::of_fault(Vendor::Amd, unreadable_topology(&error)),
    };
    let topology = Topology::read(Path::new(KFD), &nodes);
    let mut gpus = Vec::new();
    let mut fault = None;
    let mut numbering_holds = true;
    for (physical_index, node) in (0..).zip(&nodes) {
        let mut gpu = match node {
            Node::Gpu(found) => {
                match can_open(&format!("/dev/dri/renderD{}", found.render_minor)) {
                    Ok(true) => {}
                    // Hidden by a cgroup or container. It takes no index, and later GPUs move down.
                    Ok(false) => continue,
                    Err(denial) => fault = fault.or(Some(denial)),
                }
                found.describe(&topology)
            }
            Node::Unreadable {
                cause,
                surely_a_gpu,
            } => {
                numbering_holds &= surely_a_gpu;
                let mut gpu = Gpu::default();
                gpu.set_fault(FaultKind::Unreadable, cause);
                gpu
            }
            Node::Cpu | Node::Denied => continue,
        };
        gpu.vendor = Vendor::Amd;
        gpu.driver_index = gpus.len() as u32;
        if numbering_holds {
            gpu.physical_index = Some(physical_index);
            gpu.physical_index_source = Some(IndexSource::Kfd);
        }
        gpus.push(gpu);
    }
    if fault.is_none() && !gpus.is_empty() {
        fault = check_compute_device().err();
    }
    let rocm = PathBuf::from(env.setting("ROCM_PATH").unwrap_or("/opt/rocm".as_ref()));
    let driver = Driver {
        vendor: Vendor::Amd,
        // The module in the mainline kernel has no version of its own.
        version: read_text(Path::new("/sys/module/amdgpu/version")).or_else(host::kernel_release),
        rocm_version: read_text(&rocm.join(".info/version")),
        hides_gpus: gpus.len() < nodes.len(),
        fault,
        ..Driver::default()
    };
    Findings { driver, gpus }
}

/// That of the whole card, for a partition too.
fn load_of(gpu: &Gpu) -> Option<u32> {
    read_text(&bus::folder_of(gpu.pci_address?).join("gpu_busy_percent"))?
        .parse()
        .ok()
}

fn read_text(path: &Path) -> Option<String> {
    read_attribute(path).ok().filter(|text| !text.is_empty())
}

fn unreadable_topology(error: &io::Error) -> DriverFault {
    DriverFault {
        missing: error.raw_os_error() == Some(ENOENT),
        cause: format!(
            "this host has an AMD GPU, but {KFD}/topology cannot be read: {}",
            describe(error)
        ),
        advice: "the amdgpu driver must be loaded, with its compute part (KFD)".into(),
    }
}

fn check_compute_device() -> Result<(), DriverFault> {
    if can_open("/dev/kfd")? {
        return Ok(());
    }
    Err(DriverFault {
        missing: true,
        cause: "this host has an AMD GPU, but /dev/kfd is missing or denied".into(),
        advice: "a container needs --device /dev/kfd --device /dev/dri".into(),
    })
}

/// Whether the runtime will see a device. Any error but ENOENT and EPERM stops the runtime for every
/// GPU, whatever the masks say.
fn can_open(device: &str) -> Result<bool, DriverFault> {
    let Err(error) = File::options().read(true).write(true).open(device) else {
        return Ok(true);
    };
    let advice = match error.raw_os_error() {
        Some(ENOENT | EPERM) => return Ok(false),
        Some(EACCES) => {
            let group = group_of(device).unwrap_or("render".into());
            format!("join the group {group} (sudo usermod -aG {group} $USER), then log in again")
        }
        _ => driver_process::ask_the_administrator(Vendor::Amd),
    };
    Err(DriverFault {
        missing: false,
        cause: format!(
            "cannot open {device}: {}; ROCm would not start on any GPU",
            describe(&error)
        ),
        advice,
    })
}

/// The group that owns a file, unless that is root's.
fn group_of(path: &str) -> Option<String> {
    let gid = Some(fs::metadata(path).ok()?.gid()).filter(|&gid| gid != 0)?;
    let group = Group::from_gid(Gid::from_raw(gid)).ok().flatten();
    Some(group.map_or(gid.to_string(), |group| group.name))
}

//! AMD, from the kernel's KFD topology alone. It numbers GPUs the way that ROCm's runtime does.

mod names;
mod node;
mod properties;

#[cfg(any(test, fuzzing))]
pub use properties::Properties;

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::libc::{EACCES, ENOENT, EPERM};
use nix::unistd::{Gid, Group};

use super::Answer;
use super::child::Child;
use crate::environment::Environment;
use crate::gpu::{Driver, Fault, Gpu, IndexSource, Vendor};
use crate::os::files::read_attribute;
use crate::os::{describe, host};
use node::{Host, Node};

const KFD: &str = "/sys/class/kfd/kfd";

/// In numeric order, which is not the order of their names.
fn node_folders() -> std::io::Result<Vec<PathBuf>> {
    let root = Path::new(KFD).join("topology/nodes");
    let names = fs::read_dir(&root)?
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let mut numbers: Vec<u32> = names.collect();
    numbers.sort_unstable();
    Ok(numbers
        .into_iter()
        .map(|number| root.join(number.to_string()))
        .collect())
}

/// A topology that cannot be read counts: it must never pass for "no GPUs".
pub(super) fn has_gpu_nodes() -> bool {
    match node_folders() {
        Ok(folders) => folders
            .iter()
            .any(|folder| !matches!(Node::read(folder), Node::Cpu)),
        Err(error) => error.raw_os_error() != Some(ENOENT),
    }
}

/// Opening a render node wakes its card, which can hang like any call into a driver.
pub(super) fn ask(env: &Environment, timeout: Duration, keep_alive: &dyn Fn()) -> Answer {
    let answer = Child::spawn(Vendor::Amd, timeout, |channel| {
        drop(channel.send(&survey(env)))
    })
    .and_then(|mut child| {
        let answer: Result<Answer, Fault> = child.receive(keep_alive)?;
        child.join(keep_alive).and(answer)
    });
    let mut answer = answer.unwrap_or_else(|fault| Answer::failed(Vendor::Amd, fault));
    answer
        .driver
        .iter_mut()
        .for_each(|driver| driver.has_hardware = true);
    answer
}

fn survey(env: &Environment) -> Result<Answer, Fault> {
    let folders = node_folders().map_err(|error| Fault {
        missing: error.raw_os_error() == Some(ENOENT),
        cause: format!(
            "this host has an AMD GPU, but {KFD}/topology cannot be read: {}",
            describe(&error)
        ),
        advice: "the amdgpu driver must be loaded, with its compute part (KFD)".into(),
    })?;
    let nodes: Vec<Node> = folders
        .iter()
        .map(|folder| Node::read(folder))
        .filter(|n| !matches!(n, Node::Cpu))
        .collect();
    let host = Host::read(Path::new(KFD), &nodes);
    let (mut gpus, mut numbering_holds) = (Vec::new(), true);
    for (physical_index, node) in (0..).zip(&nodes) {
        let gpu = match node {
            Node::Gpu(found) if open(&format!("/dev/dri/renderD{}", found.render_minor))? => {
                found.describe(&host)
            }
            Node::Unreadable {
                fault,
                surely_a_gpu,
            } => {
                numbering_holds &= surely_a_gpu;
                Gpu {
                    fault: Some(fault.clone()),
                    ..Gpu::default()
                }
            }
            // Hidden by a cgroup or container. It takes no index, and later GPUs move down.
            _ => continue,
        };
        let (physical_index, physical_index_source) = numbering_holds
            .then_some((physical_index, IndexSource::Kfd))
            .unzip();
        gpus.push(Gpu {
            vendor: Vendor::Amd,
            driver_index: gpus.len() as u32,
            physical_index,
            physical_index_source,
            ..gpu
        });
    }
    if !gpus.is_empty() && !open("/dev/kfd")? {
        let cause = "this host has an AMD GPU, but /dev/kfd is missing or denied".into();
        return Err(Fault {
            missing: true,
            cause,
            advice: "a container needs --device /dev/kfd --device /dev/dri".into(),
        });
    }
    let rocm = Path::new(env.setting("ROCM_PATH").unwrap_or("/opt/rocm".as_ref()));
    let text = |path: &Path| read_attribute(path).ok().filter(|text| !text.is_empty());
    let driver = Driver {
        vendor: Vendor::Amd,
        // The module in the mainline kernel has no version of its own.
        version: text("/sys/module/amdgpu/version".as_ref()).or(host::host().kernel),
        rocm_version: text(&rocm.join(".info/version")),
        hides_gpus: gpus.len() < nodes.len(),
        ..Driver::default()
    };
    Ok(Answer {
        driver: Some(driver),
        gpus,
        denied: 0,
    })
}

/// Whether the runtime will see a device. Any error but these two stops it for every GPU, whatever the masks say.
fn open(device: &str) -> Result<bool, Fault> {
    let Err(error) = File::options().read(true).write(true).open(device) else {
        return Ok(true);
    };
    let advice = match error.raw_os_error() {
        Some(ENOENT | EPERM) => return Ok(false),
        Some(EACCES) => {
            let gid = fs::metadata(device)
                .ok()
                .map(|node| node.gid())
                .filter(|&gid| gid != 0);
            let name = |gid| {
                Group::from_gid(Gid::from_raw(gid))
                    .ok()
                    .flatten()
                    .map_or(gid.to_string(), |group| group.name)
            };
            let group = gid.map_or("render".into(), name);
            format!("join the group {group} (sudo usermod -aG {group} $USER), then log in again")
        }
        _ => "see whether rocminfo works, and tell the machine's administrator".into(),
    };
    let cause = format!(
        "cannot open {device}: {}; ROCm would not start on any GPU",
        describe(&error)
    );
    Err(Fault {
        missing: false,
        cause,
        advice,
    })
}

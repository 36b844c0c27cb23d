//! The device files through which a process reaches each card.
//!
//! They are found in /dev and not through a driver, which may leave out a card that is broken or
//! another vendor's. A file's number is a minor, and says nothing of any index.

use std::fs;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};

use super::{amd, bus, nvidia};
use crate::gpu::{Gpu, PciAddress, Vendor};
use crate::text::plain_number;

const DRM_FOLDER: &str = "/dev/dri";

/// The file that the vendor's runtime opens for a GPU.
pub fn of(gpu: &Gpu) -> Option<PathBuf> {
    Some(match gpu.vendor {
        Vendor::Nvidia => format!("/dev/nvidia{}", gpu.minor?).into(),
        Vendor::Amd => render_node(gpu.minor?),
    })
}

fn render_node(minor: u32) -> PathBuf {
    format!("{DRM_FOLDER}/renderD{minor}").into()
}

/// The files of every other card that this process may open. None is opened, since that wakes its card.
pub fn of_others(granted: &[&Gpu]) -> Vec<PathBuf> {
    let mut others = numbered_files("/dev", &["nvidia"]);
    others.extend(amd::render_minors().into_iter().map(render_node));
    let mut of_unknown_cards = Vec::new();
    for node in numbered_files(DRM_FOLDER, &["renderD", "card"]) {
        match card_behind(&node) {
            Some(card) if granted.iter().any(|gpu| gpu.pci_address == Some(card)) => {}
            Some(card) if is_nvidia_or_amd(card) => others.push(node),
            Some(_) => {}
            None => of_unknown_cards.push(node),
        }
    }
    let own: Vec<PathBuf> = granted.iter().filter_map(|gpu| of(gpu)).collect();
    let is_in_reach = |file: &PathBuf| {
        !own.contains(file) && access(file, AccessFlags::R_OK | AccessFlags::W_OK).is_ok()
    };
    others.retain(is_in_reach);
    // A node that sysfs cannot place may be another card's, if there is another card.
    if !others.is_empty() {
        others.extend(of_unknown_cards.into_iter().filter(is_in_reach));
    }
    others.sort();
    others.dedup();
    others
}

/// Those whose name is one of `stems` and then a number.
fn numbered_files(folder: &str, stems: &[&str]) -> Vec<PathBuf> {
    let is_numbered = |name: &str| {
        let mut numbers = stems.iter().filter_map(|stem| name.strip_prefix(stem));
        numbers.any(|number| plain_number(number).is_some())
    };
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let files = entries.filter(|entry| entry.file_name().to_str().is_some_and(is_numbered));
    files.map(|entry| entry.path()).collect()
}

fn card_behind(node: &Path) -> Option<PciAddress> {
    let link = Path::new("/sys/class/drm").join(node.file_name()?);
    let device = fs::read_link(link.join("device")).ok()?;
    device.file_name()?.to_str()?.parse().ok()
}

/// A server's console chip and an Intel laptop's screen are no GPUs that gpurun hands out.
fn is_nvidia_or_amd(card: PciAddress) -> bool {
    let vendor = bus::read_hex(&bus::folder_of(card).join("vendor"));
    vendor.is_none_or(|id| [nvidia::PCI_VENDOR_ID, amd::PCI_VENDOR_ID].contains(&id))
}

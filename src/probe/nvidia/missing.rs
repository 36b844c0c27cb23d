//! Cards that the kernel lists and NVML does not.
//!
//! NVML leaves out a card that failed to start just as it does one that a cgroup hides, with no
//! error for either. Opening the card's device file tells them apart.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use nix::errno::Errno;
use serde::{Deserialize, Serialize};

use super::identify::blank_card;
use crate::gpu::{FaultKind, Gpu, PciAddress, is_whole_uuid};
use crate::os::files::read_attribute;
use crate::probe::driver_process;

pub const PROCFS: &str = "/proc/driver/nvidia/gpus";

#[derive(Serialize, Deserialize)]
pub struct MissingCard {
    pub address: PciAddress,
    pub minor: Option<u32>,
    /// The administrator has told the driver to leave it alone.
    pub is_excluded: bool,
    name: Option<String>,
    uuid: Option<String>,
    /// The error from opening its device file, if that error means a failure to start.
    start_errno: Option<i32>,
}

/// Reading a card's procfs file can wake the card, so this too is done in a child with a deadline.
pub fn examine(addresses: &[PciAddress], timeout: Duration) -> Vec<MissingCard> {
    let cards = driver_process::ask_once(timeout, || {
        addresses.iter().copied().map(MissingCard::read).collect()
    });
    cards.unwrap_or_default()
}

impl MissingCard {
    fn read(address: PciAddress) -> Self {
        let path = Path::new(PROCFS).join(format!("{address}/information"));
        let text = read_attribute(&path).unwrap_or_default();
        let minor = field(&text, "Device Minor").and_then(|minor| minor.parse().ok());
        let is_excluded = field(&text, "GPU Excluded").as_deref() == Some("Yes");
        Self {
            address,
            minor,
            is_excluded,
            name: field(&text, "Model").filter(|name| name != "Unknown"),
            uuid: field(&text, "GPU UUID").filter(|uuid| is_whole_uuid(uuid)),
            start_errno: minor.filter(|_| !is_excluded).and_then(start_errno),
        }
    }

    /// The card as a broken GPU, if it failed to start. Its driver index is yet to be given.
    pub fn as_failed_gpu(&self) -> Option<Gpu> {
        let cause = format!(
            "failed to start, so nvidia-smi omits it: /dev/nvidia{} ({}) gives \"{}\"",
            self.minor?,
            self.address,
            Errno::from_raw(self.start_errno?).desc()
        );
        let mut gpu = Gpu {
            name: self.name.clone(),
            uuid: self.uuid.clone(),
            minor: self.minor,
            pci_address: Some(self.address),
            ..blank_card(0)
        };
        gpu.set_fault(FaultKind::FailedToStart, cause);
        Some(gpu)
    }
}

fn field(text: &str, key: &str) -> Option<String> {
    text.lines().find_map(|line| {
        let value = line.strip_prefix(key)?.strip_prefix(':')?;
        Some(value.trim().into())
    })
}

/// A cgroup gives EPERM, a container ENOENT and a file's mode EACCES. None of those is a fault.
fn start_errno(minor: u32) -> Option<i32> {
    let device = format!("/dev/nvidia{minor}");
    let error = File::options().read(true).write(true).open(device).err()?;
    error
        .raw_os_error()
        .filter(|&code| matches!(Errno::from_raw(code), Errno::EIO | Errno::ENODEV))
}

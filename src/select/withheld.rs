//! Which GPUs the host file withholds, and how that is said.

use std::time::{Duration, UNIX_EPOCH};

use super::audience::Audience;
use crate::gpu::{DeviceId, Gpu, Inventory};
use crate::policy::{HostFile, Withholding};
use crate::text::{clip, join, printable};

/// The withholding that keeps one GPU from one user.
#[derive(Clone, Debug, PartialEq)]
pub struct Withheld {
    pub by: Withholding,
    /// The file names a host index, and this GPU's cannot be told from here.
    pub is_in_doubt: bool,
}

impl Withheld {
    /// Of several, the one that lasts longest.
    pub fn find(host: &HostFile, user: &str, gpu: &Gpu, inventory: &Inventory) -> Option<Self> {
        let applying = host.withholdings.iter().filter(|by| !by.spares(user));
        let found = applying.filter_map(|by| {
            let is_named = by.devices.iter().any(|id| names(id, gpu));
            let is_in_doubt = !is_named && by.devices.iter().any(|id| may_name(id, gpu, inventory));
            (is_named || is_in_doubt).then(|| Self {
                by: by.clone(),
                is_in_doubt,
            })
        });
        found.max_by_key(|found| (found.by.until.unwrap_or(u64::MAX), !found.is_in_doubt))
    }

    /// Whether it has no `until`, so that waiting is of no use.
    pub fn is_indefinite(&self) -> bool {
        self.by.until.is_none()
    }

    /// A report leaves out whom a GPU is reserved for, and with that the reason, which is likely to name them.
    pub fn describe(&self, audience: Audience) -> String {
        let doubt = match self.is_in_doubt {
            true => "its host index is unknown here, so it may be the one ",
            false => "",
        };
        let terms = match (
            audience.is_report() && !self.by.except.is_empty(),
            self.end(),
        ) {
            (false, _) => self.terms(),
            (true, Some(end)) => format!(" until {end}"),
            (true, None) => String::new(),
        };
        format!("{doubt}withheld{terms}")
    }

    /// What follows the word "withheld": " from all but ana until 2027-01-04T18:00:00Z: paper deadline".
    pub fn terms(&self) -> String {
        let mut terms = String::new();
        if !self.by.except.is_empty() {
            terms += &format!(" from all but {}", clip(&join(&self.by.except, ", "), 100));
        }
        if let Some(end) = self.end() {
            terms += &format!(" until {end}");
        }
        printable(&format!("{terms}: {}", clip(&self.by.reason, 200)))
    }

    pub fn end(&self) -> Option<String> {
        let until = UNIX_EPOCH + Duration::from_secs(self.by.until?);
        Some(humantime::format_rfc3339_seconds(until).to_string())
    }
}

/// A `device` that withholds nothing, and so may be a slip.
#[derive(Debug, thiserror::Error)]
#[error("{} withholds {id}, which names no GPU here", printable(.file))]
pub struct UnknownDevice {
    file: String,
    id: DeviceId,
}

/// Empty where some GPUs cannot be seen, as in a container, since those could be the ones meant.
pub fn unknown_devices(host: &HostFile, inventory: &Inventory) -> Vec<UnknownDevice> {
    let mut drivers = inventory.drivers.iter();
    if drivers.any(|driver| driver.hides_gpus || (driver.has_hardware && driver.fault.is_some())) {
        return Vec::new();
    }
    let mut unknown = Vec::new();
    for id in host.withholdings.iter().flat_map(|by| &by.devices) {
        let mut gpus = inventory.gpus.iter();
        if !gpus.any(|gpu| names(id, gpu) || may_name(id, gpu, inventory)) {
            unknown.push(UnknownDevice {
                file: host.source.clone(),
                id: id.clone(),
            });
        }
    }
    unknown
}

/// As for `--device`, but an index is the host's. A card stands for all its MIG instances.
fn names(id: &DeviceId, gpu: &Gpu) -> bool {
    match id {
        DeviceId::Index(index) => gpu.physical_index == Some(*index),
        DeviceId::Instance { card, index } => {
            let instance = gpu.mig_instance.as_ref().map(|instance| instance.index);
            gpu.physical_index == Some(*card) && instance == Some(*index)
        }
        DeviceId::Uuid(_) | DeviceId::Pci(_) => id.names(gpu),
    }
}

/// A host index that cannot be read fails the rule that needs it, as in a profile.
fn may_name(id: &DeviceId, gpu: &Gpu, inventory: &Inventory) -> bool {
    let could_fit = match id {
        DeviceId::Index(_) => true,
        DeviceId::Instance { .. } => gpu.mig_instance.is_some(),
        DeviceId::Uuid(_) | DeviceId::Pci(_) => false,
    };
    could_fit
        && gpu.physical_index.is_none()
        && !inventory.of(gpu.vendor).any(|(_, other)| names(id, other))
}

//! A job's GPUs, as a scheduler or a site lists them outside the masks.

use std::fmt;

use crate::environment::mask::{self, Mask, Surroundings};
use crate::gpu::{DeviceId, GpuPosition, Inventory, Vendor};
use crate::text::{clip, plain_number, printable};

/// Host indices, UUIDs or names that end in the index, such as `gpu2`, between commas or spaces.
#[derive(Clone, Debug, PartialEq)]
pub struct GpuList {
    /// What has the list, as a message calls it.
    source: String,
    entries: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error(
    "cannot find the job's GPUs from {list}: {}\n\
     set {mask} to them, and tell the cluster's administrator",
    printable(&clip(.cause, 400))
)]
pub struct UnusableList {
    list: GpuList,
    cause: String,
    mask: &'static str,
}

impl GpuList {
    /// Only the first 1024 entries count, so that a runaway file takes no time.
    pub(super) fn parse(source: &str, text: &str) -> Self {
        let mut entries = Vec::new();
        let words = text.split(|c: char| c == ',' || c.is_whitespace());
        for word in words.filter(|word| !word.is_empty()).take(1024) {
            // A site that gives each GPU several slots lists it once for each.
            if !entries.iter().any(|entry| entry == word) {
                entries.push(word.to_owned());
            }
        }
        Self {
            source: source.into(),
            entries,
        }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// A site may number its names from 1, or in an order of its own. HTCondor's `CUDA2` is CUDA's 2.
    pub fn has_names(&self) -> bool {
        let mut entries = self
            .entries
            .iter()
            .map(|entry| entry.trim_start_matches("CUDA"));
        entries.any(|entry| index_in(entry).is_some() && plain_number(entry).is_none())
    }

    /// The GPUs, in the driver's order.
    pub(in crate::environment) fn resolve(
        &self,
        vendor: Vendor,
        around: Surroundings,
    ) -> Result<Vec<GpuPosition>, UnusableList> {
        let mask = vendor.masks()[0];
        let found = if around.inventory.hides_gpus(vendor) {
            self.among_renumbered(vendor, around.inventory)
        } else {
            self.as_mask(mask, vendor, around)
        };
        let mut gpus = found.map_err(|cause| UnusableList {
            list: self.clone(),
            cause,
            mask,
        })?;
        gpus.sort();
        gpus.dedup();
        Ok(gpus)
    }

    fn as_mask(
        &self,
        variable: &'static str,
        vendor: Vendor,
        around: Surroundings,
    ) -> Result<Vec<GpuPosition>, String> {
        let entries: Vec<String> = self.entries.iter().map(|entry| as_id(entry)).collect();
        let value = entries.join(",");
        let read = mask::dialect_of(vendor).read(&[Mask { variable, value }], around);
        read.map(|(gpus, _)| gpus).map_err(|error| error.cause)
    }

    /// A cgroup or container numbers its GPUs from 0, and the list still has the host's numbers.
    fn among_renumbered(
        &self,
        vendor: Vendor,
        inventory: &Inventory,
    ) -> Result<Vec<GpuPosition>, String> {
        let shown = inventory.positions_of(vendor);
        let listed: Result<Vec<GpuPosition>, String> = (self.entries.iter())
            .map(|entry| find_on_host(entry, &shown, inventory))
            .collect();
        let lacks_host_numbers = shown
            .iter()
            .all(|&gpu| inventory[gpu].physical_index.is_none());
        match listed {
            // Whatever hides the others has left just as many as were granted.
            Err(_) if lacks_host_numbers && shown.len() == self.len() => Ok(shown),
            listed => listed,
        }
    }
}

fn find_on_host(
    entry: &str,
    shown: &[GpuPosition],
    inventory: &Inventory,
) -> Result<GpuPosition, String> {
    let id = entry.parse::<DeviceId>().ok();
    let mut matches = shown.to_vec();
    matches.retain(|&gpu| match index_in(entry) {
        Some(index) => inventory[gpu].physical_index == Some(index),
        None => id.as_ref().is_some_and(|id| id.names(&inventory[gpu])),
    });
    // As in a mask, a card in MIG mode means its first instance.
    matches.dedup_by_key(|gpu| inventory[*gpu].driver_index);
    mask::only_match(&matches).map_err(|cause| format!("{entry:?} {cause}"))
}

/// The 2 of `2`, `gpu2` or `CUDA2`.
fn index_in(entry: &str) -> Option<u32> {
    plain_number(entry.trim_start_matches(|c: char| c.is_ascii_alphabetic()))
}

fn as_id(entry: &str) -> String {
    index_in(entry).map_or_else(|| entry.into(), |index| index.to_string())
}

impl fmt::Display for GpuList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries = clip(&self.entries.join(","), 100);
        f.write_str(&printable(&format!("{} ({entries})", self.source)))
    }
}

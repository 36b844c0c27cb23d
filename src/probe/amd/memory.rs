//! An AMD GPU's memory, from its KFD node and its card's PCI files.

use std::path::Path;

use super::properties::Properties;
use super::sysfs::SysfsFolder;
use crate::gpu::Gpu;
use crate::probe::platform;

/// Fills in the memory of `gpu`, whose target and partition are known already.
pub fn measure(gpu: &mut Gpu, node: &Path, properties: &Properties, card: &mut SysfsFolder) {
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

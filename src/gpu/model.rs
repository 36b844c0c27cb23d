//! What kind of GPU a card is: when two are one model, and the models that need special treatment.

use super::{Gpu, Vendor};

/// The starts of the targets of Radeons that are built into a processor and use its memory.
const INTEGRATED_RADEONS: [&str; 10] = [
    "gfx902", "gfx909", "gfx90c", "gfx1033", "gfx1035", "gfx1036", "gfx1037", "gfx1103", "gfx115",
    "gfx117",
];
/// Strix Point and Strix Halo, which people do buy for computing.
const CAPABLE_INTEGRATED_RADEONS: &str = "gfx115";
const MI300A_DEVICE_ID: &str = "74a0";

/// A card's name without what drivers differ on: letter case, spacing, and a brand at its start.
#[derive(Debug)]
pub struct PlainName {
    pub brand: Option<Vendor>,
    pub words: String,
}

impl PlainName {
    pub fn of(name: &str) -> Self {
        let name = name.to_lowercase();
        let mut words: Vec<&str> = name.split_whitespace().collect();
        let brand = match words[..] {
            [first, _, ..] => first.parse().ok(),
            _ => None,
        };
        if brand.is_some() {
            words.remove(0);
        }
        Self {
            brand,
            words: words.join(" "),
        }
    }
}

/// Whether two names are one, however their drivers spell it. An unknown name equals none.
pub fn is_same_name(a: Option<&str>, b: Option<&str>) -> bool {
    let Some((a, b)) = a.zip(b) else {
        return false;
    };
    a == b || PlainName::of(a).words == PlainName::of(b).words
}

/// Whether the GPUs are all one model: one name, and known total memory within 10% of the largest.
///
/// A name alone is not enough, because some cards are sold with twice the memory under the same
/// name. ECC and the driver's version move the total by less than a tenth.
pub fn is_one_model(gpus: &[&Gpu]) -> bool {
    let one_name = gpus
        .windows(2)
        .all(|pair| is_same_name(pair[0].name.as_deref(), pair[1].name.as_deref()));
    let totals = gpus.iter().filter_map(|gpu| gpu.total_memory_mib);
    let largest = totals.clone().max().unwrap_or(0);
    let smallest = totals.min().unwrap_or(0);
    one_name && largest - smallest <= largest / 10
}

/// Whether these GPUs are on cards of several names. A card that no longer tells its name is like any.
pub fn are_unlike_cards(gpus: &[&Gpu]) -> bool {
    let names = gpus.iter().filter_map(|gpu| match &gpu.mig_instance {
        Some(instance) => instance.parent_name.as_deref(),
        None => gpu.name.as_deref(),
    });
    let names: Vec<&str> = names.collect();
    (names.windows(2)).any(|pair| !is_same_name(Some(pair[0]), Some(pair[1])))
}

impl Gpu {
    /// Whether it is there to drive a screen, so that a job would crawl on it.
    pub fn is_display_adapter(&self) -> bool {
        match self.vendor {
            Vendor::Nvidia => {
                self.has_word_in_name(&["dgx"]) && self.has_word_in_name(&["display"])
            }
            Vendor::Amd => {
                self.is_integrated_radeon()
                    && !self.is_mi300a()
                    && !self.has_target(CAPABLE_INTEGRATED_RADEONS)
            }
        }
    }

    pub fn is_integrated_radeon(&self) -> bool {
        let known_target = INTEGRATED_RADEONS
            .iter()
            .any(|start| self.has_target(start));
        self.vendor == Vendor::Amd
            && (known_target || self.is_mi300a() || self.host_memory.is_some())
    }

    /// The GB10 and the Jetsons, which have no memory of their own whatever their driver reports.
    pub fn is_integrated_nvidia(&self) -> bool {
        self.has_word_in_name(&["gb10", "(nvgpu)", "thor"])
    }

    /// The Grace superchips, whose memory the kernel also fills with its page cache.
    pub fn counts_page_cache_as_used(&self) -> bool {
        self.has_word_in_name(&["gh200", "gb200", "gb300"])
    }

    fn is_mi300a(&self) -> bool {
        self.pci_device_id.as_deref() == Some(MI300A_DEVICE_ID)
    }

    fn has_target(&self, start: &str) -> bool {
        self.architecture
            .as_ref()
            .is_some_and(|target| target.starts_with(start))
    }

    fn has_word_in_name(&self, words: &[&str]) -> bool {
        let name = self.name.as_deref().unwrap_or_default().to_lowercase();
        name.split([' ', '-']).any(|word| words.contains(&word))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn card(name: &str, total_memory_mib: Option<u64>) -> Gpu {
        Gpu {
            name: Some(name.into()),
            total_memory_mib,
            ..Gpu::default()
        }
    }

    #[test]
    fn one_model_is_one_name_and_about_one_size() {
        let plain = card("NVIDIA RTX A6000", Some(49140));
        let cases = [
            (card("rtx  a6000", Some(46068)), true),
            (card("RTX A6000", None), true),
            (card("RTX A6000", Some(24564)), false),
            (card("RTX A5000", Some(49140)), false),
            (Gpu::default(), false),
        ];
        for (other, expected) in cases {
            assert_eq!(is_one_model(&[&plain, &other]), expected, "{other:?}");
        }
    }

    #[test]
    fn sizes_are_held_against_the_largest_and_not_their_neighbours() {
        let [large, middle, small] = [100, 91, 83].map(|mib| card("X", Some(mib)));
        assert!(is_one_model(&[&large, &middle]));
        assert!(is_one_model(&[&middle, &small]));
        assert!(!is_one_model(&[&large, &middle, &small]));
    }
}

//! Sets of CPUs in the kernel's notation: "0-15,32-47".

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::text::{Invalid, ranges};

/// The most CPUs that a Linux kernel can be built for.
const MAX_CPUS: usize = 8192;

#[derive(Clone, Debug, Default, PartialEq, SerializeDisplay, DeserializeFromStr, JsonSchema)]
#[schemars(with = "String", inline)]
pub struct CpuList(pub BTreeSet<usize>);

impl FromStr for CpuList {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let mut cpus = BTreeSet::new();
        for part in text.trim().split(',') {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            // Only ascending parts, as the kernel writes them, so that no CPU is inserted twice.
            match (first.parse::<usize>(), last.parse::<usize>()) {
                (Ok(first), Ok(last))
                    if first <= last && last < MAX_CPUS && cpus.last() < Some(&first) =>
                {
                    cpus.extend(first..=last);
                }
                _ => {
                    return Err(Invalid(format!(
                        "{text:?} is not a CPU list such as 0-15,32-47"
                    )));
                }
            }
        }
        Ok(Self(cpus))
    }
}

impl fmt::Display for CpuList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let numbers: Vec<String> = self.0.iter().map(usize::to_string).collect();
        f.write_str(&ranges(&numbers).replace(' ', ""))
    }
}

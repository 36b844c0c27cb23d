//! A refusal: what was wanted, what each GPU had, and what to try.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::gpu::{Fault, Gpu, Vendor};
use crate::text::{columns, printable, ranges};

/// What would make another try worth while.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Retry {
    Later,
    Elsewhere,
    AfterRepair,
}

/// A GPU that a launch did not take.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PassedOver {
    pub vendor: Vendor,
    /// Its driver index, or for a MIG instance "card:instance".
    pub id: String,
    pub uuid: Option<String>,
    pub name: Option<String>,
    pub reason: String,
}

impl PassedOver {
    pub fn new(gpu: &Gpu, reason: String) -> Self {
        Self {
            vendor: gpu.vendor,
            id: gpu.label(),
            uuid: gpu.uuid.clone(),
            name: gpu.name.clone(),
            reason,
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub struct Refusal {
    pub retry: Retry,
    pub headline: String,
    pub gpus: Vec<PassedOver>,
    pub advice: String,
}

impl Refusal {
    pub fn of_driver(fault: &Fault) -> Self {
        let (headline, advice) = (printable(&fault.cause), printable(&fault.advice));
        Self {
            retry: Retry::AfterRepair,
            headline,
            gpus: Vec::new(),
            advice,
        }
    }
}

/// Rows of `[ids, reason]`, with the GPUs that have the same reason on one.
pub fn grouped(gpus: &[PassedOver]) -> Vec<Vec<String>> {
    let two_vendors = gpus.iter().any(|gpu| gpu.vendor != gpus[0].vendor);
    let mut groups: Vec<(&PassedOver, Vec<&str>)> = Vec::new();
    for gpu in gpus {
        match groups
            .iter_mut()
            .find(|(first, _)| (first.vendor, &first.reason) == (gpu.vendor, &gpu.reason))
        {
            Some((_, ids)) => ids.push(&gpu.id),
            None => groups.push((gpu, vec![&gpu.id])),
        }
    }
    let row = |(first, ids): (&PassedOver, Vec<&str>)| {
        let vendor = if two_vendors {
            format!("{} ", first.vendor)
        } else {
            String::new()
        };
        vec![vendor + &ranges(&ids), first.reason.clone()]
    };
    groups.into_iter().map(row).collect()
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.headline)?;
        columns(&grouped(&self.gpus), &[])
            .iter()
            .try_for_each(|line| writeln!(f, "  {line}"))?;
        f.write_str(&self.advice)
    }
}

//! The GPUs that gpurun was given. It only ever narrows them.

use super::dialect::{self, MaskError, means_none};
use super::{Environment, Job};
use crate::gpu::{Inventory, Vendor};
use crate::text::{clip, join, printable};

#[derive(Debug)]
pub struct Scope {
    pub vendor: Vendor,
    /// Positions in the inventory, in the order that the masks list them.
    pub gpus: Vec<usize>,
    pub limit: Limit,
    pub warnings: Vec<String>,
}

/// What bounds the scope.
#[derive(Debug, PartialEq)]
pub enum Limit {
    Nothing,
    /// The masks, as `NAME=value`.
    Mask(String),
    EmptyMask(String),
    /// A scheduler job with no sign of a GPU of its own.
    NoGrant,
    /// A job with GPUs but no mask, on a node that shows other people's too.
    Indistinct {
        granted: u32,
        shown: usize,
    },
}

impl Scope {
    pub fn of(
        env: &Environment,
        job: Option<&Job>,
        inventory: &Inventory,
        vendor: Vendor,
    ) -> Result<Self, MaskError> {
        let dialect = dialect::of(vendor);
        let masks = dialect.in_effect(env, inventory, job.is_some());
        let shown = inventory.of(vendor).count();
        let named = |(variable, mask): &(&str, String)| {
            format!("{variable}={}", printable(&clip(mask, 100)))
        };
        let is_none =
            |mask: &str| means_none(mask) || job.is_some_and(|job| job.is_no_gpu_mask(mask));
        let limit = match (masks.iter().find(|(_, mask)| is_none(mask)), job) {
            (Some(empty), _) => Limit::EmptyMask(named(empty)),
            _ if !masks.is_empty() => Limit::Mask(join(masks.iter().map(named), " ")),
            (_, None) => Limit::Nothing,
            // The scheduler's count does not say whose GPUs they are, but the other vendor's mask does.
            (_, Some(_)) if other_vendor_was_granted(env, inventory, vendor) => Limit::NoGrant,
            (_, Some(job)) => match job.granted_gpus {
                None | Some(0) => Limit::NoGrant,
                Some(granted) if granted as usize == shown => Limit::Nothing,
                Some(granted) => Limit::Indistinct { granted, shown },
            },
        };
        let (gpus, warnings) = match limit {
            Limit::Nothing | Limit::Mask(_) if shown > 0 => dialect.read(&masks, env, inventory)?,
            _ => Default::default(),
        };
        Ok(Self {
            vendor,
            gpus,
            limit,
            warnings,
        })
    }

    /// Whether gpurun was told that no GPU is its to use, so that the driver's state is beside the point.
    pub fn none_granted(&self) -> bool {
        matches!(self.limit, Limit::EmptyMask(_) | Limit::NoGrant)
    }

    /// Whether running without a GPU would hide none that is busy, unsuitable or broken.
    pub fn may_fall_back(&self, inventory: &Inventory, in_job: bool) -> bool {
        let has_hardware = inventory.has_hardware(self.vendor);
        let fault = inventory
            .driver(self.vendor)
            .and_then(|driver| driver.fault.as_ref());
        let broken = fault.is_some_and(|fault| has_hardware || !fault.missing);
        let expected_some = in_job || (has_hardware && self.limit != Limit::Nothing);
        self.none_granted()
            || (self.gpus.is_empty()
                && !broken
                && !expected_some
                && !inventory.has_hardware(self.vendor.other()))
    }
}

fn other_vendor_was_granted(env: &Environment, inventory: &Inventory, vendor: Vendor) -> bool {
    let masks = dialect::of(vendor.other()).masks();
    inventory.has_hardware(vendor.other())
        && env.first_of(masks).is_some_and(|mask| !means_none(&mask))
}

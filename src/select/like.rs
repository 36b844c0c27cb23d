//! `--like`: hardware like an earlier run's.

use crate::gpu::{Driver, Gpu};
use crate::text::{join, or_unknown};

/// What the earlier run had.
#[derive(Debug)]
pub struct Like {
    pub run_id: Option<String>,
    pub gpus: Vec<Gpu>,
    pub driver: Driver,
}

impl Like {
    fn has_name(&self, gpu: &Gpu) -> bool {
        self.gpus
            .iter()
            .any(|earlier| crate::gpu::is_same_name(earlier.name.as_deref(), gpu.name.as_deref()))
    }

    fn has<T: PartialEq>(&self, gpu: &Gpu, field: fn(&Gpu) -> Option<T>) -> bool {
        field(gpu).is_some() && self.gpus.iter().any(|earlier| field(earlier) == field(gpu))
    }

    /// Why `gpu` is not like enough.
    pub(super) fn objection(&self, gpu: &Gpu) -> Option<String> {
        let earlier = |field: fn(&Gpu) -> Option<&String>| {
            let mut values: Vec<String> =
                self.gpus.iter().map(|gpu| or_unknown(field(gpu))).collect();
            values.dedup();
            join(values, " and ")
        };
        if self
            .gpus
            .iter()
            .all(|earlier| earlier.architecture.is_none())
        {
            // A six-field report has no architecture, and only the same model is sure to share it.
            let name = or_unknown(gpu.name.as_ref());
            return (!self.has_name(gpu)).then(|| {
                format!(
                    "is {name}; the earlier run had {}",
                    earlier(|gpu| gpu.name.as_ref())
                )
            });
        }
        (!self.has(gpu, |gpu| gpu.architecture.clone())).then(|| {
            let (own, wanted) = (
                or_unknown(gpu.architecture.as_ref()),
                earlier(|gpu| gpu.architecture.as_ref()),
            );
            format!("architecture is {own}; the earlier run had {wanted}")
        })
    }

    /// The preferences that `gpu` misses, the weightiest first.
    pub(super) fn misses(&self, gpu: &Gpu, first_in_mask: bool) -> [bool; 4] {
        [
            !self.has_name(gpu),
            !first_in_mask,
            !self.has(gpu, |gpu| gpu.uuid.clone()),
            !self.has(gpu, |gpu| gpu.physical_index),
        ]
    }
}

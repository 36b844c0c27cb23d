//! `--like`: hardware like an earlier run's.

use super::Reason;
use crate::gpu::{Driver, Gpu, is_one_model, is_same_name};

/// What the earlier run had.
#[derive(Clone, Debug)]
pub struct Like {
    pub run_id: Option<String>,
    pub gpus: Vec<Gpu>,
    pub driver: Driver,
}

impl Like {
    /// Why `gpu` is not like enough.
    pub(super) fn objection(&self, gpu: &Gpu) -> Option<Reason> {
        let earlier = self.gpus.iter();
        if earlier
            .clone()
            .any(|earlier| earlier.architecture.is_some())
        {
            let architectures = earlier.map(|earlier| earlier.architecture.clone());
            let is_like = self.had(gpu, |gpu| gpu.architecture.clone());
            return (!is_like).then(|| Reason::UnlikeArchitecture(architectures.collect()));
        }
        // A six-field report has no architecture, and only a card of the same name is sure to share it.
        let names: Vec<Option<String>> = earlier.map(|earlier| earlier.name.clone()).collect();
        let is_like = names
            .iter()
            .any(|name| is_same_name(name.as_deref(), gpu.name.as_deref()));
        (!is_like).then_some(Reason::UnlikeName(names))
    }

    /// The preferences that `gpu` misses, the weightiest first.
    pub(super) fn misses(&self, gpu: &Gpu, is_first_in_mask: bool) -> [bool; 4] {
        [
            !self
                .gpus
                .iter()
                .any(|earlier| is_one_model(&[earlier, gpu])),
            !is_first_in_mask,
            !self.had(gpu, |gpu| gpu.uuid.clone()),
            !self.had(gpu, |gpu| gpu.physical_index),
        ]
    }

    /// Whether one of the earlier GPUs had the value that `gpu` has for a field.
    fn had<T: PartialEq>(&self, gpu: &Gpu, field: fn(&Gpu) -> Option<T>) -> bool {
        field(gpu).is_some() && self.gpus.iter().any(|earlier| field(earlier) == field(gpu))
    }
}

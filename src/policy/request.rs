//! How much a launch asks for, and how: what a request means, and how flags combine with a profile.
//!
//! The keys themselves are in `declarations`.

mod declarations;
mod key;
mod values;

pub use declarations::{REQUEST_KEYS, Request, WHICH_GPUS};
pub use key::{Conflict, Weight};
pub use values::{Count, VisibleAs, Wait, parse_duration};

use strum::VariantArray;

use super::Rules;
use crate::gpu::Size;
use key::Key;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum RequestError {
    #[error("--{} and --{} conflict; give one of them", .0.replace('_', "-"), .1.replace('_', "-"))]
    Conflict(String, String),
    #[error("the profile has single_gpu_per_process = true, but {0} can ask for more than one GPU")]
    MoreThanOne(String),
    #[error("--device names GPU {0} twice")]
    RepeatedDevice(String),
    #[error(
        "--fallback would run without the hardware that {wanted} demands\n\
         drop the flag, or put fallback = true in a profile of your own"
    )]
    FallbackWithRules { wanted: String },
    #[error(
        "--per-rank needs a local rank, but {0}\n\
         start gpurun under srun, mpirun or torchrun, as in: srun gpurun --per-rank -- python train.py"
    )]
    NoRank(String),
}

/// Who else may be on a GPU that the launch takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sharing {
    Nobody,
    /// Whatever leaves this much memory.
    Beside(Size),
    /// Processes, but no claims.
    Unclaimed,
    Anybody,
}

impl Request {
    pub fn sharing(&self) -> Sharing {
        if let Some(size) = self.memory {
            Sharing::Beside(size)
        } else if self.combined_memory.is_some() {
            Sharing::Unclaimed
        } else if self.allow_busy == Some(true) {
            Sharing::Anybody
        } else {
            Sharing::Nobody
        }
    }

    pub fn per_rank(&self) -> bool {
        self.per_rank == Some(true) || self.gpus_per_rank.is_some()
    }

    pub fn visible_as(&self) -> VisibleAs {
        self.visible_as.unwrap_or(VisibleAs::Auto)
    }

    /// How long to queue. A rank never waits, because that would leave its siblings hanging in their first collective.
    pub fn wait(&self) -> Wait {
        self.wait.filter(|_| !self.per_rank()).unwrap_or(Wait::No)
    }

    /// Whether gpurun, rather than the request, decides which GPUs go together.
    pub fn picks_several(&self) -> bool {
        self.combined_memory.is_some() || matches!(self.gpus, Some(Count::Between(_, 2..)))
    }

    /// The keys of this request that are in force and take part in `conflict`.
    fn keys_in_force(&self, conflict: Conflict) -> impl Iterator<Item = &'static Key> {
        REQUEST_KEYS
            .iter()
            .filter(move |key| key.conflicts.contains(&conflict) && (key.is_in_force)(self))
    }

    /// The names of two keys that cannot be in force together, if this request has such a pair.
    pub(super) fn conflict(&self) -> Option<(String, String)> {
        Conflict::VARIANTS.iter().find_map(|&conflict| {
            let mut names = self.keys_in_force(conflict).map(Key::name_in_conflict);
            names.next().zip(names.next())
        })
    }

    /// Lays the flags over a profile's request. A flag also removes the keys that conflict with it.
    pub(super) fn overridden_by(mut self, flags: Self) -> Result<Self, RequestError> {
        if let Some((first, second)) = flags.conflict() {
            return Err(RequestError::Conflict(first, second));
        }
        for key in REQUEST_KEYS {
            let has_rival_flag = key
                .conflicts
                .iter()
                .any(|&conflict| flags.keys_in_force(conflict).next().is_some());
            if has_rival_flag && (key.is_in_force)(&self) {
                (key.unset)(&mut self);
            }
            (key.apply_flag)(&mut self, &flags);
        }
        Ok(self)
    }

    /// Fails if the request could take more GPUs than the rules allow.
    pub(super) fn check_against(&self, rules: &Rules) -> Result<(), RequestError> {
        match self.key_asking_for_several() {
            Some(key) if rules.single_gpu_per_process => Err(RequestError::MoreThanOne(key)),
            _ => Ok(()),
        }
    }

    /// The key that could take more than one GPU, as a message quotes it.
    fn key_asking_for_several(&self) -> Option<String> {
        if let Some(count) = self.gpus.filter(|&count| count != Count::ONE) {
            Some(format!("gpus = {count}"))
        } else if let Some(count @ 2..) = self.gpus_per_rank {
            Some(format!("gpus_per_rank = {count}"))
        } else if let Some(size) = self.combined_memory {
            Some(format!("combined_memory = {size}"))
        } else {
            let ids = self.device.as_ref().filter(|ids| ids.len() > 1)?;
            Some(format!("--device with {} ids", ids.len()))
        }
    }
}

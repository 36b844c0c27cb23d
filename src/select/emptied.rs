//! A job that was granted GPUs and then hid them all. A refusal and a fallback say the same of it.

use super::Context;
use crate::environment::{Limit, Scope};
use crate::text::counted;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{job} was granted {}, but its mask was emptied inside the job: {mask}", counted(*.granted as usize, "GPU"))]
pub struct EmptiedMask {
    /// The job's title.
    job: String,
    granted: u32,
    /// As `NAME=value`.
    mask: String,
}

impl EmptiedMask {
    pub fn of(context: &Context, scope: &Scope) -> Option<Self> {
        let (Some(job), Limit::EmptyMask(mask)) = (&context.job, &scope.limit) else {
            return None;
        };
        Some(Self {
            granted: job.granted_gpus.filter(|&granted| granted > 0)?,
            job: job.title(),
            mask: mask.clone(),
        })
    }
}

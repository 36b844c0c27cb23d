//! A job that may or may not own the GPUs that it can see. A refusal and a fallback say the same of it.

use std::fmt;

use super::Context;
use crate::environment::{Allocation, Job, Scope};
use crate::gpu::Inventory;
use crate::text::counted;

#[derive(Clone, Debug, PartialEq)]
pub struct Doubt {
    job: Box<Job>,
    is_scrubbed: bool,
    shown: usize,
    /// The mask that would settle it.
    mask: &'static str,
}

impl Doubt {
    pub fn of(context: &Context, inventory: &Inventory, scope: &Scope) -> Option<Self> {
        let placement = context.placement.as_ref()?;
        scope.is_in_doubt(inventory).then(|| Self {
            job: placement.job.clone().into(),
            is_scrubbed: placement.allocation == Allocation::Scrubbed,
            shown: inventory.of(scope.vendor).count(),
            mask: scope.vendor.masks()[0],
        })
    }

    /// One on each line.
    pub(super) fn ways_in(&self) -> String {
        let mask = self.mask;
        let for_the_user = if self.is_scrubbed {
            format!(
                "pass the job's {mask} on, as in: env - {mask}=\"${mask}\" gpurun ... (for Nextflow, put it in envWhitelist)"
            )
        } else {
            format!(
                "if the job has no GPU, {}\n\
                 if it has (a whole node, or ssh into an allocation), set {mask} to them",
                self.job.how_to_ask()
            )
        };
        format!(
            "{for_the_user}\n\
             where every job owns what it sees, the host file can say so: job_gpus = \"visible\""
        )
    }
}

impl fmt::Display for Doubt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let why = match self.is_scrubbed {
            true => "its variables have been cleared",
            false => "it has no mask and no count",
        };
        write!(
            f,
            "cannot tell whether {} was granted a GPU: {why}, and the driver shows {}",
            self.job.title(),
            counted(self.shown, "GPU")
        )
    }
}

//! Which launches in scheduler jobs the scheduler itself has let onto one GPU.

use serde::{Deserialize, Serialize};

use super::need::Need;
use super::{Booking, Plan};
use crate::environment::Portion;

/// A launch's standing in its job. Outside a job it is the default.
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Tenancy {
    /// The innermost job. `Booking::job` may be a pilot, which runs several.
    pub job: Option<String>,
    /// Its step, if it takes all the GPUs of that step. A batch script counts as a step.
    pub whole_step: Option<String>,
    /// The job has shards or an MPS share, and others have the rest of the GPU.
    pub has_part_of_gpu: bool,
}

impl Tenancy {
    pub fn of(plan: &Plan) -> Self {
        let Some(job) = &plan.context.job else {
            return Self::default();
        };
        Self {
            job: Some(job.key()),
            whole_step: takes_all(plan).then(|| job.step.clone().unwrap_or_default()),
            has_part_of_gpu: job.portion() != Portion::Whole,
        }
    }
}

fn takes_all(plan: &Plan) -> bool {
    match plan.need {
        Need::Shared | Need::Kept => true,
        // The default is one GPU under `single_gpu_per_process` and for MIG, and that may be all.
        Need::Between(..) => plan.context.request().gpus.is_none() && plan.scope.gpus.len() == 1,
        Need::Named | Need::Sum(_) => false,
    }
}

impl Booking {
    /// For a launch in a job: whether `other` is, or may be, in the same one.
    pub(super) fn is_in_job_with(&self, other: &Self) -> bool {
        match (&self.tenancy, &other.tenancy) {
            (Some(own), Some(theirs)) => other.job == self.job && theirs.job == own.job,
            // The first release wrote it, which does not see every scheduler's jobs.
            _ => other.job == self.job || other.job.is_none(),
        }
    }

    /// Whether the scheduler meant the two to be on one GPU. Amounts of memory must add up all the same.
    pub(super) fn was_placed_beside(&self, other: &Self) -> bool {
        let Some((own, theirs)) = self.tenancy.as_ref().zip(other.tenancy.as_ref()) else {
            return false;
        };
        if self.memory_mib.is_some() && other.memory_mib.is_some() {
            return false;
        }
        if self.is_in_job_with(other) {
            let steps = own.whole_step.as_ref().zip(theirs.whole_step.as_ref());
            steps.is_some_and(|(own, theirs)| own != theirs)
        } else {
            own.has_part_of_gpu && theirs.has_part_of_gpu
        }
    }
}

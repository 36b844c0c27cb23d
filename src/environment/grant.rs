//! Holding a job's mask against what its scheduler granted. A login script or a job script can
//! replace the mask, and where no device cgroup stops it the job then runs on other people's GPUs.

use super::job::{Allocation, GpuList, Placement};
use super::mask::{Mask, Surroundings};
use crate::gpu::{GpuPosition, Vendor};
use crate::text::{counted, join};

pub const RESTORE_MASK: &str =
    "leave the mask as the scheduler set it: look for it in the job script and in login scripts";

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{masks} {excess}, so it may name other jobs' GPUs\n{RESTORE_MASK}")]
pub struct BeyondGrant {
    masks: String,
    excess: Excess,
}

/// Each has the job's title.
#[derive(Debug, PartialEq, thiserror::Error)]
enum Excess {
    #[error("has {}, but {job} was granted {granted}", counted(*.listed, "GPU"))]
    Count {
        listed: usize,
        job: String,
        granted: u32,
    },
    #[error("is not within {list}, which {job} was granted")]
    Others { job: String, list: GpuList },
}

/// `gpus` are those that `masks` leave.
pub(super) fn check_masks(
    masks: &[Mask],
    gpus: &[GpuPosition],
    placement: &Placement,
    vendor: Vendor,
    around: Surroundings,
) -> Result<(), BeyondGrant> {
    let job = &placement.job;
    let excess = match (job.granted_gpus, &placement.allocation) {
        (Some(granted), _) if gpus.len() > granted as usize => Excess::Count {
            listed: gpus.len(),
            job: job.title(),
            granted,
        },
        (_, Allocation::Listed(list) | Allocation::Masked(Some(list)))
            if surely_lacks_one(list, gpus, vendor, around) =>
        {
            Excess::Others {
                job: job.title(),
                list: list.clone(),
            }
        }
        _ => return Ok(()),
    };
    Err(BeyondGrant {
        masks: join(masks, " "),
        excess,
    })
}

fn surely_lacks_one(
    list: &GpuList,
    gpus: &[GpuPosition],
    vendor: Vendor,
    around: Surroundings,
) -> bool {
    // Under a cgroup the two count differently, and no mask can reach another job's GPU.
    if list.has_names() || around.inventory.hides_gpus(vendor) {
        return false;
    }
    let listed = list.resolve(vendor, around);
    listed.is_ok_and(|listed| gpus.iter().any(|gpu| !listed.contains(gpu)))
}

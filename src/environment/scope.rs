//! The GPUs that gpurun was given. It only ever narrows them.

use super::Job;
use super::job::{Allocation, GpuList, Placement, UnusableList};
use super::mask::{self, Mask, MaskError, MaskWarning, Surroundings, means_none};
use crate::gpu::masks::CUDA_ORDER;
use crate::gpu::{Gpu, GpuPosition, Inventory, Vendor};
use crate::os::Environment;
use crate::text::{counted, join};

#[derive(Debug)]
pub struct Scope {
    pub vendor: Vendor,
    /// In the order that the masks list them.
    pub gpus: Vec<GpuPosition>,
    pub limit: Limit,
    /// Doubts about how the masks were read.
    pub warnings: Vec<MaskWarning>,
    /// It was read in PCI order, and the runtime itself may take it for other GPUs.
    pub ambiguous_mask: Option<Mask>,
}

/// What bounds the scope.
#[derive(Clone, Debug, PartialEq)]
pub enum Limit {
    Nothing,
    /// The masks, as `NAME=value`.
    Mask(String),
    EmptyMask(String),
    /// A job that has no mask, and whose GPUs are listed in another place.
    Listed(GpuList),
    /// A job that is known to have no GPU here.
    NoGrant,
    /// A job with no sign of a GPU of its own. Those that the driver shows may be its own all the
    /// same, as on a cluster that gives out whole nodes.
    Unknown,
    /// A job with GPUs but no mask, on a node that shows other people's too.
    Indistinct {
        granted: u32,
        shown: usize,
    },
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ScopeError {
    #[error(transparent)]
    Mask(#[from] MaskError),
    #[error(transparent)]
    BeyondGrant(#[from] BeyondGrant),
    #[error(transparent)]
    List(#[from] UnusableList),
    #[error(
        "{0} is ambiguous: this host has unlike GPUs, and CUDA counts the fastest first, where nvidia-smi goes by PCI address\n\
         set {CUDA_ORDER}=PCI_BUS_ID to count as nvidia-smi does, or put UUIDs from `nvidia-smi -L` in the mask; \
         or unset it, and choose with --device or --profile"
    )]
    Ambiguous(Mask),
}

impl Scope {
    pub fn of(
        env: &Environment,
        placement: Option<&Placement>,
        inventory: &Inventory,
        vendor: Vendor,
    ) -> Result<Self, ScopeError> {
        let job = placement.and_then(Placement::owning_job);
        let around = Surroundings {
            env,
            inventory,
            in_job: job.is_some(),
            numbers_instances: job.is_some_and(Job::numbers_instances),
        };
        let dialect = mask::dialect_of(vendor);
        let masks = dialect.in_effect(around);
        let limit = match placement {
            _ if !masks.is_empty() => limit_of_masks(&masks, job),
            Some(placement) => limit_of_job(placement, around, vendor),
            None => Limit::Nothing,
        };
        let has_gpus = inventory.of(vendor).next().is_some();
        let (gpus, warnings) = match &limit {
            Limit::Nothing | Limit::Mask(_) if has_gpus => dialect.read(&masks, around)?,
            Limit::Listed(list) if has_gpus => (list.resolve(vendor, around)?, Vec::new()),
            _ => Default::default(),
        };
        if let (Limit::Mask(_), Some(placement)) = (&limit, placement) {
            check_against_grant(&masks, &gpus, placement, vendor, around)?;
        }
        Ok(Self {
            ambiguous_mask: dialect.ambiguous_mask(&masks, around),
            vendor,
            gpus,
            limit,
            warnings,
        })
    }

    /// Whether no GPU is gpurun's to use, so that the driver's state does not matter.
    pub fn none_granted(&self) -> bool {
        matches!(
            self.limit,
            Limit::EmptyMask(_) | Limit::NoGrant | Limit::Unknown
        )
    }

    /// Whether the driver shows GPUs that a job may or may not own.
    pub fn is_in_doubt(&self, inventory: &Inventory) -> bool {
        self.limit == Limit::Unknown && inventory.of(self.vendor).next().is_some()
    }

    /// Whether running without a GPU would hide none that is busy, unsuitable or broken.
    pub fn may_fall_back(&self, inventory: &Inventory, in_job: bool) -> bool {
        if self.none_granted() {
            return true;
        }
        let has_hardware = inventory.has_hardware(self.vendor);
        let is_broken = inventory
            .driver_fault(self.vendor)
            .is_some_and(|fault| has_hardware || !fault.missing);
        let some_are_expected = in_job || (has_hardware && self.limit != Limit::Nothing);
        let has_other_gpus = inventory.vendors_besides(self.vendor).next().is_some();
        self.gpus.is_empty() && !is_broken && !some_are_expected && !has_other_gpus
    }

    /// The doubts about the masks, now that the GPUs are chosen.
    pub fn warnings_for(&self, chosen: &[&Gpu], env: &Environment) -> Vec<MaskWarning> {
        let mut warnings = self.warnings.clone();
        if self.limit == Limit::Nothing {
            warnings.extend(mask::dialect_of(self.vendor).ignored_mask(chosen, env));
        }
        warnings
    }
}

fn limit_of_masks(masks: &[Mask], job: Option<&Job>) -> Limit {
    let empty = masks.iter().find(|mask| {
        means_none(&mask.value) || job.is_some_and(|job| job.is_no_gpu_mask(&mask.value))
    });
    match empty {
        Some(empty) => Limit::EmptyMask(empty.to_string()),
        None => Limit::Mask(join(masks, " ")),
    }
}

/// The limit of a job that has no mask for this vendor.
fn limit_of_job(placement: &Placement, around: Surroundings, vendor: Vendor) -> Limit {
    // The scheduler's count does not say whose GPUs they are, but another vendor's mask does.
    let another_vendor_was_granted = around.inventory.vendors_besides(vendor).any(|other| {
        let mask = around.env.first_of(other.masks());
        mask.is_some_and(|mask| !means_none(&mask))
    });
    let shown = around.inventory.of(vendor).count();
    match (&placement.allocation, placement.job.granted_gpus) {
        (Allocation::Unassigned, _) => Limit::Nothing,
        // A device cgroup has already left it only its own, and a node's one GPU is no choice.
        (Allocation::Scrubbed, _) if shown < 2 || around.inventory.hides_gpus(vendor) => {
            Limit::Nothing
        }
        _ if another_vendor_was_granted => Limit::NoGrant,
        (_, Some(0)) => Limit::NoGrant,
        (Allocation::Listed(list), _) => Limit::Listed(list.clone()),
        // On a node with none to show, it is a job for CPUs.
        (Allocation::Visible, _) if shown > 0 => Limit::Nothing,
        (_, None) => Limit::Unknown,
        (_, Some(granted)) if granted as usize == shown => Limit::Nothing,
        (_, Some(granted)) => Limit::Indistinct { granted, shown },
    }
}

pub const RESTORE_MASK: &str =
    "leave the mask as the scheduler set it: look for it in the job script and in login scripts";

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{masks} {excess}, so it may name other jobs' GPUs\n{RESTORE_MASK}")]
pub struct BeyondGrant {
    masks: String,
    excess: Excess,
}

/// How a mask goes beyond a grant. `job` is the job's title.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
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

/// Holds the `gpus` that a job's masks leave against what its scheduler granted. A login script or a job script
/// can replace the mask, and where no device cgroup stops it the job then runs on other people's GPUs.
fn check_against_grant(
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

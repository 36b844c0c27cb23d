//! Why a request is refused, as the first line of the refusal says it.

use std::fmt;

use super::launch::Launch;
use crate::environment::{Allocation, Job, Limit, Scope};
use crate::gpu::{DeviceId, Inventory, Platform, Vendor};
use crate::policy::RequestError;
use crate::text::counted;

/// Why a request cannot be met even on an idle machine. Sizes are in MiB.
#[derive(Clone, Debug, PartialEq)]
pub enum Shortfall {
    /// The mask, as `NAME=value`.
    EmptyMask(String),
    MaskEmptied(EmptiedMask),
    /// This and the next two have the job's title.
    NoGrant(String),
    GrantedButAbsent(String),
    Indistinct {
        job: String,
        granted: u32,
        shown: usize,
    },
    InDoubt(Doubt),
    /// The host has GPUs of this vendor, and the driver shows none.
    AllHidden(Vendor),
    WrongVendor {
        wanted: Vendor,
        found: Vendor,
    },
    /// The host has a GPU that no driver here can be asked about.
    CannotProbe(Platform),
    NoGpu,

    NoneQualifies,
    NotAllQualify {
        in_scope: usize,
        qualify: usize,
    },
    TooFew {
        needed: usize,
        qualify: usize,
    },
    TooLittleMemory {
        offered: u64,
        needed: u64,
    },
    InstanceNotAlone,
    KeepShowsOthers {
        shown: usize,
    },
    /// The labels of the GPUs on which the process of `--attach` computes.
    AlreadyOn(String),

    /// The label of the GPU that `--device` names twice.
    DeviceRepeated(String),
    DeviceUnfit(DeviceId),
    /// It breaks no rule, and is broken or withheld, say.
    DeviceUnusable(DeviceId),
    DeviceOutOfScope(DeviceId),
    DeviceUnknown(DeviceId),
    DeviceAmbiguous(DeviceId, usize),
}

impl Shortfall {
    pub fn of_empty_scope(launch: &Launch, inventory: &Inventory, scope: &Scope) -> Self {
        if let Some(doubt) = Doubt::of(launch, inventory, scope) {
            return Self::InDoubt(doubt);
        }
        if let Some(mask) = EmptiedMask::of(launch, scope) {
            return Self::MaskEmptied(mask);
        }
        let job = launch.any_job().map(Job::title).unwrap_or_default();
        match scope.limit.clone() {
            Limit::EmptyMask(mask) => Self::EmptyMask(mask),
            Limit::NoGrant | Limit::Unknown => Self::NoGrant(job),
            Limit::Indistinct { granted, shown } => Self::Indistinct {
                job,
                granted,
                shown,
            },
            Limit::Nothing | Limit::Mask(_) | Limit::Listed(_) => {
                let wanted = scope.vendor;
                if inventory.has_hardware(wanted) {
                    Self::AllHidden(wanted)
                } else if let Some(found) = inventory.vendors_besides(wanted).next() {
                    Self::WrongVendor { wanted, found }
                } else if let Some(platform) = inventory.platform {
                    Self::CannotProbe(platform)
                } else if launch.job().is_some() {
                    Self::GrantedButAbsent(job)
                } else {
                    Self::NoGpu
                }
            }
        }
    }

    /// `wanted` is what the launch asked for, such as "profile a100".
    pub fn describe(&self, wanted: &str) -> String {
        match self {
            Self::EmptyMask(mask) => format!("{mask} leaves no GPU"),
            Self::MaskEmptied(mask) => mask.to_string(),
            Self::NoGrant(job) => format!("{job} was granted no GPU here"),
            Self::GrantedButAbsent(job) => {
                format!("{job} was granted GPUs, but none is to be found on this node")
            }
            Self::Indistinct {
                job,
                granted,
                shown,
            } => format!(
                "{job} was granted {}, but no mask says which, and the driver shows {shown}",
                counted(*granted as usize, "GPU")
            ),
            Self::InDoubt(doubt) => doubt.to_string(),
            Self::AllHidden(vendor) => {
                format!("this host has {vendor} GPUs, but the driver shows none to this process")
            }
            Self::WrongVendor {
                wanted: vendor,
                found,
            } => {
                format!("{wanted} wants {vendor} GPUs, and this machine's are {found}")
            }
            Self::CannotProbe(platform) => describe_unprobed(*platform).into(),
            Self::NoGpu => "this machine has no GPU".into(),
            Self::NoneQualifies => format!("no GPU here meets {wanted}"),
            Self::NotAllQualify { in_scope, qualify } => format!(
                "all {in_scope} GPUs in scope are needed, but only {qualify} of them can meet {wanted}"
            ),
            Self::TooFew { needed, qualify } => {
                format!("{needed} GPUs are needed, but only {qualify} here can meet {wanted}")
            }
            Self::TooLittleMemory { offered, needed } => format!(
                "the GPUs that meet {wanted} offer {offered} MiB when idle; {needed} MiB needed"
            ),
            Self::InstanceNotAlone => {
                "a process can use one MIG instance, and no other GPU beside it".into()
            }
            Self::KeepShowsOthers { shown } => format!(
                "visible_as = keep would show the command {}, which is not what it may have",
                counted(*shown, "GPU")
            ),
            Self::AlreadyOn(gpus) => format!(
                "the process computes on GPU {gpus} already, which is not what {wanted} and the options ask for"
            ),
            Self::DeviceRepeated(label) => RequestError::RepeatedDevice(label.clone()).to_string(),
            Self::DeviceUnfit(id) => format!("--device {id} does not meet {wanted}"),
            Self::DeviceUnusable(id) => format!("--device {id} cannot be used"),
            Self::DeviceOutOfScope(id) => {
                format!("--device {id} is outside the GPUs that gpurun was given")
            }
            Self::DeviceUnknown(id) => format!("--device {id} names no GPU here"),
            Self::DeviceAmbiguous(id, count) => {
                format!("--device {id} is ambiguous: it matches {count} GPUs")
            }
        }
    }
}

pub fn describe_unprobed(platform: Platform) -> &'static str {
    match platform {
        Platform::Wsl => {
            "this is WSL, which has a GPU (/dev/dxg), but gpurun can verify only NVIDIA's there"
        }
        Platform::Jetson => {
            "this is a Jetson, whose GPU gpurun cannot verify without libnvidia-ml.so.1"
        }
        Platform::Other => "this machine has a GPU that gpurun cannot verify",
    }
}

/// Why a request that could be met cannot be met now. Sizes are in MiB.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Contention {
    NoneFree,
    TooFewFree { needed: usize, free: usize },
    TooLittleFree { free: u64, needed: u64 },
    NamedGpuBusy,
    GpuInUseBusy,
    RanksGpuBusy,
}

impl Contention {
    pub fn describe(self, wanted: &str) -> String {
        match self {
            Self::NoneFree => format!("no free GPU meets {wanted}"),
            Self::TooFewFree { needed, free } => {
                format!("{needed} GPUs that meet {wanted} are needed, with {free} free")
            }
            Self::TooLittleFree { free, needed } => format!(
                "the unclaimed GPUs that meet {wanted} have {free} MiB free; {needed} MiB needed"
            ),
            Self::NamedGpuBusy => "the GPU that --device names is busy".into(),
            Self::GpuInUseBusy => "the GPU that the process computes on is busy".into(),
            Self::RanksGpuBusy => format!("this rank's GPU meets {wanted}, but is busy"),
        }
    }
}

/// A job that may or may not own the GPUs that it can see. A refusal and a fallback say the same of it.
#[derive(Clone, Debug, PartialEq)]
pub struct Doubt {
    job: Box<Job>,
    is_scrubbed: bool,
    shown: usize,
    /// The mask that would settle it.
    mask: &'static str,
}

impl Doubt {
    pub fn of(launch: &Launch, inventory: &Inventory, scope: &Scope) -> Option<Self> {
        let placement = launch.placement.as_ref()?;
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

/// A job that was granted GPUs and then hid them all. A refusal and a fallback say the same of it.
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
    pub fn of(launch: &Launch, scope: &Scope) -> Option<Self> {
        let (Some(job), Limit::EmptyMask(mask)) = (launch.job(), &scope.limit) else {
            return None;
        };
        Some(Self {
            granted: job.granted_gpus.filter(|&granted| granted > 0)?,
            job: job.title(),
            mask: mask.clone(),
        })
    }
}

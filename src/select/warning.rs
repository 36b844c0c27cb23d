//! What is worth telling the user about a choice that stands.

use std::fmt;

use super::audience::Audience;
use super::occupancy::Occupancy;
use super::plan::Plan;
use super::shortfall::{Doubt, EmptiedMask, describe_unprobed};
use super::verdict::{Obstacle, Verdict, Verdicts};
use crate::environment::{Device, MaskWarning};
use crate::gpu::{FaultKind, Gpu, GpuPosition, HealthConcern, Platform, Vendor, is_one_model};
use crate::policy::VisibleAs;
use crate::text::{join, or_unknown};

/// A `gpu` is a GPU's label.
#[derive(Clone, Debug)]
pub enum Warning {
    Mask(MaskWarning),
    Unhealthy {
        gpu: String,
        concerns: Vec<HealthConcern>,
    },
    UseUnknown {
        gpu: String,
    },
    UnexplainedMemory {
        gpu: String,
        mib: u64,
    },
    DisplayAdapter {
        gpu: String,
    },
    /// The scheduler has granted it to this job, and it is not idle.
    Intruder {
        gpu: String,
        obstacle: Obstacle,
    },
    /// Under `gpus_per_rank`, another rank has this one's GPUs too.
    RanksShare(usize),
    /// It is in scope, and was passed over.
    Broken {
        gpu: String,
        cause: String,
    },
    MixedModels(Vec<Gpu>),
    UnmaskedVendor(Vendor),
    NoLibcuda,
    /// The path of a file in the claim folder.
    GarbledClaim(String),

    // A launch that goes on without a GPU.
    NoneGranted(Device),
    MaskEmptied(EmptiedMask, Device),
    InDoubt(Doubt, Device),
    NoneFound(Device),
    OnlyDisplayAdapters(Device),
    CannotProbe(Platform, Device),
    DryRunWithoutDriver,
}

pub(super) fn for_choice(
    chosen: &[GpuPosition],
    plan: &Plan,
    occupancy: &Occupancy,
    verdicts: &Verdicts,
) -> Vec<Warning> {
    let Plan {
        launch,
        inventory,
        scope,
        ..
    } = plan;
    let gpus = inventory.at(chosen);
    let of_masks = scope.warnings_for(&gpus, &launch.env);
    let mut warnings: Vec<Warning> = of_masks.into_iter().map(Warning::Mask).collect();
    let mut shares_with_a_rank = false;
    for (position, found) in chosen.iter().zip(&gpus) {
        let gpu = found.label();
        let concerns = found.health_concerns();
        if !concerns.is_empty() {
            warnings.push(Warning::Unhealthy {
                gpu: gpu.clone(),
                concerns,
            });
        }
        if found.processes.is_none() && occupancy.wants_idle_gpu() {
            warnings.push(Warning::UseUnknown { gpu: gpu.clone() });
        }
        if let Verdict::Free(free) = verdicts[position]
            && let Some(mib) = free.unexplained_mib
        {
            warnings.push(Warning::UnexplainedMemory {
                gpu: gpu.clone(),
                mib,
            });
        }
        let identity = inventory.identity(*position);
        if let Some(obstacle) = occupancy.intruder(*position, inventory) {
            warnings.push(Warning::Intruder {
                gpu: gpu.clone(),
                obstacle,
            });
        }
        // The rank alone cannot tell, since a scheduler may give each task a scope of its own.
        shares_with_a_rank |= occupancy.is_held_by_a_sibling(&identity);
        if found.is_display_adapter() && launch.request().device.is_none() {
            warnings.push(Warning::DisplayAdapter { gpu });
        }
    }
    if shares_with_a_rank {
        warnings.extend(launch.request().gpus_per_rank.map(Warning::RanksShare));
    }
    if !is_one_model(&gpus) {
        warnings.push(Warning::MixedModels(gpus.into_iter().cloned().collect()));
    }
    for gpu in inventory.at(&scope.gpus) {
        let was_a_candidate = launch.request().device.is_none();
        if was_a_candidate && gpu.fault_kind.is_some_and(FaultKind::is_driver_failure) {
            warnings.push(Warning::Broken {
                gpu: gpu.label_on_host(),
                cause: or_unknown(gpu.fault.as_ref()),
            });
        }
    }
    if launch.request().visible_as() == VisibleAs::Keep {
        warnings.extend(
            inventory
                .vendors_besides(scope.vendor)
                .map(Warning::UnmaskedVendor),
        );
    }
    // `check_cuda` finds out for certain, with the command's own library path.
    let lacks_libcuda = inventory
        .driver(scope.vendor)
        .is_some_and(|driver| driver.lacks_libcuda);
    if lacks_libcuda && launch.request().check_cuda != Some(true) {
        warnings.push(Warning::NoLibcuda);
    }
    warnings
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Mask(warning) => warning.fmt(f),
            Self::Unhealthy { gpu, concerns } => {
                write!(f, "GPU {gpu} has {}", join(concerns, " and "))
            }
            Self::UseUnknown { gpu } => write!(
                f,
                "whether GPU {gpu} is in use is unknown: its processes cannot be listed"
            ),
            Self::UnexplainedMemory { gpu, mib } => write!(
                f,
                "GPU {gpu} has {mib} MiB in use by no process visible from here; it was taken as free"
            ),
            Self::DisplayAdapter { gpu } => {
                write!(f, "GPU {gpu} is a display adapter, and will be slow")
            }
            Self::Intruder { gpu, obstacle } => write!(
                f,
                "GPU {gpu} was granted to this job, but is not idle: {}",
                obstacle.describe(None, Audience::Report { user: "" })
            ),
            Self::RanksShare(each) => write!(
                f,
                "this rank shares its GPUs with another: too few qualify for each to have {each} (gpus_per_rank)"
            ),
            Self::Broken { gpu, cause } => write!(f, "GPU {gpu} was passed over: {cause}"),
            Self::MixedModels(gpus) => {
                let each = gpus.iter().map(describe_model);
                write!(f, "the GPUs are of different models: {}", join(each, ", "))
            }
            Self::UnmaskedVendor(vendor) => write!(
                f,
                "visible_as = keep leaves this host's {vendor} GPUs unmasked and unverified"
            ),
            Self::NoLibcuda => f.write_str(
                "NVML cannot find libcuda.so.1, so CUDA may not start; --check-cuda would tell",
            ),
            Self::GarbledClaim(path) => {
                write!(
                    f,
                    "{path} is in use but cannot be understood, so it was ignored"
                )
            }
            Self::NoneGranted(device) => write!(f, "no GPU was granted; falling back to {device}"),
            Self::MaskEmptied(mask, device) => write!(f, "{mask}; falling back to {device}"),
            Self::InDoubt(doubt, device) => {
                write!(f, "{doubt}; falling back to {device}\n{}", doubt.ways_in())
            }
            Self::NoneFound(device) => write!(f, "no GPU was found; falling back to {device}"),
            Self::OnlyDisplayAdapters(device) => {
                write!(
                    f,
                    "this host has only a display adapter; falling back to {device}"
                )
            }
            Self::CannotProbe(platform, device) => {
                write!(
                    f,
                    "{}; falling back to {device}",
                    describe_unprobed(*platform)
                )
            }
            Self::DryRunWithoutDriver => {
                f.write_str("there is no GPU driver here: the profile was checked, but no GPU")
            }
        }
    }
}

fn describe_model(gpu: &Gpu) -> String {
    let model = format!("{} is {}", gpu.label(), or_unknown(gpu.name.as_ref()));
    match gpu.total_memory_mib {
        Some(mib) => format!("{model} ({mib} MiB)"),
        None => model,
    }
}

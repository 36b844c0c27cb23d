//! Masks: the variables that list visible GPUs.
//!
//! Each is a list of entries, and each entry names one GPU. What an entry may be, and how several masks combine,
//! differs between vendors' runtimes, so each vendor has a `Dialect`.

mod cuda;
mod rocm;

use std::collections::BTreeMap;
use std::fmt;

use crate::gpu::masks::{CUDA, HIP, ROCR};
use crate::gpu::{Gpu, GpuPosition, Inventory, Vendor};
use crate::os::{Changes, Environment};
use crate::policy::VisibleAs;
use crate::text::{clip, counted, printable};

pub(super) fn dialect_of(vendor: Vendor) -> &'static dyn Dialect {
    match vendor {
        Vendor::Nvidia => &cuda::Cuda,
        Vendor::Amd => &rocm::Rocm,
    }
}

/// Whether a mask can point the command at exactly this GPU, in the way asked for.
pub fn check_nameable(
    gpu: &Gpu,
    visible_as: VisibleAs,
    env: &Environment,
    inventory: &Inventory,
    in_job: bool,
) -> Result<(), Unnameable> {
    let around = Surroundings {
        env,
        inventory,
        in_job,
        numbers_instances: false,
    };
    dialect_of(gpu.vendor).check_nameable(gpu, visible_as, around)
}

/// Whether recorded masks lead to the recorded GPUs.
pub fn exposes(masks: &Masks, gpus: &[Gpu]) -> bool {
    gpus.first()
        .is_none_or(|first| dialect_of(first.vendor).exposes(masks, gpus))
}

/// The inherited mask that recorded GPUs are provably outside of, given the masks that were `set`.
pub fn escaped(
    inherited: &BTreeMap<String, String>,
    set: &Masks,
    gpus: &[Gpu],
) -> Option<&'static str> {
    dialect_of(gpus.first()?.vendor).escaped(inherited, set, gpus)
}

/// Mask variables by name, `None` where unset.
pub type Masks = BTreeMap<String, Option<String>>;

/// All that bears on what a mask means.
#[derive(Clone, Copy)]
pub struct Surroundings<'a> {
    pub env: &'a Environment,
    pub inventory: &'a Inventory,
    /// The masks were written by a scheduler.
    pub in_job: bool,
    /// The scheduler gave each MIG instance a number, where CUDA numbers only cards.
    pub numbers_instances: bool,
}

pub trait Dialect {
    /// The masks that limit a launch, in the order that they apply.
    fn in_effect(&self, around: Surroundings) -> Vec<Mask>;

    /// The GPUs that those masks leave.
    fn read(
        &self,
        masks: &[Mask],
        around: Surroundings,
    ) -> Result<(Vec<GpuPosition>, Vec<MaskWarning>), MaskError>;

    /// The mask that the runtime may read as other GPUs than `read` did, for all that can be told here.
    fn ambiguous_mask(&self, _masks: &[Mask], _around: Surroundings) -> Option<Mask> {
        None
    }

    /// A variable that the user may take for a mask though the runtime does not, if the choice
    /// lies outside it.
    fn ignored_mask(&self, _chosen: &[&Gpu], _env: &Environment) -> Option<MaskWarning> {
        None
    }

    /// Whether a mask can point the command at exactly this GPU, in the way asked for.
    fn check_nameable(
        &self,
        gpu: &Gpu,
        visible_as: VisibleAs,
        around: Surroundings,
    ) -> Result<(), Unnameable>;

    fn write(
        &self,
        gpus: &[&Gpu],
        visible_as: VisibleAs,
        inventory: &Inventory,
        changes: &mut Changes,
    );

    /// Whether a command with these masks sees these GPUs, in this order, and no others.
    fn exposes(&self, masks: &Masks, gpus: &[Gpu]) -> bool;

    /// The inherited mask that `gpus` are provably outside of, given the masks that were then `set`.
    fn escaped(
        &self,
        inherited: &BTreeMap<String, String>,
        set: &Masks,
        gpus: &[Gpu],
    ) -> Option<&'static str>;
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum MaskWarning {
    #[error(
        "MPS seems to be in use, and its daemon may number GPUs differently; {0} was read as \
         nvidia-smi numbers them"
    )]
    MpsNumbering(Mask),
    #[error(
        "the choice lies outside {0}, which only OpenCL obeys; to limit gpurun, set {ROCR} or {HIP}"
    )]
    OutsideOpenClMask(Mask),
}

/// Why no mask can point the command at a GPU.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Unnameable {
    #[error("has no UUID of its own to be named by")]
    NoUuid,
    #[error("integers could mislead the command here: {0}")]
    IntegersMislead(Hazard),
}

/// Why the runtime's numbers might not be the driver's.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Hazard {
    #[error("the hardware is simulated")]
    Simulated,
    #[error("a card is in MIG mode")]
    Mig,
    #[error("a card may be in MIG mode")]
    MigUnknown,
    #[error("a GPU is lost or broken")]
    BrokenGpu,
    #[error("a GPU is in prohibited mode")]
    Prohibited,
    #[error("MPS seems to be in use")]
    Mps,
    #[error("the driver counts GPUs that it denies access to")]
    DeniedGpus,
    #[error("the driver's order is not known to be PCI order")]
    NotPciOrder,
    #[error("a KFD node cannot be read")]
    UnreadableNode,
    #[error("HIP would apply {CUDA} as a second mask")]
    SecondMask,
}

/// An error if there is a hazard.
fn without_hazard(hazard: Option<Hazard>) -> Result<(), Unnameable> {
    hazard.map_or(Ok(()), |hazard| Err(Unnameable::IntegersMislead(hazard)))
}

/// A mask variable that is set.
#[derive(Clone, Debug, PartialEq)]
pub struct Mask {
    pub variable: &'static str,
    pub value: String,
}

impl Mask {
    fn read(env: &Environment, variable: &'static str) -> Option<Self> {
        Some(Self {
            variable,
            value: env.get(variable)?.into(),
        })
    }

    /// Resolves each entry to a GPU, none twice. `resolve` says what is wrong with a bad entry.
    fn resolve(
        &self,
        resolve: impl Fn(&str) -> Result<GpuPosition, String>,
    ) -> Result<Vec<GpuPosition>, MaskError> {
        let mut gpus = Vec::new();
        for entry in entries(&self.value) {
            match resolve(entry) {
                Ok(gpu) if !gpus.contains(&gpu) => gpus.push(gpu),
                Ok(_) => return Err(self.malformed(format!("{entry:?} names a GPU a second time"))),
                Err(cause) => return Err(self.malformed(format!("{entry:?} {cause}"))),
            }
        }
        Ok(gpus)
    }

    fn malformed(&self, cause: String) -> MaskError {
        MaskError {
            mask: self.clone(),
            cause,
            advice: "the runtime would ignore part of it, or find no GPU; list each GPU once, as in 0,2, or unset it",
        }
    }
}

impl fmt::Display for Mask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}={}",
            self.variable,
            printable(&clip(&self.value, 100))
        )
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error(
    "{}=\"{}\" is malformed: {}\n{advice}",
    .mask.variable,
    printable(&clip(&.mask.value, 200)),
    printable(&clip(.cause, 400))
)]
pub struct MaskError {
    mask: Mask,
    pub(super) cause: String,
    advice: &'static str,
}

pub fn means_none(mask: &str) -> bool {
    matches!(mask, "" | "-1" | "NoDevFiles")
}

/// A mask's entries. Shell loops often leave one trailing comma, which every runtime ignores.
fn entries(mask: &str) -> impl Iterator<Item = &str> {
    mask.strip_suffix(',').unwrap_or(mask).split(',')
}

/// The GPU that an integer entry means. `counted_by` and `renumbered` only word the error.
fn nth(
    gpus: &[GpuPosition],
    index: u32,
    counted_by: &str,
    renumbered: bool,
) -> Result<GpuPosition, String> {
    gpus.get(index as usize).copied().ok_or_else(|| {
        let why = if renumbered || gpus.len() == 1 {
            " (a container or cgroup renumbers its GPUs from 0)"
        } else {
            ""
        };
        let count = counted(gpus.len(), "GPU");
        format!("is out of range: {counted_by} {count}, numbered from 0{why}")
    })
}

/// The one GPU that a UUID prefix means.
pub fn only_match(matches: &[GpuPosition]) -> Result<GpuPosition, String> {
    match matches {
        [gpu] => Ok(*gpu),
        [] => Err("matches no GPU here".into()),
        _ => Err("is ambiguous: it matches several GPUs".into()),
    }
}

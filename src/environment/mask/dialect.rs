//! What each vendor's dialect provides, and what it can say.

use std::collections::BTreeMap;

use super::grammar::{Mask, MaskError};
use crate::environment::{Changes, Environment};
use crate::gpu::masks::{CUDA, CUDA_ORDER, HIP, ROCR};
use crate::gpu::{Gpu, GpuPosition, Inventory};
use crate::policy::VisibleAs;

/// Mask variables by name, `None` where unset.
pub type Masks = BTreeMap<String, Option<String>>;

/// All that bears on what a mask means.
#[derive(Clone, Copy)]
pub struct Surroundings<'a> {
    pub env: &'a Environment,
    pub inventory: &'a Inventory,
    /// The masks were written by a scheduler.
    pub in_job: bool,
    /// It gave each MIG instance a number, where CUDA numbers only cards.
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
        "{0} is ambiguous on a host with unlike GPUs, since {CUDA_ORDER} is not PCI_BUS_ID; \
         it was read in PCI order, as nvidia-smi and Slurm number them"
    )]
    AmbiguousOrder(Mask),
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
pub fn without_hazard(hazard: Option<Hazard>) -> Result<(), Unnameable> {
    hazard.map_or(Ok(()), |hazard| Err(Unnameable::IntegersMislead(hazard)))
}

//! Who makes GPUs, and the variables that each maker's runtime reads.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::Serialize;
use serde_with::DeserializeFromStr;
use strum::{IntoStaticStr, VariantArray};

use crate::text::{Invalid, join};

// For a new variant the compiler asks for a folder in `probe/`, a `Dialect` in `environment/mask/`, its
// variables here, its display adapters in `gpu/model.rs`, and the masks that `audit/verify/` counts.
// It does not ask for these, which assume NVIDIA or AMD:
// - `Device::Cuda`, the forms of an architecture and of a UUID, and `Driver`'s version fields
// - the trust of `GpuIdentity` and `verify/consistency.rs` in NVIDIA's UUIDs alone
// - the vendor of a six-field report, in `report/read.rs`
// - who owns CUDA_VISIBLE_DEVICES on a mixed host, and `--check-cuda`
// - the machines of `--simulate` and `tests/rig`

/// In order of preference: a launch that names no vendor takes the first that the host has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
// Read as leniently as in a profile, since people edit snapshots by hand.
#[derive(Serialize, DeserializeFromStr, JsonSchema, IntoStaticStr, VariantArray)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Vendor {
    #[default]
    Nvidia,
    Amd,
}

impl Vendor {
    pub fn all() -> impl Iterator<Item = Self> {
        Self::VARIANTS.iter().copied()
    }

    /// The spelling in profiles and reports.
    pub fn key(self) -> &'static str {
        self.into()
    }

    /// The variables that list which of this vendor's GPUs are visible.
    pub fn masks(self) -> &'static [&'static str] {
        match self {
            Self::Nvidia => &[masks::CUDA],
            Self::Amd => &[masks::ROCR, masks::HIP],
        }
    }

    /// The variables that change what a mask means, or that only some programs obey.
    fn mask_modifiers(self) -> &'static [&'static str] {
        match self {
            Self::Nvidia => &[masks::CUDA_ORDER],
            Self::Amd => &[masks::ORDINAL],
        }
    }

    /// The vendor's own command, which tells whether its driver works.
    pub fn tool(self) -> &'static str {
        match self {
            Self::Nvidia => "nvidia-smi",
            Self::Amd => "rocminfo",
        }
    }
}

/// The variables that decide which GPUs a command sees. Only gpurun may set them.
pub mod masks {
    use super::Vendor;

    pub const CUDA: &str = "CUDA_VISIBLE_DEVICES";
    pub const CUDA_ORDER: &str = "CUDA_DEVICE_ORDER";
    pub const ROCR: &str = "ROCR_VISIBLE_DEVICES";
    pub const HIP: &str = "HIP_VISIBLE_DEVICES";
    pub const ORDINAL: &str = "GPU_DEVICE_ORDINAL";

    /// Applied by a container runtime before gpurun starts: recorded, never applied again.
    pub const CONTAINER: &str = "NVIDIA_VISIBLE_DEVICES";

    /// Those of every vendor.
    pub fn all() -> impl Iterator<Item = &'static str> {
        Vendor::all()
            .flat_map(|vendor| vendor.masks().iter().chain(vendor.mask_modifiers()))
            .copied()
    }
}

impl fmt::Display for Vendor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.key().to_uppercase())
    }
}

impl FromStr for Vendor {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let found = Self::all().find(|vendor| text.trim().eq_ignore_ascii_case(vendor.key()));
        found.ok_or_else(|| {
            let keys = Self::all().map(|vendor| format!("{:?}", vendor.key()));
            let choices = join(keys, " or ");
            Invalid(format!("{text:?} is not a vendor; write {choices}"))
        })
    }
}

//! The vocabulary that every other module speaks.

mod cpus;
mod device;
mod health;
mod id;
mod inventory;
mod model;
mod occupants;
mod process;
mod size;
mod vendor;
mod version;

pub use cpus::CpuList;
pub use device::{ComputeMode, Gpu, HostMemory, IndexSource, MigInstance, PassedOver, grouped};
pub use health::{FaultKind, HealthConcern};
pub use id::{DeviceId, PciAddress, is_whole_uuid};
pub use inventory::{
    Driver, DriverFault, GpuIdentity, GpuPosition, Inventory, Platform, Source, renumbered,
};
pub use model::{PlainName, are_unlike_cards, is_one_model, is_same_name};
pub use occupants::{
    HiddenSign, HiddenUse, Occupant, Occupants, Owner, SMALLEST_JOB_MIB, Viewpoint,
};
pub use process::{Particulars, Pids, Process, command_line, short_command_line};
pub use size::Size;
pub use vendor::{Vendor, masks};
pub use version::{Architecture, Version, VersionRange};

//! The vocabulary that every other module speaks.

mod cpus;
mod device;
mod id;
mod inventory;
mod size;
mod version;

pub use cpus::CpuList;
pub use device::{ComputeMode, Gpu, IndexSource, MigInstance, Process, Vendor};
pub use id::{DeviceId, PciAddress, is_whole_uuid};
pub use inventory::{Driver, Fault, Inventory};
pub use size::Size;
pub use version::{Architecture, Version, VersionRange};

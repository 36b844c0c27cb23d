//! Reading GPUs again and again while a job runs. A meter lives in a child process, since it can hang.

use serde::{Deserialize, Serialize};

use super::{amd, nvidia};
use crate::gpu::{Driver, Gpu, Vendor};

/// One vendor's way of doing so. A GPU that it cannot find again gives no values.
pub trait Meter {
    /// The GPU with its processes and memory as they are now.
    fn usage(&mut self, gpu: &Gpu) -> Option<Gpu>;

    /// The figures of the GPU's whole card.
    fn counters(&mut self, gpu: &Gpu) -> Counters;
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Counters {
    pub utilization: Option<u32>,
    /// Since the driver loaded.
    pub energy_millijoules: Option<u64>,
    /// Read only where the energy is not counted.
    pub power_milliwatts: Option<u64>,
    /// Since the driver loaded, for each cause of throttling.
    pub throttled_nanoseconds: Vec<Option<u64>>,
    /// Those raised since the last reading.
    pub xids: Option<Vec<u64>>,
    /// Whether the card has gone, or answers only with errors.
    pub lost: Option<bool>,
}

/// `None` if the driver no longer starts.
pub fn open(driver: &Driver) -> Option<Box<dyn Meter>> {
    Some(match driver.vendor {
        Vendor::Nvidia => Box::new(nvidia::NvmlMeter::open(driver)?),
        Vendor::Amd => Box::new(amd::KfdMeter::open()?),
    })
}

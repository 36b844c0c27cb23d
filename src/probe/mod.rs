//! Asking the machine, or a snapshot of one, what GPUs it has.
//!
//! Drivers hang, crash and leave things behind, so each is asked in a child process with a deadline. One that
//! fails is a `Fault` in the inventory: whether that matters depends on the vendor of the launch.

mod amd;
mod bus;
mod child;
mod machines;
mod nvidia;
mod parallel;
pub mod snapshot;

#[cfg(any(test, fuzzing))]
pub use amd::Properties;

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::environment::Environment;
use crate::gpu::{Driver, Fault, Gpu, Inventory, Vendor};
use bus::Bus;
use child::Child;

pub enum Source {
    Machine { timeout: Duration },
    Snapshot(Inventory),
}

/// How much to ask. On a real machine the driver's answers are most of what a launch costs.
#[derive(Clone, Copy)]
pub struct Question {
    pub vendor: Option<Vendor>,
    pub links: bool,
    /// Every value of every vendor's GPUs, for a listing.
    pub everything: bool,
}

impl Question {
    pub const EVERYTHING: Self = Self {
        vendor: None,
        links: true,
        everything: true,
    };
}

/// One vendor's answer. `None` where the machine has no trace of it.
#[derive(Default, Serialize, Deserialize)]
struct Answer {
    driver: Option<Driver>,
    gpus: Vec<Gpu>,
    /// Cards that the driver counts, and denies access to.
    denied: usize,
}

impl Answer {
    fn failed(vendor: Vendor, fault: Fault) -> Self {
        Self {
            driver: Some(Driver {
                vendor,
                fault: Some(fault),
                ..Driver::default()
            }),
            ..Self::default()
        }
    }
}

/// A probe whose driver may still be open, to be asked for what only the report needs.
pub struct Probe {
    pub inventory: Inventory,
    nvml: Option<Child>,
}

impl Probe {
    /// `meanwhile` is called once the driver is at work, and then every second that it takes.
    pub fn start(
        source: &Source,
        question: Question,
        env: &Environment,
        meanwhile: &dyn Fn(),
    ) -> Self {
        let timeout = match source {
            Source::Snapshot(inventory) => {
                return Self {
                    inventory: inventory.clone(),
                    nvml: None,
                };
            }
            Source::Machine { timeout } => *timeout,
        };
        // A server has hundreds of PCI devices. Unless the launch is for AMD, reading them overlaps with NVML's start.
        let early =
            (question.vendor != Some(Vendor::Amd)).then(|| nvidia::spawn(question, timeout));
        let bus = Bus::read();
        let has_amd = bus.has(Vendor::Amd) || amd::has_gpu_nodes();
        // A launch for AMD needs to know only whether NVIDIA is here too, which some sandboxes keep off the bus.
        let nvml = early.or_else(|| {
            let patience = if has_amd {
                timeout.min(Duration::from_secs(2))
            } else {
                timeout
            };
            (!bus.has(Vendor::Nvidia)).then(|| nvidia::spawn(question, patience))
        });
        meanwhile();
        let (answer, nvml) = nvml
            .map(|child| nvidia::receive(child, meanwhile))
            .unwrap_or_default();
        let mut probe = Self {
            inventory: Inventory::default(),
            nvml,
        };
        probe.add(nvidia::place_on_host(answer, &bus, env));

        if has_amd {
            let present = Driver {
                vendor: Vendor::Amd,
                has_hardware: true,
                ..Driver::default()
            };
            let needed = question
                .vendor
                .map_or(!probe.inventory.has_hardware(Vendor::Nvidia), |v| {
                    v == Vendor::Amd
                });
            if needed || question.everything {
                probe.add(amd::ask(env, timeout, meanwhile));
            } else {
                probe.inventory.drivers.push(present);
            }
        }
        probe
    }

    fn add(&mut self, answer: Answer) {
        self.inventory.drivers.extend(answer.driver);
        self.inventory.gpus.extend(answer.gpus);
    }

    /// Fills in the details of the `chosen` GPUs, and sees the child process out.
    pub fn finish(mut self, chosen: &[usize], keep_alive: &dyn Fn()) -> Result<Inventory, Fault> {
        if let Some(child) = self.nvml.take() {
            nvidia::finish(child, &mut self.inventory.gpus, chosen, keep_alive)?;
        }
        Ok(self.inventory)
    }
}

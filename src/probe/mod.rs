//! Asking the machine, or a snapshot of one, what GPUs it has.
//!
//! A driver that fails is not an error here, but a fault in the inventory: whether it matters
//! depends on the vendor of the launch.

mod amd;
mod backend;
mod bus;
pub mod device_files;
mod driver_process;
#[cfg(target_os = "linux")]
pub mod meter;
mod nvidia;
mod platform;
pub mod snapshot;

#[cfg(any(test, fuzzing))]
pub use amd::Properties;
pub use backend::{Patience, Stage};
pub use nvidia::cuda;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::gpu::{Driver, DriverFault, GpuPosition, Inventory, Source, Vendor};
use crate::os::Environment;
use backend::{Backend, Host};

/// How long a driver gets when the launch only wants to know whether it has any GPU.
const TIMEOUT_FOR_OTHER_VENDORS: Duration = Duration::from_secs(2);

fn backend_of(vendor: Vendor) -> Box<dyn Backend> {
    match vendor {
        Vendor::Nvidia => Box::new(nvidia::Nvml::default()),
        Vendor::Amd => Box::new(amd::Kfd::default()),
    }
}

/// Whose GPUs a probe is for.
#[derive(Clone, Copy)]
pub enum Vendors {
    /// Those of a launch: the vendor that its profile names, else the first that the host has.
    One(Option<Vendor>),
    All,
}

/// An inventory whose drivers are still open, so that they can be asked for more.
pub struct Probe {
    inventory: Inventory,
    backends: BTreeMap<Vendor, Box<dyn Backend>>,
    asked: BTreeSet<(GpuPosition, Stage)>,
}

impl Probe {
    /// Finds the GPUs and their identities.
    pub fn open(source: &Source, vendors: Vendors, env: &Environment, patience: &Patience) -> Self {
        if let Some(snapshot) = &source.snapshot {
            return Self::closed(snapshot.clone());
        }
        let host = Host::new(env);
        let mut probe = Self::closed(Inventory::default());
        for vendor in Vendor::all() {
            let is_wanted = match vendors {
                Vendors::All => true,
                Vendors::One(Some(wanted)) => vendor == wanted,
                Vendors::One(None) => probe.inventory.vendors_besides(vendor).next().is_none(),
            };
            if is_wanted {
                probe.identify(vendor, &host, patience);
            } else if backend_of(vendor).is_on_host(&host) {
                probe.inventory.drivers.push(unasked_driver(vendor));
            } else {
                // Some sandboxes keep GPUs off the bus, and the command must not see those either.
                let brief = Patience::new(patience.timeout.min(TIMEOUT_FOR_OTHER_VENDORS));
                probe.identify(vendor, &host, &brief);
                probe.backends.remove(&vendor);
            }
        }
        probe.inventory.platform = platform::detect();
        probe
    }

    /// Tells only which vendors the host shows a trace of. It loads no driver and wakes no card.
    pub fn without_drivers(env: &Environment) -> Self {
        let host = Host::new(env);
        let vendors = Vendor::all().filter(|&vendor| backend_of(vendor).is_on_host(&host));
        Self::closed(Inventory {
            drivers: vendors.map(unasked_driver).collect(),
            ..Inventory::default()
        })
    }

    /// Every value of every vendor's GPUs, for a listing.
    pub fn everything(source: &Source, env: &Environment) -> Result<Inventory, DriverFault> {
        let mut probe = Self::open(source, Vendors::All, env, &Patience::new(source.timeout));
        let all: Vec<GpuPosition> = probe
            .inventory
            .iter()
            .map(|(position, _)| position)
            .collect();
        use Stage::*;
        probe.ask(&[Memory, Modes, Health, Links, Clocks, Load], &all);
        probe.close()?;
        Ok(probe.inventory)
    }

    pub fn inventory(&self) -> &Inventory {
        &self.inventory
    }

    /// Puts to these GPUs the stages that they have not had, and says whether there were any. It may
    /// find a fault in one of them, or in the driver.
    pub fn ask(&mut self, stages: &[Stage], positions: &[GpuPosition]) -> bool {
        let mut has_asked = false;
        for (&vendor, backend) in &mut self.backends {
            let mut asked = Vec::new();
            let mut questions = Vec::new();
            for (position, gpu) in self.inventory.of(vendor) {
                if !positions.contains(&position) || gpu.fault.is_some() {
                    continue;
                }
                let mut new = stages.to_vec();
                new.retain(|&stage| self.asked.insert((position, stage)));
                if !new.is_empty() {
                    asked.push(position);
                    questions.push((gpu.clone(), new));
                }
            }
            let mut drivers = self.inventory.drivers.iter_mut();
            let working = drivers.find(|driver| driver.vendor == vendor && driver.fault.is_none());
            if let Some(driver) = working.filter(|_| !questions.is_empty()) {
                backend.ask(driver, &mut questions);
                has_asked = true;
            }
            for (position, (gpu, _)) in asked.into_iter().zip(questions) {
                self.inventory[position] = gpu;
            }
        }
        has_asked
    }

    /// Lets a stage be asked again, since its answers may have changed.
    pub fn forget(&mut self, stage: Stage) {
        self.asked.retain(|&(_, asked)| asked != stage);
    }

    /// Whether a card was called hung before it had had the whole timeout.
    pub fn gave_up_early(&self) -> bool {
        self.backends
            .values()
            .any(|backend| backend.gave_up_early())
    }

    /// Nothing more will be asked. The drivers can let go of the GPUs while the launch goes on.
    pub fn dismiss(&self) {
        for backend in self.backends.values() {
            backend.dismiss();
        }
    }

    /// Waits until the drivers have let go of the GPUs.
    pub fn close(&mut self) -> Result<(), DriverFault> {
        let mut backends = std::mem::take(&mut self.backends).into_values();
        backends.try_for_each(|mut backend| backend.close())
    }

    /// One that has nothing more to ask.
    pub fn closed(inventory: Inventory) -> Self {
        Self {
            inventory,
            backends: BTreeMap::new(),
            asked: BTreeSet::new(),
        }
    }

    fn identify(&mut self, vendor: Vendor, host: &Host, patience: &Patience) {
        let mut backend = backend_of(vendor);
        let Some(mut findings) = backend.identify(host, patience) else {
            return;
        };
        if !findings.gpus.is_empty() {
            self.backends.insert(vendor, backend);
        }
        findings.driver.pids = platform::pids_of(&findings.driver);
        self.inventory.drivers.push(findings.driver);
        self.inventory.gpus.extend(findings.gpus);
    }
}

/// The driver of a vendor whose GPUs are on the host, but are not the launch's.
fn unasked_driver(vendor: Vendor) -> Driver {
    Driver {
        vendor,
        has_hardware: true,
        ..Driver::default()
    }
}

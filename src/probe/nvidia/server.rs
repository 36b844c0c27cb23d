//! The child process that has NVML open, and answers gpurun's queries about cards.
//!
//! Each card is a task of its own and replies for itself, so that one which hangs holds up no
//! other. The parent does all the timing.

use std::sync::OnceLock;

use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};
use serde::{Deserialize, Serialize};

use super::threads::{Task, start_all};
use super::{confirm, identify, inspect, library, raw};
use crate::gpu::{Driver, DriverFault, Gpu, Vendor};
use crate::os::child::Parent;
use crate::probe::Stage;

/// The server's first message. After `Started` come a `Driver`, and then a reply for each card.
#[derive(Serialize, Deserialize)]
pub enum Greeting {
    NoLibrary,
    Failed(DriverFault),
    Started { cards: u32 },
}

#[derive(Serialize, Deserialize)]
pub struct Query {
    pub stage: Stage,
    /// In the driver's order, so that the MIG instances of a card are together.
    pub gpus: Vec<Gpu>,
}

#[derive(Serialize, Deserialize)]
pub struct CardReply {
    /// The card's driver index.
    pub card: u32,
    /// The card, or its MIG instances. Empty if a cgroup denies it.
    pub gpus: Vec<Gpu>,
}

struct Server {
    parent: &'static Parent,
    nvml: &'static Nvml,
    /// Set once the parent has been sent it. Replies wait for that, to keep the order of messages.
    driver: OnceLock<Driver>,
    /// Each card's handle, from when it was identified.
    devices: Vec<OnceLock<Device<'static>>>,
}

/// Serves until the parent closes its end. It leaves the `skipped` cards alone.
pub fn serve(parent: &'static Parent, skipped: &[u32]) {
    let (nvml, cards) = match library::load() {
        Ok(loaded) => loaded,
        Err(error) => {
            let fault = library::explain(&error);
            return parent.send(&fault.map_or(Greeting::NoLibrary, Greeting::Failed));
        }
    };
    parent.send(&Greeting::Started { cards });
    // Never freed: a thread may be stuck in the driver, and the process ends soon.
    let server: &'static Server = Box::leak(Box::new(Server {
        parent,
        nvml,
        driver: OnceLock::new(),
        devices: (0..cards).map(|_| OnceLock::new()).collect(),
    }));

    let greeting: Task = Box::new(move || {
        let driver = describe_driver(nvml, cards);
        parent.send(&driver);
        let _ = server.driver.set(driver);
    });
    let asked = (0..cards).filter(|card| !skipped.contains(card));
    let identities = asked.map(|card| -> Task { Box::new(move || server.identify(card)) });
    start_all([greeting].into_iter().chain(identities));

    while let Some(query) = parent.receive::<Query>() {
        let query: &'static Query = Box::leak(Box::new(query));
        let cards = query.gpus.chunk_by(|a, b| a.driver_index == b.driver_index);
        start_all(cards.map(|gpus| -> Task { Box::new(move || server.answer(query, gpus)) }));
    }
}

fn describe_driver(nvml: &Nvml, cards: u32) -> Driver {
    let cuda = nvml.sys_cuda_driver_version();
    Driver {
        vendor: Vendor::Nvidia,
        has_hardware: cards > 0,
        version: nvml.sys_driver_version().ok(),
        nvml_version: nvml.sys_nvml_version().ok(),
        // NVML gets this version by loading libcuda.so.1.
        lacks_libcuda: matches!(cuda, Err(NvmlError::NotFound | NvmlError::LibraryNotFound)),
        cuda_version: cuda
            .ok()
            .map(|number| format!("{}.{}", number / 1000, number % 1000 / 10)),
        ..Driver::default()
    }
}

impl Server {
    fn identify(&self, card: u32) {
        let (device, gpus) = identify::card(self.nvml, card);
        if let Some(device) = device {
            let _ = self.devices[card as usize].set(device);
        }
        self.driver.wait();
        self.parent.send(&CardReply { card, gpus });
    }

    /// Answers the part of `query` that is about one card.
    fn answer(&self, query: &Query, gpus: &[Gpu]) {
        let card = gpus[0].driver_index;
        let mut gpus = gpus.to_vec();
        if let Some(device) = self.device(card) {
            let version = self.driver.wait().version.as_deref();
            match query.stage {
                Stage::Inspect => inspect::card(device, &mut gpus, version, false),
                Stage::InspectFully => inspect::card(device, &mut gpus, version, true),
                Stage::Link => self.link(device, &mut gpus[0], &query.gpus),
                Stage::Confirm => confirm::card(device, &mut gpus),
            }
        }
        self.parent.send(&CardReply { card, gpus });
    }

    fn device(&self, card: u32) -> Option<&Device<'static>> {
        self.devices.get(card as usize)?.get()
    }

    /// Finds which of the cards after `gpu` NVLink reaches. MIG turns NVLink off.
    fn link(&self, device: &Device, gpu: &mut Gpu, all: &[Gpu]) {
        for other in all {
            if other.driver_index > gpu.driver_index
                && ![gpu.mig, other.mig].contains(&Some(true))
                && let Some(peer) = self.device(other.driver_index)
                && let Some(is_linked) = raw::has_nvlink(device, peer)
            {
                let peers = gpu.nvlink_peers.get_or_insert_default();
                peers.extend(is_linked.then_some(other.driver_index));
            }
        }
    }
}

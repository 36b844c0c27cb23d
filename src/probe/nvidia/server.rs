//! The child process that has NVML open, and answers gpurun's queries about cards.
//!
//! Each card is asked in a task of its own and replies for itself, so that one which hangs holds up
//! no other. The parent does all the timing.

use std::sync::OnceLock;

use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};
use serde::{Deserialize, Serialize};

use super::questions::CardQuestions;
use super::{identify, library};
use crate::gpu::{Driver, Gpu, Vendor};
use crate::os::child::{self, Parent};
use crate::os::workers::Workers;
use crate::probe::backend::Stage;

/// The server's first message. After `Started` come a `Driver`, and then a reply for each card.
#[derive(Serialize, Deserialize)]
pub enum Greeting {
    /// The driver has no fault if its library is simply not installed.
    Failed(Box<Driver>),
    Started {
        cards: u32,
    },
}

/// What to ask of one card. The parent sends a list of these.
#[derive(Clone, Serialize, Deserialize)]
pub struct CardQuery {
    pub stages: Vec<Stage>,
    /// The card, or some of its MIG instances, with all that is known so far.
    pub gpus: Vec<Gpu>,
}

impl CardQuery {
    pub fn card(&self) -> u32 {
        self.gpus[0].driver_index
    }

    /// MIG turns NVLink off.
    fn asks_for_links(&self) -> bool {
        self.stages.contains(&Stage::Links) && self.gpus[0].mig != Some(true)
    }
}

#[derive(Serialize, Deserialize)]
pub struct CardReply {
    /// The card's driver index.
    pub card: u32,
    /// The card, or its MIG instances. Empty if a cgroup denies it.
    pub gpus: Vec<Gpu>,
    /// Its fault is only that it has yet to finish joining its fabric.
    pub is_joining_fabric: bool,
}

struct Server {
    parent: &'static Parent,
    nvml: &'static Nvml,
    /// Set once the parent has been sent it. Replies wait for that, to keep the order of messages.
    driver: OnceLock<Driver>,
    /// Each card's handle, from when it was identified.
    devices: Vec<OnceLock<Device<'static>>>,
    workers: Workers,
}

/// Serves until the parent closes its end. It leaves the `skipped` cards alone.
pub fn serve(parent: &'static Parent, skipped: &[u32]) {
    let (nvml, cards) = match library::load() {
        Ok(loaded) => loaded,
        Err(error) => {
            return parent.send(&Greeting::Failed(Box::new(Driver {
                vendor: Vendor::Nvidia,
                has_hardware: library::has_control_device(),
                fault: library::explain(&error),
                ..Driver::default()
            })));
        }
    };
    parent.send(&Greeting::Started { cards });
    // What the threads use is never freed: one may be stuck in the driver, and the process ends soon.
    let server: &'static Server = Box::leak(Box::new(Server {
        parent,
        nvml,
        driver: OnceLock::new(),
        devices: (0..cards).map(|_| OnceLock::new()).collect(),
        workers: Workers::default(),
    }));

    // This comes first, since the cards' replies wait for it.
    server.workers.add(move || {
        let driver = describe_driver(nvml, cards);
        parent.send(&driver);
        let _ = server.driver.set(driver);
    });
    for card in (0..cards).filter(|card| !skipped.contains(card)) {
        server.workers.add(move || server.identify(card));
    }
    server.workers.add(|| server.take_queries());
    server.workers.work()
}

fn describe_driver(nvml: &Nvml, cards: u32) -> Driver {
    let cuda = nvml.sys_cuda_driver_version();
    Driver {
        vendor: Vendor::Nvidia,
        has_hardware: cards > 0 || library::has_control_device(),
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
    /// This is a task like the others, so that the parent is heard whichever thread is stuck.
    fn take_queries(&'static self) {
        let Some(queries) = self.parent.receive::<Vec<CardQuery>>() else {
            child::end();
        };
        let queries: &'static [CardQuery] = queries.leak();
        for query in queries {
            self.workers.add(|| self.answer(query, queries));
        }
        self.workers.add(|| self.take_queries());
    }

    fn identify(&self, card: u32) {
        let (device, gpus) = identify::card(self.nvml, card);
        if let Some(device) = device {
            let _ = self.devices[card as usize].set(device);
        }
        self.driver.wait();
        self.parent.send(&CardReply {
            card,
            gpus,
            is_joining_fabric: false,
        });
    }

    /// `query` is one of `all`.
    fn answer(&self, query: &CardQuery, all: &[CardQuery]) {
        let mut reply = CardReply {
            card: query.card(),
            gpus: query.gpus.clone(),
            is_joining_fabric: false,
        };
        if let Some(device) = self.device(reply.card) {
            let peers = self.peers(query, all);
            let version = self.driver.wait().version.as_deref();
            let mut card = CardQuestions::new(device, &mut reply.gpus, version);
            for &stage in &query.stages {
                card.ask(stage, &peers);
            }
            reply.is_joining_fabric = card.finish();
        }
        self.parent.send(&reply);
    }

    fn device(&self, card: u32) -> Option<&Device<'static>> {
        self.devices.get(card as usize)?.get()
    }

    /// Each pair of cards is asked about once, from the first of the two.
    fn peers(&self, query: &CardQuery, all: &[CardQuery]) -> Vec<(u32, &Device<'static>)> {
        let later = all.iter().filter(|other| other.card() > query.card());
        let peers = later.filter(|other| query.asks_for_links() && other.asks_for_links());
        peers
            .filter_map(|other| Some((other.card(), self.device(other.card())?)))
            .collect()
    }
}

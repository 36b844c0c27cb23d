//! NVIDIA, through NVML. This file is gpurun's side of the exchange, and `server` the child's.

mod confirm;
pub mod cuda;
mod faults;
mod host;
mod identify;
mod inspect;
mod library;
#[cfg(target_os = "linux")]
mod meter;
mod missing;
mod raw;
mod server;
mod threads;

#[cfg(target_os = "linux")]
pub(super) use meter::NvmlMeter;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::backend::{Backend, Findings, Host, Patience, Stage};
use super::driver_process;
use crate::gpu::{Driver, DriverFault, FaultKind, Gpu, Vendor};
use crate::os::child::{Child, ChildError};
use server::{CardReply, Greeting, Query};

#[derive(Default)]
pub(super) struct Nvml {
    /// `None` before it has started, and after it has failed.
    server: Option<Child>,
    timeout: Duration,
    /// How long one card may stay silent.
    card_timeout: Duration,
    /// The cards that stayed silent for that long. A thread of the server may be stuck on each.
    hung_cards: Vec<u32>,
    /// How many of them hung since the last step in which any card answered.
    hung_in_a_row: usize,
}

impl Backend for Nvml {
    fn is_on_host(&self, host: &Host) -> bool {
        host::Listings::read(host).show_a_card()
    }

    fn identify(&mut self, host: &Host, patience: &Patience) -> Option<Findings> {
        self.timeout = patience.timeout;
        let server = driver_process::start(|parent| server::serve(parent, &patience.hung_cards));
        // Read while NVML starts.
        let listings = host::Listings::read(host);
        let (findings, denied) = match server.and_then(|server| self.greet(server, patience)) {
            Ok(answer) => answer,
            Err(error) => {
                let fault = driver_process::fault(Vendor::Nvidia, error);
                (Some(Findings::of_fault(Vendor::Nvidia, fault)), 0)
            }
        };
        host::place(findings, denied, listings, host.env, self.timeout)
    }

    fn ask(&mut self, stage: Stage, driver: &mut Driver, gpus: &mut [Gpu]) {
        if let Err(error) = self.ask_cards(stage, gpus) {
            driver.fault = Some(driver_process::fault(Vendor::Nvidia, error));
        }
        if stage == Stage::Link {
            mirror_links(gpus);
        }
        driver.mps |= gpus.iter().any(Gpu::runs_mps_server);
    }

    fn gave_up_early(&self) -> bool {
        !self.hung_cards.is_empty() && self.card_timeout < self.timeout
    }

    fn dismiss(&self) {
        if let Some(server) = &self.server {
            server.dismiss();
        }
    }

    fn close(&mut self) -> Result<(), DriverFault> {
        match self.server.take() {
            // A server with a stuck thread may never end, so that one is only killed.
            Some(server) if self.hung_cards.is_empty() => server
                .join(self.timeout)
                .map_err(|error| driver_process::fault(Vendor::Nvidia, error)),
            _ => Ok(()),
        }
    }
}

impl Nvml {
    /// The driver and its cards, and how many more cards it counts but denies access to.
    fn greet(
        &mut self,
        mut server: Child,
        patience: &Patience,
    ) -> Result<(Option<Findings>, usize), ChildError> {
        let count = match server.receive(self.timeout)? {
            Greeting::NoLibrary => return Ok((None, 0)),
            Greeting::Failed(fault) => {
                return Ok((Some(Findings::of_fault(Vendor::Nvidia, fault)), 0));
            }
            Greeting::Started { cards } => cards,
        };
        let started = Instant::now();
        let driver: Driver = server.receive(self.timeout)?;
        let asked: Vec<u32> = (0..count)
            .filter(|card| !patience.hung_cards.contains(card))
            .collect();

        // Until one card has answered, silence is the driver's and not a card's.
        let mut replies = BTreeMap::new();
        if !asked.is_empty() {
            let first: CardReply = server.receive(self.timeout)?;
            replies.insert(first.card, first.gpus);
        }
        self.card_timeout = patience.for_one_card(started.elapsed());
        self.collect(&mut server, &asked, &mut replies)?;
        self.server = Some(server);

        let denied = replies.values().filter(|gpus| gpus.is_empty()).count();
        self.hung_cards.extend(&patience.hung_cards);
        let mut gpus = Vec::new();
        for card in 0..count {
            gpus.extend(replies.remove(&card).unwrap_or_else(|| {
                let mut silent = identify::blank_card(card);
                self.mark_hung(&mut silent);
                vec![silent]
            }));
        }
        Ok((Some(Findings { driver, gpus }), denied))
    }

    fn ask_cards(&mut self, stage: Stage, gpus: &mut [Gpu]) -> Result<(), ChildError> {
        let Some(mut server) = self.server.take_if(|_| !gpus.is_empty()) else {
            return Ok(());
        };
        let mut asked: Vec<u32> = gpus.iter().map(|gpu| gpu.driver_index).collect();
        asked.dedup();
        server.send(&Query {
            stage,
            gpus: gpus.to_vec(),
        });
        let mut replies = BTreeMap::new();
        self.collect(&mut server, &asked, &mut replies)?;

        // Cards that hang one after the other mean that the driver has, and the rest would too.
        self.hung_in_a_row = if replies.is_empty() {
            self.hung_in_a_row + asked.len()
        } else {
            0
        };
        if self.hung_in_a_row > 1 {
            return Err(ChildError::Silent(self.card_timeout));
        }
        self.server = Some(server);
        for card in gpus.chunk_by_mut(|a, b| a.driver_index == b.driver_index) {
            match replies.remove(&card[0].driver_index) {
                Some(answered) => card.clone_from_slice(&answered),
                None => card.iter_mut().for_each(|gpu| self.mark_hung(gpu)),
            }
        }
        Ok(())
    }

    /// Gathers replies until every `asked` card has given one, or none has for a card's timeout.
    fn collect(
        &mut self,
        server: &mut Child,
        asked: &[u32],
        replies: &mut BTreeMap<u32, Vec<Gpu>>,
    ) -> Result<(), ChildError> {
        while replies.len() < asked.len() {
            match server.receive::<CardReply>(self.card_timeout) {
                // A card that was given up on may still answer an earlier query.
                Ok(reply) if self.hung_cards.contains(&reply.card) => {}
                Ok(reply) => drop(replies.insert(reply.card, reply.gpus)),
                Err(ChildError::Silent(_)) => break,
                Err(error) => return Err(error),
            }
        }
        let silent = asked.iter().filter(|card| !replies.contains_key(card));
        self.hung_cards.extend(silent);
        Ok(())
    }

    fn mark_hung(&self, gpu: &mut Gpu) {
        let timeout = humantime::format_duration(self.card_timeout);
        gpu.set_fault(
            FaultKind::Hung,
            format!("hung: it did not answer within {timeout}"),
        );
    }
}

/// Each pair of cards is asked about once, from the first of the two. This tells the second.
fn mirror_links(gpus: &mut [Gpu]) {
    for later in 0..gpus.len() {
        let (earlier, [gpu, ..]) = gpus.split_at_mut(later) else {
            continue;
        };
        let answered: Vec<&Gpu> = earlier
            .iter()
            .filter(|other| other.nvlink_peers.is_some())
            .collect();
        if !answered.is_empty() && gpu.mig != Some(true) {
            let linked = answered.iter().filter(|other| other.is_linked_to(gpu));
            let mut peers: Vec<u32> = linked.map(|other| other.driver_index).collect();
            peers.extend(gpu.nvlink_peers.iter().flatten());
            gpu.nvlink_peers = Some(peers);
        }
    }
}

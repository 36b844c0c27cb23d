//! NVIDIA, through NVML. This file is gpurun's side of the exchange, and `server` the child's.

pub mod cuda;
mod faults;
mod host;
mod identify;
mod library;
#[cfg(target_os = "linux")]
mod meter;
mod questions;
mod raw;
mod server;

pub(super) use host::PCI_VENDOR_ID;

#[cfg(target_os = "linux")]
pub(super) use meter::NvmlMeter;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::backend::{Backend, Findings, Host, Patience, Stage};
use super::driver_process;
use crate::gpu::{Driver, DriverFault, FaultKind, Gpu, Vendor};
use crate::os::child::{Child, ChildError};
use server::{CardQuery, CardReply, Greeting};

/// Starting NVML can be what sets a card to joining its fabric, and the driver tries again after
/// five seconds. So a card that is still joining gets this long, with NVML held open.
const TIME_TO_JOIN_FABRIC: Duration = Duration::from_secs(15);
const FABRIC_PAUSE: Duration = Duration::from_millis(100);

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
    /// How long cards have been given so far to join their fabric.
    waited_for_fabric: Duration,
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
        match server.and_then(|server| self.greet(server, patience)) {
            Ok(Ok((findings, denied))) => Some(host::place(
                findings,
                denied,
                listings,
                host.env,
                self.timeout,
            )),
            Ok(Err(driver)) => host::explain_failure(driver, &listings),
            Err(error) => {
                let fault = driver_process::fault(Vendor::Nvidia, error);
                host::explain_failure(Findings::of_fault(Vendor::Nvidia, fault).driver, &listings)
            }
        }
    }

    fn ask(&mut self, driver: &mut Driver, questions: &mut [(Gpu, Vec<Stage>)]) {
        let cards = questions.chunk_by(|(a, _), (b, _)| a.driver_index == b.driver_index);
        let queries = cards.map(|card| CardQuery {
            stages: BTreeSet::from_iter(card.iter().flat_map(|(_, stages)| stages.clone()))
                .into_iter()
                .collect(),
            gpus: card.iter().map(|(gpu, _)| gpu.clone()).collect(),
        });
        let queries: Vec<CardQuery> = queries.collect();
        let mut gpus = match self.ask_until_settled(&queries) {
            Ok(gpus) => gpus,
            Err(error) => return driver.fault = Some(driver_process::fault(Vendor::Nvidia, error)),
        };
        if queries[0].stages.contains(&Stage::Links) {
            mirror_links(&mut gpus);
        }
        driver.mps |= gpus.iter().any(Gpu::runs_mps_server);
        for ((gpu, _), answered) in questions.iter_mut().zip(gpus) {
            *gpu = answered;
        }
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
    /// The driver and its cards, and how many more cards it counts but denies access to. The inner
    /// error is a driver that did not start.
    fn greet(
        &mut self,
        mut server: Child,
        patience: &Patience,
    ) -> Result<Result<(Findings, usize), Driver>, ChildError> {
        let count = match server.receive(self.timeout)? {
            Greeting::Failed(driver) => return Ok(Err(*driver)),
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
            replies.insert(first.card, first);
        }
        self.card_timeout = patience.for_one_card(started.elapsed());
        self.collect(&mut server, &asked, &mut replies)?;
        self.server = Some(server);

        let denied = replies.values().filter(|it| it.gpus.is_empty()).count();
        self.hung_cards.extend(&patience.hung_cards);
        let mut gpus = Vec::new();
        for card in 0..count {
            match replies.remove(&card) {
                Some(reply) => gpus.extend(reply.gpus),
                None => gpus.push(self.as_hung(identify::blank_card(card))),
            }
        }
        Ok(Ok((Findings { driver, gpus }, denied)))
    }

    /// The GPUs of `queries` in their order, with the answers filled in.
    fn ask_until_settled(&mut self, queries: &[CardQuery]) -> Result<Vec<Gpu>, ChildError> {
        let mut replies = self.ask_once(queries)?;
        let limit = TIME_TO_JOIN_FABRIC.min(self.timeout);
        while self.waited_for_fabric < limit && replies.values().any(|it| it.is_joining_fabric) {
            let started = Instant::now();
            std::thread::sleep(FABRIC_PAUSE);
            // All are asked again, since their memory and processes must not be seconds old.
            let mut again = queries.to_vec();
            again.retain(|query| replies.contains_key(&query.card()));
            replies = self.ask_once(&again)?;
            self.waited_for_fabric += started.elapsed();
        }
        let mut gpus = Vec::new();
        for query in queries {
            match replies.remove(&query.card()) {
                Some(reply) => gpus.extend(reply.gpus),
                None => gpus.extend(query.gpus.iter().map(|gpu| self.as_hung(gpu.clone()))),
            }
        }
        Ok(gpus)
    }

    /// The reply of each card that gives one.
    fn ask_once(&mut self, queries: &[CardQuery]) -> Result<BTreeMap<u32, CardReply>, ChildError> {
        let mut server = self.server.take().ok_or(ChildError::Vanished)?;
        server.send(&queries);
        let asked: Vec<u32> = queries.iter().map(CardQuery::card).collect();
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
        Ok(replies)
    }

    /// Gathers replies until every `asked` card has given one, or none has for a card's timeout.
    fn collect(
        &mut self,
        server: &mut Child,
        asked: &[u32],
        replies: &mut BTreeMap<u32, CardReply>,
    ) -> Result<(), ChildError> {
        while replies.len() < asked.len() {
            match server.receive::<CardReply>(self.card_timeout) {
                // A card that was given up on may still answer an earlier query.
                Ok(reply) if self.hung_cards.contains(&reply.card) => {}
                Ok(reply) => drop(replies.insert(reply.card, reply)),
                Err(ChildError::Silent(_)) => break,
                Err(error) => return Err(error),
            }
        }
        let silent = asked.iter().filter(|card| !replies.contains_key(card));
        self.hung_cards.extend(silent);
        Ok(())
    }

    fn as_hung(&self, mut gpu: Gpu) -> Gpu {
        let timeout = humantime::format_duration(self.card_timeout);
        gpu.set_fault(
            FaultKind::Hung,
            format!("hung: it did not answer within {timeout}"),
        );
        gpu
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

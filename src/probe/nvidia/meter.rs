//! NVML's readings for a watched run.

use std::collections::HashMap;

use nvml_wrapper::bitmasks::event::EventTypes;
use nvml_wrapper::enums::event::XidError;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, EventSet, Nvml};

use super::faults::FaultLog;
use super::questions::UsageQuestions;
use super::{library, raw};
use crate::gpu::{Driver, Gpu};
use crate::probe::meter::{Counters, Meter};

/// A card in trouble can raise Xids without end.
const MOST_XIDS_A_READING: usize = 64;
/// NVML's number for an Xid that it does not know.
const UNKNOWN_XID: u64 = 999;

pub struct NvmlMeter {
    nvml: &'static Nvml,
    version: Option<String>,
    /// By driver index, as are the subscriptions. `None` for a card that was not found again.
    cards: HashMap<u32, Option<&'static Device<'static>>>,
    xid_subscriptions: HashMap<u32, Option<EventSet<'static>>>,
}

impl NvmlMeter {
    pub fn open(driver: &Driver) -> Option<Self> {
        Some(Self {
            nvml: library::load().ok()?.0,
            version: driver.version.clone(),
            cards: HashMap::new(),
            xid_subscriptions: HashMap::new(),
        })
    }

    fn card(&mut self, gpu: &Gpu) -> Option<&'static Device<'static>> {
        *self.cards.entry(gpu.driver_index).or_insert_with(|| {
            let card = self.nvml.device_by_index(gpu.driver_index).ok()?;
            // The driver renumbers its cards when one of them is lost.
            let expected = gpu.parent_uuid().or(gpu.uuid.as_deref());
            (card.uuid().ok().as_deref() == expected).then(|| &*Box::leak(Box::new(card)))
        })
    }

    fn new_xids(&mut self, gpu: &Gpu, card: &Device<'static>) -> Option<Vec<u64>> {
        let subscription = self.xid_subscriptions.entry(gpu.driver_index);
        let events = subscription.or_insert_with(|| subscribe(card)).as_ref()?;
        let mut xids = Vec::new();
        for _ in 0..MOST_XIDS_A_READING {
            match events.wait(0) {
                Ok(event) => xids.extend(event.event_data.map(|xid| match xid {
                    XidError::Value(number) => number,
                    XidError::Unknown => UNKNOWN_XID,
                })),
                Err(NvmlError::Timeout) => break,
                // A lost card's last Xid says why, so what was read before the error is kept.
                Err(_) if xids.is_empty() => return None,
                Err(_) => break,
            }
        }
        Some(xids)
    }
}

fn subscribe(card: &Device<'static>) -> Option<EventSet<'static>> {
    let events = card.nvml().create_event_set().ok()?;
    card.register_events(EventTypes::CRITICAL_XID_ERROR, events)
        .ok()
}

impl Meter for NvmlMeter {
    fn usage(&mut self, gpu: &Gpu) -> Option<Gpu> {
        let card = self.card(gpu)?;
        let instance = match &gpu.mig_instance {
            Some(instance) => Some(card.mig_device_by_index(instance.index).ok()?),
            None => None,
        };
        let mut now = gpu.clone();
        let mut usage = UsageQuestions {
            device: instance.as_ref().unwrap_or(card),
            gpu: &mut now,
            driver_version: self.version.as_deref(),
            log: &mut FaultLog::default(),
        };
        usage.read_compute_clients();
        usage.read_graphics_clients();
        usage.read_memory();
        Some(now)
    }

    fn counters(&mut self, gpu: &Gpu) -> Counters {
        let Some(card) = self.card(gpu) else {
            return Counters::default();
        };
        let mut log = FaultLog::default();
        let energy_millijoules = log.basic("energy", card.total_energy_consumption());
        let power = energy_millijoules
            .is_none()
            .then(|| log.optional(card.power_usage()));
        let rates = log.basic("load", card.utilization_rates());
        let mut now = [gpu.clone()];
        log.apply_to(&mut now);
        Counters {
            utilization: rates.map(|rates| rates.gpu),
            lost: Some(now[0].fault.is_some()),
            energy_millijoules,
            power_milliwatts: power.flatten().map(u64::from),
            throttled_nanoseconds: raw::throttled_nanoseconds(card),
            xids: self.new_xids(gpu, card),
        }
    }
}

//! What each vendor's folder provides.

use std::cell::LazyCell;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::bus::Bus;
use crate::environment::Environment;
use crate::gpu::{Driver, DriverFault, Gpu, Vendor};

/// One vendor's way of asking its driver. It lives for one probe.
pub(super) trait Backend {
    /// Whether the host shows a trace of this vendor's GPUs. This must not load or wake anything.
    fn is_on_host(&self, host: &Host) -> bool;

    /// The driver, and at least the identity of every GPU. `None` where there is no trace of either.
    fn identify(&mut self, host: &Host, patience: &Patience) -> Option<Findings>;

    /// Fills in more about some of the GPUs. A backend whose `identify` tells all has nothing to add.
    fn ask(&mut self, _stage: Stage, _driver: &mut Driver, _gpus: &mut [Gpu]) {}

    /// Whether something was called hung before it had had the whole timeout.
    fn gave_up_early(&self) -> bool {
        false
    }

    /// Begins to let go of the GPUs.
    fn dismiss(&self) {}

    /// Lets go of the GPUs, and waits until that is done.
    fn close(&mut self) -> Result<(), DriverFault> {
        Ok(())
    }
}

/// The steps after identity. On a real machine the driver's answers are most of what a launch
/// costs, so each step is put only to the GPUs that it matters for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    /// What choosing needs: the values that rules test, memory, processes and health.
    Inspect,
    /// As `Inspect`, with the graphics clients and load of GPUs that look idle too.
    InspectFully,
    /// Which of the GPUs are linked to each other.
    Link,
    /// The last checks of GPUs that are about to be taken, and what only the report needs.
    Confirm,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Findings {
    pub driver: Driver,
    pub gpus: Vec<Gpu>,
}

impl Findings {
    pub fn of_fault(vendor: Vendor, fault: DriverFault) -> Self {
        Self {
            driver: Driver {
                vendor,
                fault: Some(fault),
                ..Driver::default()
            },
            gpus: Vec::new(),
        }
    }
}

/// The surroundings that every backend looks at.
pub(super) struct Host<'a> {
    pub env: &'a Environment,
    /// A server has hundreds of PCI devices, so they are read late: while a driver is starting.
    pub bus: LazyCell<Bus>,
}

impl<'a> Host<'a> {
    pub fn new(env: &'a Environment) -> Self {
        Self {
            env,
            bus: LazyCell::new(Bus::read),
        }
    }
}

/// How long a driver, and each of its cards, gets to answer.
#[derive(Clone, Debug)]
pub struct Patience {
    pub timeout: Duration,
    /// Whether a card that is silent while others answer gets the whole timeout too.
    for_every_card: bool,
    /// The driver indices of cards that hung before. Asking again would leave one more stuck process.
    pub hung_cards: Vec<u32>,
}

impl Patience {
    pub fn new(timeout: Duration) -> Self {
        Self {
            timeout,
            for_every_card: false,
            hung_cards: Vec::new(),
        }
    }

    /// Gives every card the whole timeout, and those that hung before another chance.
    pub fn for_every_card(self) -> Self {
        Self {
            for_every_card: true,
            ..Self::new(self.timeout)
        }
    }

    /// How long a card may stay silent on a driver whose first card took `usual` to answer.
    pub(super) fn for_one_card(&self, usual: Duration) -> Duration {
        if self.for_every_card {
            return self.timeout;
        }
        let early = Duration::from_secs(2)
            .max(self.timeout / 10)
            .max(Duration::from_secs(usual.as_secs() * 3));
        early.min(self.timeout)
    }
}

//! What each vendor's folder provides.

use std::cell::LazyCell;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::bus::Bus;
use crate::gpu::{Driver, DriverFault, FaultKind, Gpu, Inventory, Vendor};
use crate::os::Environment;

/// One vendor's way of asking its driver. It lives for one probe.
pub(super) trait Backend {
    /// Whether the host shows a trace of this vendor's GPUs. This must not load or wake anything.
    fn is_on_host(&self, host: &Host) -> bool;

    /// The driver, and at least the identity of every GPU. `None` where there is no trace of either.
    fn identify(&mut self, host: &Host, patience: &Patience) -> Option<Findings>;

    /// Fills in each GPU with the answers of its stages. There is at least one GPU.
    fn ask(&mut self, driver: &mut Driver, questions: &mut [(Gpu, Vec<Stage>)]);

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

/// What can be asked of a GPU after its identity, in the order of asking. The driver's answers are
/// most of what a launch costs, so each stage is put only to the GPUs that it matters for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Stage {
    /// Its memory and, if some of that is in use, by whom. That is enough to rank it.
    Memory,
    /// Its compute mode and ECC mode, which also show whether CUDA will count it.
    Modes,
    /// Its architecture, its errors, whether CUDA could start on it, and its processes. This needs `Modes`.
    Health,
    /// Which of the other GPUs that are asked it is linked to.
    Links,
    /// Its clocks, power limit and firmware, which only a report needs.
    Clocks,
    /// Its load and graphics clients even if it looks idle, which only a listing needs.
    Load,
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

    pub fn leave_out_hung_cards(&mut self, inventory: &Inventory) {
        let hung = (inventory.gpus.iter()).filter(|gpu| gpu.fault_kind == Some(FaultKind::Hung));
        self.hung_cards = hung.map(|gpu| gpu.driver_index).collect();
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

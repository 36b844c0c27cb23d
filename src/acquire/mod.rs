//! Getting GPUs: probe, scope, lock, select, and claim or wait.

mod attempt;
mod booking;
mod fallback;
pub mod labels;
mod news;
mod place;
mod preview;
mod schedule;
mod status;
mod trouble;
mod waiter;

pub use booking::lineage;
pub use preview::{Preview, preview};
pub use waiter::Waiter;

use std::collections::BTreeMap;

use crate::claims::Claim;
use crate::environment::Device;
use crate::error::Error;
use crate::gpu::Driver;
use crate::os::process::OwnProcess;
use crate::probe::{Probe, Source, Vendors};
use crate::select::{Choice, Context, Retry};

/// This run of gpurun, as far as getting GPUs goes. A launch and `list` both start from one.
#[derive(Clone)]
pub struct Invocation {
    pub context: Context,
    pub source: Source,
    pub run_id: String,
    /// The command's name, for others to see on its claim.
    pub program: String,
    /// For its claim too.
    pub labels: BTreeMap<String, String>,
    /// With `--attach`, the process that the GPUs are for.
    pub attach_to: Option<OwnProcess>,
    /// Claim nothing, and wait for nothing.
    pub dry_run: bool,
    pub quiet: bool,
}

impl Invocation {
    pub fn is_simulated(&self) -> bool {
        self.source.snapshot.is_some()
    }
}

/// What a launch got.
pub struct Grant {
    pub choice: Choice,
    /// `None` for a dry run where there is no driver to ask.
    pub device: Option<Device>,
    /// `None` in a dry run, and without a GPU.
    pub claim: Option<Claim>,
}

/// How one try at getting GPUs ended. A refusal's report needs more than the error.
pub struct Acquisition {
    /// The look at the machine. Its driver is still open, so that the cards stay awake.
    pub probe: Probe,
    pub grant: Result<Grant, Error>,
}

impl Acquisition {
    pub fn driver(&self, context: &Context) -> Option<&Driver> {
        let inventory = self.probe.inventory();
        inventory.driver(inventory.vendor_for(context.policy.rules.vendor))
    }
}

/// Tries once. If that fails, `Waiter::outlast` knows whether and when to try again.
pub fn acquire(invocation: &Invocation, waiter: &mut Waiter) -> Acquisition {
    if let Some((probe, grant)) = fallback::before_any_driver(invocation) {
        return Acquisition {
            probe,
            grant: Ok(grant),
        };
    }
    let context = &invocation.context;
    let vendors = Vendors::One(context.policy.rules.vendor);
    let env = context.command_env();
    loop {
        waiter.begin_attempt();
        let mut probe = Probe::open(&invocation.source, vendors, &env, &waiter.patience);
        let grant = attempt::attempt(invocation, &mut probe, waiter);
        let needs_repair =
            matches!(&grant, Err(Error::Refused(refusal)) if refusal.retry() == Retry::AfterRepair);
        // A card is called hung early only if the launch can do without it. It may be just slow.
        if needs_repair && probe.gave_up_early() {
            waiter.patience = waiter.patience.clone().for_every_card();
            continue;
        }
        waiter.note_machine(probe.inventory());
        return Acquisition { probe, grant };
    }
}

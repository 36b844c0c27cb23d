//! Getting GPUs: probe, scope, lock, select, and claim or wait.

mod attempt;
mod booking;
mod fallback;
pub mod labels;
mod preview;
mod schedule;
mod status;
mod waiter;

pub use preview::{Preview, preview};

use std::collections::BTreeMap;
use std::time::Duration;

use crate::claims::{Claim, ClaimError};
use crate::environment::Device;
use crate::error::Error;
use crate::gpu::{Driver, FaultKind, Gpu};
use crate::os::process::OwnProcess;
use crate::probe::{Patience, Probe, Source, Vendors};
use crate::select::{Choice, Context, Retry};
use waiter::Waiter;

/// This run of gpurun, as far as getting GPUs goes. A launch and `list` both start from one.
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

/// How the search for GPUs ended. A refusal's report needs more than the error.
pub struct Acquisition {
    /// The last look at the machine. Its driver is still open, so that the cards stay awake.
    pub probe: Probe,
    /// The time spent in the queue.
    pub waited: Duration,
    pub grant: Result<Grant, Error>,
}

impl Acquisition {
    pub fn driver(&self, context: &Context) -> Option<&Driver> {
        let inventory = self.probe.inventory();
        inventory.driver(inventory.vendor_for(context.policy.rules.vendor))
    }
}

pub fn acquire(invocation: &Invocation) -> Acquisition {
    if let Some((probe, grant)) = fallback::before_any_driver(invocation) {
        return Acquisition {
            probe,
            waited: Duration::ZERO,
            grant: Ok(grant),
        };
    }
    let context = &invocation.context;
    let vendors = Vendors::One(context.policy.rules.vendor);
    let env = context.command_env();
    let mut patience = Patience::new(invocation.source.timeout);
    let mut waiter = Waiter::new(invocation);
    loop {
        waiter.announce_attempt();
        let mut probe = Probe::open(&invocation.source, vendors, &env, &patience);
        let grant = match attempt::attempt(invocation, &mut probe, &mut waiter) {
            Err(Error::Refused(refusal))
                if refusal.retry() == Retry::Later && waiter.is_queued() =>
            {
                patience.hung_cards = hung_cards(&probe);
                // A waiter must not keep the driver open.
                probe.abandon();
                match waiter.wait(refusal) {
                    Ok(()) => continue,
                    Err(error) => Err(error),
                }
            }
            // A card is called hung early only if the launch can do without it. It may be just slow.
            Err(Error::Refused(refusal))
                if refusal.retry() == Retry::AfterRepair && probe.gave_up_early() =>
            {
                patience = patience.for_every_card();
                continue;
            }
            // A launch that was stopped while it held the lock must not end everyone's wait.
            Err(Error::Claim(ClaimError::Stuck { .. })) if waiter.has_time() => continue,
            grant => grant,
        };
        return Acquisition {
            probe,
            waited: waiter.waited(),
            grant,
        };
    }
}

fn hung_cards(probe: &Probe) -> Vec<u32> {
    let gpus = probe.inventory().gpus.iter();
    gpus.filter(|gpu: &&Gpu| gpu.fault_kind == Some(FaultKind::Hung))
        .map(|gpu| gpu.driver_index)
        .collect()
}

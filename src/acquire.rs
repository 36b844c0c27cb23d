//! Getting GPUs: probe, scope, lock, select, and claim or wait.

mod situation;
mod status;
mod waiter;

pub use situation::{Situation, lineages};

use std::time::Duration;

use crate::claims::{Claim, ClaimError, Folder, Ledger, Snapshot};
use crate::environment::{Device, Scope, fallback_device};
use crate::error::Error;
use crate::gpu::{Driver, Gpu, Inventory};
use crate::os::host;
use crate::os::process::Birth;
use crate::probe::{Probe, Question};
use crate::select::{Booking, Choice, Plan, Refusal, Retry};
use waiter::Waiter;

#[derive(Default)]
pub struct Grant {
    pub inventory: Inventory,
    pub choice: Choice,
    /// `None` for a dry run where there is no driver to ask.
    pub device: Option<Device>,
    pub claim: Option<Claim>,
}

impl Grant {
    pub fn gpus(&self) -> Vec<&Gpu> {
        self.choice
            .gpus
            .iter()
            .map(|&position| &self.inventory.gpus[position])
            .collect()
    }
}

/// What was learnt on the way, which a refusal's report records too.
#[derive(Default)]
pub struct Progress {
    pub driver: Option<Driver>,
    pub waited: Option<Duration>,
}

pub fn acquire(situation: &Situation, progress: &mut Progress) -> Result<Grant, Error> {
    let (rules, request) = (&situation.policy.rules, &situation.policy.request);
    let question = Question {
        vendor: rules.vendor,
        links: request.picks_several(),
        everything: false,
    };
    let env = situation.command_env();
    let mut waiter = Waiter::new(situation);
    loop {
        let meanwhile = || {
            waiter.beat();
            // Both are needed later and kept, and a user's name can take a trip to a directory server.
            let _ = (host::user_name(), Birth::own());
        };
        let probe = Probe::start(&situation.source, question, &env, &meanwhile);
        progress.driver = probe
            .inventory
            .driver(probe.inventory.vendor_for(rules.vendor))
            .cloned();
        let attempt = attempt(situation, &probe.inventory, &mut waiter);
        let chosen = attempt.as_ref().map_or(&[][..], |grant| &grant.choice.gpus);
        let inventory = probe
            .finish(chosen, &|| waiter.beat())
            .map_err(|fault| Refusal::of_driver(&fault));
        progress.waited = waiter.waited();
        match (attempt, inventory?) {
            (Ok(grant), inventory) => return Ok(Grant { inventory, ..grant }),
            (Err(Error::Refused(refusal)), _) if refusal.retry == Retry::Later => {
                waiter.wait_or_give_up(refusal)?
            }
            // A launch that was stopped while it held the lock must not end everyone's night in the queue.
            (Err(Error::Claim(ClaimError::Stuck { .. })), _) if waiter.has_time() => {}
            (Err(error), _) => return Err(error),
        }
    }
}

fn attempt(
    situation: &Situation,
    inventory: &Inventory,
    waiter: &mut Waiter,
) -> Result<Grant, Error> {
    let scope = situation.scope(inventory)?;
    if let Some(grant) = without_gpus(situation, inventory, &scope) {
        return Ok(grant);
    }
    let plan = situation.plan(inventory, &scope)?;
    plan.check()?;
    let (choice, claim) = book(situation, inventory, &plan, waiter)?;
    Ok(Grant {
        choice,
        device: Some(Device::Cuda),
        claim,
        ..Grant::default()
    })
}

/// The two ways to go on with no GPU: `fallback`, and a dry run on a login node.
fn without_gpus(situation: &Situation, inventory: &Inventory, scope: &Scope) -> Option<Grant> {
    let no_driver = inventory
        .driver(scope.vendor)
        .is_none_or(|driver| driver.fault.as_ref().is_some_and(|f| f.missing));
    let (device, warning) = if situation.policy.request.fallback == Some(true)
        && scope.may_fall_back(inventory, situation.job.is_some())
    {
        let device = fallback_device(
            std::env::consts::OS,
            std::env::consts::ARCH,
            &situation.command_env(),
        );
        let why = if scope.none_granted() {
            "no GPU was granted"
        } else {
            "no GPU was found"
        };
        (Some(device), format!("{why}; falling back to {}", device))
    } else if situation.dry_run && no_driver && !inventory.has_hardware(scope.vendor.other()) {
        (
            None,
            "there is no GPU driver here: the profile was checked, but no GPU".into(),
        )
    } else {
        return None;
    };
    Some(Grant {
        device,
        choice: Choice {
            warnings: vec![warning],
            ..Choice::default()
        },
        ..Grant::default()
    })
}

/// Chooses and claims in one step, or else takes a place in the queue.
fn book(
    situation: &Situation,
    inventory: &Inventory,
    plan: &Plan,
    waiter: &mut Waiter,
) -> Result<(Choice, Option<Claim>), Error> {
    let lineages = lineages(inventory);
    let ledger =
        Folder::open(&situation.env, inventory.simulated, !situation.dry_run)?.map(Ledger::new);
    let locked = ledger
        .as_ref()
        .filter(|_| !situation.dry_run)
        .map(|ledger| ledger.lock(&|| waiter.beat()))
        .transpose()?;
    let snapshot = match (&locked, &ledger) {
        (Some(locked), Some(ledger)) => locked.read(waiter.ticket_in(&ledger.folder))?,
        (_, Some(ledger)) => ledger.read(None)?,
        _ => Snapshot::default(),
    };
    let me = situation.booking(inventory, plan, &snapshot.bookings);
    let occupancy = situation.occupancy(&me, &snapshot.bookings, &lineages);
    match (plan.choose(&occupancy, me.since), locked) {
        (Ok(mut choice), locked) => {
            let gpus = choice
                .gpus
                .iter()
                .map(|&position| inventory.identity(&inventory.gpus[position]))
                .collect();
            let claim = locked
                .as_ref()
                .map(|locked| {
                    locked.claim(&Booking {
                        gpus,
                        takes: None,
                        ..me
                    })
                })
                .transpose()?;
            waiter.leave();
            choice.warnings.extend(snapshot.warnings);
            Ok((choice, claim))
        }
        (Err(refusal), Some(locked)) if waiter.has_time() => {
            waiter.join(&locked, &snapshot, &occupancy, inventory, plan)?;
            Err(refusal.into())
        }
        (Err(refusal), _) => Err(refusal.into()),
    }
}

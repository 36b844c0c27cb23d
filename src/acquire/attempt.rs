//! One try at getting GPUs, from a probe that knows only their identities to a grant.

use std::time::Duration;

use super::waiter::Waiter;
use super::{Grant, Invocation, booking, fallback, preview};
use crate::claims::{Claim, ClaimError, Ledger, LedgerContents};
use crate::environment::Device;
use crate::error::Error;
use crate::gpu::{GpuPosition, HealthConcern, Inventory};
use crate::probe::{Probe, Stage};
use crate::select::{Assessment, Booking, Bookings, Choice, Lineages, Plan, Refusal, Warning};

/// The driver's figure for load covers up to this long, so it can outlast a job by as much.
const LOAD_LAG: Duration = Duration::from_secs(1);

pub(super) fn attempt(
    invocation: &Invocation,
    probe: &mut Probe,
    waiter: &mut Waiter,
) -> Result<Grant, Error> {
    let context = &invocation.context;
    let scope = context.scope(probe.inventory())?;
    tracing::info!(
        target: "gpurun::scope",
        "{} of {} {} GPUs are in scope",
        scope.gpus.len(),
        probe.inventory().of(scope.vendor).count(),
        scope.vendor
    );
    probe.ask(Stage::Inspect, &scope.gpus);
    // A launch that has queued has seen GPUs. If they are gone now, that is a fault to wait out.
    if !waiter.is_queued()
        && let Some(grant) = fallback::without_gpus(invocation, probe.inventory(), &scope)
    {
        return Ok(grant);
    }
    if context.request().picks_several() {
        probe.ask(Stage::Link, &scope.gpus);
    }
    // Ranks divide the GPUs among themselves by counting, so all must find the same ones broken.
    let mut confirmed = Vec::new();
    if context.request().per_rank() {
        confirm(probe, &scope.gpus, &mut confirmed);
    }

    let is_first_attempt = !waiter.is_queued();
    let mut may_read_load_again = !invocation.is_simulated();
    loop {
        match choose(invocation, probe.inventory(), waiter) {
            Ok((choice, claim)) => {
                if confirm(probe, &choice.gpus, &mut confirmed) {
                    return Ok(Grant {
                        choice,
                        device: Some(Device::Cuda),
                        claim,
                    });
                }
            }
            // A refusal must not call a broken GPU free, nor send the user to wait for one.
            Err(Error::Refused(_))
                if is_first_attempt && !confirm(probe, &scope.gpus, &mut confirmed) => {}
            Err(Error::Refused(refusal))
                if refusal.rests_on_load() && may_read_load_again && !waiter.has_time() =>
            {
                may_read_load_again = false;
                std::thread::sleep(LOAD_LAG);
                probe.ask(Stage::Inspect, &scope.gpus);
            }
            Err(error) => return Err(error),
        }
    }
}

/// Puts the last checks to those of `gpus` that have not had them, and says whether a choice that
/// was made without them still stands.
fn confirm(probe: &mut Probe, gpus: &[GpuPosition], confirmed: &mut Vec<GpuPosition>) -> bool {
    let mut new = gpus.to_vec();
    new.retain(|gpu| !confirmed.contains(gpu));
    let before = health_of(probe.inventory(), &new);
    probe.ask(Stage::Confirm, &new);
    let stands = health_of(probe.inventory(), &new) == before;
    confirmed.append(&mut new);
    stands
}

/// For each GPU, its concerns; or `None` if it, or its driver, has a fault.
fn health_of(inventory: &Inventory, gpus: &[GpuPosition]) -> Vec<Option<Vec<HealthConcern>>> {
    let health = inventory.at(gpus).into_iter().map(|gpu| {
        let works = gpu.fault.is_none() && inventory.driver_fault(gpu.vendor).is_none();
        works.then(|| gpu.health_concerns())
    });
    health.collect()
}

/// Chooses and claims in one step, or else takes a place in the queue. A dry run only looks.
fn choose(
    invocation: &Invocation,
    inventory: &Inventory,
    waiter: &mut Waiter,
) -> Result<(Choice, Option<Claim>), Error> {
    if invocation.dry_run {
        let choice = preview(invocation, inventory)?.assessment?.outcome?;
        return Ok((choice, None));
    }
    let context = &invocation.context;
    let scope = context.scope(inventory)?;
    let plan = Plan::new(context, inventory, &scope)?;
    let lineages = booking::lineages(inventory);
    let ledger = Ledger::open_or_create(&context.env, inventory.simulated)?;
    let mut contents = ledger.read(waiter.ticket())?;
    match claim(invocation, &plan, &lineages, &ledger, &mut contents, waiter) {
        Ok((choice, claim)) => Ok((choice, Some(claim))),
        Err(error @ (Error::Refused(_) | Error::Claim(ClaimError::Stuck { .. }))) => {
            waiter.join(invocation, &plan, &lineages, &ledger, contents)?;
            Err(error)
        }
        Err(error) => Err(error),
    }
}

/// Leaves its last reading of the ledger in `contents`.
fn claim(
    invocation: &Invocation,
    plan: &Plan,
    lineages: &Lineages,
    ledger: &Ledger,
    contents: &mut LedgerContents,
    waiter: &Waiter,
) -> Result<(Choice, Claim), Error> {
    // In a crowd most launches are refused, and that needs no lock.
    let (mut me, mut choice) = assess(invocation, plan, lineages, &contents.bookings, waiter)?;

    // Every other launch that could start waits for this lock, so nothing slow is done while it is held.
    let locked = waiter.lock(ledger)?;
    let before = std::mem::replace(contents, locked.read(waiter.ticket())?);
    if contents.bookings != before.bookings {
        (me, choice) = assess(invocation, plan, lineages, &contents.bookings, waiter)?;
    }
    let claim = locked.claim(&Booking {
        gpus: plan.inventory.identities(&choice.gpus),
        takes: None,
        waiting: None,
        ..me
    })?;
    let garbled = contents.garbled.take();
    choice.warnings.extend(garbled.map(Warning::GarbledClaim));
    Ok((choice, claim))
}

fn assess(
    invocation: &Invocation,
    plan: &Plan,
    lineages: &Lineages,
    bookings: &Bookings,
    waiter: &Waiter,
) -> Result<(Booking, Choice), Refusal> {
    let me = waiter.booking(invocation, plan, bookings);
    let occupancy = booking::occupancy(invocation, &me, bookings, lineages);
    let choice = Assessment::of(plan, &occupancy).outcome?;
    Ok((me, choice))
}

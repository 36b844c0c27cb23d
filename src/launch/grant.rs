//! Choosing GPUs and claiming them, in one step as far as other launches can tell.

use super::machine::Machine;
use super::{attach, booking, fallback};
use crate::claims::{Claim, ClaimError, LOCK_PATIENCE, Ledger, LedgerReading, unseen_claims};
use crate::environment::Device;
use crate::error::Error;
use crate::escape::Route;
use crate::queue::Waiter;
use crate::select::{self, Booking, Choice, Launch, Occupancy, Plan, Survey, Warning, confinable};

/// What a launch got.
pub struct Grant {
    pub choice: Choice,
    /// `None` for a dry run where there is no driver to ask.
    pub device: Option<Device>,
    /// `None` in a dry run, and without a GPU.
    pub claim: Option<Claim>,
}

/// `None` if the driver has just shown something new, so that the choice is to be made again.
pub fn choose(
    launch: &Launch,
    route: &Route,
    machine: &mut Machine,
    waiter: Option<&mut Waiter>,
) -> Result<Option<Grant>, Error> {
    // A launch that has queued has seen GPUs. If they are gone now, that is a fault to wait out.
    if !waiter.as_deref().is_some_and(Waiter::is_queued)
        && let Some((device, why)) =
            fallback::without_gpus(launch, machine.inventory(), machine.scope()?)
    {
        route.check_masks_for(&[], launch, machine.inventory())?;
        let choice = Choice {
            warnings: vec![why],
            ..Choice::default()
        };
        return Ok(Some(Grant {
            choice,
            device,
            claim: None,
        }));
    }

    let will_try_again = waiter.as_deref().is_some_and(Waiter::has_time);
    let booked = machine.plan(launch).and_then(|plan| {
        confinable::check_gpus(launch, &plan.inventory.at(plan.pool()), plan.inventory)?;
        route.check_masks(&plan)?;
        if let Some(attach) = &launch.attach {
            attach::check_in_time(attach, &plan)?;
        }
        book(&plan, waiter)
    });
    let (mut grant, me, reading) = match booked {
        Ok(booked) => booked,
        Err(Error::Refused(refusal)) if machine.look_closer(&refusal, will_try_again) => {
            return Ok(None);
        }
        Err(error) => return Err(error),
    };
    // The claim comes first, so that launches which start together examine different cards.
    let has_learned_more = machine.examine(&grant.choice.gpus);
    // Launches in different folders share no lock. Of two that claim at once, at least one sees the other now.
    let taken = machine.inventory().identities(&grant.choice.gpus);
    if has_learned_more || !unseen_claims(&taken, launch, &me, &reading.bookings).is_empty() {
        let again = machine.plan(launch).and_then(|plan| {
            let survey = booking::survey(&plan, &me, &reading.bookings);
            choose_from(&plan, &me, &survey, &reading)
        });
        match again {
            Ok(choice) if choice.gpus == grant.choice.gpus => grant.choice = choice,
            _ => return Ok(None),
        }
    }
    Ok(Some(grant))
}

/// Chooses and claims, or else takes a place in the queue. A dry run only looks. This also returns
/// the launch's own booking and the reading of the ledger, on which the choice rests.
fn book(
    plan: &Plan,
    waiter: Option<&mut Waiter>,
) -> Result<(Grant, Booking, LedgerReading), Error> {
    let launch = plan.launch;
    if launch.dry_run {
        let reading = Ledger::peek(&launch.env, launch.is_simulated())?;
        let me = booking::own(plan, &reading.bookings);
        let survey = booking::survey(plan, &me, &reading.bookings);
        let choice = choose_from(plan, &me, &survey, &reading)?;
        return Ok((Grant::of_gpus(choice, None), me, reading));
    }
    let ledger = Ledger::open_or_create(&launch.env, launch.is_simulated())?;
    let mut reading = ledger.read(waiter.as_deref().and_then(Waiter::ticket_name))?;
    let me = own_booking(plan, &reading, waiter.as_deref());
    let survey = booking::survey(plan, &me, &reading.bookings);
    let claimed = claim(plan, me, &survey, &ledger, &mut reading, waiter.as_deref());
    match (claimed, waiter) {
        (Ok((grant, me)), _) => Ok((grant, me, reading)),
        (
            Err(error @ (Error::Refused(_) | Error::Claim(ClaimError::Stuck { .. }))),
            Some(waiter),
        ) => {
            let me = own_booking(plan, &reading, Some(waiter));
            waiter.join(plan, &me, &survey, &ledger, reading)?;
            Err(error)
        }
        (Err(error), _) => Err(error),
    }
}

/// Leaves its last reading of the ledger in `reading`.
fn claim(
    plan: &Plan,
    mut me: Booking,
    survey: &Survey,
    ledger: &Ledger,
    reading: &mut LedgerReading,
    waiter: Option<&Waiter>,
) -> Result<(Grant, Booking), Error> {
    // In a crowd most launches are refused, and that needs no lock.
    let mut choice = choose_from(plan, &me, survey, reading)?;

    // Every other launch that could start waits for this lock, so nothing slow is done while it is held.
    let locked = ledger.lock(waiter.map_or(LOCK_PATIENCE, Waiter::lock_patience))?;
    let before = std::mem::replace(reading, locked.read(waiter.and_then(Waiter::ticket_name))?);
    if (&reading.bookings, &reading.garbled) != (&before.bookings, &before.garbled) {
        me = own_booking(plan, reading, waiter);
        choice = choose_from(plan, &me, survey, reading)?;
    }
    let occupancy = Occupancy::new(plan.launch, &me, &reading.bookings);
    let booking = Booking {
        gpus: plan.inventory.identities(&choice.gpus),
        takes: None,
        waiting: None,
        unbooked_mib: occupancy.unbooked_mib(&choice.gpus, plan.inventory),
        ..me.clone()
    };
    let claim = locked.claim(&booking, plan.launch)?;
    Ok((Grant::of_gpus(choice, Some(claim)), me))
}

fn own_booking(plan: &Plan, reading: &LedgerReading, waiter: Option<&Waiter>) -> Booking {
    let mut me = booking::own(plan, &reading.bookings);
    if let Some(waiter) = waiter {
        waiter.add_seniority(&mut me);
    }
    me
}

fn choose_from(
    plan: &Plan,
    me: &Booking,
    survey: &Survey,
    reading: &LedgerReading,
) -> Result<Choice, Error> {
    let occupancy = Occupancy::new(plan.launch, me, &reading.bookings).with_survey(survey);
    let mut choice = select::choose(plan, &occupancy)?;
    choice
        .warnings
        .extend(reading.garbled.clone().map(Warning::GarbledClaim));
    Ok(choice)
}

impl Grant {
    fn of_gpus(choice: Choice, claim: Option<Claim>) -> Self {
        Self {
            choice,
            device: Some(Device::Cuda),
            claim,
        }
    }
}

//! A place in the queue, and keeping what its ticket says true.

use std::time::Duration;

use super::outsiders::Outsiders;
use super::situation::{Seniority, Situation};
use super::ticket::Ticket;
use crate::claims::{ClaimError, Ledger, LedgerReading};
use crate::select::{Booking, EndOfWait, Occupancy, Plan, Reach};

pub struct Place {
    pub ticket: Ticket,
    /// What the ticket says.
    pub me: Booking,
    pub outsiders: Outsiders,
    pub seniority: Seniority,
}

impl Place {
    /// The inner error says why the queue can take nobody more.
    pub fn take(
        plan: &Plan,
        occupancy: &Occupancy,
        ledger: &Ledger,
        reading: &LedgerReading,
    ) -> Result<Result<Self, EndOfWait>, ClaimError> {
        let mut outsiders = Outsiders::default();
        let reach = outsiders.reach(plan, occupancy, Duration::ZERO);
        let me = with_reach(occupancy.me, reach);
        Ok(Ticket::take(ledger, &me, reading)?.map(|ticket| Self {
            ticket,
            me,
            outsiders,
            seniority: Seniority::default(),
        }))
    }

    /// Tells the others what another look at the machine has shown.
    pub fn update(
        &mut self,
        plan: &Plan,
        occupancy: &Occupancy,
        ledger: &Ledger,
        waited: Duration,
    ) -> Result<(), ClaimError> {
        let mut reach = self.outsiders.reach(plan, occupancy, waited);
        // A GPU that is broken or withheld now may come back, so the ticket goes on naming it.
        let mut lost = self.me.gpus.clone();
        lost.retain(|gpu| !occupancy.me.covers(gpu));
        reach.out_of_reach.extend(lost.clone());
        let mut me = with_reach(occupancy.me, reach);
        me.gpus.append(&mut lost);
        me.since = self.me.since;
        self.publish(me, ledger)
    }

    /// Tells the others if the waiter has taken the lead, or become overdue.
    pub fn note_order(&mut self, situation: &Situation, ledger: &Ledger) -> Result<(), ClaimError> {
        self.seniority.note(situation);
        let mut me = self.me.clone();
        self.seniority.add_to(&mut me);
        if me == self.me {
            return Ok(());
        }
        self.publish(me, ledger)
    }

    /// Keeps the place, but lets others take any GPU until the next `update`.
    pub fn step_aside(&mut self, ledger: &Ledger) -> Result<(), ClaimError> {
        let reach = Reach {
            out_of_reach: Vec::new(),
            parked: true,
        };
        self.publish(with_reach(&self.me, reach), ledger)
    }

    /// Writes the ticket again if somebody has deleted it, or its folder.
    pub fn restore(&mut self, ledger: &Ledger) -> Result<(), ClaimError> {
        self.publish(self.me.clone(), ledger)
    }

    fn publish(&mut self, me: Booking, ledger: &Ledger) -> Result<(), ClaimError> {
        let is_there = self.ticket.is_in(ledger);
        if me == self.me && is_there {
            return Ok(());
        }
        match self.ticket.write(ledger, &me) {
            Ok(()) => self.me = me,
            // On a full disk the old ticket still keeps the place.
            Err(_) if is_there => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

fn with_reach(booking: &Booking, reach: Reach) -> Booking {
    let mut booking = booking.clone();
    if let Some(waiting) = &mut booking.waiting {
        waiting.reach = reach;
    }
    booking
}

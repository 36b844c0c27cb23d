//! A place in the queue: keeping its ticket true, and sleeping until the next attempt is due.

use std::time::{Duration, Instant, SystemTime};

use super::news::News;
use super::schedule::{self, FIRST_RECHECK, LastAttempt, Next};
use super::status::Status;
use super::waiter::Deadline;
use super::{Invocation, booking};
use crate::claims::{ClaimError, Ledger, LedgerContents, Lookout, Ticket};
use crate::os::child::reap_stragglers;
use crate::select::{
    Booking, Bookings, EndOfWait, Lineages, Occupancy, Outlook, Outsiders, Passes, Plan, Reach,
};

/// At the front, the ledger is read again this often even if its folder looks untouched.
const SLOWEST_REFRESH: Duration = Duration::from_secs(60);
const SLOWEST_HEARTBEAT: Duration = Duration::from_secs(30);

pub(super) struct Place {
    pub ticket: Ticket,
    /// What the ticket says.
    me: Booking,
    outsiders: Outsiders,
    passes: Passes,
    last: LastAttempt,
    attempted: Instant,
    /// What `LastAttempt::recheck` will be if the attempt under way fails.
    recheck: Duration,
    /// The reading on which the last attempt failed. In a long queue, one more would be dear.
    reading: Option<LedgerContents>,
}

pub(super) enum Waking {
    Attempt,
    /// With the claim that it would wait for in vain.
    Deadlock(Box<Booking>),
}

/// What a waiter keeps of a reading while it sleeps.
struct Vigil<'a> {
    bookings: Bookings,
    outlook: Outlook,
    lookout: Lookout<'a>,
    modified: Option<SystemTime>,
}

impl Place {
    /// The inner error says why the queue can take nobody more.
    pub fn take(
        plan: &Plan,
        occupancy: &Occupancy,
        ledger: &Ledger,
        contents: &LedgerContents,
    ) -> Result<Result<Self, EndOfWait>, ClaimError> {
        let mut outsiders = Outsiders::default();
        let reach = outsiders.reach(plan, occupancy, Duration::ZERO);
        let me = with_reach(occupancy.me, reach);
        Ok(ledger.enqueue(&me, contents)?.map(|ticket| Self {
            ticket,
            me,
            outsiders,
            passes: Passes::default(),
            last: LastAttempt {
                outlook: Outlook::default(),
                recheck: FIRST_RECHECK,
            },
            attempted: Instant::now(),
            recheck: FIRST_RECHECK,
            reading: None,
        }))
    }

    /// Adds to the waiter's booking what only its history shows.
    pub fn mark(&self, me: &mut Booking) {
        self.passes.mark(me);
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

    pub fn note_failure(&mut self, invocation: &Invocation, contents: LedgerContents) {
        let no_processes = Lineages::new();
        let occupancy = booking::occupancy(invocation, &self.me, &contents.bookings, &no_processes);
        self.last = LastAttempt {
            outlook: occupancy.outlook(),
            recheck: self.recheck,
        };
        self.attempted = Instant::now();
        self.reading = Some(contents);
    }

    /// Keeps the place, and holds no GPU back until the next `update`.
    pub fn step_aside(&mut self, invocation: &Invocation) {
        let reach = Reach {
            out_of_reach: Vec::new(),
            parked: true,
        };
        // If the folder is what has failed, the others can do nothing either.
        if let Ok(ledger) = open_ledger(invocation) {
            let _ = self.publish(with_reach(&self.me, reach), &ledger);
        }
    }

    fn publish(&mut self, me: Booking, ledger: &Ledger) -> Result<(), ClaimError> {
        let is_there = self.ticket.is_in(ledger);
        if me == self.me && is_there {
            return Ok(());
        }
        match self.ticket.issue(ledger, &me) {
            Ok(()) => self.me = me,
            // On a full disk the old ticket still keeps the place.
            Err(_) if is_there => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    pub fn sleep(
        &mut self,
        invocation: &Invocation,
        deadline: Deadline,
        status: &mut Status,
        news: &mut News,
    ) -> Result<Waking, ClaimError> {
        loop {
            let ledger = open_ledger(invocation)?;
            let started = Instant::now();
            let vigil = match self.read(invocation, &ledger, deadline.waited())? {
                Ok(vigil) => vigil,
                Err(claim) => return Ok(Waking::Deadlock(claim)),
            };
            let reading_took = started.elapsed();
            if self.keep(invocation, &vigil, &ledger, deadline, status, news)? {
                return Ok(Waking::Attempt);
            }
            // On an overloaded machine readings are slow, and so become rare.
            std::thread::sleep((reading_took * 2).saturating_sub(started.elapsed()));
        }
    }

    /// The inner error is the claim of a deadlock.
    fn read<'a>(
        &mut self,
        invocation: &Invocation,
        ledger: &'a Ledger,
        waited: Duration,
    ) -> Result<Result<Vigil<'a>, Box<Booking>>, ClaimError> {
        let contents = match self.reading.take() {
            Some(contents) => contents,
            None => {
                self.publish(self.me.clone(), ledger)?;
                ledger.read(Some(&self.ticket))?
            }
        };
        let no_processes = Lineages::new();
        if self.ticket.is_at_front(&contents) {
            let me = self.me.clone();
            let occupancy = booking::occupancy(invocation, &me, &contents.bookings, &no_processes);
            if let Some(claim) = occupancy.deadlock() {
                return Ok(Err(claim.into()));
            }
            self.count_passes(&occupancy, ledger)?;
        }
        let me = self.me.clone();
        let occupancy = booking::occupancy(invocation, &me, &contents.bookings, &no_processes);
        let mut outlook = occupancy.outlook();
        let lookout = Lookout::new(ledger, &contents, &self.ticket, &me, &outlook.holders)?;
        self.outsiders.note_claims(&occupancy, waited);
        if !lookout.is_at_front {
            // Those at the front of its line act for it.
            outlook = Outlook {
                place: outlook.place + lookout.unread_ahead,
                ..Outlook::default()
            };
        }
        Ok(Ok(Vigil {
            bookings: contents.bookings,
            outlook,
            lookout,
            modified: contents.modified,
        }))
    }

    fn count_passes(&mut self, occupancy: &Occupancy, ledger: &Ledger) -> Result<(), ClaimError> {
        self.passes.note(&occupancy.outlook());
        let mut me = self.me.clone();
        self.mark(&mut me);
        if me == self.me {
            return Ok(());
        }
        self.publish(me, ledger)
    }

    /// Sleeps while one reading holds. Says whether an attempt is due.
    fn keep(
        &mut self,
        invocation: &Invocation,
        vigil: &Vigil,
        ledger: &Ledger,
        deadline: Deadline,
        status: &mut Status,
        news: &mut News,
    ) -> Result<bool, ClaimError> {
        let read_at = Instant::now();
        // The further back, the less depends on it, and the more of its kind there are.
        let ahead = vigil.lookout.ahead_in_line as u32;
        let second = Duration::from_secs(1);
        let heartbeat = SLOWEST_HEARTBEAT.min(second + second / 10 * ahead);
        let refresh = second + second / 2 * ahead;
        loop {
            if news.calls_for_attempt(invocation, vigil.lookout.is_at_front, status) {
                return Ok(true);
            }
            let since_attempt = self.attempted.elapsed();
            let time_left = deadline.time_left();
            let next = schedule::next_step(
                &self.last,
                &vigil.outlook,
                ahead == 0,
                since_attempt,
                time_left,
            );
            let pause = match next {
                Next::Sleep(pause) => pause.min(heartbeat),
                Next::Attempt { recheck } => {
                    self.recheck = recheck;
                    return Ok(true);
                }
            };
            self.ticket.stay_alive_for(pause);
            status.show(
                &self.me,
                &vigil.bookings,
                vigil.outlook.place,
                deadline.waited(),
            );
            let one_has_gone = vigil.lookout.sleep(pause)?;
            reap_stragglers();
            let age = read_at.elapsed();
            let is_outdated = age >= refresh && ledger.modified() != vigil.modified;
            let is_old = age >= SLOWEST_REFRESH && vigil.lookout.is_at_front;
            if one_has_gone || is_outdated || is_old || self.ticket.is_deleted() {
                return Ok(false);
            }
        }
    }
}

fn open_ledger(invocation: &Invocation) -> Result<Ledger, ClaimError> {
    Ledger::open_or_create(&invocation.context.env, invocation.is_simulated())
}

fn with_reach(booking: &Booking, reach: Reach) -> Booking {
    let mut booking = booking.clone();
    if let Some(waiting) = &mut booking.waiting {
        waiting.reach = reach;
    }
    booking
}

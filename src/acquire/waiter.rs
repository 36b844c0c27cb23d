//! Between attempts: keeping a place in the queue, and sleeping until the next attempt is due.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::schedule::{self, FIRST_RECHECK, LastAttempt, Next};
use super::status::Status;
use super::{Invocation, booking};
use crate::claims::{Ledger, LedgerContents, Locked, Obstructions, Ticket};
use crate::error::Error;
use crate::gpu::GpuPosition;
use crate::policy::Wait;
use crate::select::{Booking, Lineages, Occupancy, Plan, Refusal, Verdict};

/// The ledger is read again this often even if its folder looks untouched.
const SLOWEST_REFRESH: Duration = Duration::from_secs(60);
/// The longest that the queue is asked to wait for one attempt, whatever `--probe-timeout` says.
const LONGEST_ATTEMPT: Duration = Duration::from_secs(300);

pub(super) struct Waiter<'a> {
    invocation: &'a Invocation,
    started: Instant,
    ticket: Option<Ticket>,
    /// `None` until an attempt has failed.
    place: Option<Place>,
    /// What `LastAttempt::recheck` will be if the attempt under way fails.
    recheck: Duration,
    status: Status,
}

struct Place {
    me: Booking,
    last: LastAttempt,
    attempted: Instant,
}

impl<'a> Waiter<'a> {
    pub fn new(invocation: &'a Invocation) -> Self {
        Self {
            invocation,
            started: Instant::now(),
            ticket: None,
            place: None,
            recheck: FIRST_RECHECK,
            status: Status::new(&invocation.context.env, invocation.quiet),
        }
    }

    pub fn has_time(&self) -> bool {
        !self.time_left().is_zero()
    }

    fn time_left(&self) -> Duration {
        match self.invocation.context.request().wait() {
            _ if self.invocation.dry_run => Duration::ZERO,
            Wait::No => Duration::ZERO,
            Wait::For(limit) => limit.saturating_sub(self.started.elapsed()),
            Wait::Forever => Duration::MAX,
        }
    }

    pub fn is_queued(&self) -> bool {
        self.place.is_some()
    }

    pub fn waited(&self) -> Duration {
        if self.is_queued() {
            self.started.elapsed()
        } else {
            Duration::ZERO
        }
    }

    /// A waiter that is silent for a few seconds is passed over, and a driver can take longer.
    pub fn announce_attempt(&self) {
        if let Some(ticket) = &self.ticket {
            ticket.stay_alive_for(self.invocation.source.timeout.min(LONGEST_ATTEMPT));
        }
    }

    /// The ticket, unless someone has removed it from the folder.
    pub fn ticket_in(&mut self, ledger: &Ledger) -> Option<&Ticket> {
        self.ticket.take_if(|ticket| !ticket.is_in(ledger));
        self.ticket.as_ref()
    }

    pub fn leave(&mut self) {
        self.ticket = None;
    }

    /// Takes a place in the queue, or keeps the one that it has.
    pub fn join(
        &mut self,
        locked: &Locked,
        contents: &LedgerContents,
        plan: &Plan,
        occupancy: &Occupancy,
        verdicts: &BTreeMap<GpuPosition, Verdict>,
    ) -> Result<(), Error> {
        if self.ticket.is_none() {
            self.ticket = Some(locked.enqueue(occupancy.me, contents)?);
        }
        self.status.note_attempt(plan, verdicts);
        self.place = Some(Place {
            me: occupancy.me.clone(),
            last: LastAttempt {
                outlook: occupancy.outlook(),
                fewest: plan.fewest(),
                recheck: self.recheck,
            },
            attempted: Instant::now(),
        });
        Ok(())
    }

    /// Returns when the next attempt is due. With no time left, it gives up with `refusal`.
    pub fn wait(&mut self, mut refusal: Refusal) -> Result<(), Error> {
        if !self.has_time() {
            refusal.gave_up_after = Some(self.started.elapsed());
            return Err(refusal.into());
        }
        let env = &self.invocation.context.env;
        if let Some(ledger) = Ledger::open(env, self.invocation.is_simulated())? {
            while !self.read_and_sleep(&ledger)? {}
        }
        Ok(())
    }

    /// Reads the ledger, and sleeps while that reading holds. Says whether an attempt is due.
    fn read_and_sleep(&mut self, ledger: &Ledger) -> Result<bool, Error> {
        let modified = ledger.modified();
        let read_at = Instant::now();
        self.ticket_in(ledger);
        let (Some(ticket), Some(place)) = (&self.ticket, &self.place) else {
            return Ok(true);
        };
        let contents = ledger.read(Some(ticket))?;
        let no_processes = Lineages::new();
        let occupancy = booking::occupancy(
            self.invocation,
            &place.me,
            &contents.bookings,
            &no_processes,
        );
        let outlook = occupancy.outlook();
        let obstructions = Obstructions::new(ledger, &contents, &outlook);
        // Far back in the queue, only the status line needs a fresh reading, and each costs more.
        let refresh = Duration::from_secs(1) + Duration::from_millis(50) * outlook.place as u32;
        let mut last_beat: Option<Instant> = None;
        loop {
            let since_attempt = place.attempted.elapsed();
            let pause =
                match schedule::next_step(&place.last, &outlook, since_attempt, self.time_left()) {
                    Next::Sleep(pause) => pause,
                    Next::Attempt { recheck } => {
                        self.recheck = recheck;
                        return Ok(true);
                    }
                };
            if last_beat.is_none_or(|at| at.elapsed() > Duration::from_millis(900)) {
                ticket.stay_alive_for(Duration::ZERO);
                let is_news = last_beat.is_none();
                self.status
                    .show(&occupancy, outlook.place, self.started.elapsed(), is_news);
                last_beat = Some(Instant::now());
            }
            let one_has_gone = obstructions.sleep(pause)?;
            let age = read_at.elapsed();
            if one_has_gone
                || age > SLOWEST_REFRESH
                || (age > refresh && ledger.modified() != modified)
            {
                return Ok(false);
            }
        }
    }
}

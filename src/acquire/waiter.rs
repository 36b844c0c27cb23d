//! A launch's willingness to wait: what it does after a failed attempt, and when it gives up.

use std::time::{Duration, Instant, SystemTime};

use super::news::News;
use super::place::{Place, Waking};
use super::status::Status;
use super::trouble::{self, LONGEST_FAULT, Response, Setback};
use super::{Invocation, booking};
use crate::claims::{ClaimError, Ledger, LedgerContents, Locked, Ticket};
use crate::error::Error;
use crate::gpu::{FaultKind, Inventory};
use crate::policy::{HostFile, Wait};
use crate::probe::Patience;
use crate::select::{Booking, Bookings, EndOfWait, Lineages, Plan};

/// The longest that the queue is asked to wait for one attempt, whatever `--probe-timeout` says.
const LONGEST_ATTEMPT: Duration = Duration::from_secs(300);
/// A waiter says sooner than other launches that the lock is stuck, since it will try again.
const SHORTEST_LOCK_PATIENCE: Duration = Duration::from_millis(250);
const LONGEST_LOCK_PATIENCE: Duration = Duration::from_secs(2);

/// When a launch began, and how long it may wait.
#[derive(Clone, Copy)]
pub(super) struct Deadline {
    started: Instant,
    wait: Wait,
}

impl Deadline {
    pub fn waited(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn time_left(&self) -> Duration {
        match self.wait {
            Wait::No => Duration::ZERO,
            Wait::For(limit) => limit.saturating_sub(self.waited()),
            Wait::Forever => Duration::MAX,
        }
    }
}

/// It keeps its place in the queue until it is dropped.
pub struct Waiter {
    deadline: Deadline,
    pub(super) patience: Patience,
    /// `None` until it has found the GPUs busy.
    place: Option<Place>,
    /// Why the queue would not take it.
    turned_away: Option<EndOfWait>,
    attempt: Attempt,
    most_gpus_seen: usize,
    /// When the present fault began.
    trouble: Option<Instant>,
    has_waited: bool,
    status: Status,
    news: News,
}

/// The attempt that is under way, or has just failed.
struct Attempt {
    started: Instant,
    gpus_seen: usize,
    hung_cards: Vec<u32>,
}

impl Attempt {
    fn new() -> Self {
        Self {
            started: Instant::now(),
            gpus_seen: 0,
            hung_cards: Vec::new(),
        }
    }
}

impl Waiter {
    pub fn new(invocation: &Invocation) -> Self {
        let wait = invocation.context.request().wait();
        Self {
            deadline: Deadline {
                started: Instant::now(),
                wait: if invocation.dry_run { Wait::No } else { wait },
            },
            patience: Patience::new(invocation.source.timeout),
            place: None,
            turned_away: None,
            attempt: Attempt::new(),
            most_gpus_seen: 0,
            trouble: None,
            has_waited: false,
            news: News::new(invocation),
            status: Status::new(&invocation.context.env, invocation.quiet),
        }
    }

    pub fn waited(&self) -> Duration {
        if self.has_waited {
            self.deadline.waited()
        } else {
            Duration::ZERO
        }
    }

    /// The one to go by in the next attempt.
    pub fn host_file(&mut self) -> &HostFile {
        self.news.host_file(&mut self.status)
    }

    pub(super) fn has_time(&self) -> bool {
        !self.deadline.time_left().is_zero()
    }

    pub(super) fn is_queued(&self) -> bool {
        self.place.is_some()
    }

    pub(super) fn ticket(&self) -> Option<&Ticket> {
        self.place.as_ref().map(|place| &place.ticket)
    }

    pub(super) fn begin_attempt(&mut self) {
        self.attempt = Attempt::new();
        self.status.wipe();
        // A waiter that is silent for some seconds is passed over, and a driver can take longer.
        if let Some(ticket) = self.ticket() {
            ticket.stay_alive_for(self.patience.timeout.min(LONGEST_ATTEMPT));
        }
    }

    pub(super) fn note_machine(&mut self, inventory: &Inventory) {
        self.attempt.gpus_seen = inventory.gpus.len();
        self.most_gpus_seen = self.most_gpus_seen.max(inventory.gpus.len());
        let gpus = inventory.gpus.iter();
        let hung = gpus.filter(|gpu| gpu.fault_kind == Some(FaultKind::Hung));
        self.attempt.hung_cards = hung.map(|gpu| gpu.driver_index).collect();
    }

    /// This launch, as selection weighs it.
    pub(super) fn booking(&self, invocation: &Invocation, plan: &Plan, all: &Bookings) -> Booking {
        let mut me = booking::own(invocation, plan, all);
        if let Some(place) = &self.place {
            place.mark(&mut me);
        }
        me
    }

    pub(super) fn lock<'a>(&self, ledger: &'a Ledger) -> Result<Locked<'a>, ClaimError> {
        if self.deadline.wait == Wait::No {
            return ledger.lock();
        }
        let time_left = self.deadline.time_left();
        ledger.lock_within(time_left.clamp(SHORTEST_LOCK_PATIENCE, LONGEST_LOCK_PATIENCE))
    }

    /// Takes a place in the queue, or brings the one that it has up to date. `contents` is the reading
    /// on which the attempt failed.
    pub(super) fn join(
        &mut self,
        invocation: &Invocation,
        plan: &Plan,
        lineages: &Lineages,
        ledger: &Ledger,
        contents: LedgerContents,
    ) -> Result<(), ClaimError> {
        if !self.has_time() {
            return Ok(());
        }
        let me = self.booking(invocation, plan, &contents.bookings);
        let occupancy = booking::occupancy(invocation, &me, &contents.bookings, lineages);
        self.status.note_attempt(plan, &occupancy);
        let waited = self.deadline.waited();
        match &mut self.place {
            Some(place) => place.update(plan, &occupancy, ledger, waited)?,
            None => match Place::take(plan, &occupancy, ledger, &contents)? {
                Ok(place) => self.place = Some(place),
                Err(why) => self.turned_away = Some(why),
            },
        }
        if let Some(place) = &mut self.place {
            place.note_failure(invocation, contents);
        }
        Ok(())
    }

    /// Returns when the launch is to try again after `error`, or else with what it ends on.
    pub fn outlast(&mut self, mut error: Error, invocation: &Invocation) -> Result<(), Error> {
        if let Some(why) = self.turned_away.take() {
            return Err(self.ending(error, why));
        }
        let setback = Setback::of(&error, self.attempt.gpus_seen < self.most_gpus_seen);
        let is_crowded_out = setback == Setback::Fault && self.is_crowded_out(invocation);
        let is_to_wait = match setback {
            Setback::Busy | Setback::Locked => self.deadline.wait != Wait::No,
            // A launch that meets a fault at its start has no place to lose.
            Setback::Fault => self.has_waited || is_crowded_out,
            Setback::Final => false,
        };
        if !is_to_wait {
            return Err(error);
        }
        self.has_waited = true;
        if let (Error::Claim(ClaimError::Stuck { locked_for, .. }), Some(since)) =
            (&mut error, self.trouble)
        {
            *locked_for = since.elapsed();
        }
        if !self.has_time() {
            return Err(self.ending(error, EndOfWait::After(self.waited())));
        }
        if is_crowded_out {
            // Asking again starts at the back of the driver's own queue, so the same time would not do.
            self.patience = Patience::new(self.patience.timeout.saturating_mul(2));
            self.trouble = Some(Instant::now());
            self.status.say_driver_is_crowded();
            return Ok(());
        }
        self.patience.hung_cards = std::mem::take(&mut self.attempt.hung_cards);
        match setback {
            Setback::Busy => self.wait_for_turn(error, invocation),
            _ => self.sit_out(setback, error, invocation),
        }
    }

    /// Whether the driver did not start in time for this launch, while others got as far as the claim
    /// folder. Some drivers start only one client at a time.
    fn is_crowded_out(&self, invocation: &Invocation) -> bool {
        let took = self.attempt.started.elapsed();
        if self.attempt.gpus_seen > 0 || took < self.patience.timeout || !self.has_time() {
            return false;
        }
        let ledger = Ledger::open(&invocation.context.env, invocation.is_simulated());
        let modified = ledger.ok().flatten().and_then(|ledger| ledger.modified());
        modified > SystemTime::now().checked_sub(took)
    }

    fn wait_for_turn(&mut self, refusal: Error, invocation: &Invocation) -> Result<(), Error> {
        self.trouble = None;
        self.patience.timeout = invocation.source.timeout;
        let Some(place) = &mut self.place else {
            return Err(refusal);
        };
        match place.sleep(invocation, self.deadline, &mut self.status, &mut self.news) {
            Ok(Waking::Attempt) => Ok(()),
            Ok(Waking::Deadlock(claim)) => Err(self.ending(refusal, EndOfWait::Deadlock(claim))),
            Err(error) => self.sit_out(Setback::Fault, error.into(), invocation),
        }
    }

    fn sit_out(
        &mut self,
        setback: Setback,
        error: Error,
        invocation: &Invocation,
    ) -> Result<(), Error> {
        // Only asking it again can show that a hung card is back.
        self.patience.hung_cards.clear();
        if self.trouble.is_none() {
            let limit = (setback == Setback::Fault).then_some(LONGEST_FAULT);
            self.status.say_trouble(&error, limit);
        }
        let lasted = self.trouble.get_or_insert(self.attempt.started).elapsed();
        let Response::Retry { after, steps_aside } = trouble::respond(setback, lasted) else {
            return Err(self.ending(error, EndOfWait::After(self.waited())));
        };
        let pause = after.min(self.deadline.time_left());
        if let Some(place) = &mut self.place {
            if steps_aside {
                place.step_aside(invocation);
            }
            place.ticket.stay_alive_for(pause);
        }
        std::thread::sleep(pause);
        Ok(())
    }

    fn ending(&self, error: Error, why: EndOfWait) -> Error {
        match error {
            Error::Refused(mut refusal) => {
                refusal.end_of_wait = Some(why);
                refusal.into()
            }
            cause => Error::GaveUp {
                waited: self.deadline.waited(),
                cause: cause.into(),
            },
        }
    }
}

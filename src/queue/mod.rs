//! `--wait`: what a launch does between a failed attempt and the next.
//!
//! A waiter writes a *ticket* into the claim folder, which gives it its place, and sleeps until an
//! attempt might succeed. There is no daemon: every launch works out the order of service from the
//! tickets for itself, in `select::order`. `claims::reading` explains a *line* and its *front*.

mod deadlock;
mod outsiders;
mod place;
mod schedule;
mod situation;
mod status;
#[cfg(test)]
mod tests;
mod ticket;
mod wakeups;

use std::time::{Duration, Instant, SystemTime};

use crate::claims::record::Name;
use crate::claims::{ClaimError, Ledger, LedgerReading};
use crate::error::Error;
use crate::os::child::reap_stragglers;
use crate::os::descriptors::wait_for_input;
use crate::os::{cancellation, is_disk_full};
use crate::policy::load::HostFileFollower;
use crate::policy::{HostFile, Wait};
use crate::report::write::WriteError;
use crate::select::{Booking, EndOfWait, Launch, Occupancy, Plan, Retry, Survey};
use place::Place;
use schedule::{FIRST_RECHECK, LastAttempt, NextStep};
use situation::Situation;
use status::StatusLine;
use wakeups::Wakeups;

/// The longest that the queue is asked to wait for one attempt, whatever `--probe-timeout` says.
const LONGEST_ATTEMPT: Duration = Duration::from_secs(300);
/// A waiter says sooner than other launches that the lock is stuck, since it will try again.
const SHORTEST_LOCK_PATIENCE: Duration = Duration::from_millis(250);
const LONGEST_LOCK_PATIENCE: Duration = Duration::from_secs(2);
/// At the front of a line, the ledger is read again this often even if its folder looks untouched.
const SLOWEST_REFRESH: Duration = Duration::from_secs(60);
const SLOWEST_HEARTBEAT: Duration = Duration::from_secs(30);

/// A waiter puts up with a fault for this long, since a brief one must not empty the whole queue.
const LONGEST_FAULT: Duration = Duration::from_secs(600);
/// The fault may be this launch's alone, such as its user's quota. After this long it lets others pass.
const LONGEST_HOLD: Duration = Duration::from_secs(30);
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
/// A driver that hangs keeps the process that asked it, so it must not be asked often.
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

/// A launch that is willing to wait. It keeps its place in the queue until it is dropped.
pub struct Waiter {
    state: State,
    started: Instant,
    /// `Duration::MAX` for a wait with no limit.
    limit: Duration,
    has_waited: bool,
    attempt_started: Instant,
    /// How long the driver gets in the present attempt.
    attempt_timeout: Duration,
    most_gpus_seen: usize,
    /// When the present fault began, if there is one.
    failing_since: Option<Instant>,
    host_file: HostFileFollower,
    status: StatusLine,
}

enum State {
    /// It has not yet found the GPUs busy.
    Arriving,
    Queued(Box<Queued>),
    /// The queue would not take it, for this reason.
    TurnedAway(EndOfWait),
}

struct Queued {
    place: Place,
    last_attempt: LastAttempt,
    last_attempt_ended: Instant,
    /// What `LastAttempt::recheck` will be if the attempt under way fails.
    next_recheck: Duration,
    /// The reading on which the last attempt failed. It is used again, since one costs much in a long queue.
    reading: Option<LedgerReading>,
}

/// What a failed attempt means to a launch that is willing to wait.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Setback {
    Busy,
    /// Another launch was stopped while it held the folder's lock.
    Locked,
    /// The driver, a card or the disk is failing.
    Fault,
    /// The driver did not start in time, while other launches did. Some start one client at a time.
    CrowdedDriver,
}

impl Waiter {
    /// `None` for a launch that does not wait.
    pub fn new(launch: &Launch) -> Option<Self> {
        let limit = match launch.request().wait() {
            _ if launch.dry_run => return None,
            Wait::No => return None,
            Wait::For(limit) => limit,
            Wait::Forever => Duration::MAX,
        };
        Some(Self {
            state: State::Arriving,
            started: Instant::now(),
            limit,
            has_waited: false,
            attempt_started: Instant::now(),
            attempt_timeout: launch.source.timeout,
            most_gpus_seen: 0,
            failing_since: None,
            host_file: HostFileFollower::new(
                &launch.env,
                launch.is_simulated(),
                launch.host.clone(),
            ),
            status: StatusLine::new(&launch.env, launch.quiet),
        })
    }

    /// Zero for a launch that started at its first attempt.
    pub fn waited(&self) -> Duration {
        match self.has_waited {
            true => self.started.elapsed(),
            false => Duration::ZERO,
        }
    }

    pub fn has_time(&self) -> bool {
        !self.time_left().is_zero()
    }

    fn time_left(&self) -> Duration {
        self.limit.saturating_sub(self.started.elapsed())
    }

    pub fn is_queued(&self) -> bool {
        self.place().is_some()
    }

    fn place(&self) -> Option<&Place> {
        match &self.state {
            State::Queued(queued) => Some(&queued.place),
            State::Arriving | State::TurnedAway(_) => None,
        }
    }

    pub fn ticket_name(&self) -> Option<&Name> {
        self.place()?.ticket.name()
    }

    pub fn lock_patience(&self) -> Duration {
        self.time_left()
            .clamp(SHORTEST_LOCK_PATIENCE, LONGEST_LOCK_PATIENCE)
    }

    /// Adds to the launch's booking what only its time in the queue shows.
    pub fn add_seniority(&self, me: &mut Booking) {
        if let Some(place) = self.place() {
            place.seniority.add_to(me);
        }
    }

    /// `timeout` is how long the driver will get.
    pub fn begin_attempt(&mut self, timeout: Duration) {
        self.attempt_started = Instant::now();
        self.attempt_timeout = timeout;
        self.status.wipe();
        // A waiter that is silent for some seconds is passed over, and a driver can take longer.
        if let Some(place) = self.place() {
            place.ticket.stay_alive_for(timeout.min(LONGEST_ATTEMPT));
        }
    }

    /// Takes a place in the queue, or brings the one that it has up to date. `reading` is the one on
    /// which the attempt failed.
    pub fn join(
        &mut self,
        plan: &Plan,
        me: &Booking,
        survey: &Survey,
        ledger: &Ledger,
        reading: LedgerReading,
    ) -> Result<(), ClaimError> {
        if !self.has_time() {
            return Ok(());
        }
        let occupancy = Occupancy::new(plan.launch, me, &reading.bookings).with_survey(survey);
        self.status.note_attempt(plan, &occupancy);
        match &mut self.state {
            State::Queued(queued) => {
                queued
                    .place
                    .update(plan, &occupancy, ledger, self.started.elapsed())?;
                queued.note_failure(plan.launch, reading);
            }
            state => match Place::take(plan, &occupancy, ledger, &reading)? {
                Ok(place) => {
                    *state = State::Queued(Queued::new(place, plan.launch, reading).into())
                }
                Err(why) => *state = State::TurnedAway(why),
            },
        }
        Ok(())
    }

    /// Returns when the launch is to try again after `error`, or else with what it ends on.
    /// `gpus_seen` is how many the failed attempt was shown. `before_sleep` is called whenever the
    /// waiter has its place, and has said so.
    pub fn wait(
        &mut self,
        launch: &Launch,
        error: Error,
        gpus_seen: usize,
        before_sleep: &mut dyn FnMut(),
    ) -> Result<Setback, Error> {
        // The signal may be what broke off the attempt, which is then no fault to speak of.
        check_not_cancelled()?;
        if let State::TurnedAway(why) = &self.state {
            return Err(self.give_up(error, why.clone()));
        }
        let Some(setback) = self.setback_of(launch, &error, gpus_seen) else {
            return Err(error);
        };
        self.has_waited = true;
        if !self.has_time() {
            return Err(self.give_up(error, EndOfWait::After(self.waited())));
        }
        match setback {
            Setback::Busy => {
                self.failing_since = None;
                match self.sleep(launch, before_sleep) {
                    Ok(None) => check_not_cancelled().map(|()| Setback::Busy),
                    Ok(Some(claim)) => Err(self.give_up(error, EndOfWait::Deadlock(claim.into()))),
                    Err(fault) => self.pause(launch, Setback::Fault, fault.into(), before_sleep),
                }
            }
            Setback::CrowdedDriver => {
                self.failing_since = Some(Instant::now());
                self.status.say_driver_is_crowded();
                Ok(setback)
            }
            Setback::Locked | Setback::Fault => self.pause(launch, setback, error, before_sleep),
        }
    }

    /// The host file to go by in the next attempt: as it is now, or as it last was good.
    pub fn host_file(&mut self, launch: &Launch) -> HostFile {
        if let Err(error) = self.host_file.refresh() {
            self.status.say_host_file_is_bad(&Error::from(error));
        }
        HostFile {
            // Which GPUs are its job's was settled when the launch started.
            job_gpus: launch.host.job_gpus.clone(),
            ..self.host_file.last_good().clone()
        }
    }

    /// `None` for an error that waiting does not mend.
    fn setback_of(&mut self, launch: &Launch, error: &Error, gpus_seen: usize) -> Option<Setback> {
        self.most_gpus_seen = self.most_gpus_seen.max(gpus_seen);
        let is_fault = match error {
            Error::Refused(refusal) if refusal.retry() == Retry::Later => {
                return Some(Setback::Busy);
            }
            Error::Claim(ClaimError::Stuck { .. }) => return Some(Setback::Locked),
            Error::Refused(refusal) => refusal.is_of_a_fault() || gpus_seen < self.most_gpus_seen,
            // If the mask and the folder were fine when the launch joined, the machine has changed.
            Error::Mask(_) | Error::Claim(_) => true,
            Error::Report(WriteError::Io(_, error)) => is_disk_full(error),
            _ => false,
        };
        if is_fault && gpus_seen == 0 && self.has_time() && self.did_others_start(launch) {
            return Some(Setback::CrowdedDriver);
        }
        // A launch that meets a fault at its start has no place to lose.
        (is_fault && self.has_waited).then_some(Setback::Fault)
    }

    /// Whether this attempt ran out of time, while other launches got as far as the claim folder.
    fn did_others_start(&self, launch: &Launch) -> bool {
        let took = self.attempt_started.elapsed();
        let ledger = Ledger::open(&launch.env, launch.is_simulated());
        let modified = ledger.ok().flatten().and_then(|ledger| ledger.modified());
        took >= self.attempt_timeout && modified > SystemTime::now().checked_sub(took)
    }

    /// Sleeps until an attempt is due. In a deadlock it returns the claim that it would wait for in vain.
    fn sleep(
        &mut self,
        launch: &Launch,
        before_sleep: &mut dyn FnMut(),
    ) -> Result<Option<Booking>, ClaimError> {
        loop {
            let ledger = Ledger::open_or_create(&launch.env, launch.is_simulated())?;
            let started = Instant::now();
            let State::Queued(queued) = &mut self.state else {
                return Ok(None);
            };
            let reading = queued.next_reading(&ledger)?;
            let place = &mut queued.place;
            if place.ticket.is_at_front(&reading) {
                let occupancy = Occupancy::new(launch, &place.me, &reading.bookings);
                if let Some(claim) = deadlock::find(&occupancy) {
                    return Ok(Some(claim));
                }
                place.note_order(&Situation::of(&occupancy), &ledger)?;
            }
            let occupancy = Occupancy::new(launch, &place.me, &reading.bookings);
            place
                .outsiders
                .note_claims(&occupancy, self.started.elapsed());
            let mut situation = Situation::of(&occupancy);
            let wakeups = Wakeups::new(
                &ledger,
                &reading,
                &place.ticket,
                &place.me,
                &situation.blocking_waiters,
            )?;
            if !wakeups.is_at_front {
                // Behind the front it cannot start, so nothing but its place is of interest.
                situation = Situation {
                    place: situation.place + wakeups.unread_ahead,
                    ..Situation::default()
                };
            }
            let reading_took = started.elapsed();
            // The names of thousands of tickets are not kept while it sleeps.
            let reading = reading.without_names();
            if self.sleep_on(
                launch,
                &ledger,
                &reading,
                &situation,
                &wakeups,
                before_sleep,
            )? {
                return Ok(None);
            }
            // Readings are slow on an overloaded machine, and this makes them rare there too.
            sleep_until_signalled((reading_took * 2).saturating_sub(started.elapsed()));
        }
    }

    /// Sleeps for as long as one reading of the ledger stays true. Says whether an attempt is due.
    fn sleep_on(
        &mut self,
        launch: &Launch,
        ledger: &Ledger,
        reading: &LedgerReading,
        situation: &Situation,
        wakeups: &Wakeups,
        before_sleep: &mut dyn FnMut(),
    ) -> Result<bool, ClaimError> {
        let read_at = Instant::now();
        // Waiters further back wake less often, since there are more of them and less depends on each.
        let ahead = wakeups.ahead_in_line as u32;
        let second = Duration::from_secs(1);
        let heartbeat = SLOWEST_HEARTBEAT.min(second + second / 10 * ahead);
        let refresh = second + second / 2 * ahead;
        loop {
            // Only the front acts on a new host file, so that an edit does not send everybody to the driver.
            let has_new_rules = self.host_file(launch) != launch.host && wakeups.is_at_front;
            let has_lost_process = launch
                .attach
                .as_ref()
                .is_some_and(|it| !it.process.is_running());
            let time_left = self.time_left();
            let State::Queued(queued) = &mut self.state else {
                return Ok(true);
            };
            if has_new_rules || has_lost_process || cancellation::signal().is_some() {
                return Ok(true);
            }
            let since_attempt = queued.last_attempt_ended.elapsed();
            let pause = match schedule::next_step(
                &queued.last_attempt,
                situation,
                ahead == 0,
                since_attempt,
                time_left,
            ) {
                NextStep::Sleep(pause) => pause.min(heartbeat),
                NextStep::Attempt { recheck } => {
                    queued.next_recheck = recheck;
                    return Ok(true);
                }
            };
            let Place { ticket, me, .. } = &queued.place;
            ticket.stay_alive_for(pause);
            self.status.show(
                me,
                &reading.bookings,
                situation.place,
                self.started.elapsed(),
            );
            before_sleep();
            let one_has_gone = wakeups.sleep(pause)?;
            reap_stragglers();
            let age = read_at.elapsed();
            let is_outdated = age >= refresh && ledger.modified() != reading.modified;
            let is_old = age >= SLOWEST_REFRESH && wakeups.is_at_front;
            if one_has_gone || is_outdated || is_old || ticket.is_deleted() {
                return Ok(false);
            }
        }
    }

    /// Lets some time pass after a fault or a stuck lock, and keeps the place meanwhile.
    fn pause(
        &mut self,
        launch: &Launch,
        setback: Setback,
        error: Error,
        before_sleep: &mut dyn FnMut(),
    ) -> Result<Setback, Error> {
        if self.failing_since.is_none() {
            let limit = (setback == Setback::Fault).then_some(LONGEST_FAULT);
            self.status.say_trouble(&error, limit);
        }
        let lasted = self
            .failing_since
            .get_or_insert(self.attempt_started)
            .elapsed();
        let Some((pause, steps_aside)) = pause_after(setback, lasted) else {
            return Err(self.give_up(error, EndOfWait::After(self.waited())));
        };
        let pause = pause.min(self.time_left());
        if let State::Queued(queued) = &mut self.state {
            if steps_aside {
                // If the folder is what has failed, the others can do nothing either.
                let ledger = Ledger::open_or_create(&launch.env, launch.is_simulated());
                let _ = ledger.and_then(|ledger| queued.place.step_aside(&ledger));
            }
            queued.place.ticket.stay_alive_for(pause);
            before_sleep();
        }
        sleep_until_signalled(pause);
        check_not_cancelled()?;
        Ok(setback)
    }

    fn give_up(&self, mut error: Error, why: EndOfWait) -> Error {
        match (&mut error, self.failing_since) {
            (Error::Refused(refusal), _) => {
                refusal.end_of_wait = Some(why.into());
                return error;
            }
            // Each attempt waits for the lock only briefly, and knows nothing of the earlier ones.
            (Error::Claim(ClaimError::Stuck { locked_for, .. }), Some(since)) => {
                *locked_for = since.elapsed();
            }
            _ => {}
        }
        Error::GaveUp {
            waited: self.started.elapsed(),
            cause: error.into(),
        }
    }
}

impl Queued {
    fn new(place: Place, launch: &Launch, reading: LedgerReading) -> Self {
        let mut queued = Self {
            place,
            last_attempt: LastAttempt {
                situation: Situation::default(),
                recheck: FIRST_RECHECK,
            },
            last_attempt_ended: Instant::now(),
            next_recheck: FIRST_RECHECK,
            reading: None,
        };
        queued.note_failure(launch, reading);
        queued
    }

    fn note_failure(&mut self, launch: &Launch, reading: LedgerReading) {
        let occupancy = Occupancy::new(launch, &self.place.me, &reading.bookings);
        self.last_attempt = LastAttempt {
            situation: Situation::of(&occupancy),
            recheck: self.next_recheck,
        };
        self.last_attempt_ended = Instant::now();
        self.reading = Some(reading);
    }

    fn next_reading(&mut self, ledger: &Ledger) -> Result<LedgerReading, ClaimError> {
        if let Some(reading) = self.reading.take() {
            return Ok(reading);
        }
        self.place.restore(ledger)?;
        ledger.read(self.place.ticket.name())
    }
}

/// Fails once a signal has told the waiter to leave.
pub fn check_not_cancelled() -> Result<(), Error> {
    cancellation::signal().map_or(Ok(()), |signal| Err(Error::Cancelled(signal)))
}

/// `thread::sleep` would go on after the signal that cancels the wait.
fn sleep_until_signalled(limit: Duration) {
    wait_for_input(&[], Some(limit));
}

/// How long to pause after a setback that has `lasted` this long, and whether to let others pass
/// meanwhile. `None` once it is time to give up.
fn pause_after(setback: Setback, lasted: Duration) -> Option<(Duration, bool)> {
    // A lock keeps everybody out, so nobody could pass, and it ends when its holder is resumed.
    let is_fault = setback == Setback::Fault;
    let pause = (lasted / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
    (!is_fault || lasted < LONGEST_FAULT).then_some((pause, is_fault && lasted >= LONGEST_HOLD))
}

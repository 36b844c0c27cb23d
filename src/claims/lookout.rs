//! Sleeping until something in a waiter's way moves.
//!
//! A waiter watches two of those ahead in its line. At the front it also watches the claims, and the
//! waiters that keep it from a GPU. So the cost of a long queue stays flat.

use std::collections::BTreeSet;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::resource::{Resource, getrlimit};

use super::liveness::Judge;
use super::record::Name;
use super::{ClaimError, Ledger, LedgerContents, Ticket, bell};
use crate::os::process::ProcessHandle;
use crate::select::Booking;

/// How often the first in a line looks at what cannot wake it, such as a claim in another container.
const GLANCE: Duration = Duration::from_millis(10);
/// What wakes the first in a line wakes the rest of the front too. Each lets the one before go first.
const STAGGER: Duration = Duration::from_millis(5);
const LONGEST_STAGGER: Duration = Duration::from_millis(80);

pub struct Lookout<'a> {
    ledger: &'a Ledger,
    judge: Judge<'a>,
    /// How many are ahead in the waiter's own line.
    pub ahead_in_line: usize,
    /// Those of them that the reading left unopened.
    pub unread_ahead: usize,
    pub is_at_front: bool,
    /// Each polls as ready when a waiter leaves or a job's process ends.
    alarms: Vec<(OwnedFd, PollFlags)>,
    most_alarms: usize,
    /// Checked after every sleep, since a waiter that is stopped sets off no alarm.
    watched: Vec<Name>,
    without_alarm: Vec<Name>,
}

impl<'a> Lookout<'a> {
    /// `holders` is `Outlook::holders`.
    pub fn new(
        ledger: &'a Ledger,
        contents: &LedgerContents,
        ticket: &Ticket,
        me: &Booking,
        holders: &BTreeSet<String>,
    ) -> Result<Self, ClaimError> {
        let own = ticket.name();
        let line = own.map(Name::line);
        let mut ahead: Vec<&Name> = contents.tickets.iter().collect();
        ahead.retain(|&name| Some(name) < own && Some(name.line()) == line);
        let read = ahead.partition_point(|name| !contents.is_behind_the_front(name));
        let mut lookout = Self {
            ledger,
            judge: Judge::new(&ledger.folder, contents.tickets.len()),
            ahead_in_line: ahead.len(),
            unread_ahead: ahead.len() - read,
            is_at_front: ticket.is_at_front(contents),
            alarms: Vec::new(),
            // The rest are for reading the folder, and for the driver.
            most_alarms: getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(soft, _)| soft / 4)
                as usize,
            watched: Vec::new(),
            without_alarm: Vec::new(),
        };
        if lookout.is_at_front {
            // Of those ahead, the stopped ones are not in the reading, and are not waited for.
            ahead.retain(|&name| contents.files.values().any(|live| live == name));
            lookout.ahead_in_line = ahead.len();
            let holders = holders
                .iter()
                .filter_map(|run_id| contents.files.get(run_id));
            for name in holders.chain(ahead.first().copied()) {
                lookout.watch_waiter(name);
            }
            // All of them, since the end of any changes how many GPUs its user holds.
            for claim in &contents.bookings.claims {
                lookout.watch_claim(claim, contents);
            }
        } else {
            lookout.watch_line(&ahead, me.most_at_once())?;
        }
        Ok(lookout)
    }

    /// The nearest, in case all those ahead are stopped; and the one whose leaving makes room at the front.
    fn watch_line(&mut self, ahead: &[&Name], front_size: usize) -> Result<(), ClaimError> {
        let far_end = ahead.len().saturating_sub(front_size - 1);
        for part in [ahead, &ahead[..far_end]] {
            // With none alive, watching one that is not brings another reading at once.
            let mut chosen = part.last().copied();
            for &name in part.iter().rev() {
                if self.judge.is_live(name)? {
                    chosen = Some(name);
                    break;
                }
            }
            if let Some(name) = chosen {
                self.watch_waiter(name);
            }
        }
        Ok(())
    }

    fn watch_waiter(&mut self, ticket: &Name) {
        let bell = bell::listen(&self.ledger.folder, ticket);
        // Asking for no events leaves only the hang-up.
        self.watch(ticket, bell.map(|bell| (bell.into(), PollFlags::empty())));
    }

    fn watch_claim(&mut self, claim: &Booking, contents: &LedgerContents) {
        let process = (claim.pid_is_current).then(|| ProcessHandle::open(claim.pid));
        let running = process.flatten().filter(|process| !process.has_ended());
        if let Some(name) = contents.files.get(&claim.run_id) {
            self.watch(name, running.map(|it| (it.into(), PollFlags::POLLIN)));
        }
    }

    fn watch(&mut self, name: &Name, alarm: Option<(OwnedFd, PollFlags)>) {
        if self.watched.contains(name) {
            return;
        }
        self.watched.push(name.clone());
        match alarm.filter(|_| self.alarms.len() < self.most_alarms) {
            Some(alarm) => self.alarms.push(alarm),
            None => self.without_alarm.push(name.clone()),
        }
    }

    /// Sleeps for at most `limit`, and says whether anything watched has gone.
    pub fn sleep(&self, limit: Duration) -> Result<bool, ClaimError> {
        let has_gone = self.await_alarm(limit)? || self.is_any_gone(&self.watched)?;
        if has_gone {
            std::thread::sleep(LONGEST_STAGGER.min(STAGGER * self.ahead_in_line as u32));
        }
        Ok(has_gone)
    }

    fn await_alarm(&self, limit: Duration) -> Result<bool, ClaimError> {
        let started = Instant::now();
        let glance = match self.without_alarm.len() {
            0 => limit,
            // Each further one makes a glance dearer, and each place further back less urgent.
            count => GLANCE * (1 + count / 8 + self.ahead_in_line.pow(2).min(10_000)) as u32,
        };
        let mut alarms: Vec<PollFd> = (self.alarms.iter())
            .map(|(alarm, events)| PollFd::new(alarm.as_fd(), *events))
            .collect();
        loop {
            if self.is_any_gone(&self.without_alarm)? {
                return Ok(true);
            }
            let left = limit.saturating_sub(started.elapsed());
            if left.is_zero() {
                return Ok(false);
            }
            let rounded_up = glance.min(left) + Duration::from_micros(999);
            let timeout = PollTimeout::try_from(rounded_up).unwrap_or(PollTimeout::MAX);
            if poll(&mut alarms, timeout).is_ok_and(|ready| ready > 0) {
                return Ok(true);
            }
        }
    }

    fn is_any_gone(&self, names: &[Name]) -> Result<bool, ClaimError> {
        for name in names {
            if !self.judge.is_live(name)? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

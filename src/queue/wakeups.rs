//! What wakes a sleeping waiter.
//!
//! A waiter watches two of those ahead in its line. At the front it watches the claims instead, and
//! the waiters that keep it from a GPU. So each waiter costs the same however long the queue is.

use std::collections::BTreeSet;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::resource::{Resource, getrlimit};

use super::ticket::Ticket;
use crate::claims::record::Name;
use crate::claims::{ClaimError, Ledger, LedgerReading, LivenessCheck, bell};
use crate::os::cancellation;
use crate::os::process::ProcessHandle;
use crate::select::Booking;

/// The first in a line checks this often on what has no descriptor to wake it, such as a claim from
/// another container.
const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// The end of a job wakes the whole front of a line. Each waiter pauses this long for every one ahead
/// of it, so that they try in their order and not all at once.
const STAGGER: Duration = Duration::from_millis(5);
const LONGEST_STAGGER: Duration = Duration::from_millis(80);

pub struct Wakeups<'a> {
    ledger: &'a Ledger,
    check: LivenessCheck<'a>,
    /// How many are ahead in the waiter's own line.
    pub ahead_in_line: usize,
    /// How many of those are behind the front, so that their tickets were not read.
    pub unread_ahead: usize,
    pub is_at_front: bool,
    /// Each polls as ready when a waiter leaves or a job's process ends.
    descriptors: Vec<(OwnedFd, PollFlags)>,
    most_descriptors: usize,
    /// These are checked after every sleep, since no descriptor tells that a waiter has been stopped.
    watched: Vec<Name>,
    /// Those of them that have no descriptor.
    polled: Vec<Name>,
}

impl<'a> Wakeups<'a> {
    /// `blocking_waiters` are the run ids of the waiters for which an idle GPU is kept from this one.
    pub fn new(
        ledger: &'a Ledger,
        reading: &LedgerReading,
        ticket: &Ticket,
        me: &Booking,
        blocking_waiters: &BTreeSet<String>,
    ) -> Result<Self, ClaimError> {
        let own = ticket.name();
        let line = own.map(Name::line);
        let mut ahead: Vec<&Name> = reading.tickets.iter().collect();
        ahead.retain(|&name| Some(name) < own && Some(name.line()) == line);
        let read = ahead.partition_point(|name| !reading.is_behind_the_front(name));
        let mut wakeups = Self {
            ledger,
            check: LivenessCheck::new(&ledger.folder, reading.tickets.len()),
            ahead_in_line: ahead.len(),
            unread_ahead: ahead.len() - read,
            is_at_front: ticket.is_at_front(reading),
            descriptors: Vec::new(),
            // The other descriptors are needed for reading the folder, and for the driver.
            most_descriptors: getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(soft, _)| soft / 4)
                as usize,
            watched: Vec::new(),
            polled: Vec::new(),
        };
        if wakeups.is_at_front {
            // Stopped waiters are passed over, so they do not count as being ahead.
            ahead.retain(|&name| reading.files.values().any(|live| live == name));
            wakeups.ahead_in_line = ahead.len();
            let blocking_waiters = blocking_waiters
                .iter()
                .filter_map(|run_id| reading.files.get(run_id));
            for name in blocking_waiters.chain(ahead.first().copied()) {
                wakeups.watch_waiter(name);
            }
            // Every claim matters, since the end of any changes how many GPUs its user holds, and so the order.
            for claim in &reading.bookings.claims {
                wakeups.watch_claim(claim, reading);
            }
        } else {
            wakeups.watch_line(&ahead, me.most_at_once())?;
        }
        Ok(wakeups)
    }

    /// Watches two of those ahead. One is the waiter whose leaving brings this one to the front. The
    /// other is the nearest, because this one also gets there if all before it are stopped.
    fn watch_line(&mut self, ahead: &[&Name], front_size: usize) -> Result<(), ClaimError> {
        let far_end = ahead.len().saturating_sub(front_size - 1);
        for part in [ahead, &ahead[..far_end]] {
            // If none is alive, a dead one is watched, which leads to another reading at once.
            let mut chosen = part.last().copied();
            for &name in part.iter().rev() {
                if self.check.is_live(name)? {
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

    fn watch_claim(&mut self, claim: &Booking, reading: &LedgerReading) {
        let process = (claim.pid_is_current).then(|| ProcessHandle::open(claim.pid));
        let running = process.flatten().filter(|process| !process.has_ended());
        if let Some(name) = reading.files.get(&claim.run_id) {
            self.watch(name, running.map(|it| (it.into(), PollFlags::POLLIN)));
        }
    }

    fn watch(&mut self, name: &Name, descriptor: Option<(OwnedFd, PollFlags)>) {
        if self.watched.contains(name) {
            return;
        }
        self.watched.push(name.clone());
        match descriptor.filter(|_| self.descriptors.len() < self.most_descriptors) {
            Some(descriptor) => self.descriptors.push(descriptor),
            None => self.polled.push(name.clone()),
        }
    }

    /// Sleeps for at most `limit`, and says whether anything watched has gone.
    pub fn sleep(&self, limit: Duration) -> Result<bool, ClaimError> {
        let has_gone = self.wait_for_descriptors(limit)? || self.is_any_gone(&self.watched)?;
        if has_gone {
            std::thread::sleep(LONGEST_STAGGER.min(STAGGER * self.ahead_in_line as u32));
        }
        Ok(has_gone)
    }

    fn wait_for_descriptors(&self, limit: Duration) -> Result<bool, ClaimError> {
        let started = Instant::now();
        let interval = match self.polled.len() {
            0 => limit,
            // Polling costs more with each file, and is less urgent with each place further back.
            count => POLL_INTERVAL * (1 + count / 8 + self.ahead_in_line.pow(2).min(10_000)) as u32,
        };
        let mut descriptors: Vec<PollFd> = (self.descriptors.iter())
            .map(|(descriptor, events)| PollFd::new(descriptor.as_fd(), *events))
            .collect();
        loop {
            if self.is_any_gone(&self.polled)? {
                return Ok(true);
            }
            let left = limit.saturating_sub(started.elapsed());
            if left.is_zero() || cancellation::signal().is_some() {
                return Ok(false);
            }
            let rounded_up = interval.min(left) + Duration::from_micros(999);
            let timeout = PollTimeout::try_from(rounded_up).unwrap_or(PollTimeout::MAX);
            if poll(&mut descriptors, timeout).is_ok_and(|ready| ready > 0) {
                return Ok(true);
            }
        }
    }

    fn is_any_gone(&self, names: &[Name]) -> Result<bool, ClaimError> {
        for name in names {
            if !self.check.is_live(name)? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

//! Whether a file in the folder still counts.

use std::fs::{File, Metadata, TryLockError};
use std::time::{Duration, SystemTime};

use nix::fcntl::OFlag;

use super::ClaimError;
use super::folder::Folder;
use super::record::{self, Name, Record};
use crate::os::clock;
use crate::os::files::read_up_to;
use crate::os::process::State;
use crate::select::Booking;

/// A waiter that is this late is passed over: it may be frozen where its state cannot be seen.
const SILENCE: Duration = Duration::from_secs(10);
/// A crowd that starts at once keeps each of its members from the CPU. Were they taken for frozen,
/// all would read the whole queue to find one that is not, and the crowding would never end.
const SILENCE_PER_WAITER: Duration = Duration::from_millis(50);

pub(super) enum Status {
    Live(Box<Booking>),
    /// A waiter that is not running. It keeps its place.
    Dormant(Box<Booking>),
    /// Locked by a live process, and yet not a record.
    Garbled,
    /// Its writer is about to lock it, or has died.
    Empty,
    Dead,
    /// No regular file that can be read.
    Foreign,
    Gone,
}

pub(super) struct Judge<'a> {
    folder: &'a Folder,
    longest_silence: Duration,
}

impl<'a> Judge<'a> {
    pub fn new(folder: &'a Folder, waiters: usize) -> Self {
        Self {
            folder,
            longest_silence: SILENCE + SILENCE_PER_WAITER * waiters as u32,
        }
    }

    /// No one test is right for every job. The lock covers `worker & exit` and other pid namespaces; the
    /// process covers a job that closes all its descriptors.
    pub fn status(&self, name: &Name) -> Result<Status, ClaimError> {
        let Some(file) = self.folder.open_file(name, OFlag::O_RDONLY)? else {
            return Ok(Status::Gone);
        };
        let Some(metadata) = file.metadata().ok().filter(Metadata::is_file) else {
            return Ok(Status::Foreign);
        };
        // Testing the lock now could get in the writer's way.
        if metadata.len() == 0 {
            return Ok(Status::Empty);
        }
        let is_claim = matches!(name, Name::Claim(_));
        let locked = is_locked(&file);
        if !locked && !is_claim {
            return Ok(Status::Dead);
        }
        let bytes =
            read_up_to(&file, record::MAX_BYTES).map_err(|error| self.folder.unusable(error))?;
        let Some(record) = Record::parse(&bytes) else {
            return Ok(if locked {
                Status::Garbled
            } else {
                Status::Dead
            });
        };
        let state = record.start.state(record.booking.pid);
        let is_silent = lateness(&metadata, record.clock_start) > Some(self.longest_silence);
        let mut booking = record.booking;
        booking.pid_is_current = state != State::Unknown;
        if !is_claim && (state == State::Stopped || is_silent) {
            booking.is_stopped = true;
            return Ok(Status::Dormant(booking.into()));
        }
        // The keeper of an attached claim lets go a moment after its process ends, and the next launch can be sooner.
        let is_lock_stale = booking.attached && record.start.has_ended(booking.pid);
        if state == State::Unknown && (!locked || is_lock_stale) {
            return Ok(Status::Dead);
        }
        Ok(Status::Live(booking.into()))
    }

    /// For asking again and again. A claim's lock, while it is held, settles the matter without reading anything.
    pub fn is_live(&self, name: &Name) -> Result<bool, ClaimError> {
        let is_held_claim = matches!(name, Name::Claim(_)) && is_held(self.folder, name)?;
        Ok(is_held_claim || matches!(self.status(name)?, Status::Live(_)))
    }
}

pub(super) fn is_dead(folder: &Folder, name: &Name) -> Result<bool, ClaimError> {
    Ok(matches!(Judge::new(folder, 0).status(name)?, Status::Dead))
}

pub(super) fn is_held(folder: &Folder, name: &Name) -> Result<bool, ClaimError> {
    let file = folder.open_file(name, OFlag::O_RDONLY)?;
    let written = file.filter(|file| file.metadata().is_ok_and(|file| file.len() > 0));
    Ok(written.is_some_and(|file| is_locked(&file)))
}

/// A shared lock, so that two launches that look at once do not take each other for the holder.
fn is_locked(file: &File) -> bool {
    matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock))
}

/// A ticket's time of change is its waiter's promise to be back by then. Both clocks have to show
/// that it is late: the wall clock can be stepped, and a container can shift the monotonic one.
fn lateness(ticket: &Metadata, clock_start: Option<u64>) -> Option<Duration> {
    let now = SystemTime::now();
    let earliest = clock_start.map_or(now, |start| now.min(clock::steady_now(start)));
    earliest.duration_since(ticket.modified().ok()?).ok()
}

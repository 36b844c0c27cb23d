//! Whether a file in the folder still counts.

use std::fs::{File, Metadata, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

use nix::fcntl::OFlag;
use nix::unistd::getuid;

use super::folder::{ClaimError, Folder};
use super::record::{self, Name, Record};
use crate::os::clock;
use crate::os::files::read_up_to;
use crate::os::process::ProcessState;
use crate::select::Booking;

/// A waiter that is this late is passed over: it may be frozen where its state cannot be seen.
const SILENCE: Duration = Duration::from_secs(10);
/// Thousands of launches that start at once keep each other from the CPU, so the limit grows with the
/// queue. Otherwise they would all seem frozen, and each would read the whole queue to find a live one.
const SILENCE_PER_WAITER: Duration = Duration::from_millis(50);

pub(super) enum Liveness {
    Live(Box<Booking>),
    /// A waiter that is not running. It keeps its place.
    Stopped(Box<Booking>),
    /// Locked by a live process, and yet not a record.
    Garbled,
    /// Its writer is about to lock it, or has died.
    Empty,
    Dead,
    /// No regular file that can be read.
    Foreign,
    Gone,
}

pub struct LivenessCheck<'a> {
    folder: &'a Folder,
    longest_silence: Duration,
}

impl<'a> LivenessCheck<'a> {
    pub fn new(folder: &'a Folder, waiters: usize) -> Self {
        Self {
            folder,
            longest_silence: SILENCE + SILENCE_PER_WAITER * waiters as u32,
        }
    }

    /// No one test is right for every job. The lock covers `worker & exit` and other pid namespaces; the
    /// process covers a job that closes all its descriptors.
    pub(super) fn liveness(&self, name: &Name) -> Result<Liveness, ClaimError> {
        let Some(file) = self.folder.open_file(name, OFlag::O_RDONLY)? else {
            return Ok(Liveness::Gone);
        };
        let Some(metadata) = file.metadata().ok().filter(Metadata::is_file) else {
            return Ok(Liveness::Foreign);
        };
        // Testing the lock now could get in the writer's way.
        if metadata.len() == 0 {
            return Ok(Liveness::Empty);
        }
        let is_claim = matches!(name, Name::Claim(_));
        let locked = is_locked(&file);
        if !locked && !is_claim {
            return Ok(Liveness::Dead);
        }
        let bytes =
            read_up_to(&file, record::MAX_BYTES).map_err(|error| self.folder.unusable(error))?;
        let Some(record) = Record::parse(&bytes) else {
            return Ok(if locked {
                Liveness::Garbled
            } else {
                Liveness::Dead
            });
        };
        let state = record.start.state(record.booking.pid);
        let is_silent = lateness(&metadata, record.clock_start) > Some(self.longest_silence);
        let mut booking = record.booking;
        booking.is_own = metadata.uid() == getuid().as_raw();
        booking.pid_is_current = state != ProcessState::Unknown;
        if !is_claim && (state == ProcessState::Stopped || is_silent) {
            booking.is_stopped = true;
            return Ok(Liveness::Stopped(booking.into()));
        }
        // The keeper of an attached claim lets go a moment after its process ends, and the next launch can be sooner.
        let is_lock_stale = booking.attached && record.start.has_ended(booking.pid);
        if state == ProcessState::Unknown && (!locked || is_lock_stale) {
            return Ok(Liveness::Dead);
        }
        Ok(Liveness::Live(booking.into()))
    }

    /// For asking again and again. A claim's lock, while it is held, settles the matter without reading anything.
    pub fn is_live(&self, name: &Name) -> Result<bool, ClaimError> {
        let is_held_claim = matches!(name, Name::Claim(_)) && is_held(self.folder, name)?;
        Ok(is_held_claim || matches!(self.liveness(name)?, Liveness::Live(_)))
    }
}

pub(super) fn is_dead(folder: &Folder, name: &Name) -> Result<bool, ClaimError> {
    Ok(matches!(
        LivenessCheck::new(folder, 0).liveness(name)?,
        Liveness::Dead
    ))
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

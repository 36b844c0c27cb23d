//! A waiter's file in the claim folder. Taking one needs no lock, so a crowd that joins holds nobody up.

use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use nix::fcntl::OFlag;

use crate::claims::bell::Bell;
use crate::claims::record::{Name, Record};
use crate::claims::{ClaimError, Folder, Ledger, LedgerReading};
use crate::os::cancellation::Cancellable;
use crate::os::process::ProcessStart;
use crate::os::{clock, shown};
use crate::select::{Booking, EndOfWait};

/// Each waiter is a process, and many systems have only 32,768 pids.
const MOST_WAITERS: usize = 10_000;

/// From writing a ticket to the next heartbeat, in which the waiter may have to ask the driver.
const TIME_TO_SETTLE: Duration = Duration::from_secs(60);

/// Given up when dropped. Until then a signal lets the waiter leave in order, and report that it did.
pub struct Ticket {
    number: u64,
    line_hash: u64,
    /// Files are never changed, so a waiter with something new to say writes its ticket under a new name.
    revisions: u32,
    files: Option<TicketFiles>,
    _cancellable: Cancellable,
}

struct TicketFiles {
    folder: Folder,
    name: Name,
    record: File,
    clock_start: u64,
    _bell: Option<Bell>,
}

impl Ticket {
    /// Takes the place after the last ticket of `reading`. The inner error says why the queue can
    /// take nobody more.
    pub fn take(
        ledger: &Ledger,
        booking: &Booking,
        reading: &LedgerReading,
    ) -> Result<Result<Self, EndOfWait>, ClaimError> {
        let folder_is_full = || EndOfWait::FolderIsFull(shown(&ledger.folder.path));
        if reading.tickets.len() >= MOST_WAITERS || ledger.folder.is_short_of_room() {
            let waiters = ledger.clear_dead_tickets(&reading.tickets)?;
            if waiters >= MOST_WAITERS {
                return Ok(Err(EndOfWait::QueueIsFull(waiters)));
            }
            if ledger.folder.is_short_of_room() {
                return Ok(Err(folder_is_full()));
            }
        }
        // Launches that join at the same moment can get one number. Their names then decide.
        let last = reading.tickets.last().map_or(0, Name::number);
        let mut hasher = DefaultHasher::new();
        booking.line().hash(&mut hasher);
        let mut ticket = Self {
            number: last.saturating_add(1),
            line_hash: hasher.finish(),
            revisions: 0,
            files: None,
            _cancellable: Cancellable::new(),
        };
        match ticket.write(ledger, booking) {
            Err(error) if error.is_lack_of_room() => Ok(Err(folder_is_full())),
            written => written.map(|()| Ok(ticket)),
        }
    }

    /// Writes the ticket anew, in the same place. If that fails, the old one stands.
    pub fn write(&mut self, ledger: &Ledger, booking: &Booking) -> Result<(), ClaimError> {
        self.revisions += 1;
        let name = Name::ticket(self.number, self.line_hash, &booking.run_id, self.revisions);
        let folder = ledger.folder.duplicate()?;
        // The bell is made first, so that whoever sees the ticket can listen to it.
        let bell = Bell::create(&folder, &name);
        let clock_start = clock::start();
        let record = Record {
            clock_start: Some(clock_start),
            ..Record::new(booking, ProcessStart::own())
        };
        let record = ledger.publish(&name, &record)?;
        self.files = Some(TicketFiles {
            folder,
            name,
            record,
            clock_start,
            _bell: bell,
        });
        self.stay_alive_for(TIME_TO_SETTLE);
        Ok(())
    }

    pub fn name(&self) -> Option<&Name> {
        self.files.as_ref().map(|files| &files.name)
    }

    /// Whether it could be among the next of its line to start.
    pub fn is_at_front(&self, reading: &LedgerReading) -> bool {
        (self.name()).is_none_or(|name| !reading.is_behind_the_front(name))
    }

    /// Shows the others that this waiter is running, and will not show it again for `time`.
    pub fn stay_alive_for(&self, time: Duration) {
        if let Some(files) = &self.files {
            let due = clock::steady_now(files.clock_start) + time;
            let _ = files.record.set_modified(due);
        }
    }

    /// Someone may have emptied the folder, or deleted it.
    pub fn is_deleted(&self) -> bool {
        let metadata = self.files.as_ref().map(|files| files.record.metadata());
        !matches!(metadata, Some(Ok(file)) if file.nlink() > 0)
    }

    /// False too if the folder has been moved aside.
    pub fn is_in(&self, ledger: &Ledger) -> bool {
        self.name().is_some_and(|name| {
            let file = ledger.folder.open_file(name, OFlag::O_RDONLY);
            file.is_ok_and(|file| file.is_some())
        })
    }
}

impl Drop for TicketFiles {
    /// The ticket goes before its bell closes, so that whoever is woken finds it gone.
    fn drop(&mut self) {
        self.folder.remove(&self.name);
    }
}

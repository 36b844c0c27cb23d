//! A place in the queue. Taking one needs no lock, so a crowd that joins holds nobody up.

use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use nix::fcntl::OFlag;

use super::folder::Folder;
use super::record::{Name, Record};
use super::{ClaimError, Ledger, LedgerContents, bell};
use crate::os::process::ProcessStart;
use crate::os::signals::RemoveOnSignal;
use crate::os::{clock, shown};
use crate::select::{Booking, EndOfWait};

/// Each waiter is a process, and many systems have only 32,768 pids.
const MOST_WAITERS: usize = 10_000;

/// Given up when dropped, or when a signal ends gpurun.
pub struct Ticket {
    number: u64,
    line: String,
    /// Files are never changed, so a waiter with something new to say writes another edition.
    editions: u32,
    clock_start: u64,
    files: Option<Files>,
    cleanup: RemoveOnSignal,
}

struct Files {
    folder: Folder,
    name: Name,
    record: File,
    _bell: Option<File>,
}

impl Ledger {
    /// Why the queue can take nobody more, if that is so.
    fn refusal_of_waiters(&self, seen: &LedgerContents) -> Result<Option<EndOfWait>, ClaimError> {
        let is_short_of_room = self.folder.is_short_of_room();
        if seen.tickets.len() < MOST_WAITERS && !is_short_of_room {
            return Ok(None);
        }
        let waiters = self.clear_dead_tickets(&seen.tickets)?;
        Ok(if waiters >= MOST_WAITERS {
            Some(EndOfWait::QueueIsFull(waiters))
        } else if self.folder.is_short_of_room() {
            Some(EndOfWait::FolderIsFull(shown(&self.folder.path)))
        } else {
            None
        })
    }

    /// The inner error says why the queue can take nobody more.
    pub fn enqueue(
        &self,
        booking: &Booking,
        seen: &LedgerContents,
    ) -> Result<Result<Ticket, EndOfWait>, ClaimError> {
        if let Some(why) = self.refusal_of_waiters(seen)? {
            return Ok(Err(why));
        }
        // Launches that join at the same moment can get one number. Their names then decide.
        let last = seen.tickets.last().map_or(0, Name::number);
        let mut hasher = DefaultHasher::new();
        booking.line().hash(&mut hasher);
        let mut ticket = Ticket {
            number: last.saturating_add(1),
            line: format!("{:012x}", hasher.finish() >> 16),
            editions: 0,
            clock_start: clock::start(),
            files: None,
            cleanup: RemoveOnSignal::new(),
        };
        match ticket.issue(self, booking) {
            Err(error) if error.is_lack_of_room() => {
                Ok(Err(EndOfWait::FolderIsFull(shown(&self.folder.path))))
            }
            issued => issued.map(|()| Ok(ticket)),
        }
    }
}

impl Ticket {
    /// Writes the ticket anew, in the same place. If that fails, the old one stands.
    pub fn issue(&mut self, ledger: &Ledger, booking: &Booking) -> Result<(), ClaimError> {
        self.editions += 1;
        let name = Name::ticket(self.number, &self.line, &booking.run_id, self.editions);
        let folder = ledger.folder.duplicate()?;
        let mut paths = paths_of(&folder, &name);
        if let Some(old) = &self.files {
            paths.extend(paths_of(&old.folder, &old.name));
        }
        self.cleanup.set_paths(&paths);

        // The bell first, so that whoever sees the ticket can listen to it.
        let bell = name.partner().and_then(|bell| bell::hang(&folder, &bell));
        let record = Record {
            clock_start: Some(self.clock_start),
            ..Record::new(booking, ProcessStart::own())
        };
        let record = ledger
            .publish(&name, &record)
            .inspect_err(|_| folder.remove_ticket(&name))?;
        self.files = Some(Files {
            folder,
            name,
            record,
            _bell: bell,
        });
        self.stay_alive_for(Duration::ZERO);
        Ok(())
    }

    pub(super) fn name(&self) -> Option<&Name> {
        self.files.as_ref().map(|files| &files.name)
    }

    /// Shows the others that this waiter is running, and will not show it again for `time`.
    pub fn stay_alive_for(&self, time: Duration) {
        if let Some(files) = &self.files {
            let due = clock::steady_now(self.clock_start) + time;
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

impl Drop for Files {
    /// The files go before the bell closes, so that whoever it wakes finds them gone.
    fn drop(&mut self) {
        self.folder.remove_ticket(&self.name);
    }
}

fn paths_of(folder: &Folder, ticket: &Name) -> Vec<PathBuf> {
    let names = [ticket.clone()].into_iter().chain(ticket.partner());
    names
        .map(|name| folder.path.join(name.file_name()))
        .collect()
}

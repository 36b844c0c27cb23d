//! Reading who holds what, and adding a claim.

use std::fs::{File, TryLockError};
use std::time::Duration;

use nix::fcntl::{FcntlArg, OFlag, fcntl};

use super::record::{self, Name, Record};
use super::{ClaimError, Folder, Ticket};
use crate::os::files::read_up_to;
use crate::os::process::{Birth, State};
use crate::os::shown;
use crate::select::{Booking, Bookings};

/// A waiter silent for this long is passed over: it may be frozen where its state cannot be seen.
const SILENCE: Duration = Duration::from_secs(4);
/// Above what shells and scripts use for themselves.
const CLAIM_DESCRIPTOR: i32 = 100;

pub struct Ledger {
    pub folder: Folder,
}

/// The ledger at one moment.
#[derive(Default)]
pub struct Snapshot {
    pub bookings: Bookings,
    pub warnings: Vec<String>,
    /// The file of each booking, by run id.
    pub(super) files: Vec<(String, Name)>,
    /// The highest ticket number in use, counting stopped waiters, who keep their places.
    pub(super) last_ticket: u64,
}

enum Status {
    Live(Box<Booking>),
    /// A waiter that is not running.
    Dormant,
    /// Locked by a live process, and yet not a record.
    Garbled,
    Dead,
    /// Gone, or no regular file.
    Foreign,
}

impl Ledger {
    pub fn new(folder: Folder) -> Self {
        Self { folder }
    }

    /// Excludes other launches, so that choosing and claiming are one step.
    pub fn lock(&self, keep_alive: &dyn Fn()) -> Result<Locked<'_>, ClaimError> {
        self.folder.lock(keep_alive).map(|()| Locked(self))
    }

    /// Looks without the lock and changes nothing. Waiters from `before` on are left out.
    pub fn read(&self, before: Option<&Ticket>) -> Result<Snapshot, ClaimError> {
        self.scan(before, |_| {})
    }

    fn scan(
        &self,
        before: Option<&Ticket>,
        on_dead: impl Fn(&Name),
    ) -> Result<Snapshot, ClaimError> {
        let mut snapshot = Snapshot::default();
        let names = self.folder.names()?;
        for name in &names {
            let status = match name {
                Name::Bell(..)
                    if name
                        .partner()
                        .is_some_and(|ticket| names.binary_search(&ticket).is_err()) =>
                {
                    Status::Dead
                }
                Name::Bell(..) => continue,
                Name::Ticket(..) if before.is_some_and(|own| *name >= own.name) => continue,
                _ => self.status(name)?,
            };
            if let (Name::Ticket(number, _), Status::Live(_) | Status::Dormant) = (name, &status) {
                snapshot.last_ticket = *number;
            }
            match status {
                Status::Live(booking) => {
                    snapshot.files.push((booking.run_id.clone(), name.clone()));
                    let Bookings { claims, queue } = &mut snapshot.bookings;
                    if matches!(name, Name::Claim(_)) {
                        claims
                    } else {
                        queue
                    }
                    .push(*booking);
                }
                Status::Garbled if snapshot.warnings.is_empty() => {
                    let path = shown(self.folder.path.join(name.file_name()));
                    snapshot.warnings.push(format!(
                        "{path} is in use but cannot be understood, so it was ignored"
                    ));
                }
                Status::Dead => [name.clone()]
                    .into_iter()
                    .chain(name.partner())
                    .for_each(|name| on_dead(&name)),
                Status::Garbled | Status::Dormant | Status::Foreign => {}
            }
        }
        snapshot.bookings.claims.sort_by_key(|claim| claim.since);
        Ok(snapshot)
    }

    /// No one test is right for every job. The lock covers `worker & exit` and other pid namespaces; the
    /// process covers a job that closes all its descriptors.
    fn status(&self, name: &Name) -> Result<Status, ClaimError> {
        let Some(file) = self.folder.open_file(name, OFlag::O_RDONLY)? else {
            return Ok(Status::Foreign);
        };
        let Some(metadata) = file.metadata().ok().filter(|file| file.is_file()) else {
            return Ok(Status::Foreign);
        };
        // Its writer is about to lock it, or has died. Testing the lock now could get in the writer's way.
        if metadata.len() == 0 {
            return Ok(Status::Dead);
        }
        let locked = is_locked(&file);
        let bytes =
            read_up_to(&file, record::MAX_BYTES).map_err(|error| self.folder.unusable(error))?;
        let Some(Record {
            mut booking, birth, ..
        }) = Record::parse(&bytes)
        else {
            return Ok(if locked {
                Status::Garbled
            } else {
                Status::Dead
            });
        };
        let state = birth.state(booking.pid);
        booking.pid_is_current = state != State::Unknown;
        let silent = || {
            metadata
                .modified()
                .is_ok_and(|beat| beat.elapsed().is_ok_and(|age| age > SILENCE))
        };
        Ok(match name {
            Name::Claim(_) if locked || booking.pid_is_current => Status::Live(booking.into()),
            Name::Ticket(..) if locked && (state == State::Stopped || silent()) => Status::Dormant,
            Name::Ticket(..) if locked => Status::Live(booking.into()),
            _ => Status::Dead,
        })
    }

    /// For asking again and again. A claim's lock, while it is held, settles the matter without reading anything.
    pub(super) fn is_live(&self, name: &Name) -> Result<bool, ClaimError> {
        let claim = if matches!(name, Name::Claim(_)) {
            self.folder.open_file(name, OFlag::O_RDONLY)?
        } else {
            None
        };
        Ok(claim.is_some_and(|file| is_locked(&file))
            || matches!(self.status(name)?, Status::Live(_)))
    }

    pub(super) fn publish(&self, name: &Name, booking: &Booking) -> Result<File, ClaimError> {
        let record = serde_json::to_vec(&Record::new(booking, Birth::own())).unwrap_or_default();
        if record.len() > record::MAX_BYTES {
            return Err(self.folder.unusable(std::io::Error::other(
                "this launch's record is too large for others to read",
            )));
        }
        self.folder.publish(name, &record)
    }
}

/// A shared lock, so that two launches that look at once do not take each other for the holder.
fn is_locked(file: &File) -> bool {
    matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock))
}

/// The ledger while this launch alone may change it. Nothing slow belongs here: no driver, no report.
pub struct Locked<'a>(pub(super) &'a Ledger);

impl Locked<'_> {
    /// As `Ledger::read`, and removes what is dead.
    pub fn read(&self, before: Option<&Ticket>) -> Result<Snapshot, ClaimError> {
        self.0.scan(before, |name| self.0.folder.remove(name))
    }

    pub fn claim(&self, booking: &Booking) -> Result<Claim, ClaimError> {
        let (name, folder) = (
            Name::Claim(booking.run_id.clone()),
            self.0.folder.duplicate()?,
        );
        Ok(Claim {
            file: self.0.publish(&name, booking)?,
            name,
            folder,
        })
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        self.0.folder.unlock();
    }
}

/// Withdrawn when dropped. A successful exec drops nothing.
pub struct Claim {
    pub folder: Folder,
    name: Name,
    file: File,
}

impl Claim {
    /// Gives the lock a descriptor that survives exec. Were there none to be had, the process would still count.
    pub fn hand_to_command(&self) {
        let _ = (3..=CLAIM_DESCRIPTOR)
            .rev()
            .find(|&lowest| fcntl(&self.file, FcntlArg::F_DUPFD(lowest)).is_ok());
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.folder.remove(&self.name);
    }
}

//! Reading who holds what, and adding a claim.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::{Duration, SystemTime};

use nix::fcntl::{FcntlArg, OFlag, fcntl};

use super::folder::Folder;
use super::record::{self, Name, Record};
use super::{ClaimError, Ticket};
use crate::environment::Environment;
use crate::os::files::read_up_to;
use crate::os::process::{ProcessStart, State};
use crate::os::shown;
use crate::select::{Booking, Bookings};

/// A waiter silent for this long is passed over: it may be frozen where its state cannot be seen.
const SILENCE: Duration = Duration::from_secs(4);
/// Above what shells and scripts use for themselves.
const CLAIM_DESCRIPTOR: i32 = 100;

pub struct Ledger {
    pub(super) folder: Folder,
}

/// The ledger at one moment.
#[derive(Default)]
pub struct LedgerContents {
    pub bookings: Bookings,
    /// The path of a file that a live process holds, and that is no record.
    pub garbled: Option<String>,
    /// The file of each booking, by run id.
    pub(super) files: Vec<(String, Name)>,
    /// The highest ticket number in use, counting stopped waiters, who keep their places.
    pub(super) last_ticket: u64,
    /// The files of launches that have ended.
    dead: Vec<Name>,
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
    /// `None` if no launch has made its folder yet.
    pub fn open(env: &Environment, simulated: bool) -> Result<Option<Self>, ClaimError> {
        Ok(Folder::open(env, simulated)?.map(|folder| Self { folder }))
    }

    pub fn open_or_create(env: &Environment, simulated: bool) -> Result<Self, ClaimError> {
        let folder = Folder::open_or_create(env, simulated)?;
        Ok(Self { folder })
    }

    /// When a file was last added or removed.
    pub fn modified(&self) -> Option<SystemTime> {
        self.folder.modified()
    }

    /// Excludes other launches, so that choosing and claiming are one step.
    pub fn lock(&self) -> Result<Locked<'_>, ClaimError> {
        self.folder.lock()?;
        Ok(Locked(self))
    }

    /// Looks without the lock and changes nothing. Waiters from `before` on are left out.
    pub fn read(&self, before: Option<&Ticket>) -> Result<LedgerContents, ClaimError> {
        let mut contents = LedgerContents::default();
        let names = self.folder.names()?;
        for name in &names {
            match name {
                Name::Ticket(..) if before.is_some_and(|own| *name >= own.name) => {}
                Name::Claim(_) | Name::Ticket(..) => self.add_file(name, &mut contents)?,
                Name::Bell(..) => {
                    let ticket = name.partner();
                    if ticket.is_some_and(|ticket| names.binary_search(&ticket).is_err()) {
                        contents.dead.push(name.clone());
                    }
                }
            }
        }
        contents.bookings.claims.sort_by_key(|claim| claim.since);
        Ok(contents)
    }

    fn add_file(&self, name: &Name, contents: &mut LedgerContents) -> Result<(), ClaimError> {
        let status = self.status(name)?;
        if let (Name::Ticket(number, _), Status::Live(_) | Status::Dormant) = (name, &status) {
            contents.last_ticket = *number;
        }
        match status {
            Status::Live(booking) => {
                let Bookings { claims, queue } = &mut contents.bookings;
                contents.files.push((booking.run_id.clone(), name.clone()));
                if matches!(name, Name::Claim(_)) {
                    claims.push(*booking);
                } else if claims.iter().all(|claim| claim.run_id != booking.run_id) {
                    // A waiter keeps its ticket until the GPUs that it has claimed pass their last
                    // checks. Meanwhile it wants no others.
                    queue.push(*booking);
                }
            }
            Status::Garbled => {
                let path = self.folder.path.join(name.file_name());
                contents.garbled.get_or_insert(shown(path));
            }
            Status::Dead => {
                contents.dead.push(name.clone());
                contents.dead.extend(name.partner());
            }
            Status::Dormant | Status::Foreign => {}
        }
        Ok(())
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
            mut booking, start, ..
        }) = Record::parse(&bytes)
        else {
            return Ok(if locked {
                Status::Garbled
            } else {
                Status::Dead
            });
        };
        let state = start.state(booking.pid);
        booking.pid_is_current = state != State::Unknown;
        // A time that is still to come is a waiter's promise to be back by then.
        let silence = metadata
            .modified()
            .ok()
            .and_then(|beat| beat.elapsed().ok());
        let is_silent = silence > Some(SILENCE);
        Ok(match name {
            Name::Claim(_) if locked || booking.pid_is_current => Status::Live(booking.into()),
            Name::Ticket(..) if locked && (state == State::Stopped || is_silent) => Status::Dormant,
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
        let record =
            serde_json::to_vec(&Record::new(booking, ProcessStart::own())).unwrap_or_default();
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
    pub fn read(&self, before: Option<&Ticket>) -> Result<LedgerContents, ClaimError> {
        let contents = self.0.read(before)?;
        for name in &contents.dead {
            self.0.folder.remove(name);
        }
        Ok(contents)
    }

    pub fn claim(&self, booking: &Booking) -> Result<Claim, ClaimError> {
        let name = Name::Claim(booking.run_id.clone());
        let folder = self.0.folder.duplicate()?;
        let file = self.0.publish(&name, booking)?;
        Ok(Claim { folder, name, file })
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        self.0.folder.unlock();
    }
}

/// The file that holds a booking of GPUs. Withdrawn when dropped. A successful exec drops nothing.
pub struct Claim {
    pub(super) folder: Folder,
    pub(super) name: Name,
    pub(super) file: File,
}

impl Claim {
    pub fn folder(&self) -> &Path {
        &self.folder.path
    }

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

//! The ledger that launches share: a folder with one immutable file for each claim and each waiter.
//!
//! Anyone can write there, so nothing in it is trusted. Nothing needs cleaning up either: a file counts only
//! while its lock is held or its process lives.

mod attached;
mod beacon;
pub mod bell;
mod dead_files;
mod folder;
mod liveness;
mod reading;
pub mod record;

pub use attached::Attachment;
pub use beacon::unseen_claims;
pub use folder::{ClaimError, Folder, LOCK_PATIENCE};
pub use liveness::LivenessCheck;
pub use reading::LedgerReading;

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::time::{Duration, SystemTime};

use nix::fcntl::{FcntlArg, fcntl};

use crate::os::process::ProcessStart;
use crate::os::{Environment, byte_locks};
use crate::select::{Booking, Launch};
use folder::FolderLock;
use reading::Extent;
use record::{Name, Record};

/// Above what shells and scripts use for themselves.
const CLAIM_DESCRIPTOR: i32 = 100;

pub struct Ledger {
    pub folder: Folder,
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
    pub fn lock(&self, patience: Duration) -> Result<Locked<'_>, ClaimError> {
        Ok(Locked {
            _lock: FolderLock::within(&self.folder, patience)?,
            ledger: self,
        })
    }

    /// The claims, and the waiters that could be the next to start. It changes nothing.
    pub fn peek(env: &Environment, simulated: bool) -> Result<LedgerReading, ClaimError> {
        Self::peek_at(Extent::Fronts(None), env, simulated)
    }

    /// As `peek`, with every waiter.
    pub fn peek_at_all(env: &Environment, simulated: bool) -> Result<LedgerReading, ClaimError> {
        Self::peek_at(Extent::Whole, env, simulated)
    }

    fn peek_at(
        extent: Extent,
        env: &Environment,
        simulated: bool,
    ) -> Result<LedgerReading, ClaimError> {
        match Folder::open(env, simulated)? {
            Some(folder) => Ok(LedgerReading::read(&folder, extent)?.0),
            None => Ok(LedgerReading::default()),
        }
    }

    /// As `peek`, for a launch. It never waits for the lock, but clears away dead files if they are
    /// many and the lock is free.
    pub fn read(&self, own_ticket: Option<&Name>) -> Result<LedgerReading, ClaimError> {
        let extent = Extent::Fronts(own_ticket);
        let (reading, dead_files) = LedgerReading::read(&self.folder, extent)?;
        if dead_files.are_many()
            && let Some(_lock) = FolderLock::if_free(&self.folder)?
        {
            return self.read_and_clear(extent);
        }
        Ok(reading)
    }

    fn read_and_clear(&self, extent: Extent) -> Result<LedgerReading, ClaimError> {
        let (reading, dead_files) = LedgerReading::read(&self.folder, extent)?;
        dead_files.clear(&self.folder);
        Ok(reading)
    }

    /// Looks at each of `tickets`, also those far back in their lines. Returns how many are held.
    pub fn clear_dead_tickets(&self, tickets: &[Name]) -> Result<usize, ClaimError> {
        let mut held = 0;
        for name in tickets {
            if liveness::is_held(&self.folder, name)? {
                held += 1;
            } else if liveness::is_dead(&self.folder, name)? {
                self.folder.remove(name);
            }
        }
        if held < tickets.len() {
            bell::clear(&self.folder);
        }
        Ok(held)
    }

    pub fn publish(&self, name: &Name, record: &Record) -> Result<File, ClaimError> {
        let bytes = serde_json::to_vec(record).unwrap_or_default();
        if bytes.len() > record::MAX_BYTES {
            return Err(self.folder.unusable(std::io::Error::other(
                "this launch's record is too large for others to read",
            )));
        }
        self.folder.publish(name, &bytes)
    }
}

/// The ledger while this launch alone may claim. Nothing slow belongs here: no driver, no report.
pub struct Locked<'a> {
    ledger: &'a Ledger,
    _lock: FolderLock<'a>,
}

impl Locked<'_> {
    /// As `Ledger::read`, and clears away whatever it finds dead.
    pub fn read(&self, own_ticket: Option<&Name>) -> Result<LedgerReading, ClaimError> {
        let extent = Extent::Fronts(own_ticket);
        self.ledger.read_and_clear(extent)
    }

    pub fn claim(&self, booking: &Booking, launch: &Launch) -> Result<Claim, ClaimError> {
        let name = Name::Claim(booking.run_id.clone());
        let folder = self.ledger.folder.duplicate()?;
        let record = Record::new(booking, ProcessStart::own());
        let file = self.ledger.publish(&name, &record)?;
        let beacons = beacon::are_for(launch).then(|| beacon::light(booking));
        Ok(Claim {
            folder,
            name,
            file,
            beacons: beacons.flatten(),
        })
    }
}

/// The file that holds a booking of GPUs. Withdrawn when dropped. A successful exec drops nothing.
pub struct Claim {
    folder: Folder,
    name: Name,
    file: File,
    beacons: Option<File>,
}

impl Claim {
    pub fn folder(&self) -> &Path {
        &self.folder.path
    }

    /// Gives the locks descriptors that survive exec. Were there none to be had, the process would still count.
    pub fn hand_to_command(&self) {
        for file in [&self.file].into_iter().chain(&self.beacons) {
            let _ = (3..=CLAIM_DESCRIPTOR)
                .rev()
                .find(|&lowest| fcntl(file, FcntlArg::F_DUPFD(lowest)).is_ok());
        }
    }

    /// The beacons go first, since one without its file passes for a claim from another folder.
    fn withdraw(&self) {
        self.beacons.iter().for_each(byte_locks::unlock_all);
        self.folder.remove(&self.name);
    }
}

/// Whoever has a copy of this descriptor keeps the claim alive.
impl AsFd for Claim {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.withdraw();
    }
}

//! A place in the queue, and sleeping until something ahead of it moves.
//!
//! Each waiter watches only what is directly in its way, so the cost of a long queue stays flat. inotify
//! would not do: a user may have only 128 instances, and other programs need them.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::time::{Duration, SystemTime};

use nix::fcntl::OFlag;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::stat::{Mode, fchmod};
use nix::unistd::mkfifo;

use super::record::Name;
use super::{ClaimError, Folder, Ledger, Locked, Snapshot};
use crate::os::signals::RemoveOnSignal;
use crate::select::{Booking, Outlook};

/// How often a waiter shows that it is running, and checks that the one ahead is.
const HEARTBEAT: Duration = Duration::from_secs(1);
/// How often it looks at what has no bell to ring: a claim, which outlives gpurun.
const GLANCE: Duration = Duration::from_millis(25);
/// Bells beyond these are glanced at instead, to stay within any descriptor limit.
const MOST_BELLS: usize = 16;

/// Given up when dropped, or when a signal ends gpurun.
pub struct Ticket {
    pub(super) name: Name,
    folder: Folder,
    file: File,
    _bell: Option<File>,
    _cleanup: RemoveOnSignal,
}

impl Locked<'_> {
    pub fn enqueue(&self, booking: &Booking, snapshot: &Snapshot) -> Result<Ticket, ClaimError> {
        let (number, id) = (snapshot.last_ticket.saturating_add(1), &booking.run_id);
        let (name, bell_name) = (
            Name::Ticket(number, id.clone()),
            Name::Bell(number, id.clone()),
        );
        let folder = self.0.folder.duplicate()?;
        let bell_path = folder.path.join(bell_name.file_name());
        let cleanup = RemoveOnSignal::new(&[&folder.path.join(name.file_name()), &bell_path]);
        let file = self.0.publish(&name, booking)?;
        // Without a bell, as on a file system that has no FIFOs, the next waiter glances instead.
        let made = mkfifo(&bell_path, Mode::S_IRUSR | Mode::S_IWUSR).ok();
        let bell = made.and_then(|()| open_bell(&folder, &bell_name, OFlag::O_RDWR));
        let bell = bell.filter(|bell| fchmod(bell, Mode::from_bits_truncate(0o644)).is_ok());
        Ok(Ticket {
            name,
            folder,
            file,
            _bell: bell,
            _cleanup: cleanup,
        })
    }
}

fn open_bell(folder: &Folder, name: &Name, access: OFlag) -> Option<File> {
    let file = folder.open_file(name, access).ok().flatten()?;
    file.metadata()
        .is_ok_and(|bell| bell.file_type().is_fifo())
        .then_some(file)
}

impl Ticket {
    pub fn beat(&self) {
        let _ = self.file.set_modified(SystemTime::now());
    }

    /// Someone may have emptied the folder, or deleted it.
    pub fn is_in(&self, folder: &Folder) -> bool {
        folder
            .open_file(&self.name, OFlag::O_RDONLY)
            .is_ok_and(|file| file.is_some())
    }
}

impl Drop for Ticket {
    /// The files go before the bell closes, so that whoever it wakes finds them gone.
    fn drop(&mut self) {
        [self.name.clone()]
            .into_iter()
            .chain(self.name.partner())
            .for_each(|name| self.folder.remove(&name));
    }
}

/// The claims and waiters directly in a waiter's way.
pub struct Watch<'a> {
    ledger: &'a Ledger,
    watched: Vec<Name>,
    bells: Vec<File>,
}

impl<'a> Watch<'a> {
    pub fn new(ledger: &'a Ledger, snapshot: &Snapshot, outlook: &Outlook) -> Self {
        let is_watched = |(run_id, name): &&(String, Name)| match name {
            Name::Claim(_) => outlook.claims.contains(run_id),
            _ => outlook.predecessors.contains(run_id),
        };
        let watched: Vec<Name> = snapshot
            .files
            .iter()
            .filter(is_watched)
            .map(|(_, name)| name.clone())
            .collect();
        let is_held = |mut bell: &File| {
            bell.read(&mut [0])
                .is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
        };
        let bells = watched
            .iter()
            .filter_map(|name| open_bell(&ledger.folder, &name.partner()?, OFlag::O_RDONLY));
        let bells = bells
            .filter(|bell| is_held(bell))
            .take(MOST_BELLS)
            .collect();
        Self {
            ledger,
            watched,
            bells,
        }
    }

    /// Sleeps for at most `limit` and at most a heartbeat, and says whether anything watched has gone.
    pub fn sleep(&self, limit: Duration) -> Result<bool, ClaimError> {
        let pause = if self.bells.len() == self.watched.len() {
            HEARTBEAT
        } else {
            GLANCE
        };
        let timeout = PollTimeout::try_from(pause.min(limit) + Duration::from_micros(999))
            .unwrap_or(PollTimeout::ZERO);
        // Asking for no events leaves only the hang-up, when the bell's one writer closes it.
        let mut bells: Vec<PollFd> = self
            .bells
            .iter()
            .map(|bell| PollFd::new(bell.as_fd(), PollFlags::empty()))
            .collect();
        if poll(&mut bells, timeout).is_ok_and(|rung| rung > 0) {
            return Ok(true);
        }
        for name in &self.watched {
            if !self.ledger.is_live(name)? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

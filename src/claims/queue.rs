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

use super::folder::Folder;
use super::record::Name;
use super::{ClaimError, Ledger, LedgerContents, Locked};
use crate::os::signals::RemoveOnSignal;
use crate::select::{Booking, Outlook};

/// How often a waiter shows that it is running, and checks that the one ahead is.
const HEARTBEAT: Duration = Duration::from_secs(1);
/// How often it looks at what has no bell to ring: a claim, which outlives gpurun.
const GLANCE: Duration = Duration::from_millis(25);
/// Bells beyond these are glanced at instead, to stay within any descriptor limit.
const MOST_BELLS: usize = 16;

/// The file that holds a place in the queue. Given up when dropped, or when a signal ends gpurun.
pub struct Ticket {
    pub(super) name: Name,
    folder: Folder,
    file: File,
    _bell: Option<File>,
    _cleanup: RemoveOnSignal,
}

impl Locked<'_> {
    pub fn enqueue(
        &self,
        booking: &Booking,
        contents: &LedgerContents,
    ) -> Result<Ticket, ClaimError> {
        let number = contents.last_ticket.saturating_add(1);
        let name = Name::Ticket(number, booking.run_id.clone());
        let bell_name = Name::Bell(number, booking.run_id.clone());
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
    /// Shows the others that this waiter is running, and will not show it again for `time`.
    pub fn stay_alive_for(&self, time: Duration) {
        let _ = self.file.set_modified(SystemTime::now() + time);
    }

    /// Someone may have emptied the folder, or deleted it.
    pub fn is_in(&self, ledger: &Ledger) -> bool {
        let file = ledger.folder.open_file(&self.name, OFlag::O_RDONLY);
        file.is_ok_and(|file| file.is_some())
    }
}

impl Drop for Ticket {
    /// The files go before the bell closes, so that whoever it wakes finds them gone.
    fn drop(&mut self) {
        self.folder.remove(&self.name);
        if let Some(bell) = self.name.partner() {
            self.folder.remove(&bell);
        }
    }
}

/// A FIFO with no writer reads as ended. One whose waiter is still there has nothing to give yet.
fn is_held(mut bell: &File) -> bool {
    bell.read(&mut [0])
        .is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

/// The claims and waiters directly in a waiter's way.
pub struct Obstructions<'a> {
    ledger: &'a Ledger,
    watched: Vec<Name>,
    bells: Vec<File>,
}

impl<'a> Obstructions<'a> {
    pub fn new(ledger: &'a Ledger, contents: &LedgerContents, outlook: &Outlook) -> Self {
        let watched: Vec<Name> = contents
            .files
            .iter()
            .filter(|(run_id, name)| match name {
                Name::Claim(_) => outlook.claims.contains(run_id),
                _ => outlook.predecessors.contains(run_id),
            })
            .map(|(_, name)| name.clone())
            .collect();
        let bells = watched
            .iter()
            .filter_map(|name| open_bell(&ledger.folder, &name.partner()?, OFlag::O_RDONLY))
            .filter(is_held)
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

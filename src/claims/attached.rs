//! Claims for a process that is already running, which can be handed no descriptor.
//!
//! The launch claims as any other does, so that nothing is left if it is killed. At its end it puts
//! the process's name on the claim, and leaves a keeper to hold the lock for those who cannot see
//! that process: other users under `hidepid`, and other pid namespaces.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use nix::fcntl::OFlag;
use nix::unistd::geteuid;
use serde::{Deserialize, Serialize};

use super::record::{self, Name, Record};
use super::{Claim, ClaimError, LOCK_PATIENCE, Ledger, beacon};
use crate::environment::Masking;
use crate::os::detach::run_detached;
use crate::os::files::read_up_to;
use crate::os::process::{OwnProcess, ProcessHandle};

/// How soon a keeper notices that its claim has been replaced.
const KEEPERS_PAUSE: Duration = Duration::from_millis(200);

/// To every other reader this is a `Record`.
#[derive(Serialize, Deserialize)]
pub struct Attachment {
    #[serde(flatten)]
    record: Record,
    pub masking: Masking,
}

impl Attachment {
    pub fn run_id(&self) -> &str {
        &self.record.booking.run_id
    }
}

impl Ledger {
    /// The claims that this user has attached to `process`. There is one at most, unless two
    /// launches are attaching at once.
    pub fn attached_to(&self, process: &OwnProcess) -> Result<Vec<Attachment>, ClaimError> {
        let mut found = Vec::new();
        for name in self.folder.names()? {
            if let Name::Claim(run_id) = &name
                && let Some(bytes) = self.own_file(&name)?
                && let Ok(attachment) = serde_json::from_slice::<Attachment>(&bytes)
                && attachment.run_id() == run_id
                && attachment.record.booking.pid == process.pid
                && attachment.record.start.is_of_same_process(&process.start)
            {
                found.push(attachment);
            }
        }
        Ok(found)
    }

    /// The contents, unless the file is another user's: anyone could write one that widens a mask.
    fn own_file(&self, name: &Name) -> Result<Option<Vec<u8>>, ClaimError> {
        let file = self.folder.open_file(name, OFlag::O_RDONLY)?;
        let own = file.filter(is_own_and_regular);
        Ok(own.and_then(|file| read_up_to(&file, record::MAX_BYTES).ok()))
    }

    pub fn withdraw(&self, attachment: &Attachment) {
        self.folder.remove(&Name::Claim(attachment.run_id().into()));
        beacon::await_end(&attachment.record.booking, KEEPERS_PAUSE * 10);
    }
}

fn is_own_and_regular(file: &File) -> bool {
    file.metadata()
        .is_ok_and(|file| file.is_file() && file.uid() == geteuid().as_raw())
}

impl Claim {
    /// Makes this the claim of `process`, and returns the ones that it is to replace. Like any
    /// claim it is withdrawn if it is dropped, until `leave_to_keeper`.
    pub fn attach(
        &mut self,
        process: &OwnProcess,
        masking: Masking,
    ) -> Result<Vec<Attachment>, ClaimError> {
        let ledger = Ledger {
            folder: self.folder.duplicate()?,
        };
        let own = read_up_to(&self.file, record::MAX_BYTES).ok();
        let mut booking = own
            .and_then(|bytes| Record::parse(&bytes))
            .ok_or_else(|| self.folder.unusable(nix::errno::Errno::EIO))?
            .booking;

        // Files are never changed, and under the lock no launch sees the gap between two.
        let locked = ledger.lock(LOCK_PATIENCE)?;
        let earlier = ledger.attached_to(process)?;
        booking.pid = process.pid;
        booking
            .within
            .retain(|outer| earlier.iter().all(|replaced| replaced.run_id() != outer));
        let attachment = Attachment {
            record: Record::new(&booking, &process.start),
            masking,
        };
        let bytes = serde_json::to_vec(&attachment).unwrap_or_default();
        if bytes.len() > record::MAX_BYTES {
            return Err(self.folder.unusable(nix::errno::Errno::EFBIG));
        }
        self.folder.remove(&self.name);
        self.file = self.folder.publish(&self.name, &bytes)?;
        drop(locked);

        let files = [&self.file, &self.folder.handle].into_iter();
        let kept = Vec::from_iter(files.chain(&self.beacons).map(AsFd::as_fd));
        run_detached(&kept, || self.keep(process)).map_err(ClaimError::NoKeeper)?;
        Ok(earlier)
    }

    /// The keeper's whole life. If the whole folder is deleted, the beacons are all that is left of the claim.
    fn keep(&self, process: &OwnProcess) {
        let handle = ProcessHandle::open(process.pid);
        while self.file.metadata().is_ok_and(|file| file.nlink() > 0) || self.folder.is_deleted() {
            if !process.is_running() {
                return self.withdraw();
            }
            match &handle {
                Some(handle) => drop(handle.ends_within(KEEPERS_PAUSE)),
                None => std::thread::sleep(KEEPERS_PAUSE),
            }
        }
    }

    pub fn leave_to_keeper(self) {
        std::mem::forget(self);
    }
}

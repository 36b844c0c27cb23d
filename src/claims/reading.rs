//! One reading of the folder.
//!
//! Waiters that want the same thing, such as those of one sweep, form a *line*, and the name of each
//! one's ticket says which. The *front* of a line is as many of its first waiters as could start
//! together. The tickets behind it are not opened, so a reading costs about the same however many wait.

use std::collections::{BTreeMap, HashMap};
use std::time::SystemTime;

use super::dead_files::DeadFiles;
use super::folder::{ClaimError, Folder};
use super::liveness::{Liveness, LivenessCheck};
use super::record::Name;
use crate::os::shown;
use crate::select::{Booking, Bookings};

/// How much of the queue is read.
#[derive(Clone, Copy)]
pub(super) enum Extent<'a> {
    /// The front of each line, and the reader's own ticket wherever it is.
    Fronts(Option<&'a Name>),
    Whole,
}

/// The ledger at one moment.
#[derive(Default)]
pub struct LedgerReading {
    pub bookings: Bookings,
    /// Waiters that keep their places, and are passed over.
    pub stopped: Vec<Booking>,
    /// The path of a file that a live process holds, and that is no record.
    pub garbled: Option<String>,
    /// When a file was last added or removed, as of just before the reading.
    pub modified: Option<SystemTime>,
    /// The file of each booking, by run id.
    pub files: HashMap<String, Name>,
    /// Every ticket that is not known to be dead, in the order of arrival.
    pub tickets: Vec<Name>,
    /// For each line whose front is full, the last ticket of that front.
    front_ends: BTreeMap<String, Name>,
}

impl LedgerReading {
    pub(super) fn read(folder: &Folder, extent: Extent) -> Result<(Self, DeadFiles), ClaimError> {
        let modified = folder.modified();
        let mut names = folder.names()?;
        let mut dead_files = DeadFiles::leave_out_listed(folder, &mut names);
        let mut claims = Vec::new();
        let mut tickets = Vec::new();
        for name in names {
            match name {
                Name::Claim(_) => claims.push(name),
                Name::Ticket(..) => tickets.push(name),
                Name::BellFolder => dead_files.has_bell_folder = true,
                Name::Bell(..) | Name::DeadList(_) => {}
            }
        }
        tickets.sort_unstable();

        let mut reader = Reader {
            folder,
            check: LivenessCheck::new(folder, tickets.len()),
            extent,
            reading: Self {
                modified,
                ..Self::default()
            },
            front_sizes: HashMap::new(),
        };
        for name in &claims {
            reader.add(name, &mut dead_files)?;
        }
        for name in tickets {
            if !reader.is_to_be_read(&name) || reader.add(&name, &mut dead_files)? {
                reader.reading.tickets.push(name);
            }
        }
        let mut reading = reader.reading;
        // The subfolder has to stay while any launch waits, since one may be about to put its bell there.
        dead_files.has_bell_folder &= reading.tickets.is_empty();
        let claims = &mut reading.bookings.claims;
        claims.sort_by(|a, b| (a.since, &a.run_id).cmp(&(b.since, &b.run_id)));
        Ok((reading, dead_files))
    }

    /// Only the bookings, and the time of the reading.
    pub fn without_names(self) -> Self {
        Self {
            bookings: self.bookings,
            modified: self.modified,
            ..Self::default()
        }
    }

    /// Whether so many are ahead of a ticket in its line that it cannot be among the next to start.
    pub fn is_behind_the_front(&self, ticket: &Name) -> bool {
        let end = self.front_ends.get(ticket.line());
        end.is_some_and(|end| ticket > end)
    }
}

struct Reader<'a> {
    folder: &'a Folder,
    check: LivenessCheck<'a>,
    extent: Extent<'a>,
    reading: LedgerReading,
    /// How many live waiters have been read of each line.
    front_sizes: HashMap<String, usize>,
}

impl Reader<'_> {
    fn is_to_be_read(&self, ticket: &Name) -> bool {
        match self.extent {
            Extent::Fronts(own) => own == Some(ticket) || !self.reading.is_behind_the_front(ticket),
            Extent::Whole => true,
        }
    }

    /// Says whether the file may still count, now or later.
    fn add(&mut self, name: &Name, dead_files: &mut DeadFiles) -> Result<bool, ClaimError> {
        match self.check.liveness(name)? {
            Liveness::Live(booking) => self.add_booking(name, *booking),
            Liveness::Stopped(booking) => self.reading.stopped.push(*booking),
            Liveness::Garbled => {
                let path = self.folder.path.join(name.file_name());
                self.reading.garbled.get_or_insert(shown(path));
            }
            Liveness::Empty => dead_files.empty.push(name.clone()),
            Liveness::Dead => {
                dead_files.dead.push(name.clone());
                return Ok(false);
            }
            Liveness::Foreign | Liveness::Gone => return Ok(false),
        }
        Ok(true)
    }

    fn add_booking(&mut self, name: &Name, booking: Booking) {
        let reading = &mut self.reading;
        let is_known = reading.files.contains_key(&booking.run_id);
        if !is_known {
            reading.files.insert(booking.run_id.clone(), name.clone());
        }
        if matches!(name, Name::Claim(_)) {
            return reading.bookings.claims.push(booking);
        }
        // A waiter keeps its ticket after it has claimed, until its command is about to start, and
        // has two for a moment when it changes one.
        if is_known {
            return;
        }
        let size = self.front_sizes.entry(name.line().into()).or_default();
        *size += 1;
        if *size >= booking.most_at_once() && !reading.is_behind_the_front(name) {
            reading.front_ends.insert(name.line().into(), name.clone());
        }
        reading.bookings.queue.push(booking);
    }
}

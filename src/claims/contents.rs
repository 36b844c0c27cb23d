//! One reading of the folder.
//!
//! Waiters that want the same thing, such as those of one sweep, form a line, which their files are
//! named after. Only the front of a line can start, so the rest are not opened, and a reading costs
//! about the same however many wait.

use std::collections::HashMap;
use std::time::SystemTime;

use super::folder::Folder;
use super::liveness::{self, Status};
use super::record::Name;
use super::remains::Remains;
use super::{ClaimError, bell};
use crate::os::shown;
use crate::select::{Booking, Bookings};

/// In a longer queue, bells that have lost their tickets are left for later.
const MOST_BELLS_CHECKED: usize = 64;

/// How much of the queue is read.
#[derive(Clone, Copy)]
pub(super) enum Extent<'a> {
    /// The front of each line, and the reader's own ticket wherever it is.
    Fronts(Option<&'a Name>),
    Whole,
}

/// The ledger at one moment.
#[derive(Default)]
pub struct LedgerContents {
    pub bookings: Bookings,
    /// The path of a file that a live process holds, and that is no record.
    pub garbled: Option<String>,
    /// When a file was last added or removed, as of just before the reading.
    pub modified: Option<SystemTime>,
    /// The file of each booking, by run id.
    pub(super) files: HashMap<String, Name>,
    /// Every ticket that is not known to be dead, in the order of arrival.
    pub(super) tickets: Vec<Name>,
    /// For each line whose front is full, the last ticket in that.
    front_ends: HashMap<String, Name>,
}

impl LedgerContents {
    pub(super) fn read(folder: &Folder, extent: Extent) -> Result<(Self, Remains), ClaimError> {
        let mut reader = Reader {
            folder,
            extent,
            contents: Self {
                modified: folder.modified(),
                ..Self::default()
            },
            front_sizes: HashMap::new(),
        };
        let mut names = folder.names()?;
        let mut remains = Remains::sift(folder, &mut names);
        let mut tickets = Vec::new();
        let mut bells = Vec::new();
        for name in names {
            match name {
                Name::Claim(_) => drop(reader.add(&name, &mut remains)?),
                Name::Ticket(..) => tickets.push(name),
                Name::Bell(..) if bells.len() < MOST_BELLS_CHECKED => bells.push(name),
                Name::Bell(..) | Name::DeadList(_) => {}
            }
        }
        tickets.sort_unstable();
        bells.retain(|bell| {
            let has_ticket = (bell.partner()).is_some_and(|it| tickets.binary_search(&it).is_ok());
            !has_ticket && bell::listen(folder, bell).is_none()
        });
        remains.dead.append(&mut bells);
        for name in tickets {
            if !reader.is_to_be_read(&name) || reader.add(&name, &mut remains)? {
                reader.contents.tickets.push(name);
            }
        }
        let mut contents = reader.contents;
        let claims = &mut contents.bookings.claims;
        claims.sort_by(|a, b| (a.since, &a.run_id).cmp(&(b.since, &b.run_id)));
        Ok((contents, remains))
    }

    /// Whether so many are ahead of a ticket in its line that it cannot be among the next to start.
    pub(super) fn is_behind_the_front(&self, ticket: &Name) -> bool {
        let end = self.front_ends.get(ticket.line());
        end.is_some_and(|end| ticket > end)
    }
}

struct Reader<'a> {
    folder: &'a Folder,
    extent: Extent<'a>,
    contents: LedgerContents,
    /// How many live waiters have been read of each line.
    front_sizes: HashMap<String, usize>,
}

impl Reader<'_> {
    fn is_to_be_read(&self, ticket: &Name) -> bool {
        match self.extent {
            Extent::Fronts(own) => {
                own == Some(ticket) || !self.contents.is_behind_the_front(ticket)
            }
            Extent::Whole => true,
        }
    }

    /// Says whether the file may still count, now or later.
    fn add(&mut self, name: &Name, remains: &mut Remains) -> Result<bool, ClaimError> {
        match liveness::status(self.folder, name)? {
            Status::Live(booking) => self.add_booking(name, *booking),
            Status::Dormant => {}
            Status::Garbled => {
                let path = self.folder.path.join(name.file_name());
                self.contents.garbled.get_or_insert(shown(path));
            }
            Status::Empty => remains.empty.push(name.clone()),
            Status::Dead => {
                remains.dead.push(name.clone());
                remains.dead.extend(name.partner());
                return Ok(false);
            }
            Status::Foreign | Status::Gone => return Ok(false),
        }
        Ok(true)
    }

    fn add_booking(&mut self, name: &Name, booking: Booking) {
        let contents = &mut self.contents;
        let is_known = contents.files.contains_key(&booking.run_id);
        if !is_known {
            contents.files.insert(booking.run_id.clone(), name.clone());
        }
        if matches!(name, Name::Claim(_)) {
            return contents.bookings.claims.push(booking);
        }
        // A waiter keeps its ticket after it has claimed, until its command is about to start, and
        // has two for a moment when it changes one.
        if is_known {
            return;
        }
        let size = self.front_sizes.entry(name.line().into()).or_default();
        *size += 1;
        if *size >= booking.most_at_once() && !contents.is_behind_the_front(name) {
            contents.front_ends.insert(name.line().into(), name.clone());
        }
        contents.bookings.queue.push(booking);
    }
}

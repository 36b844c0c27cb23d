//! One reading of the folder.
//!
//! Waiters that want the same thing, such as those of one sweep, form a line, which their files are
//! named after. Only the front of a line can start, so the rest are not opened, and a reading costs
//! about the same however many wait.

use std::collections::{BTreeMap, HashMap};
use std::time::SystemTime;

use super::ClaimError;
use super::folder::Folder;
use super::liveness::{Judge, Status};
use super::record::Name;
use super::remains::Remains;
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
pub struct LedgerContents {
    pub bookings: Bookings,
    /// Waiters that keep their places, and are passed over.
    pub stopped: Vec<Booking>,
    /// The path of a file that a live process holds, and that is no record.
    pub garbled: Option<String>,
    /// When a file was last added or removed, as of just before the reading.
    pub modified: Option<SystemTime>,
    /// The file of each booking, by run id.
    pub(super) files: HashMap<String, Name>,
    /// Every ticket that is not known to be dead, in the order of arrival.
    pub(super) tickets: Vec<Name>,
    /// For each line whose front is full, the last ticket in that.
    front_ends: BTreeMap<String, Name>,
}

impl LedgerContents {
    pub(super) fn read(folder: &Folder, extent: Extent) -> Result<(Self, Remains), ClaimError> {
        let modified = folder.modified();
        let mut names = folder.names()?;
        let mut remains = Remains::sift(folder, &mut names);
        let mut claims = Vec::new();
        let mut tickets = Vec::new();
        let mut bells = Vec::new();
        for name in names {
            match name {
                Name::Claim(_) => claims.push(name),
                Name::Ticket(..) => tickets.push(name),
                Name::Bell(..) => bells.push(name),
                Name::BellFolder => remains.has_bell_folder = true,
                Name::DeadList(_) => {}
            }
        }
        tickets.sort_unstable();
        bells.retain(|bell| (bell.partner()).is_some_and(|it| tickets.binary_search(&it).is_err()));
        remains.dead.append(&mut bells);

        let mut reader = Reader {
            folder,
            judge: Judge::new(folder, tickets.len()),
            extent,
            contents: Self {
                modified,
                ..Self::default()
            },
            front_sizes: HashMap::new(),
        };
        for name in &claims {
            reader.add(name, &mut remains)?;
        }
        for name in tickets {
            if !reader.is_to_be_read(&name) || reader.add(&name, &mut remains)? {
                reader.contents.tickets.push(name);
            }
        }
        let mut contents = reader.contents;
        // Not while any wait: one of them may be hanging its bell.
        remains.has_bell_folder &= contents.tickets.is_empty();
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
    judge: Judge<'a>,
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
        match self.judge.status(name)? {
            Status::Live(booking) => self.add_booking(name, *booking),
            Status::Dormant(booking) => self.contents.stopped.push(*booking),
            Status::Garbled => {
                let path = self.folder.path.join(name.file_name());
                self.contents.garbled.get_or_insert(shown(path));
            }
            Status::Empty => remains.empty.push(name.clone()),
            Status::Dead => {
                remains.dead.push(name.clone());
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

//! The names and contents of the ledger's files.

use serde::{Deserialize, Serialize};

use crate::os::process::Birth;
use crate::select::Booking;
use crate::text::json;

/// A waiter for every partition of the largest host writes a few kilobytes.
pub const MAX_BYTES: usize = 64 << 10;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// For a later release to tell its own files by. This one reads what it knows of any format.
    #[serde(default)]
    pub format: u32,
    pub booking: Booking,
    #[serde(default)]
    pub birth: Birth,
}

impl Record {
    pub fn new(booking: &Booking, birth: &Birth) -> Self {
        Self {
            format: 1,
            booking: booking.clone(),
            birth: birth.clone(),
        }
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        json::parse(
            str::from_utf8(bytes)
                .ok()
                .filter(|_| bytes.len() <= MAX_BYTES)?,
        )
        .ok()
    }
}

/// Claims sort first, and tickets by their numbers.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Name {
    Claim(String),
    Ticket(u64, String),
    /// A FIFO that a waiter holds open, so that those behind it learn at once when it leaves.
    Bell(u64, String),
}

impl Name {
    pub fn parse(file_name: &str) -> Option<Self> {
        let (stem, extension) = file_name.rsplit_once('.')?;
        let numbered = || {
            stem.split_once('-')
                .and_then(|(number, id)| Some((number.parse().ok()?, id.into())))
        };
        let name = match extension {
            "claim" => Self::Claim(stem.into()),
            "ticket" => numbered().map(|(number, id)| Self::Ticket(number, id))?,
            "bell" => numbered().map(|(number, id)| Self::Bell(number, id))?,
            _ => return None,
        };
        (name.file_name() == file_name).then_some(name)
    }

    pub fn file_name(&self) -> String {
        match self {
            Self::Claim(id) => format!("{id}.claim"),
            Self::Ticket(number, id) => format!("{number}-{id}.ticket"),
            Self::Bell(number, id) => format!("{number}-{id}.bell"),
        }
    }

    /// A ticket's bell, or a bell's ticket.
    pub fn partner(&self) -> Option<Self> {
        match self {
            Self::Claim(_) => None,
            Self::Ticket(number, id) => Some(Self::Bell(*number, id.clone())),
            Self::Bell(number, id) => Some(Self::Ticket(*number, id.clone())),
        }
    }
}

//! The names and contents of the ledger's files.

use serde::{Deserialize, Serialize};

use crate::os::process::ProcessStart;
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
    #[serde(default, rename = "birth")]
    pub start: ProcessStart,
}

impl Record {
    pub fn new(booking: &Booking, start: &ProcessStart) -> Self {
        Self {
            format: 1,
            booking: booking.clone(),
            start: start.clone(),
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
        let name = if extension == "claim" {
            Self::Claim(stem.into())
        } else {
            let (number, run_id) = stem.split_once('-')?;
            let number = number.parse().ok()?;
            match extension {
                "ticket" => Self::Ticket(number, run_id.into()),
                "bell" => Self::Bell(number, run_id.into()),
                _ => return None,
            }
        };
        // "01" and "+1" are numbers too, but not as gpurun writes them.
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

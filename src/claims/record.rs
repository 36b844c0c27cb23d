//! The names and contents of the ledger's files.

use serde::{Deserialize, Serialize};

use crate::os::process::ProcessStart;
use crate::select::Booking;

/// A waiter for every partition of the largest host writes a few kilobytes.
pub const MAX_BYTES: usize = 64 << 10;

/// The length of a line's name. It is fixed, since a reading looks for it in every ticket's name.
const LINE_DIGITS: usize = 12;

/// The subfolder for bells.
pub const BELLS: &str = "bells";

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// For a later release to tell its own files by. This one reads what it knows of any format.
    #[serde(default)]
    pub format: u32,
    pub booking: Booking,
    #[serde(default, rename = "birth")]
    pub start: ProcessStart,
    /// In a ticket: what its time of change is reckoned from. See `os::clock`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub clock_start: Option<u64>,
}

impl Record {
    pub fn new(booking: &Booking, start: &ProcessStart) -> Self {
        Self {
            format: 1,
            booking: booking.clone(),
            start: start.clone(),
            clock_start: None,
        }
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        if bytes.len() > MAX_BYTES {
            return None;
        }
        serde_json::from_slice(bytes).ok()
    }
}

/// Tickets sort by their numbers, and then by the rest, in every release.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Name {
    Claim(String),
    Ticket(u64, String),
    Bell(u64, String),
    /// One user's list of files that are dead, and that it cannot remove.
    DeadList(u32),
    BellFolder,
}

impl Name {
    pub fn ticket(number: u64, line_hash: u64, run_id: &str, revision: u32) -> Self {
        let line = &format!("{line_hash:016x}")[..LINE_DIGITS];
        Self::Ticket(number, format!("{line}-{run_id}-{revision}"))
    }

    pub fn parse(file_name: &str) -> Option<Self> {
        if file_name == BELLS {
            return Some(Self::BellFolder);
        }
        let (stem, extension) = file_name.rsplit_once('.')?;
        let numbered = || {
            let (number, rest) = stem.split_once('-')?;
            Some((own_number(number)?, rest.into()))
        };
        match extension {
            "claim" => Some(Self::Claim(stem.into())),
            "ticket" => numbered().map(|(number, rest)| Self::Ticket(number, rest)),
            "bell" => numbered().map(|(number, rest)| Self::Bell(number, rest)),
            "dead" => Some(Self::DeadList(own_number(stem)?.try_into().ok()?)),
            _ => None,
        }
    }

    pub fn file_name(&self) -> String {
        match self {
            Self::Claim(id) => format!("{id}.claim"),
            Self::Ticket(number, rest) => format!("{number}-{rest}.ticket"),
            Self::Bell(number, rest) => format!("{number}-{rest}.bell"),
            Self::DeadList(uid) => format!("{uid}.dead"),
            Self::BellFolder => BELLS.into(),
        }
    }

    /// Of a ticket.
    pub fn number(&self) -> u64 {
        match self {
            Self::Ticket(number, _) => *number,
            _ => 0,
        }
    }

    /// Of a ticket.
    pub fn line(&self) -> &str {
        match self {
            Self::Ticket(_, rest) => rest.get(..LINE_DIGITS).unwrap_or(rest),
            _ => "",
        }
    }

    /// A ticket's bell, or a bell's ticket.
    pub fn partner(&self) -> Option<Self> {
        match self {
            Self::Claim(_) | Self::DeadList(_) | Self::BellFolder => None,
            Self::Ticket(number, id) => Some(Self::Bell(*number, id.clone())),
            Self::Bell(number, id) => Some(Self::Ticket(*number, id.clone())),
        }
    }
}

/// "01" and "+1" are numbers too, but not as gpurun writes them.
fn own_number(text: &str) -> Option<u64> {
    let is_plain = text == "0" || !text.starts_with(['0', '+']);
    text.parse().ok().filter(|_| is_plain)
}

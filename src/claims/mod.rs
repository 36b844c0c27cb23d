//! The ledger that launches share: a folder with one immutable file for each claim and each waiter.
//!
//! Anyone can write there, so nothing in it is trusted. Nothing needs cleaning up either: a file counts only
//! while its lock is held or its process lives.

mod attached;
mod bell;
mod contents;
mod error;
mod folder;
mod ledger;
mod liveness;
mod lock;
mod lookout;
pub mod record;
mod remains;
mod ticket;

pub use attached::Attachment;
pub use contents::LedgerContents;
pub use error::ClaimError;
pub use ledger::{Claim, Ledger, Locked};
pub use lookout::Lookout;
pub use ticket::Ticket;

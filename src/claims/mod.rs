//! The ledger that launches share: a folder with one immutable file for each claim and each waiter.
//!
//! Anyone can write there, so nothing in it is trusted. Nothing needs cleaning up either: a file counts only
//! while its lock is held or its process lives.

mod attached;
mod folder;
mod ledger;
mod queue;
pub mod record;

pub use attached::Attachment;
pub use folder::ClaimError;
pub use ledger::{Claim, Ledger, LedgerContents, Locked};
pub use queue::{Obstructions, Ticket};

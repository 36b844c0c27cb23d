//! How claims and processes are named, which depends on where the words will go.

use super::booking::Booking;
use crate::gpu::{Particulars, Process, short_command_line};
use crate::text::{clip, elapsed, join, printable};

#[derive(Clone, Copy)]
pub enum Audience<'a> {
    /// A report is kept and passed on, so it names no user or program but those of this user's claims.
    Report { user: &'a str },
    /// Whoever is refused needs to know whom to ask.
    Terminal(Lookup),
}

/// Finds what the ledger and the driver leave out. Only what is named is looked up.
#[derive(Clone, Copy)]
pub struct Lookup {
    pub particulars: fn(&Process) -> Option<Particulars>,
    /// The process that keeps a claim alive, where the one that was launched has ended or is in a container.
    pub holder: fn(&Booking) -> Option<Process>,
}

impl Audience<'_> {
    /// For words that have to cost nothing, or that stand beside a fuller account.
    pub const BRIEF: Self = Self::Terminal(Lookup {
        particulars: |_| None,
        holder: |_| None,
    });

    /// `now` is Unix time. Without it, the claim is given no age.
    pub(super) fn claim(self, claim: &Booking, now: Option<u64>) -> String {
        let named = match self {
            Self::Report { user } if claim.user != user && !claim.is_unseen => {
                "another user".into()
            }
            Self::Report { .. } => claim.describe(now),
            Self::Terminal(lookup) => match (lookup.holder)(claim) {
                Some(holder) => {
                    let launched = printable(&clip(&claim.command, 40));
                    format!("{}, from a launch of {launched}", self.process(&holder))
                }
                None => claim.describe(now),
            },
        };
        match claim.memory_mib {
            Some(mib) => format!("{named} with {mib} MiB"),
            None => named,
        }
    }

    /// "pid 977 (ben, python serve.py, for 3d04h, 2012 MiB)", or as much of that as may be told.
    pub(super) fn process(self, process: &Process) -> String {
        let mut parts = Vec::new();
        if let Self::Terminal(lookup) = self {
            if let Some(seen) = (lookup.particulars)(process) {
                parts.push(printable(&clip(&seen.user, 32)));
                parts.push(clip(&short_command_line(&seen.command), 40));
                parts.extend(seen.age.map(|age| format!("for {}", elapsed(age))));
            } else {
                parts.extend(process.name.as_ref().map(|name| printable(&clip(name, 40))));
            }
        }
        parts.extend(process.used_memory_mib.map(|mib| format!("{mib} MiB")));
        match join(parts, ", ") {
            nothing if nothing.is_empty() => format!("pid {}", process.pid),
            details => format!("pid {} ({details})", process.pid),
        }
    }

    pub(super) fn has_process_of(self, claim: &Booking) -> bool {
        match self {
            Self::Report { .. } => claim.pid_is_current,
            Self::Terminal(lookup) => claim.pid_is_current || (lookup.holder)(claim).is_some(),
        }
    }

    pub(super) fn is_report(self) -> bool {
        matches!(self, Self::Report { .. })
    }
}

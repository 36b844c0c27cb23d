//! What can be wrong with a report, and the list that the checks fill.

use std::fmt;

use serde::Serialize;

use crate::text::{Invalid, clip, json, printable};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(into = "Mismatch")]
pub enum Problem {
    /// The file as a whole is not a report that can be read.
    Unreadable(Invalid),
    Mismatch(Mismatch),
}

/// A field that has the wrong value. `verify --json` gives every problem this shape.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Mismatch {
    field: String,
    wanted: String,
    found: String,
    /// What the wanted value comes from.
    against: String,
}

impl Problem {
    pub fn mismatch(field: &str, wanted: &str, found: &str, against: &str) -> Self {
        Self::Mismatch(Mismatch {
            field: field.into(),
            wanted: wanted.into(),
            found: found.into(),
            against: against.into(),
        })
    }
}

impl From<Problem> for Mismatch {
    fn from(problem: Problem) -> Self {
        match problem {
            Problem::Mismatch(mismatch) => mismatch,
            Problem::Unreadable(cause) => Self {
                field: "file".into(),
                wanted: "a whole report".into(),
                found: cause.0,
                against: "the format".into(),
            },
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = match self {
            Self::Unreadable(cause) => format!("not a readable report: {}", clip(&cause.0, 400)),
            Self::Mismatch(mismatch) => format!(
                "{}: wanted {}, found {} ({})",
                mismatch.field,
                clip(&mismatch.wanted, 300),
                clip(&mismatch.found, 400),
                mismatch.against,
            ),
        };
        f.write_str(&printable(&line))
    }
}

/// The mismatches found in one report so far.
#[derive(Default)]
pub(super) struct Problems(Vec<Mismatch>);

impl Problems {
    /// A hand-made file can hold any number of faults, and the first few settle the verdict.
    const MOST: usize = 50;

    /// Adds a mismatch, unless another check has found the same one.
    pub fn add(
        &mut self,
        field: &str,
        wanted: impl Into<String>,
        found: impl Into<String>,
        against: &str,
    ) {
        let new = Mismatch {
            field: field.into(),
            wanted: wanted.into(),
            found: found.into(),
            against: against.into(),
        };
        let is_repeat = self.0.iter().any(|old| {
            old.field == new.field && old.wanted == new.wanted && old.found == new.found
        });
        if self.0.len() < Self::MOST && !is_repeat {
            self.0.push(new);
        }
    }

    /// Adds a mismatch if `found` is not `wanted`.
    pub fn expect_equal<T: PartialEq + Serialize>(
        &mut self,
        field: &str,
        found: T,
        wanted: T,
        against: &str,
    ) {
        if found != wanted {
            let wanted = json::words(&json::tree(&wanted));
            let found = json::words(&json::tree(&found));
            self.add(field, wanted, found, against);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn into_vec(self) -> Vec<Problem> {
        self.0.into_iter().map(Problem::Mismatch).collect()
    }
}

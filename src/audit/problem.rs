//! What can be wrong with a report, and the list that the checks fill.

use std::fmt;

use serde::Serialize;

use crate::text::{Invalid, clip, json, printable};

/// What is wanted of a file that cannot be read as a report.
const A_WHOLE_REPORT: &str = "a whole report";

/// A field that has the wrong value, or a file that is wrong as a whole.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Problem {
    field: String,
    wanted: String,
    found: String,
    /// What the wanted value comes from.
    against: String,
}

impl Problem {
    pub fn new(
        field: &str,
        wanted: impl Into<String>,
        found: impl Into<String>,
        against: &str,
    ) -> Self {
        Self {
            field: field.into(),
            wanted: wanted.into(),
            found: found.into(),
            against: against.into(),
        }
    }

    pub fn unreadable(cause: &Invalid) -> Self {
        Self::new("file", A_WHOLE_REPORT, &cause.0, "the format")
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { field, against, .. } = self;
        let wanted = clip(&self.wanted, 300);
        let found = clip(&self.found, 400);
        let line = if field == "file" && wanted == A_WHOLE_REPORT {
            format!("not a readable report: {found}")
        } else {
            format!("{field}: wanted {wanted}, found {found} ({against})")
        };
        f.write_str(&printable(&line))
    }
}

/// The problems found in one report so far.
#[derive(Default)]
pub struct Problems(Vec<Problem>);

impl Problems {
    /// A hand-made file can hold any number of faults, and the first few settle the verdict.
    const MOST: usize = 50;

    /// Adds a problem, unless another check has found the same one.
    pub fn add(
        &mut self,
        field: &str,
        wanted: impl Into<String>,
        found: impl Into<String>,
        against: &str,
    ) {
        let new = Problem::new(field, wanted, found, against);
        let is_repeat = self.0.iter().any(|old| {
            old.field == new.field && old.wanted == new.wanted && old.found == new.found
        });
        if self.0.len() < Self::MOST && !is_repeat {
            self.0.push(new);
        }
    }

    /// Adds a problem if `found` is not `wanted`.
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
        self.0
    }
}

//! One thing that is wrong with a report: the field, what was wanted and what was found.

use std::fmt;

use serde::Serialize;

use crate::text::{clip, json, printable};

#[derive(Debug, PartialEq, Serialize)]
pub struct Problem {
    pub field: String,
    pub wanted: String,
    pub found: String,
    /// What the wanted value comes from.
    pub against: String,
}

impl Problem {
    /// The field of a problem with the file as a whole.
    pub(super) const FILE: &str = "file";
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            field,
            wanted,
            found,
            against,
        } = self;
        let line = match field.as_str() {
            Self::FILE => format!("not a readable report: {}", clip(found, 400)),
            _ => format!(
                "{field}: wanted {}, found {} ({against})",
                clip(wanted, 300),
                clip(found, 400)
            ),
        };
        f.write_str(&printable(&line))
    }
}

#[derive(Default)]
pub(super) struct Problems(pub Vec<Problem>);

impl Problems {
    pub fn add(
        &mut self,
        field: &str,
        wanted: impl Into<String>,
        found: impl Into<String>,
        against: &str,
    ) {
        let problem = Problem {
            field: field.into(),
            wanted: wanted.into(),
            found: found.into(),
            against: against.into(),
        };
        let repeats = |p: &Problem| {
            (&p.field, &p.wanted, &p.found) == (&problem.field, &problem.wanted, &problem.found)
        };
        // A hand-made file can hold any number of faults, and the first few settle the matter.
        if self.0.len() < 50 && !self.0.iter().any(repeats) {
            self.0.push(problem);
        }
    }

    pub fn agree<T: PartialEq + Serialize>(
        &mut self,
        field: &str,
        found: T,
        wanted: T,
        against: &str,
    ) {
        if found != wanted {
            let words = |value: &T| json::words(&json::tree(value));
            self.add(field, words(&wanted), words(&found), against);
        }
    }
}

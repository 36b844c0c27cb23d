//! `--where` and `--since`: which runs a listing shows.

use std::str::FromStr;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;
use strum::VariantNames;

use super::field::Field;
use super::study::{End, Run, Study};
use crate::gpu::is_same_name;
use crate::text::{Invalid, json, parse_time};

pub struct Filter {
    pub conditions: Vec<Condition>,
    pub since: Option<Since>,
}

impl Filter {
    pub fn fields(&self) -> impl Iterator<Item = &Field> {
        self.conditions.iter().map(|condition| &condition.field)
    }

    /// The runs of the study that pass, oldest first.
    pub fn runs_of<'a>(&self, study: &'a Study) -> Vec<Run<'a>> {
        let now = Timestamp::now();
        let mut runs = study.runs();
        runs.retain(|run| self.since.is_none_or(|since| since.holds_for(run, now)));
        runs.retain(|run| self.conditions.iter().all(|test| test.holds_for(run)));
        runs
    }
}

/// `FIELD=VALUE`
#[derive(Clone, Debug)]
pub struct Condition {
    field: Field,
    wanted: String,
}

impl FromStr for Condition {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let is_comparison = |field: &str| field.ends_with(['!', '<', '>']);
        let Some((field, wanted)) = text
            .split_once('=')
            .filter(|(field, _)| !is_comparison(field))
        else {
            return Err(Invalid(
                "write it as FIELD=VALUE; equality is the only test".into(),
            ));
        };
        let field: Field = field.parse()?;
        // `end=crashed` would match nothing, which reads as good news.
        if field.is_end() && !End::VARIANTS.contains(&wanted) {
            return Err(Invalid(format!(
                "end is one of {}",
                End::VARIANTS.join(", ")
            )));
        }
        let wanted = wanted.into();
        Ok(Self { field, wanted })
    }
}

impl Condition {
    /// Where a run's GPUs or ranks differ, one with the value is enough.
    fn holds_for(&self, run: &Run) -> bool {
        let mut values = self.field.values(run);
        values.extend(self.field.values_among(run, &run.unstarted));
        values.iter().any(|value| self.matches(value))
    }

    fn matches(&self, value: &Value) -> bool {
        let wanted = self.wanted.as_str();
        match value {
            Value::Null => matches!(wanted, "" | "null"),
            Value::Bool(flag) => wanted.eq_ignore_ascii_case(&flag.to_string()),
            Value::Number(number) => wanted.trim().parse().ok() == number.as_f64(),
            Value::String(name) if self.field.is_gpu_name() => {
                is_same_name(Some(name), Some(wanted))
            }
            Value::String(id) if self.field.is_long_id() && !wanted.is_empty() => {
                id.starts_with(&wanted.to_ascii_lowercase())
            }
            Value::Array(items) => items.iter().any(|item| self.matches(item)),
            Value::String(_) | Value::Object(_) => json::bare(value) == wanted,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Since {
    Ago(Duration),
    At(Timestamp),
}

impl FromStr for Since {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.trim();
        // Lower case keeps "30M" from meaning months.
        if let Ok(ago) = humantime::parse_duration(&text.to_ascii_lowercase()) {
            return Ok(Self::Ago(ago));
        }
        parse_time(text).map(Self::At).ok_or_else(|| {
            Invalid("write a length of time such as 12h or 7d, or a time in UTC such as 2027-01-04 or 2027-01-04T18:00".into())
        })
    }
}

impl Since {
    /// A run with no time, as that of a six-field report, is not known to be recent.
    fn holds_for(self, run: &Run, now: Timestamp) -> bool {
        let earliest = match self {
            Self::Ago(ago) => now.checked_sub(ago).unwrap_or(Timestamp::MIN),
            Self::At(time) => time,
        };
        run.first().time.is_some_and(|time| time >= earliest)
    }
}

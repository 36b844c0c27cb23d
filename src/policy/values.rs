//! The values that request keys take, read from the text of a flag or of a profile.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::text::Invalid;

// How many GPUs: a least and a most, or every one in scope.
#[derive(Clone, Copy, Debug, PartialEq, SerializeDisplay, DeserializeFromStr, JsonSchema)]
#[schemars(with = "String", inline)]
pub enum Count {
    Between(usize, usize),
    All,
}

impl Count {
    pub const ONE: Self = Self::Between(1, 1);

    pub fn allows(self, count: usize) -> bool {
        match self {
            Self::Between(min, max) => (min..=max).contains(&count),
            Self::All => count > 0,
        }
    }
}

impl FromStr for Count {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (min, max) = text.split_once(['-', '–']).unwrap_or((text, text));
        match (min.trim().parse(), max.trim().parse()) {
            _ if text.trim().eq_ignore_ascii_case("all") => Ok(Self::All),
            (Ok(min), Ok(max)) if 1 <= min && min <= max => Ok(Self::Between(min, max)),
            _ => Err(Invalid(format!(
                "{text:?} is not a number of GPUs: write N (1 or more), MIN-MAX or all; --device takes GPU ids"
            ))),
        }
    }
}

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Between(min, max) if min == max => min.fmt(f),
            Self::Between(min, max) => write!(f, "{min}-{max}"),
            Self::All => f.write_str("all"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, SerializeDisplay, DeserializeFromStr, JsonSchema)]
#[schemars(with = "String", inline)]
pub enum Wait {
    No,
    For(Duration),
    Forever,
}

impl FromStr for Wait {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text.trim().to_ascii_lowercase().as_str() {
            "true" => Ok(Self::Forever),
            "false" => Ok(Self::No),
            _ => match parse_duration(text)? {
                Duration::ZERO => Ok(Self::No),
                limit => Ok(Self::For(limit)),
            },
        }
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::No => f.write_str("false"),
            Self::For(limit) => humantime::format_duration(*limit).fmt(f),
            Self::Forever => f.write_str("true"),
        }
    }
}

/// "90s", "30m", "1h30m". A bare number is seconds, as for `sleep` and `timeout`.
pub fn parse_duration(text: &str) -> Result<Duration, Invalid> {
    // A wait is added to the clock, which a much longer one could overflow.
    const LONGEST: Duration = Duration::from_secs(10 * 366 * 86400);
    // Lower case also keeps "30M" from meaning months.
    let lower = text.trim().to_ascii_lowercase();
    let parsed = match lower.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(&lower).ok(),
    };
    parsed
        .filter(|&duration| duration <= LONGEST)
        .ok_or_else(|| {
            Invalid(format!(
                "{text:?} is not a length of time such as 90s, 30m or 1h30m"
            ))
        })
}

pub fn parse_gpus_per_rank(text: &str) -> Result<usize, Invalid> {
    let count = text.trim().parse().ok().filter(|&count| count > 0);
    count.ok_or_else(|| Invalid(format!("{text:?} is not a number of GPUs: write 1 or more")))
}

pub fn parse_workers(text: &str) -> Result<usize, Invalid> {
    // Linux limits one variable to 128 KiB, and GPURUN_DEVICES has an entry for each worker.
    const MOST: usize = 10_000;
    let workers = text
        .trim()
        .parse()
        .ok()
        .filter(|workers| (1..=MOST).contains(workers));
    workers.ok_or_else(|| {
        Invalid(format!(
            "{text:?} is not a number of workers from 1 to {MOST}"
        ))
    })
}

pub fn parse_bool(text: &str) -> Result<bool, Invalid> {
    let word = text.trim().to_ascii_lowercase();
    word.parse()
        .map_err(|_| Invalid("write true or false".into()))
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, strum::EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(ascii_case_insensitive)]
pub enum VisibleAs {
    Auto,
    Index,
    Uuid,
    Keep,
}

pub fn parse_visible_as(text: &str) -> Result<VisibleAs, Invalid> {
    text.trim()
        .parse()
        .map_err(|_| Invalid(format!("{text:?} is not one of auto, index, uuid and keep")))
}

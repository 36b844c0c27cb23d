//! Versions and architectures, and the ranges of them that a profile accepts.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::text::Invalid;

/// Numeric components: 535.104.05 is `[535, 104, 5]`.
#[derive(Clone, Debug, PartialEq)]
pub struct Version(Vec<u32>);

impl Version {
    fn exact(text: &str) -> Option<Self> {
        // `parse` would take a plus sign, which no version has.
        if text.contains('+') {
            return None;
        }
        let components = text.split('.').map(|digits| digits.parse().ok());
        components.collect::<Option<_>>().map(Self)
    }

    /// The numbers that a reported version starts with: 6.8.0 of "6.8.0-45-generic".
    pub fn reported(text: &str) -> Option<Self> {
        let numeric = text
            .split(|c: char| !c.is_ascii_digit() && c != '.')
            .next()?;
        Self::exact(numeric.trim_end_matches('.'))
    }

    /// Compares only as many components as `bound` has, so 535.104 equals the bound 535.
    pub fn compare_to(&self, bound: &[u32]) -> Ordering {
        self.0
            .iter()
            .chain(std::iter::repeat(&0))
            .take(bound.len())
            .cmp(bound)
    }
}

/// Bounds that must all hold: "12.4", ">=535", ">=535, <560".
#[derive(Clone, Debug, PartialEq, SerializeDisplay, DeserializeFromStr, JsonSchema)]
#[schemars(with = "String", inline)]
pub struct VersionRange {
    text: String,
    bounds: Vec<(&'static [Ordering], Version)>,
}

const OPERATORS: [(&str, &[Ordering]); 7] = [
    (">=", &[Ordering::Greater, Ordering::Equal]),
    ("<=", &[Ordering::Less, Ordering::Equal]),
    ("==", &[Ordering::Equal]),
    (">", &[Ordering::Greater]),
    ("<", &[Ordering::Less]),
    ("=", &[Ordering::Equal]),
    ("", &[Ordering::Equal]),
];

impl VersionRange {
    pub fn accepts(&self, reported: &str) -> bool {
        Version::reported(reported).is_some_and(|version| {
            self.bounds
                .iter()
                .all(|(allowed, bound)| allowed.contains(&version.compare_to(&bound.0)))
        })
    }

    /// Whether every version is in one or the other, as with ">=535" and "<560".
    pub fn covers_all_with(&self, other: &Self) -> bool {
        match (&self.bounds[..], &other.bounds[..]) {
            ([(above, low)], [(below, high)]) => {
                above.contains(&Ordering::Greater)
                    && below.contains(&Ordering::Less)
                    && low.compare_to(&high.0).is_lt()
            }
            _ => false,
        }
    }
}

impl FromStr for VersionRange {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.trim();
        let parts: Vec<&str> = text.split(',').map(str::trim).collect();
        if parts.len() > 1 && !parts.iter().all(|part| part.starts_with(['<', '>'])) {
            return Err(Invalid(format!(
                "{text:?} has a comma: write a decimal point (\"12.4\"), a list of choices ([\"12.2\", \"12.4\"]) \
                 or two bounds (\">=12.2, <13\")"
            )));
        }
        match parts.into_iter().map(parse_bound).collect() {
            Some(bounds) => Ok(Self {
                text: text.into(),
                bounds,
            }),
            None => Err(Invalid(format!(
                "{text:?} is not a version such as \"12.4\" or \">=535\""
            ))),
        }
    }
}

/// The orderings that an operator allows, and the version after it.
fn parse_bound(text: &str) -> Option<(&'static [Ordering], Version)> {
    let (allowed, rest) = OPERATORS
        .iter()
        .find_map(|(sign, allowed)| Some((*allowed, text.strip_prefix(sign)?)))?;
    Some((allowed, Version::exact(rest.trim())?))
}

impl fmt::Display for VersionRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[derive(Clone, Debug, PartialEq, SerializeDisplay, DeserializeFromStr, JsonSchema)]
#[schemars(with = "String", inline)]
pub enum Architecture {
    Capability(VersionRange),
    /// An AMD target. Their names have no order, so only equality makes sense.
    Target(String),
}

impl Architecture {
    pub fn accepts(&self, reported: &str) -> bool {
        match self {
            Self::Capability(range) => range.accepts(reported),
            Self::Target(target) => target.eq_ignore_ascii_case(reported),
        }
    }
}

impl FromStr for Architecture {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let lower = text.trim().to_ascii_lowercase();
        if let Some(digits) = lower.strip_prefix("gfx")
            && digits.len() >= 3
            && digits.bytes().all(|byte| byte.is_ascii_hexdigit())
        {
            return Ok(Self::Target(lower));
        }
        let from_sm = lower
            .strip_prefix("sm_")
            .and_then(|digits| digits.parse::<u32>().ok());
        let capability = from_sm.map_or(lower, |number| format!("{}.{}", number / 10, number % 10));
        // A major number as high as 86 is 8.6 without its point, and would never match.
        capability.parse::<VersionRange>().ok().filter(|range| range.bounds.iter().all(|(_, bound)| bound.0[0] < 30)).map(Self::Capability).ok_or_else(|| {
            Invalid(format!(
                "{text:?} is neither a compute capability (\"8.6\", \">=8.0\") nor an AMD target (\"gfx90a\")"
            ))
        })
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Capability(range) => range.fmt(f),
            Self::Target(target) => target.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_by_component() {
        let cases = [
            ("12.4", "12.4", true),
            ("12.1", "12.10", false),
            (">=12.9", "12.10", true),
            ("535", "535.104.05", true),
            ("53", "535.104.05", false),
            ("535.104.5", "535.104.05", true),
            (">535", "535.104.05", false),
            ("<=535", "535.104.05", true),
            (">= 535, <560", "550.54.15", true),
            (">=535,<550", "550.54.15", false),
            (">=6.8", "6.8.0-45-generic", true),
            (">=1", "n/a", false),
        ];
        for (range, reported, expected) in cases {
            assert_eq!(
                range.parse::<VersionRange>().unwrap().accepts(reported),
                expected,
                "{range} {reported}"
            );
        }
    }

    #[test]
    fn architectures_stay_within_their_vendor() {
        let accepts =
            |wanted: &str, reported| wanted.parse::<Architecture>().unwrap().accepts(reported);
        assert!(
            accepts(">=8.0", "10.0") && accepts("sm_120", "12.0") && accepts("GFX90A", "gfx90a")
        );
        assert!(!accepts(">=8.0", "gfx942") && !accepts("gfx90a", "9.0"));
        assert!(
            ["86", ">=gfx90a", "ampere", "8,6"]
                .iter()
                .all(|text| text.parse::<Architecture>().is_err())
        );
    }
}

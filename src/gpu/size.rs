//! Amounts of memory.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::text::Invalid;

/// Whole MiB, the unit that drivers report in. Anything finer is rounded up.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    SerializeDisplay,
    DeserializeFromStr,
    JsonSchema,
)]
#[schemars(with = "String", inline)]
pub struct Size(pub u64);

const UNITS: &str = "MiB, GiB, M or G (binary), or MB or GB (decimal)";

impl FromStr for Size {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.trim();
        if text.contains(',') {
            return Err(invalid(
                text,
                "has a comma, which could mark decimals or thousands; write a size like 40.5GiB or 40500MiB",
            ));
        }
        let (number, unit) = text.split_at(
            text.find(|c: char| !c.is_ascii_digit() && c != '.')
                .unwrap_or(text.len()),
        );
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        // Twenty digits times the largest unit still fit in 128 bits.
        let digits = format!("{whole}{fraction}");
        let Some(scaled) = digits.parse::<u128>().ok().filter(|_| digits.len() <= 20) else {
            return Err(invalid(text, "is not a size; write one like 24GiB"));
        };
        let unit_bytes: u128 = match unit.trim().to_ascii_lowercase().as_str() {
            "" if scaled == 0 => 0,
            "" => return Err(invalid(text, &format!("has no unit; add {UNITS}"))),
            "k" | "ki" | "kib" => 1 << 10,
            "m" | "mi" | "mib" => 1 << 20,
            "g" | "gi" | "gib" => 1 << 30,
            "t" | "ti" | "tib" => 1 << 40,
            "kb" => 1_000,
            "mb" => 1_000_000,
            "gb" => 1_000_000_000,
            "tb" => 1_000_000_000_000,
            _ => return Err(invalid(text, &format!("has an unknown unit; use {UNITS}"))),
        };
        let mib = (scaled * unit_bytes).div_ceil(10u128.pow(fraction.len() as u32) << 20);
        u32::try_from(mib)
            .map(|mib| Self(mib.into()))
            .map_err(|_| invalid(text, "is larger than any machine"))
    }
}

fn invalid(text: &str, why: &str) -> Invalid {
    Invalid(format!("{text:?} {why}"))
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            mib if mib.is_multiple_of(1024) => write!(f, "{}GiB", mib / 1024),
            mib => write!(f, "{mib}MiB"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_mean_what_slurm_and_the_si_say() {
        let cases = [
            ("44GiB", 45056),
            ("44 g", 45056),
            (" 1.5gib ", 1536),
            ("24\u{a0}GiB", 24576),
            ("512M", 512),
            ("40GB", 38147),
            ("1mb", 1),
            ("1T", 1 << 20),
            ("0", 0),
        ];
        for (text, mib) in cases {
            assert_eq!(text.parse(), Ok(Size(mib)), "{text}");
        }
    }

    #[test]
    fn errors_name_the_cause() {
        let cases = [
            ("40", "no unit"),
            ("40,5GiB", "comma"),
            ("-1G", "not a size"),
            ("1.2.3G", "not a size"),
            ("4 gigs", "unknown unit"),
            ("99999999999999TiB", "larger"),
        ];
        for (text, cause) in cases {
            assert!(
                text.parse::<Size>().unwrap_err().0.contains(cause),
                "{text}"
            );
        }
    }
}

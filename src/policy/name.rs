//! Matching a card's name. Whole names only: an L40S is not an L4.

use std::fmt;
use std::str::FromStr;

use crate::gpu::Vendor;
use crate::text::{Invalid, json_string};

#[derive(Clone, Debug, PartialEq)]
pub struct NamePattern(String);

impl NamePattern {
    pub fn matches(&self, name: &str, vendor: Vendor) -> bool {
        let (brand, pattern) = normalise(&self.0);
        // In "AMD *" the brand is all that the pattern says, so there it does matter.
        let other_brand = pattern.starts_with('*') && brand == Some(vendor.other());
        !other_brand && glob(&pattern, &normalise(name).1)
    }

    /// As "A6000" is of "RTX A6000": the usual way to get a name wrong.
    pub fn is_last_word_of(&self, name: &str) -> bool {
        normalise(name)
            .1
            .ends_with(&format!(" {}", normalise(&self.0).1))
    }

    /// Whether two cards are the same model, however their drivers spell it.
    pub fn same_model(a: Option<&str>, b: Option<&str>) -> bool {
        a.zip(b)
            .is_some_and(|(a, b)| a == b || normalise(a).1 == normalise(b).1)
    }
}

/// Drivers differ on whether a name starts with the brand.
fn normalise(name: &str) -> (Option<Vendor>, String) {
    let name = name.to_lowercase();
    let words: Vec<&str> = name.split_whitespace().collect();
    match (
        words.first().and_then(|first| first.parse().ok()),
        words.len(),
    ) {
        (Some(brand), 2..) => (Some(brand), words[1..].join(" ")),
        _ => (None, words.join(" ")),
    }
}

fn glob(pattern: &str, name: &str) -> bool {
    let Some((head, rest)) = pattern.split_once('*') else {
        return pattern == name;
    };
    let (middle, tail) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = name
        .strip_prefix(head)
        .and_then(|name| name.strip_suffix(tail));
    between
        .and_then(|name| {
            middle
                .split('*')
                .try_fold(name, |name, part| Some(name.split_once(part)?.1))
        })
        .is_some()
}

impl FromStr for NamePattern {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text.trim() {
            "" => Err(Invalid("a GPU name cannot be empty".into())),
            name if name.contains(['“', '”']) => Err(Invalid(format!(
                "{name:?} has curly quotes; replace them with straight ones"
            ))),
            name => Ok(Self(name.into())),
        }
    }
}

impl fmt::Display for NamePattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

json_string!(NamePattern);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_star_is_special() {
        let cases = [
            ("A100-*", "NVIDIA A100-SXM4-80GB", true),
            (" nvidia  rtx a6000 ", "RTX A6000", true),
            ("*80GB*", "NVIDIA A100 80GB PCIe", true),
            ("A*00*PCIe", "NVIDIA A100 80GB PCIe", true),
            ("NVIDIA *", "Tesla T4", true),
            ("AMD *", "Tesla T4", false),
            ("L4", "NVIDIA L40S", false),
            ("L4?", "NVIDIA L40", false),
            ("L4*4", "NVIDIA L4", false),
        ];
        for (pattern, name, expected) in cases {
            let pattern: NamePattern = pattern.parse().unwrap();
            assert_eq!(
                pattern.matches(name, Vendor::Nvidia),
                expected,
                "{pattern} {name}"
            );
        }
    }
}

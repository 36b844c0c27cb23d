//! Matching the names of cards and of programs. Whole names only: an L40S is not an L4.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde_with::{DeserializeFromStr, SerializeDisplay};
use wildcard::WildcardBuilder;

use crate::gpu::{PlainName, Vendor};
use crate::text::Invalid;

#[derive(Clone, Debug, PartialEq, SerializeDisplay, DeserializeFromStr, JsonSchema)]
#[schemars(with = "String", inline)]
pub struct NamePattern(String);

impl NamePattern {
    pub fn matches(&self, name: &str, vendor: Vendor) -> bool {
        let pattern = PlainName::of(&self.0);
        // A leading brand is usually ignored, since drivers differ on it. In "AMD *" it is all that
        // the pattern says, so there it must be the GPU's vendor.
        let other_brand =
            pattern.words.starts_with('*') && pattern.brand.is_some_and(|brand| brand != vendor);
        !other_brand && fits(&pattern.words, &PlainName::of(name).words)
    }

    /// Whether the pattern is only the end of `name`, as "A6000" is of "RTX A6000". That is the
    /// usual way to get a name wrong, so it gets a hint.
    pub fn is_last_word_of(&self, name: &str) -> bool {
        let ending = format!(" {}", PlainName::of(&self.0).words);
        PlainName::of(name).words.ends_with(&ending)
    }
}

/// The file name of a program, in which `*` stands for any text.
#[derive(Clone, Debug, PartialEq, Hash, SerializeDisplay, DeserializeFromStr, JsonSchema)]
#[schemars(with = "String", inline)]
pub struct ProgramPattern(String);

impl ProgramPattern {
    pub fn matches(&self, program: &str) -> bool {
        fits(&self.0, program)
    }
}

impl FromStr for ProgramPattern {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text.trim() {
            "" => Err(Invalid("a program's name cannot be empty".into())),
            name if name.contains('/') => Err(Invalid(format!(
                "{name:?} is a path; write the program's file name alone"
            ))),
            name if name.contains(',') => Err(Invalid(format!(
                "{name:?} has a comma; give each name its own quotes, as in [\"a\", \"b\"]"
            ))),
            name => Ok(Self(name.into())),
        }
    }
}

impl fmt::Display for ProgramPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Whether the whole of `name` fits `pattern`, in which only `*` is special.
fn fits(pattern: &str, name: &str) -> bool {
    let wildcard = WildcardBuilder::new(pattern.as_bytes())
        .without_one_metasymbol()
        .without_escape()
        .build();
    wildcard.is_ok_and(|wildcard| wildcard.is_match(name.as_bytes()))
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
            ("L\\4", "NVIDIA L4", false),
            ("L[4]", "NVIDIA L4", false),
            ("**L4", "NVIDIA L4", true),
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

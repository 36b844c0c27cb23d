//! The files of `profiles/`, built into the binary.

use super::{Policy, Rules};
use crate::gpu::PlainName;

/// What `source` says for these.
pub const SOURCE: &str = "built-in";

macro_rules! profiles {
    ($($name:literal)*) => {
        &[$(($name, include_str!(concat!("../../profiles/", $name, ".toml")))),*]
    };
}

/// Each name with its text.
pub const PROFILES: &[(&str, &str)] = profiles! {
    "default" "a100" "a6000" "b200" "h100" "h200" "l4" "l40s" "mi210" "mi250x" "mi300x"
    "rtx3090" "rtx4090" "t4" "timan107_gtx1080" "v100"
};

/// The profile that was likely meant, where the only rule is a `--model` such as "A100" or "4090".
pub fn meant_by(rules: &Rules) -> Option<&'static str> {
    let other_rules = Rules {
        models: Vec::new(),
        ..rules.clone()
    };
    let [model] = &rules.models[..] else {
        return None;
    };
    let typed = PlainName::of(&model.to_string()).words.replace(' ', "");
    let mut names = PROFILES.iter().map(|&(name, _)| name);
    let found =
        names.find(|name| name.trim_start_matches("rtx") == typed.trim_start_matches("rtx"));
    found.filter(|_| other_rules.is_empty())
}

pub fn rules_of(name: &str) -> Option<Rules> {
    let (_, text) = PROFILES.iter().find(|(known, _)| *known == name)?;
    Some(Policy::parse(name, SOURCE, text.as_bytes()).ok()?.rules)
}

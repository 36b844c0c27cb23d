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
    "default" "a10" "a100" "a10g" "a40" "a6000" "a800" "b200" "b300" "gb10" "gb200" "gb300" "gh200"
    "h100" "h20" "h200" "h200-nvl" "h800" "l4" "l40" "l40s" "mi210" "mi250x" "mi300a" "mi300x"
    "mi325x" "mi355x" "rtx-pro-6000" "rtx3090" "rtx4090" "rtx5090" "rtx6000-ada" "t4"
    "timan107_gtx1080" "v100" "v100s"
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
    let bare = |name: &str| name.trim_start_matches("rtx").replace([' ', '-'], "");
    let typed = bare(&PlainName::of(&model.to_string()).words);
    let mut names = PROFILES.iter().map(|&(name, _)| name);
    let found = names.find(|name| bare(name) == typed);
    found.filter(|_| other_rules.is_empty())
}

pub fn rules_of(name: &str) -> Option<Rules> {
    let (_, text) = PROFILES.iter().find(|(known, _)| *known == name)?;
    Some(Policy::parse(name, SOURCE, text.as_bytes()).ok()?.rules)
}

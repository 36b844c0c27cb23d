//! What to say about a key that a profile does not have.

use crate::text::{self, Invalid, clip};

/// Words that turn a key into its opposite, to which it is still the nearest in spelling.
const NEGATIONS: [&str; 19] = [
    "avoid",
    "banned",
    "blacklist",
    "block",
    "blocked",
    "denied",
    "deny",
    "denylist",
    "disable",
    "disallow",
    "disallowed",
    "except",
    "exclude",
    "excluded",
    "forbidden",
    "no",
    "not",
    "skip",
    "without",
];

/// `keys` are those that a profile has.
pub(super) fn explain<'a>(name: &str, keys: impl Iterator<Item = &'a str>) -> Invalid {
    if name == "device" {
        return Invalid(
            "`device` is a flag only; a profile has allowed_physical_gpu_indices".into(),
        );
    }
    let advice = advice_for(&name.to_lowercase(), keys);
    Invalid(format!("unknown key `{}`; {advice}", clip(name, 60)))
}

fn advice_for<'a>(name: &str, keys: impl Iterator<Item = &'a str>) -> String {
    let words: Vec<&str> = name.split(['_', '-', ' ']).collect();
    let mut subject = words.clone();
    subject.retain(|word| !NEGATIONS.contains(word));
    let is_negated = subject.len() < words.len();
    let subject = subject.join("_");
    let nearest = match subject.as_str() {
        "model" | "models" | "name" | "names" => "allowed_device_names",
        "set_env" | "setenv" => "env",
        _ => text::nearest(&subject, keys).map_or("description", |(key, _)| key),
    };
    match nearest {
        "min_total_memory" if words.contains(&"max") => {
            "a profile sets no upper limit on a GPU's size; name the models that will do with `allowed_device_names`".into()
        }
        _ if !is_negated => format!("the nearest valid key is `{nearest}`"),
        _ if is_about_gpus(&subject) => {
            "a profile can only list the GPUs that it allows; to keep one out of use, withhold it in the host file (/etc/gpurun/host.toml)".into()
        }
        "env" | "unset_env" => "variables are removed with `unset_env`".into(),
        "ignore_processes" => format!("the nearest valid key is `{nearest}`"),
        _ => format!("no key has a negative form: say what is wanted with `{nearest}`, or leave it out"),
    }
}

/// An empty subject is that of a bare `exclude` or `blacklist`.
fn is_about_gpus(subject: &str) -> bool {
    let parts = ["gpu", "device", "uuid", "ind", "name", "model", "card"];
    let mut words = subject.split('_');
    subject.is_empty() || words.any(|word| parts.iter().any(|part| word.starts_with(part)))
}

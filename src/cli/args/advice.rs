//! Advice for the unknown flags whose nearest in spelling, which clap would offer, means something else.

use std::ffi::OsString;

use clap::error::{ContextKind, ContextValue, ErrorKind};

use crate::policy::REQUEST_KEYS;
use crate::text::printable;

/// Any other error stays as it is.
pub fn with_better_advice(mut error: clap::Error, words: &[OsString]) -> clap::Error {
    let flag = error.get(ContextKind::InvalidArg).map(ToString::to_string);
    let unknown = flag.filter(|_| error.kind() == ErrorKind::UnknownArgument);
    if let Some(advice) = unknown.and_then(|flag| advice_for(&flag, value_of(&flag, words))) {
        error.remove(ContextKind::SuggestedArg);
        error.remove(ContextKind::Usage);
        let advice = ContextValue::StyledStrs(vec![printable(&advice).into()]);
        error.insert(ContextKind::Suggested, advice);
    }
    error
}

fn advice_for(flag: &str, value: Option<&str>) -> Option<String> {
    let name = flag.trim_start_matches('-').replace('-', "_");
    Some(match name.as_str() {
        // `--gpus 3` would take three GPUs.
        "g" | "gpu" | "gpu_id" | "gpu_ids" | "gpu_index" | "cuda" | "card" => {
            let id = value.unwrap_or("ID");
            format!("to take GPU {id}, write -d {id}; for a number of GPUs, write -n COUNT")
        }
        // Only a subcommand lacks this one.
        "label" => format!("write --where labels.{}", value.unwrap_or("KEY=VALUE")),
        "failed" => "write --where end=failed".into(),
        _ => {
            let key = name.strip_prefix("no_")?;
            REQUEST_KEYS.iter().find(|known| known.name == key)?;
            format!("write --{}=false", key.replace('_', "-"))
        }
    })
}

/// What follows the flag, after an equals sign or as the next word.
fn value_of<'a>(flag: &str, words: &'a [OsString]) -> Option<&'a str> {
    let mut words = words.iter().filter_map(|word| word.to_str());
    let rest = words.find_map(|word| word.strip_prefix(flag))?;
    let value = rest.strip_prefix('=').or_else(|| words.next());
    value.filter(|value| !value.starts_with('-'))
}

//! A profile's TOML, key by key.

use std::ops::Range;

use sha2::{Digest, Sha256};
use toml::de::{DeTable, DeValue};

use super::syntax::{self, boolean, choices, index, list, parsed, scalar, string, version_choices};
use super::{Policy, parse_workers};
use crate::gpu::masks;
use crate::text::{self, Invalid, clip, printable};

/// The largest profile that is read. Real ones are under a kilobyte.
pub const MAX_BYTES: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
#[error("{}{}: {}", printable(.file), .line.map(|line| format!(":{line}")).unwrap_or_default(), printable(.cause))]
pub struct ProfileError {
    file: String,
    line: Option<usize>,
    cause: String,
}

type Setter = fn(&mut Policy, &DeValue) -> Result<(), Invalid>;

macro_rules! keys {
    ($value:ident; $($key:literal => $($field:ident).+ = $parse:expr,)*) => {
        &[$(($key, |policy, $value| {
            policy.$($field).+ = $parse;
            Ok(())
        })),*]
    };
}

/// Every key but `env`, whose entries have lines of their own.
const KEYS: &[(&str, Setter)] = keys! { value;
    "description" => description = Some(string(value)?),
    "vendor" => rules.vendor = Some(parsed(value)?),
    "allowed_device_names" => rules.allowed_device_names = choices(value, |name| string(name)?.parse())?,
    "allowed_physical_gpu_indices" => rules.allowed_physical_gpu_indices = choices(value, index)?,
    "allowed_uuids" => rules.allowed_uuids = choices(value, |uuid| Ok(string(uuid)?.trim().into()))?,
    "single_gpu_per_process" => rules.single_gpu_per_process = boolean(value)?,
    "architecture" => rules.architecture = version_choices(value)?,
    "min_total_memory" => rules.min_total_memory = Some(parsed(value)?),
    "driver_version" => rules.driver_version = version_choices(value)?,
    "cuda_version" => rules.cuda_version = version_choices(value)?,
    "ecc" => rules.ecc = Some(boolean(value)?),
    "mig" => rules.mig = Some(boolean(value)?),
    "gpus" => request.gpus = Some(parsed(value)?),
    "memory" => request.memory = Some(parsed(value)?),
    "combined_memory" => request.combined_memory = Some(parsed(value)?),
    "allow_busy" => request.allow_busy = Some(boolean(value)?),
    "wait" => request.wait = Some(parsed(value)?),
    "per_rank" => request.per_rank = Some(boolean(value)?),
    "bind_cpus" => request.bind_cpus = Some(boolean(value)?),
    "visible_as" => request.visible_as = Some(parsed(value)?),
    "fallback" => request.fallback = Some(boolean(value)?),
    "workers" => request.workers = Some(parse_workers(&scalar(value)?)?),
    "headroom" => request.headroom = Some(parsed(value)?),
    "first_gpu_headroom" => request.first_gpu_headroom = Some(parsed(value)?),
    "ignore_processes" => request.ignore_processes = Some(list(value, |name| string(name)?.parse())?),
    "check_cuda" => request.check_cuda = Some(boolean(value)?),
    "unset_env" => unset_env = list(value, |name| variable_name(string(name)?.trim()))?,
};

fn key_names() -> impl Iterator<Item = &'static str> {
    KEYS.iter().map(|(name, _)| *name).chain(["env"])
}

/// A cause, and the bytes of the profile that it is about.
type Located = (Option<Range<usize>>, String);

impl Policy {
    pub fn parse(name: &str, source: &str, bytes: &[u8]) -> Result<Self, ProfileError> {
        let error = |line, cause: String| ProfileError {
            file: source.into(),
            line,
            cause: clip(&cause, 400),
        };
        let text = text::decode(bytes).map_err(|invalid| error(None, invalid.0))?;
        // Some old editors end lines with a carriage return alone.
        let text = syntax::quote_long_versions(&if text.contains('\n') {
            text
        } else {
            text.replace('\r', "\n").into()
        });
        let sha256 = hex::encode(Sha256::digest(bytes));
        let mut policy = Self {
            profile: name.into(),
            source: source.into(),
            sha256,
            ..Self::default()
        };
        match policy.fill(&text) {
            Ok(()) => Ok(policy),
            Err((span, cause)) => Err(error(span.map(|span| line_at(&text, span.start)), cause)),
        }
    }

    fn fill(&mut self, text: &str) -> Result<(), Located> {
        let table = DeTable::parse(text).map_err(|error| {
            let line = error
                .span()
                .and_then(|span| text.lines().nth(line_at(text, span.start) - 1));
            let cause = line.and_then(syntax::cure).unwrap_or(error.message());
            (error.span(), format!("not valid TOML: {cause}"))
        })?;
        let mut entries: Vec<_> = table.get_ref().iter().collect();
        entries.sort_by_key(|(key, _)| key.span().start);
        for (key, value) in entries {
            let (name, at) = (key.get_ref().as_ref(), Some(key.span()));
            match KEYS.iter().find(|(known, _)| *known == name) {
                Some((_, set)) => set(self, value.get_ref())
                    .map_err(|why| (at.clone(), format!("{name}: {why}")))?,
                None if name == "env" => self.fill_env(value.get_ref(), at.clone())?,
                None if value.get_ref().is_table() => {
                    return Err((
                        at,
                        format!("a profile is flat, and its only table is [env]; remove [{name}]"),
                    ));
                }
                None => return Err((at, unknown_key(name))),
            }
            // After each key, so that the line is that of the key which completes a contradiction.
            self.check_consistency().map_err(|cause| (at, cause))?;
        }
        Ok(())
    }

    fn fill_env(&mut self, value: &DeValue, at: Option<Range<usize>>) -> Result<(), Located> {
        let table = value
            .as_table()
            .ok_or_else(|| (at, format!("env: {}", syntax::wrong_type("a table", value))))?;
        for (key, value) in table {
            let name = key.get_ref().as_ref();
            let entry = || match scalar(value.get_ref())? {
                // TOML puts every line after [env] into it, where a rule would be lost without a word.
                _ if key_names().any(|key| key == name) => Err(Invalid(
                    "this is a profile key, not a variable; move it above [env]".into(),
                )),
                value if value.contains('\0') => {
                    Err(Invalid("a variable cannot hold a NUL character".into()))
                }
                value => Ok((variable_name(name)?, value)),
            };
            let (name, value) =
                entry().map_err(|why| (Some(key.span()), format!("env.{name}: {why}")))?;
            self.env.insert(name, value);
        }
        Ok(())
    }

    fn check_consistency(&self) -> Result<(), String> {
        if let Some((first, second)) = self.request.conflict() {
            return Err(format!("{first} and {second} conflict; keep one of them"));
        }
        if let Some(name) = self
            .unset_env
            .iter()
            .find(|name| self.env.contains_key(*name))
        {
            return Err(format!("{name} is in both [env] and unset_env"));
        }
        self.request
            .check_against(&self.rules)
            .map_err(|error| error.to_string())
    }
}

fn line_at(text: &str, offset: usize) -> usize {
    1 + text
        .bytes()
        .take(offset)
        .filter(|&byte| byte == b'\n')
        .count()
}

fn unknown_key(name: &str) -> String {
    let nearest = match name {
        "device" => {
            return "`device` is a flag only; a profile has allowed_physical_gpu_indices".into();
        }
        "model" | "models" | "name" => "allowed_device_names",
        _ => text::nearest(name, key_names()).map_or("description", |(key, _)| key),
    };
    format!(
        "unknown key `{}`; the nearest valid key is `{nearest}`",
        clip(name, 60)
    )
}

fn variable_name(name: &str) -> Result<String, Invalid> {
    if name.is_empty() || name.contains(['=', '\0']) {
        Err(Invalid(format!("{name:?} is not a variable name")))
    } else if masks::all().any(|mask| mask == name)
        || name == masks::CONTAINER
        || name.starts_with("GPURUN_")
    {
        Err(Invalid(format!(
            "a profile may not change {name}: GPU masks and GPURUN_* are gpurun's to set"
        )))
    } else {
        Ok(name.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_has_an_entry_for_each_key_and_no_other() {
        let page = include_str!("../../man/gpurun-profile.5");
        let tags = page
            .split(".TP\n.B ")
            .skip(1)
            .filter_map(|entry| entry.split_whitespace().next());
        let mut documented: Vec<&str> = tags.map(|tag| tag.trim_matches(['[', ']'])).collect();
        let mut keys: Vec<&str> = key_names().collect();
        documented.sort_unstable();
        keys.sort_unstable();
        assert_eq!(documented, keys);
    }

    #[test]
    fn the_guide_names_each_key() {
        let guide = include_str!("../../docs/profiles.md");
        for key in key_names() {
            assert!(
                guide.contains(&format!("`{key}`")) || guide.contains(&format!("`[{key}]`")),
                "{key}"
            );
        }
    }
}

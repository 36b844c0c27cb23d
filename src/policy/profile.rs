//! Turning a profile into a `Policy`, key by key, with errors that name the file and the line.

use sha2::{Digest, Sha256};
use toml::Spanned;
use toml::de::{DeString, DeValue};

use super::syntax::{
    self, FileError, Mistake, boolean, choices, index, list, name, parsed, scalar, string,
    version_choices, wrong_type,
};
use super::{Policy, REQUEST_KEYS};
use crate::gpu::masks;
use crate::text::{self, Invalid, clip};

type Setter = fn(&mut Policy, &DeValue) -> Result<(), Invalid>;

/// A profile's keys, other than `ENV_KEY` and the requests, which are in `REQUEST_KEYS`.
const KEYS: &[(&str, Setter)] = &[
    ("description", |policy, value| {
        set(&mut policy.description, string(value)?)
    }),
    ("vendor", |policy, value| {
        set(&mut policy.rules.vendor, parsed(value)?)
    }),
    ("allowed_device_names", |policy, value| {
        set(
            &mut policy.rules.allowed_device_names,
            choices(value, name)?,
        )
    }),
    ("allowed_physical_gpu_indices", |policy, value| {
        set(
            &mut policy.rules.allowed_physical_gpu_indices,
            choices(value, index)?,
        )
    }),
    ("allowed_uuids", |policy, value| {
        set(&mut policy.rules.allowed_uuids, choices(value, uuid)?)
    }),
    ("single_gpu_per_process", |policy, value| {
        policy.rules.single_gpu_per_process = boolean(value)?;
        Ok(())
    }),
    ("architecture", |policy, value| {
        set(&mut policy.rules.architecture, version_choices(value)?)
    }),
    ("min_total_memory", |policy, value| {
        set(&mut policy.rules.min_total_memory, parsed(value)?)
    }),
    ("driver_version", |policy, value| {
        set(&mut policy.rules.driver_version, version_choices(value)?)
    }),
    ("cuda_version", |policy, value| {
        set(&mut policy.rules.cuda_version, version_choices(value)?)
    }),
    ("ecc", |policy, value| {
        set(&mut policy.rules.ecc, boolean(value)?)
    }),
    ("mig", |policy, value| {
        set(&mut policy.rules.mig, boolean(value)?)
    }),
    ("unset_env", |policy, value| {
        policy.unset_env = list(value, |item| variable_name(string(item)?.trim()))?;
        Ok(())
    }),
];

/// The one table of a profile. Its entries have lines of their own, so it is read apart.
const ENV_KEY: &str = "env";

fn set<T>(field: &mut Option<T>, value: T) -> Result<(), Invalid> {
    *field = Some(value);
    Ok(())
}

fn uuid(value: &DeValue) -> Result<String, Invalid> {
    Ok(string(value)?.trim().into())
}

pub(super) fn key_names() -> impl Iterator<Item = &'static str> {
    let requests = REQUEST_KEYS.iter().filter(|key| key.in_profiles);
    KEYS.iter()
        .map(|(name, _)| *name)
        .chain(requests.map(|key| key.name))
        .chain([ENV_KEY])
}

impl Policy {
    /// Reads the profile called `name`, whose `bytes` came from `source`.
    pub fn parse(name: &str, source: &str, bytes: &[u8]) -> Result<Self, FileError> {
        let mut policy = Self {
            profile: name.into(),
            source: source.into(),
            sha256: hex::encode(Sha256::digest(bytes)),
            ..Self::default()
        };
        syntax::read(source, bytes, |key, value| {
            policy.read_entry(key, value.get_ref())
        })?;
        Ok(policy)
    }

    fn read_entry(&mut self, key: &Spanned<DeString>, value: &DeValue) -> Result<(), Mistake> {
        let at_key = |why: Invalid| Mistake::at(key, why.0);
        match value {
            DeValue::Table(variables) if key.get_ref() == ENV_KEY => {
                for (name, value) in variables {
                    self.read_variable(name.get_ref(), value.get_ref())
                        .map_err(|why| Mistake::at(name, format!("env.{name}: {why}")))?;
                }
            }
            _ => self.read_key(key.get_ref(), value).map_err(at_key)?,
        }
        // Checked after each key, so that the error names the line that completes a contradiction.
        self.check_consistency().map_err(at_key)
    }

    fn read_key(&mut self, name: &str, value: &DeValue) -> Result<(), Invalid> {
        let request_key = REQUEST_KEYS
            .iter()
            .find(|key| key.in_profiles && key.name == name);
        let read = if let Some(key) = request_key {
            (key.read)(&mut self.request, value)
        } else if let Some((_, set)) = KEYS.iter().find(|(known, _)| *known == name) {
            set(self, value)
        } else if name == ENV_KEY {
            Err(wrong_type("a table", value))
        } else {
            return Err(unknown_key(name, value));
        };
        read.map_err(|why| Invalid(format!("{name}: {why}")))
    }

    fn read_variable(&mut self, name: &str, value: &DeValue) -> Result<(), Invalid> {
        let value = scalar(value)?;
        // TOML puts every line after [env] into that table, where a rule would silently not apply.
        if key_names().any(|key| key == name) {
            return Err(Invalid(
                "this is a profile key, not a variable; move it above [env]".into(),
            ));
        }
        if value.contains('\0') {
            return Err(Invalid("a variable cannot hold a NUL character".into()));
        }
        self.env.insert(variable_name(name)?, value);
        Ok(())
    }

    fn check_consistency(&self) -> Result<(), Invalid> {
        if let Some((first, second)) = self.request.conflict() {
            return Err(Invalid(format!(
                "{first} and {second} conflict; keep one of them"
            )));
        }
        if let Some(name) = self
            .unset_env
            .iter()
            .find(|name| self.env.contains_key(*name))
        {
            return Err(Invalid(format!("{name} is in both [env] and unset_env")));
        }
        self.request
            .check_against(&self.rules)
            .map_err(|error| Invalid(error.to_string()))
    }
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

fn unknown_key(name: &str, value: &DeValue) -> Invalid {
    if value.is_table() {
        return Invalid(format!(
            "a profile is flat, and its only table is [env]; remove [{name}]"
        ));
    }
    if name == "device" {
        return Invalid(
            "`device` is a flag only; a profile has allowed_physical_gpu_indices".into(),
        );
    }
    let advice = advice_for(&name.to_lowercase());
    Invalid(format!("unknown key `{}`; {advice}", clip(name, 60)))
}

fn advice_for(name: &str) -> String {
    let words: Vec<&str> = name.split(['_', '-', ' ']).collect();
    let mut subject = words.clone();
    subject.retain(|word| !NEGATIONS.contains(word));
    let is_negated = subject.len() < words.len();
    let subject = subject.join("_");
    let nearest = match subject.as_str() {
        "model" | "models" | "name" | "names" => "allowed_device_names",
        "set_env" | "setenv" => "env",
        _ => text::nearest(&subject, key_names()).map_or("description", |(key, _)| key),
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

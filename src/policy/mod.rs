//! What a launch wants: a profile's rules and requests, with the flags laid over them, and the host file.

pub mod builtin;
mod defaults;
mod host_file;
pub mod load;
mod name;
mod profile;
mod request;
mod rules;
mod syntax;
pub mod template;
mod values;

pub use defaults::{Defaulted, Defaults};
pub use host_file::{HostFile, JobGpus, Withholding};
pub use name::{NamePattern, ProgramPattern};
#[cfg(test)]
pub use request::Conflict;
pub use request::{COMMAND_GETS, REQUEST_KEYS, Request, RequestError, Sharing, WHICH_GPUS, Weight};
pub use rules::{Rules, Violation};
pub use syntax::FileError;
pub use values::{Count, VisibleAs, Wait, parse_duration};

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::os::Changes;
use crate::text::printable;

/// A profile, resolved. Every key not listed here is a rule; later releases add other things only under `request`.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Policy {
    /// The profile's name.
    pub profile: String,
    /// The profile's path, or "built-in".
    #[serde(default)]
    pub source: String,
    /// Of the profile's bytes.
    #[serde(default)]
    pub sha256: String,
    pub description: Option<String>,
    #[serde(flatten)]
    pub rules: Rules,
    /// The profile's requests, with the flags applied.
    #[serde(default)]
    pub request: Request,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unset_env: Vec<String>,
    /// Rules in a report from a later release.
    #[serde(flatten)]
    pub unknown_rules: BTreeMap<String, serde_json::Value>,
}

impl Policy {
    /// What the profile's `[env]` and `unset_env` ask for.
    pub fn env_changes(&self) -> Changes {
        let set = self
            .env
            .iter()
            .map(|(name, value)| (name.clone(), Some(value.into())));
        let distinct: BTreeSet<&String> = self.unset_env.iter().collect();
        let unset = distinct.into_iter().map(|name| (name.clone(), None));
        set.chain(unset).collect()
    }

    /// Lays the command line over the profile. Flags can add rules, and never loosen one.
    pub fn with_flags(
        mut self,
        flags: Request,
        models: Vec<NamePattern>,
    ) -> Result<Self, RequestError> {
        self.rules.models = models;
        if flags.fallback == Some(true)
            && self.request.fallback != Some(true)
            && !self.rules.is_empty()
        {
            return Err(RequestError::FallbackWithRules {
                wanted: self.wanted(),
            });
        }
        self.request = self.request.overridden_by(flags)?;
        self.request.check_against(&self.rules)?;
        Ok(self)
    }

    /// What a refusal says was wanted: "profile a100 and --model *80GB*".
    pub fn wanted(&self) -> String {
        let mut wanted = format!("profile {}", self.profile);
        for model in &self.rules.models {
            wanted += &format!(" and --model {model}");
        }
        printable(&wanted)
    }
}

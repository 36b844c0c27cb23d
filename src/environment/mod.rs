//! The variables, both ways: what gpurun was given, and what the command gets.

mod amd;
mod dialect;
mod export;
mod job;
mod nvidia;
mod rank;
pub mod recorded;
mod scope;

pub use dialect::{MaskError, Masks, check_nameable, escaped, exposes};
pub use export::{Changes, Device, Granted, REPORT, RUN_ID, fallback_device};
pub use job::Job;
pub use rank::{Rank, Reach};
pub use scope::{Limit, Scope};

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};

/// A process's variables, in their order and as bytes.
#[derive(Clone, Debug, Default)]
pub struct Environment(Vec<(OsString, OsString)>);

impl<K: Into<OsString>, V: Into<OsString>> FromIterator<(K, V)> for Environment {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        Self(
            pairs
                .into_iter()
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
        )
    }
}

impl Environment {
    /// The first of that name, as `getenv` finds it.
    pub fn raw(&self, name: &str) -> Option<&OsStr> {
        self.0
            .iter()
            .find(|(key, _)| key == name)
            .map(|(_, value)| value.as_os_str())
    }

    pub fn get(&self, name: &str) -> Option<Cow<'_, str>> {
        self.raw(name).map(OsStr::to_string_lossy)
    }

    /// A setting, for which empty means the same as unset.
    pub fn setting(&self, name: &str) -> Option<&OsStr> {
        self.raw(name).filter(|value| !value.is_empty())
    }

    pub fn first_of(&self, names: &[&str]) -> Option<String> {
        names
            .iter()
            .find_map(|name| self.setting(name))
            .map(|value| value.to_string_lossy().into())
    }

    pub fn number(&self, names: &[&str]) -> Option<u32> {
        self.first_of(names)?.trim().parse().ok()
    }

    pub fn names(&self) -> impl Iterator<Item = Cow<'_, str>> {
        self.0.iter().map(|(name, _)| name.to_string_lossy())
    }

    /// The environment that the command will have.
    pub fn with(&self, changes: &Changes) -> Self {
        let kept = self
            .0
            .iter()
            .filter(|(name, _)| !changes.iter().any(|(changed, _)| name == changed))
            .cloned();
        kept.chain(
            changes
                .iter()
                .filter_map(|(name, value)| Some((name.into(), value?.into()))),
        )
        .collect()
    }
}

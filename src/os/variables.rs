//! A process's variables as a value, and changes to them.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};

/// A process's variables, in their order and as bytes.
#[derive(Clone, Debug, Default)]
pub struct Environment(Vec<(OsString, OsString)>);

impl<K: Into<OsString>, V: Into<OsString>> FromIterator<(K, V)> for Environment {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let pairs = pairs.into_iter();
        Self(
            pairs
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
        )
    }
}

impl Environment {
    /// The first of that name, as `getenv` finds it.
    pub fn raw(&self, name: &str) -> Option<&OsStr> {
        let (_, value) = self.0.iter().find(|(key, _)| key == name)?;
        Some(value)
    }

    pub fn get(&self, name: &str) -> Option<Cow<'_, str>> {
        self.raw(name).map(OsStr::to_string_lossy)
    }

    /// A setting, for which empty means the same as unset.
    pub fn setting(&self, name: &str) -> Option<&OsStr> {
        self.raw(name).filter(|value| !value.is_empty())
    }

    /// The first of these settings that has a value.
    pub fn first_of(&self, names: &[&str]) -> Option<String> {
        let value = names.iter().find_map(|name| self.setting(name))?;
        Some(value.to_string_lossy().into())
    }

    pub fn number(&self, names: &[&str]) -> Option<u32> {
        self.first_of(names)?.trim().parse().ok()
    }

    pub fn names(&self) -> impl Iterator<Item = Cow<'_, str>> {
        self.0.iter().map(|(name, _)| name.to_string_lossy())
    }

    /// Last to first, so that where a later entry replaces an earlier one, `getenv`'s choice wins.
    /// The name, in whatever letter case, under which this variable is set and not empty.
    pub fn spelling_of(&self, name: &str) -> Option<Cow<'_, str>> {
        let mut names = self.names();
        names.find(|found| found.eq_ignore_ascii_case(name) && self.setting(found).is_some())
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&OsStr, &OsStr)> {
        let pairs = self.0.iter().rev();
        pairs.map(|(name, value)| (name.as_os_str(), value.as_os_str()))
    }

    /// This environment after `changes`.
    pub fn with(&self, changes: &Changes) -> Self {
        let changed = changes.names();
        let pairs = self.0.iter();
        let kept = pairs.filter(|(name, _)| !changed.contains(name.as_os_str()));
        let set = changes
            .iter()
            .filter_map(|(name, value)| Some((name.into(), value?.into())));
        kept.cloned().chain(set).collect()
    }
}

/// Variables to set, and to unset (`None`).
#[derive(Clone, Debug, Default)]
pub struct Changes(Vec<(String, Option<OsString>)>);

impl FromIterator<(String, Option<OsString>)> for Changes {
    /// No name may come twice.
    fn from_iter<I: IntoIterator<Item = (String, Option<OsString>)>>(changes: I) -> Self {
        Self(changes.into_iter().collect())
    }
}

impl Changes {
    pub fn put(&mut self, name: &str, value: Option<OsString>) {
        self.0.retain(|(earlier, _)| earlier != name);
        self.0.push((name.into(), value));
    }

    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.put(name, Some(value.into()));
    }

    /// Lays `later` over these.
    pub fn extend(&mut self, later: &Self) {
        let replaced = later.names();
        self.0
            .retain(|(name, _)| !replaced.contains(OsStr::new(name)));
        self.0.extend_from_slice(&later.0);
    }

    pub fn retain(&mut self, is_kept: impl Fn(&str) -> bool) {
        self.0.retain(|(name, _)| is_kept(name));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// As a set, since a profile can have tens of thousands.
    fn names(&self) -> BTreeSet<&OsStr> {
        self.0.iter().map(|(name, _)| name.as_ref()).collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, Option<&OsStr>)> {
        self.0
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_deref()))
    }
}

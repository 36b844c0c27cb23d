//! Finding a profile by name or path.

use std::ffi::OsStr;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::input::{InputError, read_input};
use crate::environment::Environment;
use crate::os::shown;
use crate::policy::{self, Policy, ProfileError, builtin};
use crate::text::{self, join};

#[derive(Debug, thiserror::Error)]
pub enum LookupError {
    #[error(
        "no profile is named '{}'{}\nlooked in {} and the built-in ones; `gpurun profile list` shows them all",
        shown(.name),
        .nearest.as_ref().map(|nearest| format!("; did you mean {}?", shown(nearest))).unwrap_or_default(),
        join(.folders.iter().map(shown), ", "),
    )]
    Unknown {
        name: String,
        nearest: Option<String>,
        folders: Vec<PathBuf>,
    },
    #[error(transparent)]
    Unreadable(#[from] InputError),
    #[error(transparent)]
    Invalid(#[from] ProfileError),
}

pub struct Entry {
    pub name: String,
    origin: Origin,
}

enum Origin {
    File(PathBuf),
    BuiltIn(&'static str),
}

impl Entry {
    fn at(path: PathBuf) -> Self {
        let name = if has_extension(&path) {
            path.file_stem()
        } else {
            path.file_name()
        };
        Self {
            name: name.unwrap_or_default().to_string_lossy().into(),
            origin: Origin::File(path),
        }
    }

    pub fn source(&self) -> String {
        match &self.origin {
            Origin::File(path) => std::path::absolute(path)
                .as_ref()
                .unwrap_or(path)
                .to_string_lossy()
                .into(),
            Origin::BuiltIn(_) => builtin::SOURCE.into(),
        }
    }

    /// The policy, and the bytes that it was read from.
    pub fn load(&self) -> Result<(Policy, Vec<u8>), LookupError> {
        let bytes = match &self.origin {
            Origin::File(path) => read_input("profile", path, policy::MAX_BYTES)?,
            Origin::BuiltIn(text) => text.as_bytes().to_vec(),
        };
        Ok((Policy::parse(&self.name, &self.source(), &bytes)?, bytes))
    }
}

fn has_extension(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
}

fn folders(env: &Environment) -> Vec<PathBuf> {
    let listed = env
        .setting("GPURUN_PROFILE_PATH")
        .into_iter()
        .flat_map(std::env::split_paths);
    let config = env
        .setting("XDG_CONFIG_HOME")
        .map(PathBuf::from)
        .filter(|folder| folder.is_absolute());
    let config = config.or_else(|| {
        env.setting("HOME")
            .map(|home| Path::new(home).join(".config"))
    });
    listed
        .filter(|folder| !folder.as_os_str().is_empty())
        .chain(config.map(|config| config.join("gpurun/profiles")))
        .chain(["/etc/gpurun/profiles".into()])
        .collect()
}

/// Every profile in the order of lookup, so that a name's first entry is the one in force.
pub fn all(env: &Environment) -> Vec<Entry> {
    let in_folder = |folder: PathBuf| {
        let paths = fs::read_dir(folder)
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path());
        let mut paths: Vec<PathBuf> = paths.filter(|path| has_extension(path)).collect();
        paths.sort();
        paths.into_iter().map(Entry::at)
    };
    folders(env)
        .into_iter()
        .flat_map(in_folder)
        .chain(built_in())
        .collect()
}

fn built_in() -> impl Iterator<Item = Entry> {
    builtin::PROFILES.iter().map(|(name, text)| Entry {
        name: (*name).into(),
        origin: Origin::BuiltIn(text),
    })
}

pub fn find(wanted: &OsStr, env: &Environment) -> Result<Entry, LookupError> {
    if wanted.as_encoded_bytes().contains(&b'/') || has_extension(Path::new(wanted)) {
        return Ok(Entry::at(wanted.into()));
    }
    let name = wanted.to_string_lossy().trim().to_owned();
    // A file that is there but unreadable must be an error, not a reason to use a laxer profile further on.
    let is_there = |path: &PathBuf| match fs::symlink_metadata(path) {
        Ok(_) => true,
        Err(error) => {
            error.kind() == ErrorKind::PermissionDenied && path.parent().is_some_and(Path::is_dir)
        }
    };
    let exact = folders(env)
        .into_iter()
        .map(|folder| folder.join(format!("{name}.toml")))
        .find(is_there)
        .map(Entry::at);
    let in_any_case = || {
        all(env)
            .into_iter()
            .find(|entry| entry.name.eq_ignore_ascii_case(&name))
    };
    exact.or_else(in_any_case).ok_or_else(|| {
        let entries = all(env);
        let nearest = text::nearest(&name, entries.iter().map(|entry| entry.name.as_str()));
        let nearest = nearest
            .filter(|(_, likeness)| *likeness > 0.55)
            .map(|(name, _)| name.to_owned());
        let nearest = Some(format!("./{name}.toml"))
            .filter(|here| Path::new(here).exists())
            .or(nearest);
        LookupError::Unknown {
            name: name.clone(),
            nearest,
            folders: folders(env),
        }
    })
}

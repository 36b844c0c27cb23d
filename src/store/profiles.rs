//! Finding a profile by name or path.

use std::ffi::OsStr;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::input::{InputError, read_input};
use crate::environment::Environment;
use crate::os::shown;
use crate::policy::{self, FileError, Policy, builtin};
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
    Invalid(#[from] FileError),
}

/// A profile that has been found, and not yet read.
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

/// The folders that a name is looked for in, in order.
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
    let files = folders(env)
        .into_iter()
        .flat_map(|folder| profile_files(&folder));
    files.map(Entry::at).chain(built_in()).collect()
}

/// In the order of their names. A folder that cannot be read has none.
fn profile_files(folder: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(folder) else {
        return Vec::new();
    };
    let paths = entries.flatten().map(|entry| entry.path());
    let mut paths: Vec<PathBuf> = paths.filter(|path| has_extension(path)).collect();
    paths.sort();
    paths
}

fn built_in() -> impl Iterator<Item = Entry> {
    builtin::PROFILES.iter().map(|(name, text)| Entry {
        name: (*name).into(),
        origin: Origin::BuiltIn(text),
    })
}

/// `wanted` is a path if it has a slash or ends in .toml, and otherwise a name.
pub fn find(wanted: &OsStr, env: &Environment) -> Result<Entry, LookupError> {
    if wanted.as_encoded_bytes().contains(&b'/') || has_extension(Path::new(wanted)) {
        return Ok(Entry::at(wanted.into()));
    }
    let name = wanted.to_string_lossy().trim().to_owned();
    let folders = folders(env);
    let mut candidates = folders
        .iter()
        .map(|folder| folder.join(format!("{name}.toml")));
    if let Some(path) = candidates.find(|path| may_exist(path)) {
        return Ok(Entry::at(path));
    }
    let mut entries = all(env);
    match entries
        .iter()
        .position(|entry| entry.name.eq_ignore_ascii_case(&name))
    {
        Some(index) => Ok(entries.swap_remove(index)),
        None => Err(LookupError::Unknown {
            nearest: suggestion(&name, &entries),
            name,
            folders,
        }),
    }
}

/// True for a dead link, and for any name in a folder that cannot be searched. A profile that is
/// there but unreadable must be an error, not a reason to use a laxer one further on.
fn may_exist(path: &Path) -> bool {
    match fs::symlink_metadata(path) {
        Ok(_) => true,
        Err(error) => {
            error.kind() == ErrorKind::PermissionDenied && path.parent().is_some_and(Path::is_dir)
        }
    }
}

/// What an unknown name may have meant: a file in the working folder, or a profile of a like name.
fn suggestion(name: &str, entries: &[Entry]) -> Option<String> {
    const LEAST_LIKENESS: f64 = 0.55;
    let here = format!("./{name}.toml");
    if Path::new(&here).exists() {
        return Some(here);
    }
    let (nearest, likeness) = text::nearest(name, entries.iter().map(|entry| entry.name.as_str()))?;
    (likeness > LEAST_LIKENESS).then(|| nearest.into())
}

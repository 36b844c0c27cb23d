//! Finding a profile by name or path.

use std::ffi::OsStr;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::input::{InputError, read_input};
use super::project::Project;
use crate::environment::Environment;
use crate::os::shown;
use crate::policy::{self, FileError, Policy, builtin};
use crate::text::{self, join};

/// The profile of a launch that names none.
pub const DEFAULT: &str = "default";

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
    #[error(
        "no profile is named '{}' outside the project, where an audit does not look\nif you trust the project's, give its path: -p {}",
        shown(.0), shown(.1)
    )]
    OnlyInProject(String, String),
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

    fn is_named(&self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name)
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

/// The folders of GPURUN_PROFILE_PATH.
fn listed_folders(env: &Environment) -> Vec<PathBuf> {
    let listed = env.setting("GPURUN_PROFILE_PATH").into_iter();
    listed
        .flat_map(std::env::split_paths)
        .filter(|folder| !folder.as_os_str().is_empty())
        .collect()
}

/// The user's folder, and then the host's.
fn usual_folders(env: &Environment) -> Vec<PathBuf> {
    let config = env
        .setting("XDG_CONFIG_HOME")
        .map(PathBuf::from)
        .filter(|folder| folder.is_absolute());
    let config = config.or_else(|| {
        env.setting("HOME")
            .map(|home| Path::new(home).join(".config"))
    });
    let own = config.map(|config| config.join("gpurun/profiles"));
    own.into_iter()
        .chain(["/etc/gpurun/profiles".into()])
        .collect()
}

/// Every profile in the order of lookup, so that a name's first entry is the one in force.
pub fn all(env: &Environment, project: Option<PathBuf>) -> Vec<Entry> {
    let (defaults, others): (Vec<Entry>, Vec<Entry>) = entries_in(project.as_slice())
        .into_iter()
        .partition(|entry| entry.is_named(DEFAULT));
    let mut entries = entries_in(&listed_folders(env));
    entries.extend(defaults);
    entries.extend(entries_in(&usual_folders(env)));
    entries.extend(built_in());
    entries.extend(others);
    entries
}

fn entries_in(folders: &[PathBuf]) -> Vec<Entry> {
    let files = folders.iter().flat_map(|folder| profile_files(folder));
    files.map(Entry::at).collect()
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

/// `wanted` is a path if it has a slash or ends in .toml, and otherwise a name. `project` finds a
/// project's folder, and is called only if that could matter.
pub fn find(
    wanted: &OsStr,
    env: &Environment,
    project: fn() -> Option<PathBuf>,
) -> Result<Entry, LookupError> {
    if wanted.as_encoded_bytes().contains(&b'/') || has_extension(Path::new(wanted)) {
        return Ok(Entry::at(wanted.into()));
    }
    let name = wanted.to_string_lossy().trim().to_owned();
    let mut folders = listed_folders(env);
    if name.eq_ignore_ascii_case(DEFAULT) {
        folders.extend(project());
    }
    folders.extend(usual_folders(env));
    let found = search(&name, &folders).or_else(|| built_in().find(|entry| entry.is_named(&name)));
    if let Some(entry) = found {
        return Ok(entry);
    }
    // Last of all, so that a cloned project cannot redefine a100.
    let project = project();
    search(&name, project.as_slice()).ok_or_else(|| {
        folders.extend(project.clone());
        LookupError::Unknown {
            nearest: suggestion(&name, &all(env, project)),
            name,
            folders,
        }
    })
}

/// As `find`, but what is being checked must not bring along the profile that it is checked
/// against. A project's profile is only pointed out.
pub fn find_for_audit(wanted: &OsStr, env: &Environment) -> Result<Entry, LookupError> {
    let found = find(wanted, env, || None);
    if let Err(LookupError::Unknown { name, .. }) = &found
        && let Some(entry) = search(name, Project::find().folder.as_slice())
        && let Origin::File(path) = entry.origin
    {
        let here = std::env::current_dir().unwrap_or_default();
        let path = path.strip_prefix(here).unwrap_or(&path).to_string_lossy();
        return Err(LookupError::OnlyInProject(
            name.clone(),
            text::shell_word(&*path),
        ));
    }
    found
}

/// The file of exactly that name, or else of that name in another letter case.
fn search(name: &str, folders: &[PathBuf]) -> Option<Entry> {
    let mut candidates = folders
        .iter()
        .map(|folder| folder.join(format!("{name}.toml")));
    let exact = candidates.find(|path| may_exist(path)).map(Entry::at);
    exact.or_else(|| {
        entries_in(folders)
            .into_iter()
            .find(|entry| entry.is_named(name))
    })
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

//! Finding and reading profiles, defaults and the host file. This is the only file here that touches the system.

use std::ffi::OsStr;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::unistd::getuid;

use super::{Defaults, FileError, HostFile, Policy, builtin};
use crate::os::files::{InputError, read_input};
use crate::os::{Environment, host, shown};
use crate::text::{self, join};

/// The largest profile or host file that is read. Real ones are under a kilobyte.
const MAX_BYTES: usize = 1 << 20;

/// The profile of a launch that names none.
pub const DEFAULT_PROFILE: &str = "default";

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
    #[error(
        "the project's default profile sets {}, which counts only in a profile that you name\n\
         if you trust it, write -p {path} or set GPURUN_PROFILE to that",
        shown(.setting)
    )]
    Unnamed { setting: String, path: String },
    #[error(transparent)]
    Unreadable(#[from] InputError),
    #[error(transparent)]
    Invalid(#[from] FileError),
}

/// A profile that has been found, and not yet read.
pub struct FoundProfile {
    pub name: String,
    pub is_of_project: bool,
    origin: ProfileOrigin,
}

enum ProfileOrigin {
    File(PathBuf),
    BuiltIn(&'static str),
}

impl FoundProfile {
    fn at(path: PathBuf) -> Self {
        let name = if has_extension(&path) {
            path.file_stem()
        } else {
            path.file_name()
        };
        Self {
            name: name.unwrap_or_default().to_string_lossy().into(),
            is_of_project: false,
            origin: ProfileOrigin::File(path),
        }
    }

    /// Notes whether it was found in the project's folder.
    fn beside(self, project: Option<&Path>) -> Self {
        let is_of_project = match &self.origin {
            ProfileOrigin::File(path) => path.parent() == project,
            ProfileOrigin::BuiltIn(_) => false,
        };
        Self {
            is_of_project,
            ..self
        }
    }

    fn is_named(&self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name)
    }

    pub fn source(&self) -> String {
        match &self.origin {
            ProfileOrigin::File(path) => std::path::absolute(path)
                .as_ref()
                .unwrap_or(path)
                .to_string_lossy()
                .into(),
            ProfileOrigin::BuiltIn(_) => builtin::SOURCE.into(),
        }
    }

    /// The policy, and the bytes that it was read from.
    pub fn load(&self) -> Result<(Policy, Vec<u8>), LookupError> {
        let bytes = match &self.origin {
            ProfileOrigin::File(path) => read_input("profile", path, MAX_BYTES)?,
            ProfileOrigin::BuiltIn(text) => text.as_bytes().to_vec(),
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

/// `None` for a user with no home.
fn config_folder(env: &Environment) -> Option<PathBuf> {
    let chosen = env.setting("XDG_CONFIG_HOME").map(PathBuf::from);
    let usual = || Some(Path::new(env.setting("HOME")?).join(".config"));
    let config = chosen.filter(|folder| folder.is_absolute()).or_else(usual);
    config.map(|config| config.join("gpurun"))
}

/// The user's folder, and then the host's.
fn usual_folders(env: &Environment) -> Vec<PathBuf> {
    let own = config_folder(env).map(|config| config.join("profiles"));
    own.into_iter()
        .chain(["/etc/gpurun/profiles".into()])
        .collect()
}

/// The user's own defaults.
pub fn load_defaults(env: &Environment) -> Result<Defaults, LookupError> {
    let path = config_folder(env).map(|config| config.join("defaults.toml"));
    let Some(path) = path.filter(|path| may_exist(path)) else {
        return Ok(Defaults::default());
    };
    let bytes = read_input("your defaults", &path, MAX_BYTES)?;
    Ok(Defaults::parse(&path.to_string_lossy(), &bytes)?)
}

/// Every profile in the order of lookup, so that a name's first entry is the one in force.
pub fn all_profiles(env: &Environment, project: Option<PathBuf>) -> Vec<FoundProfile> {
    let (defaults, others): (Vec<FoundProfile>, Vec<FoundProfile>) = entries_in(project.as_slice())
        .into_iter()
        .partition(|entry| entry.is_named(DEFAULT_PROFILE));
    let mut entries = entries_in(&listed_folders(env));
    entries.extend(defaults);
    entries.extend(entries_in(&usual_folders(env)));
    entries.extend(built_in());
    entries.extend(others);
    entries
}

fn entries_in(folders: &[PathBuf]) -> Vec<FoundProfile> {
    let files = folders.iter().flat_map(|folder| profile_files(folder));
    files.map(FoundProfile::at).collect()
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

fn built_in() -> impl Iterator<Item = FoundProfile> {
    builtin::PROFILES.iter().map(|(name, text)| FoundProfile {
        name: (*name).into(),
        is_of_project: false,
        origin: ProfileOrigin::BuiltIn(text),
    })
}

/// `wanted` is a path if it has a slash or ends in .toml, and otherwise a name. `project` finds a
/// project's folder, and is called only if that could matter.
pub fn find_profile(
    wanted: &OsStr,
    env: &Environment,
    project: fn() -> Option<PathBuf>,
) -> Result<FoundProfile, LookupError> {
    if wanted.as_encoded_bytes().contains(&b'/') || has_extension(Path::new(wanted)) {
        return Ok(FoundProfile::at(wanted.into()));
    }
    let name = wanted.to_string_lossy().trim().to_owned();
    let mut folders = listed_folders(env);
    let is_default = name.eq_ignore_ascii_case(DEFAULT_PROFILE);
    let project_of_default = is_default.then(project).flatten();
    folders.extend(project_of_default.clone());
    folders.extend(usual_folders(env));
    let found = search(&name, &folders).or_else(|| built_in().find(|entry| entry.is_named(&name)));
    if let Some(entry) = found {
        return Ok(entry.beside(project_of_default.as_deref()));
    }
    // Last of all, so that a cloned project cannot redefine a100.
    let project = project();
    let found = search(&name, project.as_slice()).map(|entry| entry.beside(project.as_deref()));
    found.ok_or_else(|| {
        folders.extend(project.clone());
        LookupError::Unknown {
            nearest: suggestion(&name, &all_profiles(env, project)),
            name,
            folders,
        }
    })
}

/// The project's file that has the name of this built-in profile, and so was passed over.
pub fn project_profile_hidden_by(policy: &Policy) -> Option<FoundProfile> {
    let could_hide = policy.source == builtin::SOURCE && policy.profile != DEFAULT_PROFILE;
    let folder = could_hide.then(|| Project::find().folder)??;
    search(&policy.profile, &[folder])
}

/// As `find_profile`, but what is being checked must not bring along the profile that it is checked
/// against. A project's profile is only pointed out.
pub fn find_profile_for_audit(
    wanted: &OsStr,
    env: &Environment,
) -> Result<FoundProfile, LookupError> {
    let found = find_profile(wanted, env, || None);
    if let Err(LookupError::Unknown { name, .. }) = &found
        && let Some(entry) = search(name, Project::find().folder.as_slice())
        && let ProfileOrigin::File(path) = entry.origin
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
fn search(name: &str, folders: &[PathBuf]) -> Option<FoundProfile> {
    let mut candidates = folders
        .iter()
        .map(|folder| folder.join(format!("{name}.toml")));
    let exact = candidates
        .find(|path| may_exist(path))
        .map(FoundProfile::at);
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
fn suggestion(name: &str, entries: &[FoundProfile]) -> Option<String> {
    const LEAST_LIKENESS: f64 = 0.55;
    let here = format!("./{name}.toml");
    if Path::new(&here).exists() {
        return Some(here);
    }
    let (nearest, likeness) = text::nearest(name, entries.iter().map(|entry| entry.name.as_str()))?;
    (likeness > LEAST_LIKENESS).then(|| nearest.into())
}

const PROJECT_FOLDER: &str = ".gpurun/profiles";

/// A project's folder that does not count.
#[derive(Debug, thiserror::Error)]
pub enum IgnoredFolder {
    #[error(
        "the profiles in {} were ignored: uid {} owns it, who is not you, root or the working folder's owner; \
         if you trust one, give its path to --profile",
        shown(.0), .1
    )]
    Strangers(PathBuf, u32),
    #[error("any profiles in {} were ignored: you may not look inside it", shown(.0))]
    Closed(PathBuf),
}

/// Where a project's own profiles are.
#[derive(Default)]
pub struct Project {
    pub folder: Option<PathBuf>,
    /// Those nearer than `folder`.
    pub ignored: Vec<IgnoredFolder>,
}

impl Project {
    /// That of the working folder, or of its nearest parent that has one.
    pub fn find() -> Self {
        let mut project = Self::default();
        let Ok(here) = std::env::current_dir() else {
            return project;
        };
        for folder in here.ancestors().map(|parent| parent.join(PROJECT_FOLDER)) {
            match is_trusted(&folder, &here) {
                Ok(true) => {
                    project.folder = Some(folder);
                    break;
                }
                Ok(false) => {}
                // Going on keeps a stranger from switching off the project's real profiles.
                Err(ignored) => project.ignored.push(ignored),
            }
        }
        project
    }
}

/// False if there is no such folder.
fn is_trusted(folder: &Path, here: &Path) -> Result<bool, IgnoredFolder> {
    let outer = folder.parent().unwrap_or(folder);
    match fs::metadata(folder) {
        Ok(found) if found.is_dir() => {}
        Err(error) if error.kind() == ErrorKind::PermissionDenied && outer.is_dir() => {
            return Err(IgnoredFolder::Closed(outer.into()));
        }
        _ => return Ok(false),
    }
    // A profile can set PATH, and anyone can make a folder in /tmp. Whoever owns `.gpurun`, or a
    // link on the way, can put other profiles there too.
    let owner_here = fs::metadata(here).map_or(0, |found| found.uid());
    let trusted = [getuid().as_raw(), 0, owner_here];
    for path in [folder, outer] {
        let link_and_target = [fs::symlink_metadata(path), fs::metadata(path)];
        let mut owners = link_and_target.iter().flatten().map(MetadataExt::uid);
        if let Some(stranger) = owners.find(|owner| !trusted.contains(owner)) {
            return Err(IgnoredFolder::Strangers(path.into(), stranger));
        }
    }
    Ok(true)
}

const HOST_FILE_VARIABLE: &str = "GPURUN_HOST_FILE";
const USUAL_HOST_FILE: &str = "/etc/gpurun/host.toml";

/// An editor empties or moves a file before it writes it, and such a file withholds nothing. So a
/// change counts only once the file has been left alone for this long.
const TIME_TO_SETTLE: Duration = Duration::from_millis(300);

#[derive(Debug, thiserror::Error)]
pub enum HostFileError {
    #[error(transparent)]
    Unreadable(#[from] InputError),
    #[error("{0}\nthis is the host file, which every launch here reads; its owner has to mend it")]
    Invalid(#[from] FileError),
}

/// The host file as it applies now. Made-up GPUs are not this host's, so only a file that the
/// user names applies to them.
pub fn load_host_file(env: &Environment, simulated: bool) -> Result<HostFile, HostFileError> {
    match host_file_path(env, simulated) {
        Some(path) => read_host_file(path),
        None => Ok(HostFile::default()),
    }
}

fn host_file_path(env: &Environment, simulated: bool) -> Option<&Path> {
    let usual = (!simulated).then_some(Path::new(USUAL_HOST_FILE));
    env.setting(HOST_FILE_VARIABLE).map(Path::new).or(usual)
}

fn read_host_file(path: &Path) -> Result<HostFile, HostFileError> {
    // A dead link is not a missing file: it may be a mount that failed.
    let is_absent = fs::symlink_metadata(path)
        .is_err_and(|error| matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory));
    if is_absent && path == Path::new(USUAL_HOST_FILE) {
        return Ok(HostFile::default());
    }
    let bytes = read_input("the host file", path, MAX_BYTES)?;
    let source = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let mut file = HostFile::parse(&source.to_string_lossy(), &bytes)?;
    file.expire(host::unix_time());
    Ok(file)
}

/// Keeps up with the host file for a launch that waits. A look that finds no change costs one `stat`.
pub struct HostFileFollower {
    path: Option<PathBuf>,
    /// Of the file when it was last read here, good or bad.
    stamp: Option<Stamp>,
    last_good: HostFile,
}

/// What changes whenever a file does.
#[derive(Clone, Copy, PartialEq)]
enum Stamp {
    Absent,
    File {
        inode: u64,
        length: u64,
        changed: (i64, i64),
    },
    /// Such as a pipe, which cannot be read twice.
    Special,
}

impl Stamp {
    fn of(path: &Path) -> Self {
        match fs::metadata(path) {
            Ok(file) if file.is_file() => Self::File {
                inode: file.ino(),
                length: file.len(),
                changed: (file.ctime(), file.ctime_nsec()),
            },
            Ok(_) => Self::Special,
            Err(_) => Self::Absent,
        }
    }
}

impl HostFileFollower {
    /// `loaded` is what `load_host_file` gave for the same arguments.
    pub fn new(env: &Environment, simulated: bool, loaded: HostFile) -> Self {
        Self {
            path: host_file_path(env, simulated).map(PathBuf::from),
            stamp: None,
            last_good: loaded,
        }
    }

    pub fn last_good(&self) -> &HostFile {
        &self.last_good
    }

    /// Takes in a changed file, and an `until` that has passed. Each bad file is an error once.
    pub fn refresh(&mut self) -> Result<(), HostFileError> {
        self.last_good.expire(host::unix_time());
        let Some(path) = &self.path else {
            return Ok(());
        };
        // A file that is still changing after that is left for the next look.
        for _ in 0..5 {
            let stamp = Stamp::of(path);
            if self.stamp == Some(stamp) || stamp == Stamp::Special {
                return Ok(());
            }
            let found = read_host_file(path);
            if found.as_ref().ok() != Some(&self.last_good) {
                std::thread::sleep(TIME_TO_SETTLE);
            }
            if Stamp::of(path) == stamp {
                self.stamp = Some(stamp);
                self.last_good = found?;
                break;
            }
        }
        Ok(())
    }
}

//! Putting a report on disk, whole, synced and never over another, and replacing it as its run goes on.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::sys::signal::Signal;
use nix::unistd::{AccessFlags, access, getuid};
use serde::Deserialize;

use super::durable::{
    LockedFile, create_folder, displace, is_moved_form, move_if_free, move_to_free_name, parent,
    sync, sync_folder, tagged,
};
use super::{Outcome, Report};
use crate::environment::Rank;
use crate::os::files::present_path;
use crate::os::signals::{SuppressedSignal, interruptibly};
use crate::os::{Environment, describe, host, is_disk_full, shown};
use crate::text::json;

/// The default folder, within a working folder that several users may share.
const PROJECT_FOLDER: &str = "gpurun-reports";
const GIT_IGNORE: &str = ".gitignore";
const DRAFT_PREFIX: &str = ".gpurun-";

#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    #[error("--report {} is neither a regular file nor a folder; to write no report, use --no-report", shown(.0))]
    NotAFile(PathBuf),
    #[error(
        "cannot write a report to {}: {}\nchoose another place with --report or GPURUN_REPORT_DIR, or use --no-report",
        shown(.0),
        describe(.1),
    )]
    Io(PathBuf, io::Error),
    #[error("cannot update the report {}: {}", shown(.0), describe(.1))]
    Update(PathBuf, io::Error),
}

/// Where a launch is to write its report.
pub enum Destination {
    /// Under a generated name.
    Folder(PathBuf),
    File(PathBuf),
}

impl Destination {
    /// The place `named` by `--report`, or else the default folder. It is checked without creating
    /// anything, so that a bad one is known before any waiting.
    pub fn new(
        named: Option<&Path>,
        env: &Environment,
        rank: Option<&Rank>,
    ) -> Result<Self, WriteError> {
        let default = default_folder(env);
        let given = named.unwrap_or(&default);
        let path = absolute(given).map_err(|error| WriteError::Io(given.into(), error))?;
        let ends_in_slash = given.as_os_str().as_encoded_bytes().ends_with(b"/");
        let destination = if named.is_none() || path.is_dir() || ends_in_slash {
            Self::Folder(path)
        } else {
            let file = follow_links(&path).ok_or(WriteError::NotAFile(path))?;
            match rank.and_then(Rank::number_among_several) {
                Some(number) => Self::File(tagged(&file, &format!("rank{number}"))),
                None => Self::File(file),
            }
        };
        check_writable(destination.folder())?;
        Ok(destination)
    }

    pub fn draft(&self, report: &Report) -> Result<Draft<'_>, WriteError> {
        let file = interruptibly(|| self.write_synced(report));
        Ok(Draft {
            file: file.map_err(|error| self.failure(error))?,
            destination: self,
        })
    }

    fn write_synced(&self, report: &Report) -> io::Result<HiddenFile> {
        // Past `ulimit -f` a write must fail with a message, and not end gpurun without one.
        let _too_large = SuppressedSignal::new(Signal::SIGXFSZ);
        self.create_folder(&report.run_id)?;
        HiddenFile::new(self.folder(), report)
    }

    pub fn log_path(&self, run_id: &str) -> PathBuf {
        self.folder().join(format!("{run_id}.log"))
    }

    /// Only its owner can read a log, since nothing masks the secrets that a command prints.
    pub fn create_log(&self, run_id: &str) -> io::Result<File> {
        let _too_large = SuppressedSignal::new(Signal::SIGXFSZ);
        self.create_folder(run_id)?;
        let mut options = File::options();
        options.create_new(true).read(true).append(true).mode(0o600);
        let log = options.open(self.log_path(run_id))?;
        // The lock tells a launch that still waits from one that was killed. Not every file system has locks.
        let _ = log.try_lock();
        Ok(log)
    }

    fn create_folder(&self, run_id: &str) -> io::Result<()> {
        let folder = self.folder();
        let is_new = !folder.exists();
        if folder.ends_with(PROJECT_FOLDER) {
            create_if_shared(folder, run_id)?;
        }
        create_folder(folder)?;
        // Only a new folder gets one, so that it stays away once a user has deleted it.
        if is_new && (folder.ends_with(PROJECT_FOLDER) || folder.ends_with(own_project_folder())) {
            match hide_from_git(folder) {
                // The folder goes again, so that a later launch makes it with the whole file.
                Err(error) if is_disk_full(&error) => {
                    let _ = fs::remove_file(folder.join(GIT_IGNORE));
                    let _ = fs::remove_dir(folder);
                    return Err(error);
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn failure(&self, error: io::Error) -> WriteError {
        let (Self::Folder(named) | Self::File(named)) = self;
        WriteError::Io(named.clone(), error)
    }

    /// A launch takes a named file's place, and the earlier file gets a number. Any other outcome
    /// goes beside an earlier file, so that the name keeps meaning the last launch.
    fn move_into_place(&self, draft: &Path, report: &Report) -> io::Result<PathBuf> {
        match self {
            Self::Folder(folder) => move_to_free_name(draft, &folder.join(report.file_name())),
            Self::File(file) if report.outcome == Outcome::Launched => {
                displace(draft, file, &report.run_id)
            }
            Self::File(file) => {
                if move_if_free(draft, file)? {
                    Ok(file.clone())
                } else {
                    move_to_free_name(draft, &tagged(file, report.outcome.into()))
                }
            }
        }
    }

    fn folder(&self) -> &Path {
        match self {
            Self::Folder(folder) => folder,
            Self::File(file) => parent(file),
        }
    }
}

/// A report that is on disk, and has yet to get its name.
pub struct Draft<'a> {
    file: HiddenFile,
    destination: &'a Destination,
}

impl Draft<'_> {
    pub fn publish(self, report: &Report) -> Result<Written, WriteError> {
        let (destination, mut file) = (self.destination, self.file);
        let published = interruptibly(|| {
            let path = destination.move_into_place(&file.path, report)?;
            // If this fails the command will not start, so a report that says it did must not stay.
            sync_folder(destination.folder()).inspect_err(|_| remove(&path))?;
            Ok(path)
        });
        file.is_moved = published.is_ok();
        let path = published.map_err(|error| destination.failure(error))?;
        Ok(Written::at(path))
    }
}

/// A launch that was killed can leave a draft behind. It is no report.
pub fn is_draft(path: &Path) -> bool {
    path.file_name()
        .is_some_and(|name| name.as_encoded_bytes().starts_with(DRAFT_PREFIX.as_bytes()))
}

/// A synced report under a hidden name, removed unless it has been moved.
struct HiddenFile {
    path: PathBuf,
    is_moved: bool,
}

impl HiddenFile {
    fn new(folder: &Path, report: &Report) -> io::Result<Self> {
        let path = folder.join(format!("{DRAFT_PREFIX}{}.tmp", report.run_id));
        let mut file = File::create_new(&path)?;
        let draft = Self {
            path,
            is_moved: false,
        };
        file.write_all(json::pretty(report).as_bytes())?;
        sync(&file)?;
        Ok(draft)
    }
}

impl Drop for HiddenFile {
    fn drop(&mut self) {
        if !self.is_moved {
            remove(&self.path);
        }
    }
}

/// Removes a file if it can. Callers are cleaning up, and have a better error to report.
fn remove(path: &Path) {
    let _ = fs::remove_file(path);
}

fn absolute(path: &Path) -> io::Result<PathBuf> {
    std::path::absolute(path).map_err(|error| match error.kind() {
        ErrorKind::NotFound => io::Error::other("the working folder has been deleted"),
        _ => error,
    })
}

/// Checks the folder or, if it is still to be created, its nearest parent that exists.
fn check_writable(folder: &Path) -> Result<(), WriteError> {
    let existing = folder
        .ancestors()
        .find(|folder| folder.exists())
        .unwrap_or(folder);
    // With "." added, the check fails for a file that is in a folder's place.
    can_write(existing.join(".")).map_err(|errno| WriteError::Io(folder.into(), errno.into()))
}

/// The regular or missing file that a path leads to, or `None` if it leads to anything else.
fn follow_links(path: &Path) -> Option<PathBuf> {
    // As many as Linux follows.
    const MOST_LINKS: usize = 40;
    let mut path = path.to_owned();
    for _ in 0..MOST_LINKS {
        if fs::symlink_metadata(&path)
            .ok()
            .is_none_or(|file| file.is_file())
        {
            return Some(path);
        }
        // /dev/stdout leads through /proc to whichever log the output goes to, which gpurun must not move.
        if fs::canonicalize(parent(&path)).is_ok_and(|folder| folder.starts_with("/proc")) {
            return None;
        }
        path = parent(&path).join(fs::read_link(&path).ok()?);
    }
    None
}

/// A report that is on disk. It can be replaced wherever later launches to the same path have moved it.
pub struct Written {
    /// Where it was last seen.
    pub path: PathBuf,
    /// Kept open, to be found again if it is renamed.
    folder: Option<File>,
}

impl Written {
    pub fn at(path: PathBuf) -> Self {
        Self { path, folder: None }
    }

    /// For a job's report. A script often gives its output folder a final name as its last step.
    pub fn follow_its_folder(&mut self) {
        self.folder = File::open(parent(&self.path)).ok();
    }

    /// Where its folder is now, if it is being followed.
    pub fn present_folder(&self) -> Option<PathBuf> {
        self.folder.as_ref().and_then(present_path)
    }

    /// On failure the report stays as it was.
    pub fn update(&mut self, report: &Report) -> Result<(), WriteError> {
        self.replace(report)
            .map_err(|error| WriteError::Update(self.path.clone(), error))
    }

    /// For a report that says that a command started, when it did not. Having none is better than keeping that.
    pub fn correct(&mut self, report: &Report) -> Result<(), WriteError> {
        self.update(report).inspect_err(|_| {
            if let Ok(_locked) = self.find(&report.run_id) {
                remove(&self.path);
            }
        })
    }

    fn replace(&mut self, report: &Report) -> io::Result<()> {
        if let Some(folder) = self.present_folder() {
            self.path = folder.join(self.path.file_name().unwrap_or_default());
        }
        let draft = HiddenFile::new(parent(&self.path), report)?;
        let locked = self.find(&report.run_id)?;
        fs::rename(&draft.path, &self.path)?;
        drop(locked);
        sync_folder(parent(&self.path))
    }

    /// Points `path` at the file that has this run id, and holds it there.
    fn find(&mut self, run_id: &str) -> io::Result<LockedFile> {
        // A launch can be moving the report just as it is looked for.
        const TRIES: usize = 5;
        for _ in 0..TRIES {
            let last_seen = self.path.clone();
            let moved = std::iter::once_with(|| moved_forms(&last_seen)).flatten();
            for path in [last_seen.clone()].into_iter().chain(moved) {
                if has_run_id(&path, run_id)?
                    && let Some(locked) = unless_missing(LockedFile::new(&path))?
                    && has_run_id(&path, run_id)?
                {
                    self.path = path;
                    return Ok(locked);
                }
            }
        }
        Err(io::Error::other("it has been moved or deleted"))
    }
}

fn moved_forms(path: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(parent(path)).into_iter().flatten().flatten();
    let paths = entries.map(|entry| entry.path());
    paths.filter(|other| is_moved_form(other, path)).collect()
}

/// Inodes would not do: the file of a later run can get the number of a deleted report.
fn has_run_id(path: &Path, run_id: &str) -> io::Result<bool> {
    #[derive(Deserialize)]
    struct OnlyRunId {
        run_id: String,
    }
    if !path.is_file() {
        return Ok(false);
    }
    let bytes = unless_missing(fs::read(path))?;
    let stored = bytes.and_then(|bytes| serde_json::from_slice::<OnlyRunId>(&bytes).ok());
    Ok(stored.is_some_and(|stored| stored.run_id == run_id))
}

/// `None` for a file that has gone, or is another user's. Any other error is the reason to give for a failure.
fn unless_missing<T>(opened: io::Result<T>) -> io::Result<Option<T>> {
    use ErrorKind::{NotFound, PermissionDenied, StaleNetworkFileHandle};
    match opened {
        Err(error)
            if matches!(
                error.kind(),
                NotFound | PermissionDenied | StaleNetworkFileHandle
            ) =>
        {
            Ok(None)
        }
        opened => opened.map(Some),
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the report may not be brought back: cannot copy it to {}: {}", shown(.0), describe(.1))]
pub struct CopyError(PathBuf, std::io::Error);

/// Leaves a copy at the top of a job's scratch folder, which is all that HTCondor brings back. It
/// replaces an earlier copy, since a run's generated name never changes.
pub fn leave_copy(folder: &Path, report: &Report) -> Result<(), CopyError> {
    let path = folder.join(report.file_name());
    let copied = interruptibly(|| {
        let _too_large = SuppressedSignal::new(Signal::SIGXFSZ);
        fs::rename(&HiddenFile::new(folder, report)?.path, &path)
    });
    copied.map_err(|error| {
        // An earlier copy would say that the command started.
        if report.error.is_some() {
            remove(&path);
        }
        CopyError(folder.into(), error)
    })
}

/// Where the patch with this hash is kept, for the reports in `folder`.
pub fn patch_path(folder: &Path, sha256: &str) -> PathBuf {
    folder.join("patches").join(format!("{sha256}.patch"))
}

/// Saves the patch of a report in `folder`, unless an earlier run has. Only its owner can read it,
/// since nothing masks the secrets in a source file.
pub fn save_patch(folder: &Path, sha256: &str, patch: &[u8], run_id: &str) -> io::Result<()> {
    let path = patch_path(folder, sha256);
    if path.exists() {
        return Ok(());
    }
    let _too_large = SuppressedSignal::new(Signal::SIGXFSZ);
    let patches = parent(&path);
    create_if_shared(patches, run_id)?;
    create_folder(patches)?;
    // The reports around it may be committed on purpose. This fails if the file is there already.
    let _ = hide_from_git(patches);
    let mut draft = tempfile::Builder::new()
        .prefix(DRAFT_PREFIX)
        .permissions(Permissions::from_mode(0o600))
        .tempfile_in(patches)?;
    draft.write_all(patch)?;
    sync(draft.as_file())?;
    move_if_free(draft.path(), &path)?;
    sync_folder(patches)
}

/// The folder that a launch would write its report to.
pub fn default_folder(env: &Environment) -> PathBuf {
    let chosen = env.setting("GPURUN_REPORT_DIR");
    chosen.map_or_else(project_folder, PathBuf::from)
}

/// The folder for this user's reports: the common one, unless another user has made that for
/// themselves alone.
fn project_folder() -> PathBuf {
    let is_anothers = can_write(PROJECT_FOLDER) == Err(Errno::EACCES)
        && fs::metadata(PROJECT_FOLDER).is_ok_and(|folder| folder.uid() != getuid().as_raw());
    // Where nothing can be written, the folder is only being read.
    if !is_anothers || can_write(".").is_err() {
        return PROJECT_FOLDER.into();
    }
    own_project_folder()
}

pub fn own_project_folder() -> PathBuf {
    let user = host::user_name().map_or_else(|| getuid().to_string(), String::from);
    format!("{PROJECT_FOLDER}-{user}").into()
}

/// Keeps `git add -A` from staging the reports, and `git clean -fd` from deleting them.
fn hide_from_git(folder: &Path) -> io::Result<()> {
    let mut file = File::create_new(folder.join(GIT_IGNORE))?;
    file.write_all(b"*\n")?;
    // Whatever this user's umask, git has to read it for everyone who shares the folder.
    file.set_permissions(Permissions::from_mode(0o644))
}

fn can_write(folder: impl AsRef<Path>) -> Result<(), Errno> {
    access(folder.as_ref(), AccessFlags::W_OK | AccessFlags::X_OK)
}

/// Creates `folder` with the group and the mode of its parent, if others can write to that. It
/// appears with both, so a launch of theirs at the same moment is not refused.
fn create_if_shared(folder: &Path, run_id: &str) -> io::Result<()> {
    const WRITABLE_BY_OTHERS: u32 = 0o022;
    let Some(parent) = folder.parent().filter(|_| !folder.exists()) else {
        return Ok(());
    };
    let model = fs::metadata(parent).ok();
    let Some(model) = model.filter(|model| model.mode() & WRITABLE_BY_OTHERS != 0) else {
        return Ok(());
    };
    let draft = parent.join(format!("{DRAFT_PREFIX}{run_id}.tmp"));
    fs::create_dir(&draft)?;
    share_like(&draft, &model);
    let moved = move_if_free(&draft, folder);
    if !matches!(moved, Ok(true)) {
        let _ = fs::remove_dir(&draft);
    }
    moved?;
    sync_folder(parent)
}

/// Some file systems have no groups or modes. The folder then serves at least this user.
fn share_like(folder: &Path, model: &Metadata) {
    let mut mode = model.mode() & 0o3777 | 0o700;
    if chown(folder, None, Some(model.gid())).is_err() {
        // This user is not of the parent's group, and their own group gets what everyone does.
        mode = mode & 0o1707 | (mode & 0o007) << 3;
    }
    let _ = fs::set_permissions(folder, Permissions::from_mode(mode));
}

//! A repository's commit, and the patch from that commit to its files. Nothing is written there.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Code, Text};
use crate::os::files::{read_up_to, sha256_of};
use crate::os::{Environment, describe};
use crate::text::clip;

/// A longer patch is only hashed.
const LARGEST_PATCH: usize = 1 << 20;

#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
pub enum GitError {
    #[error("git cannot be run: {0}")]
    CannotRun(String),
    #[error("the repository has no commit yet")]
    NoCommit,
    #[error("git said: {0}")]
    Refused(String),
    #[error("a changed file cannot be read: {0}")]
    Unreadable(String),
}

impl GitError {
    pub fn is_outside_any_repository(&self) -> bool {
        matches!(self, Self::Refused(said) if said.contains("not a git repository"))
    }
}

impl From<io::Error> for GitError {
    fn from(error: io::Error) -> Self {
        Self::CannotRun(describe(&error))
    }
}

/// The code that a launch of `script` in `folder` would record now.
pub fn code(folder: &Path, script: Option<&Path>, env: &Environment) -> Result<Code, GitError> {
    Ok(code_and_patch(folder, script, env, &|_| {})?.0)
}

/// Also the patch, if it is one to keep. `so_far` is told each part as it becomes known, since
/// the rest can take long.
pub fn code_and_patch(
    folder: &Path,
    script: Option<&Path>,
    env: &Environment,
    so_far: &dyn Fn(Code),
) -> Result<(Code, Option<Vec<u8>>), GitError> {
    let script = script.and_then(|script| fs::canonicalize(folder.join(script)).ok());
    let script_folder = script.as_deref().and_then(Path::parent);
    let tree = match script_folder.map(|folder| Tree::around(folder, env)) {
        Some(Err(error)) if error.is_outside_any_repository() => None,
        found => found,
    };
    let tree = tree.unwrap_or_else(|| Tree::around(folder, env))?;
    let script = (script.as_deref()).map(|path| path.strip_prefix(&tree.root).unwrap_or(path));
    let code = Code {
        commit: Some(tree.base.clone()),
        repository: Some(tree.root.as_os_str().into()),
        script: script.map(|script| script.as_os_str().into()),
        ..Code::default()
    };
    so_far(code.clone());

    let mut patch = Patch {
        hasher: Sha256::new(),
        start: Vec::new(),
        left_out: Vec::new(),
        on_first_edit: &|| {
            so_far(Code {
                dirty: Some(true),
                ..code.clone()
            })
        },
    };
    tree.add_edits(&mut patch)?;
    if let Some(script) = script {
        tree.add_if_untracked(script, &mut patch)?;
    }
    let is_kept = (1..=LARGEST_PATCH).contains(&patch.start.len());
    let code = Code {
        dirty: Some(!patch.start.is_empty()),
        diff_sha256: Some(hex::encode(patch.hasher.finalize())),
        left_out: Some(patch.left_out),
        ..code.clone()
    };
    Ok((code, is_kept.then_some(patch.start)))
}

/// A patch as it is written. All of it is hashed, and only its start is held in memory.
struct Patch<'a> {
    hasher: Sha256,
    start: Vec<u8>,
    left_out: Vec<Text>,
    on_first_edit: &'a dyn Fn(),
}

impl Patch<'_> {
    /// Stands for a file with a line that the hash covers, and that `git apply` passes over.
    fn leave_out(&mut self, path: &Path, sha256: Option<String>) -> io::Result<()> {
        let state = sha256.map_or("deleted".into(), |sha256| format!("SHA-256 {sha256}"));
        let name = path.as_os_str().as_bytes().escape_ascii();
        self.left_out.push(path.as_os_str().into());
        writeln!(self, "# Not in this patch: {name}, {state}")
    }
}

impl Write for Patch<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.start.is_empty() && !bytes.is_empty() {
            (self.on_first_edit)();
        }
        self.hasher.update(bytes);
        if self.start.len() <= LARGEST_PATCH {
            self.start.extend(bytes);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The files of a repository or of one of its submodules.
struct Tree<'a> {
    root: PathBuf,
    /// The way here from the top repository.
    prefix: PathBuf,
    /// What the files are compared with.
    base: String,
    env: &'a Environment,
}

impl<'a> Tree<'a> {
    fn around(folder: &Path, env: &'a Environment) -> Result<Self, GitError> {
        let arguments = ["rev-parse", "--quiet", "--verify", "HEAD"];
        let output = git(folder, env).args(arguments).output()?;
        let commit = String::from_utf8_lossy(&output.stdout).trim().to_owned();
        let is_commit = commit.len() >= 40 && hex::decode(&commit).is_ok();
        match output.status.code() {
            Some(0) if is_commit => {}
            Some(1) if output.stderr.is_empty() => return Err(GitError::NoCommit),
            _ => return Err(refusal(&output.stderr)),
        }
        let root = output_of(git(folder, env).args(["rev-parse", "--show-toplevel"]))?;
        Ok(Self {
            root: OsStr::from_bytes(root.strip_suffix(b"\n").unwrap_or(&root)).into(),
            prefix: PathBuf::new(),
            base: commit,
            env,
        })
    }

    fn git(&self, arguments: &[&str]) -> Command {
        let mut git = git(&self.root, self.env);
        git.args(arguments);
        git
    }

    /// Unlike `git diff`, `diff-index` never refreshes the index, which takes its lock. It also leaves
    /// out the user's settings for prefixes and colour, so that equal edits give equal patches.
    fn diff_index(&self) -> Command {
        self.git(&["diff-index", "--ignore-submodules=all"])
    }

    fn add_edits(&self, patch: &mut Patch) -> Result<(), GitError> {
        let in_lfs = self.touched_files(":(attr:filter=lfs)")?;
        let large = self.large_among(self.touched_files(":(exclude,attr:filter=lfs)")?)?;

        let mut diff = self.diff_index();
        diff.args(["--patch", "--binary", "--full-index"])
            .arg(joined("--src-prefix=a/", &self.prefix))
            .arg(joined("--dst-prefix=b/", &self.prefix))
            .args([&self.base, "--", ":(exclude,attr:filter=lfs)"])
            .args(large.iter().map(|path| joined(":(exclude,literal)", path)));
        copy_output(&mut diff, patch)?;

        for path in in_lfs.iter().chain(&large) {
            let sha256 = sha256_of_file(&self.root.join(path))?;
            if !self.has_committed(path, sha256.as_deref()) {
                patch.leave_out(&self.prefix.join(path), sha256)?;
            }
        }
        // git's own patch would say only that a submodule is dirty, and could not be applied.
        for submodule in self.submodules()? {
            submodule.add_edits(patch)?;
        }
        Ok(())
    }

    /// The files that may have changed, going by their times and sizes.
    fn touched_files(&self, pathspec: &str) -> Result<Vec<PathBuf>, GitError> {
        let arguments = ["--name-only", "-z", &self.base, "--", pathspec];
        let names = output_of(self.diff_index().args(arguments))?;
        Ok(entries(&names).map(path_of).collect())
    }

    /// git would take seconds to pack these into a patch that is too long to keep. A large text file
    /// that is still there is not one, since its patch has only the changed lines.
    fn large_among(&self, touched: Vec<PathBuf>) -> Result<Vec<PathBuf>, GitError> {
        let (mut large, deleted): (Vec<_>, Vec<_>) =
            (touched.into_iter()).partition(|path| self.root.join(path).symlink_metadata().is_ok());
        large.retain(|path| is_large_binary(&self.root.join(path)));
        if deleted.is_empty() {
            return Ok(large);
        }
        let listing = output_of(&mut self.git(&["ls-tree", "-r", "--long", "-z", &self.base]))?;
        for (details, path) in entries(&listing).filter_map(details_and_path) {
            let size = details
                .rsplit(' ')
                .next()
                .and_then(|size| size.parse::<usize>().ok());
            if size > Some(LARGEST_PATCH) && deleted.contains(&path) {
                large.push(path);
            }
        }
        Ok(large)
    }

    /// Whether the base has a file with this hash at `path`, or LFS's pointer to one.
    fn has_committed(&self, path: &Path, sha256: Option<&str>) -> bool {
        let blob = output_of(self.git(&["cat-file", "blob"]).arg(self.in_base(path)));
        blob.ok().zip(sha256).is_some_and(|(blob, sha256)| {
            let pointer = format!("oid sha256:{sha256}");
            let mut lines = blob.split(|&byte| byte == b'\n');
            lines.any(|line| line == pointer.as_bytes())
                || hex::encode(Sha256::digest(&blob)) == sha256
        })
    }

    /// Those that are checked out, each against the commit that the base records for it.
    fn submodules(&self) -> Result<Vec<Self>, GitError> {
        let index = output_of(&mut self.git(&["ls-files", "--stage", "-z"]))?;
        let files = entries(&index).filter_map(details_and_path);
        let links = files.filter(|(details, _)| details.starts_with("160000 "));
        let mut paths: BTreeSet<PathBuf> = links.map(|(_, path)| path).collect();
        paths.retain(|path| self.root.join(path).join(".git").exists());
        let submodule = |path: PathBuf| {
            let recorded = output_of(
                self.git(&["rev-parse", "--verify"])
                    .arg(self.in_base(&path)),
            );
            // Every file of a submodule that was added since is new.
            let empty_tree = ["hash-object", "-t", "tree", "/dev/null"];
            let base = recorded.or_else(|_| output_of(&mut self.git(&empty_tree)))?;
            Ok(Self {
                root: self.root.join(&path),
                prefix: self.prefix.join(&path).join(""),
                base: String::from_utf8_lossy(&base).trim().into(),
                env: self.env,
            })
        };
        paths.into_iter().map(submodule).collect()
    }

    fn add_if_untracked(&self, script: &Path, patch: &mut Patch) -> Result<(), GitError> {
        // It is in no repository. Its folder is left unsaid, since a scheduler gives each job's copy another.
        if script.is_absolute() {
            let name = Path::new(script.file_name().unwrap_or_default());
            return Ok(patch.leave_out(name, sha256_of_file(script)?)?);
        }
        let pathspec = joined(":(literal)", script);
        if !output_of(self.git(&["ls-files", "--"]).arg(pathspec))?.is_empty() {
            return Ok(());
        }
        // Only `git diff` takes a file from outside the index, and it heeds the user's settings.
        let mut diff = self.git(&["diff", "--no-index", "--binary", "--full-index"]);
        diff.args(["--no-color", "--no-ext-diff", "--no-textconv"])
            .args(["--src-prefix=a/", "--dst-prefix=b/", "--", "/dev/null"]);
        // Its exit status is 1 both for a difference and for a failure.
        let output = diff.arg(script).output()?;
        if output.stdout.is_empty() {
            return Err(refusal(&output.stderr));
        }
        Ok(patch.write_all(&output.stdout)?)
    }

    fn in_base(&self, path: &Path) -> OsString {
        joined(&format!("{}:", self.base), path)
    }
}

fn git(folder: &Path, env: &Environment) -> Command {
    let mut git = Command::new("git");
    git.env_clear().envs(env.pairs()).stdin(Stdio::null());
    // A git hook is given the first three, which would lead every folder to the hook's repository.
    let misleading = [
        "GIT_DIR",
        "GIT_WORK_TREE",
        "GIT_INDEX_FILE",
        "GIT_LITERAL_PATHSPECS",
    ];
    for name in misleading {
        git.env_remove(name);
    }
    git.env("GIT_OPTIONAL_LOCKS", "0").env("LC_ALL", "C");
    // A monitor is a daemon or a program of the repository's choosing. Neither is gpurun's to start.
    git.args(["-c", "core.fsmonitor=", "-c", "core.quotePath=true"]);
    // LFS's filter copies each file that it is shown into the repository.
    git.args(["-c", "filter.lfs.process=", "-c", "filter.lfs.clean="]);
    git.args(["-c", "filter.lfs.required=false"]);
    git.arg("-C").arg(folder);
    git
}

fn output_of(git: &mut Command) -> Result<Vec<u8>, GitError> {
    let mut output = Vec::new();
    copy_output(git, &mut output)?;
    Ok(output)
}

fn copy_output(git: &mut Command, to: &mut impl Write) -> Result<(), GitError> {
    let mut child = git.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let pipes = child.stdout.take().zip(child.stderr.take());
    let (mut output, mut messages) = pipes.ok_or(io::Error::from(io::ErrorKind::BrokenPipe))?;
    // Both are read at once: git can warn of line endings until a pipe is full.
    let listener = std::thread::Builder::new().spawn(move || {
        let mut said = Vec::new();
        let _ = messages.read_to_end(&mut said);
        said
    })?;
    io::copy(&mut output, to)?;
    let said = listener.join().unwrap_or_default();
    if child.wait()?.success() {
        Ok(())
    } else {
        Err(refusal(&said))
    }
}

fn refusal(stderr: &[u8]) -> GitError {
    let said = String::from_utf8_lossy(stderr);
    let line = said.lines().next().unwrap_or("nothing that is a commit");
    GitError::Refused(clip(line, 200))
}

fn is_large_binary(path: &Path) -> bool {
    // git takes a file for binary if it has a NUL among this many first bytes.
    const SAMPLE: usize = 8000;
    let start = || File::open(path).and_then(|file| read_up_to(&file, SAMPLE));
    fs::symlink_metadata(path).is_ok_and(|file| file.len() > LARGEST_PATCH as u64)
        && start().is_ok_and(|start| start.contains(&0))
}

/// `None` for a file that has been deleted. As in git, a link's content is its target's name.
fn sha256_of_file(path: &Path) -> Result<Option<String>, GitError> {
    let sha256 = match fs::read_link(path) {
        Ok(target) => sha256_of(target.as_os_str().as_bytes()),
        Err(_) if !path.is_file() => return Ok(None),
        Err(_) => File::open(path).and_then(sha256_of),
    };
    (sha256.map(Some)).map_err(|error| GitError::Unreadable(describe(&error)))
}

/// Those of a list that git printed with `-z`.
fn entries(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    let entries = list.split(|&byte| byte == 0);
    entries.filter(|entry| !entry.is_empty())
}

/// For an entry of `ls-files --stage` or `ls-tree`.
fn details_and_path(entry: &[u8]) -> Option<(&str, PathBuf)> {
    let tab = entry.iter().position(|&byte| byte == b'\t')?;
    Some((
        str::from_utf8(&entry[..tab]).ok()?,
        path_of(&entry[tab + 1..]),
    ))
}

fn path_of(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

fn joined(start: &str, path: &Path) -> OsString {
    let mut word = OsString::from(start);
    word.push(path);
    word
}

//! Whether the code here is a run's, and the shell lines that bring the run's back.

use std::fs::File;
use std::path::{Path, PathBuf};

use crate::os::Environment;
use crate::os::files::sha256_of;
use crate::os::output::{say, warn};
use crate::report::write::patch_path;
use crate::report::{Code, Report, Text, git};
use crate::text::{join, shell_word};

/// Warns unless the code here is known to be that of `report`, which is at `path`.
pub fn warn_of_other_code(report: &Report, path: &Path, env: &Environment) {
    // An anonymized report's commit is a stand-in.
    let Some(code) = report.code.as_ref().filter(|_| !report.anonymized) else {
        return;
    };
    let Some(commit) = code.commit.as_ref().filter(|commit| is_hash(commit)) else {
        return;
    };
    let start = folder_within_repository(report, code);
    let here = code_here(code, start.is_some(), env);
    match here.as_ref().and_then(|here| is_same(here, code)) {
        Some(true) => return,
        Some(false) => warn("the code here is not the run's"),
        None => warn("the code here may not be the run's"),
    }
    let patch = saved_patch(code, path);
    if code.dirty != Some(false) && patch.is_none() {
        warn(
            "no patch of the run's edits is beside the report, so only its commit can be restored",
        );
    }
    let left_out = code.left_out.as_deref().unwrap_or_default();
    if patch.is_some() && !left_out.is_empty() {
        warn(&format!(
            "the patch does not restore {}",
            join(left_out, ", ")
        ));
    }
    let repository = here
        .and_then(|here| here.repository)
        .or(code.repository.clone());
    let Some(repository) = repository.filter(|it| as_path(it).is_absolute()) else {
        return warn(&format!("the run had commit {commit}"));
    };

    let id: String = report.run_id.chars().take(12).collect();
    let worktree = PathBuf::from(format!("{repository}-{}", id.replace('/', "")));
    let word = |path: &Path| shell_word(path.as_os_str().as_encoded_bytes());
    let tree = word(&worktree);
    let mut steps = vec![
        format!(
            "git -C {} worktree add --detach {tree} {commit}",
            repository.shell_word()
        ),
        format!("git -C {tree} submodule update --init --recursive"),
    ];
    if let Some(patch) = patch {
        // A patch can have only the hashes of what it leaves out. Older gits lack the option for that.
        let if_empty = if left_out.is_empty() {
            ""
        } else {
            " --allow-empty"
        };
        // The user's `apply.whitespace` could otherwise refuse the patch, or tidy it.
        steps.push(format!(
            "git -C {tree} apply --whitespace=nowarn{if_empty} {}",
            word(&patch)
        ));
        // A new file counts towards the next run's hash only once git knows of it. The script counts untracked too.
        let mut add = format!("git -C {tree} add --intent-to-add --force -- .");
        if let Some(script) = code.script.as_ref().filter(|it| as_path(it).is_relative()) {
            add += &format!(" {}", shell_word(format!(":(exclude,literal){script}")));
        }
        steps.push(add);
    }
    steps.extend(start.map(|start| format!("cd {}", word(&worktree.join(start)))));
    say(&format!(
        "to restore it in a new worktree:\n  {}",
        join(steps, " &&\n  ")
    ));
}

/// Where the run started, from its repository's top. `None` if it started outside, and named a script in there.
fn folder_within_repository<'a>(report: &'a Report, code: &Code) -> Option<&'a Path> {
    match (&report.working_directory, &code.repository) {
        (Some(folder), Some(top)) => as_path(folder).strip_prefix(as_path(top)).ok(),
        // Earlier releases took the repository around the working folder, and did not record its top.
        _ => Some(Path::new("")),
    }
}

/// What the run's line would record now. If the run started inside its repository, any clone can stand for that.
fn code_here(code: &Code, started_inside: bool, env: &Environment) -> Option<Code> {
    let top = match started_inside {
        true => git::code(Path::new("."), None, env).ok()?.repository?,
        false => code
            .repository
            .clone()
            .filter(|it| as_path(it).is_absolute())?,
    };
    git::code(as_path(&top), code.script.as_ref().map(as_path), env).ok()
}

fn is_same(here: &Code, run: &Code) -> Option<bool> {
    if here.commit != run.commit {
        return Some(false);
    }
    Some(here.diff_sha256.as_ref()? == run.diff_sha256.as_ref()?)
}

/// The patch beside the report at `path`, if it is the one that the run recorded.
fn saved_patch(code: &Code, path: &Path) -> Option<PathBuf> {
    let sha256 = code.diff_sha256.as_ref().filter(|it| is_hash(it))?;
    let patch = patch_path(path.canonicalize().ok()?.parent()?, sha256);
    let is_whole = patch.is_file() && &sha256_of(File::open(&patch).ok()?).ok()? == sha256;
    is_whole.then_some(patch)
}

/// A report from elsewhere must not be able to put an option or a path in a hash's place.
fn is_hash(text: &str) -> bool {
    text.len() >= 40 && hex::decode(text).is_ok()
}

fn as_path(text: &Text) -> &Path {
    Path::new(text.as_str())
}

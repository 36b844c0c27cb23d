//! Which of a command's words is its script.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::path::{Path, PathBuf};

use crate::os::files::read_up_to;
use crate::os::{Environment, exec};

const EXTENSIONS: [&str; 12] = [
    "py", "ipynb", "sh", "bash", "zsh", "jl", "R", "r", "lua", "pl", "rb", "js",
];

/// The first word that names a script, so that `torchrun --nproc-per-node 2 train.py` needs no
/// knowledge of torchrun's options.
pub fn named_by(command: &[OsString], env: &Environment) -> Option<PathBuf> {
    let program = exec::find(command.first()?, env).ok();
    let pairs = command.iter().zip(&command[1..]);
    let arguments = pairs.flat_map(|(before, word)| paths_in(before, word));
    let scripts = program
        .into_iter()
        .chain(arguments)
        .filter(|path| is_script(path));
    // A site's wrapper comes before the user's script, and counts only where there is no other.
    scripts.min_by_key(|path| is_installed(path))
}

/// What a word may stand for, given the word before it.
fn paths_in(before: &OsStr, word: &OsStr) -> Vec<PathBuf> {
    match (before.to_str(), word.to_str()) {
        (Some("-m"), Some(module)) if !module.contains('/') => {
            let path = PathBuf::from(module.replace('.', "/"));
            vec![path.join("__main__.py"), path.with_extension("py")]
        }
        (Some("-c"), Some(line)) => {
            let words = shlex::split(line).unwrap_or_default();
            words.into_iter().map(PathBuf::from).collect()
        }
        _ => vec![word.into()],
    }
}

fn is_script(path: &Path) -> bool {
    let has_extension =
        (path.extension()).is_some_and(|it| EXTENSIONS.iter().any(|&known| it == known));
    // A pipe is never opened, since what is read from it would be lost to the command.
    path.is_file() && (has_extension || (!is_installed(path) && start_of(path).is_some()))
}

/// `torchrun` and pyenv's `python` start with `#!` too, but they are not the user's code.
fn is_installed(path: &Path) -> bool {
    let folder = path.parent().and_then(Path::file_name).unwrap_or_default();
    folder.as_encoded_bytes().ends_with(b"bin") || folder == "shims"
}

/// What follows a script's `#!`.
pub fn start_of(path: &Path) -> Option<String> {
    let head = read_up_to(&File::open(path).ok()?, 4096).ok()?;
    Some(String::from_utf8_lossy(head.strip_prefix(b"#!")?).into())
}

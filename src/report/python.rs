//! The packages that a command's Python would import, as that interpreter itself lists them.
//!
//! Where it is not plain which interpreter will run, as behind a shell script, there is no answer.
//! A guess could put another environment's packages in the report.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde::{Deserialize, Serialize};

use super::provenance::setting;
use super::script;
use crate::gpu::masks;
use crate::os::{Environment, describe, exec};
use crate::text::clip;

/// Each package's version, by its normalized name.
pub type Packages = BTreeMap<String, String>;

#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
pub enum PythonError {
    #[error("Python cannot be run: {0}")]
    CannotRun(String),
    #[error("Python said: {0}")]
    Failed(String),
}

/// An interpreter, as a command would start it.
pub struct Python {
    path: PathBuf,
    /// Those of its flags that change where it looks for packages.
    flags: Vec<String>,
}

impl Python {
    /// The executable itself, or the Python that its first line names, as `torchrun`'s does.
    pub fn of(executable: &Path, arguments: &[OsString], env: &Environment) -> Option<Self> {
        if is_python(executable) {
            let words = arguments.iter().map_while(|word| word.to_str());
            return Some(Self {
                path: executable.into(),
                flags: path_flags(words),
            });
        }
        let start = script::start_of(executable)?;
        let path = match Interpreter::of_script(&start)? {
            Interpreter::At(path) => path.into(),
            Interpreter::OnPath(program) => exec::find(program.as_ref(), env).ok()?,
        };
        let words = start.lines().next()?.split_whitespace();
        let flags = path_flags(words.skip_while(|word| !is_python(word.as_ref())).skip(1));
        is_python(&path).then_some(Self { path, flags })
    }

    /// Starts the interpreter, and waits for as long as it takes.
    pub fn packages(
        &self,
        script: Option<&Path>,
        env: &Environment,
    ) -> Result<Packages, PythonError> {
        let script = script.and_then(|script| fs::canonicalize(script).ok());
        let first_folder = script.as_deref().and_then(Path::parent);
        let output = Command::new(&self.path)
            .args(&self.flags)
            // With -B it leaves no compiled files in the user's folders.
            .args(["-B", "-c", include_str!("packages.py")])
            .arg(first_folder.unwrap_or(".".as_ref()))
            .env_clear()
            .envs(env.pairs())
            // No GPU has been granted yet, whatever its start-up files may import.
            .env(masks::CUDA, "")
            .stdin(Stdio::null())
            .output()
            .map_err(|error| PythonError::CannotRun(describe(&error)))?;

        // Those files may print lines of their own too.
        let printed = String::from_utf8_lossy(&output.stdout);
        let answer = (printed.lines().rev()).find_map(|line| serde_json::from_str(line).ok());
        let listed: Vec<(String, Option<String>)> =
            answer.filter(|_| output.status.success()).ok_or_else(|| {
                let said = String::from_utf8_lossy(&output.stderr);
                PythonError::Failed(clip(said.lines().last().unwrap_or("nothing"), 200))
            })?;
        // The list is reversed so that, as in Python, an earlier folder hides a later one.
        let listed = listed.into_iter().rev();
        Ok(listed
            .filter_map(|(folder, metadata)| package(&folder, &metadata?))
            .collect())
    }
}

/// python, python3, python3.13t and so on. Any other program would take the question for its own work.
fn is_python(path: &Path) -> bool {
    let name = path.file_name().and_then(|name| name.to_str());
    let version = name.and_then(|name| name.strip_prefix("python"));
    version.is_some_and(|version| {
        let mut number = version.trim_end_matches(['t', 'd', 'm']).chars();
        number.all(|c| c.is_ascii_digit() || c == '.')
    })
}

/// `words` follow the interpreter's name. Its own options end at the script, `-c` or `-m`.
fn path_flags<'a>(mut words: impl Iterator<Item = &'a str>) -> Vec<String> {
    let mut flags = Vec::new();
    while let Some(letters) = words.next().and_then(|word| word.strip_prefix('-')) {
        let end = letters.find(['c', 'm', 'W', 'X', '-']);
        let (switches, rest) = letters.split_at(end.unwrap_or(letters.len()));
        let kept = switches.chars().filter(|&letter| "EIPSs".contains(letter));
        flags.extend(kept.map(|letter| format!("-{letter}")));
        if rest == "W" || rest == "X" {
            words.next();
        } else if letters.is_empty() || rest.starts_with(['c', 'm', '-']) {
            break;
        }
    }
    flags
}

#[derive(Debug)]
pub enum Interpreter<'a> {
    At(&'a str),
    OnPath(&'a str),
}

impl<'a> Interpreter<'a> {
    /// `script` is what follows the `#!`.
    pub fn of_script(script: &'a str) -> Option<Self> {
        let mut lines = script.lines();
        let mut words = lines.next()?.split_whitespace();
        let named = words.next()?;
        // Where the interpreter's path is too long for the first line, pip has a shell exec it.
        let on_second_line = lines.next().and_then(|line| line.strip_prefix("'''exec' "));
        if let Some(line) = on_second_line {
            let quoted = line.split(" \"$0\"").next()?;
            Some(Self::At(quoted.trim_matches(['"', '\''])))
        } else if named.ends_with("/env") {
            words.find(|word| !word.starts_with('-')).map(Self::OnPath)
        } else {
            Some(Self::At(named))
        }
    }
}

/// The name and version of the package that a `.dist-info` or `.egg-info` folder describes.
pub fn package(folder: &str, metadata: &str) -> Option<(String, String)> {
    // An interrupted pip leaves the old version behind as "~orch-2.1.dist-info".
    if folder.starts_with('~') {
        return None;
    }
    // Package indexes compare names in this form.
    let name = setting(metadata, "Name", ':')?
        .to_lowercase()
        .replace(['_', '.'], "-");
    Some((name, setting(metadata, "Version", ':')?.into()))
}

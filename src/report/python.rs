//! The packages that a Python interpreter would find, read from its folders without starting it.
//!
//! Where it is not plain which interpreter will run, as behind a shell script, there is no answer.
//! A guess could put another environment's packages in the report.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use crate::os::files::{read_attribute, read_up_to};
use crate::os::{Environment, exec};

/// Each package's version, by its normalized name.
pub fn packages(executable: &Path, env: &Environment) -> Option<BTreeMap<String, String>> {
    let interpreter = interpreter_of(executable, env)?;
    let mut packages = BTreeMap::new();
    for folder in search_path(&interpreter, env)? {
        for (name, version) in entries(&folder).iter().filter_map(|path| package_at(path)) {
            // As in Python, an earlier folder hides a later one.
            packages.entry(name).or_insert(version);
        }
    }
    Some(packages)
}

/// The executable itself, or the Python that its first line names, as `torchrun`'s does.
fn interpreter_of(executable: &Path, env: &Environment) -> Option<PathBuf> {
    let Some(script) = start_of_script(executable) else {
        return is_python(executable).then(|| executable.into());
    };
    let interpreter = match Interpreter::of_script(&script)? {
        Interpreter::At(path) => path.into(),
        Interpreter::OnPath(program) => exec::find(program.as_ref(), env).ok()?,
    };
    // pyenv's `python` is itself a script, which picks an interpreter only as it runs.
    (is_python(&interpreter) && start_of_script(&interpreter).is_none()).then_some(interpreter)
}

/// What follows a script's `#!`.
fn start_of_script(path: &Path) -> Option<String> {
    let head = read_up_to(&File::open(path).ok()?, 4096).ok()?;
    Some(String::from_utf8_lossy(head.strip_prefix(b"#!")?).into())
}

/// python, python3, python3.13t and so on.
fn is_python(path: &Path) -> bool {
    let rest = file_name(path).strip_prefix("python");
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(|c: char| c.is_ascii_digit()))
}

/// The folders that hold packages, in Python's order. Most of them do not exist.
fn search_path(interpreter: &Path, env: &Environment) -> Option<Vec<PathBuf>> {
    let real = fs::canonicalize(interpreter).ok()?;
    let mut near = interpreter.ancestors().skip(1).take(2);
    let venv = near.find(|folder| folder.join("pyvenv.cfg").is_file());
    let config = venv.and_then(|venv| read_attribute(&venv.join("pyvenv.cfg")).ok());
    let config = config.unwrap_or_default();
    let base = match (env.setting("PYTHONHOME"), setting(&config, "home", '=')) {
        (Some(home), _) => Path::new(home),
        (None, Some(programs)) => Path::new(programs).parent()?,
        (None, None) => real.ancestors().nth(2)?,
    };
    let versioned = versioned_name(&real, venv.unwrap_or(base))?;
    let shares_base = setting(&config, "include-system-site-packages", '=')
        .is_none_or(|value| value.eq_ignore_ascii_case("true"));

    let extra = env.setting("PYTHONPATH").into_iter();
    let mut folders: Vec<PathBuf> = extra.flat_map(std::env::split_paths).collect();
    folders.extend(
        venv.into_iter()
            .flat_map(|venv| site_folders(venv, &versioned)),
    );
    if shares_base {
        folders.extend(
            user_base(env)
                .iter()
                .flat_map(|user| site_folders(user, &versioned)),
        );
        // Debian and Fedora keep what pip installs for the system's Python under /usr/local.
        folders.extend(site_folders(&base.join("local"), &versioned));
        folders.extend(site_folders(base, &versioned));
    }
    Some(folders)
}

/// "python3.12", which names the interpreter's folder in `lib`.
fn versioned_name(real: &Path, prefix: &Path) -> Option<String> {
    let has_version = |path: &Path| file_name(path).starts_with("python3.");
    let mut names = entries(&prefix.join("lib"));
    // conda has a link python3.1 beside python3.10.
    names.retain(|path| has_version(path) && !path.is_symlink());
    match &names[..] {
        _ if names.iter().any(|path| file_name(path) == file_name(real)) => {
            Some(file_name(real).into())
        }
        [only] => Some(file_name(only).into()),
        _ => None,
    }
}

fn user_base(env: &Environment) -> Option<PathBuf> {
    if env.setting("PYTHONNOUSERSITE").is_some() {
        return None;
    }
    let chosen = env.setting("PYTHONUSERBASE").map(PathBuf::from);
    chosen.or_else(|| Some(Path::new(env.setting("HOME")?).join(".local")))
}

fn site_folders(prefix: &Path, versioned: &str) -> [PathBuf; 4] {
    [
        format!("lib64/{versioned}/site-packages"),
        format!("lib/{versioned}/site-packages"),
        format!("lib/{versioned}/dist-packages"),
        "lib/python3/dist-packages".into(),
    ]
    .map(|folder| prefix.join(folder))
}

/// The name and version of the package that `path` describes, if it describes one.
fn package_at(path: &Path) -> Option<(String, String)> {
    let described_in = match path.extension()?.to_str()? {
        "dist-info" => path.join("METADATA"),
        "egg-info" if path.is_dir() => path.join("PKG-INFO"),
        "egg-info" => path.into(),
        _ => return None,
    };
    let stem = path.file_stem()?.to_str()?;
    package(stem, || read_attribute(&described_in).ok())
}

/// In the order of their names. A folder that cannot be read has none.
fn entries(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

fn file_name(path: &Path) -> &str {
    let name = path.file_name().and_then(|name| name.to_str());
    name.unwrap_or_default()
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

/// The name and version of the package whose folder is `STEM.dist-info` or `STEM.egg-info`.
pub fn package(
    stem: &str,
    read_metadata: impl FnOnce() -> Option<String>,
) -> Option<(String, String)> {
    let mut parts = stem.split('-');
    // An interrupted pip leaves the old version behind as "~orch-2.1.dist-info".
    let name = parts.next().filter(|name| !name.starts_with('~'))?;
    // Opening every package's metadata would be slow on a network, and the name nearly always has it.
    let version = match parts.next() {
        Some(version) if version.starts_with(|c: char| c.is_ascii_digit()) => version.into(),
        _ => return package_from_metadata(&read_metadata()?),
    };
    Some((normalized(name), version))
}

fn package_from_metadata(text: &str) -> Option<(String, String)> {
    let name = normalized(setting(text, "Name", ':')?);
    Some((name, setting(text, "Version", ':')?.into()))
}

/// As package indexes compare names.
fn normalized(name: &str) -> String {
    name.to_lowercase().replace(['_', '.'], "-")
}

/// The value on the first line that has `key` before `separator`.
pub fn setting<'a>(text: &'a str, key: &str, separator: char) -> Option<&'a str> {
    let mut pairs = text.lines().filter_map(|line| line.split_once(separator));
    let (_, value) = pairs.find(|(name, _)| name.trim() == key)?;
    Some(value.trim())
}

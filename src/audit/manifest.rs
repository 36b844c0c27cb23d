//! `gpurun.sha256`: the list of an artifact's files in the format of `sha256sum`, and holding a
//! folder against it.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::files::{Finder, MANIFEST_NAME};
use super::problem::Problem;
use crate::os::describe;
use crate::os::files::{read_input, sha256_of};
use crate::report::{is_finder_litter, read_report};
use crate::text::{self, Invalid, clip};

/// Room for about two million files.
const LARGEST_MANIFEST: usize = 256 << 20;

/// Each file's SHA-256 in lower-case hex, by its path within the folder.
#[derive(Debug, Default, PartialEq)]
pub struct Manifest(pub BTreeMap<PathBuf, String>);

impl Manifest {
    pub fn parse(bytes: &[u8]) -> Result<Self, Invalid> {
        let mut manifest = Self::default();
        let text = text::decode(bytes)?.replace("\r\n", "\n");
        for (line, number) in text.split(['\n', '\r']).zip(1..) {
            // No name in an artifact ends in a space.
            let line = line.trim();
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            let (path, digest) = parse_line(line).ok_or_else(|| {
                let start = clip(line, 30);
                Invalid(format!(
                    "line {number} is not a SHA-256 and a file's name: {start:?}"
                ))
            })?;
            let earlier = manifest.0.insert(path, digest.clone());
            if earlier.is_some_and(|earlier| earlier != digest) {
                let cause = format!("line {number} gives a file a second, different SHA-256");
                return Err(Invalid(cause));
            }
        }
        if manifest.0.is_empty() {
            return Err(Invalid("it lists no file".into()));
        }
        Ok(manifest)
    }
}

/// After the digest comes a space, and then a second one or, for binary mode, a star.
fn parse_line(line: &str) -> Option<(PathBuf, String)> {
    let (digest, rest) = line.split_once([' ', '\t'])?;
    let name = rest.strip_prefix([' ', '*']).unwrap_or(rest);
    let path = Path::new(name.trim_start_matches("./"));
    let is_digest = digest.len() == 64 && digest.bytes().all(|byte| byte.is_ascii_hexdigit());
    (is_digest && !name.is_empty()).then(|| (path.into(), digest.to_ascii_lowercase()))
}

impl fmt::Display for Manifest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (path, digest) in &self.0 {
            writeln!(f, "{digest}  {}", path.display())?;
        }
        Ok(())
    }
}

/// How the folder around `manifest_path` departs from that manifest.
///
/// Only files met in the folder are opened, so a manifest cannot lead anywhere else.
pub fn check(manifest_path: &Path, finder: &Finder) -> Vec<(PathBuf, Problem)> {
    let folder = manifest_path.parent().unwrap_or(manifest_path);
    let mut listed = match read_manifest(manifest_path) {
        Ok(manifest) => manifest.0,
        Err(cause) => return vec![(manifest_path.into(), unreadable(&cause.0))],
    };
    let mut found = Vec::new();
    let entries = WalkDir::new(folder).follow_links(true).sort_by_file_name();
    for entry in entries
        .into_iter()
        .filter_entry(|entry| !finder.excludes(entry.path()))
    {
        let path = match &entry {
            Ok(entry) if entry.file_type().is_dir() => continue,
            Ok(entry) => entry.path(),
            Err(error) => error.path().unwrap_or(folder),
        };
        let inner = path.strip_prefix(folder).unwrap_or(path);
        let departure = match listed.remove(inner) {
            _ if inner == MANIFEST_NAME => None,
            Some(digest) => compare(path, &digest),
            None if is_expected_unlisted(path, inner, finder) => None,
            None => Some(problem("only the listed files", "one that was added")),
        };
        found.extend(departure.map(|departure| (path.to_owned(), departure)));
    }
    for inner in listed.keys() {
        let mut parts = inner.ancestors().map(|part| folder.join(part));
        if !parts.any(|part| finder.excludes(&part)) {
            let missing = problem("each listed file", "that it is missing");
            found.push((folder.join(inner), missing));
        }
    }
    found
}

fn read_manifest(path: &Path) -> Result<Manifest, Invalid> {
    if !path.is_file() {
        return Err(Invalid("it is not a file".into()));
    }
    let bytes = read_input("manifest", path, LARGEST_MANIFEST).map_err(|error| error.cause)?;
    Manifest::parse(&bytes)
}

/// The manifest's signatures, this audit's own output, and what macOS leaves. None of them may be
/// a report, which would join the study unsigned.
fn is_expected_unlisted(path: &Path, inner: &Path, finder: &Finder) -> bool {
    const SIGNATURES: [&str; 3] = ["sig", "asc", "minisig"];
    let is_signature = (SIGNATURES.iter()).any(|kind| *inner == *format!("{MANIFEST_NAME}.{kind}"));
    let is_litter = is_finder_litter(&path.file_name().unwrap_or_default().to_string_lossy());
    let is_output = path
        .metadata()
        .is_ok_and(|file| finder.is_own_output(&file));
    let is_report = || read_report(path).is_ok();
    is_output || ((is_signature || is_litter) && path.is_file() && !is_report())
}

fn compare(path: &Path, listed: &str) -> Option<Problem> {
    let changed = || problem("the listed contents", "that it was changed");
    // A FIFO or a device would never end.
    if !path.is_file() {
        return Some(changed());
    }
    match File::open(path).and_then(sha256_of) {
        Ok(digest) if digest == listed => None,
        Ok(_) => Some(changed()),
        Err(error) => Some(unreadable(&describe(&error))),
    }
}

fn problem(wanted: &str, found: &str) -> Problem {
    Problem::new("file", wanted, found, MANIFEST_NAME)
}

fn unreadable(cause: &str) -> Problem {
    problem("one that can be read", cause)
}

//! `gpurun.sha256`: the list of an artifact's files in the format of `sha256sum`, and holding a
//! folder against it.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::ops::Bound;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::files::{Finder, MANIFEST_NAME};
use super::problem::Problem;
use crate::os::describe;
use crate::os::files::{read_input, sha256_of};
use crate::report::{is_finder_litter, read_report};
use crate::text::{self, Invalid, clip};

/// The folder of an artifact that has its reports.
pub const REPORTS: &str = "reports";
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

    /// The files at or below `inner`, with their digests.
    fn below<'a>(&'a self, inner: &'a Path) -> impl Iterator<Item = (&'a Path, &'a str)> {
        let from_there = self
            .0
            .range::<Path, _>((Bound::Included(inner), Bound::Unbounded));
        let below = from_there.take_while(move |(path, _)| path.starts_with(inner));
        below.map(|(path, digest)| (path.as_path(), digest.as_str()))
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

/// Files that depart from a manifest, each with the way in which it does.
pub type Departures = Vec<(PathBuf, Problem)>;

/// How the folder around `manifest_path` departs from that manifest.
pub fn check(manifest_path: &Path, finder: &Finder) -> Departures {
    let folder = manifest_path.parent().unwrap_or(manifest_path);
    let whole = Part {
        path: folder,
        inner: PathBuf::new(),
    };
    check_against(manifest_path, &[whole], finder)
}

/// Holds those of `paths` that are among an artifact's reports to that artifact's manifest. Gives
/// the path of each such manifest, and the departures from it.
pub fn check_parts(paths: &[PathBuf], finder: &Finder) -> Vec<(PathBuf, Departures)> {
    let mut by_manifest: BTreeMap<PathBuf, Vec<Part>> = BTreeMap::new();
    for path in paths {
        // A link may lead into an artifact, or out of one.
        let spellings = [path.canonicalize(), std::path::absolute(path)];
        let mut spellings = spellings.into_iter().flatten();
        if let Some((manifest, inner)) = spellings.find_map(|it| place_in_artifact(&it))
            && !finder.excludes(&manifest)
        {
            let parts = by_manifest.entry(manifest).or_default();
            parts.push(Part { path, inner });
        }
    }
    let checked = by_manifest.into_iter().map(|(manifest, parts)| {
        let departures = check_against(&manifest, &parts, finder);
        (manifest, departures)
    });
    checked.collect()
}

/// The manifest of the artifact whose reports `path` is among, and the path within that artifact.
pub(super) fn place_in_artifact(path: &Path) -> Option<(PathBuf, PathBuf)> {
    let mut folders = path.ancestors().filter(|folder| folder.ends_with(REPORTS));
    folders.find_map(|reports| {
        let manifest = reports.with_file_name(MANIFEST_NAME);
        let inner = path.strip_prefix(reports.parent()?).ok()?;
        let stays_inside = inner.iter().all(|name| name != "..");
        (stays_inside && manifest.symlink_metadata().is_ok()).then(|| (manifest, inner.into()))
    })
}

/// An artifact, or a folder or a file in one.
struct Part<'a> {
    path: &'a Path,
    /// Its path within the artifact.
    inner: PathBuf,
}

fn check_against(manifest_path: &Path, parts: &[Part], finder: &Finder) -> Departures {
    match read_manifest(manifest_path) {
        Ok(manifest) => (parts.iter())
            .flat_map(|part| part.departures(&manifest, finder))
            .collect(),
        Err(cause) => vec![(manifest_path.into(), unreadable(&cause.0))],
    }
}

impl Part<'_> {
    /// Only files met in the part are opened, so a manifest cannot lead anywhere else.
    fn departures(&self, manifest: &Manifest, finder: &Finder) -> Departures {
        let mut unmet: BTreeMap<&Path, &str> = manifest.below(&self.inner).collect();
        let mut found = Vec::new();
        let walk = WalkDir::new(self.path)
            .follow_links(true)
            .sort_by_file_name();
        let mut entries = walk
            .into_iter()
            .filter_entry(|it| !finder.excludes(it.path()));
        while let Some(entry) = entries.next() {
            let path = match &entry {
                Ok(entry) => entry.path(),
                Err(error) => error.path().unwrap_or(self.path),
            };
            let inner = moved(path, self.path, &self.inner);
            if let Ok(entry) = &entry
                && entry.file_type().is_dir()
            {
                // A link is followed only toward listed files, and otherwise counts as an added
                // file. A few folders that link to one another have billions of paths.
                if !entry.path_is_symlink() || manifest.below(&inner).next().is_some() {
                    continue;
                }
                entries.skip_current_dir();
            }
            let departure = match unmet.remove(inner.as_path()) {
                _ if inner == *MANIFEST_NAME => None,
                Some(digest) => compare(path, digest),
                None if is_expected_unlisted(path, &inner, finder) => None,
                None => Some(problem("only the listed files", "one that was added")),
            };
            found.extend(departure.map(|departure| (path.to_owned(), departure)));
        }
        for inner in unmet.into_keys() {
            let path = moved(inner, &self.inner, self.path);
            let mut folders = path.ancestors().take_while(|it| it.starts_with(self.path));
            if !folders.any(|folder| finder.excludes(folder)) {
                found.push((path, problem("each listed file", "that it is missing")));
            }
        }
        found
    }
}

/// `path`, with `to` in place of its start `from`.
fn moved(path: &Path, from: &Path, to: &Path) -> PathBuf {
    let mut moved = to.to_owned();
    moved.extend(path.strip_prefix(from).unwrap_or(path));
    moved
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

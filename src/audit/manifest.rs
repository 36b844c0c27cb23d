//! `gpurun.sha256`: the list of an artifact's files, in the format of `sha256sum`.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use super::Problem;
use crate::text::{self, Invalid, clip};

pub const FILE_NAME: &str = "gpurun.sha256";

/// Each file's SHA-256 in lower-case hex, by its path within the folder.
#[derive(Debug, Default, PartialEq)]
pub struct Manifest(pub BTreeMap<PathBuf, String>);

/// How a file departs from the manifest of its folder.
#[derive(Debug)]
pub enum Discrepancy {
    Added,
    Changed,
    Missing,
    /// The file, or the manifest itself, cannot be read.
    Unreadable(Invalid),
}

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

impl Discrepancy {
    pub fn problem(&self) -> Problem {
        let (wanted, found) = match self {
            Self::Added => ("only the listed files", "one that was added"),
            Self::Changed => ("the listed contents", "that it was changed"),
            Self::Missing => ("each listed file", "that it is missing"),
            Self::Unreadable(cause) => ("one that can be read", cause.0.as_str()),
        };
        Problem::mismatch("file", wanted, found, FILE_NAME)
    }
}

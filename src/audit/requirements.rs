//! `gpurun report show --requirements`: a run's Python packages, as a file for pip.

use std::path::Path;

use super::anonymize::is_hidden;
use super::{AuditError, lookup};
use crate::os::output::{print, warn};

pub fn run(path: &Path) -> Result<(), AuditError> {
    let report = lookup::read(path)?;
    let packages = (report.python_packages()).ok_or_else(|| AuditError::NoPackages(path.into()))?;
    let mut lines = String::new();
    for (name, version) in packages {
        if !is_plain(name) || !is_plain(version) {
            warn(&format!(
                "left out {name} {version}, which is no name and version for pip"
            ));
        } else if !(report.anonymized && is_hidden(name)) {
            // The stand-in for the end of a version names no release.
            let release = version.split('+').next().filter(|_| report.anonymized);
            lines += &format!("{name}=={}\n", release.unwrap_or(version));
        }
    }
    if report.anonymized {
        warn("the report is anonymized, so only well-known packages are listed");
    } else if lines.contains('+') {
        warn("a version with a + is not on PyPI; give pip the index that it came from");
    }
    Ok(print(lines)?)
}

/// A report from elsewhere must not be able to give pip an option, a path or a URL.
fn is_plain(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_alphanumeric())
        && (word.chars()).all(|c| c.is_ascii_alphanumeric() || "._-+!".contains(c))
}

//! An artifact on disk: a folder that is written whole or not at all, and checked against its manifest.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use tempfile::TempDir;
use walkdir::WalkDir;

use super::finder::Finder;
use super::input::{read_input, sha256_of};
use crate::audit::manifest::{Discrepancy, FILE_NAME, Manifest};
use crate::os::{describe, shown};
use crate::report::{durable, is_finder_litter, read_report};
use crate::text::Invalid;

const DRAFT_PREFIX: &str = ".gpurun-export-";
/// Room for about two million files.
const LARGEST_MANIFEST: usize = 256 << 20;

#[derive(Debug, thiserror::Error)]
pub enum ArtifactError {
    #[error("{} exists, and export never overwrites; the first argument names a new folder, and the reports follow", shown(.0))]
    Exists(PathBuf),
    #[error("cannot write {}: {}", shown(.0), describe(.1))]
    Io(PathBuf, io::Error),
}

/// An export that was killed can leave its draft behind. The reports in it are no part of a study.
pub(super) fn is_draft(folder: &Path) -> bool {
    let name = folder.file_name().unwrap_or_default();
    name.as_encoded_bytes().starts_with(DRAFT_PREFIX.as_bytes())
}

/// An artifact in the making, under a hidden name beside its place. It is removed unless it is finished.
pub struct Draft {
    place: PathBuf,
    folder: TempDir,
    manifest: Manifest,
}

impl Draft {
    pub fn check_free(place: &Path) -> Result<(), ArtifactError> {
        // Without a slash at its end, a link or a file of that name is found too.
        match fs::symlink_metadata(place.components().as_path()) {
            Ok(_) => Err(ArtifactError::Exists(place.into())),
            Err(_) => Ok(()),
        }
    }

    pub fn new(place: &Path) -> Result<Self, ArtifactError> {
        let folder = std::path::absolute(place).and_then(|place| {
            let parent = place.parent().unwrap_or(&place);
            fs::create_dir_all(parent)?;
            tempfile::Builder::new()
                .prefix(DRAFT_PREFIX)
                .tempdir_in(parent)
        });
        Ok(Self {
            folder: folder.map_err(|error| ArtifactError::Io(place.into(), error))?,
            place: place.into(),
            manifest: Manifest::default(),
        })
    }

    /// Adds a file at `path` within the artifact.
    pub fn add(&mut self, path: &Path, bytes: &[u8]) -> Result<(), ArtifactError> {
        let written = write_synced(&self.folder.path().join(path), bytes);
        written.map_err(|error| ArtifactError::Io(self.place.join(path), error))?;
        let digest = hex::encode(Sha256::digest(bytes));
        self.manifest.0.insert(path.into(), digest);
        Ok(())
    }

    /// Adds the manifest, and moves the folder into its place.
    pub fn finish(mut self) -> Result<(), ArtifactError> {
        self.add(FILE_NAME.as_ref(), self.manifest.to_string().as_bytes())?;
        Self::check_free(&self.place)?;
        // Should something appear there even now, a folder is renamed only over an empty one.
        let moved = fs::rename(self.folder.path(), &self.place);
        moved.map_err(|error| ArtifactError::Io(self.place, error))?;
        self.folder.disable_cleanup(true);
        Ok(())
    }
}

fn write_synced(path: &Path, bytes: &[u8]) -> io::Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    let mut file = File::create_new(path)?;
    file.write_all(bytes)?;
    durable::sync(&file)
}

/// How the folder around `manifest_path` departs from that manifest.
///
/// Only files met in the folder are opened, so a manifest cannot lead anywhere else.
pub fn check(manifest_path: &Path, finder: &Finder) -> Vec<(PathBuf, Discrepancy)> {
    let folder = manifest_path.parent().unwrap_or(manifest_path);
    let mut listed = match read_manifest(manifest_path) {
        Ok(manifest) => manifest.0,
        Err(cause) => return vec![(manifest_path.into(), Discrepancy::Unreadable(cause))],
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
        let discrepancy = match listed.remove(inner) {
            _ if inner == FILE_NAME => None,
            Some(digest) => compare(path, &digest),
            None if is_expected_unlisted(path, inner, finder) => None,
            None => Some(Discrepancy::Added),
        };
        found.extend(discrepancy.map(|discrepancy| (path.to_owned(), discrepancy)));
    }
    for inner in listed.keys() {
        let mut parts = inner.ancestors().map(|part| folder.join(part));
        if !parts.any(|part| finder.excludes(&part)) {
            found.push((folder.join(inner), Discrepancy::Missing));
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
    let is_signature = (SIGNATURES.iter()).any(|kind| *inner == *format!("{FILE_NAME}.{kind}"));
    let is_litter = is_finder_litter(&path.file_name().unwrap_or_default().to_string_lossy());
    let is_output = path
        .metadata()
        .is_ok_and(|file| finder.is_own_output(&file));
    let is_report = || read_report(path).is_ok();
    is_output || ((is_signature || is_litter) && path.is_file() && !is_report())
}

fn compare(path: &Path, listed: &str) -> Option<Discrepancy> {
    // A FIFO or a device would never end.
    if !path.is_file() {
        return Some(Discrepancy::Changed);
    }
    match File::open(path).and_then(sha256_of) {
        Ok(digest) if digest == listed => None,
        Ok(_) => Some(Discrepancy::Changed),
        Err(error) => Some(Discrepancy::Unreadable(Invalid(describe(&error)))),
    }
}

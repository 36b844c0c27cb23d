//! Where each report goes within an artifact.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::audit::anonymize::Anonymizer;
use crate::report::{Report, is_generated_name};

pub struct Names<'a> {
    anonymizer: Option<&'a Anonymizer>,
    /// The folder within the artifact for each PATH that is a folder.
    folders: HashMap<&'a Path, PathBuf>,
    /// In lower case, since the artifact may be unpacked where letter case does not count.
    taken: HashSet<String>,
}

const REPORTS: &str = "reports";

impl<'a> Names<'a> {
    /// A single folder becomes `reports`. Several keep their names, inside it.
    pub fn new(paths: &'a [PathBuf], anonymizer: Option<&'a Anonymizer>) -> Self {
        let mut names = Self {
            anonymizer,
            folders: HashMap::new(),
            taken: HashSet::new(),
        };
        for path in paths.iter().filter(|path| path.is_dir()) {
            let mut folder = PathBuf::from(REPORTS);
            if paths.len() > 1 {
                let name = names.portable(path.file_name().unwrap_or("folder".as_ref()));
                folder = names.take(&folder, &name, "");
            }
            names.folders.insert(path, folder);
        }
        names
    }

    /// The place for `report`, which was found at `path` by way of `root`.
    pub fn choose(&mut self, path: &Path, root: &Path, report: &Report) -> PathBuf {
        let mut folder = self.folders.get(root).cloned().unwrap_or(REPORTS.into());
        let inner = path.strip_prefix(root).ok().and_then(Path::parent);
        folder.extend(inner.into_iter().flatten().map(|part| self.portable(part)));
        let mut name = self.portable(path.file_name().unwrap_or_default());
        // A generated name has the host and the job in shortened forms, so it is made afresh.
        if self.anonymizer.is_some() && is_generated_name(&name) && !report.run_id.is_empty() {
            name = self.portable(report.file_name().as_ref());
        }
        // Under another ending, a report that somebody has reformatted would not be found again.
        self.take(&folder, name.trim_end_matches(".json"), ".json")
    }

    /// A name without what `sha256sum` would escape or a path would be split at.
    fn portable(&self, name: &OsStr) -> String {
        let mut name = name.to_string_lossy().into_owned();
        if let Some(anonymizer) = self.anonymizer {
            name = anonymizer.text(&name);
        }
        name.replace(|c: char| c.is_control() || c == '\\' || c == '/', "_")
    }

    /// NAME.json, or NAME.2.json if that is taken.
    fn take(&mut self, folder: &Path, stem: &str, ending: &str) -> PathBuf {
        let mut path = folder.join(format!("{stem}{ending}"));
        let mut number = 1;
        while !self.taken.insert(path.to_string_lossy().to_lowercase()) {
            number += 1;
            path = folder.join(format!("{stem}.{number}{ending}"));
        }
        path
    }
}

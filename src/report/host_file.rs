//! What a report keeps of the host file.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::policy::{HostFile, JobGpus};

/// It is apart from the policy, because a run that is repeated on another host should not take it along.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct HostFileRecord {
    /// The file's path.
    pub source: String,
    /// Of its bytes.
    pub sha256: String,
    /// Ignored as well as those of the request.
    pub ignore_processes: Vec<String>,
    pub job_gpus: Option<String>,
}

impl HostFileRecord {
    /// `None` if the file asks for nothing. What it withholds shows in `passed_over`.
    pub fn of(file: &HostFile) -> Option<Self> {
        let is_empty = file.ignore_processes.is_empty()
            && file.job_gpus.is_none()
            && file.withholdings.is_empty();
        (!is_empty).then(|| Self {
            source: file.source.clone(),
            sha256: file.sha256.clone(),
            ignore_processes: file
                .ignore_processes
                .iter()
                .map(ToString::to_string)
                .collect(),
            job_gpus: file.job_gpus.as_ref().map(JobGpus::to_string),
        })
    }
}

//! The report's fields. They are only ever added to, and the comments here become the schema's descriptions.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStringExt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::RunRecord;
use crate::environment::{Device, Job, Masks, Rank};
use crate::gpu::{CpuList, Driver, Gpu, PassedOver, masks};
use crate::policy::{HostFile, JobGpus, Policy, Request};
use crate::text::{join, shell_word};

/// The fields that users' own scripts write. Every report of gpurun's has them too.
pub(super) const SIX_FIELDS: [&str; 6] = [
    "hardware_profile",
    "cuda_visible_devices",
    "physical_gpu_index",
    "physical_gpu_uuid",
    "physical_gpu_name",
    "total_memory_mib",
];

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    Launched,
    #[default]
    Refused,
    ExecFailed,
    DryRun,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Confined {
    Namespace,
    Landlock,
    #[serde(rename = "nothing to deny")]
    #[strum(serialize = "nothing to deny")]
    NothingToDeny,
    /// A way that a later release added.
    #[serde(other)]
    Other,
}

/// A string or, for bytes that are not UTF-8, an object with a readable form and the exact bytes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Text {
    Unicode(String),
    Bytes { text: String, hex: String },
}

impl From<&OsStr> for Text {
    fn from(bytes: &OsStr) -> Self {
        match bytes.to_str() {
            Some(text) => Self::Unicode(text.into()),
            None => Self::Bytes {
                text: bytes.to_string_lossy().into(),
                hex: hex::encode(bytes.as_encoded_bytes()),
            },
        }
    }
}

impl Text {
    /// The readable form.
    pub fn as_str(&self) -> &str {
        let (Self::Unicode(text) | Self::Bytes { text, .. }) = self;
        text
    }

    /// The bytes that it was made from.
    pub fn exact(&self) -> OsString {
        match self {
            Self::Unicode(text) => text.into(),
            Self::Bytes { text, hex } => hex::decode(hex).map_or(text.into(), OsString::from_vec),
        }
    }

    /// The exact bytes, as one word of a shell line.
    pub fn shell_word(&self) -> String {
        shell_word(self.exact().as_encoded_bytes())
    }

    /// Itself if `masked` is no different. Otherwise only `masked`, without the exact bytes, which
    /// would give the secret away again.
    pub(super) fn masked_as(self, masked: String) -> Self {
        if masked == self.as_str() {
            self
        } else {
            Self::Unicode(masked)
        }
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MaskRecord {
    /// The masks and placement variables that were set when gpurun started.
    pub inherited: BTreeMap<String, String>,
    /// Every mask as the command got it, null where unset. Empty if it came to no command.
    pub set: Masks,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Host")]
pub struct HostRecord {
    pub name: Option<String>,
    pub os: Option<String>,
    pub kernel: Option<String>,
    pub architecture: Option<String>,
    /// The processor's model. Null without `provenance`, as are the next three.
    pub cpu: Option<String>,
    /// The host's logical CPUs, whether or not the command may use them all.
    pub cpu_count: Option<u32>,
    pub memory_mib: Option<u64>,
    pub distribution: Option<String>,
}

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
            && file.withholdings.is_empty()
            && file.defaults.request == Request::default();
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

/// The state of the git repository that has the command's script, or else the working folder.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Code {
    pub commit: Option<String>,
    /// Whether a tracked file differs from the commit, in a submodule too, or the script is untracked.
    pub dirty: Option<bool>,
    /// Of the patch from the commit to the files. Two dirty runs with one value had the same edits.
    pub diff_sha256: Option<String>,
    /// The repository's top folder, where the patch applies.
    pub repository: Option<Text>,
    /// The script that the command names, from that folder. The path is absolute if it is outside.
    pub script: Option<Text>,
    /// Changed files of which the patch has only a hash, so that it cannot restore them.
    pub left_out: Option<Vec<Text>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Software {
    /// The file that the command's first word names.
    pub executable: Option<Text>,
    /// Each package's version, by name. Null unless the command is Python or a script of its.
    pub python_packages: Option<BTreeMap<String, String>>,
    /// Null where there is no sign of one.
    pub container: Option<Container>,
    /// Those of LD_LIBRARY_PATH, LD_PRELOAD and LOADEDMODULES that the command got.
    pub variables: Option<BTreeMap<String, Text>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Container {
    /// `apptainer`, `singularity`, `podman`, `enroot` or `docker`.
    pub runtime: String,
    /// The image's path or name, and what tells its build. Null where the runtime does not tell those inside.
    pub image: Option<String>,
}

/// Where the command's output went. Each is an absolute path, and null unless it was a regular file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Output {
    pub stdout: Option<Text>,
    pub stderr: Option<Text>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Failure {
    pub exit_code: u8,
    pub message: String,
}

/// What gpurun found and did at one launch. A value that could not be read is null.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(title = "gpurun report")]
pub struct Report {
    #[schemars(range(min = 1))]
    pub schema_version: u32,
    pub outcome: Outcome,
    /// The hardware was made up by `--simulate`.
    pub simulated: bool,
    /// The profile's name.
    pub hardware_profile: String,
    /// The mask as exported.
    pub cuda_visible_devices: Option<String>,
    /// Of the first GPU, as are the next three.
    pub physical_gpu_index: Option<u32>,
    pub physical_gpu_uuid: Option<String>,
    pub physical_gpu_name: Option<String>,
    pub total_memory_mib: Option<u64>,
    /// The command's GPURUN_RUN_ID.
    pub run_id: String,
    /// When the report was made, in UTC.
    pub time: String,
    pub policy: Policy,
    /// In the command's order.
    pub gpus: Vec<Gpu>,
    pub warnings: Vec<String>,
    /// Why the command did not start.
    pub error: Option<Failure>,
    pub device: Option<Device>,
    pub driver_version: Option<String>,
    /// The newest CUDA that the driver supports, not the toolkit that the command loads.
    pub cuda_version: Option<String>,
    pub nvml_version: Option<String>,
    pub rocm_version: Option<String>,
    /// The other GPUs, each with the reason.
    #[serde(default)]
    pub passed_over: Vec<PassedOver>,
    pub masks: Option<MaskRecord>,
    /// The GPURUN_ variables that describe the grant.
    #[serde(default)]
    pub exported: BTreeMap<String, String>,
    /// The variables that can change numerics, as the command got them.
    #[serde(default)]
    pub variables: BTreeMap<String, Text>,
    /// The program and its arguments, with secrets masked.
    #[serde(default)]
    pub command: Vec<Text>,
    pub working_directory: Option<Text>,
    pub output: Option<Output>,
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    #[serde(default)]
    pub host: HostRecord,
    pub user: Option<String>,
    pub uid: Option<u32>,
    /// The command's.
    pub pid: Option<u32>,
    pub job: Option<Job>,
    pub rank: Option<Rank>,
    /// The run id of the report given to `--like`.
    pub like: Option<String>,
    /// Time spent in the queue.
    pub waited_ms: Option<u64>,
    pub claim_folder: Option<Text>,
    /// The CPUs that `bind_cpus` pinned the command to.
    pub bound_cpus: Option<CpuList>,
    /// The CUDA driver was asked, and showed the command's environment exactly these GPUs.
    #[serde(default)]
    pub cuda_checked: bool,
    /// How `confine` kept the command from other GPUs. Null without it.
    pub confined: Option<Confined>,
    pub gpurun_version: Option<String>,
    /// The run id of the launch whose command started this one.
    pub parent_run_id: Option<String>,
    /// Null without `provenance`, and where git could not tell.
    pub code: Option<Code>,
    /// Null without `provenance`.
    pub software: Option<Software>,
    /// `--attach` gave the GPUs to a running process, whose `command` and `pid` these are. Left out otherwise.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub attached: bool,
    /// The launch had `--detach`. Left out otherwise.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub detached: bool,
    /// Left out unless the host has a file that asks for something.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host_file: Option<HostFileRecord>,
    /// `report export --anonymize` has put stand-ins for names and ids. Left out otherwise.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub anonymized: bool,
    /// Left out unless the launch had `watch`. It alone changes once the command has started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<RunRecord>,
    /// A user's script wrote it, so every value outside the six fields is unknown. This is not stored.
    #[serde(skip)]
    pub has_only_six_fields: bool,
}

impl Report {
    pub const VERSION: u32 = 1;

    /// Records the GPUs and their masks, along with the top-level fields that repeat them.
    pub fn set_gpus(&mut self, gpus: Vec<Gpu>, set: Masks) {
        let first = gpus.first();
        self.cuda_visible_devices = set.get(masks::CUDA).cloned().flatten();
        self.physical_gpu_index = first.and_then(|gpu| gpu.physical_index);
        self.physical_gpu_uuid = first.and_then(|gpu| gpu.uuid.clone());
        self.physical_gpu_name = first.and_then(|gpu| gpu.name.clone());
        self.total_memory_mib = first.and_then(|gpu| gpu.total_memory_mib);
        self.masks.get_or_insert_default().set = set;
        self.gpus = gpus;
    }

    pub fn set_driver(&mut self, driver: Option<&Driver>) {
        let driver = driver.cloned().unwrap_or_default();
        self.driver_version = driver.version;
        self.cuda_version = driver.cuda_version;
        self.nvml_version = driver.nvml_version;
        self.rocm_version = driver.rocm_version;
    }

    pub fn python_packages(&self) -> Option<&BTreeMap<String, String>> {
        self.software.as_ref()?.python_packages.as_ref()
    }

    /// As much of the driver as rules ask about.
    pub fn driver(&self) -> Driver {
        Driver {
            version: self.driver_version.clone(),
            cuda_version: self.cuda_version.clone(),
            ..Driver::default()
        }
    }

    /// The command, quoted so that the boundaries of its arguments show.
    pub fn command_line(&self) -> String {
        join(self.command.iter().map(Text::shell_word), " ")
    }

    /// A name that sorts by time, says whose report it is, and is no other report's:
    /// `20270104T180000.000Z-node7-job812-step0-rank3-5f1c0005a2b4.json`.
    pub fn file_name(&self) -> String {
        let mut parts = vec![self.time.replace(['-', ':'], "")];
        let node = self.job.as_ref().and_then(|job| job.node.as_deref());
        parts.extend(node.or(self.host.name.as_deref()).map(safe_word));
        if let Some(job) = &self.job {
            parts.push(format!("job{}", safe_word(&job.id)));
            if let Some(task) = &job.array_task {
                parts.push(format!("task{}", safe_word(task)));
            }
            if let Some(count @ 1..) = job.restart_count {
                parts.push(format!("restart{count}"));
            }
            if let Some(step) = &job.step {
                parts.push(format!("step{}", safe_word(step)));
            }
        }
        if let Some(rank) = &self.rank {
            parts.push(format!("rank{}", rank.global.unwrap_or(rank.local)));
        }
        parts.push(self.run_id.chars().take(12).collect());
        parts.join("-") + ".json"
    }
}

/// Whether `Report::file_name` could have made this name, which it starts with a time.
pub fn is_generated_name(name: &str) -> bool {
    const SHAPE: &str = "00000000T000000.000Z-";
    let shape = name.replace(|c: char| c.is_ascii_digit(), "0");
    shape.len() > SHAPE.len() && shape.starts_with(SHAPE)
}

/// The short form of a host's name or a job's id, in characters that any file system takes. These
/// come from variables, and can hold a path, a domain or anything else.
fn safe_word(value: &str) -> String {
    let last_segment = value.rsplit('/').next().unwrap_or_default();
    let without_domain = last_segment.split('.').next().unwrap_or_default();
    let short = without_domain.chars().take(32);
    short
        .map(|c| if c.is_ascii_alphanumeric() { c } else { '_' })
        .collect()
}

/// The JSON Schema of a report. It requires only the fields that every report of any release has.
pub fn schema() -> serde_json::Value {
    let mut schema = schemars::schema_for!(Report).to_value();
    if let Some(required) = schema["required"].as_array_mut() {
        // The derive requires no `Option`, but every report has the six fields, if only as null.
        for field in SIX_FIELDS {
            if !required.contains(&field.into()) {
                required.push(field.into());
            }
        }
    }
    schema
}

//! The report's fields. They are only ever added to, and the comments here become the schema's descriptions.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Code, HostFileRecord, Run, Software, six_fields};
use crate::environment::{Device, Job, Masks, Rank};
use crate::gpu::masks;
use crate::gpu::{CpuList, Driver, Gpu};
use crate::policy::Policy;
use crate::select::PassedOver;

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
pub struct Host {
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
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    #[serde(default)]
    pub host: Host,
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
    /// Left out unless the host has a file that asks for something.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host_file: Option<HostFileRecord>,
    /// `report export --anonymize` has put stand-ins for names and ids. Left out otherwise.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub anonymized: bool,
    /// Left out unless the launch had `watch`. It alone changes once the command has started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<Run>,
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
}

/// The JSON Schema of a report. It requires only the fields that every report of any release has.
pub fn schema() -> serde_json::Value {
    let mut schema = schemars::schema_for!(Report).to_value();
    if let Some(required) = schema["required"].as_array_mut() {
        // The derive requires no `Option`, but every report has the six fields, if only as null.
        for field in six_fields::NAMES {
            if !required.contains(&field.into()) {
                required.push(field.into());
            }
        }
    }
    schema
}

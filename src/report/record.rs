//! The report's fields. They are only ever added to, and the comments here become the schema's descriptions.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Unicode(text) | Self::Bytes { text, .. }) = self;
        f.write_str(text)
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
    /// gpurun's, and so the command's.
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
        let Driver {
            version,
            cuda_version,
            nvml_version,
            rocm_version,
            ..
        } = driver.cloned().unwrap_or_default();
        (self.driver_version, self.cuda_version) = (version, cuda_version);
        (self.nvml_version, self.rocm_version) = (nvml_version, rocm_version);
    }

    /// As much of the driver as rules ask about.
    pub fn driver(&self) -> Driver {
        Driver {
            version: self.driver_version.clone(),
            cuda_version: self.cuda_version.clone(),
            ..Driver::default()
        }
    }

    /// A name that sorts by time, says whose report it is, and is no other report's.
    pub fn file_name(&self) -> String {
        let tagged = |tag: &str, value: Option<&str>| {
            let word = value?
                .rsplit('/')
                .next()?
                .split('.')
                .next()?
                .chars()
                .take(32);
            Some(
                tag.chars()
                    .chain(word.map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }))
                    .collect::<String>(),
            )
        };
        let job = self.job.as_ref();
        let restarts = job
            .and_then(|job| job.restart_count)
            .filter(|&count| count > 0);
        let parts = [
            Some(self.time.replace(['-', ':'], "")),
            tagged(
                "",
                job.and_then(|job| job.node.as_deref())
                    .or(self.host.name.as_deref()),
            ),
            tagged("job", job.map(|job| job.id.as_str())),
            tagged("task", job.and_then(|job| job.array_task.as_deref())),
            restarts.map(|count| format!("restart{count}")),
            tagged("step", job.and_then(|job| job.step.as_deref())),
            self.rank
                .as_ref()
                .map(|rank| format!("rank{}", rank.global.unwrap_or(rank.local))),
            Some(self.run_id.chars().take(12).collect()),
        ];
        crate::text::join(parts.into_iter().flatten(), "-") + ".json"
    }
}

/// The JSON Schema of a report. It requires only what the first release wrote and every later one will.
pub fn schema() -> serde_json::Value {
    let mut schema = schemars::schema_for!(Report).to_value();
    if let Some(required) = schema["required"].as_array_mut() {
        // Optional to the reader, which takes a missing one for null; present in every report.
        required.extend(
            super::read::SIX_FIELDS[1..]
                .iter()
                .map(|&field| field.into()),
        );
    }
    schema
}

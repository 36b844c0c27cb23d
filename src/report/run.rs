//! What `--watch` adds to a report: how the command ended, and what it used.

use std::fmt;
use std::num::ParseIntError;
use std::str::FromStr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};

use super::Text;
use crate::gpu::Gpu;
use crate::text::join;

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum RunState {
    /// It was running at `last_seen`. How it ended, and whether it has, is unknown.
    #[default]
    Running,
    Exited,
    Signalled,
}

/// How the command's run went. A figure that could not be measured is null.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Run")]
pub struct RunRecord {
    pub state: RunState,
    /// Set if it exited.
    pub exit_code: Option<u8>,
    /// Set if a signal ended it: a name such as SIGKILL.
    pub signal: Option<String>,
    /// The first of SIGTERM, SIGINT and SIGHUP that gpurun saw sent to the job from outside.
    pub interrupted_by: Option<String>,
    /// When this record was made, in UTC.
    pub last_seen: String,
    /// From the command's start to `last_seen`.
    pub seconds: f64,
    /// User and system time of the command and of the descendants that had ended. Set at the end.
    pub cpu_seconds: Option<f64>,
    /// The largest resident memory of any one of those processes. Set at the end.
    pub peak_rss_mib: Option<u64>,
    /// One for each of the report's GPUs, in that order.
    #[serde(default)]
    pub gpus: Vec<GpuUsage>,
    /// The UUIDs of GPUs outside the grant on which the job was seen. Null if it could have gone unseen.
    pub strayed_to: Option<Vec<String>>,
    /// The job's work that outlived the command. Set at the end, and null if it could not be looked for.
    pub left_running: Option<Vec<Survivor>>,
    /// The GPU libraries that the job was seen to load. Null if none was, and one could have gone unseen.
    pub libraries: Option<Vec<Library>>,
    /// What gpurun warned of after the launch.
    #[serde(default)]
    pub warnings: Vec<String>,
}

/// A descendant of the command that outlived it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Survivor {
    pub pid: u32,
    /// The file name of its program.
    pub name: String,
}

/// A GPU library that a process of the job had loaded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Library {
    /// Such as libcudnn.
    pub name: String,
    /// The file, with links followed.
    pub path: Text,
    /// From the file's name, or from the wheel of NVIDIA's that installed it.
    pub version: Option<String>,
    /// The linker's GNU build id, in hex.
    pub build_id: Option<String>,
}

/// What happened on one granted GPU.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GpuUsage {
    pub uuid: Option<String>,
    /// Whether a process of the job was seen on it. Null if one could have gone unseen.
    pub used: Option<bool>,
    /// The most that the job's processes held in any one sample.
    pub peak_memory_mib: Option<u64>,
    /// The card's load, in percent.
    pub mean_utilization: Option<u32>,
    /// The whole card's.
    pub energy_joules: Option<u64>,
    /// Whether others computed on the card too, so that its load and energy are not all the job's.
    pub shared: Option<bool>,
    /// The numbers of the Xid errors that NVIDIA's driver raised on the card, each once.
    pub xids: Option<Vec<u64>>,
    /// Whether the card was lost, or the driver stopped answering. Null if that could have gone unseen.
    pub lost: Option<bool>,
    /// How long the card was slowed for power or heat.
    pub throttled_seconds: Option<f64>,
    pub series: Option<Series>,
}

/// The run in at most 60 steps of equal length.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Series {
    pub step_seconds: u64,
    /// The job's peak memory in each step, separated by spaces, with - where it is unknown.
    #[schemars(with = "String")]
    pub memory_mib: Points,
    /// The card's mean load in each step, in the same form.
    #[schemars(with = "String")]
    pub utilization: Points,
}

/// Stored as one string, because indented JSON would give each number a line.
#[derive(Clone, Debug, Default, PartialEq, SerializeDisplay, DeserializeFromStr)]
pub struct Points(pub Vec<Option<u64>>);

const UNKNOWN_POINT: &str = "-";

impl fmt::Display for Points {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words = self.0.iter().map(|point| match point {
            Some(value) => value.to_string(),
            None => UNKNOWN_POINT.into(),
        });
        f.write_str(&join(words, " "))
    }
}

impl FromStr for Points {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        let points = text.split_whitespace().map(|word| match word {
            UNKNOWN_POINT => Ok(None),
            number => number.parse().map(Some),
        });
        points.collect::<Result<_, _>>().map(Self)
    }
}

impl RunRecord {
    /// A run on these GPUs of which nothing is known yet.
    pub fn starting(gpus: &[Gpu], time: String) -> Self {
        let unknown = gpus.iter().map(|gpu| GpuUsage {
            uuid: gpu.uuid.clone(),
            ..GpuUsage::default()
        });
        Self {
            last_seen: time,
            gpus: unknown.collect(),
            ..Self::default()
        }
    }

    /// "exit 0", "exit 0 on SIGTERM", "killed by SIGTERM" or "still running".
    pub fn ending(&self) -> String {
        match (self.exit_code, &self.signal) {
            (Some(code), _) => match &self.interrupted_by {
                Some(signal) => format!("exit {code} on {signal}"),
                None => format!("exit {code}"),
            },
            (None, Some(signal)) => format!("killed by {signal}"),
            (None, None) => "still running".into(),
        }
    }

    pub fn duration(&self) -> Duration {
        // A report can be written by hand, with any number in it.
        Duration::try_from_secs_f64(self.seconds).unwrap_or_default()
    }
}

impl GpuUsage {
    /// "peaked at 18.2 GiB, 87% load, 0.52 kWh", as far as it is known.
    pub fn phrases(&self) -> Vec<String> {
        let memory = match (self.used, self.peak_memory_mib) {
            (Some(false), _) => Some("not used".into()),
            (_, Some(mib @ ..1024)) => Some(format!("peaked at {mib} MiB")),
            (_, Some(mib)) => Some(format!("peaked at {:.1} GiB", mib as f64 / 1024.0)),
            (Some(true), None) => Some("used".into()),
            (None, None) => None,
        };
        let load = self
            .mean_utilization
            .map(|percent| format!("{percent}% load"));
        // Less would be shown as 0.00 Wh.
        let energy = self
            .energy_joules
            .filter(|&joules| joules >= 36)
            .map(energy);
        let shared = (self.shared == Some(true)).then(|| "shared with others".into());
        [memory, load, energy, shared]
            .into_iter()
            .flatten()
            .collect()
    }
}

fn energy(joules: u64) -> String {
    let watt_hours = joules as f64 / 3600.0;
    if watt_hours < 100.0 {
        format!("{watt_hours:.2} Wh")
    } else {
        format!("{:.2} kWh", watt_hours / 1000.0)
    }
}

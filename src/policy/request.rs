//! How much a launch asks for, and how. Each key is also a flag.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};

use super::{ProgramPattern, Rules};
use crate::gpu::{DeviceId, Size};
use crate::text::Invalid;

/// `None` means not given, so that a flag can tell what it replaces.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Request {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpus: Option<Count>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<Vec<DeviceId>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<Size>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub combined_memory: Option<Size>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allow_busy: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait: Option<Wait>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub per_rank: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bind_cpus: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub visible_as: Option<VisibleAs>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fallback: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workers: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub headroom: Option<Size>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_gpu_headroom: Option<Size>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ignore_processes: Option<Vec<ProgramPattern>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub check_cuda: Option<bool>,
}

/// Within each group, at most one key may be in force.
const EXCLUSIVE: [&[&str]; 3] = [
    &["gpus", "combined_memory", "device", "per_rank"],
    &["memory", "combined_memory", "allow_busy"],
    &["combined_memory", "visible_as=keep"],
];

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum RequestError {
    #[error("--{} and --{} conflict; give one of them", .0.replace('_', "-"), .1.replace('_', "-"))]
    Conflict(&'static str, &'static str),
    #[error("the profile has single_gpu_per_process = true, but {0} can ask for more than one GPU")]
    MoreThanOne(String),
    #[error("--device names GPU {0} twice")]
    RepeatedDevice(String),
    #[error(
        "--fallback would run without the hardware that {wanted} demands\n\
         drop the flag, or put fallback = true in a profile of your own"
    )]
    FallbackWithRules { wanted: String },
    #[error(
        "--per-rank needs a local rank, but {0}\n\
         start gpurun under srun, mpirun or torchrun, as in: srun gpurun --per-rank -- python train.py"
    )]
    NoRank(String),
}

/// Who else may be on a GPU that the launch takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sharing {
    Nobody,
    /// Whatever leaves this much memory.
    Beside(Size),
    /// Processes, but no claims.
    Unclaimed,
    Anybody,
}

impl Request {
    pub fn sharing(&self) -> Sharing {
        match (self.memory, self.combined_memory, self.allow_busy) {
            (Some(size), ..) => Sharing::Beside(size),
            (_, Some(_), _) => Sharing::Unclaimed,
            (.., Some(true)) => Sharing::Anybody,
            _ => Sharing::Nobody,
        }
    }

    pub fn per_rank(&self) -> bool {
        self.per_rank == Some(true)
    }

    pub fn visible_as(&self) -> VisibleAs {
        self.visible_as.unwrap_or(VisibleAs::Auto)
    }

    /// A rank that waited would leave its siblings hanging in their first collective.
    pub fn wait(&self) -> Wait {
        self.wait.filter(|_| !self.per_rank()).unwrap_or(Wait::No)
    }

    /// Whether gpurun, rather than the request, decides which GPUs go together.
    pub fn picks_several(&self) -> bool {
        self.combined_memory.is_some() || matches!(self.gpus, Some(Count::Between(_, 2..)))
    }

    fn in_force(&self, key: &str) -> bool {
        match key {
            "gpus" => self.gpus.is_some(),
            "device" => self.device.is_some(),
            "memory" => self.memory.is_some(),
            "combined_memory" => self.combined_memory.is_some(),
            "allow_busy" => self.allow_busy == Some(true),
            "per_rank" => self.per_rank(),
            _ => self.visible_as() == VisibleAs::Keep,
        }
    }

    pub(super) fn conflict(&self) -> Option<(&'static str, &'static str)> {
        EXCLUSIVE.iter().find_map(|group| {
            let mut given = group.iter().copied().filter(|key| self.in_force(key));
            given.next().zip(given.next())
        })
    }

    pub(super) fn overridden_by(self, flags: Self) -> Result<Self, RequestError> {
        if let Some((first, second)) = flags.conflict() {
            return Err(RequestError::Conflict(first, second));
        }
        let stays = |key: &str| {
            let rivals = EXCLUSIVE
                .iter()
                .filter(|group| group.contains(&key))
                .flat_map(|group| group.iter());
            !self.in_force(key) || !rivals.into_iter().any(|rival| flags.in_force(rival))
        };
        Ok(Self {
            gpus: flags.gpus.or(self.gpus.filter(|_| stays("gpus"))),
            device: flags.device.clone(),
            memory: flags.memory.or(self.memory.filter(|_| stays("memory"))),
            combined_memory: flags
                .combined_memory
                .or(self.combined_memory.filter(|_| stays("combined_memory"))),
            allow_busy: flags
                .allow_busy
                .or(self.allow_busy.filter(|_| stays("allow_busy"))),
            per_rank: flags
                .per_rank
                .or(self.per_rank.filter(|_| stays("per_rank"))),
            visible_as: flags
                .visible_as
                .or(self.visible_as.filter(|_| stays("visible_as=keep"))),
            wait: flags.wait.or(self.wait),
            bind_cpus: flags.bind_cpus.or(self.bind_cpus),
            fallback: flags.fallback.or(self.fallback),
            workers: flags.workers.or(self.workers),
            headroom: flags.headroom.or(self.headroom),
            first_gpu_headroom: flags.first_gpu_headroom.or(self.first_gpu_headroom),
            ignore_processes: [
                self.ignore_processes.clone(),
                flags.ignore_processes.clone(),
            ]
            .into_iter()
            .flatten()
            .reduce(|a, b| [a, b].concat()),
            check_cuda: flags.check_cuda.or(self.check_cuda),
        })
    }

    pub(super) fn check_against(&self, rules: &Rules) -> Result<(), RequestError> {
        let several = match self {
            Self {
                gpus: Some(count), ..
            } if *count != Count::ONE => format!("gpus = {count}"),
            Self {
                combined_memory: Some(size),
                ..
            } => format!("combined_memory = {size}"),
            Self {
                device: Some(ids), ..
            } if ids.len() > 1 => format!("--device with {} ids", ids.len()),
            _ => return Ok(()),
        };
        if rules.single_gpu_per_process {
            Err(RequestError::MoreThanOne(several))
        } else {
            Ok(())
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, SerializeDisplay, DeserializeFromStr, JsonSchema)]
#[schemars(with = "String", inline)]
pub enum Count {
    Between(usize, usize),
    All,
}

impl Count {
    pub const ONE: Self = Self::Between(1, 1);

    pub fn allows(self, count: usize) -> bool {
        match self {
            Self::Between(min, max) => (min..=max).contains(&count),
            Self::All => count > 0,
        }
    }
}

impl FromStr for Count {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (min, max) = text.split_once(['-', '–']).unwrap_or((text, text));
        match (min.trim().parse(), max.trim().parse()) {
            _ if text.trim().eq_ignore_ascii_case("all") => Ok(Self::All),
            (Ok(min), Ok(max)) if 1 <= min && min <= max => Ok(Self::Between(min, max)),
            _ => Err(Invalid(format!(
                "{text:?} is not a number of GPUs: write N (1 or more), MIN-MAX or all; --device takes GPU ids"
            ))),
        }
    }
}

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Between(min, max) if min == max => min.fmt(f),
            Self::Between(min, max) => write!(f, "{min}-{max}"),
            Self::All => f.write_str("all"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, SerializeDisplay, DeserializeFromStr, JsonSchema)]
#[schemars(with = "String", inline)]
pub enum Wait {
    No,
    For(Duration),
    Forever,
}

impl FromStr for Wait {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text.trim().to_ascii_lowercase().as_str() {
            "true" => Ok(Self::Forever),
            "false" => Ok(Self::No),
            _ => parse_duration(text).map(|limit| {
                if limit.is_zero() {
                    Self::No
                } else {
                    Self::For(limit)
                }
            }),
        }
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::No => f.write_str("false"),
            Self::For(limit) => humantime::format_duration(*limit).fmt(f),
            Self::Forever => f.write_str("true"),
        }
    }
}

/// "90s", "30m", "1h30m". A bare number is seconds, as for `sleep` and `timeout`.
pub fn parse_duration(text: &str) -> Result<Duration, Invalid> {
    // Far longer, and adding it to the clock could overflow.
    const LONGEST: Duration = Duration::from_secs(10 * 366 * 86400);
    // Lower case also keeps "30M" from meaning months.
    let lower = text.trim().to_ascii_lowercase();
    let parsed = match lower.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(&lower).ok(),
    };
    parsed
        .filter(|&duration| duration <= LONGEST)
        .ok_or_else(|| {
            Invalid(format!(
                "{text:?} is not a length of time such as 90s, 30m or 1h30m"
            ))
        })
}

pub fn parse_workers(text: &str) -> Result<usize, Invalid> {
    // Linux limits one variable to 128 KiB, and GPURUN_DEVICES has an entry for each worker.
    const MOST: usize = 10_000;
    let workers = text
        .trim()
        .parse()
        .ok()
        .filter(|workers| (1..=MOST).contains(workers));
    workers.ok_or_else(|| {
        Invalid(format!(
            "{text:?} is not a number of workers from 1 to {MOST}"
        ))
    })
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum VisibleAs {
    Auto,
    Index,
    Uuid,
    Keep,
}

impl FromStr for VisibleAs {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text.trim().to_ascii_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "index" => Ok(Self::Index),
            "uuid" => Ok(Self::Uuid),
            "keep" => Ok(Self::Keep),
            _ => Err(Invalid(format!(
                "{text:?} is not one of auto, index, uuid and keep"
            ))),
        }
    }
}

//! What is kept of each report of a study. It is small, so that any likely number fit in memory.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::UNIX_EPOCH;

use serde::Serialize;
use serde_json::Value;

use super::ranks::Membership;
use crate::audit::field::values_at;
use crate::audit::time;
use crate::gpu::Gpu;
use crate::report::{GpuUsage, Outcome, Report, RunState};
use crate::text::json;

pub struct Entry {
    /// Its place in the study, which counts from 0 in the order of adding.
    pub place: usize,
    pub path: String,
    /// A six-field report has none, and no time either.
    pub run_id: Option<String>,
    pub time: Option<String>,
    pub parent_run_id: Option<String>,
    pub outcome: Outcome,
    /// What gpurun exited with, if the command did not start.
    pub error_code: Option<u8>,
    pub simulated: bool,
    /// Set if the run was watched.
    pub progress: Option<Progress>,
    pub cards: Vec<Card>,
    pub driver_version: Option<String>,
    pub cuda_version: Option<String>,
    pub profile: String,
    pub host: Option<String>,
    pub user: Option<String>,
    pub commit: Option<String>,
    pub dirty: Option<bool>,
    pub command: String,
    /// In the order of their keys.
    pub labels: Vec<(String, String)>,
    pub rank: Option<Membership>,
    /// The values at each of the paths that the study was asked to keep.
    pub kept: Vec<Vec<Value>>,
    /// Of all but `run`, so that it is the same for the copies of one report.
    pub(super) fingerprint: u64,
}

/// How far a watched command had got.
pub struct Progress {
    pub state: RunState,
    pub exit_code: Option<u8>,
    pub signal: Option<String>,
    pub seconds: f64,
}

/// One GPU of a launch.
pub struct Card {
    /// The same in every report that names this GPU.
    pub identity: u64,
    pub name: Option<String>,
    pub total_memory_mib: Option<u64>,
    pub used: Option<bool>,
    pub peak_memory_mib: Option<u64>,
    pub energy_joules: Option<u64>,
}

impl Entry {
    pub(super) fn new(
        place: usize,
        path: &str,
        mut report: Report,
        kept_paths: &[Vec<String>],
    ) -> Self {
        let kept = keep(&report, kept_paths);
        let run = report.run.take();
        let usages = run.as_ref().map_or(&[][..], |run| &run.gpus);
        let cards = (report.gpus.iter().enumerate())
            .map(|(index, gpu)| Card::new(gpu, usages.get(index), &report))
            .collect();
        Self {
            place,
            path: path.into(),
            kept,
            cards,
            fingerprint: fingerprint(&report),
            rank: Membership::of(&report),
            command: report.command_line(),
            progress: run.map(|run| Progress {
                seconds: run.duration().as_secs_f64(),
                state: run.state,
                exit_code: run.exit_code,
                signal: run.signal,
            }),
            run_id: Some(report.run_id).filter(|id| !id.is_empty()),
            time: time::in_utc(report.time),
            parent_run_id: report.parent_run_id,
            outcome: report.outcome,
            error_code: report.error.map(|error| error.exit_code),
            simulated: report.simulated,
            driver_version: report.driver_version,
            cuda_version: report.cuda_version,
            profile: report.hardware_profile,
            host: report.host.name,
            user: report.user,
            dirty: report.code.as_ref().and_then(|code| code.dirty),
            commit: report.code.and_then(|code| code.commit),
            labels: report.labels.into_iter().collect(),
        }
    }

    pub fn has_started(&self) -> bool {
        self.outcome == Outcome::Launched
    }

    /// When it was launched, in seconds since 1970.
    pub fn start(&self) -> Option<f64> {
        let time = time::parse(self.time.as_ref()?)?;
        Some(time.duration_since(UNIX_EPOCH).ok()?.as_secs_f64())
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        let at = self.labels.binary_search_by_key(&key, |(name, _)| name);
        Some(&self.labels[at.ok()?].1)
    }

    /// Whether it was written after `other`, which is a copy of the same report.
    pub(super) fn is_later_than(&self, other: &Self) -> bool {
        self.stage() > other.stage()
    }

    fn stage(&self) -> Option<(bool, f64)> {
        let progress = self.progress.as_ref()?;
        Some((progress.state != RunState::Running, progress.seconds))
    }
}

impl Card {
    fn new(gpu: &Gpu, usage: Option<&GpuUsage>, report: &Report) -> Self {
        let identity = match &gpu.uuid {
            // The partitions of an AMD card share its UUID.
            Some(uuid) => hash_of((uuid, gpu.partition)),
            None => hash_of((&report.host.name, gpu.physical_index, gpu.label())),
        };
        Self {
            identity,
            name: gpu.name.clone(),
            total_memory_mib: gpu.total_memory_mib,
            used: usage.and_then(|usage| usage.used),
            peak_memory_mib: usage.and_then(|usage| usage.peak_memory_mib),
            energy_joules: usage.and_then(|usage| usage.energy_joules),
        }
    }
}

fn keep(report: &Report, paths: &[Vec<String>]) -> Vec<Vec<Value>> {
    if paths.is_empty() {
        return Vec::new();
    }
    let tree = json::tree(report);
    paths.iter().map(|keys| values_at(&tree, keys)).collect()
}

/// A number that stands for a value within one run of gpurun.
pub fn fingerprint(value: &impl Serialize) -> u64 {
    hash_of(serde_json::to_vec(value).unwrap_or_default())
}

fn hash_of(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

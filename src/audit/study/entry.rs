//! What is kept of each report of a study. It is small, so that any likely number fit in memory.

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use super::{Ending, Interner, fingerprint};
use crate::environment::Rank;
use crate::gpu::{Gpu, Vendor};
use crate::report::{GpuUsage, Outcome, Report, RunState};
use crate::text::{json, parse_time};

pub struct Entry {
    /// Its place in the study, which counts from 0 in the order of adding.
    pub place: usize,
    pub path: PathBuf,
    /// A six-field report has none, and no time either.
    pub run_id: Option<String>,
    pub time: Option<Timestamp>,
    pub parent_run_id: Option<String>,
    pub outcome: Outcome,
    /// What gpurun exited with, if the command did not start.
    pub error_code: Option<u8>,
    pub simulated: bool,
    pub anonymized: bool,
    pub waited_ms: Option<u64>,
    /// Of this launch by itself. A job has `Run::ending`.
    pub ending: Ending,
    /// Set if the run was watched.
    pub progress: Option<Watched>,
    pub cards: Vec<GrantedGpu>,
    pub driver_version: Option<String>,
    pub cuda_version: Option<String>,
    pub profile: String,
    pub host: Option<String>,
    pub user: Option<String>,
    pub commit: Option<String>,
    pub dirty: Option<bool>,
    pub command: String,
    /// The file that got its errors, or else its output.
    pub log: Option<String>,
    /// The same in all attempts at one piece of work. `None` where the report does not tell what that was.
    pub task: Option<u64>,
    /// In the order of their keys.
    pub labels: Vec<(String, String)>,
    pub rank: Option<Membership>,
    /// The values at each of the paths that the study was asked to keep.
    pub kept: Vec<Rc<Vec<Value>>>,
    /// Of all but `run`, so that it is the same for the copies of one report.
    pub(super) fingerprint: u64,
    /// Of facts of the launch that anonymizing leaves as they are.
    public_fingerprint: u64,
}

/// How far a watched command had got.
pub struct Watched {
    pub state: RunState,
    pub exit_code: Option<u8>,
    /// Whether work outlived the command, and so went on unmeasured.
    pub left_work: bool,
    pub seconds: f64,
    pub last_seen: Option<Timestamp>,
}

/// One GPU of a launch.
pub struct GrantedGpu {
    /// The same in every report that names this GPU.
    pub identity: u64,
    /// The same for all MIG instances or partitions of one card, which has one energy meter.
    pub card: u64,
    pub name: Option<String>,
    pub total_memory_mib: Option<u64>,
    pub used: Option<bool>,
    pub peak_memory_mib: Option<u64>,
    pub mean_load: Option<u32>,
    pub energy_joules: Option<u64>,
}

impl Entry {
    pub(super) fn new(
        place: usize,
        path: &Path,
        mut report: Report,
        kept: Vec<Rc<Vec<Value>>>,
    ) -> Self {
        let ending = Ending::of_launch(&report);
        let run = report.run.take();
        let usages = run.as_ref().map_or(&[][..], |run| &run.gpus);
        let cards = (report.gpus.iter().enumerate())
            .map(|(index, gpu)| GrantedGpu::new(gpu, usages.get(index), &report))
            .collect();
        Self {
            place,
            path: path.into(),
            kept,
            ending,
            cards,
            fingerprint: fingerprint(&report),
            public_fingerprint: public_fingerprint(&report),
            task: task(&report),
            rank: Membership::of(&report),
            command: report.command_line(),
            progress: run.map(|run| Watched {
                // `as_secs_f64` would make 1.7389999999999999 of 1.739.
                seconds: run.duration().as_nanos() as f64 / 1e9,
                state: run.state,
                exit_code: run.exit_code,
                left_work: run.left_running.is_some_and(|left| !left.is_empty()),
                last_seen: parse_time(&run.last_seen),
            }),
            run_id: Some(report.run_id).filter(|id| !id.is_empty()),
            time: parse_time(&report.time).filter(|&time| time >= Timestamp::UNIX_EPOCH),
            parent_run_id: report.parent_run_id,
            outcome: report.outcome,
            error_code: report.error.map(|error| error.exit_code),
            simulated: report.simulated,
            anonymized: report.anonymized,
            waited_ms: report.waited_ms,
            log: (report.output.and_then(|it| it.stderr.or(it.stdout))).map(|it| it.to_string()),
            driver_version: report.driver_version,
            cuda_version: report.cuda_version,
            profile: report.hardware_profile,
            host: report.host.name,
            user: report.user.or(report.uid.map(|uid| format!("uid {uid}"))),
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
        Some(self.time?.as_duration().as_secs_f64())
    }

    /// When its user started it, which is before any wait in the queue.
    pub fn submitted(&self) -> Option<Timestamp> {
        let waited = Duration::from_millis(self.waited_ms.unwrap_or(0));
        self.time?.checked_sub(waited).ok()
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        let at = self.labels.binary_search_by_key(&key, |(name, _)| name);
        Some(&self.labels[at.ok()?].1)
    }

    /// Whether it was written after `other`, which is a copy of the same report.
    pub(super) fn is_later_than(&self, other: &Self) -> bool {
        self.stage() > other.stage()
    }

    /// Whether `other`, which has the same run id, is this report under other names: the two are an
    /// original and its anonymized export, or two such exports, which share no stand-in.
    pub(super) fn is_renamed_copy_of(&self, other: &Self) -> bool {
        let has_other_names = match (self.anonymized, other.anonymized) {
            (true, true) => self.host != other.host,
            (one, another) => one != another,
        };
        has_other_names && self.public_fingerprint == other.public_fingerprint
    }

    fn stage(&self) -> Option<(bool, f64)> {
        let progress = self.progress.as_ref()?;
        Some((progress.state != RunState::Running, progress.seconds))
    }
}

fn public_fingerprint(report: &Report) -> u64 {
    let gpus = (report.gpus.iter()).map(|it| (&it.name, it.physical_index, it.total_memory_mib));
    fingerprint(&(
        (&report.time, report.pid, report.outcome, report.simulated),
        (&report.driver_version, &report.cuda_version),
        gpus.collect::<Vec<_>>(),
    ))
}

/// The host is no part of it, since any host that mounts the folder can do the work again. The
/// command of an attached process, often a bare shell, does not say what work was done there.
fn task(report: &Report) -> Option<u64> {
    let folder = report.working_directory.as_ref()?;
    let words = match &report.rank {
        _ if report.attached || report.command.is_empty() => return None,
        Some(rank) if rank.number_among_several().is_some() => {
            fingerprint(&shared_words(report, rank))
        }
        _ => fingerprint(&(&report.command, &report.labels)),
    };
    Some(fingerprint(&(
        folder,
        words,
        report.user.as_ref().ok_or(report.uid),
        report.simulated,
    )))
}

impl GrantedGpu {
    fn new(gpu: &Gpu, usage: Option<&GpuUsage>, report: &Report) -> Self {
        let card = card_identity(gpu, report);
        let instance = gpu.mig_instance.as_ref();
        let instance = instance.map(|instance| gpu.uuid.as_ref().ok_or(instance.index));
        Self {
            identity: fingerprint(&(card, instance, gpu.partition)),
            card,
            name: gpu.name.clone(),
            total_memory_mib: gpu.total_memory_mib,
            used: usage.and_then(|usage| usage.used),
            peak_memory_mib: usage.and_then(|usage| usage.peak_memory_mib),
            mean_load: usage.and_then(|usage| usage.mean_utilization),
            energy_joules: usage.and_then(|usage| usage.energy_joules),
        }
    }
}

fn card_identity(gpu: &Gpu, report: &Report) -> u64 {
    let uuid = match gpu.mig_instance {
        Some(_) => gpu.parent_uuid(),
        None => gpu.uuid.as_deref(),
    };
    let host = &report.host.name;
    match (uuid, gpu.pci_address) {
        (Some(uuid), _) if gpu.vendor == Vendor::Nvidia => fingerprint(&uuid),
        // Only NVIDIA's UUIDs are trusted to be unique.
        (Some(uuid), address) => fingerprint(&(uuid, address)),
        (None, Some(address)) => fingerprint(&(host, address)),
        (None, None) => fingerprint(&(host, gpu.physical_index, gpu.driver_index)),
    }
}

/// A launch's place in a job of several ranks.
#[derive(Clone, Copy, PartialEq)]
pub struct Membership {
    pub number: u32,
    pub size: Option<u32>,
    /// Stands for the launcher and the scheduler's job.
    pub launcher: u64,
    /// Stands for what was launched.
    pub work: u64,
    /// Stands for the command and the labels, which the tasks of a step need not share.
    pub words: u64,
    /// Stands for the host.
    pub host: u64,
    pub restart_count: Option<u32>,
}

impl Membership {
    fn of(report: &Report) -> Option<Self> {
        let rank = report.rank.as_ref()?;
        let number = rank.number_among_several()?;
        let job = report.job.as_ref();
        // The tasks of a Slurm step or a Flux job are one job, whatever each of them runs. Under mpirun the step
        // tells nothing, since the ranks on its own node are in none.
        let is_task_of_step = job.is_some() && rank.is_schedulers_task();
        let step = job.filter(|_| is_task_of_step).map(|job| &job.step);
        let allocation = job.map(|job| (job.key(), job.restart_count));
        let is_nested = report.parent_run_id.is_some();
        let words = fingerprint(&shared_words(report, rank));
        let work = (!is_task_of_step).then_some(words);
        let launcher = (&rank.variable, &rank.launcher_id);
        (report.outcome != Outcome::DryRun).then(|| Self {
            number,
            size: rank.size,
            launcher: fingerprint(&(allocation, step, launcher, &report.user)),
            work: fingerprint(&(work, is_nested)),
            words,
            host: fingerprint(&report.host.name),
            restart_count: rank.restart_count,
        })
    }

    /// Whether a nested launch merely inherited the variables of `parent`'s rank.
    pub(super) fn is_inherited_from(&self, parent: &Self) -> bool {
        self.launcher == parent.launcher && self.number == parent.number && self.size == parent.size
    }
}

/// The command and the labels, without those such as `--local-rank=2` that state the rank.
fn shared_words(report: &Report, rank: &Rank) -> Vec<String> {
    let own_numbers = [Some(rank.local), rank.global].into_iter().flatten();
    let endings: Vec<String> = own_numbers.map(|number| format!("rank={number}")).collect();
    let arguments = report.command.iter().map(ToString::to_string);
    let labels = (report.labels.iter()).map(|(key, value)| format!("{key}={value}"));
    let words = arguments.chain(labels);
    words
        .filter(|word| !endings.iter().any(|ending| word.ends_with(ending)))
        .collect()
}

/// The report's values at each of `paths`.
pub(super) fn keep(
    report: &Report,
    paths: &[Vec<String>],
    pool: &mut Interner<Vec<Value>>,
) -> Vec<Rc<Vec<Value>>> {
    if paths.is_empty() {
        return Vec::new();
    }
    let mut tree = json::tree(report);
    if report.has_only_six_fields {
        // Its empty tables and lists are unknown, and must not equal those of another report.
        for field in [
            "variables",
            "command",
            "labels",
            "host",
            "warnings",
            "passed_over",
            "exported",
            "policy",
        ] {
            tree[field] = Value::Null;
        }
        tree["policy"]["profile"] = report.policy.profile.clone().into();
    }
    let found = paths.iter().map(|keys| values_at(&tree, keys));
    found
        .map(|values| pool.share(fingerprint(&values), values))
        .collect()
}

/// The values at `keys` below `tree`. A list on the way gives one for each item, unless the key is
/// an item's number. There is always at least one, which is null if the path leads nowhere.
fn values_at(tree: &Value, keys: &[String]) -> Vec<Value> {
    let Some((key, rest)) = keys.split_first() else {
        return vec![tree.clone()];
    };
    match (tree, key.parse::<usize>()) {
        (Value::Array(_), Ok(index)) => values_at(&tree[index], rest),
        (Value::Array(items), Err(_)) if !items.is_empty() => items
            .iter()
            .flat_map(|item| values_at(item, keys))
            .collect(),
        _ => values_at(&tree[key], rest),
    }
}

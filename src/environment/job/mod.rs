//! Scheduler jobs: which one a process is in, and what it was granted.

mod list;
mod load;
mod placement;
mod schedulers;

pub use list::{GpuList, UnusableList};
pub use load::load_placement;
pub use placement::{Allocation, Clue, Placement};

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::gpu::Gpu;
use crate::os::Environment;
use crate::text::printable;
use schedulers::Scheduler;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Job {
    /// "slurm", "pbs", "lsf", "htcondor", "gridengine" or "flux".
    pub scheduler: String,
    pub id: String,
    pub step: Option<String>,
    pub array_id: Option<String>,
    pub array_task: Option<String>,
    pub restart_count: Option<u32>,
    pub node: Option<String>,
    /// How many GPUs the scheduler says that the job has on this node.
    pub granted_gpus: Option<u32>,
    pub cluster: Option<String>,
    /// The account, project or group that is charged.
    pub account: Option<String>,
    /// The partition or queue.
    pub partition: Option<String>,
    /// How many of Slurm's shards the job has. Other jobs may have the rest of its GPUs.
    pub shards: Option<u32>,
    /// The job's share of its GPU under MPS.
    pub mps_percent: Option<u32>,
}

/// How much of each of its GPUs is a job's own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Portion {
    Whole,
    Percent(u32),
    /// Slurm tells a job how many shards it has, and not how many make a GPU.
    Unknown,
}

impl Portion {
    /// The most that the job should allocate on a GPU, with `kept_back` MiB of the card left over.
    pub(super) fn memory_mib(self, gpu: &Gpu, kept_back: u64) -> Option<u64> {
        let free = gpu.free_memory_mib?.saturating_sub(kept_back);
        match self {
            Self::Whole => Some(free),
            Self::Percent(percent) => {
                let for_all = gpu.capacity_mib()?.saturating_sub(kept_back);
                Some(free.min(for_all.saturating_mul(percent.into()) / 100))
            }
            Self::Unknown => None,
        }
    }
}

impl Job {
    fn read(row: &Scheduler, env: &Environment) -> Self {
        let id = env.first_of(row.id).or_else(|| env.first_of(row.known_by));
        let task = env.first_of(row.array_task);
        // A scheduler that counts restarts in a variable says nothing on the first run.
        let counts_restarts = !row.restart_count.is_empty() && row.file.is_none();
        Self {
            scheduler: row.name.into(),
            id: id.unwrap_or_default(),
            step: env.first_of(row.step),
            array_id: env.first_of(row.array_id),
            array_task: task.filter(|task| Some(task.as_str()) != row.no_task),
            restart_count: (env.number(row.restart_count)).or(counts_restarts.then_some(0)),
            node: env.first_of(row.node),
            granted_gpus: env.number(row.granted_gpus),
            cluster: env.first_of(row.cluster),
            account: env.first_of(row.account),
            partition: env.first_of(row.partition),
            shards: env.number(row.shards).filter(|&shards| shards > 0),
            mps_percent: env.number(row.mps_percent),
        }
    }

    fn row(&self) -> &'static Scheduler {
        Scheduler::named(&self.scheduler)
    }

    pub(super) fn is_no_gpu_mask(&self, mask: &str) -> bool {
        self.row().no_gpu == Some(mask)
    }

    /// Without a count the scheduler wrote no mask, and people number cards.
    pub(super) fn numbers_instances(&self) -> bool {
        self.row().numbers_instances && self.granted_gpus.is_some()
    }

    pub fn how_to_ask(&self) -> &'static str {
        self.row().how_to_ask
    }

    /// The folder from whose top the scheduler brings files back, leaving subfolders behind.
    pub fn scratch_folder(&self, env: &Environment) -> Option<PathBuf> {
        env.first_of(self.row().scratch_folder).map(PathBuf::from)
    }

    pub fn portion(&self) -> Portion {
        match (self.shards, self.mps_percent) {
            (Some(_), _) | (_, Some(0)) => Portion::Unknown,
            (_, Some(percent @ ..100)) => Portion::Percent(percent),
            _ => Portion::Whole,
        }
    }

    /// The same for the launches of one allocation. LSF's array tasks share an id, so the task is part of it.
    pub fn key(&self) -> String {
        format!(
            "{} {} {}",
            self.scheduler,
            self.id,
            self.array_task.as_deref().unwrap_or_default()
        )
    }

    pub fn title(&self) -> String {
        printable(&format!("{} job {}", self.scheduler, self.id))
    }
}

/// Whether the variables of a Slurm step were only inherited, by a batch script that was submitted
/// from inside one. srun sets `SLURM_UMASK` for each step, and Slurm takes it from each batch script.
pub(super) fn has_inherited_step(env: &Environment) -> bool {
    env.get("ENVIRONMENT").as_deref() == Some("BATCH")
        && env.setting("SLURM_SRUN_COMM_PORT").is_some()
        && env.setting("SLURM_UMASK").is_none()
}

//! Scheduler jobs. A scheduler is a row of `SCHEDULERS`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Environment;
use crate::text::printable;

/// Each field lists the variables that may hold the value, the most telling first.
struct Scheduler {
    name: &'static str,
    id: &'static [&'static str],
    step: &'static [&'static str],
    array_id: &'static [&'static str],
    array_task: &'static [&'static str],
    restart_count: &'static [&'static str],
    node: &'static [&'static str],
    granted_gpus: &'static [&'static str],
    /// A mask that this scheduler writes to mean no GPU.
    no_gpu_mask: Option<&'static str>,
    how_to_ask: &'static str,
}

const BLANK: Scheduler = Scheduler {
    name: "",
    id: &[],
    step: &[],
    array_id: &[],
    array_task: &[],
    restart_count: &[],
    node: &[],
    granted_gpus: &[],
    no_gpu_mask: None,
    how_to_ask: "",
};

/// Slurm comes first because it can set PBS's variables too, for scripts written for PBS.
const SCHEDULERS: [Scheduler; 4] = [
    Scheduler {
        name: "slurm",
        id: &["SLURM_JOB_ID", "SLURM_JOBID"],
        step: &["SLURM_STEP_ID", "SLURM_STEPID"],
        array_id: &["SLURM_ARRAY_JOB_ID"],
        array_task: &["SLURM_ARRAY_TASK_ID"],
        restart_count: &["SLURM_RESTART_COUNT"],
        node: &["SLURMD_NODENAME"],
        granted_gpus: &["SLURM_GPUS_ON_NODE"],
        how_to_ask: "add --gres=gpu:1 (or --gpus) to sbatch or srun; after salloc, start gpurun with srun",
        ..BLANK
    },
    Scheduler {
        name: "pbs",
        id: &["PBS_JOBID"],
        array_id: &["PBS_ARRAY_ID"],
        array_task: &["PBS_ARRAY_INDEX", "PBS_ARRAYID"],
        how_to_ask: "add -l select=1:ngpus=1 to qsub; the site's cgroup hook must set CUDA_VISIBLE_DEVICES",
        ..BLANK
    },
    Scheduler {
        name: "lsf",
        id: &["LSB_JOBID"],
        array_task: &["LSB_JOBINDEX"],
        how_to_ask: "add -gpu num=1 to bsub",
        ..BLANK
    },
    Scheduler {
        name: "htcondor",
        // HTCondor exports no job id, but each running job has a scratch folder of its own.
        id: &["_CONDOR_SCRATCH_DIR", "_CONDOR_JOB_AD", "_CONDOR_SLOT"],
        no_gpu_mask: Some("10000"),
        how_to_ask: "add request_gpus = 1 to the submit file",
        ..BLANK
    },
];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Job {
    /// "slurm", "pbs", "lsf" or "htcondor".
    pub scheduler: String,
    pub id: String,
    pub step: Option<String>,
    pub array_id: Option<String>,
    pub array_task: Option<String>,
    pub restart_count: Option<u32>,
    pub node: Option<String>,
    /// How many GPUs the scheduler says that the job has on this node.
    pub granted_gpus: Option<u32>,
}

impl Job {
    pub fn detect(env: &Environment) -> Option<Self> {
        let (row, id) = SCHEDULERS
            .iter()
            .find_map(|row| Some((row, env.first_of(row.id)?)))?;
        Some(Self {
            scheduler: row.name.into(),
            id,
            step: env.first_of(row.step),
            array_id: env.first_of(row.array_id),
            array_task: env.first_of(row.array_task),
            // A scheduler that counts restarts says nothing on the first run.
            restart_count: env
                .number(row.restart_count)
                .or((!row.restart_count.is_empty()).then_some(0)),
            node: env.first_of(row.node),
            granted_gpus: env.number(row.granted_gpus),
        })
    }

    fn row(&self) -> &'static Scheduler {
        SCHEDULERS
            .iter()
            .find(|row| row.name == self.scheduler)
            .unwrap_or(&BLANK)
    }

    pub(super) fn is_no_gpu_mask(&self, mask: &str) -> bool {
        self.row().no_gpu_mask == Some(mask)
    }

    pub fn how_to_ask(&self) -> &'static str {
        self.row().how_to_ask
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

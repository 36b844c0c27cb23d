//! The schedulers. Each is a row of `SCHEDULERS`.

use super::files;
use crate::environment::Environment;

/// Variables that may hold a value, the most telling first.
type Names = &'static [&'static str];

pub(super) struct Scheduler {
    pub name: &'static str,
    /// One of these is set in each of its jobs, and nowhere else.
    pub known_by: Names,
    pub file: Option<JobFile>,

    // The fields of a `Job`.
    pub id: Names,
    pub step: Names,
    pub array_id: Names,
    pub array_task: Names,
    pub restart_count: Names,
    pub node: Names,
    pub granted_gpus: Names,
    pub cluster: Names,
    pub account: Names,
    pub partition: Names,
    pub shards: Names,
    pub mps_percent: Names,

    /// These list the job's GPUs, whether or not there is a mask.
    pub gpu_list: Names,
    /// These repeat the mask that the scheduler wrote, and so show whether it has been replaced.
    pub mask_copy: Names,
    /// What it writes for an array task outside an array.
    pub no_task: Option<&'static str>,
    /// What it writes for a mask or list with no GPU.
    pub no_gpu: Option<&'static str>,
    /// Each MIG instance has a number of its own in its masks.
    pub numbers_instances: bool,
    /// Unless a site adds more, it only counts GPUs out, and jobs must agree on who takes which.
    pub may_only_count: bool,
    /// A folder that is deleted with the job, once the files at its top have been brought back.
    pub scratch_folder: Names,
    pub how_to_ask: &'static str,
}

/// A file in which a scheduler says what others say in variables.
pub(super) struct JobFile {
    /// The variable that has its path.
    pub path: &'static str,
    /// From its text and the host's name to values, which a row can name as if they were variables.
    pub parse: fn(&str, &str) -> Environment,
}

const BLANK: Scheduler = Scheduler {
    name: "",
    known_by: &[],
    file: None,
    id: &[],
    step: &[],
    array_id: &[],
    array_task: &[],
    restart_count: &[],
    node: &[],
    granted_gpus: &[],
    cluster: &[],
    account: &[],
    partition: &[],
    shards: &[],
    mps_percent: &[],
    gpu_list: &[],
    mask_copy: &[],
    no_task: None,
    no_gpu: None,
    numbers_instances: false,
    may_only_count: false,
    scratch_folder: &[],
    how_to_ask: "",
};

/// The first that matches wins. HTCondor's pilots and Flux run inside other schedulers' jobs, and
/// Slurm can set PBS's variables too, for scripts written for PBS.
static SCHEDULERS: [Scheduler; 6] = [HTCONDOR, FLUX, SLURM, PBS, LSF, GRID_ENGINE];

pub(super) const HTCONDOR: Scheduler = Scheduler {
    name: "htcondor",
    known_by: &["_CONDOR_SCRATCH_DIR", "_CONDOR_JOB_AD", "_CONDOR_SLOT"],
    file: Some(JobFile {
        path: "_CONDOR_JOB_AD",
        parse: files::job_ad,
    }),
    id: &[files::AD_JOB],
    array_id: &[files::AD_ARRAY],
    array_task: &[files::AD_TASK],
    restart_count: &[files::AD_EARLIER_STARTS],
    account: &[files::AD_ACCOUNT],
    gpu_list: &["_CONDOR_AssignedGPUs"],
    no_gpu: Some("10000"),
    scratch_folder: &["_CONDOR_SCRATCH_DIR"],
    how_to_ask: "add request_gpus = 1 to the submit file",
    ..BLANK
};

const FLUX: Scheduler = Scheduler {
    name: "flux",
    // A batch script is not a job of the instance that it starts, and has only the second.
    known_by: &["FLUX_JOB_ID", "FLUX_ENCLOSING_ID"],
    how_to_ask: "add --gpus-per-task=1 to flux run or flux submit, or --gpus-per-slot=1 to flux batch",
    ..BLANK
};

const SLURM: Scheduler = Scheduler {
    name: "slurm",
    known_by: &["SLURM_JOB_ID", "SLURM_JOBID"],
    step: &["SLURM_STEP_ID", "SLURM_STEPID"],
    array_id: &["SLURM_ARRAY_JOB_ID"],
    array_task: &["SLURM_ARRAY_TASK_ID"],
    restart_count: &["SLURM_RESTART_COUNT"],
    node: &["SLURMD_NODENAME"],
    granted_gpus: &["SLURM_GPUS_ON_NODE"],
    cluster: &["SLURM_CLUSTER_NAME"],
    account: &["SLURM_JOB_ACCOUNT"],
    partition: &["SLURM_JOB_PARTITION"],
    shards: &["SLURM_SHARDS_ON_NODE"],
    mps_percent: &["CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"],
    mask_copy: &["SLURM_STEP_GPUS", "SLURM_JOB_GPUS"],
    numbers_instances: true,
    how_to_ask: "add --gres=gpu:1 (or --gpus) to sbatch or srun; after salloc, start gpurun with srun",
    ..BLANK
};

const PBS: Scheduler = Scheduler {
    name: "pbs",
    known_by: &["PBS_JOBID"],
    file: Some(JobFile {
        path: "PBS_GPUFILE",
        parse: files::torque_gpus,
    }),
    array_id: &["PBS_ARRAY_ID"],
    array_task: &["PBS_ARRAY_INDEX", "PBS_ARRAYID"],
    account: &["PBS_ACCOUNT"],
    partition: &["PBS_QUEUE"],
    gpu_list: &[files::TORQUE_GPUS],
    how_to_ask: "add -l select=1:ngpus=1 to qsub, or for Torque -l nodes=1:gpus=1",
    ..BLANK
};

const LSF: Scheduler = Scheduler {
    name: "lsf",
    known_by: &["LSB_JOBID"],
    array_task: &["LSB_JOBINDEX"],
    no_task: Some("0"),
    account: &["LSB_PROJECT_NAME"],
    partition: &["LSB_QUEUE"],
    how_to_ask: "add -gpu num=1 to bsub",
    ..BLANK
};

const GRID_ENGINE: Scheduler = Scheduler {
    name: "gridengine",
    // Other programs set JOB_ID too.
    known_by: &["SGE_JOB_SPOOL_DIR", "SGE_TASK_ID"],
    id: &["JOB_ID"],
    array_task: &["SGE_TASK_ID"],
    no_task: Some("undefined"),
    restart_count: &["RESTARTED"],
    cluster: &["SGE_CLUSTER_NAME"],
    account: &["SGE_ACCOUNT"],
    partition: &["QUEUE"],
    gpu_list: &["SGE_HGR_gpu"],
    may_only_count: true,
    how_to_ask: "add -l gpu=1, or your site's name for a GPU, to qsub",
    ..BLANK
};

impl Scheduler {
    /// The one that started this process.
    pub fn of(env: &Environment) -> Option<&'static Self> {
        SCHEDULERS.iter().find(|row| row.is_at_work(env))
    }

    /// A report may name one that this release does not know.
    pub fn named(name: &str) -> &'static Self {
        let mut rows = SCHEDULERS.iter();
        rows.find(|row| row.name == name).unwrap_or(&BLANK)
    }

    fn is_at_work(&self, env: &Environment) -> bool {
        // With no id of its own or in a file, the variable that it is known by serves as one.
        let has_id = self.id.is_empty() || self.file.is_some() || env.first_of(self.id).is_some();
        has_id && env.first_of(self.known_by).is_some()
    }
}

/// What the first release calls this process's job in its claims, if it sees one. It competes only with
/// claims that say the same.
pub(super) fn first_releases_key(env: &Environment) -> Option<String> {
    [SLURM, PBS, LSF, HTCONDOR].iter().find_map(|row| {
        let id = env.first_of(row.known_by)?;
        let task = env.first_of(row.array_task).unwrap_or_default();
        Some(format!("{} {id} {task}", row.name))
    })
}

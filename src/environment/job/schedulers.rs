//! The schedulers. Each is a row of `SCHEDULERS`, and one that keeps facts in a file has a reader here too.

use super::Job;
use crate::os::Environment;
use crate::text::{join, plain_number};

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

    /// These list the job's GPUs, whether or not there is a mask. They count in any letter case.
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
        parse: job_ad,
    }),
    id: &[AD_JOB],
    array_id: &[AD_ARRAY],
    array_task: &[AD_TASK],
    restart_count: &[AD_EARLIER_STARTS],
    account: &[AD_ACCOUNT],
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
        parse: torque_gpus,
    }),
    array_id: &["PBS_ARRAY_ID"],
    array_task: &["PBS_ARRAY_INDEX", "PBS_ARRAYID"],
    account: &["PBS_ACCOUNT"],
    partition: &["PBS_QUEUE"],
    gpu_list: &[TORQUE_GPUS],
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
    // Each site names the resource, and the variable after it.
    gpu_list: &["SGE_HGR_gpu", "SGE_HGR_gpu_card", "SGE_GPU"],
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

// A file's values are read as if they were variables. These are their names, which no shell can give a real one.
const AD_JOB: &str = "the ad's job";
const AD_ARRAY: &str = "the ad's array";
const AD_TASK: &str = "the ad's task";
const AD_EARLIER_STARTS: &str = "the ad's earlier starts";
const AD_ACCOUNT: &str = "the ad's account";
const TORQUE_GPUS: &str = "the file $PBS_GPUFILE";

/// HTCondor's job ad has lines such as `ClusterId = 12` and `AcctGroup = "physics"`.
fn job_ad(ad: &str, _host: &str) -> Environment {
    let cluster = attribute(ad, "ClusterId").and_then(plain_number);
    let process = attribute(ad, "ProcId").and_then(plain_number);
    let mut values = Vec::new();
    if let Some((cluster, process)) = cluster.zip(process) {
        values.push((AD_JOB, format!("{cluster}.{process}")));
        let submitted_together = attribute(ad, "TotalSubmitProcs").and_then(plain_number);
        if process > 0 || submitted_together > Some(1) {
            values.push((AD_ARRAY, cluster.to_string()));
            values.push((AD_TASK, process.to_string()));
        }
    }
    // The ad is written before this start is counted.
    let starts = attribute(ad, "NumJobStarts");
    values.extend(starts.map(|starts| (AD_EARLIER_STARTS, starts.into())));
    let account = text_attribute(ad, "AcctGroup").or_else(|| text_attribute(ad, "ProjectName"));
    values.extend(account.map(|account| (AD_ACCOUNT, account.into())));
    values.into_iter().collect()
}

fn attribute<'a>(ad: &'a str, wanted: &str) -> Option<&'a str> {
    let mut assignments = ad
        .split(['\n', '\r'])
        .filter_map(|line| line.split_once('='));
    let (_, value) = assignments.find(|(name, _)| name.trim().eq_ignore_ascii_case(wanted))?;
    Some(value.trim())
}

/// `None` for an expression, which only HTCondor can evaluate.
fn text_attribute<'a>(ad: &'a str, name: &str) -> Option<&'a str> {
    attribute(ad, name)?.strip_prefix('"')?.strip_suffix('"')
}

/// Torque's file has a line such as `node7-gpu2` for each GPU on each of the job's hosts.
fn torque_gpus(file: &str, host: &str) -> Environment {
    let gpus = file
        .split_whitespace()
        .filter_map(|line| line.rsplit_once("-gpu"));
    let on_this_host = gpus
        .filter(|(node, _)| without_domain(node).eq_ignore_ascii_case(without_domain(host)))
        .map(|(_, index)| index);
    [(TORQUE_GPUS, join(on_this_host, ","))]
        .into_iter()
        .collect()
}

fn without_domain(host: &str) -> &str {
    host.split('.').next().unwrap_or(host)
}

/// The variables that Slurm would have set, from the text of /proc/self/cgroup. Its paths end in
/// `slurm_n1/uid_1000/job_6/step_0` under cgroup v1, and `slurmstepd.scope/job_6/step_0/user/task_0` under v2.
pub(super) fn slurm_in_cgroups(cgroups: &str) -> Option<Environment> {
    cgroups.lines().find_map(|line| {
        let mut folders = line.split('/').skip_while(|name| !name.contains("slurm"));
        let job = ("SLURM_JOB_ID", folders.find_map(slurm_job_id)?);
        let step = folders.next().and_then(|name| name.strip_prefix("step_"));
        // The batch script and adopted logins have a word there, and no step in their variables.
        let step = step.filter(|step| plain_number(step).is_some());
        let step = step.map(|step| ("SLURM_STEP_ID", step));
        Some([job].into_iter().chain(step).collect())
    })
}

/// The job that a cgroup is named after. From Slurm 26.05 the name under v2 is not `job_6` but the job's SLUID, which
/// is an `s` and 13 digits of base 32, such as `sEKNKTV3WPV500`. The job's number cannot be worked out from it.
fn slurm_job_id(folder: &str) -> Option<&str> {
    if let Some(number) = folder.strip_prefix("job_") {
        return plain_number(number).map(|_| number);
    }
    let digits = folder.strip_prefix('s')?;
    let is_base_32 = |byte: u8| byte.is_ascii_digit() || byte.is_ascii_uppercase();
    (digits.len() == 13 && digits.bytes().all(is_base_32)).then_some(folder)
}

/// The `job` of a claim record. It is a stored format: within a job, any installed gpurun competes only with claims
/// that have the very same text there, so another spelling would let two versions book one GPU.
///
/// It is `Job::key`, except that the four schedulers here go by their variables as they stand, and the outer one wins.
pub(super) fn key_in_claims(job: &Job, env: &Environment) -> String {
    let from_variables = [SLURM, PBS, LSF, HTCONDOR].iter().find_map(|row| {
        let id = env.first_of(row.known_by)?;
        let task = env.first_of(row.array_task).unwrap_or_default();
        Some(format!("{} {id} {task}", row.name))
    });
    from_variables.unwrap_or_else(|| job.key())
}

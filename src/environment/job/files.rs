//! What files say of a job: HTCondor's job ad, Torque's list of GPUs, and a process's cgroups.

use crate::environment::Environment;
use crate::text::{join, plain_number};

// The names of the values, which no shell can give a variable.
pub(super) const AD_JOB: &str = "the ad's job";
pub(super) const AD_ARRAY: &str = "the ad's array";
pub(super) const AD_TASK: &str = "the ad's task";
pub(super) const AD_EARLIER_STARTS: &str = "the ad's earlier starts";
pub(super) const AD_ACCOUNT: &str = "the ad's account";
pub(super) const TORQUE_GPUS: &str = "the file $PBS_GPUFILE";

/// The ad has lines such as `ClusterId = 12` and `AcctGroup = "physics"`.
pub(super) fn job_ad(ad: &str, _host: &str) -> Environment {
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

/// The file has a line such as `node7-gpu2` for each GPU on each of the job's hosts.
pub(super) fn torque_gpus(file: &str, host: &str) -> Environment {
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
        let job = folders.find_map(|name| plain_number(name.strip_prefix("job_")?))?;
        let step = folders.next().and_then(|name| name.strip_prefix("step_"));
        // The others are the batch script and adopted logins, which have no step in their variables.
        let step = step.and_then(plain_number);
        let step = step.map(|step| ("SLURM_STEP_ID", step.to_string()));
        let job = ("SLURM_JOB_ID", job.to_string());
        Some([job].into_iter().chain(step).collect())
    })
}

//! What holds under both releases of Slurm, with and without `--constrain`.

mod allocations;
mod grants;
mod guide;
pub mod watching;

use serde_json::Value;

use crate::rig::*;
use crate::{nodes_of, setting};

/// `env -`, but for what the stand-ins need.
pub const CLEARED: &str = "env - $(env | grep -E \"^(PATH=|LD_|STANDIN_|GPURUN_)\")";

pub fn is_constrained() -> bool {
    setting("CLUSTER_CONSTRAINED") == "yes"
}

/// Two idle nodes.
pub fn cluster(card: &str) -> Rig {
    let rig = nodes_of(card);
    await_empty_queue(&rig);
    rig
}

fn await_empty_queue(rig: &Rig) {
    await_queue_of(0, rig);
}

/// A job that has just ended may still hold its GPUs.
pub fn await_queue_of(jobs: usize, rig: &Rig) {
    eventually("earlier jobs to leave the queue", || {
        let queue = rig.sh("squeue --noheader; sleep 0.1").ok();
        queue.stdout.lines().count() == jobs
    });
}

/// Another job, on GPUs 0 to 2 of n1.
pub fn neighbour(rig: &Rig) -> Background {
    rig.spawn("exec srun -w n1 --gres=gpu:3 sh -c 'echo STARTED; cat'")
        .started()
}

/// Runs a batch script to its end, with what it printed as stderr.
pub fn sbatch(rig: &Rig, options: &str, script: &str) -> Run {
    rig.write(
        "job.sh",
        if script.starts_with("#!") {
            script.into()
        } else {
            format!("#!/bin/sh\n{script}\n")
        },
    );
    rig.sh(&format!(
        "sbatch --quiet --wait {options} job.sh; status=$?; cat slurm-*.out >&2; exit $status"
    ))
}

/// The reports of two steps that ran at the same time on one GPU, with these options for sbatch and srun.
pub fn two_steps_at_once(rig: &Rig, of_job: &str, of_step: &str) -> Vec<Value> {
    let step = format!("srun -n1 --exact {of_step} gpurun ./meet 2");
    sbatch(
        rig,
        &format!("-w n1 -n2 {of_job}"),
        &format!("{step} & {step} && wait $!"),
    )
    .ok();
    let reports = rig.reports();
    assert_eq!(
        reports[0]["physical_gpu_uuid"],
        reports[1]["physical_gpu_uuid"]
    );
    assert_ne!(reports[0]["job"]["step"], reports[1]["job"]["step"]);
    reports
}

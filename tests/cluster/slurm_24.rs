//! What only the cluster with Slurm 24.11 has: shards, and a cgroup for every job.

use crate::cards_of;
use crate::rig::*;
use crate::slurm::{
    CLEARED, await_queue_of, cluster, is_constrained, neighbour, two_steps_at_once,
};

#[test]
#[ignore = "needs Slurm"]
fn two_steps_run_on_shards_and_neither_is_offered_the_card() {
    let rig = cluster(H100);
    for report in two_steps_at_once(&rig, "--gres=shard:2", "--gres=shard:1") {
        assert_eq!(report["job"]["shards"], 1);
        assert_eq!(report["exported"].get("GPURUN_MAX_MEMORY"), None);
    }
}

#[test]
#[ignore = "needs Slurm"]
fn a_job_with_its_variables_cleared_takes_no_other_jobs_gpu() {
    let rig = cluster(H100);
    let mut other = neighbour(&rig);
    let launch = |kept: &str| {
        await_queue_of(1, &rig);
        rig.sh(&format!(
            "srun -w n1 --gres=gpu:1 sh -c 'exec {CLEARED} {kept} gpurun true'"
        ))
    };
    let cleared = launch("");
    launch("CUDA_VISIBLE_DEVICES=\"$CUDA_VISIBLE_DEVICES\"").ok();
    other.release();
    let mut reports = rig.reports();
    assert_eq!(reports[0]["job"]["step"], "0");
    if is_constrained() {
        cleared.ok();
    } else {
        let id = reports.remove(0)["job"]["id"].take();
        cleared.refuses(
            122,
            &format!("cannot tell whether slurm job {} ", id.as_str().unwrap()),
        );
    }
    let mut cards = cards_of(reports);
    cards.dedup();
    assert_eq!(cards, ["3"]);
}

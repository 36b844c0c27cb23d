//! Jobs whose variables mislead, or say too little.

use serde_json::json;

use super::{
    CLEARED, await_queue_of, cluster, is_constrained, neighbour, sbatch, two_steps_at_once,
};
use crate::cards_of;
use crate::rig::*;

#[test]
#[ignore = "needs Slurm"]
fn a_mask_that_a_login_script_set_reaches_no_other_gpu() {
    let rig = cluster(H100);
    let mut other = neighbour(&rig);
    let launch = |mask: &str| {
        await_queue_of(1, &rig);
        rig.sh(&format!(
            "srun -w n1 --gres=gpu:1 env CUDA_VISIBLE_DEVICES={mask} gpurun true"
        ))
    };
    let (wider, first) = (launch("4,5,6,7"), launch("0"));
    other.release();
    if is_constrained() {
        wider.refuses(125, "out of range");
        first.ok();
        assert_eq!(cards_of(rig.reports()), ["3"]);
    } else {
        wider.refuses(125, "has 4 GPUs, but slurm job");
        first.refuses(125, "is not within SLURM_STEP_GPUS (3)");
    }
}

#[test]
#[ignore = "needs Slurm"]
fn a_login_to_an_allocation_has_what_the_host_file_says() {
    let rig = cluster(H100);
    // pam_slurm_adopt gives it the job's cgroups and id, and nothing else.
    let login = format!(
        "srun -w n1 --gres=gpu:2 sh -c 'exec {CLEARED} SLURM_JOB_ID=$SLURM_JOB_ID gpurun true'"
    );
    rig.sh(&login).refuses(122, "cannot tell").says("job_gpus");
    rig.write("root/etc/gpurun/host.toml", "job_gpus = 'visible'");
    await_queue_of(0, &rig);
    rig.sh(&login).ok();
    let expected = if is_constrained() {
        "0,1"
    } else {
        "0,1,2,3,4,5,6,7"
    };
    assert_eq!(cards_of(vec![rig.last_report()]), [expected]);
}

#[test]
#[ignore = "needs Slurm"]
fn overlapping_steps_share_a_gpu() {
    let rig = cluster(H100);
    assert_eq!(
        cards_of(two_steps_at_once(&rig, "--gres=gpu:1", "--overlap")),
        ["0", "0"]
    );
}

#[test]
#[ignore = "needs Slurm"]
fn a_script_submitted_from_a_step_is_not_in_that_step() {
    let rig = cluster(H100);
    let as_step = "srun --export=NONE /bin/sh -c '. ./variables; gpurun --per-rank true'";
    rig.write(
        "inner.sh",
        format!("#!/bin/sh\ngpurun true; gpurun --per-rank true; {as_step}\n"),
    );
    rig.sh("export -p > variables").ok();
    sbatch(
        &rig,
        "-w n1 --gres=gpu:1",
        "srun sbatch --wait --gres=gpu:2 -w n1 inner.sh",
    )
    .ok()
    .says("needs a local rank");
    let reports = rig.reports();
    let steps: Vec<_> = reports
        .iter()
        .map(|report| &report["job"]["step"])
        .collect();
    assert_eq!(json!(steps), json!([null, "0"]));
    assert_eq!(cards_of(reports[..1].to_vec()), ["1,2"]);
}

#[test]
#[ignore = "needs Slurm"]
fn a_stale_local_rank_does_not_override_srun() {
    let rig = cluster(H100).with("LOCAL_RANK", "1");
    rig.sh("srun -w n1 -n2 --gres=gpu:2 gpurun --per-rank ./meet 2")
        .ok();
    assert_eq!(cards_of(rig.reports()), ["0", "1"]);
}

#[test]
#[ignore = "needs Slurm"]
fn a_stray_process_on_a_granted_gpu_gets_a_warning() {
    cluster(&format!("{H100};used=70000;procs=4000000:70000"))
        .sh("srun --gres=gpu:1 gpurun true")
        .ok()
        .says("is not idle: in use by pid 4000000");
}

#[test]
#[ignore = "needs Slurm"]
fn the_cluster_and_account_are_recorded_and_left_out_of_an_anonymized_export() {
    let rig = cluster(H100);
    sbatch(
        &rig,
        "--gres=gpu:1 --account=heronlab",
        "srun gpurun --watch true",
    )
    .ok();
    let report = rig.last_report();
    let job = &report["job"];
    assert_eq!(
        [&job["cluster"], &job["account"], &job["partition"]],
        ["kestrel", "heronlab", "all"]
    );
    rig.sh("gpurun report export --anonymize out gpurun-reports && gpurun verify --require finished out && grep -r '' out")
        .ok()
        .prints("\"cluster-")
        .hides("kestrel")
        .hides("heronlab");
}

//! Each way to ask Slurm for GPUs, held against the cards that it grants.

use super::{cluster, is_constrained, neighbour, sbatch};
use crate::rig::*;
use crate::{cards_of, setting};

/// Runs `srun OPTIONS gpurun`, beside another job if `busy`, and expects these cards for its tasks.
fn srun(options: &str, busy: bool, expected: &[&str]) {
    let rig = cluster(H100);
    let other = busy.then(|| neighbour(&rig));
    rig.sh(&format!(
        "srun {options} gpurun -p h100 ./meet {}",
        expected.len()
    ))
    .ok();
    other.map(|mut other| other.release());
    assert_eq!(cards_of(rig.reports()), expected);
    let audit = rig
        .sh("gpurun verify --json --require complete gpurun-reports")
        .ok();
    assert_eq!(audit.json()["runs"], 1);
}

#[test]
#[ignore = "needs Slurm"]
fn a_batch_script_gets_its_whole_allocation() {
    let rig = cluster(H100);
    sbatch(&rig, "-w n1 --gres=gpu:2", "gpurun true").ok();
    let mut other = neighbour(&rig);
    let mask = if is_constrained() {
        "mask 0,1"
    } else {
        "mask 3,4"
    };
    sbatch(
        &rig,
        "-w n1 -n2 --gpus=2",
        "gpurun sh -c 'echo mask $CUDA_VISIBLE_DEVICES'",
    )
    .ok()
    .says(mask);
    other.release();
    assert_eq!(cards_of(rig.reports()), ["0,1", "3,4"]);
}

#[test]
#[ignore = "needs Slurm"]
fn a_gpu_for_each_task() {
    srun("-w n1 --gpus-per-task=1 -n2", false, &["0", "1"]);
    srun("-w n1 --gpus-per-task=1 -n2", true, &["3", "4"]);
}

#[test]
#[ignore = "needs Slurm"]
fn tasks_share_what_they_all_see() {
    srun("-w n1 -n4 --gres=gpu:4", false, &["0,1,2,3"; 4]);
    srun(
        "-w n1 -n4 --gres=gpu:2 --gpu-bind=single:2",
        true,
        &["3", "3", "4", "4"],
    );
}

#[test]
#[ignore = "needs Slurm"]
fn each_node_has_its_own_cards() {
    srun("-N2 -n3 --gres=gpu:2", true, &["3,4", "3,4", "0,1"]);
}

#[test]
#[ignore = "needs Slurm"]
fn array_tasks_get_a_card_each() {
    let rig = cluster(H100);
    sbatch(&rig, "-w n1 --array=0-2 --gres=gpu:1", "gpurun ./meet 3").ok();
    assert_eq!(cards_of(rig.reports()), ["0", "1", "2"]);
}

#[test]
#[ignore = "needs Slurm"]
fn a_job_or_step_with_no_gpu_is_refused() {
    let rig = cluster(H100).with("CUDA_VISIBLE_DEVICES", "0");
    // Only a cgroup shows that the node's GPUs are not the job's.
    let refusal = if is_constrained() {
        "was granted no GPU"
    } else {
        "cannot tell"
    };
    rig.sh("srun gpurun env")
        .refuses(122, refusal)
        .says("--gres=gpu:1");
    sbatch(&rig, "", "gpurun env").refuses(122, refusal);
    sbatch(&rig, "--gres=gpu:2", "srun --gres=none gpurun env").refuses(122, refusal);
    rig.sh("srun gpurun --fallback env").gets("");
}

#[test]
#[ignore = "needs Slurm"]
fn unbound_tasks_have_gpus_only_where_something_says_which() {
    let options = "-w n1 -n2 --gpus-per-task=1 --gpu-bind=none";
    // Slurm 24.11 gives them a mask, and 22.05 does not.
    if is_constrained() || setting("CLUSTER_DEBIAN") == "13" {
        srun(options, true, &["3,4", "3,4"]);
    } else {
        cluster(H100)
            .sh(&format!("srun {options} gpurun env"))
            .refuses(122, "drop --gpu-bind=none");
    }
}

#[test]
#[ignore = "needs Slurm"]
fn an_index_rule_means_the_hosts_card() {
    let rig = cluster(GTX1080);
    let mut first_five = rig
        .spawn("exec srun -w n1 --gres=gpu:5 sh -c 'echo STARTED; cat'")
        .started();
    let run = rig.sh("srun -w n1 -n2 --gpus-per-task=1 gpurun -p timan107_gtx1080 env");
    first_five.release();
    // The task that starts has none of AMD's masks, which Slurm sets on NVIDIA's nodes too.
    let run = run.exits(122).says("allowed indices");
    assert!(run.var("CUDA_VISIBLE_DEVICES").is_some());
    assert_eq!(run.var("ROCR_VISIBLE_DEVICES"), None);
    assert_eq!(cards_of(rig.reports()), ["5", ""]);
}

#[test]
#[ignore = "needs Slurm"]
fn a_sweep_in_an_allocation_books_among_itself() {
    let rig = cluster(H100);
    let job = "sh -c 'mkdir gpu$CUDA_VISIBLE_DEVICES && ./meet 2 && rmdir gpu$CUDA_VISIBLE_DEVICES && echo done'";
    let run = sbatch(
        &rig,
        "-w n1 --gres=gpu:2",
        &format!("for n in 1 2 3 4 5 6; do gpurun -q -n 1 --wait {job} & done; wait"),
    );
    assert_eq!(run.ok().stderr, "done\n".repeat(6));
}

#[test]
#[ignore = "needs Slurm"]
fn the_warning_before_the_time_limit_reaches_the_command() {
    let rig = cluster(H100);
    let command = "trap 'echo warned; exit 0' USR1; touch ready; while :; do sleep 0.1; done";
    rig.write("command", command);
    let mut job = rig.spawn(
        "exec sbatch --quiet --wait --gres=gpu:1 --signal=USR1@110 --wrap 'srun gpurun sh command'",
    );
    // Slurm warns only once, so the limit comes near only when the command can hear of it.
    eventually("the command's start", || rig.path("ready").exists());
    rig.sh("scontrol update job $(squeue --noheader --format %i) EndTime=now+100")
        .ok();
    job.ended().ok();
    rig.sh("cat slurm-*.out").prints("warned");
}

#[test]
#[ignore = "needs Slurm"]
fn gpurun_outside_srun_is_refused_and_inside_it_runs() {
    let rig = cluster(H100);
    sbatch(&rig, "--gres=gpu:1", "gpurun -- srun true").refuses(125, "srun ... gpurun -- COMMAND");
    sbatch(&rig, "--gres=gpu:1", "srun gpurun -- true").ok();
}

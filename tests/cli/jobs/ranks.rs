//! Several GPUs for each rank, and ranks that were only inherited.

use crate::rig::*;

#[test]
fn gpus_per_rank_gives_each_a_run_of_those_that_qualify() {
    let rig = Rig::new(&cards![A100, A100, GTX1080, A100, A100, A100]);
    for (rank, gpus) in [(0, "0,1"), (1, "3,4"), (2, "0,1")] {
        rig.launch(&format!("LOCAL_RANK={rank} -p a100 --gpus-per-rank 2"))
            .gets(gpus);
    }
    let rig = rig.with("LOCAL_RANK", "1");
    rig.launch("-p a100 --gpus-per-rank 6")
        .refuses(122, "6 GPUs are needed, but only 5");
    rig.launch("LOCAL_RANK= --gpus-per-rank 2")
        .refuses(125, "needs a local rank");
    rig.launch("--gpus-per-rank 0").refuses(125, "1 or more");
    rig.launch("--gpus-per-rank 2 -n 2")
        .refuses(125, "conflict");
    rig.profile("three", "per_rank = true\ngpus_per_rank = 3");
    rig.launch("-p three").gets("3,4,5");
    rig.launch("-p three -n 1")
        .has("GPURUN_GPU_COUNT", Some("1"));
    rig.profile("single", "single_gpu_per_process = true");
    rig.launch("-p single --gpus-per-rank 2")
        .refuses(125, "gpus_per_rank = 2");
}

#[test]
fn verify_holds_a_rank_to_its_count() {
    let rig = Rig::of(2, A100);
    let mut report = rig.launch("LOCAL_RANK=0 --gpus-per-rank 2").report();
    report["policy"]["request"]["gpus_per_rank"] = 1.into();
    rig.write("edited.json", report.to_string());
    rig.sh("gpurun verify edited.json")
        .exits(1)
        .prints("gpus.length: wanted 1, found 2");
}

#[test]
fn a_batch_script_is_not_in_the_step_that_submitted_it() {
    let rig = Rig::of(4, A100)
        .with("SLURM_JOB_ID", "7")
        .with("CUDA_VISIBLE_DEVICES", "1,2");
    let inherited = "ENVIRONMENT=BATCH SLURM_STEP_ID=0 SLURM_LOCALID=0 SLURM_SRUN_COMM_PORT=4000";
    let lists = "SLURM_GPUS_ON_NODE=2 SLURM_JOB_GPUS=1,2 SLURM_STEP_GPUS=0,3";
    let report = rig
        .launch(&format!("{inherited} {lists}"))
        .gets("1,2")
        .report();
    assert!(report["job"]["step"].is_null() && report["rank"].is_null());
    rig.launch(&format!("{inherited} --per-rank"))
        .refuses(125, "needs a local rank");
    rig.launch(&format!("{inherited} SLURM_UMASK=0022 --per-rank"))
        .gets("1");
}

#[test]
fn a_local_rank_that_no_launcher_set_yields_to_one_that_has_several_ranks_here() {
    let rig = Rig::of(4, A100).with("LOCAL_RANK", "3");
    let step = "SLURM_STEP_ID=0 SLURM_LOCALID=0 SLURM_STEP_NUM_TASKS=2";
    let cases = [
        (format!("{step} SLURM_STEP_NUM_NODES=1"), "0"),
        ("SLURM_STEP_ID=0 SLURM_LOCALID=1".into(), "1"),
        (
            "OMPI_COMM_WORLD_LOCAL_RANK=0 OMPI_COMM_WORLD_LOCAL_SIZE=2".into(),
            "0",
        ),
        // Each node's one task has started ranks of its own.
        (format!("{step} SLURM_STEP_NUM_NODES=2"), "3"),
        (format!("{step} LOCAL_WORLD_SIZE=4"), "3"),
    ];
    for (variables, gpu) in cases {
        rig.launch(&format!("{variables} --per-rank")).gets(gpu);
    }
    // A wrapper has copied it, and knows more than the launcher says.
    assert_eq!(
        rig.launch("PALS_LOCAL_RANKID=3 WORLD_SIZE=8").report()["rank"]["size"],
        8
    );
}

#[test]
fn two_launches_of_one_rank_are_told_which_variable_said_so() {
    let rig = Rig::of(2, A100).with("LOCAL_RANK", "0");
    let _first = rig.hold("--per-rank");
    rig.launch("--per-rank")
        .refuses(121, "the holder has LOCAL_RANK=0 too");
}

#[test]
fn ranks_that_come_to_share_their_runs_are_told() {
    let rig = Rig::of(4, A100)
        .with("SLURM_JOB_ID", "7")
        .with("SLURM_STEP_ID", "0")
        .with("CUDA_VISIBLE_DEVICES", "0,1,2,3");
    let _first = rig.hold("SLURM_LOCALID=0 --gpus-per-rank 3");
    rig.launch("SLURM_LOCALID=1 --gpus-per-rank 3")
        .gets("0,1,2")
        .says("shares its GPUs with another: too few qualify for each to have 3");
    // As under --gpus-per-task, where each task has a mask of its own.
    rig.launch("SLURM_LOCALID=1 CUDA_VISIBLE_DEVICES=3 --gpus-per-rank 1")
        .gets("3")
        .says_only_the_launch_line();
    rig.launch("SLURM_LOCALID=4 --per-rank")
        .gets("0")
        .says_only_the_launch_line();
}

//! Scheduler jobs and ranks, by their variables. tests/cluster has the real thing.

mod grants;
mod ranks;
mod schedulers;
mod sharing;

use serde_json::json;

use crate::rig::*;

#[test]
fn each_scheduler_grants_its_mask_and_nothing_without_one() {
    let rig = Rig::of(4, A100);
    let schedulers = [
        ("slurm", "SLURM_JOB_ID=7 PBS_JOBID=7", "--gres=gpu:1"),
        ("pbs", "PBS_JOBID=7.server", "ngpus=1"),
        ("lsf", "LSB_JOBID=7", "-gpu num=1"),
        (
            "htcondor",
            "_CONDOR_SCRATCH_DIR=/execute/dir_7",
            "request_gpus",
        ),
        ("flux", "FLUX_JOB_ID=ƒ3ETxsR9H", "--gpus-per-task=1"),
    ];
    for (name, job, option) in schedulers {
        assert_eq!(
            rig.launch(&format!("{job} CUDA_VISIBLE_DEVICES=3,1"))
                .gets("3,1")
                .report()["job"]["scheduler"],
            name
        );
        rig.launch(job).refuses(122, option);
        rig.launch(&format!("{job} CUDA_VISIBLE_DEVICES="))
            .refuses(122, option);
    }
    rig.launch("_CONDOR_SLOT=slot1 CUDA_VISIBLE_DEVICES=10000")
        .refuses(122, "request_gpus");
}

#[test]
fn with_no_mask_a_job_has_its_gpus_only_if_it_sees_no_others() {
    let job = "SLURM_JOB_ID=7 SLURM_GPUS_ON_NODE=2";
    Rig::of(2, A100).launch(job).gets("0,1");
    Rig::of(8, A100)
        .launch(job)
        .refuses(122, "was granted 2 GPUs, but no mask says which")
        .says("--gpu-bind=none");
}

#[test]
fn the_whole_allocation_must_qualify_unless_fewer_are_asked_for() {
    let rig = Rig::new(&cards![A100, GTX1080])
        .with("SLURM_JOB_ID", "7")
        .with("CUDA_VISIBLE_DEVICES", "0,1");
    rig.launch("-p a100")
        .refuses(122, "all 2 GPUs in scope are needed");
    rig.launch("-p a100 -n 1").gets("0");
    rig.profile("single", "single_gpu_per_process = true");
    rig.launch("-p single").gets("0");
}

#[test]
fn the_job_is_in_the_report_and_its_name() {
    let rig = Rig::of(1, A100).with("CUDA_VISIBLE_DEVICES", "0");
    let job = "SLURM_JOB_ID=71 SLURM_STEP_ID=2 SLURM_ARRAY_JOB_ID=70 SLURM_ARRAY_TASK_ID=1 SLURM_RESTART_COUNT=3 SLURMD_NODENAME=n4";
    let report = rig
        .launch(&format!(
            "{job} SLURM_LOCALID=1 SLURM_PROCID=5 SLURM_NTASKS=8"
        ))
        .report();
    let expected = json!({"scheduler": "slurm", "id": "71", "step": "2", "array_id": "70", "array_task": "1", "restart_count": 3, "node": "n4", "granted_gpus": null,
        "cluster": null, "account": null, "partition": null, "shards": null, "mps_percent": null});
    assert_eq!(
        (&report["job"], &report["rank"]["global"]),
        (&expected, &json!(5))
    );
    assert!(rig.files("gpurun-reports")[0].contains("Z-n4-job71-task1-restart3-step2-rank5-"));
}

#[test]
fn in_a_job_only_its_own_launches_count_unless_memory_is_asked_for() {
    let rig = Rig::new(&cards![CARD48 + "used=40000;procs=11:40000", CARD48])
        .with("CUDA_VISIBLE_DEVICES", "0,1")
        .with("SLURM_GPUS_ON_NODE", "2");
    let _other_job = rig.hold("SLURM_JOB_ID=6 -d 1");
    let first = rig.hold("SLURM_JOB_ID=7 -n 1");
    rig.launch("SLURM_JOB_ID=7 -n 1").gets("0");
    rig.launch("SLURM_JOB_ID=7")
        .refuses(121, "--gpus 1 on each launch");
    drop(first);
    rig.launch("SLURM_JOB_ID=7 -n 1 --memory 10GiB")
        .refuses(121, "9152 MiB free")
        .says("claimed by");
    rig.launch("-d 1").refuses(121, "claimed by");
}

#[test]
fn per_rank_counts_through_the_gpus_that_qualify() {
    let rig = Rig::new(&cards![A100, GTX1080, A100]);
    let ranks = [
        ("LOCAL_RANK=1 OMPI_COMM_WORLD_LOCAL_RANK=0", "2"),
        (
            "LOCAL_RANK=-1 OMPI_COMM_WORLD_LOCAL_RANK=2 SLURM_STEP_ID=0 SLURM_LOCALID=1",
            "0",
        ),
        ("MPI_LOCALRANKID=3", "2"),
        ("SLURM_STEP_ID=0 SLURM_LOCALID=1", "2"),
    ];
    for (rank, gpu) in ranks {
        rig.launch(&format!("{rank} -p a100 --per-rank")).gets(gpu);
    }
    rig.launch("--per-rank").refuses(125, "needs a local rank");
    rig.launch("SLURM_LOCALID=0 --per-rank")
        .refuses(125, "needs a local rank");
    rig.launch("LOCAL_RANK=x --per-rank")
        .refuses(125, "LOCAL_RANK=x is not a number");
    let _holder = rig.hold("-d 0");
    rig.launch("LOCAL_RANK=0 --per-rank --wait")
        .refuses(121, "never waits");
}

#[test]
fn sibling_ranks_share_and_other_launchers_ranks_do_not() {
    let rig = Rig::of(2, A100)
        .with("TORCHELASTIC_RUN_ID", "none")
        .with("MASTER_PORT", "29500");
    let first = rig.hold("LOCAL_RANK=0 -n all");
    let _outsider = rig.queue("--wait");
    rig.set_cards(&cards![
        A100 + format!("used=60000;procs={}:60000", first.pid()),
        A100
    ]);
    rig.launch("LOCAL_RANK=1 -n all").gets("0,1");
    rig.launch("LOCAL_RANK=2 --per-rank").gets("0");
    rig.launch("LOCAL_RANK=1 -n 1")
        .refuses(121, "--per-rank or --gpus all");
    rig.launch("LOCAL_RANK=0 -n all")
        .exits(121)
        .says("claimed by");
    rig.launch("LOCAL_RANK=1 MASTER_PORT=29501 -n all")
        .exits(121)
        .says("claimed by");
}

#[test]
fn ranks_of_a_launcher_that_exports_no_id_are_known_by_their_ancestor() {
    let rig = Rig::of(1, A100);
    let rank = |number: u32, command: &str| {
        format!("MPI_LOCALRANKID={number} sh -c 'gpurun -n all {command}; exit $?'")
    };
    let script = format!(
        "mkfifo gate; {} & until [ -e up ]; do sleep 0.01; done; {}; cat",
        rank(0, "sh -c \"touch up; cat gate\""),
        rank(1, "echo STARTED")
    );
    let _launcher = rig.spawn(&script).started();
    rig.sh(&rank(2, "true")).exits(121).says("claimed by");
}

#[test]
fn a_port_that_a_shell_exported_makes_no_siblings() {
    let rig = Rig::of(1, A100).with("MASTER_PORT", "29500");
    let _first = rig.hold("LOCAL_RANK=0 --per-rank");
    rig.sh("LOCAL_RANK=1 gpurun --per-rank true; exit $?")
        .exits(121)
        .says("this rank's GPU");
}

#[test]
fn ranks_that_take_all_have_one_share_between_them_and_per_rank_one_each() {
    let rig = Rig::of(1, CARD48).with("TORCHELASTIC_RUN_ID", "x");
    let ranks = [0, 1, 2].map(|rank| rig.hold(&format!("LOCAL_RANK={rank} -n all --memory 20GiB")));
    rig.launch("--memory 28GiB").gets("0");
    rig.launch("--memory 29GiB")
        .exits(121)
        .says("20480 MiB is claimed");
    ranks.into_iter().for_each(|mut rank| drop(rank.release()));
    let _ranks =
        [0, 1].map(|rank| rig.hold(&format!("LOCAL_RANK={rank} --per-rank --memory 20GiB")));
    rig.launch("LOCAL_RANK=2 --per-rank --memory 20GiB")
        .exits(121)
        .says("40960 MiB is claimed");
}

#[test]
fn a_launch_inside_one_rank_is_inside_its_siblings_too() {
    let rig = Rig::of(2, A100).with("TORCHELASTIC_RUN_ID", "x");
    let _first = rig.hold("LOCAL_RANK=0 -n all -- gpurun -n 1");
    rig.launch("LOCAL_RANK=1 -n all -- gpurun -n 1").gets("1");
}

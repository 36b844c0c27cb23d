//! GPUs that a scheduler has put several steps or jobs on.

use crate::rig::*;

fn in_a_job(cards: &[String]) -> Rig {
    Rig::new(cards)
        .with("SLURM_JOB_ID", "7")
        .with("CUDA_VISIBLE_DEVICES", "0")
}

#[test]
fn different_steps_that_take_all_do_not_compete() {
    let rig = in_a_job(&cards![CARD48]);
    rig.profile("single", "single_gpu_per_process = true");
    let mut first = rig.hold("SLURM_STEP_ID=0");
    for other in [
        "SLURM_STEP_ID=1",
        "",
        "SLURM_STEP_ID=1 -n all",
        "SLURM_STEP_ID=1 -p single",
        "SLURM_STEP_ID=1 --memory 1GiB",
    ] {
        rig.launch(other).gets("0");
    }
    for rival in ["SLURM_STEP_ID=0", "SLURM_STEP_ID=1 -n 1", "SLURM_JOB_ID="] {
        rig.launch(rival).refuses(121, "claimed by");
    }
    first.release();
    let _counted = rig.hold("SLURM_STEP_ID=0 -n 1");
    rig.launch("SLURM_STEP_ID=1").refuses(121, "claimed by");
}

#[test]
fn their_amounts_of_memory_add_up_all_the_same() {
    let rig = in_a_job(&cards![CARD48]).with("SLURM_SHARDS_ON_NODE", "1");
    let _unsized = rig.hold("SLURM_JOB_ID=6");
    let _first = rig.hold("SLURM_STEP_ID=0 --memory 30GiB");
    for other in ["SLURM_STEP_ID=1", "SLURM_JOB_ID=8"] {
        rig.launch(&format!("{other} --memory 18GiB")).gets("0");
        rig.launch(&format!("{other} --memory 19GiB"))
            .refuses(121, "30720 MiB is claimed");
    }
}

#[test]
fn a_share_is_in_the_report_and_is_not_offered_the_whole_card() {
    let rig = in_a_job(&cards![CARD48]);
    let offer = |line: &str, offered| rig.launch(line).has("GPURUN_MAX_MEMORY", offered).report();
    assert_eq!(offer("SLURM_SHARDS_ON_NODE=1", None)["job"]["shards"], 1);
    offer(
        "SLURM_SHARDS_ON_NODE=1 --memory 10GiB",
        Some("{0: \"10240MiB\"}"),
    );
    offer(
        "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE=100",
        Some("{0: \"44032MiB\"}"),
    );
    let report = offer(
        "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE=25",
        Some("{0: \"11008MiB\"}"),
    );
    assert_eq!(report["job"]["mps_percent"], 25);
    rig.sh("gpurun report show").prints("25% under MPS");
}

#[test]
fn a_granted_gpu_that_is_not_idle_gets_a_warning() {
    let rig = in_a_job(&cards![A100 + "used=70000;procs=11:70000"]);
    let warning = "GPU 0 was granted to this job, but is not idle: in use by pid 11";
    rig.launch("").refuses(121, "in use by pid 11");
    let rig = rig.with("SLURM_GPUS_ON_NODE", "1");
    let granted = rig.launch("");
    let report = granted.gets("0").says(warning).report();
    assert!(
        report["warnings"][0]
            .as_str()
            .unwrap()
            .contains("70000 MiB")
    );
    for shared in ["SLURM_SHARDS_ON_NODE=1", "--allow-busy", "--memory 1GiB"] {
        rig.launch(shared).gets("0").says_only_the_launch_line();
    }
    let _first = rig.hold("SLURM_STEP_ID=0");
    rig.launch("SLURM_STEP_ID=1")
        .gets("0")
        .says_only_the_launch_line();
    in_a_job(&cards![A100 + "used=70000"])
        .launch("SLURM_GPUS_ON_NODE=1")
        .gets("0")
        .says("70000 of 81920 MiB in use");
    in_a_job(&cards![A100])
        .launch("")
        .says_only_the_launch_line();
}

/// In a job, another installed gpurun competes only with claims whose `job` is spelled as its own.
#[test]
fn the_job_in_a_claim_record_keeps_its_stored_form() {
    let rig = Rig::of(1, A100).with("CUDA_VISIBLE_DEVICES", "0");
    rig.write("ad", "ClusterId = 12\nProcId = 0\n");
    let htcondor = "_CONDOR_SCRATCH_DIR=. _CONDOR_JOB_AD=ad";
    let jobs = [
        (htcondor.into(), "htcondor . "),
        (format!("{htcondor} SLURM_JOB_ID=7"), "slurm 7 "),
        ("LSB_JOBID=7 LSB_JOBINDEX=0".into(), "lsf 7 0"),
    ];
    for (job, key) in jobs {
        let mut holder = rig.hold(&job);
        rig.sh("find claims -type f -exec cat {} +")
            .prints(&format!("\"job\":\"{key}\""));
        holder.release();
    }
}

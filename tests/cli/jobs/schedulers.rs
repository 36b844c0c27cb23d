//! What each scheduler says of a job. For Flux, PBS and LSF these variables are all that is tested.

use serde_json::{Value, json};

use super::grants::with_job_gpus;
use crate::rig::*;

const GRID_ENGINE: &str = "JOB_ID=41 SGE_TASK_ID=undefined";
const AD: &str =
    "Args = \"a = b\"\nAcctGroup = \"physics\"\nClusterId = 12\nNumJobStarts = 1\nProcId = 3\n";

fn fields(report: &Value, names: &[&str]) -> Value {
    names
        .iter()
        .map(|&name| report["job"][name].clone())
        .collect()
}

fn under_htcondor(rig: Rig) -> Rig {
    rig.write("scratch/.job.ad", AD);
    let scratch = rig.path("scratch").display().to_string();
    rig.with("_CONDOR_SCRATCH_DIR", &scratch)
        .with("_CONDOR_JOB_AD", &format!("{scratch}/.job.ad"))
}

#[test]
fn each_tells_its_cluster_account_and_partition() {
    let rig = Rig::of(1, A100).with("CUDA_VISIBLE_DEVICES", "0");
    let jobs = [
        (
            "SLURM_JOB_ID=7 SLURM_CLUSTER_NAME=c SLURM_JOB_ACCOUNT=a SLURM_JOB_PARTITION=p",
            json!("c"),
        ),
        (
            "JOB_ID=7 SGE_TASK_ID=1 SGE_CLUSTER_NAME=c SGE_ACCOUNT=a QUEUE=p",
            json!("c"),
        ),
        ("PBS_JOBID=7 PBS_ACCOUNT=a PBS_QUEUE=p", Value::Null),
        ("LSB_JOBID=7 LSB_PROJECT_NAME=a LSB_QUEUE=p", Value::Null),
    ];
    for (job, cluster) in jobs {
        let report = rig.launch(job).report();
        assert_eq!(
            fields(&report, &["cluster", "account", "partition"]),
            json!([cluster, "a", "p"])
        );
    }
    rig.sh("gpurun report show")
        .prints("partition p, account a");
}

#[test]
fn outside_an_array_there_is_no_task() {
    let rig = Rig::of(1, A100).with("CUDA_VISIBLE_DEVICES", "0");
    let jobs = [
        ("LSB_JOBID=7 LSB_JOBINDEX=0", Value::Null),
        ("LSB_JOBID=7 LSB_JOBINDEX=1", json!("1")),
        (GRID_ENGINE, Value::Null),
        ("SLURM_JOB_ID=7 SLURM_ARRAY_TASK_ID=0", json!("0")),
    ];
    for (job, task) in jobs {
        assert_eq!(rig.launch(job).report()["job"]["array_task"], task);
    }
}

#[test]
fn grid_engine_without_a_grant_is_a_shared_machine() {
    let rig = Rig::new(&cards![A100 + "used=9000;procs=11:9000", A100, A100]);
    let _outsider = rig.hold("-d 1");
    for mask in ["", "CUDA_VISIBLE_DEVICES=0,1,2"] {
        let report = rig
            .launch(&format!("{GRID_ENGINE} {mask}"))
            .gets("2")
            .report();
        assert_eq!(
            fields(&report, &["scheduler", "id", "granted_gpus"]),
            json!(["gridengine", "41", null])
        );
    }
    // A build server sets this too.
    assert!(rig.launch("JOB_ID=41 SGE_ROOT=/opt/sge").report()["job"].is_null());
}

#[test]
fn grid_engines_grant_is_job_gpus_or_else_its_resource_map() {
    let job = format!("{GRID_ENGINE} SGE_HGR_gpu='1 2'");
    let rig = Rig::of(4, A100);
    rig.launch(&job).gets("1,2");
    rig.launch(&format!("{job} CUDA_VISIBLE_DEVICES=0,1,2"))
        .refuses(125, "gridengine job 41 was granted 2");
    // Names that count from 1, which the site's prolog has translated.
    rig.launch(&format!(
        "{GRID_ENGINE} SGE_HGR_gpu=GPU1 CUDA_VISIBLE_DEVICES=0"
    ))
    .gets("0");
    rig.launch(&format!("{GRID_ENGINE} SGE_HGR_gpu=1.000000"))
        .gets("0");
    for name in ["SGE_HGR_GPU", "SGE_HGR_Gpu", "SGE_HGR_gpu_card", "SGE_GPU"] {
        rig.launch(&format!("{GRID_ENGINE} {name}=3")).gets("3");
    }
    let rig = with_job_gpus(rig, "$SGE_GPU");
    rig.launch(&format!("{job} SGE_GPU=3"))
        .gets("3")
        .says_only_the_launch_line();
    rig.launch(&job)
        .refuses(122, "was granted no GPU")
        .says("-l gpu=1");
}

#[test]
fn a_flux_job_is_a_job_with_ranks() {
    let rig = Rig::of(4, A100)
        .with("FLUX_JOB_ID", "ƒ3ETxsR9H")
        .with("FLUX_JOB_SIZE", "2");
    let refused = rig
        .launch("CUDA_VISIBLE_DEVICES=-1")
        .refuses(122, "leaves no GPU");
    let cure = refused.stderr.lines().last().unwrap();
    assert!(cure.starts_with("add --gpus-per-task=1"), "{refused:?}");
    let rig = rig.with("CUDA_VISIBLE_DEVICES", "2,3");
    let task = |rank: u32| format!("FLUX_TASK_LOCAL_ID={rank} FLUX_TASK_RANK={rank}");
    let mut first = rig.hold(&task(0));
    // Flux may itself be running in another scheduler's job.
    let report = rig
        .launch(&format!("{} LSB_JOBID=7", task(1)))
        .gets("2,3")
        .report();
    assert_eq!(
        fields(&report, &["scheduler", "id"]),
        json!(["flux", "ƒ3ETxsR9H"])
    );
    let audit = rig
        .sh("gpurun verify --json --require complete gpurun-reports")
        .ok();
    assert_eq!(audit.json()["runs"], 1);
    rig.launch(&task(1)).gets("2,3");
    first.release();
    rig.launch(&format!("{} --per-rank", task(1))).gets("3");
    rig.launch("FLUX_JOB_ID= FLUX_ENCLOSING_ID=f5").gets("2,3");
}

#[test]
fn the_guides_scripts_run_with_the_variables_of_flux_pbs_and_lsf() {
    let rig = Rig::of(2, H100).with("CUDA_VISIBLE_DEVICES", "1");
    rig.script("bin/python", "#!/bin/sh\nenv\n");
    rig.script(
        "bin/flux",
        "#!/bin/sh\nshift 3; FLUX_JOB_ID=f2 FLUX_TASK_LOCAL_ID=0 exec \"$@\"\n",
    );
    let jobs = [
        ("flux", "#flux", "FLUX_ENCLOSING_ID=f1"),
        ("pbs", "#PBS", "PBS_JOBID=7 PBS_O_WORKDIR=."),
        ("lsf", "#BSUB", "LSB_JOBID=7"),
    ];
    for (scheduler, directive, variables) in jobs {
        rig.write("job.sh", code_block("docs/clusters.md", "sh", directive));
        let run = rig.sh(&format!("PATH=bin:$PATH {variables} sh job.sh"));
        assert_eq!(run.gets("1").report()["job"]["scheduler"], scheduler);
    }
}

#[test]
fn torque_lists_the_grant_in_a_file() {
    let rig = Rig::of(4, A100)
        .with("PBS_JOBID", "7.head")
        .with("PBS_GPUFILE", "gpus");
    rig.launch("").refuses(122, "cannot tell");
    let host = rig.sh("uname -n").stdout.trim().to_owned();
    for bytes in as_editors_save(&format!(
        "{host}-gpu3\nother-gpu7-gpu0\n{host}.example-gpu1\n"
    )) {
        rig.write("gpus", bytes);
        rig.launch("").gets("1,3");
    }
    rig.launch("CUDA_VISIBLE_DEVICES=0")
        .refuses(125, "$PBS_GPUFILE (3,1)");
    rig.sh("rm gpus; mkfifo gpus").ok();
    rig.launch("").refuses(122, "cannot tell");
}

#[test]
fn htcondors_job_is_in_its_ad() {
    let rig = under_htcondor(Rig::of(1, A100)).with("CUDA_VISIBLE_DEVICES", "0");
    let job = || {
        fields(
            &rig.launch("").report(),
            &["id", "array_id", "array_task", "restart_count", "account"],
        )
    };
    let with_other_bytes = [AD.as_bytes(), b"Cmd = \"\xe9\"\n"].concat();
    for bytes in as_editors_save(AD).into_iter().chain([with_other_bytes]) {
        rig.write("scratch/.job.ad", bytes);
        assert_eq!(job(), json!(["12.3", "12", "3", 1, "physics"]));
    }
    rig.write(
        "scratch/.job.ad",
        "ClusterId = 12\nProcId = 0\nTotalSubmitProcs = 1\n",
    );
    assert_eq!(job(), json!(["12.0", null, null, null, null]));
    rig.sh("rm scratch/.job.ad").ok();
    assert_eq!(job()[0], rig.path("scratch").to_str().unwrap());
}

#[test]
fn a_pilots_jobs_are_htcondors() {
    let rig = under_htcondor(Rig::of(4, A100))
        .with("SLURM_JOB_ID", "7")
        .with("SLURM_GPUS_ON_NODE", "4");
    let assigned = format!("_CONDOR_AssignedGPUs={}", &uuid(2)[..12]);
    let report = rig.launch(&assigned).gets("2").report();
    assert_eq!(
        fields(&report, &["scheduler", "id", "granted_gpus"]),
        json!(["htcondor", "12.3", 1])
    );
    rig.launch("_CONDOR_AssignedGPUs=10000 CUDA_VISIBLE_DEVICES=10000")
        .refuses(122, "request_gpus");
    rig.launch(&format!("{assigned} CUDA_VISIBLE_DEVICES=0"))
        .refuses(125, "is not within _CONDOR_AssignedGPUs");
    // HTCondor may put two of them on one GPU.
    let _first = rig.hold(&assigned);
    rig.launch(&assigned).exits(121);
    rig.write("scratch/.job.ad", "ClusterId = 13\nProcId = 0\n");
    rig.launch(&assigned).gets("2");
}

#[test]
fn a_pilots_job_is_no_task_of_the_step_that_started_the_pilot() {
    let task = "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_LOCALID=1 SLURM_PROCID=1 SLURM_NTASKS=4";
    let flux = Rig::of(1, A100).with("FLUX_ENCLOSING_ID", "f1");
    for rig in [under_htcondor(Rig::of(1, A100)), flux] {
        rig.launch(&format!("{task} CUDA_VISIBLE_DEVICES=0 --report r.json"))
            .gets("0");
        assert!(rig.json("r.json")["rank"].is_null());
    }
}

#[test]
fn htcondors_cuda_names_are_held_against_the_mask() {
    let rig = under_htcondor(Rig::of(4, A100)).with("_CONDOR_AssignedGPUs", "CUDA3");
    rig.launch("CUDA_VISIBLE_DEVICES=3").gets("3");
    rig.launch("CUDA_VISIBLE_DEVICES=0")
        .refuses(125, "is not within _CONDOR_AssignedGPUs (CUDA3)");
}

#[test]
fn a_job_submitted_from_inside_htcondor_is_not_htcondors() {
    let rig = under_htcondor(Rig::of(4, A100))
        .with("_CONDOR_AssignedGPUs", &uuid(2)[..12])
        .with("SLURM_JOB_ID", "7")
        .with("SLURM_GPUS_ON_NODE", "1")
        .with("CUDA_VISIBLE_DEVICES", "0");
    for sign in [
        "_CONDOR_SCRATCH_DIR=gone",
        "SLURM_SUBMIT_DIR=$_CONDOR_SCRATCH_DIR/sub",
    ] {
        let report = rig
            .launch(sign)
            .gets("0")
            .says_only_the_launch_line()
            .report();
        assert_eq!(fields(&report, &["scheduler", "id"]), json!(["slurm", "7"]));
    }
    // The nearest starter counts for more than the folders.
    for starter in ["slurmstepd", "condor_starter"] {
        rig.script(starter, "#!/bin/sh\n\"$@\"\nexit $?\n");
    }
    rig.sh("./condor_starter ./slurmstepd gpurun env").gets("0");
    rig.sh("_CONDOR_SCRATCH_DIR=gone ./slurmstepd ./condor_starter gpurun env")
        .refuses(125, "htcondor job 12.3");
}

#[test]
fn under_htcondor_the_report_is_at_the_top_of_the_scratch_folder_too() {
    let rig = under_htcondor(Rig::of(1, A100)).with("CUDA_VISIBLE_DEVICES", "0");
    for options in ["--report elsewhere/", "--no-report", "--dry-run"] {
        rig.launch(options).ok();
    }
    rig.sh("gpurun true && gpurun --watch true && gpurun -p h100 true")
        .exits(122);
    let names = rig.files("gpurun-reports");
    assert_eq!((names.len(), &rig.files("scratch")[1..]), (3, &names[..]));
    for name in names {
        assert_eq!(
            rig.read(&format!("scratch/{name}")),
            rig.read(&format!("gpurun-reports/{name}"))
        );
    }
    rig.launch("_CONDOR_SCRATCH_DIR=/nowhere")
        .gets("0")
        .says("may not be brought back");
}

#[test]
fn an_anonymized_export_has_no_jobs_names() {
    let rig = under_htcondor(Rig::of(1, A100)).with("CUDA_VISIBLE_DEVICES", "0");
    rig.write(
        "scratch/.job.ad",
        "ClusterId = 8812345\nProcId = 3\nAcctGroup = \"heronlab\"\n",
    );
    let elsewhere = "_CONDOR_SCRATCH_DIR= _CONDOR_JOB_AD=";
    rig.launch(&format!("_CONDOR_AssignedGPUs={}", &uuid(0)[..12]))
        .ok();
    rig.launch(&format!("{elsewhere} FLUX_JOB_ID=ƒ3ETxsR9H"))
        .ok();
    rig.launch(&format!("{elsewhere} SLURM_JOB_ID=7 SLURM_CLUSTER_NAME=kestrel SLURM_JOB_ACCOUNT=heronlab SLURM_JOB_PARTITION=heronlab-gpu")).ok();
    let exported = rig.sh("gpurun report export --anonymize out gpurun-reports && gpurun verify out && find out && grep -r '' out").ok();
    ["8812345", "heronlab", "kestrel", "3ETxsR9H", &uuid(0)[..12]]
        .into_iter()
        .fold(exported, Run::hides);
}

//! HTCondor, with file transfer: the job runs in a scratch folder that is deleted after it.

use serde_json::{Value, json};

use crate::rig::*;
use crate::{nodes_of, setting};

/// Runs a submit file's jobs to their end. It exits as the last did, with what they printed as stderr.
fn submit(rig: &Rig, file: &str) -> Run {
    rig.write("job.sub", file);
    rig.write("train.py", "");
    rig.sh("rm -f train.log
        condor_submit -terse job.sub >&2 && condor_wait -wait 600 train.log >&2 || { cat train.log >&2; exit 99; }
        cat train*.out train*.err >&2
        exit $(sed -n 's/.*(return value \\([0-9]*\\)).*/\\1/p' train.log | tail -n 1 | grep . || echo 98)")
}

/// The guide's submit file, with other arguments for `env`, and `settings` in place of its last line.
fn submit_command(rig: &Rig, command: &str, settings: &str) -> Run {
    let guide = code_blocks("docs/clusters.md", "condor").remove(0);
    let guide = guide.strip_suffix("queue\n").unwrap();
    submit(rig, &format!("{guide}arguments = {command}\n{settings}\n"))
}

/// The reports that file transfer brought back. Each has exactly the GPUs that HTCondor assigned.
fn returned(rig: &Rig) -> Vec<Value> {
    assert_eq!(rig.files("gpurun-reports"), [""; 0]);
    let mut names = rig.files("");
    names.retain(|name| name.ends_with(".json"));
    let reports: Vec<Value> = names.iter().map(|name| rig.json(name)).collect();
    for report in reports
        .iter()
        .filter(|report| report["outcome"] == "launched")
    {
        let gpus = report["gpus"].as_array().unwrap().iter();
        let ids: Vec<&str> = gpus
            .map(|gpu| &gpu["uuid"].as_str().unwrap()[..12])
            .collect();
        assert_eq!(
            report["masks"]["inherited"]["_CONDOR_AssignedGPUs"],
            ids.join(",")
        );
    }
    reports
}

#[test]
#[ignore = "needs HTCondor"]
fn the_guides_job_brings_its_report_back() {
    let rig = nodes_of(H100);
    let run = submit(&rig, &code_blocks("docs/clusters.md", "condor")[0])
        .ok()
        .says("python train.py");
    // condor_submit has printed the first and last job's ids.
    let id = run.stderr.split(' ').next().unwrap();
    let reports = returned(&rig);
    let job = &reports[0]["job"];
    assert_eq!(
        json!([
            reports.len(),
            job["scheduler"],
            job["id"],
            job["array_task"],
            job["restart_count"],
            job["granted_gpus"]
        ]),
        json!([1, "htcondor", id, null, 0, 1])
    );
    rig.sh("gpurun verify -p h100 *.json").ok();
}

#[test]
#[ignore = "needs HTCondor"]
fn watched_jobs_bring_back_how_they_ended() {
    let rig = nodes_of(H100);
    submit_command(
        &rig,
        "gpurun --watch false",
        "request_gpus = 2\naccounting_group = physics\nqueue 2",
    )
    .exits(1);
    let runs = returned(&rig).into_iter().map(|report| {
        let job = &report["job"];
        json!([
            job["array_task"],
            job["account"],
            job["granted_gpus"],
            report["run"]["exit_code"]
        ])
        .to_string()
    });
    let mut runs: Vec<String> = runs.collect();
    runs.sort();
    assert_eq!(runs, [r#"["0","physics",2,1]"#, r#"["1","physics",2,1]"#]);
}

#[test]
#[ignore = "needs HTCondor"]
fn a_job_gets_no_gpu_that_it_was_not_assigned() {
    let rig = nodes_of(H100);
    submit_command(&rig, "gpurun true", "request_gpus = 0\nqueue").refuses(122, "request_gpus = 1");
    assert_eq!(returned(&rig)[0]["outcome"], "refused");
    submit_command(&rig, "CUDA_VISIBLE_DEVICES=6,7 gpurun true", "queue")
        .refuses(125, "has 2 GPUs, but htcondor job");
}

#[test]
#[ignore = "needs HTCondor and Slurm"]
fn a_job_in_a_pilot_is_htcondors() {
    let rig = nodes_of(H100);
    let _pilot = rig.spawn(&format!(
        "exec srun --gres=gpu:2 --job-name pilot {}/pilot",
        setting("CLUSTER")
    ));
    rig.script(
        "bin/both",
        "#!/bin/sh\necho \"in Slurm's $SLURM_JOB_NAME\"; exec gpurun true\n",
    );
    let run = submit_command(&rig, "both", "+WantsPilot = true\nqueue");
    rig.sh("scancel --name pilot").ok();
    run.ok().says("in Slurm's pilot");
    let job = &returned(&rig)[0]["job"];
    assert_eq!(
        json!([job["scheduler"], job["granted_gpus"]]),
        json!(["htcondor", 1])
    );
}

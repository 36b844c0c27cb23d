//! Grid Engine, which counts GPUs out and does not say which.

use serde_json::json;

use crate::rig::*;
use crate::{cards_of, nodes_of};

/// Runs a script to its end, with what it printed as stderr.
fn qsub(rig: &Rig, options: &str, script: &str) -> Run {
    rig.write("job.sh", script);
    rig.sh(&format!(
        "export -p > variables; rm -f job.sh.*
        timeout 600 qsub -sync y -cwd -j y {options} job.sh >&2; status=$?; cat job.sh.o* >&2; exit $status"
    ))
}

#[test]
#[ignore = "needs Grid Engine"]
fn the_guides_job_is_recorded() {
    let rig = nodes_of(H100);
    let run = qsub(
        &rig,
        "-A physics",
        &code_block("docs/clusters.md", "sh", "#$ -l"),
    )
    .ok()
    .says("python train.py");
    let job = rig.last_report()["job"].take();
    run.says(&format!("Your job {} ", job["id"].as_str().unwrap()));
    assert_eq!(
        json!([
            job["scheduler"],
            job["array_task"],
            job["restart_count"],
            job["account"],
            job["partition"]
        ]),
        json!(["gridengine", null, 0, "physics", "all.q"])
    );
}

#[test]
#[ignore = "needs Grid Engine"]
fn array_tasks_take_a_gpu_each_as_on_a_shared_machine() {
    let rig = nodes_of(H100);
    qsub(&rig, "-t 1-3 -l gpu=1", "gpurun ./meet 3\n").ok();
    let mut cards = cards_of(rig.reports());
    cards.sort();
    assert_eq!(cards, ["0", "1", "2"]);
    rig.sh("ls gpurun-reports")
        .prints("-task1-")
        .prints("-task3-");
}

#[test]
#[ignore = "needs Grid Engine"]
fn a_grant_that_the_site_names_is_taken_whole() {
    let rig = nodes_of(H100);
    qsub(&rig, "-l gpu=2 -v SGE_HGR_gpu='5 6'", "gpurun true\n").ok();
    assert_eq!(cards_of(rig.reports()), ["5,6"]);
    rig.write("root/etc/gpurun/host.toml", "job_gpus = '$SGE_GPU'");
    qsub(&rig, "-l gpu=1 -v SGE_GPU=4", "gpurun true\n").ok();
    assert_eq!(cards_of(vec![rig.last_report()]), ["4"]);
    qsub(&rig, "", "gpurun true\n").refuses(122, "was granted no GPU");
}

#[test]
#[ignore = "needs Grid Engine"]
fn a_watched_job_records_its_end() {
    let rig = nodes_of(H100);
    qsub(&rig, "-l gpu=1", "exec gpurun --watch sh -c 'exit 3'\n").exits(3);
    assert_eq!(rig.last_run()["exit_code"], 3);
}

//! The report is replaced whole, and never over another run's.

use serde_json::{Value, json};

use crate::rig::*;

#[test]
fn a_report_is_followed_to_where_later_launches_move_it() {
    let rig = Rig::of(3, A6000);
    let mut jobs = ["a", "b", "c"]
        .map(|label| rig.hold(&format!("--watch --report r.json --label job={label}")));
    let states = || {
        let state = |name| {
            let report = rig.json(name);
            format!("{} {}", report["labels"]["job"], report["run"]["state"]).replace('"', "")
        };
        ["r.1.json", "r.2.json", "r.json"].map(state)
    };
    jobs[1].release().ok();
    assert_eq!(states(), ["a running", "b exited", "c running"]);
    jobs[0].release().ok();
    jobs[2].release().ok();
    assert_eq!(states(), ["a exited", "b exited", "c exited"]);
}

#[test]
fn and_to_the_new_name_of_its_folder() {
    let rig = Rig::live(&cards![A6000], "");
    rig.watch(
        "--report draft/r.json",
        "card 0 procs=$$:900; sampled; mv draft final; exit 3",
    )
    .exits(3)
    .says_lines(2);
    assert_eq!(rig.json("final/r.json")["run"]["exit_code"], 3);
}

#[test]
fn many_runs_to_one_path_each_keep_their_own_ending() {
    let rig = Rig::of(1, A6000);
    let one = "gpurun -q --watch --allow-busy --report out/r.json --label code=$code sh -c \"exit $code\"";
    rig.sh(&format!("for code in $(seq 24); do {one} & done; wait"))
        .ok()
        .says_lines(0);
    let reports: Vec<Value> = (rig.files("out").iter())
        .map(|name| rig.json(&format!("out/{name}")))
        .collect();
    assert_eq!(reports.len(), 24);
    for report in reports {
        assert_eq!(
            report["run"]["exit_code"].to_string(),
            report["labels"]["code"]
        );
    }
}

#[test]
fn a_deleted_report_stays_deleted_and_its_successor_whole() {
    let rig = Rig::of(2, A6000);
    let mut first = rig.hold("--watch --report r.json");
    rig.sh("rm r.json; gpurun --report r.json true").ok();
    let successor = rig.read("r.json");
    first
        .release()
        .ok()
        .says("r.json: it has been moved or deleted");
    assert_eq!(rig.read("r.json"), successor);

    rig.watch("", "rm -r gpurun-reports; exit 3")
        .exits(3)
        .says("cannot update the report");
    assert!(!rig.path("gpurun-reports").exists());
}

#[test]
fn a_failed_update_keeps_the_last_report_and_the_exit_status() {
    // The launch moves its report into place by another call.
    let rig = Rig::of(1, A6000).with("STANDIN_FAIL", "rename:.json:28");
    rig.watch("", "exit 3")
        .exits(3)
        .says("No space left on device");
    assert_eq!(rig.files("gpurun-reports").len(), 1);
    assert_eq!(rig.last_run()["state"], "running");
}

#[test]
fn an_interim_report_has_the_figures_so_far() {
    let rig = Rig::live(&cards![A6000], "");
    let script = "card 0 procs=$$:900; until grep -q '\"used\": true' $GPURUN_REPORT; do reported; done; kill -9 $PPID; exec sleep 9";
    rig.watch("", script).exits(128 + 9);
    let run = rig.last_run();
    assert_eq!(
        json!([
            run["state"],
            run["exit_code"],
            run["gpus"][0]["peak_memory_mib"]
        ]),
        json!(["running", null, 900])
    );
    assert!(run["seconds"].as_f64().unwrap() >= 2.0);
}

#[test]
fn sigkill_at_any_step_of_the_watcher_leaves_a_valid_report() {
    let rig = Rig::of(1, A6000);
    let mut states = Vec::new();
    for step in 1.. {
        let folder = format!("step{step}");
        let run = rig.sh(&format!(
            "STANDIN_KILL_AT={step} gpurun --watch --allow-busy --report {folder}/ true"
        ));
        for name in rig
            .files(&folder)
            .iter()
            .filter(|name| name.ends_with(".json"))
        {
            let report = rig.json(&format!("{folder}/{name}"));
            assert_eq!(schema_errors(&report), None);
            rig.sh(&format!("gpurun verify {folder}")).ok();
            states.push(report["run"]["state"].clone());
        }
        if run.code() == 0 {
            break;
        }
    }
    assert!(states.contains(&json!("running")) && states.ends_with(&[json!("exited")]));
}

#[test]
fn verify_holds_a_run_against_its_launch() {
    let rig = Rig::of(1, A6000);
    rig.watch("--report r.json", "exit 3").exits(3);
    rig.sh("gpurun verify r.json").ok();
    for (pointer, value, field) in [
        ("/run/state", json!("running"), "run.state"),
        ("/run/signal", json!("SIGKILL"), "run.state"),
        ("/run/gpus/0/uuid", json!(uuid(5)), "run.gpus[].uuid"),
    ] {
        let mut report = rig.json("r.json");
        *report.pointer_mut(pointer).unwrap() = value;
        rig.write("edited.json", report.to_string());
        rig.sh("gpurun verify edited.json").exits(1).prints(field);
    }
}

//! Many runs: `report list`, `show` and `export`, the audit of a whole study, and `--provenance`.

mod anonymity;
mod artifact;
mod checks;
mod counting;
mod ends;
mod guide;
mod listing;
mod logs;
mod provenance;
mod python;
mod repeating;
mod selecting;
mod showing;
mod totals;

use serde_json::{Value, json};

use crate::rig::*;

/// Launches with `line`, and lets `change` make of the report at `path` what the test needs.
fn launch_as(rig: &Rig, line: &str, path: &str, change: impl FnOnce(&mut Value)) -> Value {
    let launch = rig.launch(&format!("{line} --report draft.json")).ok();
    let mut report = launch.report();
    std::fs::remove_file(launch.var("GPURUN_REPORT").unwrap()).unwrap();
    change(&mut report);
    rig.write(path, format!("{report:#}\n"));
    report
}

/// Gives a report the record of a run that lasted `hours`, alone and at 500 W on each GPU. With no
/// exit code, it is still running.
fn ran(report: &mut Value, hours: f64, exit_code: Option<u8>) {
    let gpus = report["gpus"].as_array().unwrap().iter().map(|gpu| {
        json!({
            "uuid": gpu["uuid"], "used": true, "peak_memory_mib": 18640, "shared": false,
            "energy_joules": (hours * 1.8e6) as u64, "xids": [],
        })
    });
    report["run"] = json!({
        "state": if exit_code.is_some() { "exited" } else { "running" },
        "exit_code": exit_code,
        "last_seen": report["time"],
        "seconds": hours * 3600.0,
        "gpus": gpus.collect::<Vec<_>>(),
        "strayed_to": [],
        "libraries": [],
    });
}

fn finished(report: &mut Value) {
    ran(report, 1.0, Some(0));
}

/// Gives a report the provenance of a commit and one package.
fn built_from(report: &mut Value, dirty: bool, torch: &str) {
    let diff = if dirty { "d1" } else { "c0" }.repeat(32);
    report["code"] = json!({"commit": COMMIT, "dirty": dirty, "diff_sha256": diff});
    report["software"] = json!({"executable": "/bin/python", "python_packages": {"torch": torch}});
}

const COMMIT: &str = "9b1f3c7e5a2d4860f1e2d3c4b5a69788c0ffee12";

/// A launch of one rank of a torchrun job.
fn rank(number: u32, size: u32) -> String {
    format!("LOCAL_RANK={number} RANK={number} WORLD_SIZE={size} --per-rank")
}

/// The named members of an object, as a list.
fn pick(object: &Value, names: &[&str]) -> Value {
    names.iter().map(|&name| object[name].clone()).collect()
}

fn listing(rig: &Rig, arguments: &str) -> Value {
    let line = format!("gpurun report list --json {arguments}");
    rig.sh(&line).ok().json()
}

/// One column of `report list`.
fn column(rig: &Rig, arguments: &str, name: &str) -> Value {
    let listed = listing(rig, arguments);
    let runs = listed["runs"].as_array().unwrap();
    runs.iter().map(|run| run[name].clone()).collect()
}

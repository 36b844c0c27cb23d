//! `gpurun verify` on many runs: folders, summaries and `--same`.

use serde_json::json;

use super::altered;
use crate::rig::*;

#[test]
fn a_results_folder_is_summed_up_and_its_other_files_skipped() {
    let rig = Rig::new(&cards![A6000, A6000, A100]);
    for flags in [
        "-d 0 --report runs/a/",
        "-d 1 --report runs/b/deep/",
        "-d 2 --report runs/b/",
        "-p h100 --report runs/refused.json",
    ] {
        rig.launch(flags);
    }
    rig.write("runs/a/metrics.json", "{\"time\": 3, \"loss\": NaN}\n");
    rig.write(
        "runs/a/config.json",
        "{\"hardware_profile\": \"a6000\", \"gpus\": 2}",
    );
    rig.write("runs/a/log.json", "{\"step\": 1}\n{\"step\": 2");
    rig.write(
        "runs/a/predictions.json",
        format!("[{}0]", "0,".repeat(9 << 20)),
    );
    rig.sh("cd runs; mkfifo pipe.json; ln -s . loop; ln -s .. a/up; ln -s b again; ln -s gone dead; ln -s self self").ok();
    let expected = "\
PASSED  FAILED  GPUS  MODEL                  DRIVER     CUDA
     1       0     1  NVIDIA A100-SXM4-80GB  550.54.15  12.4
     2       0     1  NVIDIA RTX A6000       550.54.15  12.4

OK: 3 passed, 0 failed, 6 skipped (5 not a report, 1 refused)
";
    assert_eq!(rig.sh("gpurun verify runs runs/a").ok().stdout, expected);
    rig.sh("gpurun verify runs/refused.json runs/a/config.json missing.json")
        .exits(1)
        .prints("0 passed, 3 failed");
    let result = rig.sh("gpurun verify --json -p a6000 runs").exits(1).json();
    assert_eq!(
        json!([
            result["ok"],
            result["passed"],
            result["failed"],
            result["skipped"]
        ]),
        json!([false, 2, 1, 6])
    );
    let failed = result["files"]
        .as_array()
        .unwrap()
        .iter()
        .find(|file| file["status"] == "failed")
        .unwrap();
    assert_eq!(failed["problems"][0]["found"], "NVIDIA A100-SXM4-80GB");
    rig.sh("cp runs/b/*.json runs/copy.json; gpurun verify runs")
        .ok()
        .prints("a run id repeats in 1 report");
}

#[test]
fn a_folder_with_no_launch_proves_nothing() {
    let rig = Rig::bare();
    rig.sh("mkdir empty; gpurun verify empty")
        .exits(1)
        .prints("nothing is proved");
    assert_eq!(
        rig.sh("gpurun true; gpurun verify --json gpurun-reports")
            .exits(1)
            .json()["skipped"],
        1
    );
}

#[test]
fn same_fails_when_a_field_varies_or_is_unknown() {
    let rig = Rig::new(&cards![A6000, A6000, A100]);
    for flags in [
        "-d 0 --report baseline/",
        "-d 1 --report method/",
        "-d 0,2 --report mixed/",
    ] {
        rig.launch(flags).ok();
    }
    rig.sh("gpurun verify --same name,driver_version baseline method")
        .ok()
        .prints("name is the same in every run: NVIDIA RTX A6000");
    rig.sh("gpurun verify --same uuid baseline method")
        .exits(1)
        .prints("it varies")
        .prints(&format!("1 run  {}  such as method/", uuid(1)));
    rig.sh("gpurun verify --same name mixed").exits(1);
    rig.sh("gpurun verify --same numa_node baseline")
        .exits(1)
        .prints("is unknown");
    rig.sh("gpurun verify --same nmae baseline")
        .refuses(125, "did you mean name?");
    assert_eq!(
        rig.sh("gpurun verify --json --same uuid .").json()["same"][0]["groups"][0]["runs"],
        2
    );
}

#[test]
fn same_name_means_one_model() {
    let rig = Rig::new(&cards![
        "name=NVIDIA GeForce RTX 4090;total=49140",
        "name=geforce rtx 4090;total=46068",
        "name=NVIDIA GeForce RTX 4090;total=24564"
    ]);
    for flags in ["-d 0 --report a/", "-d 0,1 --report b/", "-d 2 --report c/"] {
        rig.launch(flags).ok();
    }
    let same = &rig.sh("gpurun verify --json --same name a b").ok().json()["same"][0];
    assert_eq!(same["groups"].as_array().unwrap().len(), 1);
    assert_eq!(same["groups"][0]["value"], "NVIDIA GeForce RTX 4090");
    assert_eq!(same["groups"][0]["runs"], 2);
    rig.sh("gpurun verify --same name a c")
        .exits(1)
        .prints("it varies, since total memory more than 10% below the largest")
        .prints("1 run  NVIDIA GeForce RTX 4090 with 24564 MiB  such as c/")
        .prints("1 run  NVIDIA GeForce RTX 4090 with 49140 MiB  such as a/");
    let same = &rig
        .sh("gpurun verify --json --same name a c")
        .exits(1)
        .json()["same"][0];
    assert_eq!(same["ok"], false);
    assert_eq!(same["groups"][0]["total_memory_mib"], 24564);
}

#[test]
fn a_bad_run_cannot_slip_out_of_a_folders_audit() {
    let rig = Rig::new(&cards![A6000, H100]);
    rig.launch("-p a6000 --report runs/good.json").ok();
    let bad = rig.launch("-p h100 --report runs/lr0.01").report();
    rig.sh("gpurun verify -p a6000 runs")
        .exits(1)
        .prints("FAIL runs/lr0.01");
    rig.sh("mv runs/lr0.01 runs/.gpurun-1.tmp; gpurun verify -p a6000 runs")
        .ok();
    for outcome in ["refused", "exec_failed", "dry_run"] {
        rig.write(
            "runs/bad.json",
            altered(&bad, &[("/outcome", json!(outcome))]).to_string(),
        );
        rig.sh("gpurun verify -p a6000 runs")
            .exits(1)
            .prints("FAIL runs/bad.json");
        rig.sh("gpurun report show runs/bad.json")
            .ok()
            .says("contradicts itself");
    }
    rig.sh("rm runs/bad.json; gpurun -p t4 --report runs/no.json true; gpurun verify runs runs/no.json")
        .exits(1);
}

#[test]
fn a_long_audit_shows_its_progress_on_a_terminal_alone() {
    let rig = Rig::of(1, A6000);
    rig.launch("--report r.json").ok();
    let slowly =
        "mkfifo slow; (exec 3> slow; sleep 0.3; cat r.json >&3) & gpurun verify slow; rm slow";
    assert!(
        rig.on_terminal(slowly)
            .wait_for_end()
            .contains("checked 1 file")
    );
    assert_eq!(rig.sh(slowly).prints("1 passed").stderr, "");
}

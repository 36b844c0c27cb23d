//! `gpurun verify`, on a laptop with no GPU.

use serde_json::{Value, json};

use crate::rig::*;

fn timan_report() -> Value {
    Rig::of(8, GTX1080).launch("-p timan107_gtx1080").report()
}

fn verify(report: &Value, flags: &str) -> Run {
    let laptop = Rig::bare();
    laptop.write("r.json", report.to_string());
    laptop.sh(&format!("gpurun verify {flags} r.json"))
}

fn altered(report: &Value, changes: &[(&str, Value)]) -> Value {
    let mut report = report.clone();
    for (pointer, value) in changes {
        *report.pointer_mut(pointer).unwrap() = value.clone();
    }
    report
}

#[test]
fn a_report_that_disagrees_with_itself_fails_with_field_wanted_and_found() {
    let report = timan_report();
    verify(&report, "")
        .ok()
        .prints("1 passed, 0 failed, 0 skipped");
    let cases = [
        (
            "/hardware_profile",
            json!("a6000"),
            "hardware_profile: wanted timan107_gtx1080, found a6000",
        ),
        (
            "/cuda_visible_devices",
            json!("7"),
            "cuda_visible_devices: wanted 5, found 7",
        ),
        (
            "/physical_gpu_index",
            json!(7),
            "physical_gpu_index: wanted 5, found 7",
        ),
        (
            "/physical_gpu_uuid",
            json!(uuid(7)),
            "physical_gpu_uuid: wanted GPU-5f1c",
        ),
        (
            "/physical_gpu_name",
            Value::Null,
            "physical_gpu_name: wanted NVIDIA GeForce GTX 1080, found unknown",
        ),
        (
            "/total_memory_mib",
            json!(1),
            "total_memory_mib: wanted 8192, found 1",
        ),
        ("/gpus/0/driver_index", json!(7), "masks.set: wanted GPU 7"),
        ("/gpus", json!([]), "gpus: wanted a GPU, found none"),
        ("/masks/set/CUDA_DEVICE_ORDER", Value::Null, "masks.set"),
        (
            "/masks/inherited",
            json!({"CUDA_VISIBLE_DEVICES": "6,7"}),
            "masks.inherited",
        ),
        (
            "/masks/inherited",
            json!({"CUDA_VISIBLE_DEVICES": "GPU-6f"}),
            "masks.inherited",
        ),
        (
            "/policy/allowed_physical_gpu_indices",
            json!([1]),
            "gpus[0].physical_index: wanted 1, found 5 (its own policy)",
        ),
        ("/gpus/0/remap_failed", json!(true), "gpus[0].remap_failed"),
        ("/simulated", json!(true), "--allow-simulated"),
        (
            "/outcome",
            json!("dry_run"),
            "outcome: wanted launched, found dry_run",
        ),
        (
            "/gpus/0/total_memory_mib",
            json!("x"),
            "gpus[0].total_memory_mib: invalid type",
        ),
    ];
    for (pointer, value, problem) in cases {
        verify(&altered(&report, &[(pointer, value)]), "")
            .exits(1)
            .prints(problem);
    }
}

#[test]
fn changing_a_value_in_both_places_is_caught_by_a_third() {
    let report = timan_report();
    let both = |a, b, value: Value| {
        verify(&altered(&report, &[(a, value.clone()), (b, value)]), "").exits(1)
    };
    both(
        "/cuda_visible_devices",
        "/masks/set/CUDA_VISIBLE_DEVICES",
        json!("7"),
    )
    .prints("wanted GPU 5");
    both(
        "/cuda_visible_devices",
        "/masks/set/CUDA_VISIBLE_DEVICES",
        json!("5,7"),
    )
    .prints("wanted GPU 5");
    both("/physical_gpu_index", "/gpus/0/physical_index", json!(7)).prints("driver_index");
    both("/physical_gpu_name", "/gpus/0/name", json!("NVIDIA H200")).prints("its own policy");
    let amd = Rig::mi210s(2).launch("").report();
    verify(
        &altered(&amd, &[("/masks/set/HIP_VISIBLE_DEVICES", json!("1"))]),
        "",
    )
    .exits(1)
    .prints("masks.set");
    verify(
        &altered(
            &amd,
            &[("/masks/set/ROCR_VISIBLE_DEVICES", json!(amd::amd_uuid(1)))],
        ),
        "",
    )
    .exits(1)
    .prints("masks.set");
}

#[test]
fn the_auditors_profile_is_checked_as_a_launch_would_check_it() {
    let report = Rig::of(2, A6000).launch("-n 2").report();
    verify(&report, "-p a6000").ok();
    let run = verify(&report, "-p timan107_gtx1080")
        .exits(1)
        .prints("gpus[1].name: wanted NVIDIA GeForce GTX 1080");
    run.prints("gpus.length: wanted 1, found 2");
    verify(&report, "-p nonsense").refuses(125, "no profile is named 'nonsense'");
    let laptop = Rig::bare().with("GPURUN_PROFILE", "h100");
    laptop.write("r.json", report.to_string());
    laptop.sh("gpurun verify r.json").ok();
}

#[test]
fn six_field_reports_verify_against_a_profile() {
    let bare = json!({
        "hardware_profile": "timan107_gtx1080", "cuda_visible_devices": "5", "physical_gpu_index": 5, "physical_gpu_uuid": uuid(5),
        "physical_gpu_name": "GeForce GTX 1080", "total_memory_mib": 8119, "policy": {"their": "own"},
    });
    verify(&bare, "-p timan107_gtx1080").ok();
    verify(
        &altered(
            &bare,
            &[
                ("/physical_gpu_index", json!("5")),
                ("/cuda_visible_devices", json!(5)),
            ],
        ),
        "-p timan107_gtx1080",
    )
    .ok();
    verify(&bare, "").exits(1).prints("-p PROFILE");
    let cases: [(&[(&str, Value)], &str); 6] = [
        (
            &[("/hardware_profile", json!("a6000"))],
            "hardware_profile: wanted timan107_gtx1080",
        ),
        (
            &[
                ("/physical_gpu_index", json!(6)),
                ("/cuda_visible_devices", json!("6")),
            ],
            "wanted 5, 7, found 6",
        ),
        (
            &[("/physical_gpu_uuid", json!("GPU-unknown"))],
            "physical_gpu_uuid",
        ),
        (
            &[("/physical_gpu_name", json!("GeForce GTX 1080 Ti"))],
            "found GeForce GTX 1080 Ti",
        ),
        (
            &[("/cuda_visible_devices", json!("5,7"))],
            "cuda_visible_devices: wanted 5, found 5,7",
        ),
        (&[("/physical_gpu_index", json!(5.5))], "physical_gpu_index"),
    ];
    for (changes, problem) in cases {
        verify(&altered(&bare, changes), "-p timan107_gtx1080")
            .exits(1)
            .prints(problem);
    }
}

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
fn a_report_cut_short_anywhere_is_a_failure() {
    let rig = Rig::bare();
    let text = serde_json::to_string_pretty(&timan_report()).unwrap();
    let lengths: Vec<usize> = (0..200).chain((200..text.len()).step_by(97)).collect();
    for &length in &lengths {
        rig.write(&format!("runs/{length}.json"), &text[..length]);
    }
    rig.write("runs/zeros.json", [0; 4096]);
    assert_eq!(
        rig.sh("gpurun verify --json runs").exits(1).json()["failed"],
        lengths.len() + 1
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
fn deep_nesting_in_any_field_overflows_no_stack() {
    let rig = Rig::bare();
    let report = timan_report().to_string();
    let deep = "[".repeat(1_000_000) + &"]".repeat(1_000_000);
    // Unknown fields are skipped, except in the policy, where they are rules.
    for (place, code) in [("{", 0), ("\"gpus\":[{", 0), ("\"policy\":{", 1)] {
        rig.write(
            "r.json",
            report.replacen(place, &format!("{place}\"later\":{deep},"), 1),
        );
        let expected = if code == 0 {
            "1 passed"
        } else {
            "deeper than the limit of 127"
        };
        rig.sh("gpurun verify r.json").exits(code).prints(expected);
    }
    for (levels, cause) in [
        (127, "not a gpurun report"),
        (128, "deeper than the limit of 127"),
    ] {
        rig.write("r.json", "[".repeat(levels) + &"]".repeat(levels));
        rig.sh("gpurun verify r.json").exits(1).prints(cause);
    }
}

#[test]
fn a_report_saved_again_gets_the_same_verdict() {
    let rig = Rig::bare();
    let mut report = timan_report();
    report.sort_all_objects();
    report["gpus"][0]["total_memory_mib"] = json!(8192.0);
    let forged = altered(&report, &[("/physical_gpu_index", json!(7))]);
    for (report, code) in [(report, 0), (forged, 1)] {
        for saved in as_editors_save(&serde_json::to_string_pretty(&report).unwrap()) {
            rig.write("runs/r.json", saved);
            rig.sh("gpurun verify runs").exits(code).prints("GTX 1080");
        }
    }
}

#[test]
fn a_newer_report_is_read_unless_it_has_a_rule_that_cannot_be_evaluated() {
    let mut report = timan_report();
    report["schema_version"] = json!(2);
    report["later"] = json!({"a": 1});
    report["gpus"][0]["later"] = json!(1);
    report["policy"]["request"]["later"] = json!(true);
    verify(&report, "").ok();
    report["policy"]["min_bandwidth"] = json!("1TB/s");
    verify(&report, "")
        .exits(1)
        .prints("policy.min_bandwidth: wanted a rule that this release can evaluate");
}

#[test]
fn limits_refuse_without_reading_everything() {
    let rig = Rig::bare();
    rig.write("deep.json", "[".repeat(1_000_000));
    let run = rig
        .sh("ulimit -v 200000; gpurun verify /dev/zero deep.json")
        .exits(1);
    run.prints("larger than the limit of 16 MiB")
        .prints("deeper than the limit of 127");
}

#[test]
fn a_report_must_agree_with_its_own_request() {
    let rig = Rig::of(2, A6000);
    let report = rig
        .launch("CUDA_VISIBLE_DEVICES=0,1 -d 0,1 --memory 1G --visible-as uuid")
        .report();
    let twice = json!(format!("{0},{0}", uuid(0)));
    let cases: [(&[(&str, Value)], &str); 6] = [
        (
            &[("/policy/request/device", json!(["1", "0"]))],
            "wanted --device 1,0",
        ),
        (
            &[("/policy/request/memory", json!("100GiB"))],
            "wanted at least 102400",
        ),
        (&[("/device", json!("cpu"))], "device: wanted cuda"),
        (&[("/gpus/1/vendor", json!("amd"))], "gpus[1].vendor"),
        (
            &[("/masks/inherited/CUDA_VISIBLE_DEVICES", json!("1"))],
            "masks.inherited",
        ),
        (
            &[
                ("/gpus/1/uuid", json!(uuid(0))),
                ("/gpus/1/pci_address", json!(pci_address(0))),
                ("/masks/set/CUDA_VISIBLE_DEVICES", twice),
            ],
            "wanted another GPU",
        ),
    ];
    for (changes, problem) in cases {
        verify(&altered(&report, changes), "")
            .exits(1)
            .prints(problem);
    }
    let amd = Rig::mi210s(2).launch("").report();
    for inherited in [
        json!({"CUDA_VISIBLE_DEVICES": "1"}),
        json!({"ROCR_VISIBLE_DEVICES": "0,1", "HIP_VISIBLE_DEVICES": ""}),
    ] {
        verify(&altered(&amd, &[("/masks/inherited", inherited)]), "")
            .exits(1)
            .prints("masks.inherited");
    }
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

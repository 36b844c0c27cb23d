//! `gpurun verify`, on a laptop with no GPU.

mod folders;
mod reading;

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

/// Verifies the report with `value` in two places, which must fail.
fn fails_with_both(report: &Value, first: &str, second: &str, value: Value) -> Run {
    let changes = [(first, value.clone()), (second, value)];
    verify(&altered(report, &changes), "").exits(1)
}

#[test]
fn changing_a_value_in_both_places_is_caught_by_a_third() {
    let report = timan_report();
    fails_with_both(
        &report,
        "/cuda_visible_devices",
        "/masks/set/CUDA_VISIBLE_DEVICES",
        json!("7"),
    )
    .prints("wanted GPU 5");
    fails_with_both(
        &report,
        "/cuda_visible_devices",
        "/masks/set/CUDA_VISIBLE_DEVICES",
        json!("5,7"),
    )
    .prints("wanted GPU 5");
    fails_with_both(
        &report,
        "/physical_gpu_index",
        "/gpus/0/physical_index",
        json!(7),
    )
    .prints("driver_index");
    fails_with_both(
        &report,
        "/physical_gpu_name",
        "/gpus/0/name",
        json!("NVIDIA H200"),
    )
    .prints("its own policy");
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

//! What a report says, and what it keeps to itself.

mod secrets;

use serde_json::{Value, json};

use crate::rig::*;

#[test]
fn a_report_has_the_state_of_the_card_and_the_reason_for_each_other() {
    let rig = Rig::new(&cards![
        GTX1080,
        A100 + "minor=1;used=30;procs=11:30;power=250"
    ]);
    let report = rig.sh("CUBLAS_WORKSPACE_CONFIG=:4096:8 OTHER=1 gpurun -p a100 --allow-busy --label seed=1=2 env A=1 env").report();
    let expected = [
        ("/gpus/0/pci_address", json!("0000:1b:00.0")),
        ("/gpus/0/minor", json!(1)),
        ("/gpus/0/architecture", json!("8.0")),
        ("/gpus/0/free_memory_mib", json!(81890)),
        (
            "/gpus/0/processes",
            json!([{"pid": 11, "used_memory_mib": 30}]),
        ),
        ("/gpus/0/ecc", json!(true)),
        ("/gpus/0/mig", json!(false)),
        ("/gpus/0/uncorrected_ecc_errors", json!(0)),
        ("/gpus/0/power_limit_watts", json!(250)),
        ("/gpus/0/max_sm_clock_mhz", json!(2100)),
        ("/gpus/0/application_memory_clock_mhz", json!(8001)),
        ("/gpus/0/vbios_version", json!("94.02.5C.00.02")),
        ("/passed_over/0/uuid", json!(uuid(0))),
        ("/driver_version", json!("550.54.15")),
        ("/cuda_version", json!("12.4")),
        ("/nvml_version", json!("12.550.54.15")),
        ("/command", json!(["env", "A=1", "env"])),
        ("/labels", json!({"seed": "1=2"})),
        ("/variables", json!({"CUBLAS_WORKSPACE_CONFIG": ":4096:8"})),
        ("/policy/source", json!("built-in")),
        ("/uid", json!(nix::unistd::getuid().as_raw())),
        ("/gpurun_version", json!(env!("CARGO_PKG_VERSION"))),
        ("/claim_folder", json!(rig.path("claims"))),
        (
            "/working_directory",
            json!(rig.path("").canonicalize().unwrap()),
        ),
        (
            "/host/name",
            json!(nix::unistd::gethostname().unwrap().to_str()),
        ),
        ("/waited_ms", json!(0)),
    ];
    for (pointer, value) in expected {
        assert_eq!(report.pointer(pointer), Some(&value), "{pointer}");
    }
    assert!(humantime::parse_rfc3339(report["time"].as_str().unwrap()).is_ok());
}

#[test]
fn a_refusal_is_reported_with_its_reasons() {
    let rig = Rig::of(1, GTX1080);
    let run = rig
        .launch("-p a6000")
        .refuses(122, "no GPU here meets profile a6000");
    let report = rig.last_report();
    assert_eq!(
        [
            &report["outcome"],
            &report["gpus"],
            &report["physical_gpu_name"]
        ],
        [&json!("refused"), &json!([]), &Value::Null]
    );
    assert_eq!(
        format!("gpurun: {}\n", report["error"]["message"].as_str().unwrap()),
        run.stderr
    );
    assert_eq!(report["passed_over"][0]["name"], "NVIDIA GeForce GTX 1080");
}

#[test]
fn secrets_reach_the_command_and_no_file() {
    let rig = Rig::of(1, A6000).with("AWS_SECRET_ACCESS_KEY", "hunter0");
    rig.profile("p", "[env]\nWANDB_API_KEY = 'hunter1'\nURL = 'https://ana:hunter2@host/'\nXLA_FLAGS = '--token=hunter7'\n");
    let script = r#"gpurun -v -p p --label token=hunter3 -- sh -c 'echo $WANDB_API_KEY $*' sh --hf-token hunter4 API_KEY=hunter5"#;
    let run = rig
        .sh(script)
        .ok()
        .prints("hunter1 --hf-token hunter4 API_KEY=hunter5");
    assert!(!run.stderr.contains("hunter"));
    rig.sh("gpurun 'train --password hunter6'")
        .refuses(127, "train --password");
    rig.sh("grep -r hunter gpurun-reports claims").exits(1);
    assert_eq!(
        rig.reports()[0]["policy"]["env"]["URL"],
        "https://ana:***@host/"
    );
}

#[test]
fn text_from_outside_stays_text() {
    let rig = Rig::new(&cards![A6000 + "name=RTX\x1b[2J\"\\"])
        .with("SLURM_JOB_ID", "../\x1b]0;x\x07")
        .with("CUDA_VISIBLE_DEVICES", "0");
    rig.sh("gpurun -v --label \"$(printf 'a\\033=b\\nc')\" true")
        .ok()
        .hides("\x1b");
    assert_eq!(rig.last_report()["physical_gpu_name"], "RTX\x1b[2J\"\\");
    for command in [
        "list",
        "-p a6000 true",
        "profile init",
        "report show gpurun-reports/$(ls gpurun-reports | head -1)",
        "verify -p a6000 .",
    ] {
        rig.sh(&format!("gpurun {command}")).hides("\x1b");
    }
    assert!(
        rig.files("gpurun-reports")
            .iter()
            .all(|name| name.bytes().all(|byte| byte.is_ascii_graphic()))
    );
}

#[test]
fn a_dry_run_prints_the_report_and_claims_writes_and_runs_nothing() {
    let rig = Rig::of(2, A6000);
    let report = rig.sh("gpurun --dry-run -p a6000 -- touch ran").ok().json();
    assert_eq!(
        (&report["outcome"], &report["physical_gpu_index"]),
        (&json!("dry_run"), &json!(0))
    );
    assert_eq!(
        (schema_errors(&report), rig.files("")),
        (None, vec!["machine".to_owned()])
    );
    let _holder = rig.hold("");
    assert_eq!(rig.sh("gpurun --dry-run").json()["physical_gpu_index"], 1);
    assert_eq!(
        rig.sh("gpurun --dry-run --wait -n 2")
            .exits(121)
            .says("claimed by")
            .json()["outcome"],
        "refused"
    );
    assert_eq!((rig.claim_files().len(), rig.reports().len()), (1, 1));
}

#[test]
fn a_dry_run_on_a_login_node_checks_the_profile_alone() {
    for rig in [Rig::bare(), Rig::of(1, A6000).driver("init=9")] {
        let report = rig
            .sh("gpurun --dry-run -p a6000 -- only-on-the-nodes")
            .ok()
            .says("no GPU driver here")
            .json();
        assert_eq!(
            (
                &report["physical_gpu_uuid"],
                &report["cuda_visible_devices"]
            ),
            (&Value::Null, &Value::Null)
        );
        assert_eq!(schema_errors(&report), None);
        rig.sh("gpurun --dry-run -p nonsense")
            .refuses(125, "no profile is named 'nonsense'");
    }
    Rig::of(1, A6000)
        .driver("init=18")
        .sh("gpurun --dry-run")
        .exits(123)
        .says("version");
}

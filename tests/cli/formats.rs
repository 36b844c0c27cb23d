//! Files stored by each released format version still open. The samples were written against the stand-in drivers.

use serde_json::{Value, json};

use crate::rig::*;

fn with_samples(rig: Rig) -> Rig {
    rig.sh(concat!(
        "cp -r '",
        env!("CARGO_MANIFEST_DIR"),
        "/tests/formats/1' old"
    ))
    .ok();
    rig
}

/// Every field of `old` is in `new`, with the same value.
fn is_within(old: &Value, new: &Value) -> bool {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => old
            .iter()
            .all(|(key, old)| new.get(key).is_some_and(|new| is_within(old, new))),
        (Value::Array(old), Value::Array(new)) => {
            old.len() == new.len() && old.iter().zip(new).all(|(old, new)| is_within(old, new))
        }
        _ => old == new,
    }
}

#[test]
fn reports_fit_the_schema_and_get_their_verdicts() {
    let rig = with_samples(Rig::bare());
    for name in rig.files("old/reports") {
        assert_eq!(
            schema_errors(&rig.json(&format!("old/reports/{name}"))),
            None
        );
        assert_eq!(
            rig.sh(&format!("gpurun report show old/reports/{name}"))
                .ok()
                .stderr,
            ""
        );
    }
    rig.sh("gpurun verify old/reports")
        .exits(1)
        .prints("FAIL old/reports/simulated.json")
        .prints("6 passed, 1 failed, 3 skipped");
    rig.sh("cd old/reports; gpurun verify -p timan107_gtx1080 launched.json cgroup.json")
        .ok();
}

#[test]
fn a_profile_gives_the_policy_and_the_report_that_it_gave() {
    let rig = with_samples(Rig::new(&cards![
        A6000 + "link=1;procs=11:5;used=5",
        A6000 + "link=1"
    ]));
    let (mut old, new) = (
        rig.json("old/reports/several.json"),
        rig.sh("cp old/profile.toml paper.toml; gpurun -p paper.toml env")
            .report(),
    );
    let of_the_moment = [
        "/run_id",
        "/time",
        "/pid",
        "/uid",
        "/user",
        "/host",
        "/command",
        "/working_directory",
        "/claim_folder",
        "/policy/source",
        "/gpurun_version",
    ];
    for pointer in of_the_moment {
        *old.pointer_mut(pointer).unwrap() = new.pointer(pointer).unwrap().clone();
    }
    assert!(is_within(&old, &new), "{new:#}");
}

#[test]
fn a_snapshot_opens_whole() {
    let rig = with_samples(Rig::bare());
    let (old, new) = (
        rig.json("old/snapshot.json"),
        rig.sh("gpurun list --json --simulate old/snapshot.json")
            .json(),
    );
    assert!(
        is_within(&old["gpus"], &new["gpus"]) && is_within(&old["drivers"], &new["drivers"]),
        "{new:#}"
    );
}

#[test]
fn watched_runs_fit_the_schema_and_are_shown_and_judged() {
    let rig = Rig::bare();
    rig.sh(concat!(
        "cp -r '",
        env!("CARGO_MANIFEST_DIR"),
        "/tests/formats/1-watched' old"
    ))
    .ok();
    for (name, shown) in [
        ("exited", "exit 0 after 3s"),
        ("running", "unknown: it was last seen running"),
        ("signalled", "Xid 79"),
        ("strayed", "strayed to"),
    ] {
        assert_eq!(schema_errors(&rig.json(&format!("old/{name}.json"))), None);
        rig.sh(&format!("gpurun report show old/{name}.json"))
            .ok()
            .prints(shown)
            .prints("load   ███");
    }
    rig.sh("gpurun verify old")
        .exits(1)
        .prints("FAIL old/strayed.json")
        .prints("3 passed, 1 failed");
}

#[test]
fn an_anonymized_artifact_verifies_whole_and_in_part_and_can_be_exported_again() {
    let rig = Rig::bare();
    let sample = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/1-artifact");
    rig.sh(&format!(
        "cp -r '{sample}' old; gpurun report export --anonymize new old"
    ))
    .ok();
    for path in ["old", "old/reports", "new"] {
        rig.sh(&format!("gpurun verify {path}"))
            .ok()
            .prints("The files match")
            .prints("2 passed, 0 failed");
    }
    rig.sh("gpurun verify --require finished,used,alone,healthy old/reports/exited.json")
        .ok();
}

#[test]
fn claims_and_tickets_are_honoured_while_they_are_locked() {
    for (sample, name, reason) in [
        ("released.claim", "x.claim", "claimed by ana"),
        ("released.ticket", "1-x.ticket", "held for ana"),
        (
            "in-a-line.ticket",
            "1-0123456789ab-x-1.ticket",
            "held for ana",
        ),
    ] {
        let rig = Rig::of(1, A6000);
        let path = format!("claims/{name}");
        rig.write(&path, document(&format!("tests/formats/1-claims/{sample}")));
        let file = std::fs::File::open(rig.path(&path)).unwrap();
        file.lock().unwrap();
        let promise = std::time::SystemTime::now() + std::time::Duration::from_secs(600);
        file.set_modified(promise).unwrap();
        rig.launch("").refuses(121, reason);
        file.unlock().unwrap();
        rig.launch("").gets("0");
    }
}

#[test]
fn a_run_with_its_interruption_survivors_libraries_and_container_opens_whole() {
    let rig = Rig::bare();
    rig.write(
        "old.json",
        document("tests/formats/1-in-full/interrupted.json"),
    );
    assert_eq!(schema_errors(&rig.json("old.json")), None);
    let mut shown = rig.sh("gpurun report show old.json").ok();
    for part in [
        "exit 0 on SIGTERM",
        "left running",
        "libcudart  12.4.127 (build 85e010b7ac7b)",
        "namespace",
        "docker",
        "LOADEDMODULES=cuda/12.4",
    ] {
        shown = shown.prints(part);
    }
    rig.sh("gpurun verify old.json && gpurun report export --anonymize out old.json")
        .ok();
    rig.sh("gpurun verify --require used,clean old.json").ok();
    rig.sh("gpurun verify --require finished old.json").exits(1);
}

/// Three detached launches on one GPU: one failed, one was cancelled in the queue and one was killed there.
#[test]
fn a_detached_sweep_is_listed_shown_judged_and_exported() {
    let rig = Rig::bare();
    let sample = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/1-detached");
    rig.sh(&format!("cp -r '{sample}/reports' old")).ok();
    for (name, shown) in [
        ("failed", "failed: exit 1"),
        ("cancelled", "cancelled by SIGTERM"),
    ] {
        assert_eq!(schema_errors(&rig.json(&format!("old/{name}.json"))), None);
        rig.sh(&format!("gpurun report show old/{name}.json"))
            .ok()
            .prints("detached")
            .prints(shown);
        rig.sh(&format!("gpurun report show --command old/{name}.json"))
            .ok()
            .prints("OMP_NUM_THREADS=4 gpurun --profile=a6000");
    }

    let listed = rig.sh("gpurun report list --json old").ok();
    let runs = listed.json()["runs"].take();
    assert_eq!(runs[0]["end"], "failed");
    assert_eq!(
        runs[0]["log"],
        "/home/ana/project/gpurun-reports/5b922eb1e46dc85f5a8aefe30bbc4bc7.log"
    );
    assert_eq!(runs[1]["end"], "not_started");
    let unreported = "old/6af7c54a7290d79df4c13c981a2b8f2e.log";
    assert!(listed.stderr.contains(unreported), "{}", listed.stderr);

    rig.sh("gpurun report export --anonymize new old").ok();
    assert_eq!(rig.files("new/reports"), ["cancelled.json", "failed.json"]);
    for path in ["old", "new"] {
        rig.sh(&format!("gpurun verify -p a6000 --require used {path}"))
            .ok()
            .prints("1 passed, 0 failed, 1 skipped");
    }
}

#[test]
fn a_host_files_defaults_hold_and_a_users_come_before_them() {
    let rig = Rig::of(2, A6000).with("GPURUN_HOST_FILE", "host.toml");
    let dry_run = || rig.sh("gpurun --dry-run").json();
    rig.write("host.toml", document("tests/formats/1-detached/host.toml"));
    let report = dry_run();
    assert_eq!(report["physical_gpu_index"], 1);
    assert_eq!(
        report["policy"]["request"],
        json!({"wait": "30m", "watch": true})
    );

    rig.write(
        "home/.config/gpurun/defaults.toml",
        document("tests/formats/1-detached/defaults.toml"),
    );
    assert_eq!(
        dry_run()["policy"]["request"],
        json!({
            "wait": "2h", "watch": true, "provenance": false,
            "check_cuda": false, "confine": false, "clean_up": true,
        })
    );
}

//! Reports that were saved again, damaged, or written by a later release.

use serde_json::json;

use super::{altered, timan_report, verify};
use crate::rig::*;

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
fn what_is_not_json_is_quoted() {
    let rig = Rig::bare();
    rig.write("r.json", "{\"total_memory_mib\": NaN}");
    rig.sh("gpurun report show r.json")
        .refuses(125, "line 1 column 22, at \"NaN}\"");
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
fn utf16_without_a_mark_fails_the_audit_and_is_told_how_to_be_saved() {
    let rig = Rig::bare();
    let text = timan_report().to_string();
    rig.write("runs/good.json", &text);
    for unit in [u16::to_le_bytes, u16::to_be_bytes] {
        let saved: Vec<u8> = text.encode_utf16().flat_map(unit).collect();
        rig.write("runs/r.json", saved);
        rig.sh("gpurun verify runs")
            .exits(1)
            .prints("FAIL runs/r.json")
            .prints("line 1 is not UTF-8 text; save the file as UTF-8");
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

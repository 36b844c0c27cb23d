//! `gpurun verify` on large folders, beside merely parsing them with jq.

use crate::rig::*;
use crate::{command, peak_megabytes, race};

pub fn verify() {
    let rig = Rig::of(8, A6000).with("LD_PRELOAD", "");
    let run = rig.launch("-p a6000");
    let (report, run_id) = (
        std::fs::read_to_string(run.var("GPURUN_REPORT").unwrap()).unwrap(),
        run.var("GPURUN_RUN_ID").unwrap(),
    );
    for (folder, count) in [("small", 10_000), ("large", 100_000)] {
        for number in 0..count {
            rig.write(
                &format!("{folder}/{number}.json"),
                report.replace(run_id, &format!("{number:032x}")),
            );
        }
    }
    rig.sh("sync").ok();
    let mut jq = command(&rig, "jq", &["empty"]);
    jq.args(
        rig.files("small")
            .iter()
            .map(|name| format!("small/{name}")),
    );
    // The small folder ten times over, so that both samples last as long and meet as much of the machine's noise.
    let small = command(
        &rig,
        "/bin/sh",
        &[
            "-ec",
            "for n in $(seq 10); do gpurun verify -p a6000 small; done",
        ],
    );
    let [jq, small, large] = race(
        5,
        [
            jq,
            small,
            command(&rig, BINARY, &["verify", "-p", "a6000", "large"]),
        ],
    );
    let small = small / 10.0;
    println!(
        "10,000 reports of {} bytes: jq empty {jq:.0} ms, verify {small:.0} ms ({:.2} x)",
        report.len(),
        small / jq
    );
    let peak = peak_megabytes(&rig, "gpurun verify --json --same name -p a6000 large");
    println!(
        "100,000 reports: {large:.0} ms ({:.1} x), peak memory {peak:.0} MB",
        large / small
    );
}

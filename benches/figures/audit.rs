//! `gpurun verify` and `gpurun report list` on large folders, beside merely parsing them with jq.

use crate::rig::*;
use crate::{command, peak_megabytes, race};

pub fn verify() {
    let rig = folders_of_reports("");
    time_beside_jq(&rig, &["verify -p a6000"]);
    print_peak(&rig, "verify --json --same name -p a6000");
}

/// The reports are those of watched runs, so that every column and total has work to do.
pub fn listing() {
    let rig = folders_of_reports("--watch --label arm=baseline --label seed=1");
    let forms = ["report list", "report list --csv"];
    time_beside_jq(&rig, &forms);
    for form in forms.into_iter().chain(["report list --json"]) {
        print_peak(&rig, form);
    }
}

/// The folders `small` and `large`, of one launch's report under many run ids.
fn folders_of_reports(options: &str) -> Rig {
    let rig = Rig::of(8, A6000).with("LD_PRELOAD", "");
    let run = rig.launch(&format!("-p a6000 {options}"));
    let report = std::fs::read_to_string(run.var("GPURUN_REPORT").unwrap()).unwrap();
    let run_id = run.var("GPURUN_RUN_ID").unwrap();
    for (folder, count) in [("small", 10_000), ("large", 100_000)] {
        for number in 0..count {
            let copy = report.replace(run_id, &format!("{number:032x}"));
            rig.write(&format!("{folder}/{number}.json"), copy);
        }
    }
    rig.sh("sync").ok();
    println!("reports of {} bytes", report.len());
    rig
}

fn time_beside_jq(rig: &Rig, subcommands: &[&str]) {
    for subcommand in subcommands {
        let mut jq = command(rig, "jq", &["empty"]);
        let files = rig.files("small");
        jq.args(files.iter().map(|name| format!("small/{name}")));
        // The small folder ten times over, so that both samples last as long and meet as much of the machine's noise.
        let small = format!("for n in $(seq 10); do gpurun {subcommand} small; done");
        let large = format!("gpurun {subcommand} large");
        let [small, large] = [small, large].map(|line| command(rig, "/bin/sh", &["-ec", &line]));
        let [jq, small, large] = race(5, [jq, small, large]);
        let small = small / 10.0;
        println!(
            "10,000 reports: jq empty {jq:.0} ms, {subcommand} {small:.0} ms ({:.2} x)",
            small / jq
        );
        println!("100,000 reports: {large:.0} ms ({:.1} x)", large / small);
    }
}

fn print_peak(rig: &Rig, subcommand: &str) {
    let peak = peak_megabytes(rig, &format!("gpurun {subcommand} large"));
    println!("100,000 reports: {subcommand}: peak memory {peak:.0} MB");
}

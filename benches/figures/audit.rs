//! `gpurun verify`, `report list` and `report export` on large folders, beside merely parsing them with jq.

use serde_json::{Map, json};

use crate::rig::*;
use crate::{command, peak_megabytes, race};

pub fn verify() {
    let rig = folders_of_reports("");
    time_beside_jq(&rig, &["verify -p a6000"]);
    print_peak(&rig, "verify --json --same name -p a6000");
    sweep();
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

/// A sweep with a folder for each run, whose reports have one name and a long list of packages.
fn sweep() {
    let rig = Rig::of(8, A6000).with("LD_PRELOAD", "");
    let mut report = rig.launch("-p a6000").report();
    let packages = (0..300).map(|number| (format!("package-{number}"), json!("1.2.3")));
    report["software"] = json!({"python_packages": packages.collect::<Map<_, _>>()});
    for count in [2_000, 20_000] {
        for number in 0..count {
            report["run_id"] = format!("{number:032x}").into();
            // With a seed of its own, each run is another setup to `--same all`.
            report["variables"] = json!({"PYTHONHASHSEED": number.to_string()});
            rig.write(
                &format!("s{count}/{number}/report.json"),
                report.to_string(),
            );
        }
        rig.sh("sync").ok();
        // Each report is synced, so the disk has a say in this figure.
        let export = format!("gpurun report export out s{count}/*/report.json");
        let [export] = race(
            3,
            [command(
                &rig,
                "/bin/sh",
                &["-ec", &format!("rm -rf out; {export}")],
            )],
        );
        println!("{count} reports: export {export:.0} ms");
        // Each link doubles the number of paths, and fails the audit as an added file.
        rig.sh("cd out; for n in $(seq 27); do mkdir $n; ln -s ../$((n + 1)) $n/a; ln -s ../$((n + 1)) $n/b; done")
            .ok();
        for (arguments, code) in [
            (format!("--same software.python_packages s{count}"), 0),
            (format!("--same all s{count}"), 1),
            ("out".into(), 1),
        ] {
            let line = format!("gpurun verify {arguments}; test $? = {code}");
            let [time] = race(3, [command(&rig, "/bin/sh", &["-c", &line])]);
            let peak = peak_megabytes(&rig, &format!("sh -c '{line}'"));
            println!("{count} reports: verify {arguments}: {time:.0} ms, peak memory {peak:.0} MB");
        }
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

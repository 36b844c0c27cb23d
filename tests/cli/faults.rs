//! A hostile moment, disk or account.

use crate::rig::*;

#[test]
fn sigkill_at_any_step_leaves_no_partial_report_no_lost_one_and_no_live_claim() {
    let rig = Rig::of(1, A6000);
    let mut kills = 0;
    for step in 1.. {
        rig.sh("rm -rf out; mkdir out").ok();
        rig.write("out/r.json", "\"earlier\"");
        let run = rig.launch(&format!("STANDIN_KILL_AT={step} --report out/r.json"));
        let visible = rig
            .files("out")
            .into_iter()
            .filter(|name| !name.starts_with('.'));
        let reports: Vec<_> = visible
            .map(|name| rig.json(&format!("out/{name}")))
            .collect();
        assert!(
            reports.iter().any(|report| report == "earlier"),
            "step {step}"
        );
        assert!(
            reports
                .iter()
                .all(|report| report == "earlier" || schema_errors(report).is_none()),
            "step {step}"
        );
        // The probe, which dies with its parent, may hold the folder's descriptors a moment longer.
        eventually("the GPU", || rig.launch("--no-report").code() == 0);
        if run.code() == 0 {
            break;
        }
        run.exits(137);
        kills += 1;
    }
    assert!(kills > 30, "only {kills} steps were tried");
}

#[test]
fn a_full_or_failing_disk_stops_the_launch_and_loses_nothing() {
    let faults = [
        ("write:/out/:28", "No space left"),
        ("fsync:.tmp:122", "Quota exceeded"),
        ("open:.tmp:30", "Read-only file system"),
    ];
    for (fault, cause) in faults {
        let rig = Rig::of(1, A6000).with("STANDIN_FAIL", fault);
        rig.write("out/r.json", "earlier");
        rig.launch("--report out/r.json").refuses(125, cause);
        assert_eq!(
            (rig.files("out"), rig.read("out/r.json")),
            (vec!["r.json".to_owned()], "earlier".to_owned())
        );
        assert!(rig.claim_files().is_empty());
        rig.launch("--report out/r.json -p h100")
            .refuses(122, cause);
    }
    let rig = Rig::of(1, A6000);
    rig.launch("STANDIN_FAIL=write:.claim:28")
        .refuses(125, "No space left");
    assert!(rig.claim_files().is_empty());
    rig.sh("gpurun list > /dev/full")
        .exits(125)
        .says("No space left");
}

#[test]
fn a_read_only_or_deleted_working_folder_matters_only_to_the_report() {
    let rig = Rig::of(1, A6000);
    rig.launch("STANDIN_FAIL=access:gpurun-test-:30")
        .refuses(125, "Read-only file system")
        .says("--no-report");
    let in_deleted = |flags: &str| {
        rig.sh(&format!(
            "top=$PWD; mkdir gone; cd gone; rmdir ../gone; gpurun {flags} env"
        ))
    };
    in_deleted("").refuses(125, "the working folder has been deleted");
    assert!(in_deleted("--report $top/r.json").gets("0").report()["working_directory"].is_null());
}

#[test]
fn a_closed_or_broken_stderr_changes_no_outcome() {
    let rig = Rig::of(1, A6000);
    for state in ["close=2", "deadpipe=2"] {
        rig.sh(&format!("process {state} -- gpurun -v env"))
            .gets("0");
        rig.sh(&format!("process {state} -- gpurun -p h100 env"))
            .exits(122);
    }
}

#[test]
fn a_reader_that_has_gone_is_no_error() {
    let rig = Rig::of(80, A6000);
    for command in [
        "list --json",
        "report schema",
        "completions bash",
        "--help",
        "profile list",
    ] {
        assert_eq!(
            rig.sh(&format!("process deadpipe=1 -- gpurun {command}"))
                .ok()
                .stderr,
            ""
        );
    }
    assert_eq!(rig.sh("gpurun list --json | head -n 1").stderr, "");
    rig.sh("process deadpipe=1 -- gpurun verify machine")
        .exits(1);
    rig.sh("gpurun list >&-")
        .exits(125)
        .says("cannot write to standard output");
}

#[test]
fn no_home_is_needed() {
    Rig::of(1, A6000)
        .sh("unset HOME; gpurun -p a6000 env")
        .gets("0");
}

#[test]
fn sixty_four_descriptors_are_enough() {
    let rig = Rig::of(80, A6000);
    let _holders: Vec<Background> = (0..70).map(|_| rig.hold("--no-report")).collect();
    rig.sh("ulimit -n 64; gpurun -- gpurun -- process show")
        .ok();
    assert!(rig.read("state").contains("fd 62\nfd 63\n"));
    rig.sh("ulimit -n 64; gpurun -n all --wait=200ms true")
        .refuses(121, "a longer --wait");
}

#[test]
fn a_limit_on_file_size_is_an_error_and_no_silent_death() {
    let rig = Rig::of(1, A6000);
    for (blocks, what) in [(0, "claim folder"), (2, "cannot write a report")] {
        rig.sh(&format!("ulimit -f {blocks}; gpurun env"))
            .refuses(125, "File too large")
            .says(what);
    }
    assert!(rig.claim_files().is_empty() && rig.files("gpurun-reports").is_empty());
}

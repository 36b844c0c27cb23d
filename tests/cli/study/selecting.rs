//! `--latest`, the filters of `verify` and `export`, and which reports are read when no path is given.

use super::*;

/// Writes `res/NAME.json` for a watched launch that exited with `code`.
fn attempt(rig: &Rig, name: &str, line: &str, code: u8) {
    let path = format!("res/{name}.json");
    launch_as(rig, line, &path, |report| ran(report, 1.0, Some(code)));
}

/// The names of the files that `report list` takes its runs from.
fn listed(rig: &Rig, arguments: &str) -> String {
    let paths = column(rig, arguments, "path");
    let paths = paths.as_array().unwrap().iter().flat_map(Value::as_str);
    let names = paths.map(|path| path.trim_start_matches("res/").trim_end_matches(".json"));
    names.collect::<Vec<_>>().join(" ")
}

/// Seed 1 failed and was run again, seed 2 went well, and seed 3 failed twice.
fn sweep() -> Rig {
    let rig = Rig::of(2, A6000);
    for (name, code) in [("1a", 1), ("2a", 0), ("3a", 1), ("1b", 0), ("3b", 1)] {
        attempt(&rig, name, &format!("--label seed={name:.1}"), code);
    }
    rig
}

#[test]
fn a_failure_drops_out_once_it_has_been_run_again() {
    let rig = sweep();
    assert_eq!(listed(&rig, "--where end=failed res"), "1a 3a 3b");
    assert_eq!(listed(&rig, "--latest res"), "2a 1b 3b");
    assert_eq!(listed(&rig, "--where 'end!=ok' --latest res"), "3b");
}

#[test]
fn a_failure_that_is_left_out_for_a_run_beside_it_is_named() {
    let rig = sweep();
    rig.sh("gpurun report list --latest res").says_lines(0);
    let report = launch_as(&rig, "", "res/a.json", |report| {
        ran(report, 1.0, Some(1));
        report["run"]["last_seen"] = "2100-01-01T00:00:00Z".into();
    });
    attempt(&rig, "b", "", 0);
    let id = &report["run_id"].as_str().unwrap()[..8];
    rig.sh("gpurun report list --latest res")
        .says(&format!("--latest leaves out 1 failed run ({id})"));
}

#[test]
fn users_who_have_no_account_are_told_apart() {
    let rig = Rig::of(1, A6000);
    for uid in [2001, 2002] {
        launch_as(&rig, "", &format!("res/{uid}.json"), |report| {
            (report["user"], report["uid"]) = (Value::Null, uid.into());
        });
    }
    let users = column(&rig, "--latest res", "user");
    assert_eq!(users, json!(["uid 2001", "uid 2002"]));
}

#[test]
fn only_the_same_work_replaces_an_attempt() {
    type Change = fn(&mut Value);
    let cases: [(Change, &str); 9] = [
        (|it| it["host"]["name"] = "other".into(), "b"),
        (|it| it["policy"]["request"]["memory"] = "1GiB".into(), "b"),
        (|it| it["working_directory"] = "/other".into(), "a b"),
        (|it| it["command"] = json!(["env", "-0"]), "a b"),
        (|it| it["labels"]["seed"] = "1".into(), "a b"),
        (|it| it["user"] = "somebody".into(), "a b"),
        (|it| it["simulated"] = true.into(), "a b"),
        (|it| it["attached"] = true.into(), "a b"),
        (|it| it["outcome"] = "dry_run".into(), "a"),
    ];
    let rig = Rig::of(1, A6000);
    attempt(&rig, "a", "", 1);
    for (number, (change, kept)) in cases.into_iter().enumerate() {
        launch_as(&rig, "", "res/b.json", change);
        assert_eq!(listed(&rig, "--latest res"), kept, "case {number}");
    }
    for name in ["a", "b"] {
        let six_fields = &code_blocks("docs/reports.md", "json")[0];
        rig.write(&format!("res/{name}.json"), six_fields);
    }
    assert_eq!(listed(&rig, "--latest res"), "a b");
}

#[test]
fn an_attempt_that_never_started_is_shown_and_hides_no_run() {
    let rig = Rig::of(1, A6000);
    let refuse = |name| (rig.launch(&format!("-p h100 --report res/{name}.json"))).exits(122);
    refuse("a");
    attempt(&rig, "b", "", 1);
    assert_eq!(listed(&rig, "--latest res"), "b");
    refuse("c");
    refuse("d");
    assert_eq!(listed(&rig, "--latest res"), "b d");
    rig.sh("gpurun verify --latest --require finished res")
        .exits(1)
        .prints("FAIL res/b.json")
        .prints("3 skipped (2 not selected, 1 refused)");
    attempt(&rig, "e", "", 0);
    assert_eq!(listed(&rig, "--latest res"), "e");
}

#[test]
fn a_job_is_replaced_verified_and_exported_with_all_its_ranks() {
    let rig = Rig::of(2, A6000);
    let ranks = [("a1", 1, 1), ("b1", 1, 0), ("b0", 0, 0)];
    for (name, number, code) in ranks {
        let line = format!("{} --label rank={number}", rank(number, 2));
        attempt(&rig, name, &line, code);
    }
    assert_eq!(listed(&rig, "res"), "a1 b0");
    assert_eq!(listed(&rig, "--latest res"), "b0");
    rig.sh("gpurun verify --latest --require finished,complete res")
        .ok()
        .prints("2 reports count as 1 run");
    rig.sh("gpurun report export --where labels.rank=0 out res")
        .ok();
    assert_eq!(rig.files("out/reports"), ["b0.json", "b1.json"]);
}

#[test]
fn a_verdict_names_the_runs_that_it_is_about() {
    let rig = sweep();
    let verify = |flags: &str| rig.sh(&format!("gpurun verify --require finished {flags} res"));
    verify("--latest")
        .exits(1)
        .prints("FAILED for --latest: 2 passed, 1 failed, 2 skipped (2 not selected)");
    verify("--latest --where 'labels.seed!=3' --since 2020-01-01").ok().prints(
        "OK for --latest --since 2020-01-01T00:00:00Z --where 'labels.seed!=3': 2 passed, 0 failed, 3 skipped",
    );
    verify("--where run.exit_code=0 --where labels.seed=1 --same labels.seed").ok();
    let result = verify("--where end=ok --json").ok().json();
    let counts = pick(&result, &["filter", "passed", "skipped", "runs"]);
    assert_eq!(counts, json!(["--where end=ok", 2, 3, 2]));
    assert_eq!(result["files"][0]["reason"], "not_selected");
    assert_eq!(result["groups"][0]["passed"], 2);
    verify("--where labels.seed=4")
        .exits(1)
        .prints("No launch matches, so nothing is proved.");

    attempt(&rig, "../old/4", "--label seed=4", 0);
    verify("--where labels.seed=2 old")
        .ok()
        .prints("old has no launch that matches");
    verify("--where labels.seed=2 --require complete old")
        .exits(1)
        .prints("FAIL old");
}

#[test]
fn no_filter_hides_a_file_that_cannot_be_trusted() {
    let rig = sweep();
    rig.sh("gpurun report export whole res").ok();
    let cases = [
        (
            "head -c 300 res/1a.json > copy/cut.json",
            "res",
            "copy/cut.json",
        ),
        (
            "sed 's/\"seed\": \"1\"/\"seed\": \"2\"/' res/1a.json > copy/z.json",
            "res",
            "copy/z.json",
        ),
        ("rm copy/reports/3b.json", "whole", "copy/reports/3b.json"),
        (
            "echo >> copy/reports/3b.json",
            "whole",
            "copy/reports/3b.json",
        ),
    ];
    for (damage, folder, file) in cases {
        rig.sh(&format!("rm -rf copy; cp -r {folder} copy; {damage}"))
            .ok();
        let verdict = rig.sh("gpurun verify --where labels.seed=2 copy");
        let verdict = verdict.exits(1).prints(&format!("FAIL {file}"));
        assert!(!verdict.stdout.contains(" 0 failed"), "{}", verdict.stdout);
        rig.sh("gpurun report export --where labels.seed=2 out copy")
            .refuses(125, file);
    }
}

#[test]
fn an_artifact_says_that_it_is_a_selection() {
    let rig = sweep();
    rig.sh("gpurun report export --latest --where end=ok out res")
        .ok()
        .says("exported 2 reports of 2 runs to out, and left out 3 reports");
    assert_eq!(rig.files("out/reports"), ["1b.json", "2a.json"]);
    rig.sh("cat out/summary.txt")
        .prints("This is a selection: 2 of 5 reports, chosen by --latest --where end=ok.")
        .prints("The 2 runs took");
    rig.sh("gpurun verify --require finished out").ok();
    rig.sh("gpurun report export --since 2999-01-01 none res")
        .refuses(125, "no run in res matches --since 2999-01-01");
    assert!(!rig.path("none").exists());
}

#[test]
fn an_anonymized_selection_names_nothing_that_it_left_out() {
    let rig = Rig::of(1, A6000);
    launch_as(&rig, "", "res/a.json", |it| {
        it["host"]["name"] = "bigiron".into()
    });
    launch_as(&rig, "--label copy_of=bigiron", "res/b.json", |_| {});
    let filter = "--where 'host!=bigiron' --where 'labels.copy_of!=smith' --where end=unknown";
    rig.sh(&format!(
        "gpurun report export --anonymize {filter} out res"
    ))
    .ok();
    rig.sh("cat out/*.* out/reports/*")
        .prints("1 of 2 reports")
        .prints("--where end=unknown")
        .hides("bigiron")
        .hides("smith");
}

#[test]
fn runs_beside_their_anonymized_exports_count_once_as_the_originals() {
    let rig = sweep();
    let names = ["0-first", "1-second", "z-last"];
    for name in names {
        rig.sh(&format!("gpurun report export --anonymize {name} res"))
            .ok();
    }
    rig.sh(&format!("mv {} res", names.join(" "))).ok();
    rig.sh("gpurun report list res").ok().says_lines(0);
    assert_eq!(listed(&rig, "res"), "1a 2a 3a 1b 3b");
    rig.sh("gpurun verify --same all res")
        .ok()
        .prints("OK: 5 passed");
    rig.sh("gpurun report export again res; cat again/summary.txt")
        .prints("Nothing that was recorded and could change results varied.");

    // The mark alone does not make a copy of another launch.
    let mut forged = rig.json("res/2a.json");
    (forged["anonymized"], forged["driver_version"]) = (true.into(), "1.0".into());
    rig.write("res/forged.json", forged.to_string());
    rig.sh("gpurun verify res")
        .exits(1)
        .prints("FAIL res/forged.json");
}

#[test]
fn the_default_folder_is_looked_for_in_parents() {
    let rig = Rig::of(1, A6000);
    for line in ["verify", "report export out"] {
        rig.sh(&format!("gpurun {line}"))
            .refuses(125, "there is no report in gpurun-reports");
    }
    rig.sh("gpurun true far; mkdir -p src/deep").ok();
    let id = rig.last_report()["run_id"].as_str().unwrap().to_owned();
    let (show, diff) = (
        format!("report show {id}"),
        format!("report diff {id} {id}"),
    );
    for line in [
        "report list",
        "report show",
        &show,
        &diff,
        "verify",
        "report export out",
    ] {
        rig.sh(&format!("cd src/deep; gpurun {line}"))
            .ok()
            .says("reading ../../gpurun-reports\n");
    }
    rig.sh("cd src; GPURUN_REPORT_DIR=gpurun-reports gpurun report show")
        .refuses(125, "there is no report in gpurun-reports");
    rig.sh("cd src; gpurun true near; cd deep; gpurun report list")
        .prints("true near\n\n1 run:");
}

#[test]
#[ignore = "needs root"]
fn a_strangers_folder_in_a_parent_that_is_open_to_all_is_passed_over() {
    let rig = Rig::of(1, A6000);
    rig.sh("mkdir -p top/work; cd top; gpurun true; chown 61001 gpurun-reports")
        .ok();
    rig.sh("cd top/work; gpurun report show").ok();
    rig.sh("chmod 1777 top; cd top/work; gpurun report show")
        .refuses(125, "there is no report");
}

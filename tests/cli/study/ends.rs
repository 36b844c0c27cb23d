//! How a run ended, which the column, `--where`, the totals, `show` and `--require finished` must agree on.

use serde_json::json;

use super::*;

/// Every command says that the one run in `folder` has this end, for this cause.
#[track_caller]
fn ends(rig: &Rig, folder: &str, end: &str, cause: &str) {
    let listed = listing(rig, &format!("--where end={end} {folder}"));
    assert_eq!(listed["runs"][0]["end"], end, "{folder}");
    for count in ["failed", "unknown", "running", "not_started"] {
        let expected = usize::from(count == end);
        assert_eq!(listed["totals"][count], expected, "{folder}: {count}");
    }
    rig.sh(&format!("gpurun report show {folder}"))
        .prints(&format!("{end}: {cause}"));
    let audit = rig.sh(&format!("gpurun verify --require finished {folder}"));
    match end {
        "ok" => audit.ok(),
        "not_started" => audit.exits(1),
        _ => audit.exits(1).prints(cause),
    };
}

#[test]
fn each_way_for_a_launch_to_end() {
    let rig = Rig::of(2, A6000);
    let worker = json!([{"pid": 77, "name": "python"}]);
    let killed = json!({"state": "signalled", "exit_code": null, "signal": "SIGKILL"});
    let cases = [
        (json!({"left_running": []}), "ok", "exit 0"),
        (json!({"exit_code": 3}), "failed", "exit 3"),
        (killed, "failed", "killed by SIGKILL"),
        (
            json!({"interrupted_by": "SIGTERM"}),
            "failed",
            "an exit after SIGTERM",
        ),
        (
            json!({"strayed_to": [uuid(1)]}),
            "failed",
            "work on a GPU that it was not given",
        ),
        (
            json!({"left_running": worker}),
            "unknown",
            "it left work behind: python (pid 77)",
        ),
        (
            json!({"left_running": worker, "exit_code": 1}),
            "failed",
            "exit 1",
        ),
        (
            json!({"state": "running", "exit_code": null}),
            "unknown",
            "it was last seen running",
        ),
    ];
    for (number, (changes, end, cause)) in cases.into_iter().enumerate() {
        launch_as(&rig, "-d 0", &format!("case-{number}/r.json"), |report| {
            finished(report);
            for (field, value) in changes.as_object().unwrap() {
                report["run"][field] = value.clone();
            }
        });
        ends(&rig, &format!("case-{number}"), end, cause);
    }
    rig.launch("--report plain/").ok();
    ends(&rig, "plain", "unknown", "it ran without --watch");
    rig.launch("-p t4 --report refused/").exits(122);
    ends(&rig, "refused", "not_started", "refused");
    rig.sh("gpurun report list --where end=crashed .").refuses(
        125,
        "end is one of not_started, ok, unknown, running, failed",
    );
}

#[test]
fn a_live_job_is_running_and_another_process_with_its_pid_is_not() {
    let rig = Rig::live(&cards![A6000], "");
    let mut job = rig.hold("--watch --report live/r.json");
    ends(&rig, "live", "running", "its process is alive");
    rig.sh("gpurun report list live")
        .prints("1 run: 0 finished, 0 failed, 0 unknown, 1 running.");
    let live = rig.json("live/r.json");
    let others = [
        ("elsewhere", "/host/name", "another-host"),
        ("pid-reused", "/time", "2001-01-01T00:00:00.000Z"),
        ("older-process", "/time", "2201-01-01T00:00:00.000Z"),
    ];
    for (folder, field, value) in others {
        let mut report = live.clone();
        *report.pointer_mut(field).unwrap() = value.into();
        rig.write(&format!("{folder}/r.json"), report.to_string());
        ends(&rig, folder, "unknown", "it was last seen running");
    }
    job.release();
    rig.write("gone/r.json", live.to_string());
    ends(&rig, "gone", "unknown", "it was last seen running");
}

#[test]
fn two_ranks_of_four_are_not_a_finished_run() {
    let rig = Rig::of(4, A6000);
    let add = |number, code| {
        let path = format!("job/{number}.json");
        launch_as(&rig, &rank(number, 4), &path, |it| ran(it, 1.0, Some(code)));
    };
    add(0, 0);
    add(1, 0);
    ends(&rig, "job", "unknown", "the reports read have only rank 0");
    let listed = listing(&rig, "job");
    let sums = ["gpu_hours", "without_hours", "without_energy"];
    assert_eq!(pick(&listed["totals"], &sums), json!([2.0, 1, 1]));
    assert_eq!(listed["runs"][0]["gpu_hours"], Value::Null);
    add(2, 0);
    add(3, 0);
    ends(&rig, "job", "ok", "exit 0");
    rig.sh("gpurun report show job/0.json")
        .prints("unknown: the reports read have only rank 0 of 4");
    rig.sh("rm job/2.json job/3.json").ok();
    add(2, 9);
    ends(&rig, "job", "failed", "exit 9");
}

#[test]
fn clean_up_does_not_make_the_hours_of_work_left_behind_known() {
    let rig = Rig::of(1, A6000);
    launch_as(&rig, "", "res/r.json", |report| {
        finished(report);
        report["policy"]["request"]["clean_up"] = true.into();
        report["run"]["left_running"] = json!([{"pid": 77, "name": "python"}]);
    });
    let totals = &listing(&rig, "res")["totals"];
    let figures = pick(totals, &["unknown", "gpu_hours", "without_hours"]);
    assert_eq!(figures, json!([1, 1.0, 1]));
}

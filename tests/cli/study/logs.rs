//! The end of a failed run's log in `report show`, and logs among reports.

use super::*;

const FAIL: &str = "gpurun -q --watch --report r.json sh job";
const SHOW: &str = "gpurun report show r.json";

/// A watched run of `script` that fails, with all its output in `out`.
fn failed(script: &str) -> Rig {
    let rig = Rig::of(1, A6000);
    rig.write("job", format!("{script}\nexit 3"));
    rig.sh(&format!("{FAIL} > out 2>&1")).exits(3);
    rig
}

fn log_lines(rig: &Rig) -> Vec<String> {
    let page = rig.sh(SHOW).ok().stdout;
    let lines = page.lines().filter_map(|line| line.strip_prefix("  | "));
    lines.map(String::from).collect()
}

fn edit(rig: &Rig, change: impl FnOnce(&mut Value)) {
    let mut report = rig.json("r.json");
    change(&mut report);
    rig.write("r.json", report.to_string());
}

#[test]
fn a_failed_run_is_shown_with_the_end_of_its_output() {
    let rig = failed("seq 100; echo 'out of memory' >&2");
    let lines = log_lines(&rig);
    assert_eq!(lines.len(), 15);
    assert!(
        lines.join(",").contains("99,100,out of memory"),
        "{lines:?}"
    );

    rig.sh(&format!("{FAIL} > out 2> err")).exits(3);
    rig.sh(SHOW)
        .prints("/out:\n  | 86\n")
        .prints("/err:\n  | out of memory\n");
    rig.write("job", "echo all-went-$((1 + 1))");
    rig.sh(&format!("{FAIL} > out; {SHOW}"))
        .prints("/out\n")
        .hides("all-went-2");
}

#[test]
fn a_jobs_log_is_that_of_the_rank_that_failed() {
    let rig = Rig::of(2, A6000);
    rig.write("job", "echo said-by-$RANK; exit $RANK");
    for number in [1, 0] {
        let variables = rank(number, 2).replace("--per-rank", "");
        rig.sh(&format!(
            "{variables} gpurun --per-rank --watch sh job > out{number}"
        ));
    }
    rig.sh("gpurun report show")
        .prints("  | said-by-1")
        .hides("said-by-0");
}

#[test]
fn a_log_is_short_plain_text_whatever_it_holds() {
    let rig = failed("");
    // A sparse file: reading all of it would take minutes.
    rig.sh("truncate -s 200G out").ok();
    let bar = "\r 10%|#  |\r100%|###|\r\n";
    let mut text = format!(
        "\n{}\n{bar}\x1b[1;35mError\x1b[0m:\tx\r\n\n",
        "long".repeat(1000)
    );
    text += "\x1b]0;title\x07\u{9b}2J\u{202e}\0";
    rig.write("tail", [text.as_bytes(), b"\xff"].concat());
    rig.sh("cat tail >> out; touch r.json").ok();
    let lines = log_lines(&rig);
    assert!(lines.iter().all(|line| line.len() <= 700));
    let odd = "\\u{1b}]0;title\\u{7}\\u{9b}2J\\u{202e}\\u{0}\u{fffd}";
    assert_eq!(lines[2..], ["100%|###|", "Error:    x", odd]);
}

#[test]
fn only_the_file_that_the_run_wrote_is_read() {
    let not_a_file = "it is not a regular file of your own";
    let cases = [
        ("rm out", "No such file"),
        ("rm out; mkfifo out", not_a_file),
        ("rm out; mkdir out", not_a_file),
        ("ln -sf secret out", not_a_file),
        ("ln -sf /dev/zero out", not_a_file),
        (
            "cp secret out; touch -t 203712310000 out",
            "it has been written to since the run",
        ),
        (
            "cp secret out; touch -t 200001010000 out",
            "the run wrote nothing to it",
        ),
    ];
    for (change, reason) in cases {
        let rig = failed("echo said");
        rig.write("secret", "planted\n");
        rig.sh(&format!("{change}; {SHOW}"))
            .ok()
            .prints(&format!("/out is not shown: {reason}"))
            .hides("planted");
    }
}

#[test]
fn a_report_from_elsewhere_cannot_have_your_files_printed() {
    type Change = fn(&mut Value);
    let cases: [Change; 4] = [
        |it| it["host"]["name"] = "elsewhere".into(),
        |it| it["uid"] = 61001.into(),
        |it| it["output"] = json!({"stdout": "out", "stderr": "/dev/zero"}),
        // Its author guessed the host and the uid, and has it last as long as the file may be old.
        |it| {
            it["time"] = "2000-01-01T00:00:00.000Z".into();
            it["run"]["last_seen"] = "2037-01-01T00:00:00.000Z".into();
        },
    ];
    for change in cases {
        let rig = failed("echo planted");
        edit(&rig, |_| {});
        rig.sh(SHOW).prints("planted");
        edit(&rig, change);
        rig.sh(SHOW).ok().prints("failed: exit 3").hides("planted");
    }
}

#[test]
#[ignore = "needs root"]
fn another_users_report_or_log_is_not_followed() {
    for file in ["r.json", "out"] {
        let rig = failed("echo planted");
        rig.sh(&format!("chown 61001 {file}; {SHOW}"))
            .ok()
            .hides("planted");
    }
}

#[test]
fn a_detached_runs_log_is_shown_at_any_time_and_is_no_report() {
    let rig = failed("");
    let log = format!("res/{}.log", rig.json("r.json")["run_id"].as_str().unwrap());
    rig.write(&log, rig.read("r.json") + "the last words\n");
    edit(&rig, |it| {
        it["output"] = json!({"stdout": rig.path(&log), "stderr": rig.path(&log)});
        it["time"] = "2020-01-01T00:00:00.000Z".into();
        it["run"]["last_seen"] = "2020-01-01T00:00:01.000Z".into();
        it["detached"] = true.into();
    });
    rig.sh("mv r.json res; gpurun report show res")
        .prints("launched, detached")
        .prints("  | the last words\n");
    rig.sh("gpurun report list res").ok().says_lines(0);
    rig.sh("gpurun report list --commands res")
        .prints(" --detach ");
    rig.sh("gpurun verify res")
        .ok()
        .prints("1 passed, 0 failed, 0 skipped");
    rig.sh("gpurun report export out2 res").ok();
    assert_eq!(rig.files("out2/reports"), ["r.json"]);
}

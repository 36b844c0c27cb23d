//! `--detach`.

use std::os::unix::fs::MetadataExt;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::rig::watch::{is_alive, stat_field};
use crate::rig::*;

const SWEEP: &str = "for seed in $(seq 30); do gpurun --detach --label seed=$seed -- sh -c \"echo $seed >> ran\"; done";

fn logs(rig: &Rig) -> Vec<String> {
    let mut names = rig.files("gpurun-reports");
    names.retain(|name| name.ends_with(".log"));
    names
}

/// Returns the reports once this many runs have ended, or have given up.
fn ended(rig: &Rig, count: usize) -> Vec<Value> {
    let is_over = |report: &&Value| report["run"]["state"] != "running";
    eventually("the runs to end", || {
        rig.reports().iter().filter(is_over).count() == count
    });
    rig.reports()
}

fn check_sweep(rig: &Rig, mut holder: Background) {
    assert_eq!(rig.read("ran"), "");
    holder.release();
    let reports = ended(rig, 30);
    assert_eq!(rig.read("ran"), rig.sh("seq 30").stdout);
    assert!(reports.iter().all(|it| it["run"]["exit_code"] == 0));
    assert_eq!(logs(rig).len(), 30);
}

#[test]
fn a_sweep_outlives_its_terminal_and_runs_in_order() {
    let rig = Rig::of(1, A6000);
    let holder = rig.hold("--no-report");
    let mut terminal = rig.log_in(&format!("{SWEEP}; echo QUEUED; sleep 600"));
    terminal.wait_for("QUEUED");
    terminal.hang_up().wait().unwrap();
    check_sweep(&rig, holder);
}

#[test]
#[ignore = "needs tmux"]
fn a_sweep_outlives_its_window_in_tmux() {
    let rig = Rig::of(1, A6000);
    let holder = rig.hold("--no-report");
    let mut server = rig.spawn("exec tmux -S socket -D");
    eventually("tmux", || rig.sh("tmux -S socket -N ls").code() == 0);
    rig.write("typed", format!("{SWEEP}; echo $$ > shell\n"));
    rig.sh("tmux -S socket new -d sh \\; load-buffer typed \\; paste-buffer")
        .ok();
    eventually("the loop", || rig.read("shell").ends_with('\n'));
    rig.sh("tmux -S socket kill-server").ok();
    server.ended();
    eventually("the shell's end", || !is_alive(rig.read("shell").trim()));
    check_sweep(&rig, holder);
}

#[test]
fn it_prints_the_run_id_and_the_log_has_the_rest() {
    let rig = Rig::of(1, A6000);
    let run = rig
        .sh("echo typed | gpurun --detach -- sh -c 'cat; echo out; echo err >&2; exit 3'")
        .ok()
        .says("gpurun: GPU 0 (")
        .says_lines(2);
    let id = run.stdout.trim().to_owned();
    let log = format!("gpurun-reports/{id}.log");
    run.ends_with(&format!("gpurun: detached, log {log}"));

    let report = ended(&rig, 1).remove(0);
    assert_eq!(report["run_id"], id);
    assert_eq!(report["detached"], true);
    assert_eq!(report["run"]["exit_code"], 3);
    let path = rig.path(&log);
    assert_eq!(report["output"], json!({"stdout": path, "stderr": path}));
    assert_eq!(path.metadata().unwrap().mode() & 0o777, 0o600);
    eventually("the summary", || rig.read(&log).contains("exit 3 after"));
    let text = rig.read(&log);
    assert_eq!(text.lines().collect::<Vec<_>>()[2..4], ["out", "err"]);
}

#[test]
fn it_holds_no_pipe_and_has_a_session_of_its_own() {
    let rig = Rig::of(1, A6000);
    // `sh` returns only once both pipes have closed, while one launch runs and the other waits.
    let run = rig.sh("for n in 1 2; do gpurun -q --detach -- sleep 600 7>&1 8>&2; done");
    assert_eq!(run.ok().says_lines(0).stdout.lines().count(), 2);
    let job = rig.last_report()["pid"].clone();
    let [parent, session, terminal] = [1, 3, 4].map(|field| stat_field(&job, field));
    assert_eq!((session, terminal), (parent, "0".into()));
    rig.sh("kill $(gpurun list --pids)").ok();
    ended(&rig, 2);
}

#[test]
fn a_failure_stays_in_the_foreground_and_leaves_no_log() {
    let rig = Rig::of(2, A6000);
    rig.script("crlf", "#!/bin/sh\r\n");
    let _holder = rig.hold("--no-report -d 0");
    for (rest, code, message) in [
        ("-- missing", 127, "cannot run 'missing'"),
        ("-- ./crlf", 127, "Windows line endings"),
        ("-p h100 -- true", 122, "profile h100"),
        ("-n 3 -- true", 122, "3 GPUs"),
        ("-d 0 --wait=false -- true", 121, "claimed by"),
        ("-- env -i true", 125, "drops CUDA_VISIBLE_DEVICES"),
        ("-p nothing -- true", 125, "no profile is named"),
    ] {
        for prefix in ["", "process ignore=17 --"] {
            rig.sh(&format!("{prefix} gpurun --detach {rest}"))
                .refuses(code, message);
        }
    }
    assert_eq!(logs(&rig), [""; 0]);
    for report in rig.reports() {
        assert_eq!(report["output"], json!({"stdout": null, "stderr": null}));
    }
}

#[test]
fn a_log_that_cannot_be_made_is_bad_input() {
    let rig = Rig::of(1, A6000);
    rig.sh("STANDIN_FAIL=open:.log:28 gpurun --detach -- touch ran")
        .refuses(125, "cannot make the log")
        .says("No space left");
    assert!(!rig.path("ran").exists());
}

#[test]
fn it_is_refused_where_the_launch_would_not_last() {
    let rig = Rig::of(1, A6000);
    for flags in ["--detach", "--detach --dry-run"] {
        rig.launch(&format!(
            "SLURM_JOB_ID=7 SLURM_JOB_GPUS=0 CUDA_VISIBLE_DEVICES=0 {flags}"
        ))
        .refuses(125, "job, which ends with its script");
    }
    rig.sh("gpurun --detach --attach $$").exits(125);
    assert_eq!(rig.files("gpurun-reports"), [""; 0]);
    rig.sh("gpurun --clean-up -- sh -c 'gpurun --detach true; exit $?'")
        .refuses(125, "--clean-up=false");
}

#[test]
fn a_limit_on_the_wait_holds_and_the_log_says_why() {
    let rig = Rig::of(1, A6000);
    let _holder = rig.hold("--no-report");
    let run = rig.sh("gpurun --detach --wait=3s -- true").ok();
    let log = format!("gpurun-reports/{}.log", run.stdout.trim());
    run.says("waiting, place 1 in the queue");
    let report = ended(&rig, 1).remove(0);
    assert_eq!(report["error"]["exit_code"], 121);
    assert_eq!(report["output"]["stderr"], json!(rig.path(&log)));
    eventually("the reason", || rig.read(&log).contains("no free GPU"));
}

#[test]
fn a_launch_that_waits_or_was_killed_waiting_is_not_passed_over_in_silence() {
    let rig = Rig::of(1, A6000);
    let _holder = rig.hold("");
    let id = rig
        .sh("gpurun -q --detach -- echo 'a\nb' --password=pw1")
        .stdout;
    let log = format!("gpurun-reports/{}.log", id.trim());
    let check = |in_all: &str, of_one: &str| {
        for command in ["report list", "verify", "report export out; rm -r out"] {
            rig.sh(&format!("gpurun {command}")).ok().says(in_all);
        }
        rig.sh(&format!("gpurun report show {}", &id[..8]))
            .refuses(125, of_one)
            .says(&log);
    };
    check(
        "no report of 1 detached run still alive",
        "is alive and has no report",
    );

    let waiter = rig.sh("gpurun list --pids | head -1").stdout;
    let watcher = stat_field(waiter.trim(), 1);
    rig.sh(&format!("kill -KILL {waiter}")).ok();
    eventually("the watcher's end", || !is_alive(&watcher));
    check("no report of 1 detached run, as after", "left no report");
    let heading = "gpurun -q --detach -- echo $'a\\nb' '--password=***'\n";
    let folder = rig.path("").canonicalize().unwrap();
    assert_eq!(
        rig.read(&log),
        format!("gpurun: in {}: {heading}", folder.display())
    );
}

#[test]
fn an_interrupt_before_it_has_returned_ends_the_launch_too() {
    let rig = Rig::of(1, A6000).driver("log=calls nvmlInit_v2=hang nvmlInitWithFlags=hang");
    let mut caller = rig.spawn("exec gpurun --detach -- true");
    eventually("the driver", || rig.read("calls").contains("nvmlInit"));
    let children = format!("/proc/{0}/task/{0}/children", caller.pid());
    let launch = std::fs::read_to_string(children).unwrap();
    caller.signal(Signal::SIGINT);
    assert_eq!(caller.ended().exits(130).stdout, "");
    assert!(!is_alive(launch.trim()));
    assert_eq!(logs(&rig), [""; 0]);
}

#[test]
fn the_log_goes_beside_a_named_report_and_a_dry_run_has_none() {
    let rig = Rig::of(1, A6000);
    let report = rig.sh("gpurun --detach --dry-run -- true").ok().json();
    assert_eq!(
        report["policy"]["request"],
        json!({"wait": "true", "watch": true})
    );
    assert!(!rig.path("gpurun-reports").exists());
    let run = rig.sh("gpurun --detach --report out/a.json -- true").ok();
    eventually("the end", || rig.read("out/a.json").contains("exited"));
    assert!(rig.path(&format!("out/{}.log", run.stdout.trim())).exists());
}

#[test]
fn any_report_names_the_regular_files_that_output_goes_to() {
    let rig = Rig::of(1, A6000);
    let [out, err] = ["out", "err"].map(|name| json!(rig.path(name)));
    for (line, stdout, stderr) in [
        ("gpurun true > out 2> err", &out, &err),
        ("gpurun --watch true 2>> err", &Value::Null, &err),
        ("gpurun -p h100 true > /dev/null 2> err", &Value::Null, &err),
        ("{ rm out; gpurun true; } > out", &Value::Null, &Value::Null),
    ] {
        rig.sh(line);
        let output = json!({"stdout": stdout, "stderr": stderr});
        assert_eq!(rig.last_report()["output"], output, "{line}");
    }
}

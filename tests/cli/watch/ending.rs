//! How a watched run ends, and what that does to claims and pipes.

use std::os::unix::process::ExitStatusExt;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::rig::*;

fn ending(rig: &Rig) -> Value {
    let run = rig.last_run();
    json!([run["state"], run["exit_code"], run["signal"]])
}

#[test]
fn the_exit_status_is_the_commands() {
    let rig = Rig::of(1, A6000);
    for code in [0, 1, 125, 137, 255] {
        rig.watch("", &format!("exit {code}"))
            .exits(code)
            .says(&format!("gpurun: exit {code} after "));
        assert_eq!(ending(&rig), json!(["exited", code, null]));
    }
}

#[test]
fn so_is_death_by_a_signal() {
    let rig = Rig::of(1, A6000);
    let real_time = nix::libc::SIGRTMIN() + 2;
    let signals = [
        (9, "SIGKILL"),
        (11, "SIGSEGV"),
        (13, "SIGPIPE"),
        (15, "SIGTERM"),
        (real_time, "SIGRTMIN+2"),
    ];
    for (number, name) in signals {
        let script = format!("exec gpurun --watch sh -c 'ulimit -c 0; kill -{number} $$'");
        let run = rig.sh(&script).says(&format!("killed by {name} after"));
        assert_eq!(
            (run.status.signal(), run.status.core_dumped()),
            (Some(number), false)
        );
        assert_eq!(ending(&rig), json!(["signalled", null, name]));
    }
}

#[test]
fn a_launch_without_the_flag_has_no_run() {
    let rig = Rig::of(1, A6000);
    rig.profile("watched", "watch = true");
    assert_eq!(rig.launch("-p watched").report()["run"]["exit_code"], 0);
    for options in ["", "-p watched --watch=false"] {
        assert_eq!(
            rig.launch(options)
                .says_only_the_launch_line()
                .report()
                .get("run"),
            None
        );
    }
    assert_eq!(rig.sh("gpurun --watch --dry-run").json().get("run"), None);
    rig.launch("--watch -n 2")
        .refuses(122, "gpurun: 2 GPUs")
        .ends_with("write --gpus 1-2 to take as many as are free");
    assert_eq!(rig.last_report().get("run"), None);
}

#[test]
fn the_last_line_needs_no_report_and_is_left_out_when_quiet() {
    let rig = Rig::of(1, A6000);
    rig.watch("--no-report", "exit 3")
        .exits(3)
        .says("exit 3 after");
    assert_eq!(rig.watch("-q", "true").ok().stderr, "");
}

#[test]
fn the_report_has_the_commands_pid_and_only_run_changes() {
    let rig = Rig::of(2, A6000);
    let options = r#"--memory 1.5GiB --wait=90s --label "k=$(printf 'a\tb')" --ignore-processes x"#;
    let script = r#"echo $$ > pid; cp "$GPURUN_REPORT" first.json"#;
    rig.job(script);
    rig.sh(&format!(
        r#"gpurun --watch {options} sh job --token=hunter2 "$(printf '\377')""#
    ))
    .ok();
    let (mut first, mut last) = (rig.json("first.json"), rig.last_report());
    assert_eq!(first["pid"].to_string(), rig.read("pid").trim());
    assert_eq!(first["run"].take()["state"], "running");
    assert_eq!(last["run"].take()["state"], "exited");
    assert_eq!(first.to_string(), last.to_string());
}

#[test]
fn simulated_gpus_and_a_fallback_have_times_and_no_usage() {
    let rig = Rig::bare();
    let work = "i=0; while [ $i -lt 30000 ]; do i=$((i + 1)); done; exit 4";
    rig.watch("--simulate lab", work).exits(4);
    assert_eq!(rig.last_run()["warnings"], json!([]));
    let run = rig.last_run();
    for figure in ["seconds", "cpu_seconds", "peak_rss_mib"] {
        assert!(run[figure].as_f64().unwrap() > 0.0, "{figure}");
    }
    let usage = run["gpus"][0].as_object().unwrap();
    assert!(
        usage
            .iter()
            .all(|(field, value)| value.is_null() == (field != "uuid"))
    );
    assert!(run["strayed_to"].is_null());

    rig.watch("--fallback", "exit 5").exits(5);
    assert_eq!(rig.last_run()["gpus"], json!([]));
}

#[test]
fn the_next_waiter_starts_as_soon_as_the_job_ends() {
    let rig = Rig::of(1, A6000);
    let mut first = rig.hold("--watch");
    let second = rig.queue("--watch --wait");
    // The watcher cannot so much as notice the end.
    first.signal(Signal::SIGSTOP);
    rig.sh(&format!("kill {}", rig.last_report()["pid"])).ok();
    second.started().release().gets("0");
    first.signal(Signal::SIGCONT);
    first.ended().exits(128 + 15);
}

#[test]
fn nested_launches_shares_and_ranks_are_as_without_it() {
    let rig = Rig::of(2, A6000);
    rig.sh("gpurun --watch -d 1 -- gpurun --watch -- gpurun env")
        .gets("1");
    let _share = rig.hold("--watch -d 0 --memory 30GiB");
    rig.launch("--watch -d 0 --memory 10GiB").gets("0");
    rig.launch("--watch -d 0 --memory 30GiB")
        .refuses(121, "30720 MiB is claimed");

    let rig = Rig::of(1, A6000);
    let _first_rank = rig.hold("LOCAL_RANK=0 --watch --per-rank");
    rig.hold("LOCAL_RANK=1 --watch --per-rank")
        .release()
        .gets("0");
}

#[test]
fn a_pipe_ends_when_the_command_closes_it() {
    let rig = Rig::of(1, A6000);
    rig.job("exec >&- 7>&-; until [ -e closed ]; do sleep 0.01; done");
    let mut pipeline = rig.spawn("gpurun --watch sh job 7>&1 | { cat; touch closed; }");
    pipeline.ended().says("exit 0 after");
}

/// It ends with exit 0 on each of the three signals, and when its input does.
const TRAINER: &str = "trap 'exit 0' TERM INT HUP; echo STARTED; read line; exit 0";

#[test]
fn a_job_that_exits_0_on_a_signal_was_interrupted() {
    let rig = Rig::of(1, A6000);
    rig.job(TRAINER);
    for signal in [Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP] {
        for send in [Background::signal, Background::signal_group] {
            let mut job = rig.spawn("exec gpurun --watch sh job").started();
            send(&job, signal);
            job.ended().ok().says(&format!("exit 0 on {signal} after"));
            assert_eq!(rig.last_run()["interrupted_by"], signal.as_str());
        }
    }
    let listed = rig.sh("gpurun report list --csv --where end=failed").ok();
    assert_eq!(listed.stdout.lines().skip(1).count(), 6);
}

#[test]
fn a_hang_up_under_nohup_interrupts_nothing() {
    let rig = Rig::of(1, A6000);
    for launch in ["nohup gpurun --watch", "gpurun --watch nohup"] {
        rig.write("got", "");
        rig.job("trap 'echo > got' USR1; echo STARTED; read line; read line; exit 0");
        let mut job = rig.spawn(&format!("exec {launch} sh job")).started();
        job.signal_group(Signal::SIGHUP);
        // Once this has been passed on, the watcher has seen both.
        job.signal(Signal::SIGUSR1);
        eventually("the second signal", || rig.read("got") == "\n");
        job.release().ok();
        assert_eq!(rig.last_run()["interrupted_by"], Value::Null, "{launch}");
    }
}

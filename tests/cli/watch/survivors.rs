//! Processes that outlive the command: work left behind, and `--clean-up`.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::rig::watch::is_alive;
use crate::rig::*;

/// `./worker NAME [TRAP]` puts its pid in the file NAME, and stays until `go` appears or its folder is deleted.
/// It closes the claim's descriptor, as Python's `subprocess` would.
const WORKER: &str = "#!/bin/sh
[ -n \"$CLOSED\" ] || CLOSED=1 exec process close=100 -- ./worker \"$@\" > /dev/null 2>&1
trap \"${2:--}\" TERM
echo $$ > $1.new; mv $1.new $1
while [ -e worker ] && [ ! -e go ]; do sleep 0.05; done
";

fn rig_with_worker() -> Rig {
    let rig = Rig::live(&cards![A6000], "");
    rig.script("worker", WORKER);
    rig
}

/// A line for a script that starts a worker, and goes on once that is ready.
fn start(name: &str, trap: &str) -> String {
    format!("./worker {name} '{trap}' & until [ -e {name} ]; do sleep 0.01; done\n")
}

fn pid(rig: &Rig, name: &str) -> u32 {
    rig.read(name).trim().parse().unwrap()
}

/// The workers among `left_running`. Their own `sleep` comes and goes.
fn workers_left(rig: &Rig) -> Vec<Value> {
    let left = rig.last_run()["left_running"].take();
    let workers = left
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| it["name"] == "worker");
    workers.map(|worker| worker["pid"].clone()).collect()
}

#[test]
fn whatever_outlives_a_command_that_never_used_its_gpu_is_recorded_and_not_killed() {
    let rig = rig_with_worker();
    let run = rig.watch("", &(start("a", "") + "sampled; sampled")).ok();
    let worker = pid(&rig, "a");
    run.says(&format!("its work still running: worker (pid {worker})"));
    assert!(workers_left(&rig).contains(&json!(worker)));
    assert_eq!(rig.last_run()["gpus"][0]["used"], Value::Null);
    assert!(is_alive(worker));
    rig.sh("gpurun verify --require finished gpurun-reports")
        .exits(1);
}

#[test]
fn after_a_command_that_did_only_those_on_a_gpu_count() {
    let rig = rig_with_worker();
    let both = start("a", "") + &start("b", "") + "card 0 procs=$(cat b):900; sampled";
    rig.watch("", &both).ok();
    let expected = json!([{"pid": pid(&rig, "b"), "name": "worker"}]);
    assert_eq!(rig.last_run()["left_running"], expected);

    rig.set_cards(&cards![A6000]);
    let logger = start("c", "") + "card 0 procs=$$:900; sampled; card 0 procs=";
    rig.watch("", &logger).ok().says_lines(2);
    assert_eq!(rig.last_run()["left_running"], json!([]));
}

#[test]
fn a_worker_that_follows_its_parent_is_not_left_behind() {
    let rig = Rig::of(1, A6000);
    let worker = "(while kill -0 $$; do sleep 0.01; done; sleep 0.1) 2> /dev/null &";
    rig.watch("", worker).ok().says_lines(2);
    assert_eq!(rig.last_run()["left_running"], json!([]));
}

#[test]
fn clean_up_ends_every_survivor_and_keeps_the_claim_until_then() {
    let rig = rig_with_worker();
    let daemon = format!("(process session -- sh -c \"{}\")\n", start("daemon", ""));
    let stubborn = start("stubborn", "touch asked");
    let stopped = start("stopped", "touch tidied; exit") + "kill -STOP $!\n";
    rig.job(&(daemon + &stubborn + &stopped + "exit 3"));
    let mut job = rig.spawn("exec gpurun --clean-up sh job");
    eventually("SIGTERM", || rig.path("asked").exists());
    let launch = rig.launch("--no-report");
    // On a slow machine the ten seconds can be over by now.
    assert!(launch.code() == 121 || !is_alive(pid(&rig, "stubborn")));

    job.ended().exits(3).says("sending SIGTERM");
    for name in ["daemon", "stubborn", "stopped"] {
        assert!(!is_alive(pid(&rig, name)), "{name}");
        assert!(workers_left(&rig).contains(&json!(pid(&rig, name))));
    }
    assert!(rig.path("tidied").exists());
    rig.launch("").gets("0");
}

#[test]
fn a_signal_brings_its_sigkill_forward() {
    let rig = rig_with_worker();
    rig.job(&start("a", "touch asked"));
    let mut job = rig.spawn("exec gpurun --clean-up sh job");
    eventually("SIGTERM", || rig.path("asked").exists());
    job.signal(Signal::SIGINT);
    job.ended().ok();
    assert!(!is_alive(pid(&rig, "a")));
}

#[test]
fn clean_up_spares_every_process_that_is_not_the_jobs() {
    let rig = rig_with_worker();
    // All are in the job's group and session. The last is an orphan that is born while the job runs.
    rig.job(&(start("own", "") + "touch begun; until [ -e orphan ]; do sleep 0.01; done; card 0 procs=$(cat sibling):900"));
    rig.write(
        "caller",
        "(until [ -e begun ]; do sleep 0.01; done; ./worker orphan &) > /dev/null 2>&1 &
        ./worker child &
        exec gpurun --clean-up sh job",
    );
    rig.sh(&(start("sibling", "") + "sh caller")).ok();
    assert!(!is_alive(pid(&rig, "own")));
    for name in ["sibling", "child", "orphan"] {
        assert!(is_alive(pid(&rig, name)), "{name}");
        assert!(!workers_left(&rig).contains(&json!(pid(&rig, name))));
    }
}

/// Runs a script as the first process of a pid namespace, in which `reuse PID NAME` starts a worker with that pid.
fn with_reused_pids(rig: &Rig, script: &str) -> Run {
    let reuse = r#"
        reuse() {
            while [ -e /proc/$1 ]; do sleep 0.01; done
            until [ "$!" = $1 ]; do echo $(($1 - 1)) > /proc/sys/kernel/ns_last_pid; ./worker $2 & done
        }"#;
    rig.write("first", format!("{reuse}\n{script}"));
    rig.sh("timeout -s KILL 60 unshare --pid --kill-child --mount-proc sh first")
}

#[test]
#[ignore = "needs root"]
fn and_one_that_has_a_survivors_pid() {
    let rig = rig_with_worker();
    rig.job(&(start("quick", "") + &start("stubborn", "touch asked")));
    let script = "gpurun --clean-up sh job & watcher=$!
        until [ -e asked ]; do sleep 0.01; done
        reuse $(cat quick) stranger; wait $watcher
        kill -0 $(cat quick) && ! kill -0 $(cat stubborn)";
    with_reused_pids(&rig, script).ok();
}

#[test]
#[ignore = "needs root"]
fn killing_gpurun_spares_a_process_that_has_the_commands_pid() {
    let rig = rig_with_worker();
    rig.job(&(start("stubborn", "touch asked") + "echo $$ > command"));
    let script = "gpurun --clean-up sh job & watcher=$!
        until [ -s command ]; do sleep 0.01; done
        reuse $(cat command) stranger; kill -9 $watcher; wait $watcher
        while grep -qs signal-witness /proc/*/comm; do sleep 0.01; done
        sleep 0.1; grep -q '^State:.[RS]' /proc/$(cat command)/status";
    with_reused_pids(&rig, script).ok();
}

#[test]
#[ignore = "needs root"]
fn a_containers_first_process_exits_as_its_command_and_cleans_up() {
    let rig = rig_with_worker();
    rig.job(&(start("a", "touch tidied; exit") + "exit 3"));
    rig.sh("unshare --pid --fork --mount-proc gpurun --clean-up sh job")
        .exits(3);
    assert!(rig.path("tidied").exists());
}

//! The manual's recipes that need no other tool, taken from its pages. tests/recipes has the rest.

use serde_json::Value;

use crate::rig::watch::is_alive;
use crate::rig::*;
use crate::root::for_everyone;

/// Stands for `python train.py --seed SEED`. Two seeds go wrong until the file `fixed` exists.
/// While `slow` exists it does not end, so a failed test leaves nothing running once its folder is gone.
const TRAINING: &str = r#"#!/bin/sh
echo $3 >> started
while [ -e slow ]; do sleep 0.1; done
[ -e fixed ] || case $3 in
    7) seq 100; echo 'loss is NaN' >&2; exit 1 ;;
    19) kill -KILL $$ ;;
esac
"#;

fn with_python(rig: Rig, script: &str) -> Rig {
    rig.script("bin/python", script);
    let path = rig.sh("printf %s \"$PWD/bin:$PATH\"").stdout;
    rig.with("PATH", &path)
}

/// The README's five lines, without their comments. The page on sweeps explains the same ones.
fn five_lines() -> [String; 5] {
    let block = code_block("README.md", "sh", "--detach");
    let lines = block.lines().map(|line| {
        let command = line.split(" # ").next().unwrap().trim();
        assert!(document("docs/sweeps.md").contains(command), "{command}");
        command.to_owned()
    });
    Vec::from_iter(lines).try_into().unwrap()
}

fn runs(rig: &Rig, listing: &str) -> Vec<Value> {
    let listed = rig.sh(&format!("{listing} --json")).ok().json();
    listed["runs"].as_array().unwrap().clone()
}

fn await_ends(rig: &Rig, count: usize) {
    eventually("the runs to end", || {
        let reports = rig.reports();
        let is_over = |report: &&Value| report["run"]["state"] != "running";
        reports.iter().filter(is_over).count() == count
    });
}

fn started_seeds(rig: &Rig) -> Vec<u32> {
    let seeds = rig.read("started");
    seeds.lines().map(|seed| seed.parse().unwrap()).collect()
}

#[test]
fn the_morning_after_a_sweep_its_failures_are_found_explained_and_repeated() {
    let [sweep, list, show, repeat, _] = five_lines();
    let rig = with_python(Rig::of(1, A6000), TRAINING);
    rig.sh(&sweep).ok();
    await_ends(&rig, 30);
    assert_eq!(started_seeds(&rig), Vec::from_iter(1..=30));

    let failed = runs(&rig, &list);
    let commands = Vec::from_iter(failed.iter().map(|run| &run["command"]));
    assert_eq!(
        commands,
        ["python train.py --seed 7", "python train.py --seed 19"]
    );
    let id = &failed[0]["run_id"].as_str().unwrap()[..8];
    rig.sh(&list).ok().prints(id).prints("SIGKILL");
    rig.sh(&show.replace("2fa6", id)).ok().prints("loss is NaN");

    rig.write("fixed", "");
    rig.sh(&format!("mkdir notes; cd notes; {repeat}")).ok();
    await_ends(&rig, 32);
    assert_eq!(started_seeds(&rig)[30..], [7, 19]);
    assert_eq!(runs(&rig, &list), [] as [Value; 0]);
    assert_eq!(runs(&rig, "gpurun report list --latest").len(), 30);
}

#[test]
fn a_sweep_is_stopped_by_its_label_and_others_go_on() {
    let [sweep, .., stop] = five_lines();
    let rig = with_python(Rig::of(2, A6000), TRAINING);
    rig.write("slow", "");
    let other = |seed| format!("gpurun --detach --label arm=new -- python train.py --seed {seed}");
    rig.sh(&other(101)).ok();
    rig.sh(&sweep).ok();
    rig.sh(&other(102)).ok();
    eventually("both GPUs' jobs", || started_seeds(&rig).len() == 2);

    rig.sh(&stop).ok();
    await_ends(&rig, 30);
    eventually("the other waiter", || started_seeds(&rig).len() > 2);
    let mut seeds = started_seeds(&rig);
    seeds.sort();
    assert_eq!(seeds, [1, 101, 102]);
    let count = |arm: &str, end: &str| {
        let filter = format!("--where labels.arm={arm} --where end={end}");
        runs(&rig, &format!("gpurun report list {filter}")).len()
    };
    assert_eq!(count("base", "failed"), 1);
    assert_eq!(count("base", "not_started"), 29);
    assert_eq!(count("new", "running"), 2);

    rig.sh("rm slow").ok();
    await_ends(&rig, 32);
    assert_eq!(count("new", "ok"), 2);
}

/// Stands for tests that start a server in a session of its own, which `timeout` does not reach.
const PYTEST: &str = r#"#!/bin/sh
setsid sh -c 'echo $$ > server; while [ -e server ]; do sleep 0.1; done' > /dev/null 2>&1 &
until [ -s server ]; do sleep 0.05; done
while [ -e slow ]; do sleep 0.1; done
exit 5
"#;

fn ci_job() -> (Rig, String) {
    let line = code_block("docs/recipes.md", "sh", "--clean-up");
    (with_python(Rig::of(1, A6000), PYTEST), line)
}

#[track_caller]
fn check_nothing_is_left(rig: &Rig) {
    let server: u32 = rig.read("server").trim().parse().unwrap();
    assert!(!is_alive(server));
    rig.launch("").gets("0");
}

#[test]
fn a_ci_job_waits_its_turn_keeps_its_status_and_leaves_nothing() {
    let (rig, line) = ci_job();
    let mut somebody = rig.hold("");
    rig.sh(&line.replace("30m", "1s")).exits(121);
    let mut job = rig.spawn(&line);
    eventually("the job to queue", || job.stderr().contains("in the queue"));
    somebody.release();
    job.ended().exits(5);
    check_nothing_is_left(&rig);
}

#[test]
fn a_ci_job_that_hangs_gives_up_its_gpu() {
    let (rig, line) = ci_job();
    rig.write("slow", "");
    rig.sh(&line.replace("20m", "3s")).exits(124);
    check_nothing_is_left(&rig);
}

#[test]
#[ignore = "needs root"]
fn an_administrator_gets_a_months_use_by_user() {
    let rig = for_everyone(&cards![A6000, A6000]).with("GPURUN_HOST_FILE", "host.toml");
    let here = rig.path("").display().to_string();
    let block = |words| {
        let script = code_block("docs/host.md", "sh", words);
        script.replace("/var/lib/", &here).replace("/etc/", &here)
    };
    rig.write(
        "host.toml",
        code_block("docs/host.md", "toml", "[defaults]"),
    );
    rig.sh(&block("install -d")).ok();

    // Each run is made as after a login, and then moved back in time and stretched to its hours.
    let history = [
        ("daemon", 1, 3, 2.0),
        ("daemon", 2, 9, 1.5),
        ("bin", 1, 20, 4.0),
        ("bin", 1, 40, 8.0),
    ];
    for (user, gpus, days_ago, hours) in history {
        let login = format!("setpriv --reuid {user} --regid {user} --clear-groups");
        let launch = format!("env $(cat environment) gpurun -p a6000 -n {gpus} env");
        let run = rig.sh(&format!("{login} {launch}")).ok();
        let mut report = run.report();
        assert_eq!(report["run"]["exit_code"], 0);
        let then = format!("date -u -d '{days_ago} days ago' +%FT%T.000Z");
        report["time"] = rig.sh(&then).stdout.trim().into();
        report["run"]["seconds"] = (hours * 3600.0).into();
        rig.write(run.var("GPURUN_REPORT").unwrap(), report.to_string());
    }

    let table = rig.sh(&block("--by user")).ok().stdout;
    let row = |user: &str| {
        let line = table.lines().find(|line| line.starts_with(user));
        Vec::from_iter(line.expect(&table).split_whitespace().take(5))
    };
    assert_eq!(row("USER")[1..], ["RUNS", "FAILED", "UNKNOWN", "GPU_HOURS"]);
    assert_eq!(row("daemon")[1..], ["2", "0", "0", "5.00"]);
    assert_eq!(row("bin")[1..], ["1", "0", "0", "4.00"]);
}

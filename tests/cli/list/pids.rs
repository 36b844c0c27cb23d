//! `gpurun list --pids`.

use crate::rig::*;

fn pids(rig: &Rig, options: &str) -> Vec<u32> {
    let run = rig.sh(&format!("gpurun list --pids {options}")).ok();
    run.stdout.lines().map(|pid| pid.parse().unwrap()).collect()
}

#[test]
fn waiters_come_before_jobs_and_labels_narrow_them() {
    let rig = Rig::of(2, A6000);
    let job = rig.hold("--label arm=base --label seed=1");
    let other_job = rig.hold("--label arm=new");
    let waiter = rig.queue("--wait --label arm=base --label seed=2");
    let other_waiter = rig.queue("--wait");
    let all = pids(&rig, "");
    assert_eq!(all[..2], [waiter.pid(), other_waiter.pid()]);
    assert!(all.len() == 4 && all.contains(&job.pid()) && all.contains(&other_job.pid()));
    let base = "--where labels.arm=base";
    assert_eq!(pids(&rig, base), [waiter.pid(), job.pid()]);
    assert_eq!(
        pids(&rig, &format!("{base} --where labels.seed=1")),
        [job.pid()]
    );
    let run = rig.sh("gpurun list --pids --where labels.arm=bas").ok();
    assert_eq!(run.says("no waiter or job of yours").stdout, "");
    rig.sh("gpurun list -v")
        .prints(&format!("pid {}: arm=base seed=2\n", waiter.pid()));
    // No driver is asked, so a sweep can be ended while that hangs.
    rig.set_cards(&cards![A6000 + "nvmlDeviceGetUUID=hang"]);
    assert_eq!(pids(&rig, "").len(), 4);
}

#[test]
fn a_watched_job_that_saves_and_exits_0_is_known_to_have_been_interrupted() {
    let rig = Rig::of(1, A6000);
    rig.write(
        "job",
        "trap 'exit 0' TERM; echo STARTED; while sleep 0.05; do :; done",
    );
    for pid in [
        "gpurun list --pids",
        "gpurun list | sed -n 's/.* pid \\([0-9]*\\) .*/\\1/p'",
    ] {
        let mut job = rig.spawn("exec gpurun --watch sh job").started();
        rig.sh(&format!("kill $({pid})")).ok();
        job.ended().ok();
        assert_eq!(rig.last_run()["interrupted_by"], "SIGTERM");
    }
}

#[test]
fn a_notebook_and_the_enclosing_job_are_left_out_and_a_worker_stands_for_its_job() {
    let rig = Rig::of(2, A6000);
    let notebook = rig.spawn("exec cat");
    rig.sh(&format!("gpurun --attach {}", notebook.pid())).ok();
    let run = rig.sh("gpurun -- sh -c 'gpurun list --pids; true'").ok();
    assert_eq!(run.stdout, "");
    let run = rig.sh("gpurun -- sh -c 'sleep 600 > /dev/null 2>&1 & echo $!'");
    let found = pids(&rig, "");
    rig.sh(&format!("kill {}", run.stdout)).ok();
    assert_eq!(found, [run.stdout.trim().parse::<u32>().unwrap()]);
}

#[test]
fn a_filter_that_could_match_the_wrong_launch_is_refused() {
    let rig = Rig::of(1, A6000);
    for (options, message) in [
        ("--pids --where arm=base", "labels.KEY=VALUE"),
        ("--pids --where 'labels.arm!=base'", "labels.KEY=VALUE"),
        ("--pids --where labels.a=$(seq -s- 99)", "cut short"),
        ("--where labels.arm=base", "--pids"),
    ] {
        rig.sh(&format!("gpurun list {options}"))
            .refuses(125, message);
    }
}

#[test]
#[ignore = "needs root"]
fn another_users_launch_or_file_is_never_ones_own() {
    use crate::root::{as_user, for_everyone};
    let rig = for_everyone(&cards![A6000, A6000]);
    let script = as_user(61001, "gpurun --no-report sh -c \"echo STARTED; cat\"");
    let _theirs = rig.spawn(&script).started();
    let own = rig.hold("--no-report");
    assert_eq!(pids(&rig, ""), [own.pid()]);
    rig.sh("chown 61001 claims/*.claim").ok();
    assert_eq!(pids(&rig, ""), [0; 0]);
}

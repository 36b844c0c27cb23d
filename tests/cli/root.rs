//! What takes a second user, a mount or a namespace.

mod list;
mod project_folder;

use crate::rig::*;

/// A rig whose binary and libraries any user can reach.
pub fn for_everyone(cards: &[String]) -> Rig {
    assert!(nix::unistd::getuid().is_root(), "this test needs root");
    let rig = Rig::new(cards);
    rig.sh(&format!(
        "cp -rL {} tools; chmod -R a+rX tools; chmod 1777 .",
        tools().display()
    ))
    .ok();
    let tools = rig.path("tools").display().to_string();
    let rig = rig
        .with("PATH", &format!("{tools}:/usr/bin:/bin"))
        .with("LD_PRELOAD", &format!("{tools}/system.so"));
    rig.with("LD_LIBRARY_PATH", &format!("{tools}/current"))
}

/// Neither uid has an account.
pub fn as_user(uid: u32, script: &str) -> String {
    format!(
        "umask 077; export GPURUN_REPORT_DIR=reports-{uid}; exec setpriv --reuid {uid} --regid {uid} --clear-groups {script}"
    )
}

const HOLD: &str = "sh -c 'env; echo STARTED; exec cat'";

#[test]
#[ignore = "needs root"]
fn two_users_with_umask_077_share_the_folder_and_the_queue() {
    let rig = for_everyone(&cards![A6000]);
    let mut first = rig
        .spawn(&as_user(61001, &format!("gpurun {HOLD}")))
        .started();
    rig.sh(&as_user(61002, "gpurun env"))
        .refuses(121, "claimed by uid 61001");
    let waiters = [61002, 61001].map(|uid| {
        let waiter = rig.spawn(&as_user(uid, &format!("gpurun --wait {HOLD}")));
        eventually("a place in the queue", || {
            waiter.stderr().contains("in the queue")
        });
        waiter
    });
    first.release();
    for waiter in waiters {
        assert!(waiter.started().release().gets("0").report()["user"].is_null());
    }
    rig.sh(&as_user(61002, "gpurun env")).gets("0");
    rig.sh("chown 0 claims; chmod 755 claims").ok();
    rig.sh(&as_user(61002, "gpurun env"))
        .refuses(125, "mode 1777");
}

#[test]
#[ignore = "needs root"]
fn a_claim_holds_across_pid_namespaces_and_hidepid() {
    let rig = for_everyone(&cards![A6000]);
    let container = "unshare --pid --fork --kill-child --mount-proc";
    let mut inside = rig
        .spawn(&format!("exec {container} gpurun {HOLD}"))
        .started();
    rig.launch("").refuses(121, "claimed by");
    rig.sh(&format!("{container} gpurun env"))
        .refuses(121, "claimed by");
    inside.release();

    let _closed = rig
        .spawn(&as_user(
            61001,
            &format!("gpurun process close=100 -- {HOLD}"),
        ))
        .started();
    rig.write(
        "hidden.sh",
        format!(
            "mount -t proc -o hidepid=2 proc /proc; {}",
            as_user(61002, "gpurun env")
        ),
    );
    rig.sh("unshare --mount sh -e hidden.sh")
        .refuses(121, "claimed by uid 61001");
}

#[test]
#[ignore = "needs root"]
fn a_really_full_and_a_really_read_only_disk() {
    let rig = for_everyone(&cards![A6000]);
    let on_disk = |options: &str, script: &str| {
        rig.sh(&format!("mkdir -p disk; unshare --mount sh -c 'mount -t tmpfs -o {options} none disk && cd disk; {script}'"))
    };
    let full =
        "cat /dev/zero > fill 2>/dev/null; gpurun env; code=$?; ls -A gpurun-reports; exit $code";
    on_disk("size=64k", full).refuses(125, "No space left");
    on_disk("ro", "gpurun env").refuses(125, "Read-only file system");
    on_disk("ro", "gpurun --no-report env").gets("0");
}

#[test]
#[ignore = "needs root"]
fn a_render_node_of_another_group_names_that_group() {
    let rig = for_everyone(&[]).amd(&[amd::mi210(0)]);
    rig.sh("chgrp video root/dev/dri/*; chmod 660 root/dev/dri/*")
        .ok();
    rig.sh(&as_user(61001, "gpurun env"))
        .refuses(123, "join the group video");
}

#[test]
#[ignore = "needs root"]
fn two_containers_torchruns_on_one_port_are_not_siblings() {
    let rig = for_everyone(&cards![A6000])
        .with("TORCHELASTIC_RUN_ID", "none")
        .with("MASTER_PORT", "29500");
    let _first = rig.hold("LOCAL_RANK=0 --per-rank");
    rig.sh("LOCAL_RANK=1 unshare --net gpurun --per-rank env")
        .refuses(121, "claimed by");
}

#[test]
#[ignore = "needs root"]
fn a_watched_run_is_a_containers_first_process() {
    let rig = for_everyone(&cards![A6000]).driver("live=1 log=calls");
    let container = "exec unshare --pid --fork --kill-child --mount-proc gpurun --watch sh job";
    // The orphan must be reaped, and the signal is what `docker stop` sends.
    rig.job(
        "orphan=$(true & echo $!); while [ -e /proc/$orphan ]; do sleep 0.01; done
        card 0 procs=$$:900 used=900; sampled; echo STARTED; exec cat",
    );
    let mut job = rig.spawn(container).started();
    rig.sh(&format!(
        "kill $(cat /proc/{0}/task/{0}/children)",
        job.pid()
    ))
    .ok();
    job.ended().exits(128 + 15);
    let run = rig.last_run();
    assert_eq!(run["signal"], "SIGTERM");
    assert_eq!(run["gpus"][0]["peak_memory_mib"], 900);
}

#[test]
#[ignore = "needs root"]
fn killing_a_watcher_ends_a_command_that_has_changed_its_user() {
    let rig = for_everyone(&cards![A6000]);
    let mut job = rig
        .spawn(&format!("exec gpurun --watch setpriv --reuid 61001 {HOLD}"))
        .started();
    job.signal(nix::sys::signal::Signal::SIGKILL);
    eventually("the claim's end", || rig.launch("").code() == 0);
    job.ended().exits(128 + 9);
}

#[test]
#[ignore = "needs root"]
fn a_disk_that_a_watched_job_really_fills() {
    let rig = for_everyone(&cards![A6000]);
    rig.job("cat /dev/zero > disk/fill; exit 3");
    rig.write(
        "on-disk.sh",
        "mount -t tmpfs -o size=64k none disk; gpurun --watch --report disk/r.json sh job
        echo status $?; ls -A disk; gpurun verify disk",
    );
    rig.sh("mkdir disk; unshare --mount sh on-disk.sh")
        .ok()
        .prints("status 3\nfill\nr.json\n")
        .says("cannot update the report");
}

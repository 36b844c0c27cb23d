//! What takes real users, mounts or namespaces.

use crate::rig::*;
use crate::root::{as_user, for_everyone};

#[test]
#[ignore = "needs root"]
fn under_hidepid_a_pid_that_is_used_again_revives_no_claim() {
    // The second time, on a kernel that has no descriptors for processes.
    for lacking in ["", "pidfd:any:38"] {
        let rig = for_everyone(&cards![A6000]).with("STANDIN_FAIL", lacking);
        let ana = |script| format!("sh -c \"{}\"", as_user(61001, script));
        let bo = format!("({})", as_user(61002, "gpurun --no-report true"));
        let script = format!(
            "mount -t proc -o hidepid=2 proc /proc; mkfifo -m 666 gate
            {job} & pid=$!
            exec 7> gate; {bo} || echo held $?
            exec 7>&-; wait
            echo $((pid - 1)) > /proc/sys/kernel/ns_last_pid
            setsid sleep 600 & [ $! = $pid ]
            until [ $(ps -o sid= $pid) = $pid ]; do sleep 0.01; done
            {bo}; echo free",
            job = ana("gpurun process close=100 -- cat gate"),
        );
        rig.write("hidden.sh", script);
        rig.sh("unshare --pid --fork --kill-child --mount sh -e hidden.sh")
            .ok()
            .prints("held 121\nfree\n");
    }
}

#[test]
#[ignore = "needs root"]
fn a_waiter_that_is_a_containers_first_process_ends_on_sigterm() {
    let rig = for_everyone(&cards![A6000]);
    let _holder = rig.hold("");
    let mut waiter = rig.spawn("exec unshare --pid --fork --mount-proc gpurun --wait true");
    eventually("a place", || waiter.stderr().contains("in the queue"));
    let child = format!("/proc/{0}/task/{0}/children", waiter.pid());
    rig.sh(&format!("kill $(cat {child})")).ok();
    waiter.ended().exits(128 + 15);
    assert_eq!(rig.claim_files().len(), 1);
}

#[test]
#[ignore = "needs root"]
fn a_frozen_waiter_in_another_container_is_passed_over() {
    let rig = for_everyone(&cards![A6000]);
    let mut holder = rig.hold("");
    let frozen =
        rig.spawn("exec unshare --pid --fork --kill-child --mount-proc gpurun --wait true");
    eventually("a place", || frozen.stderr().contains("in the queue"));
    let next = rig.queue("--wait");
    frozen.signal_group(nix::sys::signal::Signal::SIGSTOP);
    holder.release();
    next.started();
}

#[test]
#[ignore = "needs root"]
fn waiters_leave_room_in_a_small_folder_for_claims() {
    for limit in ["size=128k", "nr_inodes=48"] {
        let rig = for_everyone(&cards![A6000, A6000]);
        let script = format!(
            "mkdir claims; mount -t tmpfs -o {limit},mode=1777 none claims
            gpurun -d 0 sh -c ': > held; exec sleep 600' &
            until [ -e held ]; do sleep 0.01; done
            n=0
            until grep -qs 'no room' log; do
                n=$((n + 1)); gpurun --wait -d 0 true 2>> log &
                until [ $(grep -sc 'queue:\\|no room' log)0 -ge ${{n}}0 ]; do sleep 0.01; done
            done
            gpurun --wait -d 0 true || echo waiter $?
            gpurun printenv CUDA_VISIBLE_DEVICES"
        );
        rig.write("small.sh", script);
        rig.sh("unshare --pid --fork --kill-child --mount-proc sh -e small.sh")
            .ok()
            .prints("waiter 121\n1\n")
            .says("has no room for more waiters")
            .says("\nmake room on its file system");
    }
}

#[test]
#[ignore = "needs root"]
fn another_users_dead_files_are_opened_only_once() {
    let rig = for_everyone(&cards![A6000]);
    rig.sh("mkdir -m 1777 claims").ok();
    for number in 0..100 {
        rig.write(&format!("claims/{number}-ended.ticket"), "{}");
        rig.write(&format!("claims/{number}-ended.claim"), "{}");
    }
    rig.sh("chown 61001 claims/*").ok();
    let unable_to_open = as_user(61002, "env STANDIN_FAIL=open:ended:5 gpurun env");
    rig.sh(&unable_to_open).refuses(125, "I/O error");
    rig.sh(&as_user(61002, "gpurun env")).gets("0");
    rig.sh(&unable_to_open).gets("0");

    // A list that is somebody else's is not believed.
    rig.sh("cp -p claims/61002.dead claims/61003.dead").ok();
    rig.sh(&unable_to_open.replace("61002", "61003")).exits(125);
    rig.sh("rm claims/61003.dead").ok();

    rig.sh(&as_user(61001, "gpurun env")).gets("0");
    rig.sh(&as_user(61002, "gpurun env")).gets("0");
    assert_eq!(rig.claim_files().len(), 2);
}

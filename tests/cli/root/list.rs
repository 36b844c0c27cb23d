//! `gpurun list`, where the occupants are other users.

use super::{HOLD, as_user, for_everyone};
use crate::rig::*;

#[test]
#[ignore = "needs root"]
fn each_user_is_named_and_waiters_are_grouped_by_theirs() {
    let rig = for_everyone(&cards![A6000]);
    let start = |uid, line: &str| rig.spawn(&as_user(uid, &format!("{line} {HOLD}")));
    let (job, stranger) = (start(61001, "gpurun").started(), start(61002, "").started());
    let listed = format!("procs={}:900,{}:500", job.pid(), stranger.pid());
    rig.set_cards(&cards![A6000 + listed]);
    let waiters = [61003, 61004, 61003].map(|uid| {
        let waiter = start(uid, "gpurun --wait");
        eventually("a place", || waiter.stderr().contains("in the queue"));
        waiter
    });
    let pids = waiters.each_ref().map(Background::pid);
    rig.sh(&as_user(61005, "gpurun list"))
        .prints(&format!("uid 61002  pid {}", stranger.pid()))
        .prints("! stranger")
        .prints("uid 61003: 2 runs of sh")
        .prints(&format!("pids {} {}\n", pids[0], pids[2]))
        .prints(&format!("pid {}\n", pids[1]));

    let list = as_user(61005, "gpurun list");
    rig.write(
        "hidden.sh",
        format!("mount -t proc -o hidepid=2 proc /proc; {list} \"$@\""),
    );
    rig.sh("unshare --mount sh -e hidden.sh")
        .prints(&format!("uid 61001  pid {}", job.pid()))
        .prints("(not visible from here)");
    let listing = rig.sh("unshare --mount sh -e hidden.sh --json").json();
    let occupants = listing["gpus"][0]["occupants"].as_array().unwrap();
    let flags = occupants
        .iter()
        .map(|occupant| occupant["flags"].to_string());
    assert_eq!(Vec::from_iter(flags), ["[]"; 2]);
}

#[test]
#[ignore = "needs root"]
fn another_containers_pids_are_not_offered_to_kill() {
    let rig = for_everyone(&cards![A6000]);
    let container = "exec unshare --pid --fork --kill-child --mount-proc";
    let _job = rig.spawn(&format!("{container} gpurun {HOLD}")).started();
    let waiter = rig.spawn(&format!("{container} gpurun --wait {HOLD}"));
    eventually("a place", || waiter.stderr().contains("in the queue"));
    rig.sh("gpurun list")
        .prints("pid unknown (1 in another container)");
    rig.sh(&as_user(61001, "gpurun list")).prints("pid ?");
    // Root can see which process has the claim open, and is given its number on the host.
    let pid = &rig.sh("gpurun list --json").json()["gpus"][0]["occupants"][0]["pid"];
    rig.sh(&format!("grep NSpid /proc/{pid}/status"))
        .prints(&format!("{pid}\t1\n"));
}

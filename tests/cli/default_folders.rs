//! Claims where no `GPURUN_CLAIM_DIR` is set, and launches arrive at different folders.

use crate::rig::*;

const UNSEEN: &str = "claimed by a launch in another claim folder";
/// The stand-in's /tmp is under its root, so another root is a private /tmp.
const PRIVATE_TMP: &str = "STANDIN_ROOT=$PWD/private";

fn host(count: usize) -> Rig {
    let rig = Rig::with_default_folders(count, CARD48);
    rig.sh("mkdir -p private/tmp").ok();
    rig
}

#[test]
fn the_default_folder_is_one_for_all_users() {
    let rig = host(1).with("TMPDIR", "private");
    let folder = || rig.sh("umask 077; gpurun env").report()["claim_folder"].take();
    rig.sh("mkdir elsewhere").ok();
    assert_eq!(folder(), "/tmp/gpurun-claims");
    assert_eq!(
        rig.sh("cd root/tmp; stat -c %a gpurun-claims gpurun-claims/*")
            .stdout,
        "1777\n1644\n"
    );
    rig.sh("rm -r root/tmp/gpurun-claims; ln -s $PWD/elsewhere root/tmp/gpurun-claims")
        .ok();
    rig.launch("").refuses(125, "it is a symbolic link");
    rig.sh("mkdir -p root/run/lock/gpurun").ok();
    assert_eq!(folder(), "/run/lock/gpurun");
    assert!(rig.files("elsewhere").is_empty());
}

#[test]
fn a_claim_holds_whichever_folder_the_next_launch_finds() {
    for (change, variables) in [
        ("true", PRIVATE_TMP),
        ("mkdir -p root/run/lock/gpurun", ""),
        ("rm -r root/tmp/gpurun-claims", ""),
        ("rm root/tmp/gpurun-claims/*", ""),
    ] {
        for options in ["", "--watch"] {
            let rig = host(1);
            let mut holder = rig.hold(options);
            rig.sh(change).ok();
            rig.launch(variables).refuses(121, UNSEEN);
            (rig.launch(&format!("{variables} --dry-run"))).exits(121);
            rig.sh(&format!("{variables} gpurun list")).prints(UNSEEN);
            (rig.launch(&format!("{variables} --allow-busy"))).gets("0");
            holder.release();
            rig.launch(variables).gets("0");
        }
    }
}

#[test]
fn whoever_names_a_folder_shares_with_that_alone() {
    let rig = host(1);
    let _holder = rig.hold("");
    rig.launch("GPURUN_CLAIM_DIR=own").gets("0");
}

#[test]
fn a_waiter_starts_when_an_unseen_claim_ends() {
    let rig = host(1);
    let mut holder = rig.hold(PRIVATE_TMP);
    let mut waiter = rig.spawn("exec gpurun --wait env");
    eventually("the wait", || waiter.stderr().contains(UNSEEN));
    holder.release();
    waiter.ended().gets("0");
}

#[test]
fn shares_add_up_across_folders() {
    let rig = host(1);
    let _holder = rig.hold(&format!("{PRIVATE_TMP} --memory 30GiB"));
    rig.launch("--memory 18GiB").gets("0");
    (rig.launch("--memory 19GiB")).refuses(121, "30720 MiB is claimed");
    rig.launch("").refuses(121, UNSEEN);
}

#[test]
fn nested_launches_and_sibling_ranks_are_not_kept_out() {
    let rig = host(2);
    let nested = format!("gpurun -n 2 gpurun -n 2 env {PRIVATE_TMP} gpurun -d 1 env");
    rig.sh(&nested).gets("1");

    let rank = |local| {
        format!(
            "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_NTASKS=2 SLURM_PROCID={local} SLURM_LOCALID={local} CUDA_VISIBLE_DEVICES=0,1"
        )
    };
    let _first = rig.hold(&rank(0));
    (rig.launch(&format!("{PRIVATE_TMP} {}", rank(1)))).gets("0,1");
    rig.launch(PRIVATE_TMP).refuses(121, UNSEEN);
}

#[test]
fn an_attached_claim_reaches_as_far_and_a_replaced_one_is_gone_at_once() {
    let rig = host(2);
    let mut process = rig.spawn("exec cat");
    let pid = process.pid();
    for (taken, left) in [("0", "1"), ("1", "0")] {
        rig.sh(&format!("gpurun -d {taken} --attach {pid}")).ok();
        rig.launch(&format!("-d {left}")).gets(left);
        (rig.launch(&format!("{PRIVATE_TMP} -d {taken}"))).refuses(121, UNSEEN);
    }
    process.release();
    rig.launch("-d 1").gets("1");
}

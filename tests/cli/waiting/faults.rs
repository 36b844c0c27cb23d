//! A queue that is still there in the morning.

use std::fs::File;

use nix::sys::signal::Signal;

use crate::rig::*;

const KEEPS_PLACE: &str = "keeping the place in the queue";

/// Five launches wait while `fail` is in force at the hand-over. All then run, in order.
fn outlast(rig: Rig, options: &str, cause: &str, fail: impl Fn(&Rig), mend: impl Fn(&Rig)) {
    let mut running = rig.hold("");
    let waiters = [(); 5].map(|()| rig.queue(&format!("--wait {options}")));
    fail(&rig);
    running.release();
    eventually("a word of it", || waiters[0].stderr().contains(KEEPS_PLACE));
    assert!(
        waiters[0].stderr().contains(cause),
        "{}",
        waiters[0].stderr()
    );
    mend(&rig);
    for waiter in waiters {
        let report = waiter.started().release().gets("0").report();
        assert_eq!(report["warnings"], serde_json::json!([]));
    }
}

#[test]
fn a_driver_that_fails_at_the_hand_over() {
    for (driver, cause) in [
        ("init=999", "NVML"),
        ("init=crash", "crashed"),
        ("init=9", "not loaded"),
    ] {
        let fail = |rig: &Rig| {
            rig.write("broken", rig.read("machine") + "driver\t" + driver + "\n");
            rig.sh("mv broken machine").ok();
        };
        let mend = |rig: &Rig| rig.set_cards(&cards![A6000]);
        outlast(Rig::of(1, A6000), "--fallback", cause, fail, mend);
    }
}

#[test]
fn a_card_that_is_lost_at_the_hand_over() {
    for lost in [
        cards![A6000 + "nvmlDeviceGetMemoryInfo_v2=15"].to_vec(),
        cards![A6000 + "nvmlDeviceGetVbiosVersion=15"].to_vec(),
        Vec::new(),
    ] {
        let mend = |rig: &Rig| rig.set_cards(&cards![A6000]);
        outlast(
            Rig::of(1, A6000),
            "",
            "GPU",
            |rig| rig.set_cards(&lost),
            mend,
        );
    }
}

#[test]
fn a_disk_that_is_full_at_the_hand_over() {
    for file in [".claim", "gpurun-reports"] {
        let rig = Rig::of(1, A6000)
            .with("STANDIN_FAIL", &format!("write:{file}:28"))
            .with("STANDIN_FAIL_WHILE", "full");
        let fail = |rig: &Rig| rig.write("full", "");
        let mend = |rig: &Rig| drop(rig.sh("rm full").ok());
        outlast(rig, "", "No space left", fail, mend);
    }
}

#[test]
fn a_card_that_was_lost_is_taken_when_it_is_back() {
    let rig = Rig::of(2, A6000).driver("log=calls");
    let (_other, mut ending) = (rig.hold("-d 0"), rig.hold("-d 1"));
    let waiter = rig.queue("--wait");
    rig.set_cards(&cards![A6000, A6000 + "nvmlDeviceGetMemoryInfo_v2=15"]);
    ending.release();
    eventually("two more looks", || {
        rig.read("calls").matches("nvmlInit").count() >= 5
    });
    rig.set_cards(&cards![A6000, A6000]);
    waiter.started().release().gets("1");
}

#[test]
fn a_wait_that_runs_out_during_a_fault_ends_with_that_faults_code() {
    let rig = Rig::new(&cards![A6000 + "procs=11:1"]);
    let mut waiter = rig.queue("--wait=10s");
    rig.write("broken", "driver\tinit=crash\n");
    rig.sh("mv broken machine").ok();
    waiter.ended().exits(123).says("gave up after");
    // One that has never queued has no place to keep.
    rig.launch("--wait").refuses(123, "crashed").says_lines(2);
}

#[test]
fn a_driver_that_is_answering_others_is_waited_for() {
    let rig = Rig::of(2, A6000).driver("gate=closed");
    rig.write("closed", "");
    let mut crowded_out = rig.start("--wait --probe-timeout 5s");
    eventually("another try", || {
        // All that it sees of another launch that has had its answer.
        rig.write("claims/other", "");
        std::fs::remove_file(rig.path("claims/other")).unwrap();
        crowded_out.stderr().contains("busy with other launches") || crowded_out.has_ended()
    });
    rig.sh("rm closed").ok();
    crowded_out.started();
}

#[test]
fn a_wait_on_a_held_lock_says_so_and_ends_with_121() {
    let rig = Rig::of(1, A6000);
    rig.write("claims/x", "");
    let folder = File::open(rig.path("claims")).unwrap();
    folder.lock().unwrap();
    rig.launch("--wait=6s")
        .refuses(121, "gave up after")
        .says(&format!("by pid {}; {KEEPS_PLACE}", std::process::id()));
}

#[test]
fn refusals_and_joining_need_no_lock() {
    let rig = Rig::of(1, A6000);
    let _holder = rig.hold("");
    let folder = File::open(rig.path("claims")).unwrap();
    folder.lock().unwrap();
    rig.launch("").refuses(121, "claimed by");
    let said = rig.queue("--wait").stderr();
    assert!(
        said.starts_with("gpurun: waiting, place 1 in the queue"),
        "{said}"
    );
}

#[test]
fn ctrl_z_never_catches_a_launch_with_the_lock() {
    let rig = Rig::of(2, A6000);
    let signal = Signal::SIGTSTP as i32;
    let stopped = rig.start(&format!("STANDIN_FAIL=write:.claim:-{signal}"));
    eventually("the stop", || {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", stopped.pid()));
        stat.unwrap().contains(") T ")
    });
    rig.launch("").gets("1");
    stopped.signal(Signal::SIGCONT);
    stopped.started();
}

#[test]
fn a_step_of_the_wall_clock_changes_no_place() {
    for step in ["86400", "-86400"] {
        let rig = Rig::of(2, A6000).with("STANDIN_CLOCK", "step");
        let mut holder = rig.hold("-d 0");
        let first = rig.queue("--wait -n 2");
        rig.write("step", step);
        rig.launch("--no-report").refuses(121, "waiting ahead");
        let second = rig.queue("--wait");
        holder.release();
        let _first = first.started();
        assert!(!second.has_started());
    }
}

#[test]
fn each_failure_of_the_folder_has_its_own_cure() {
    let rig = Rig::of(1, A6000);
    for (errno, cure) in [
        (28, "\nmake room"),
        (24, "(ulimit -n)\n"),
        (27, "(ulimit -f)\n"),
    ] {
        rig.launch(&format!("STANDIN_FAIL=write:.claim:{errno}"))
            .refuses(125, cure)
            .says_lines(2);
    }
    let _holder = rig.hold("");
    rig.launch("STANDIN_FAIL=write:.ticket:28 --wait")
        .refuses(121, "has no room for more waiters");
    assert_eq!(rig.claim_files().len(), 1);
}

#[test]
fn probes_that_are_slow_to_die_leave_no_zombies() {
    // A probe that the signal does not reach ends only when gpurun has stopped waiting for it.
    let rig = Rig::new(&cards![A6000 + "procs=11:1"])
        .driver("log=calls")
        .with("STANDIN_FAIL", "kill:any:3");
    let waiter = rig.queue("--wait");
    eventually("three probes", || {
        rig.read("calls").matches("nvmlInit").count() >= 3
    });
    let zombies = format!(
        "cat /proc/[0-9]*/stat | grep -q '(gpurun) Z {} '",
        waiter.pid()
    );
    eventually("no zombie", || rig.sh(&zombies).code() == 1);
}

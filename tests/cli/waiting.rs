//! The queue.

mod crowds;
mod fairness;
mod faults;
mod root;

use std::os::unix::process::ExitStatusExt;

use nix::sys::signal::Signal;

use crate::rig::*;

#[test]
fn waiters_are_served_in_the_order_that_they_came() {
    // The second time, on a file system that has no FIFOs.
    for lacking in ["", "mkfifo:bell:95"] {
        let rig = Rig::of(1, A6000).with("STANDIN_FAIL", lacking);
        let mut running = rig.hold("");
        let waiters: Vec<Background> = (0..5).map(|_| rig.queue("--wait")).collect();
        assert!(
            waiters[4]
                .stderr()
                .contains("place 5 in the queue: GPU 0 claimed by")
        );
        for waiter in waiters {
            assert!(!waiter.has_started());
            running.release();
            running = waiter.started();
        }
        assert!(rig.last_report()["waited_ms"].as_u64() > Some(0));
        assert_eq!(rig.claim_files().len(), 1);
    }
}

#[test]
fn twenty_four_waiting_jobs_all_run_and_never_two_on_a_gpu() {
    let rig = Rig::of(8, A6000);
    rig.script("job", "#!/bin/sh\ngpus=$(echo $CUDA_VISIBLE_DEVICES | tr , ' ')\nmkdir $gpus && sleep 0.05 && rmdir $gpus && echo ran\n");
    let run =
        rig.sh("for n in $(seq 24); do gpurun -q --wait -n $((n % 3 + 1)) ./job & done; wait");
    assert_eq!((run.stdout.lines().count(), run.stderr.as_str()), (24, ""));
}

#[test]
fn a_waiter_holds_nothing_and_an_interrupt_leaves_only_a_report() {
    for (signal, flags) in [
        (Signal::SIGINT, ""),
        (Signal::SIGTERM, "--watch"),
        (Signal::SIGHUP, ""),
    ] {
        let rig = Rig::of(2, A6000);
        let _holder = rig.hold("--no-report");
        let before = rig.claim_files();
        let mut waiter = rig.queue(&format!("OMP_NUM_THREADS=4 --wait -n 2 {flags}"));
        assert_eq!(
            rig.sh("gpurun list --json").json()["gpus"][1]["claims"],
            serde_json::json!([])
        );
        rig.launch("--no-report")
            .refuses(121, "who is waiting ahead");
        waiter.signal(signal);
        // A shell ends its loop only for a command that died of the signal.
        assert_eq!(waiter.ended().status.signal(), Some(signal as i32));
        assert_eq!(rig.claim_files(), before);
        check_cancelled(&rig, signal);
        rig.sh("gpurun report list --commands")
            .prints("env OMP_NUM_THREADS=4 gpurun");
        rig.launch("").gets("1");
    }
}

fn check_cancelled(rig: &Rig, signal: Signal) {
    let report = rig.last_report();
    assert_eq!(report["outcome"], "refused");
    let message = format!("cancelled by {signal} while it waited in the queue");
    let error = serde_json::json!({"exit_code": 128 + signal as i32, "message": message});
    assert_eq!(report["error"], error);
    rig.sh("gpurun report list --where end=not_started")
        .prints(&report["run_id"].as_str().unwrap()[..8])
        .prints(" cancelled ");
}

#[test]
fn a_waiter_that_is_signalled_twice_while_the_driver_hangs_still_reports() {
    let rig = Rig::of(1, A6000).driver("log=calls");
    let mut holder = rig.hold("--no-report");
    let mut waiter = rig.queue("--wait");
    rig.set_cards(&cards![A6000 + "nvmlDeviceGetUUID=hang"]);
    rig.write("calls", "");
    holder.release();
    eventually("an attempt", || rig.read("calls").contains("GetUUID"));
    waiter.signal(Signal::SIGTERM);
    waiter.signal_group(Signal::SIGTERM);
    waiter.ended().exits(143).says_lines(2);
    check_cancelled(&rig, Signal::SIGTERM);
}

#[test]
fn a_waiter_yields_only_to_those_that_could_use_the_same_gpu() {
    let rig = Rig::new(&cards![A6000, GTX1080]);
    let (_a6000, mut gtx) = (rig.hold("-d 0"), rig.hold("-d 1"));
    let (first, second) = (rig.queue("--wait -p a6000"), rig.queue("--wait"));
    gtx.release();
    second.started().release().gets("1");
    assert!(!first.has_started());
}

#[test]
fn a_stopped_or_killed_waiter_holds_nobody_up() {
    let rig = Rig::of(1, A6000);
    let mut holder = rig.hold("");
    let [killed, stopped, third, fourth] = [(); 4].map(|()| rig.queue("--wait"));
    killed.signal(Signal::SIGKILL);
    stopped.signal(Signal::SIGSTOP);
    holder.release();
    let mut third = third.started();
    rig.sh("gpurun list").ok().prints(&format!(
        "1 run of sh stopped, and passed over until resumed\n    pid {}",
        stopped.pid()
    ));
    stopped.signal(Signal::SIGCONT);
    eventually("its place back", || {
        rig.sh("gpurun list --json").json()["queue"][0]["pid"] == stopped.pid()
    });
    third.release();
    let _stopped = stopped.started();
    assert!(!fourth.has_started());
}

#[test]
fn a_waiter_that_is_about_to_be_served_leaves_the_other_idle_gpus_to_others() {
    let rig = Rig::of(2, A6000);
    let booking =
        serde_json::json!({"booking": {"run_id": "x", "gpus": [uuid(0), uuid(1)], "takes": 1}});
    rig.write("claims/1-x.ticket", booking.to_string());
    let ticket = std::fs::File::open(rig.path("claims/1-x.ticket")).unwrap();
    ticket.lock().unwrap();
    let minutes = |count: u64| std::time::Duration::from_secs(60 * count);
    ticket
        .set_modified(std::time::SystemTime::now() + minutes(10))
        .unwrap();
    rig.launch("").gets("1");
    rig.launch("-n 2").refuses(121, "waiting ahead");
    // With no heartbeat, as when it is frozen in another container, it is passed over.
    ticket
        .set_modified(std::time::SystemTime::now() - minutes(1))
        .unwrap();
    rig.launch("-n 2").gets("0,1");
}

#[test]
fn a_request_that_can_never_be_met_does_not_wait() {
    let rig = Rig::new(&cards![A6000 + "procs=11:1"]);
    for (flags, reason) in [
        ("-n 2", "2 GPUs are needed"),
        ("-p h100", "wanted NVIDIA H100"),
        ("--memory 1TiB", "  49140 MiB when idle"),
        ("--combined-memory 1TiB", "offer 49140 MiB when idle"),
        ("-d 3", "names no GPU here"),
    ] {
        rig.launch(&format!("--wait {flags}")).refuses(122, reason);
    }
}

#[test]
fn a_wait_that_runs_out_is_121() {
    let rig = Rig::new(&cards![A6000 + "procs=11:1"]);
    rig.launch("--wait=300ms")
        .refuses(121, "gave up after")
        .says("a longer --wait");
    assert!(rig.last_report()["waited_ms"].as_u64() >= Some(300));
    assert!(rig.claim_files().is_empty());
    rig.profile("p", "wait = true");
    rig.launch("-p p --wait=false").refuses(121, "try --wait");
}

#[test]
fn a_waiter_notices_a_stranger_letting_go_and_logs_only_changes() {
    let rig = Rig::new(&cards![A6000 + "procs=11:1"]).driver("log=calls");
    let waiter = rig.queue("--wait");
    rig.set_cards(&cards![A6000 + "procs=11:2000"]);
    eventually("more looks", || {
        rig.read("calls").matches("nvmlInit").count() >= 4
    });
    assert_eq!(
        waiter.stderr(),
        "gpurun: waiting, place 1 in the queue: GPU 0 in use by pid 11\n"
    );
    rig.set_cards(&cards![A6000]);
    waiter.started();
}

#[test]
fn waiters_behind_a_claim_or_another_waiter_leave_the_driver_alone() {
    let rig = Rig::of(1, A6000).driver("log=calls");
    let _holder = rig.hold("");
    let [first, second] = [(); 2].map(|()| rig.queue("--wait"));
    first.signal(Signal::SIGTERM);
    eventually("moving up", || second.stderr().contains("place 1"));
    assert_eq!(rig.read("calls").matches("nvmlInit").count(), 3);
}

#[test]
fn on_a_terminal_one_line_is_rewritten() {
    let rig = Rig::of(1, A6000);
    let mut holder = rig.hold("");
    let mut terminal = rig.on_terminal("gpurun --wait --no-report true");
    terminal.wait_for("s, place 1 in the queue: GPU 0 claimed by");
    let screen = terminal.wait_for("\x1b[K\rgpurun: waiting ");
    assert!(!screen.contains('\n'), "{screen:?}");
    holder.release();
    assert!(terminal.wait_for_end().contains("\r\x1b[Kgpurun: GPU 0 ("));
}

#[test]
fn outside_waiters_do_not_block_the_launches_inside_a_claim() {
    let rig = Rig::of(1, A6000);
    let mut outer = rig
        .spawn("exec gpurun sh -c 'echo STARTED; cat; gpurun env'")
        .started();
    let outsider = rig.queue("--wait");
    outer.release().gets("0");
    outsider.started();
}

#[test]
fn a_waiter_outlives_the_deletion_of_the_folder() {
    let rig = Rig::new(&cards![A6000 + "procs=11:1"]);
    let waiter = rig.queue("--wait");
    rig.sh("mv claims gone; rm -r gone").ok();
    eventually("a new ticket", || rig.claim_files().len() == 2);
    rig.set_cards(&cards![A6000]);
    waiter.started();
}

#[test]
fn a_ticket_that_is_cleared_away_before_it_is_written_is_made_again() {
    for (moment, call) in [("before it is locked", "chmod"), ("after", "write")] {
        let rig = Rig::of(2, A6000);
        let mut holder = rig.hold("-d 0");
        rig.write("pause", "");
        let waiter = rig.spawn(&format!(
            "STANDIN_FAIL={call}:.ticket:-19 STANDIN_FAIL_WHILE=pause \
             exec gpurun -d 0 --wait sh -c 'echo STARTED; exec cat'"
        ));
        let stat = format!("/proc/{}/stat", waiter.pid());
        eventually(moment, || {
            std::fs::read_to_string(&stat).unwrap().contains(") T ")
        });
        let has_ticket = || rig.files("claims").iter().any(|it| it.ends_with(".ticket"));
        rig.launch("-d 1").gets("1");
        assert!(!has_ticket());

        rig.sh("rm pause").ok();
        waiter.signal(Signal::SIGCONT);
        eventually("a new ticket", has_ticket);
        holder.release();
        waiter.started();
    }
}

#[test]
fn nor_do_they_block_an_inner_launch_on_another_gpu() {
    let rig = Rig::of(2, A6000);
    let script =
        "exec gpurun -d 0 sh -c 'echo STARTED; cat; env -u CUDA_VISIBLE_DEVICES gpurun -d 1 env'";
    let mut outer = rig.spawn(script).started();
    let _outsider = rig.queue("--wait -n 2");
    outer.release().gets("1");
}

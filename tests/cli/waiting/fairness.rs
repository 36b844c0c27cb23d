//! Who goes first, and what a waiter may hold back.

use crate::rig::*;

fn pids_in_queue(rig: &Rig) -> Vec<u32> {
    let listing = rig.sh("gpurun list --json").json();
    let queue = listing["queue"].as_array().unwrap().iter();
    queue.map(|it| it["pid"].as_u64().unwrap() as u32).collect()
}

#[test]
fn one_users_sweep_does_not_keep_another_waiting() {
    let rig = Rig::of(2, A6000);
    let mut running = [(); 2].map(|()| rig.hold("STANDIN_USER=ana"));
    let sweep = [(); 6].map(|()| rig.queue("STANDIN_USER=ana --wait"));
    let single = rig.queue("STANDIN_USER=bo --wait");
    assert!(single.stderr().contains("place 1 in the queue"));
    let mut expected = vec![single.pid()];
    expected.extend(sweep.iter().map(Background::pid));
    assert_eq!(pids_in_queue(&rig), expected);

    running[0].release();
    let mut single = single.started();
    assert!(!sweep.iter().any(Background::has_started));
    single.release();
    for waiter in sweep {
        waiter.started().release();
    }
}

#[test]
fn nor_does_it_regain_the_lead_when_its_last_job_ends() {
    for gpus in [1, 3] {
        let rig = Rig::of(gpus, A6000);
        let running: Vec<_> = (0..gpus).map(|_| rig.hold("STANDIN_USER=ana")).collect();
        let sweep = [(); 4].map(|()| rig.queue("STANDIN_USER=ana --wait"));
        let whole = rig.queue(&format!("STANDIN_USER=bo --wait -n {gpus}"));
        let next = rig.queue(&format!("STANDIN_USER=bo --wait -n {gpus}"));
        drop(running);
        let mut whole = whole.started();
        assert!(!sweep.iter().any(Background::has_started));
        // And then it is the sweep's turn.
        whole.release();
        eventually("the sweep", || sweep[0].has_started());
        assert!(!next.has_started());
    }
}

#[test]
fn a_launch_that_does_not_wait_never_overtakes() {
    let rig = Rig::of(3, A6000);
    let _held = rig.hold("STANDIN_USER=ana -n 2");
    let _large = rig.queue("STANDIN_USER=ana --wait -n 3");
    rig.launch("STANDIN_USER=bo").refuses(121, "held for ana");
    rig.launch("STANDIN_USER=bo --wait").gets("2");
}

#[test]
fn a_user_who_holds_more_is_passed_only_so_often() {
    let rig = Rig::of(2, A6000);
    let _long_job = rig.hold("STANDIN_USER=ana -d 0");
    let mut running = rig.hold("STANDIN_USER=bo");
    let patient = rig.queue("STANDIN_USER=ana --wait");
    let mut passes = 0;
    loop {
        let mut next = rig.queue("STANDIN_USER=bo --wait");
        running.release();
        eventually("a start", || next.has_started() || patient.has_started());
        if patient.has_started() {
            break;
        }
        next.settle();
        running = next;
        passes += 1;
        // A waiter that is slow to wake can miss a turn that it lost, so the bound is not exact.
        assert!(passes < 64);
    }
    assert!(passes >= 16, "{passes}");
}

#[test]
fn gpus_that_are_freed_together_are_probed_for_together() {
    for outer in ["", "gpurun -n 8 --"] {
        let rig = Rig::of(8, A6000).driver("log=calls gate=closed");
        let hold = "sh -c 'echo $CUDA_VISIBLE_DEVICES >> got; cat never'";
        rig.script(
            "sweep",
            &format!(
                "#!/bin/sh\ngpurun -n 8 sh -c ': > held; cat end' &
                until [ -e held ]; do sleep 0.01; done
                for n in $(seq 20); do gpurun --wait {hold} & done; wait"
            ),
        );
        let sweep = rig.spawn(&format!("mkfifo end never; exec {outer} ./sweep"));
        eventually("20 waiters", || {
            sweep.stderr().matches("in the queue: ").count() >= 20
        });
        let probes = || rig.read("calls").matches("nvmlInit").count();
        let before = probes();
        rig.sh(": > closed; : > end").ok();
        eventually("eight probes at once", || probes() >= before + 8);
        rig.sh("rm closed").ok();
        eventually("eight jobs", || rig.read("got").lines().count() == 8);
        assert_eq!(rig.sh("sort got | tr -d '\n'").stdout, "01234567");
    }
}

#[test]
fn an_outside_process_in_its_way_keeps_a_large_waiter_from_holding_anything() {
    let with_outsider = cards![A6000, A6000, A6000 + "used=300;procs=11:300"];
    let rig = Rig::new(&with_outsider);
    let large = rig.queue("--wait -n 3");
    assert!(large.stderr().contains("others may go first"));
    rig.launch("CUDA_VISIBLE_DEVICES=1 --no-report").gets("1");
    let mut small = rig.hold("--wait -n 2");

    // It has kept its place, even before it has seen for itself that the process is gone.
    let later = rig.queue("--wait");
    rig.set_cards(&cards![A6000, A6000, A6000]);
    rig.launch("").refuses(121, "waiting ahead");
    small.release();
    let _large = large.started();
    assert!(!later.has_started());
}

#[test]
fn nor_does_it_hold_on_when_the_outsider_comes_later() {
    let rig = Rig::of(2, A6000);
    let mut job = rig.hold("-d 0");
    let large = rig.queue("--wait -n 2");
    // On a claimed GPU, a process may be the job's own, such as a container that it started.
    rig.set_cards(&cards![A6000 + "used=300;procs=11:300", A6000]);
    rig.launch("").refuses(121, "waiting ahead");
    job.release();
    rig.queue("--wait").started().release().gets("1");

    // A share beside the outsider does not make it the share's.
    let _share = rig.hold("-d 0 --memory 1G");
    for _ in 0..20 {
        rig.launch("--no-report").gets("1");
    }
    assert!(!large.has_started());
}

#[test]
fn nor_for_an_attached_claim_or_a_withheld_gpu() {
    let rig = Rig::of(2, A6000);
    let shell = rig
        .spawn("gpurun -d 0 --attach $$ > /dev/null; echo STARTED; exec cat")
        .started();
    let large = rig.queue("--wait -n 2");
    rig.launch("").gets("1");
    drop(shell);
    large.started().release();

    let reserved =
        "[[withhold]]\ndevice = ['0']\nreason = 'r'\nexcept = ['bo']\nuntil = 2999-01-01T00:00:00Z";
    rig.write("root/etc/gpurun/host.toml", reserved);
    let _large = rig.queue("STANDIN_USER=ana --wait -n 2");
    let _job = rig.hold("STANDIN_USER=cy");
    let _small = rig.queue("STANDIN_USER=ana --wait");
    rig.launch("STANDIN_USER=bo").gets("0");
}

#[test]
fn a_share_that_an_outsider_leaves_no_room_for_holds_nothing() {
    let rig = Rig::new(&cards![CARD48 + "used=20480;procs=11:20480"]);
    let _large = rig.queue("--wait --memory 40GiB");
    let _small = rig.hold("--memory 10GiB");
    rig.launch("--memory 10GiB").gets("0");
}

#[test]
fn of_two_jobs_that_wait_for_each_other_one_says_so() {
    let rig = Rig::of(1, CARD48);
    let job = "exec gpurun --memory 10GiB sh -c 'echo STARTED; cat; exec gpurun --wait true'";
    let mut jobs = [(); 2].map(|()| rig.spawn(job).started());
    let mut runs = std::thread::scope(|scope| {
        let waits = jobs.each_mut().map(|job| scope.spawn(|| job.release()));
        waits.map(|wait| wait.join().unwrap())
    });
    runs.sort_by_key(Run::code);
    let [served, refused] = runs;
    served.ok();
    refused
        .exits(121)
        .says("is waiting for this job to end")
        .says("or the same --memory");
    let _other = rig.hold("--memory 10GiB");
    rig.launch("--memory 10GiB -- gpurun --wait --memory 10GiB")
        .gets("0");
}

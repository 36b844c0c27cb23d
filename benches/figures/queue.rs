//! What waiting costs.

use std::collections::HashMap;
use std::io::Read;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use crate::rig::*;
use crate::{command, median, race};

pub fn tickets(rig: &Rig) -> usize {
    rig.files("claims")
        .iter()
        .filter(|name| name.ends_with(".ticket"))
        .count()
}

/// From telling a job to end, to the first output of the next.
pub fn handoff() {
    let rig = Rig::of(8, A6000).with("LD_PRELOAD", "");
    let _others = rig.hold("-n 7");
    let start = || {
        let mut job = command(
            &rig,
            BINARY,
            &["-q", "--wait", "sh", "-c", "echo; exec cat"],
        );
        job.stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap()
    };
    let await_output = |job: &mut Child| job.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    let mut running = start();
    await_output(&mut running);
    let mut samples = Vec::new();
    for round in 0..100 {
        let mut next = start();
        eventually("a waiter", || tickets(&rig) == 1);
        // So that jobs end at every phase of the waiter's polling.
        std::thread::sleep(Duration::from_millis(20 + round * 7 % 50));
        let ended = Instant::now();
        drop(running.stdin.take());
        await_output(&mut next);
        samples.push(ended.elapsed().as_secs_f64() * 1000.0);
        std::mem::replace(&mut running, next).wait().unwrap();
    }
    running.wait().unwrap();
    let worst = samples.iter().copied().fold(0.0, f64::max);
    let usual = median(samples);

    rig.sh("gpurun list --json > snapshot.json").ok();
    let launch =
        |options: &[&str]| command(&rig, BINARY, &[options, &["--no-report", "true"]].concat());
    let [real, simulated] = race(100, [launch(&[]), launch(&["--simulate", "snapshot.json"])]);
    println!(
        "a freed GPU reaches the next waiter in {usual:.1} ms (median of 100), {worst:.0} ms at worst; \
         that is {:.1} ms beyond the probe",
        usual - (real - simulated)
    );
}

pub fn crowd() {
    const WHOLE: i64 = 48;
    let rig = Rig::of(8, CARD48).with("LD_PRELOAD", "");
    rig.script("job", "#!/bin/sh\necho $1 $CUDA_VISIBLE_DEVICES >> log; sleep 0.03; echo -$1 $CUDA_VISIBLE_DEVICES >> log\n");
    let sizes = [
        ("--gpus=1", WHOLE),
        ("--memory=12GiB", 12),
        ("--gpus=2", WHOLE),
        ("--memory=24GiB", 24),
        ("--gpus=4", WHOLE),
    ];
    let started = Instant::now();
    let launch = |(flag, gib): &(&str, i64)| {
        command(
            &rig,
            BINARY,
            &["-q", "--wait", flag, "./job", &gib.to_string()],
        )
        .spawn()
        .unwrap()
    };
    let jobs: Vec<Child> = sizes.iter().cycle().take(640).map(launch).collect();
    let ran = jobs
        .into_iter()
        .map(|mut job| job.wait().unwrap())
        .filter(|status| status.success())
        .count();
    let seconds = started.elapsed().as_secs_f64();

    let (log, mut booked, mut most) = (rig.read("log"), HashMap::new(), 0);
    for (change, gpus) in log.lines().filter_map(|line| line.split_once(' ')) {
        for gpu in gpus.split(',') {
            let gib = booked.entry(gpu).or_insert(0);
            *gib += change.parse::<i64>().unwrap();
            most = most.max(*gib);
        }
    }
    println!(
        "{ran} of 640 launches ran in {seconds:.1} s; the most booked on a GPU was {most} of {WHOLE} GiB"
    );
    assert!(ran == 640 && most <= WHOLE);
}

/// Eight jobs end at once, on a driver that takes two seconds to start.
pub fn freed_together() {
    let rig = Rig::of(8, A6000).with("LD_PRELOAD", "");
    let mut job = rig.hold("-n 8");
    let waiters = [(); 20].map(|()| rig.queue("--wait"));
    let _rig = rig.driver("init_seconds=2");
    let ended = Instant::now();
    job.release();
    eventually("eight starts", || {
        waiters.iter().filter(|waiter| waiter.has_started()).count() == 8
    });
    println!(
        "with a driver that starts in 2 s, eight GPUs freed together are all taken in {:.2} s",
        ended.elapsed().as_secs_f64()
    );
}

pub fn one_client_at_a_time() {
    let rig = Rig::of(8, A6000).driver("init_seconds=3 one_at_a_time=1");
    let started = Instant::now();
    let run = rig.sh("for n in $(seq 24); do gpurun --wait echo ran & done; wait");
    println!(
        "on a driver that starts one client in 3 s, {} of 24 waiting launches ran, in {:.0} s",
        run.stdout.lines().count(),
        started.elapsed().as_secs_f64()
    );
}

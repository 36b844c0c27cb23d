//! What waiting costs.

use std::collections::HashMap;
use std::io::Read;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use crate::rig::*;
use crate::{command, median};

fn tickets(rig: &Rig) -> usize {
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
    println!(
        "a freed GPU reaches the next waiter in {:.0} ms (median of 100), {worst:.0} ms at worst",
        median(samples)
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

pub fn idle() {
    const WINDOW: Duration = Duration::from_secs(30);
    for (behind, card) in [
        ("gpurun jobs", A6000.into()),
        ("other processes", format!("{A6000};procs=11:1")),
    ] {
        let rig = Rig::of(8, &card).with("LD_PRELOAD", "").driver("log=calls");
        let _holders: Vec<Background> = (0..8)
            .filter(|_| card == A6000)
            .map(|_| rig.hold(""))
            .collect();
        let waiters: Vec<Background> = (0..100).map(|_| rig.start("--wait")).collect();
        eventually("100 waiters", || tickets(&rig) == 100);
        std::thread::sleep(Duration::from_secs(8));
        let used = || {
            waiters
                .iter()
                .map(|waiter| cpu_seconds(waiter.pid()))
                .sum::<f64>()
        };
        let probes = || rig.read("calls").matches("nvmlInit").count();
        let before = (used(), probes());
        std::thread::sleep(WINDOW);
        let (percent, probes) = (
            (used() - before.0) / WINDOW.as_secs_f64() * 100.0,
            probes() - before.1,
        );
        println!(
            "100 waiters behind {behind}: {percent:.1}% of a core, {probes} probes of the driver in {WINDOW:?}"
        );
    }
}

/// Of a process, and of the children that it has reaped.
fn cpu_seconds(pid: u32) -> f64 {
    let field = |file: &str, at: usize| -> f64 {
        std::fs::read_to_string(format!("/proc/{pid}/{file}"))
            .unwrap()
            .split(' ')
            .nth(at)
            .unwrap()
            .parse()
            .unwrap()
    };
    field("schedstat", 0) / 1e9 + (field("stat", 15) + field("stat", 16)) / 100.0
}

//! Several users, two releases, nesting and random signals, all in one claim folder.
//!
//! `GPURUN_FIRST_RELEASE` names a binary built from commit 2d96978.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use nix::sys::signal::Signal;
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::rig::*;
use crate::root::{as_user, for_everyone};

const WHOLE_GIB: u32 = 48;

/// Each line of the log proves that a job was running then, so a killed job needs no last word.
const JOB: &str = r#"#!/bin/sh
beat() { echo "$GPURUN_RUN_ID ${OUTER:-none} $1 $CUDA_VISIBLE_DEVICES" >> log; }
beat $1
if [ "$2" ]; then
    for n in 1 2 3; do OUTER=$GPURUN_RUN_ID $2 -q --no-report --wait ./job $1 & done
    wait
fi
for n in 1 2 3; do sleep 0.02; beat $1; done
"#;

fn with_both_releases(cards: usize) -> Rig {
    let first = std::env::var("GPURUN_FIRST_RELEASE").expect("GPURUN_FIRST_RELEASE is set");
    let rig = for_everyone(&vec![CARD48.into(); cards]);
    rig.sh(&format!(
        "install -D -m 755 '{first}' old/gpurun; install -m 666 /dev/null log"
    ))
    .ok();
    rig.script("job", JOB);
    rig
}

#[derive(Clone, Debug)]
enum Event {
    Launch {
        uid: u32,
        gpurun: &'static str,
        options: &'static str,
        waits: bool,
    },
    Signal(prop::sample::Index, Signal),
    ContinueAll,
}

fn events(seed: u64, releases: &'static [&str]) -> Vec<Event> {
    const OPTIONS: [&str; 8] = [
        "./job 48",
        "./job 48",
        "-n 2 ./job 48",
        "-n 4 ./job 48",
        "--memory 12GiB ./job 12",
        "--memory 30GiB ./job 30",
        "-n 2 ./job 48 gpurun",
        "-n 2 ./job 48 RELEASE",
    ];
    let launch = (
        61001..61004u32,
        prop::sample::select(releases),
        prop::sample::select(&OPTIONS[..]),
        prop::bool::weighted(0.8),
    );
    let signal = prop::sample::select(&[Signal::SIGKILL, Signal::SIGSTOP, Signal::SIGSTOP][..]);
    let event = prop_oneof![
        12 => launch.prop_map(|(uid, gpurun, options, waits)| Event::Launch { uid, gpurun, options, waits }),
        6 => (any::<prop::sample::Index>(), signal).prop_map(|(at, signal)| Event::Signal(at, signal)),
        1 => Just(Event::ContinueAll),
    ];
    let mut runner = TestRunner::new(Config {
        rng_seed: RngSeed::Fixed(seed),
        ..Config::default()
    });
    let events = prop::collection::vec(event, 200).new_tree(&mut runner);
    events.unwrap().current()
}

/// Plays the events, and then waits for every launch to end as it should. `folder` gives each user's.
fn play(rig: &Rig, events: &[Event], folder: fn(u32) -> String) {
    let mut launches: Vec<(Background, bool)> = Vec::new();
    for event in events.iter().chain([&Event::ContinueAll]) {
        for (mut launch, waits) in launches.extract_if(.., |(launch, _)| launch.has_ended()) {
            check_end(&mut launch, waits);
        }
        match *event {
            Event::Launch {
                uid,
                gpurun,
                options,
                waits,
            } => {
                let options = options.replace("RELEASE", gpurun);
                let folder = folder(uid);
                let line = format!(
                    "env GPURUN_CLAIM_DIR={folder} {gpurun} --no-report --wait={waits} {options}"
                );
                launches.push((rig.spawn(&as_user(uid, &line)), waits));
            }
            Event::Signal(at, signal) if !launches.is_empty() => {
                at.get(&launches).0.signal_group(signal);
            }
            Event::Signal(..) => {}
            Event::ContinueAll => {
                for (launch, _) in &launches {
                    launch.signal_group(Signal::SIGCONT);
                }
            }
        }
        std::thread::sleep(Duration::from_millis(15));
    }
    for (launch, waits) in &mut launches {
        check_end(launch, *waits);
    }
}

/// Waits for the end, so a deadlock fails here.
fn check_end(launch: &mut Background, waits: bool) {
    let run = launch.ended();
    let is_refused = run.code() == 121 || run.stderr.contains("has been locked");
    if run.code() != 128 + 9 && (waits || !is_refused) {
        run.ok();
    }
}

struct Job<'a> {
    outer: &'a str,
    gib: u32,
    gpus: BTreeSet<&'a str>,
    lines: std::ops::RangeInclusive<usize>,
}

/// How many jobs ran, and how many of them started on a GPU that was then overbooked.
fn overbookings(log: &str) -> (usize, usize) {
    let mut jobs: BTreeMap<&str, Job> = BTreeMap::new();
    for (number, line) in log.lines().enumerate() {
        let [id, outer, gib, gpus] = line.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{line}");
        };
        let job = jobs.entry(id).or_insert(Job {
            outer,
            gib: gib.parse().unwrap(),
            gpus: gpus.split(',').collect(),
            lines: number..=number,
        });
        job.lines = *job.lines.start()..=number;
    }
    let overbooked = jobs.values().filter(|job| {
        job.gpus.iter().any(|gpu| {
            let beside = jobs.iter().filter(|&(&id, other)| {
                id != job.outer
                    && other.gpus.contains(gpu)
                    && other.lines.contains(job.lines.start())
            });
            beside.map(|(_, other)| other.gib).sum::<u32>() > WHOLE_GIB
        })
    });
    (jobs.len(), overbooked.count())
}

#[test]
#[ignore = "needs root and the first release"]
fn no_gpu_is_booked_twice_and_every_waiter_runs() {
    let cases: [(u64, &[&str]); 3] = [
        (1, &["gpurun"]),
        (2, &["gpurun", "old/gpurun"]),
        (3, &["gpurun", "gpurun", "gpurun", "gpurun", "old/gpurun"]),
    ];
    for (seed, releases) in cases {
        let rig = with_both_releases(4);
        play(&rig, &events(seed, releases), |_| "claims".into());
        let (ran, overbooked) = overbookings(&rig.read("log"));
        assert!(
            ran > 50 && overbooked == 0,
            "seed {seed}: {overbooked} of {ran}"
        );
    }
}

#[test]
#[ignore = "needs root and the first release"]
fn the_check_fails_when_users_do_not_share_a_folder() {
    let rig = with_both_releases(4);
    play(&rig, &events(1, &["gpurun"]), |uid| format!("claims-{uid}"));
    assert!(overbookings(&rig.read("log")).1 > 0);
}

#[test]
#[ignore = "needs root and the first release"]
fn beside_a_waiter_of_the_first_release_all_go_by_arrival() {
    let rig = with_both_releases(2);
    let start = |uid, gpurun: &str| {
        let line = format!("{gpurun} --wait sh -c 'echo STARTED; exec cat'");
        let launch = rig.spawn(&as_user(uid, &line));
        eventually("a start or a place", || {
            launch.has_started() || launch.stderr().contains("in the queue")
        });
        launch
    };
    let (_long_job, mut running) = (start(61001, "old/gpurun"), start(61001, "gpurun"));
    let waiters = [
        start(61001, "gpurun"),
        start(61002, "gpurun"),
        start(61001, "old/gpurun"),
        start(61003, "gpurun"),
        start(61002, "old/gpurun"),
    ];
    for waiter in waiters {
        running.release();
        running = waiter.started();
    }
    rig.sh("old/gpurun true").exits(121).lacks("understood");
}

#[test]
#[ignore = "needs root and the first release"]
fn the_first_release_keeps_nothing_idle_for_a_parked_waiter() {
    let rig = with_both_releases(2);
    rig.set_cards(&cards![CARD48, CARD48 + "used=300;procs=11:300"]);
    let _large = rig.queue("--wait -n 2");
    rig.sh("old/gpurun env").gets("0");
}

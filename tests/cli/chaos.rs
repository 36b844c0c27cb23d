//! Several users, nesting and random signals, all in one claim folder.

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

fn with_job(rig: Rig) -> Rig {
    rig.sh("install -m 666 /dev/null log").ok();
    rig.script("job", JOB);
    rig
}

fn four_cards() -> Vec<String> {
    vec![CARD48.into(); 4]
}

/// Without root, users differ only in their names.
fn under_name(uid: u32, line: &str) -> String {
    format!("export STANDIN_USER=user{uid}; exec {line}")
}

#[derive(Clone, Debug)]
enum Event {
    Launch {
        uid: u32,
        options: &'static str,
        waits: bool,
    },
    Signal(prop::sample::Index, Signal),
    ContinueAll,
}

fn events(seed: u64) -> Vec<Event> {
    const OPTIONS: [&str; 8] = [
        "./job 48",
        "./job 48",
        "-n 2 ./job 48",
        "-n 4 ./job 48",
        "--memory 12GiB ./job 12",
        "--memory 30GiB ./job 30",
        "-n 2 ./job 48 gpurun",
        "-n 2 ./job 48 gpurun",
    ];
    let launch = (
        61001..61004u32,
        prop::sample::select(&OPTIONS[..]),
        prop::bool::weighted(0.8),
    );
    let signal = prop::sample::select(&[Signal::SIGKILL, Signal::SIGSTOP, Signal::SIGSTOP][..]);
    let event = prop_oneof![
        12 => launch.prop_map(|(uid, options, waits)| Event::Launch { uid, options, waits }),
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

/// Plays the events, and then waits for every launch to end as it should. `run_as` makes the script
/// that runs a line as a user.
fn play(rig: &Rig, events: &[Event], run_as: fn(u32, &str) -> String) {
    let mut launches: Vec<(Background, bool)> = Vec::new();
    for event in events.iter().chain([&Event::ContinueAll]) {
        for (mut launch, waits) in launches.extract_if(.., |(launch, _)| launch.has_ended()) {
            check_end(&mut launch, waits);
        }
        match *event {
            Event::Launch {
                uid,
                options,
                waits,
            } => {
                let line = format!("gpurun --no-report --wait={waits} {options}");
                launches.push((rig.spawn(&run_as(uid, &line)), waits));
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

#[track_caller]
fn check_seed(rig: Rig, seed: u64, run_as: fn(u32, &str) -> String) {
    let rig = with_job(rig);
    play(&rig, &events(seed), run_as);
    let (ran, overbooked) = overbookings(&rig.read("log"));
    assert!(
        ran > 50 && overbooked == 0,
        "seed {seed}: {overbooked} of {ran}"
    );
}

#[test]
fn no_gpu_is_booked_twice_and_every_waiter_runs() {
    check_seed(Rig::new(&four_cards()), 1, under_name);
}

#[test]
fn nor_with_the_default_folders_where_one_user_has_a_private_tmp() {
    let rig = Rig::with_default_folders(4, CARD48);
    rig.sh("mkdir -p private/tmp").ok();
    check_seed(rig, 4, |uid, line| match uid {
        61001 => under_name(uid, &format!("env STANDIN_ROOT=$PWD/private {line}")),
        _ => under_name(uid, line),
    });
}

/// Real users cannot remove each other's files, or signal each other's processes.
#[test]
#[ignore = "needs root"]
fn nor_among_real_users() {
    for seed in [2, 3] {
        check_seed(for_everyone(&four_cards()), seed, as_user);
    }
}

#[test]
fn the_check_fails_when_users_do_not_share_a_folder() {
    let rig = with_job(Rig::new(&four_cards()));
    play(&rig, &events(1), |uid, line| {
        under_name(uid, &format!("env GPURUN_CLAIM_DIR=claims-{uid} {line}"))
    });
    assert!(overbookings(&rig.read("log")).1 > 0);
}

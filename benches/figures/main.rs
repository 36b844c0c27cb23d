//! Every figure in docs/performance.md: `cargo bench`, or `cargo bench -- launch` for one part.

#[macro_use]
#[path = "../../tests/rig/mod.rs"]
mod rig;

mod audit;
mod crowds;
mod launch;
#[allow(dead_code)]
#[path = "../../tests/nvidia/host.rs"]
mod nvidia;
mod peer;
mod profiles;
mod queue;
mod watch;

use std::process::{Command, Stdio};
use std::time::Instant;

const PARTS: &[(&str, fn())] = &[
    ("launch", launch::beside_its_peers),
    ("kernel", launch::kernel_calls),
    ("confine", launch::confined),
    ("scale", launch::at_scale),
    ("watch", watch::beside_gnu_time),
    ("handoff", queue::handoff),
    ("crowd", queue::crowd),
    ("together", queue::freed_together),
    ("serial", queue::one_client_at_a_time),
    ("join", crowds::joining),
    ("idle", crowds::idle),
    ("rush", crowds::rush),
    ("limit", crowds::limit),
    ("dead", crowds::dead_files),
    ("profiles", profiles::large),
    ("verify", audit::verify),
    ("list", audit::listing),
];

fn main() {
    let wanted: Vec<String> = std::env::args()
        .skip(1)
        .filter(|word| !word.starts_with('-'))
        .collect();
    for &(name, measure) in PARTS {
        if wanted.is_empty() || wanted.iter().any(|word| word == name) {
            println!("\n== {name}");
            measure();
        }
    }
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// The median milliseconds of each command. They take turns, so that a busy moment slows them all alike.
fn race<const N: usize>(rounds: usize, mut commands: [Command; N]) -> [f64; N] {
    let mut samples = [(); N].map(|()| Vec::new());
    for round in 0..=rounds {
        for turn in 0..N {
            let at = (turn + round) % N;
            let started = Instant::now();
            let status = commands[at]
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .status()
                .unwrap();
            assert!(status.success(), "{:?}: {status}", commands[at]);
            // The first round only warms the caches.
            samples[at].extend((round > 0).then(|| started.elapsed().as_secs_f64() * 1000.0));
        }
    }
    samples.map(median)
}

fn command(rig: &rig::Rig, program: &str, arguments: &[&str]) -> Command {
    let mut command = rig.command(program);
    command.args(arguments);
    command
}

fn peak_megabytes(rig: &rig::Rig, command: &str) -> f64 {
    let printed = rig.sh(&format!("process peak {command}")).ok().stdout;
    printed.lines().last().unwrap().parse::<f64>().unwrap() * 1024.0 / 1e6
}

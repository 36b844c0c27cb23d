//! What `--watch` costs: at the start and end, while the job runs, and on disk.

use std::fs;
use std::time::Duration;

use crate::rig::*;
use crate::{command, race};

const GNU_TIME: &str = "/usr/bin/time";

fn a6000s() -> Rig {
    Rig::of(8, &format!("{A6000};watts=250;load=87;field74=0")).with("LD_PRELOAD", "")
}

pub fn beside_gnu_time() {
    start_and_end();
    while_watching();
    large_job();
    report_of_a_week();
}

fn start_and_end() {
    let rig = a6000s();
    let [env, time, plain, watched] = race(
        1000,
        [
            command(&rig, "/usr/bin/env", &["/bin/true"]),
            command(&rig, GNU_TIME, &["/bin/true"]),
            command(&rig, BINARY, &["/bin/true"]),
            command(&rig, BINARY, &["--watch", "/bin/true"]),
        ],
    );
    println!(
        "env {env:.2} ms, GNU time {time:.2} ms ({:.2} x)",
        time / env
    );
    println!(
        "gpurun {plain:.2} ms, with --watch {watched:.2} ms ({:.2} x)",
        watched / plain
    );
}

/// In the first minute, when samples and reports are at their most frequent.
fn while_watching() {
    const WINDOW: Duration = Duration::from_secs(30);
    for wrapper in [GNU_TIME, "gpurun --watch -n 8"] {
        let rig = a6000s();
        let job = rig
            .spawn(&format!(
                "exec {wrapper} sh -c 'echo $$ > pid; echo STARTED; exec cat'"
            ))
            .started();
        std::thread::sleep(Duration::from_millis(500));
        let pids = wrapper_pids(&rig, &job);

        let before = cpu_seconds(&pids);
        std::thread::sleep(WINDOW);
        let percent = (cpu_seconds(&pids) - before) / WINDOW.as_secs_f64() * 100.0;
        let megabytes: f64 = pids.iter().map(|pid| pss_megabytes(pid)).sum();
        println!(
            "{wrapper}: {percent:.3}% of a core, {megabytes:.2} MB PSS in {} processes",
            pids.len()
        );
    }
}

/// The wrapper and its helpers, without the command, which has written its pid to the file `pid`.
fn wrapper_pids(rig: &Rig, job: &Background) -> Vec<String> {
    let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", job.pid())).unwrap();
    let command = rig.read("pid");
    let helpers = children
        .split_whitespace()
        .filter(|&pid| pid != command.trim());
    let mut pids: Vec<String> = helpers.map(String::from).collect();
    pids.push(job.pid().to_string());
    pids
}

/// Sixteen processes, each with 3,000 mappings of a library, of which a quarter are code.
const LARGE_JOB: &str = r#"
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>
int main(void) {
    int file = open("libcudnn.so.9", O_RDONLY);
    for (int i = 0; i < 3000; i++)
        if (mmap(0, 4096, i % 4 ? PROT_READ : PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0) == MAP_FAILED) return 1;
    int is_first = 1;
    for (int i = 0; i < 15 && is_first; i++) is_first = fork() != 0;
    if (is_first) puts("STARTED");
    fflush(stdout);
    while (getchar() != EOF) {}
}
"#;

/// From the job's very start, so that the first look at its libraries counts too.
fn large_job() {
    const WINDOW: Duration = Duration::from_secs(60);
    let rig = a6000s();
    rig.write("job.c", LARGE_JOB);
    rig.sh("cc -o job job.c && cp job libcudnn.so.9").ok();
    let job = rig
        .spawn("exec gpurun --watch -n 8 sh -c 'echo $$ > pid; exec ./job'")
        .started();
    std::thread::sleep(WINDOW);
    let percent = cpu_seconds(&wrapper_pids(&rig, &job)) / WINDOW.as_secs_f64() * 100.0;
    assert_eq!(rig.last_run()["libraries"][0]["name"], "libcudnn");
    println!("watching 16 processes with 3,000 mappings each: {percent:.3}% of a core");
}

/// Of every thread of these processes.
fn cpu_seconds(pids: &[String]) -> f64 {
    let threads = pids
        .iter()
        .flat_map(|pid| fs::read_dir(format!("/proc/{pid}/task")).unwrap());
    let nanoseconds = threads.map(|thread| {
        let text = fs::read_to_string(thread.unwrap().path().join("schedstat")).unwrap();
        text.split(' ').next().unwrap().parse::<f64>().unwrap()
    });
    nanoseconds.sum::<f64>() / 1e9
}

fn pss_megabytes(pid: &str) -> f64 {
    let text = fs::read_to_string(format!("/proc/{pid}/smaps_rollup"))
        .expect("root, since the witness hides its memory map");
    let kib = text
        .lines()
        .find_map(|line| line.strip_prefix("Pss:"))
        .unwrap();
    kib.trim_end_matches("kB").trim().parse::<f64>().unwrap() * 1024.0 / 1e6
}

/// Only the series grows with time, and only to 60 steps. They are filled here with the widest values.
fn report_of_a_week() {
    for count in [1, 8] {
        let rig = a6000s();
        rig.sh(&format!("gpurun --watch -n {count} sleep 1.5")).ok();
        let mut report = rig.last_report();
        for gpu in report["run"]["gpus"].as_array_mut().unwrap() {
            gpu["energy_joules"] = (700 * 7 * 86_400).into();
            gpu["series"]["memory_mib"] = ["196608"; 60].join(" ").into();
            gpu["series"]["utilization"] = ["100"; 60].join(" ").into();
        }
        let kilobytes = format!("{report:#}").len() as f64 / 1e3;
        println!("the largest report of a run on {count} of 8 GPUs: {kilobytes:.1} kB");
    }
}

//! What a long queue costs, and what it leaves for other launches.

use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use crate::queue::tickets;
use crate::rig::*;
use crate::{command, median, race};

const TIME_TO_SETTLE: Duration = Duration::from_secs(30);
const IDLE_WINDOW: Duration = Duration::from_secs(60);
/// The waiters of a sweep can use seven of the eight GPUs.
const SWEEP_MASK: &str = "0,1,2,3,4,5,6";

/// Waiters, ended when dropped.
struct Crowd(Vec<Child>);

impl Crowd {
    fn grow_to(&mut self, count: usize, rig: &Rig) {
        while self.0.len() < count {
            let mut waiter = command(rig, BINARY, &["--wait", "true"]);
            waiter.env("CUDA_VISIBLE_DEVICES", SWEEP_MASK);
            self.0.push(waiter.stderr(Stdio::null()).spawn().unwrap());
        }
        while tickets(rig) < count {
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    /// Of the waiters, and of the probes that they have reaped.
    fn cpu_seconds(&self) -> f64 {
        self.0.iter().map(|it| cpu_seconds(it.id())).sum()
    }
}

impl Drop for Crowd {
    fn drop(&mut self) {
        for waiter in self.0.iter_mut().rev() {
            waiter.kill().unwrap();
            waiter.wait().unwrap();
        }
    }
}

fn cpu_seconds(pid: u32) -> f64 {
    let field = |file: &str, at: usize| -> f64 {
        let text = std::fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap();
        text.split(' ').nth(at).unwrap().parse().unwrap()
    };
    field("schedstat", 0) / 1e9 + (field("stat", 15) + field("stat", 16)) / 100.0
}

/// Of every child that has been reaped, with its own children. Unlike /proc, it is not rounded to ticks.
fn cpu_seconds_of_children() -> f64 {
    use nix::sys::resource::{UsageWho, getrusage};
    use nix::sys::time::TimeValLike;
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN).unwrap();
    (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6
}

fn machine(first_seven: &str) -> Rig {
    let mut cards = vec![first_seven.to_owned(); 7];
    cards.push(A6000.into());
    Rig::new(&cards).with("LD_PRELOAD", "")
}

fn launch_ms(rig: &Rig) -> f64 {
    race(50, [command(rig, BINARY, &["true"])])[0]
}

/// From the start of a sweep until all of it is queued, and has been killed.
pub fn joining() {
    let cost = |count: usize| {
        let rig = machine(A6000);
        let _jobs = rig.hold("-n 7");
        let before = cpu_seconds_of_children();
        Crowd(Vec::new()).grow_to(count, &rig);
        cpu_seconds_of_children() - before
    };
    let rounds = [(); 3].map(|()| (cost(200), cost(2000)));
    let few = median(rounds.map(|round| round.0).into());
    let many = median(rounds.map(|round| round.1).into());
    println!(
        "queueing 200 takes {few:.2} s of CPU, and 2,000 {many:.1} s: {:.1} times",
        many / few
    );
}

pub fn idle() {
    for (behind, card) in [
        ("gpurun jobs", A6000.into()),
        ("other processes", format!("{A6000};procs=11:1")),
    ] {
        let rig = machine(&card);
        let _jobs = (card == A6000).then(|| rig.hold("-n 7"));
        let alone = launch_ms(&rig);
        let mut crowd = Crowd(Vec::new());
        crowd.grow_to(2000, &rig);
        std::thread::sleep(TIME_TO_SETTLE);
        // Not before: a crowd that logs every call would queue for the log.
        rig.write("calls", "");
        let rig = rig.driver("log=calls");
        let probes = || rig.read("calls").matches("nvmlInit").count();
        let before = (crowd.cpu_seconds(), probes());
        std::thread::sleep(IDLE_WINDOW);
        let percent = (crowd.cpu_seconds() - before.0) / IDLE_WINDOW.as_secs_f64() * 100.0;
        println!(
            "2,000 waiters behind {behind}: {percent:.1}% of a core, {} probes of the driver in {IDLE_WINDOW:?}",
            probes() - before.1
        );
        let among_them = launch_ms(&rig);
        println!("  a launch on an idle GPU takes {among_them:.0} ms, against {alone:.0} ms alone");
    }
}

pub fn limit() {
    let rig = machine(A6000);
    let _jobs = rig.hold("-n 7");
    let mut crowd = Crowd(Vec::new());
    // In steps, since all at once would take more pids than many systems have.
    for count in (500..=10_000).step_by(500) {
        crowd.grow_to(count, &rig);
    }
    let started = Instant::now();
    rig.launch("-d 0 --wait").refuses(121, "10000 launches");
    println!(
        "the 10,001st waiter is refused in {} ms; a launch on an idle GPU takes {:.0} ms",
        started.elapsed().as_millis(),
        launch_ms(&rig)
    );
}

pub fn rush() {
    let rig = machine(A6000);
    let _jobs = rig.hold("-n 7");
    let mut crowd = Crowd(Vec::new());
    crowd.grow_to(300, &rig);
    let started = Instant::now();
    let start = |_| {
        let mut launch = command(&rig, BINARY, &["true"]);
        launch.stderr(Stdio::null()).spawn().unwrap()
    };
    let launches: Vec<Child> = (0..300).map(start).collect();
    let codes = launches.into_iter().map(|mut it| it.wait().unwrap().code());
    let failed = codes.filter(|code| !matches!(code, Some(0 | 121))).count();
    println!(
        "300 plain launches among 300 waiters end in {:.1} s; {failed} neither ran nor exited 121",
        started.elapsed().as_secs_f64()
    );
}

/// It needs root, to launch as a user who cannot remove them.
pub fn dead_files() {
    let rig = machine(A6000);
    let copy = format!("cp -rL {} tools; mkdir -m 1777 claims", tools().display());
    rig.sh(&format!(
        "{copy}; chmod -R a+rX tools; gpurun true; mv claims/*.claim dead"
    ))
    .ok();
    let launch = || {
        let mut launch = command(&rig, "tools/gpurun", &["--no-report", "true"]);
        launch.env("LD_LIBRARY_PATH", rig.path("tools/current"));
        launch.uid(61001).gid(61001);
        race(50, [launch])[0]
    };
    let without = launch();
    for number in 0..5000 {
        let name = rig.path(&format!("claims/{number:032x}.claim"));
        std::fs::copy(rig.path("dead"), name).unwrap();
    }
    println!(
        "among 5,000 dead claims of another user a launch takes {:.0} ms, against {without:.0} ms",
        launch()
    );
}

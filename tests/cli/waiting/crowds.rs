//! Long queues. What they cost is in the benchmark; here is what keeps that flat.

use nix::sys::signal::Signal;

use crate::rig::*;

fn tickets(rig: &Rig) -> Vec<String> {
    let mut names = rig.claim_files();
    names.retain(|name| name.ends_with(".ticket"));
    names
}

#[test]
fn a_launch_opens_only_the_front_of_a_line() {
    let rig = Rig::of(2, A6000);
    let _holder = rig.hold("-d 0");
    let _waiters = [(); 6].map(|()| rig.queue("--wait -d 0"));
    let unreadable: Vec<String> = (tickets(&rig).iter().skip(1))
        .map(|name| format!("open:{name}:5"))
        .collect();
    let rig = rig.with("STANDIN_FAIL", &unreadable.join(" "));
    rig.launch("").gets("1");
    rig.sh("gpurun list").exits(125).says("I/O error");
}

#[test]
fn a_line_moves_up_past_those_that_are_stopped_or_killed() {
    let rig = Rig::of(2, A6000);
    let mut holder = rig.hold("-n 2");
    let mut waiters: Vec<Background> = (0..8).map(|_| rig.queue("--wait")).collect();
    let last = waiters.split_off(6);
    for (waiter, signal) in waiters
        .iter()
        .zip([Signal::SIGSTOP, Signal::SIGKILL].repeat(3))
    {
        waiter.signal(signal);
    }
    holder.release();
    for waiter in last {
        waiter.started();
    }
}

#[test]
fn a_waiters_log_stays_short() {
    let rig = Rig::of(4, A6000);
    let holders = [(); 4].map(|()| rig.hold(""));
    let ahead: Vec<Background> = (0..31).map(|_| rig.queue("--wait")).collect();
    let last = rig.queue("--wait");
    drop(holders);
    for waiter in ahead {
        waiter.started().release();
    }
    let log = last.started().stderr();
    let lines: Vec<&str> = log.lines().filter(|it| it.contains("waiting")).collect();
    assert!(lines[0].starts_with("gpurun: waiting, place 32 in the queue: GPU 0-3 claimed by "));
    assert!(
        lines.len() <= 7 && lines.iter().all(|it| it.len() < 80),
        "{log}"
    );
}

#[test]
fn the_queue_takes_ten_thousand() {
    let rig = Rig::of(1, A6000);
    let _holder = rig.hold("");
    let first = rig.queue("--wait");
    // Links to one ticket share its lock, and so all count as held.
    let ticket = tickets(&rig).remove(0);
    let (_, rest) = ticket.split_once('-').unwrap();
    for number in 2..10_000 {
        let link = rig.path(&format!("claims/{number}-{rest}"));
        std::fs::hard_link(rig.path("claims").join(&ticket), link).unwrap();
    }
    let last = rig.queue("--wait");
    rig.launch("--wait")
        .refuses(121, "cannot wait, since 10000 launches already do")
        .says("try again when the queue is shorter");
    drop((first, last));
    rig.queue("--wait");
    assert_eq!(tickets(&rig).len(), 1);
}

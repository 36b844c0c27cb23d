//! Launches that are in the queue while the host file changes.

use std::time::{Duration, SystemTime};

use super::{FAR_OFF, on_host, withhold};
use crate::rig::*;

fn edit(rig: &Rig, text: &str) {
    rig.write("host.new", text);
    std::fs::rename(rig.path("host.new"), rig.path("host.toml")).unwrap();
}

#[test]
fn a_whole_line_of_waiters_gets_the_gpus_that_are_released() {
    let rig = on_host(Rig::of(4, A6000), &withhold("1, 2, 3", ""));
    let _holder = rig.hold("");
    let waiters = [(); 3].map(|()| rig.queue("--wait"));
    edit(&rig, "ignore_processes = 'new'");
    for mut waiter in waiters.map(Background::started) {
        let report = waiter.settle().report();
        assert_eq!(report["host_file"]["ignore_processes"][0], "new");
    }
}

#[test]
fn a_waiter_does_not_take_a_gpu_that_was_withheld_a_moment_ago() {
    let rig = on_host(Rig::of(2, A6000), "");
    let [mut first, mut second] = ["-d 0", "-d 1"].map(|line| rig.hold(line));
    let waiter = rig.queue("--wait");
    let mut particular = rig.queue("-d 0 --wait");
    edit(&rig, &withhold("0", ""));
    first.release();
    particular.ended().refuses(122, "fan is broken");
    second.release();
    waiter.started().release().gets("1");
}

#[test]
fn a_waiter_keeps_the_last_good_file() {
    let rig = on_host(Rig::of(2, A6000), &withhold("0", FAR_OFF));
    let mut holder = rig.hold("");
    let waiter = rig.queue("--wait");
    edit(&rig, "[[withhold");
    eventually("a warning", || {
        waiter.stderr().contains("last good host file")
    });
    holder.release();
    let run = waiter.started().release().gets("1").says("host.toml:1");
    assert_eq!(run.stderr.matches("last good").count(), 1);
}

#[test]
fn a_waiter_starts_once_until_has_passed() {
    let until = SystemTime::now() + Duration::from_secs(3);
    let written = humantime::format_rfc3339_seconds(until).to_string();
    let rig = on_host(
        Rig::of(1, A6000),
        &withhold("0", &format!("until = {written}")),
    );
    let report = rig.launch("--wait").gets("0").report();
    assert!(report["time"].as_str().unwrap()[..19] >= written[..19]);
}

#[test]
fn a_large_waiter_holds_nothing_back_for_a_withheld_gpu() {
    let rig = on_host(Rig::of(2, A6000), &withhold("0", FAR_OFF));
    let waiter = rig.queue("-n 2 --wait");
    rig.launch("").gets("1");
    edit(&rig, "");
    waiter.started().release().gets("0,1");
}

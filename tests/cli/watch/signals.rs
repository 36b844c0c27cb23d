//! Each signal reaches the command once, however it was sent.

use std::process::Command;

use nix::libc::{self, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGUSR1, SIGWINCH};
use nix::sys::signal::Signal;

use crate::rig::watch::{is_alive, stat_field};
use crate::rig::*;

const COUNTER: &str = "gpurun --watch process count signals";

fn send(signal: i32, target: impl ToString) {
    let script = format!("kill -{signal} {}", target.to_string());
    assert!(
        Command::new("/bin/sh")
            .args(["-c", &script])
            .status()
            .unwrap()
            .success()
    );
}

/// Empty for a process that has gone.
fn state(pid: impl std::fmt::Display) -> String {
    stat_field(pid, 0)
}

fn parent(pid: impl std::fmt::Display) -> String {
    stat_field(pid, 1)
}

fn children(pid: u32) -> Vec<String> {
    let entries = std::fs::read_dir("/proc").unwrap().flatten();
    let names = entries.map(|entry| entry.file_name().to_string_lossy().into_owned());
    names
        .filter(|name| parent(name) == pid.to_string())
        .collect()
}

fn await_count(rig: &Rig, count: usize) {
    eventually("a signal", || rig.signals("signals").len() >= count);
}

/// All that the command got. The signal that ends it is passed on after any that came before.
fn all_signals(rig: &Rig) -> Vec<i32> {
    send(libc::SIGRTMAX(), parent(&rig.last_report()["pid"]));
    eventually("the end", || rig.last_run()["state"] == "exited");
    let mut signals = rig.signals("signals");
    assert_eq!(signals.pop(), Some(libc::SIGRTMAX()));
    signals
}

/// But for SIGTSTP, which stops the counter.
fn catchable() -> Vec<i32> {
    let left_out = [libc::SIGKILL, libc::SIGSTOP, libc::SIGTSTP];
    let standard = (1..32).filter(|signal| !left_out.contains(signal));
    standard.chain([libc::SIGRTMIN() + 1]).collect()
}

#[test]
fn sent_to_the_pid_or_to_the_group() {
    for sign in ["", "-"] {
        let rig = Rig::of(1, A6000);
        let job = rig.spawn(&format!("exec {COUNTER}")).started();
        for (count, signal) in (1..).zip(catchable()) {
            send(signal, format!("{sign}{}", job.pid()));
            await_count(&rig, count);
        }
        assert_eq!(all_signals(&rig), catchable());
    }
}

#[test]
fn sent_to_a_gpurun_that_had_a_child_already() {
    let rig = Rig::of(1, A6000);
    let job = rig.spawn(&format!("sleep 600 & exec {COUNTER}")).started();
    job.signal(Signal::SIGUSR2);
    await_count(&rig, 1);
    job.signal_group(Signal::SIGWINCH);
    await_count(&rig, 2);
    job.signal(Signal::SIGUSR1);
    await_count(&rig, 3);
    let group = format!("-{}", job.pid());
    assert_eq!(all_signals(&rig), [libc::SIGUSR2, SIGWINCH, SIGUSR1]);
    send(libc::SIGKILL, group);
}

#[test]
fn what_the_job_sends_to_its_parent_does_not_come_back() {
    let rig = Rig::of(1, A6000);
    let job = rig.spawn("exec gpurun --watch sh -c 'kill -USR1 $PPID; exec process count signals'");
    let _job = job.started();
    assert_eq!(all_signals(&rig), [0; 0]);
}

#[test]
fn one_sender_takes_turns_between_the_group_and_the_pid() {
    let rig = Rig::of(1, A6000);
    let job = rig.spawn(&format!("exec {COUNTER}")).started();
    for count in [2, 4, 6] {
        job.signal_group(Signal::SIGUSR1);
        await_count(&rig, count - 1);
        // Two of one signal merge, unless the watcher has taken the first by the time of the second.
        eventually("the watcher to take it", || {
            let status = std::fs::read_to_string(format!("/proc/{}/status", job.pid())).unwrap();
            status.contains("ShdPnd:\t0000000000000000")
        });
        job.signal(Signal::SIGUSR1);
        await_count(&rig, count);
    }
    assert_eq!(all_signals(&rig), [SIGUSR1; 6]);
}

#[test]
fn sent_to_every_process_of_the_job() {
    let rig = Rig::of(1, A6000);
    let job = rig.spawn(&format!("exec {COUNTER}")).started();
    send(
        SIGUSR1,
        format!("{} {}", children(job.pid()).join(" "), job.pid()),
    );
    assert_eq!(all_signals(&rig), [SIGUSR1]);
}

#[test]
fn sent_to_all_that_are_called_gpurun() {
    let rig = Rig::of(1, A6000);
    let job = rig.spawn(&format!("exec {COUNTER}")).started();
    let is_called_gpurun = |pid: &String| {
        let read = |file| std::fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap();
        (read("comm") + &read("cmdline")).contains("gpurun")
    };
    let mut namesakes = Vec::new();
    // The sampler, the writer and the scanner are left, which are deaf to signals.
    eventually("the witness's new name", || {
        namesakes = children(job.pid())
            .into_iter()
            .filter(is_called_gpurun)
            .collect();
        namesakes.len() <= 3
    });
    send(SIGUSR1, format!("{} {}", namesakes.join(" "), job.pid()));
    assert_eq!(all_signals(&rig), [SIGUSR1]);
}

#[test]
fn the_commands_arguments_find_only_the_command() {
    let rig = Rig::of(1, A6000);
    let job = rig.spawn(&format!("exec {COUNTER}")).started();
    let command = rig.last_report()["pid"].to_string();
    eventually("the watcher to drop them", || {
        let mut family = children(job.pid());
        family.push(job.pid().to_string());
        family.retain(|pid| {
            std::fs::read_to_string(format!("/proc/{pid}/cmdline"))
                .unwrap()
                .contains("count")
        });
        family == [command.as_str()]
    });
}

#[test]
fn ctrl_z_and_fg_reach_the_children_of_a_command_with_a_group_of_its_own() {
    let rig = Rig::of(1, A6000).with("STAY", "1");
    let mut terminal = rig.log_in("exec /bin/sh -i");
    rig.job("process count signals < /dev/null & echo $! > worker; wait");
    terminal.press("gpurun --watch process group -- sh job\n");
    terminal.wait_for("STARTED");
    eventually("the worker's pid", || rig.read("worker").ends_with('\n'));
    let worker = rig.read("worker").trim().to_owned();
    terminal.press("\x1a");
    terminal.wait_for("Stopped");
    eventually("the worker to stop", || state(&worker) == "T");
    terminal.press("fg\n");
    await_count(&rig, 1);
    send(libc::SIGRTMAX(), worker);
    terminal.wait_for("exit 0 after");
    terminal.hang_up().wait().unwrap();
}

#[test]
fn sent_to_the_group_that_the_command_has_left() {
    let rig = Rig::of(1, A6000);
    let job = rig
        .spawn("exec gpurun --watch process group -- process count signals")
        .started();
    job.signal_group(Signal::SIGUSR1);
    assert_eq!(all_signals(&rig), [SIGUSR1]);
}

#[test]
fn without_its_helpers_the_watcher_still_passes_signals_on() {
    let rig = Rig::of(1, A6000);
    let job = rig.spawn(&format!("exec {COUNTER}")).started();
    let command = rig.last_report()["pid"].to_string();
    for helper in children(job.pid()).iter().filter(|&pid| *pid != command) {
        send(libc::SIGKILL, helper);
    }
    job.signal(Signal::SIGUSR1);
    assert_eq!(all_signals(&rig), [SIGUSR1]);
}

#[test]
fn a_shell_interrupts_stops_resumes_and_resizes_it() {
    let rig = Rig::of(1, A6000);
    let mut terminal = rig.log_in("exec /bin/sh -i");
    terminal.press(&format!("{COUNTER}\n"));
    terminal.wait_for("STARTED");
    terminal.press("one\n");
    terminal.wait_for("read one");
    for (count, key) in [(1, "\x03"), (2, "\x1c")] {
        terminal.press(key);
        await_count(&rig, count);
    }
    rig.sh(&format!("stty cols 99 < {}", terminal.device)).ok();
    await_count(&rig, 3);

    terminal.press("\x1a");
    terminal.wait_for("Stopped");
    terminal.press("fg\n");
    await_count(&rig, 4);
    terminal.press("two\n");
    terminal.wait_for("read two");
    assert_eq!(all_signals(&rig), [SIGINT, SIGQUIT, SIGWINCH, SIGCONT]);
    terminal.wait_for("exit 0 on SIGINT after");
    terminal.hang_up().wait().unwrap();
}

#[test]
fn a_hang_up_reaches_it_as_it_would_under_env() {
    // The kernel signals the session's leader, and on that one's end the foreground group.
    for script in [format!("exec {COUNTER}"), format!("{COUNTER}; true")] {
        let rig = Rig::of(1, A6000).with("STAY", "1");
        let mut terminal = rig.log_in(&script);
        terminal.wait_for("STARTED");
        let mut leader = terminal.hang_up();
        await_count(&rig, 2);
        let mut signals = all_signals(&rig);
        signals.sort();
        assert_eq!(signals, [SIGHUP, SIGCONT], "{script}");
        leader.wait().unwrap();
    }
}

#[test]
fn an_interactive_shell_works_as_the_command() {
    let rig = Rig::of(1, A6000);
    let mut terminal = rig.log_in("gpurun --watch /bin/sh -i; echo status $?");
    terminal.press("process count signals\n");
    terminal.wait_for("STARTED");
    terminal.press("\x1a");
    terminal.wait_for("Stopped");
    terminal.press("kill -9 %1; wait; exit 7\nexit 7\n");
    terminal.wait_for("status 7");
    terminal.hang_up().wait().unwrap();
}

#[test]
fn the_watcher_stops_and_goes_on_with_the_command() {
    let rig = Rig::of(1, A6000);
    let job = rig.spawn(&format!("exec {COUNTER}")).started();
    let command = rig.last_report()["pid"].to_string();
    for (count, resumed) in [(1, job.pid().to_string()), (2, command.clone())] {
        send(libc::SIGSTOP, &command);
        eventually("the watcher to stop", || state(job.pid()) == "T");
        send(SIGCONT, resumed);
        await_count(&rig, count);
        eventually("the watcher to go on", || state(job.pid()) != "T");
    }
    assert_eq!(all_signals(&rig), [SIGCONT, SIGCONT]);
}

#[test]
fn killing_gpurun_ends_the_command_and_its_helpers() {
    let rig = Rig::of(1, A6000).with("STAY", "1");
    let mut job = rig.spawn(&format!("exec {COUNTER}")).started();
    let family = children(job.pid());
    job.signal(Signal::SIGKILL);
    job.ended().exits(128 + 9);
    for pid in family {
        eventually("a child's end", || !is_alive(&pid));
    }
    assert_eq!(rig.last_run()["state"], "running");
    rig.sh("gpurun report show gpurun-reports/*")
        .prints("unknown: it was last seen running");
    rig.launch("").gets("0");
}

#[test]
fn a_signal_ends_a_wait_in_the_queue() {
    let rig = Rig::of(1, A6000);
    let _holder = rig.hold("");
    let mut waiter = rig.queue("--watch --wait");
    waiter.signal(Signal::SIGTERM);
    waiter.ended().exits(128 + 15);
    assert!(
        !rig.claim_files()
            .iter()
            .any(|name| name.ends_with(".ticket"))
    );
}

//! A watcher in trouble can always be ended, and keeps out of its job's way.

use nix::sys::signal::Signal;

use crate::rig::watch::is_alive;
use crate::rig::*;

const SIGNALS: [Signal; 3] = [Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP];

#[test]
fn a_signal_ends_a_watcher_whose_standard_error_is_full() {
    for signal in SIGNALS {
        let rig = Rig::of(1, A6000);
        // The second `dd` fills what is left of the pipe's last page.
        rig.job("for size in 4096 1; do dd if=/dev/zero of=log bs=$size oflag=nonblock 2> /dev/null; done; exit 3");
        let mut job = rig.spawn("mkfifo log; exec gpurun --watch sh job 2<> log");
        eventually("the ending", || {
            (rig.reports().first()).is_some_and(|it| it["run"]["exit_code"] == 3)
        });
        assert!(!job.has_ended());
        job.signal(signal);
        job.ended().exits(3);
    }
}

#[test]
fn a_run_that_can_start_with_few_descriptors_gets_its_ending() {
    let mut started = Vec::new();
    for limit in 6..=12 {
        let rig = Rig::of(1, A6000);
        let run = rig.sh(&format!(
            "ulimit -n {limit}; gpurun --clean-up sh -c 'exit 3'"
        ));
        if run.code() == 3 {
            assert_eq!(rig.last_run()["exit_code"], 3, "{limit}: {}", run.stderr);
            started.push(limit);
        }
    }
    assert!(started.contains(&9), "{started:?}");
}

#[test]
fn a_failed_update_is_told_with_its_cause() {
    let rig = Rig::of(1, A6000).with("STANDIN_FAIL", "open:r.json:24");
    rig.watch("--report r.json", "true")
        .ok()
        .says("r.json: Too many open files");
}

#[test]
fn no_interim_report_changes_a_folder_that_the_job_is_archiving() {
    let rig = Rig::of(1, A6000);
    // The pipe holds `tar` up in the folder, until the first interim report is overdue.
    let script = "head -c 1000000 /dev/zero > out/checkpoint
        { tar -c out; echo $? > status; } | { sleep 3.5; cat > /dev/null; }";
    rig.watch("--report out/r.json", script).ok();
    assert_eq!(rig.read("status"), "0\n");
    assert_eq!(rig.json("out/r.json")["run"]["state"], "exited");
}

/// The folder `nfs`, which stalls as a dead server's does once its bindfs has been stopped.
struct Mount<'a> {
    rig: &'a Rig,
    server: Background,
}

impl<'a> Mount<'a> {
    fn new(rig: &'a Rig) -> Self {
        rig.write("disk/mounted", "");
        rig.sh("bindfs --version && mkdir nfs").ok();
        let server = rig.spawn("exec bindfs -f disk nfs");
        eventually("the mount", || rig.path("nfs/mounted").exists());
        Self { rig, server }
    }

    fn stall(&self) {
        self.server.signal(Signal::SIGSTOP);
    }
}

impl Drop for Mount<'_> {
    fn drop(&mut self) {
        self.server.signal(Signal::SIGCONT);
        self.rig.sh("umount --lazy nfs");
    }
}

#[test]
#[ignore = "needs root, and bindfs"]
fn a_signal_ends_a_watcher_whose_folder_stalls() {
    for signal in SIGNALS {
        let rig = Rig::of(1, A6000);
        let mount = Mount::new(&rig);
        let mut job = rig.hold("--watch --report nfs/r.json");
        mount.stall();
        let command = rig.json("disk/r.json")["pid"].to_string();
        rig.sh(&format!("kill -USR1 {command}")).ok();
        eventually("the command's end", || !is_alive(&command));
        job.signal(signal);
        job.ended().exits(128 + Signal::SIGUSR1 as i32);
    }
}

#[test]
#[ignore = "needs root, and bindfs"]
fn and_a_waiter_which_then_lets_go_of_its_gpu() {
    for (signal, options) in SIGNALS.into_iter().zip(["", "--watch", ""]) {
        let rig = Rig::of(1, A6000);
        let mount = Mount::new(&rig);
        let mut holder = rig.hold("");
        let mut waiter = rig.queue(&format!("--wait {options} --report nfs/r.json"));
        let earlier = rig.claim_files();
        mount.stall();
        holder.release();
        let is_new_claim = |name: &String| name.ends_with(".claim") && !earlier.contains(name);
        eventually("the waiter's claim", || {
            rig.claim_files().iter().any(is_new_claim)
        });
        // By now it has usually reached the folder. It must end wherever it is.
        std::thread::sleep(std::time::Duration::from_millis(300));
        waiter.signal(signal);
        waiter.ended().exits(128 + signal as i32);
        rig.launch("").gets("0");
    }
}

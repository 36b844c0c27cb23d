//! `--watch` as Slurm signals jobs.

use nix::libc::{SIGRTMAX, SIGUSR1};
use nix::sys::signal::Signal;

use super::{await_empty_queue, cluster};
use crate::rig::*;

pub const COUNTER: &str = "gpurun --watch process count signals";

/// Signals a job five times through `send`, and expects the command to count five.
pub fn counts_five(rig: &Rig, job: &mut Background, send: impl Fn(&Background)) {
    let count = || {
        (rig.signals("signals").iter())
            .filter(|&&signal| signal == SIGUSR1)
            .count()
    };
    for sent in 1..=5 {
        send(job);
        eventually("a signal", || count() >= sent);
    }
    // This is passed on after any duplicate, and ends the command.
    let command = &rig.last_report()["pid"];
    rig.sh(&format!(
        "kill -{} $(cut -d ' ' -f 4 /proc/{command}/stat)",
        SIGRTMAX()
    ))
    .ok();
    job.ended().ok();
    assert_eq!(count(), 5);
}

#[test]
#[ignore = "needs Slurm"]
fn a_signal_through_srun_or_scancel_arrives_once() {
    let by_srun = |_: &Rig, srun: &Background| srun.signal(Signal::SIGUSR1);
    let by_scancel =
        |rig: &Rig, _: &Background| drop(rig.sh("scancel --signal USR1 --name counter").ok());
    for send in [by_srun, by_scancel] {
        let rig = cluster(H100);
        let mut job = rig
            .spawn(&format!(
                "exec srun --gres=gpu:1 --job-name counter {COUNTER}"
            ))
            .started();
        counts_five(&rig, &mut job, |job| send(&rig, job));
    }
}

#[test]
#[ignore = "needs Slurm"]
fn the_time_limit_leaves_signalled() {
    let rig = cluster(H100);
    let watched = "gpurun --watch sleep 600";
    // As a step, and as the batch script itself.
    let scripts = [format!("srun {watched}"), format!("exec {watched}")];
    for script in &scripts {
        rig.sh(&format!("sbatch --quiet --gres=gpu:1 --wrap '{script}'"))
            .ok();
    }
    eventually("the jobs' start", || rig.reports().len() == scripts.len());
    let shorten = "for job in $(squeue --noheader --format %i); do scontrol update job $job EndTime=now+1; done";
    rig.sh(shorten).ok();
    await_empty_queue(&rig);
    assert!(
        rig.sh("cat slurm-*.out")
            .stdout
            .contains("DUE TO TIME LIMIT")
    );
    for report in rig.reports() {
        assert_eq!(report["run"]["signal"], "SIGTERM", "{}", report["job"]);
    }
}

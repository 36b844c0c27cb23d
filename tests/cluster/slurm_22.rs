//! What only the cluster with Slurm 22.05 has: MPS shares, and Open MPI.

use nix::sys::signal::Signal;

use crate::cards_of;
use crate::rig::*;
use crate::slurm::watching::{COUNTER, counts_five};
use crate::slurm::{cluster, sbatch, two_steps_at_once};

const MPIRUN: &str =
    "mpirun --allow-run-as-root --oversubscribe --mca btl self,vader --mca oob_tcp_if_include lo";

#[test]
#[ignore = "needs Slurm"]
fn two_steps_run_on_mps_shares_and_each_is_offered_its_part() {
    let rig = cluster(H100);
    for report in two_steps_at_once(&rig, "--gres=mps:50", "--gres=mps:25") {
        assert_eq!(report["job"]["mps_percent"], 25);
        assert_eq!(report["exported"]["GPURUN_MAX_MEMORY"], "{0: \"19109MiB\"}");
    }
}

#[test]
#[ignore = "needs Slurm"]
fn mpi_ranks_in_a_batch_script_go_by_mpis_numbers() {
    let rig = cluster(H100);
    let mpirun = format!("{MPIRUN} -n 4");
    let script = format!(
        "{mpirun} gpurun --per-rank ./meet 4 && mv gpurun-reports each && {mpirun} gpurun ./meet 8"
    );
    sbatch(&rig, "-w n1 --gres=gpu:2", &script).ok();
    assert_eq!(
        cards_of(
            rig.files("each")
                .iter()
                .map(|name| rig.json(&format!("each/{name}")))
                .collect()
        ),
        ["0", "1", "0", "1"]
    );
    assert_eq!(cards_of(rig.reports()), ["0,1"; 4]);
    let audit = rig
        .sh("gpurun verify --json --require complete each gpurun-reports")
        .ok();
    assert_eq!(audit.json()["runs"], 2);
}

#[test]
#[ignore = "needs Open MPI"]
fn a_signal_through_mpirun_arrives_once() {
    let rig = cluster(H100);
    let mut job = rig
        .spawn(&format!("exec {MPIRUN} -n 1 {COUNTER}"))
        .started();
    counts_five(&rig, &mut job, |mpirun| mpirun.signal(Signal::SIGUSR1));
}

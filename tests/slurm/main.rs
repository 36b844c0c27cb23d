//! A real Slurm and a real Open MPI, with stand-in GPUs. Run one test at a time, with and without `--constrain`:
//!
//!     tests/slurm/cluster cargo test --test slurm -- --ignored --test-threads 1

#[path = "../rig/mod.rs"]
mod rig;

mod allocations;
mod guide;
mod watching;

use rig::*;
use serde_json::Value;

const MPIRUN: &str =
    "mpirun --allow-run-as-root --oversubscribe --mca btl self,vader --mca oob_tcp_if_include lo";

fn setting(name: &str) -> String {
    std::env::var(name).expect("run this under tests/slurm/cluster")
}

fn is_constrained() -> bool {
    setting("CLUSTER_CONSTRAINED") == "yes"
}

/// Nodes of eight cards, of which the driver shows only those that the job can open.
fn cluster(card: &str) -> Rig {
    let cards: Vec<String> = (0..8)
        .map(|slot| format!("{card};node={}/gpu{slot}", setting("CLUSTER")))
        .collect();
    let rig = Rig::new(&cards);
    (0..8).for_each(|slot| rig.plug_nvidia(slot));
    let folder = rig.path("").display().to_string();
    let rig = rig
        .with("SLURM_CONF", &setting("SLURM_CONF"))
        .with("RIG", &folder);
    // `meet N` ends once N of it have started, so that all their claims stand at once.
    rig.script("meet", "#!/bin/sh\nmkdir -p met; touch met/$$\nfor n in $(seq 600); do [ $(ls met | wc -l) -ge $1 ] && exit; sleep 0.05; done; exit 1\n");
    await_empty_queue(&rig);
    rig
}

fn await_empty_queue(rig: &Rig) {
    eventually("an empty queue", || {
        rig.sh("squeue --noheader; sleep 0.1")
            .ok()
            .stdout
            .is_empty()
    });
}

/// Another job, on GPUs 0 to 2 of n1.
fn neighbour(rig: &Rig) -> Background {
    rig.spawn("exec srun -w n1 --gres=gpu:3 sh -c 'echo STARTED; cat'")
        .started()
}

/// Runs a batch script to its end, with what it printed as stderr.
fn sbatch(rig: &Rig, options: &str, script: &str) -> Run {
    rig.write(
        "job.sh",
        if script.starts_with("#!") {
            script.into()
        } else {
            format!("#!/bin/sh\n{script}\n")
        },
    );
    rig.sh(&format!(
        "sbatch --quiet --wait {options} job.sh; status=$?; cat slurm-*.out >&2; exit $status"
    ))
}

/// The host's cards in each report, as "3,4", by node, array task and rank. The UUIDs must say the same.
fn cards_of(mut reports: Vec<Value>) -> Vec<String> {
    reports.sort_by_key(|report| {
        [
            &report["job"]["node"],
            &report["job"]["array_task"],
            &report["rank"]["global"],
        ]
        .map(Value::to_string)
    });
    let cards = |report: &Value| {
        let card = |gpu: &Value| {
            let index = gpu["physical_index"].as_u64().unwrap() as usize;
            assert_eq!(gpu["uuid"], uuid(index));
            index.to_string()
        };
        report["gpus"]
            .as_array()
            .unwrap()
            .iter()
            .map(card)
            .collect::<Vec<_>>()
            .join(",")
    };
    reports.iter().map(cards).collect()
}

//! Real schedulers and a real Open MPI, with stand-in GPUs. The tests run one at a time, beside the schedulers that
//! they need:
//!
//!     tests/cluster/run slurm-24.11 -- cargo test --test cluster -- --ignored --test-threads 1 slurm:: slurm_24::
//!
//! .ci/run has every combination.

#[path = "../rig/mod.rs"]
mod rig;

mod gridengine;
mod htcondor;
mod slurm;
mod slurm_22;
mod slurm_24;

use std::sync::OnceLock;

use rig::*;
use serde_json::Value;

fn setting(name: &str) -> String {
    std::env::var(name).expect("run this under tests/cluster/run")
}

/// gpurun and the stand-ins, where every user and the Debian 13 tree can reach them.
fn shared_tools() -> &'static str {
    static FOLDER: OnceLock<String> = OnceLock::new();
    FOLDER.get_or_init(|| {
        let folder = format!("{}/tools", setting("CLUSTER"));
        let copy = format!(
            "cp -rLT {} {folder} && chmod -R a+rX {folder}",
            tools().display()
        );
        Rig::bare().sh(&copy).ok();
        folder
    })
}

/// Nodes of eight cards, of which the driver shows only those that the job can open.
fn nodes_of(card: &str) -> Rig {
    let cards: Vec<String> = (0..8)
        .map(|slot| format!("{card};node={}/gpu{slot}", setting("CLUSTER")))
        .collect();
    let mut rig = Rig::new(&cards);
    (0..8).for_each(|slot| rig.plug_nvidia(slot));
    for name in ["SLURM_CONF", "CONDOR_CONFIG", "SGE_ROOT", "SGE_CELL"] {
        rig = rig.with(name, &setting(name));
    }
    let (folder, tools) = (rig.path("").display().to_string(), shared_tools());
    let rig = rig
        .with("RIG", &folder)
        .with("PATH", &format!("{folder}/bin:{tools}:{}", setting("PATH")))
        .with("LD_PRELOAD", &format!("{tools}/system.so"))
        .with("LD_LIBRARY_PATH", &format!("{tools}/current"));

    // These only say how they were called.
    for program in ["python", "torchrun"] {
        rig.script(
            &format!("bin/{program}"),
            &format!("#!/bin/sh\necho {program} \"$@\"\n"),
        );
    }
    // `meet N` ends once N of it have started, so that all their claims stand at once.
    rig.script("meet", "#!/bin/sh\nmkdir -p met; touch met/$$\nfor n in $(seq 2400); do [ $(ls met | wc -l) -ge $1 ] && exit; sleep 0.05; done; exit 1\n");
    // Here the cgroups are real.
    rig.sh("mkdir root/proc/self && ln -s /proc/self/cgroup root/proc/self/")
        .ok();
    rig.sh(&format!("chown {} .", setting("CLUSTER_USER"))).ok();
    rig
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

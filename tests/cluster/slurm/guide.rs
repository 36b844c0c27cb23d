//! The job scripts of docs/clusters.md, as they stand.

use serde_json::json;

use super::{await_empty_queue, cluster, sbatch};
use crate::cards_of;
use crate::rig::*;

fn script(words: &str) -> String {
    let scripts = code_blocks("docs/clusters.md", "sh");
    let for_slurm = scripts.iter().filter(|script| script.contains("#SBATCH"));
    assert_eq!(for_slurm.count(), 6, "each script needs a test");
    code_block("docs/clusters.md", "sh", words)
}

#[test]
#[ignore = "needs Slurm"]
fn one_gpu_and_torchrun_on_a_node() {
    let rig = cluster(H100);
    sbatch(&rig, "", &script("bash\n#SBATCH --gres=gpu:1\nsrun"))
        .ok()
        .says("python train.py");
    await_empty_queue(&rig);
    sbatch(&rig, "", &script("torchrun"))
        .ok()
        .says("torchrun --standalone --nproc-per-node 4 train.py");
    assert_eq!(cards_of(rig.reports()), ["0", "0,1,2,3"]);
}

#[test]
#[ignore = "needs Slurm"]
fn a_task_per_gpu_on_several_nodes() {
    let rig = cluster(H100);
    sbatch(&rig, "", &script("--nodes=2")).ok();
    let names = rig.files("results");
    assert!(
        names
            .iter()
            .enumerate()
            .all(|(rank, name)| name.ends_with(&format!(".rank{rank}.json")))
    );
    assert_eq!(
        cards_of(
            names
                .iter()
                .map(|name| rig.json(&format!("results/{name}")))
                .collect()
        ),
        ["0", "1", "2", "3", "0", "1", "2", "3"]
    );
    rig.sh("gpurun verify -p h100 results").ok();
}

#[test]
#[ignore = "needs Slurm"]
fn several_gpus_for_each_task() {
    let rig = cluster(H100);
    sbatch(&rig, "", &script("--gpus-per-rank")).ok();
    assert_eq!(cards_of(rig.reports()), ["0,1,2,3", "4,5,6,7"]);
}

#[test]
#[ignore = "needs Slurm"]
fn an_array() {
    let rig = cluster(H100);
    sbatch(&rig, "", &script("--array"))
        .ok()
        .says("python train.py --seed 2");
    assert!(
        rig.reports()
            .iter()
            .all(|report| report["labels"]["seed"] == report["job"]["array_task"])
    );
    assert_eq!(rig.reports().len(), 3);
}

#[test]
#[ignore = "needs Slurm"]
fn requeueing_away_from_a_bad_node() {
    let rig = cluster(H100);
    rig.write("machine-n1", "driver\tinit=18\n");
    sbatch(&rig, "", &script("--requeue"))
        .ok()
        .says("mismatch")
        .says("python train.py");
    let runs: Vec<_> = rig
        .reports()
        .iter()
        .map(|run| {
            json!([
                run["outcome"],
                run["job"]["node"],
                run["job"]["restart_count"]
            ])
        })
        .collect();
    assert_eq!(
        runs,
        [json!(["refused", "n1", 0]), json!(["launched", "n2", 1])]
    );
    assert!(rig.files("gpurun-reports")[1].contains("-restart1-"));
}

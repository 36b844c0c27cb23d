//! Where launches go that can share a GPU.

use crate::rig::*;

/// The masks of `count` launches that start one after the other, and stay.
fn placed(rig: &Rig, count: usize, line: &str) -> String {
    let mut jobs: Vec<Background> = (0..count).map(|_| rig.hold(line)).collect();
    let runs: Vec<Run> = jobs.iter_mut().map(Background::settle).collect();
    let masks = runs
        .iter()
        .filter_map(|run| run.var("CUDA_VISIBLE_DEVICES"));
    masks.collect::<Vec<_>>().join(" ")
}

#[test]
fn shares_leave_the_last_idle_gpu_while_a_shared_one_has_room() {
    let rig = Rig::of(8, CARD48);
    assert_eq!(placed(&rig, 9, "--memory 2GiB"), "0 1 2 3 4 5 6 0 1");
    let rig = Rig::of(3, CARD48);
    assert_eq!(placed(&rig, 5, "--memory 20GiB"), "0 1 0 1 2");
    assert_eq!(placed(&rig, 2, "-n 2 --memory 2GiB"), "0,1 0,1");
    assert_eq!(placed(&rig, 1, "-n 1-3 --memory 2GiB"), "0,1,2");
}

#[test]
fn not_with_two_gpus_nor_in_a_job_or_a_claim() {
    let rig = Rig::of(3, CARD48);
    let two = "CUDA_VISIBLE_DEVICES=0,1 --memory 2GiB";
    assert_eq!(placed(&rig, 2, two), "0 1");
    let in_job = "SLURM_JOB_ID=1 CUDA_VISIBLE_DEVICES=0,1,2 -n 1 --memory 2GiB";
    assert_eq!(placed(&rig, 3, in_job), "0 1 2");
    let mut outer = rig.hold("-n 3");
    let run_id = outer.settle().var("GPURUN_RUN_ID").unwrap().to_owned();
    let inside = format!("GPURUN_RUN_ID={run_id} --memory 2GiB");
    assert_eq!(placed(&rig, 3, &inside), "0 1 2");
}

#[test]
fn pack_takes_the_fullest_gpu_that_fits() {
    let rig = Rig::new(&cards![
        CARD48,
        CARD48 + "used=40000;procs=11:40000",
        CARD48
    ]);
    assert_eq!(placed(&rig, 4, "--pack --memory 20GiB"), "0 0 2 2");
    assert_eq!(placed(&rig, 3, "--pack --memory 4GiB"), "1 1 0");
    rig.profile("p", "pack = true\nmemory = '4GiB'");
    rig.launch("-p p -n 2").gets("0,1");
    rig.launch("-p p --pack=false").gets("0");
    rig.launch("-p p --allow-busy").gets("0");
    rig.launch("--pack --allow-busy").refuses(125, "conflict");
    Rig::new(&cards![A6000, GTX1080]).launch("--pack").gets("1");
}

#[test]
fn allow_busy_spreads_out_while_new_jobs_do_not_show() {
    let roomier = CARD48.to_string() + ";used=9900;procs=11:9900";
    let other = CARD48.to_string() + ";used=10000;procs=12:10000";
    let rig = Rig::new(&[other.clone(), roomier.clone(), other.clone(), other.clone()]);
    assert_eq!(placed(&rig, 6, "--allow-busy"), "1 0 2 3 1 0");

    let job = rig.hold("--allow-busy");
    rig.launch("--allow-busy").gets("0");
    rig.write("later", "61");
    rig.launch("STANDIN_CLOCK=later --allow-busy").gets("1");
    let shown = format!("{roomier};procs={}:50", job.pid());
    rig.set_cards(&[other.clone(), shown, other.clone(), other]);
    rig.launch("--allow-busy").gets("1");
}

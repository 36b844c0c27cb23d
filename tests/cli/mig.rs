//! MIG instances stand in for their card.

use serde_json::json;

use crate::rig::*;

/// Card 0 has instances in slots 0 and 2; cards 1 and 2 are whole.
fn partitioned() -> Rig {
    Rig::new(&cards![
        H100 + "mig=1",
        (instance(0)),
        (instance(2)),
        H100,
        H100
    ])
}

#[test]
fn an_instance_is_verified_as_itself_under_either_spelling() {
    let rig = partitioned();
    let legacy = format!("MIG-{}/5/0", uuid(0));
    for mask in [&mig_uuid(2), &legacy, "MIG-GPU-0f1c/5/0", "MIG-2a"] {
        let report = rig
            .launch(&format!("CUDA_VISIBLE_DEVICES={mask}"))
            .gets(&mig_uuid(2))
            .report();
        assert_eq!(
            [&report["physical_gpu_name"], &report["total_memory_mib"]],
            [&json!("NVIDIA H100 80GB HBM3 MIG 2g.20gb"), &json!(20096)]
        );
        let instance = &report["gpus"][0]["mig_instance"];
        assert_eq!(
            [&instance["parent_uuid"], &instance["legacy_uuid"]],
            [&json!(uuid(0)), &json!(legacy)]
        );
    }
    rig.profile("big", "mig = true\nmin_total_memory = '75GiB'");
    rig.launch(&format!("CUDA_VISIBLE_DEVICES={legacy} -p big"))
        .refuses(122, "20096 MiB");
}

#[test]
fn the_parent_is_never_certified_as_a_whole_card() {
    let rig = Rig::new(&cards![H100 + "mig=1", (instance(1))]);
    for mask in ["0".into(), uuid(0)] {
        rig.launch(&format!("CUDA_VISIBLE_DEVICES={mask}"))
            .gets(&mig_uuid(1));
    }
    rig.launch("-p h100")
        .refuses(122, "a MIG instance; wanted a whole card");
    rig.profile("p", format!("allowed_uuids = '{}'", uuid(0)));
    rig.launch("-p p").refuses(122, "uuid is MIG-");
    for name in ["H100 80GB HBM3", "* MIG 2g.20gb"] {
        rig.profile("p", format!("mig = true\nallowed_device_names = '{name}'"));
        rig.launch("-p p").gets(&mig_uuid(1));
    }
    Rig::new(&cards![H100 + "mig=1"])
        .launch("")
        .refuses(122, "in MIG mode, with no instance");
    Rig::new(&cards![H100 + "nvmlDeviceGetMigMode=4"])
        .launch("-p h100")
        .refuses(122, "mig is unknown");
}

#[test]
fn a_launch_gets_one_instance_at_most() {
    let rig = partitioned();
    rig.launch("-n 1-4")
        .gets(&format!("{},{}", uuid(1), uuid(2)));
    rig.launch("-n 3").refuses(122, "can only be used alone");
    for flags in ["-n all", "-d 0:0,0:2", "-d 0,1"] {
        rig.launch(flags).refuses(122, "one MIG instance");
    }
    let rig = rig.with(
        "CUDA_VISIBLE_DEVICES",
        &format!("{},{}", mig_uuid(0), mig_uuid(2)),
    );
    rig.launch("--combined-memory 30GiB")
        .refuses(122, "20096 MiB when idle");
    rig.launch("SLURM_JOB_ID=7").gets(&mig_uuid(0));
    rig.launch("LOCAL_RANK=1 --per-rank").gets(&mig_uuid(2));
}

#[test]
fn instances_are_claimed_one_by_one() {
    let rig = Rig::new(&cards![
        H100 + "mig=1",
        (instance(0)),
        (instance(1)),
        (instance(2)) + "procs=11:5"
    ]);
    let _holder = rig.hold("");
    rig.launch("").gets(&mig_uuid(1));
    rig.launch("-d 0:0").refuses(121, "0:0       claimed by");
}

#[test]
fn before_driver_470_the_older_spelling_is_exported() {
    let rig = Rig::new(&cards![
        H100 + "mig=1",
        (instance(0)) + format!("uuid={}", uuid(0))
    ]);
    rig.launch("").gets(&format!("MIG-{}/3/0", uuid(0)));
}

#[test]
fn compute_instances_of_one_gpu_instance_share_its_memory() {
    let rig = Rig::new(&cards![
        H100 + "mig=1",
        (instance(0)),
        (instance(1)) + "gi=3;ci=1",
        (instance(2))
    ]);
    let _holder = rig.hold("--memory 15GiB");
    rig.launch("--memory 15GiB -d 0:1")
        .refuses(121, "15360 MiB is claimed");
    rig.launch("--memory 15GiB").gets(&mig_uuid(2));
}

#[test]
fn a_prefix_of_two_instances_is_ambiguous_and_one_of_their_card_is_not() {
    let rig = Rig::new(&cards![
        H100 + "mig=1",
        (instance(0)),
        (instance(1)) + "uuid=MIG-0b"
    ]);
    rig.launch("-d MIG-0").refuses(122, "ambiguous");
    rig.launch("-d GPU-0").gets(&mig_uuid(0));
}

//! The physical index, where a cgroup or container renumbers the driver's.

use serde_json::{Value, json};

use crate::rig::*;

/// A host of eight cards, of which the driver shows these.
fn confined_to(slots: &[usize]) -> Rig {
    let rig = Rig::new(
        &slots
            .iter()
            .map(|&slot| in_slot(slot, GTX1080))
            .collect::<Vec<_>>(),
    );
    (0..8).for_each(|slot| rig.plug_nvidia(slot));
    rig
}

fn numbers(run: Run) -> Value {
    let gpu = run.report()["gpus"][0].take();
    json!([
        gpu["driver_index"],
        gpu["physical_index"],
        gpu["physical_index_source"]
    ])
}

#[test]
fn host_card_5_is_known_for_itself_as_device_0() {
    let job = "SLURM_JOB_ID=1 SLURM_STEP_GPUS=5 CUDA_VISIBLE_DEVICES=0 -p timan107_gtx1080";
    assert_eq!(
        numbers(confined_to(&[5]).launch(job).gets("0").says("host index 5")),
        json!([0, 5, "procfs"])
    );
    confined_to(&[6]).launch(job).refuses(
        122,
        "its index on the host is 6; the allowed indices are 5, 7",
    );
}

#[test]
fn two_confined_jobs_never_contend_for_index_0() {
    let (first, second) = (confined_to(&[5]), confined_to(&[7]));
    let shared = format!("GPURUN_CLAIM_DIR={}", first.path("claims").display());
    let _holder = first.hold("");
    second.launch(&shared).gets("0");
    second.set_cards(&[in_slot(3, GTX1080), in_slot(5, GTX1080)]);
    second
        .launch(&format!("{shared} -d 1"))
        .refuses(121, "claimed by");
}

#[test]
fn a_procfs_cut_short_gives_way_to_the_bus() {
    let rig = confined_to(&[5]);
    rig.sh("cd root/proc/driver/nvidia/gpus; rm -r 0000:1[a-d]*")
        .ok();
    assert_eq!(numbers(rig.launch("")), json!([0, 5, "pci"]));
    rig.sh("rm -r root/sys").ok();
    assert_eq!(numbers(rig.launch("")), json!([0, null, null]));
}

#[test]
fn procfs_alone_will_do_if_it_is_whole() {
    let rig = confined_to(&[5]);
    rig.sh("rm -r root/sys").ok();
    assert_eq!(numbers(rig.launch("")), json!([0, 5, "procfs"]));
    rig.write(
        &format!(
            "root/proc/driver/nvidia/gpus/{}/information",
            pci_address(0)
        ),
        "Device Minor: 0\nGPU Excluded:\t Yes\n",
    );
    assert_eq!(numbers(rig.launch("")), json!([0, 4, "procfs"]));
}

#[test]
fn an_index_that_cannot_be_known_is_null_and_fails_an_index_rule() {
    let by_minor = Rig::new(&[in_slot(5, GTX1080)]);
    let by_variable = Rig::of(6, GTX1080).with("NVIDIA_VISIBLE_DEVICES", "2,3,4,5,6,7");
    for rig in [by_minor, by_variable] {
        assert_eq!(rig.launch("").report()["physical_gpu_index"], Value::Null);
        rig.launch("-p timan107_gtx1080")
            .refuses(122, "index on the host is unknown")
            .says("allowed_uuids");
    }
}

#[test]
fn with_no_sign_of_hidden_gpus_the_two_indices_are_equal() {
    let rig = Rig::new(&cards![GTX1080 + "minor=1", GTX1080 + "minor=0"]);
    rig.plug_nvidia(0);
    for value in ["all", "void"] {
        assert_eq!(
            numbers(rig.launch(&format!("NVIDIA_VISIBLE_DEVICES={value} -d 1"))),
            json!([1, 1, "driver"])
        );
    }
}

#[test]
fn cards_that_are_counted_but_denied_take_no_place_in_a_mask() {
    let mut cards = vec![format!("{GTX1080};nvmlDeviceGetHandleByIndex_v2=4"); 8];
    cards[5] = format!("{GTX1080};minor=7");
    let rig = Rig::new(&cards);
    let run = rig
        .launch("SLURM_JOB_ID=1 CUDA_VISIBLE_DEVICES=0 -p timan107_gtx1080")
        .gets(&uuid(5));
    assert_eq!(numbers(run), json!([5, 5, "driver"]));
}

#[test]
fn a_container_renumbers_its_one_card() {
    let rig = confined_to(&[1]).with("NVIDIA_VISIBLE_DEVICES", "1");
    rig.launch("CUDA_VISIBLE_DEVICES=1")
        .refuses(125, "renumbers its GPUs from 0");
    let report = rig
        .launch("")
        .gets("0")
        .has("NVIDIA_VISIBLE_DEVICES", Some("1"))
        .report();
    assert_eq!(
        (
            &report["physical_gpu_index"],
            &report["masks"]["inherited"]["NVIDIA_VISIBLE_DEVICES"]
        ),
        (&json!(1), &json!("1"))
    );
    confined_to(&[])
        .launch("")
        .refuses(122, "the driver shows none");
}

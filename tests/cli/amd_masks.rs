//! ROCm's stacked masks, alone and beside NVIDIA's.

use crate::rig::amd::*;
use crate::rig::*;

const ROCR: &str = "ROCR_VISIBLE_DEVICES";
const HIP: &str = "HIP_VISIBLE_DEVICES";
const CUDA: &str = "CUDA_VISIBLE_DEVICES";

/// Spells out `ROCR=`, `HIP=` and `CUDA=`.
fn launch(rig: &Rig, line: &str) -> Run {
    rig.launch(
        &["ROCR", "HIP", "CUDA"]
            .iter()
            .fold(line.to_owned(), |line, name| {
                line.replace(&format!("{name}="), &format!("{name}_VISIBLE_DEVICES="))
            }),
    )
}

fn uuids(cards: &[usize]) -> String {
    cards
        .iter()
        .map(|&card| amd_uuid(card))
        .collect::<Vec<_>>()
        .join(",")
}

#[test]
fn rocr_names_the_card_and_hip_counts_from_0() {
    let run = launch(
        &Rig::mi210s(8),
        "ROCR=4,5 HIP=1 CUDA=1 GPU_DEVICE_ORDINAL=1 CUDA_DEVICE_ORDER=PCI_BUS_ID",
    );
    run.has(ROCR, Some(&amd_uuid(5)))
        .has(HIP, Some("0"))
        .has(CUDA, None)
        .has("GPU_DEVICE_ORDINAL", None)
        .has("CUDA_DEVICE_ORDER", None);
}

#[test]
fn masks_stack_and_slurms_doubled_list_applies_once() {
    let rig = Rig::mi210s(8);
    let scopes: [(&str, &[usize]); 7] = [
        ("ROCR=' 2 , 1,'", &[2, 1]),
        ("ROCR=gpu-C84,2", &[3, 2]),
        ("ROCR=3,6 CUDA=3,6", &[3, 6]),
        ("ROCR=3,6 CUDA=1", &[6]),
        ("ROCR=1,0 HIP=1,0", &[0, 1]),
        ("HIP=2 CUDA=", &[2]),
        ("CUDA=7", &[7]),
    ];
    for (masks, cards) in scopes {
        launch(&rig, &format!("{masks} -n all")).has(ROCR, Some(&uuids(cards)));
    }
    for masks in [
        "ROCR=",
        "ROCR=NoDevFiles CUDA=NoDevFiles",
        "HIP=",
        "CUDA=-1",
        "HIP= CUDA=2",
    ] {
        launch(&rig, masks).refuses(122, "leaves no GPU");
    }
    for masks in [
        "ROCR=010",
        "ROCR=1,1",
        "ROCR=1,,2",
        "ROCR=GPU-XX",
        "HIP='1, 2'",
        "HIP=GPU-c84",
        "ROCR=4,5 HIP=5",
    ] {
        launch(&rig, masks).refuses(125, "malformed");
    }
    launch(&rig, "HIP=1 CUDA=2").refuses(125, "disagrees with CUDA_VISIBLE_DEVICES");
}

#[test]
fn index_is_hip_alone_and_keep_must_mean_what_it_says() {
    let rig = Rig::mi210s(8);
    launch(&rig, "ROCR=5,4 -n 2 --visible-as index")
        .has(HIP, Some("5,4"))
        .has(ROCR, None);
    launch(&rig, "ROCR=4,5 HIP=1 --visible-as keep")
        .has(ROCR, Some("4,5"))
        .has(HIP, Some("1"))
        .has("GPURUN_GPU_COUNT", Some("1"));
    launch(&rig, "ROCR=0,1 CUDA=0,1 --visible-as keep").has(CUDA, Some("0,1"));
    launch(&rig, "ROCR=1,2 CUDA=1,2 --visible-as keep").refuses(122, "as a second mask");
}

fn both_vendors() -> Rig {
    let rig = Rig::of(2, A6000).amd(&[mi210(0), mi210(1)]);
    (0..2).for_each(|slot| rig.plug_nvidia(slot));
    rig
}

#[test]
fn a_launch_takes_one_vendor_and_empties_the_others_masks() {
    let rig = both_vendors();
    launch(&rig, "ROCR=junk -n all")
        .gets("0,1")
        .has(ROCR, Some(""))
        .has(HIP, Some(""));
    launch(&rig, "--model '*MI210'").refuses(122, "put vendor = \"amd\" in the profile");
    for cuda in ["0-3".into(), "5".into(), uuid(0)] {
        launch(&rig, &format!("CUDA={cuda} -p mi210 -n all"))
            .gets("")
            .has(ROCR, Some(&uuids(&[0, 1])));
    }
    launch(&rig, "ROCR=0,1 CUDA=1 -p mi210").has(ROCR, Some(&amd_uuid(1)));
    launch(&rig, "HIP=1 CUDA=0 -p mi210").has(ROCR, Some(&amd_uuid(1)));
    rig.sh("gpurun -- gpurun -p mi210 env")
        .refuses(122, "leaves no GPU");
    rig.sh("gpurun list")
        .prints("RTX A6000")
        .prints("excluded: needs vendor");
}

#[test]
fn a_job_granted_one_vendors_gpus_gets_none_of_the_others() {
    let rig = both_vendors()
        .with("SLURM_JOB_ID", "7")
        .with("SLURM_GPUS_ON_NODE", "2");
    launch(&rig, "CUDA=0,1 -p mi210").refuses(122, "granted no GPU");
    launch(&rig, "ROCR=0,1").refuses(122, "granted no GPU");
}

#[test]
fn the_other_vendors_broken_driver_does_not_matter() {
    launch(&both_vendors(), "STANDIN_FAIL=open:renderD128:13").gets("0");
    let rig = both_vendors().driver("init=hang");
    launch(&rig, "-p mi210").has(ROCR, Some(&amd_uuid(0)));
    launch(&rig, "--probe-timeout 200ms").refuses(123, "vendor = \"amd\"");
    launch(&Rig::of(0, "").driver("init=9").amd(&[mi210(0)]), "")
        .has(ROCR, Some(&amd_uuid(0)))
        .has(CUDA, None);
}

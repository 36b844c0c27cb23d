//! The scope that an inherited CUDA mask leaves, and the mask that the command gets.

use serde_json::json;

use crate::rig::*;

#[path = "../nvidia/cuda_masks.rs"]
mod cuda_masks;

#[test]
fn the_command_gets_the_verified_card_on_a_mixed_host() {
    let rig = Rig::new(&cards![GTX1080, A100]);
    rig.launch("CUDA_DEVICE_ORDER=FASTEST_FIRST --model '*1080'")
        .gets("0")
        .has("CUDA_DEVICE_ORDER", Some("PCI_BUS_ID"));
}

#[test]
fn integers_on_a_mixed_host_are_refused_until_something_says_which_card() {
    let rig = Rig::new(&cards![GTX1080, H100]).with("CUDA_VISIBLE_DEVICES", "0");
    rig.profile("either", "min_total_memory = '4GiB'");
    rig.profile("large", "min_total_memory = '40GiB'");
    for unsettled in [
        "",
        "CUDA_DEVICE_ORDER=FASTEST_FIRST",
        "-p either",
        "--dry-run",
        "--wait",
    ] {
        rig.launch(unsettled)
            .refuses(125, "CUDA_VISIBLE_DEVICES=0 is ambiguous")
            .says("set CUDA_DEVICE_ORDER=PCI_BUS_ID")
            .says("put UUIDs");
    }
    rig.launch("-d 0 --report earlier.json").ok();
    for (settled, mask) in [
        ("CUDA_DEVICE_ORDER=PCI_BUS_ID", "0"),
        ("-d 0", "0"),
        ("--model '*1080'", "0"),
        ("--like earlier.json", "0"),
        ("SLURM_JOB_ID=7", "0"),
        ("CUDA_VISIBLE_DEVICES=1 -p large", "1"),
        ("CUDA_VISIBLE_DEVICES=0,1", "1"),
        (&format!("CUDA_VISIBLE_DEVICES={}", uuid(1)), "1"),
    ] {
        rig.launch(settled).gets(mask).says_only_the_launch_line();
    }
    rig.launch("-p h100").exits(122);
    Rig::of(2, A100)
        .launch("CUDA_VISIBLE_DEVICES=0")
        .says_only_the_launch_line();

    let mut cards = vec![H100.to_owned(); 7];
    cards.push(GTX1080.into());
    Rig::new(&cards)
        .launch("CUDA_VISIBLE_DEVICES=7 -p timan107_gtx1080")
        .gets("7")
        .says_only_the_launch_line();
}

#[test]
fn an_inherited_mask_is_only_ever_narrowed() {
    let mut cards = vec![format!("{A6000};used=100"); 8];
    (cards[0], cards[5]) = (A6000.into(), format!("{A6000};used=50"));
    let rig = Rig::new(&cards).with("CUDA_VISIBLE_DEVICES", "4,5");
    rig.launch("").gets("5");
    rig.launch("-n 3")
        .refuses(122, "outside CUDA_VISIBLE_DEVICES=4,5");
    rig.launch("-d 0")
        .refuses(122, "outside the GPUs that gpurun was given")
        .says(&format!("  4  {}", uuid(4)));
    rig.sh("gpurun -d 4 -- gpurun -n all -- env").gets("4");
    rig.launch("CUDA_VISIBLE_DEVICES=' 6 , 2,' -n all")
        .gets("6,2");
}

#[test]
fn uuids_and_their_prefixes_resolve() {
    let rig = Rig::new(&cards![
        A6000,
        A6000,
        A6000,
        A6000 + "uuid=GPU-1f1d0000-8d3e-4f7a-b5c9-2e4d8a1f6c3b"
    ]);
    rig.launch(&format!("CUDA_VISIBLE_DEVICES={}", uuid(2)))
        .gets("2");
    rig.launch("CUDA_VISIBLE_DEVICES=GPU-2,GPU-0f1c -n 2 --visible-as uuid")
        .gets(&format!("{},{}", uuid(2), uuid(0)));
    rig.launch("CUDA_VISIBLE_DEVICES=GPU-1f1")
        .refuses(125, "ambiguous");
    rig.launch("CUDA_VISIBLE_DEVICES=GPU-9")
        .refuses(125, "matches no GPU");
}

#[test]
fn auto_gives_integers_unless_they_could_mislead() {
    Rig::of(2, A6000).launch("-d 1").gets("1");
    let hazards = [
        (Rig::new(&cards![A6000 + "mode=2", A6000]), "prohibited"),
        (Rig::new(&cards![A6000 + "bus=200", A6000]), "PCI order"),
        (
            Rig::of(2, A6000).with("CUDA_MPS_PIPE_DIRECTORY", "/x"),
            "MPS",
        ),
        (Rig::new(&cards![H100 + "mig=1", A6000]), "MIG"),
        (
            Rig::new(&cards![A6000 + "nvmlDeviceGetHandleByIndex_v2=4", A6000]),
            "denies access",
        ),
    ];
    for (rig, hazard) in hazards {
        rig.launch("-d 1").gets(&uuid(1));
        rig.launch("-d 1 --visible-as index")
            .refuses(122, hazard)
            .says("--visible-as auto");
    }
    let rig = Rig::of(1, A6000);
    rig.profile("p", "[env]\nCUDA_MPS_PIPE_DIRECTORY = '/x'");
    rig.launch("-p p").gets(&uuid(0));
    rig.write("root/tmp/nvidia-mps/control", "");
    rig.launch("").gets(&uuid(0));
}

#[test]
fn inherited_integers_count_in_pci_order() {
    let rig = Rig::new(&cards![A6000 + "bus=200", A6000]);
    rig.launch("CUDA_VISIBLE_DEVICES=0").gets(&uuid(1));
}

#[test]
fn a_card_with_no_usable_uuid_runs_only_by_index() {
    let rig = Rig::new(&cards![
        "name=Orin (nvgpu);uuid=1b2c3d4e-0000-5000-8000-000000000001;nvmlDeviceGetPciInfo_v3=3"
    ]);
    rig.launch("").gets("0");
    rig.launch("--visible-as uuid").refuses(122, "no UUID");
}

#[test]
fn an_empty_mask_leaves_nothing() {
    let rig = Rig::of(2, A6000);
    for mask in ["", "-1", "NoDevFiles"] {
        rig.launch(&format!("CUDA_VISIBLE_DEVICES={mask} --wait"))
            .refuses(122, "leaves no GPU");
    }
    rig.launch("SLURM_JOB_ID=7")
        .refuses(122, "cannot tell whether slurm job 7 was granted a GPU")
        .says("--gres=gpu:1");
    rig.launch("-n all").gets("0,1");
}

#[test]
fn a_mask_means_what_it_does_to_cuda_or_is_refused() {
    let rig = Rig::of(8, A6000);
    for (mask, reading) in cuda_masks::all() {
        let run = rig.launch(&format!("CUDA_VISIBLE_DEVICES='{mask}' -n all"));
        reading.check(&mask, run);
    }
}

#[test]
fn fallback_does_not_hide_a_malformed_mask_and_no_escape_code_is_printed() {
    let rig = Rig::of(8, A6000);
    rig.launch("CUDA_VISIBLE_DEVICES=all --fallback")
        .refuses(125, "is malformed");
    rig.sh("CUDA_VISIBLE_DEVICES=$(printf '\\377\\033[2J') gpurun env")
        .refuses(125, "malformed")
        .hides("\x1b");
}

#[test]
fn amd_masks_on_an_nvidia_host_are_recorded_and_unset() {
    let rig = Rig::of(1, A6000);
    let run = rig
        .launch("CUDA_VISIBLE_DEVICES=0 ROCR_VISIBLE_DEVICES=0 GPU_DEVICE_ORDINAL=0 HIP_VISIBLE_DEVICES=junk")
        .gets("0");
    let report = run
        .has("ROCR_VISIBLE_DEVICES", None)
        .has("HIP_VISIBLE_DEVICES", None)
        .has("GPU_DEVICE_ORDINAL", None)
        .report();
    assert_eq!(report["masks"]["inherited"]["ROCR_VISIBLE_DEVICES"], "0");
}

#[test]
fn the_command_has_what_the_report_says_was_exported() {
    let rig = Rig::of(8, A6000);
    let run = rig.launch("-d 7,6").gets("7,6");
    let report = run.report();
    for (name, value) in report["masks"]["set"]
        .as_object()
        .unwrap()
        .iter()
        .chain(report["exported"].as_object().unwrap())
    {
        assert_eq!(run.var(name), value.as_str(), "{name}");
    }
    assert_eq!(
        [&report["gpus"][0]["uuid"], &report["gpus"][1]["uuid"]],
        [&json!(uuid(7)), &json!(uuid(6))]
    );
}

#[test]
fn device_takes_each_kind_of_id() {
    let rig = Rig::of(4, A6000);
    rig.launch("-d gpu-3F1C,0000:1B:00.0,1c:00.0,0f1c")
        .gets("3,1,2,0");
    rig.launch("-d 9")
        .refuses(122, "names no GPU here")
        .says("ids that would work");
    rig.launch("-d 1,GPU-1").refuses(125, "names GPU 1 twice");
    let _holder = rig.hold("-d 1");
    rig.launch("-d 0,1").refuses(121, "claimed by");
}

#[test]
fn keep_changes_no_mask_and_verifies_all_that_the_command_will_see() {
    let rig = Rig::new(&cards![A6000, A6000, GTX1080]);
    let run = rig.launch(
        "CUDA_VISIBLE_DEVICES=GPU-1,GPU-0 ROCR_VISIBLE_DEVICES=1 -p a6000 --visible-as keep",
    );
    let run = run
        .gets("GPU-1,GPU-0")
        .has("ROCR_VISIBLE_DEVICES", Some("1"))
        .has("CUDA_DEVICE_ORDER", Some("PCI_BUS_ID"));
    assert_eq!(run.report()["physical_gpu_index"], 1);
    rig.launch("--visible-as keep")
        .has("CUDA_VISIBLE_DEVICES", None)
        .has("GPURUN_GPU_COUNT", Some("3"));
    for flags in ["-p a6000", "-p a6000 -n 2", "-n 1", "-d 1,0,2"] {
        rig.launch(&format!("--visible-as keep {flags}"))
            .refuses(122, "try --visible-as auto");
    }
    rig.launch(
        "CUDA_MPS_X=1 CUDA_VISIBLE_DEVICES=0 CUDA_DEVICE_ORDER=PCI_BUS_ID --visible-as keep",
    )
    .refuses(122, "integers could mislead");
    rig.launch("CUDA_MPS_X=1 CUDA_VISIBLE_DEVICES=GPU-0 --visible-as keep")
        .gets("GPU-0");
    let _holder = rig.hold("-d 2");
    rig.launch("--visible-as keep -n 1-3")
        .refuses(121, "claimed by");
}

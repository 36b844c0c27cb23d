//! GPUs on which CUDA would not start.

use crate::rig::*;

const A40: &str = "name=NVIDIA A40;total=46068;cc=8.6;ecc=1";
const V100: &str = "name=Tesla V100-SXM2-32GB;total=32768;cc=7.0;ecc=1";

/// Each way to be broken that NVML shows: the card's settings, the exit code, and the cause.
const FAULTS: [(&str, i32, &str); 9] = [
    (
        "nvmlDeviceGetName=999;nvmlDeviceGetEccMode=999;nvmlDeviceGetMigMode=999;nvmlDeviceGetUtilizationRates=999",
        123,
        "unknown error (NVML error 999)",
    ),
    (
        "nvmlDeviceGetEccMode=999;nvmlDeviceGetUtilizationRates=999",
        123,
        "for its ECC mode, load",
    ),
    ("fabric=1", 123, "registration has not started"),
    ("field230=1", 123, "needs a reset"),
    ("field230=2", 123, "needs a reboot"),
    ("field230=9", 123, "needs recovery action 9"),
    ("nvmlDeviceGetMemoryInfo_v2=16", 123, "needs a reset"),
    (
        "nvmlDeviceGetComputeRunningProcesses_v3=15",
        122,
        "fallen off the bus",
    ),
    ("nvmlDeviceGetVbiosVersion=15", 122, "fallen off the bus"),
];

#[test]
fn a_broken_gpu_is_passed_over_named_and_never_hidden() {
    for (fault, code, cause) in FAULTS {
        let rig = Rig::new(&cards![H100 + fault, H100 + "used=100"]);
        let report = rig.launch("").has("GPURUN_GPU_COUNT", Some("1")).report();
        assert_eq!(report["physical_gpu_uuid"], uuid(1), "{fault}");
        for request in [
            "-d 0",
            "-n 2",
            "-n all",
            "-n 2 --wait",
            "-n all --allow-busy",
        ] {
            rig.launch(request).refuses(code, cause);
        }
        rig.sh("gpurun list").prints(cause);
        Rig::new(&cards![H100 + fault])
            .launch("--fallback")
            .refuses(code, cause);
    }
}

#[test]
fn one_failed_query_or_a_finished_fabric_is_no_fault() {
    for state in [
        "nvmlDeviceGetUtilizationRates=999;used=300",
        "nvmlDeviceGetEccMode=999",
        "fabric=3",
        "fabric=3;fabric_status=3",
        "field230=0",
    ] {
        Rig::new(&cards![H100 + state]).launch("").gets("0");
    }
}

#[test]
fn a_card_that_still_gives_its_uuid_and_memory_is_not_taken() {
    Rig::new(&cards![A40 + FAULTS[0].0, A40])
        .launch("")
        .gets(&uuid(1))
        .says("GPU 0 was passed over");
}

#[test]
fn nobody_is_sent_to_wait_for_a_broken_gpu() {
    let rig = Rig::new(&cards![H100 + "field230=1;procs=11:900"]);
    for request in ["", "--wait"] {
        rig.launch(request).refuses(123, "needs a reset");
    }
    assert!(rig.claim_files().is_empty());
}

#[test]
fn a_whole_node_whose_fabric_is_not_ready_is_123() {
    Rig::of(8, &format!("{H100};fabric=2"))
        .launch("--probe-timeout 2s")
        .refuses(123, "GPUs 0-7 are broken")
        .says("registration is in progress")
        .says("nvidia-fabricmanager");
}

#[test]
fn a_card_that_is_joining_its_fabric_is_asked_again_with_nvml_held_open() {
    let rig = Rig::of(2, &format!("{H100};fabric=3;fabric_polls=3")).driver("log=calls");
    let run = rig.launch("-n 2").gets("0,1").says_only_the_launch_line();
    assert_eq!(run.report()["gpus"][1]["fabric_failed"], false);
    let calls = ["nvmlInit", "FabricInfo"].map(|call| rig.read("calls").matches(call).count());
    assert_eq!(calls, [1, 8]);
    rig.sh("gpurun list").prints("2 of 2 GPUs available");

    Rig::new(&cards![H100 + "fabric=2", H100])
        .launch("--probe-timeout 2s")
        .gets(&uuid(1))
        .says("GPU 0 was passed over: its NVLink fabric is not ready");
}

#[test]
fn a_card_that_failed_to_join_its_fabric_is_only_unhealthy() {
    let rig = Rig::new(&cards![
        H100 + "fabric=3;fabric_status=23",
        H100 + "fabric=3"
    ]);
    rig.launch("").gets("1").says_only_the_launch_line();
    let run = rig.launch("-d 0 --report r.json").gets("0");
    let report = run.says("warning: GPU 0 has no peer links").report();
    assert_eq!(report["gpus"][0]["fabric_failed"], true);
    rig.sh("gpurun verify r.json").ok();
    rig.sh("gpurun verify --require healthy r.json")
        .exits(1)
        .prints("no peer links");
}

#[test]
fn mig_needs_no_fabric() {
    Rig::new(&cards![H100 + "mig=1;fabric=1", (instance(0))])
        .launch("")
        .gets(&mig_uuid(0))
        .says_only_the_launch_line();
}

/// A host of `count` cards, whose first one the driver could not start.
fn with_a_dead_card(count: usize, errno: i32) -> Rig {
    let working: Vec<String> = (1..count).map(|slot| in_slot(slot, A100)).collect();
    let rig = Rig::new(&working).with("STANDIN_FAIL", &format!("open:/dev/nvidia0:{errno}"));
    (0..count).for_each(|slot| rig.plug_nvidia(slot));
    rig
}

#[test]
fn a_card_that_failed_to_start_is_missed() {
    with_a_dead_card(1, nix::libc::EIO)
        .launch("--fallback")
        .refuses(123, "failed to start");
    let rig = with_a_dead_card(4, nix::libc::EIO);
    rig.launch("-n all")
        .refuses(123, "GPU 3 (host index 0) is broken")
        .says(&pci_address(0));
    let report = rig
        .launch("")
        .says("GPU 3 (host index 0) was passed over")
        .report();
    assert_eq!(report["physical_gpu_index"], 1);
    rig.launch("-d 0").ok().says_only_the_launch_line();
}

#[test]
fn a_card_that_a_cgroup_denies_is_not() {
    with_a_dead_card(4, nix::libc::EPERM)
        .launch("-n all")
        .has("GPURUN_GPU_COUNT", Some("3"))
        .says_only_the_launch_line();
}

#[test]
fn a_job_that_was_granted_the_dead_card_does_not_get_its_neighbour() {
    let job = "SLURM_JOB_ID=7 SLURM_GPUS_ON_NODE=1";
    let rig = with_a_dead_card(2, nix::libc::EIO);
    rig.launch(&format!("{job} CUDA_VISIBLE_DEVICES=0"))
        .refuses(123, "failed to start");
    let report = rig
        .launch(&format!("{job} CUDA_VISIBLE_DEVICES=1"))
        .report();
    assert_eq!(report["physical_gpu_uuid"], uuid(1));
}

#[test]
fn a_card_that_hangs_holds_up_no_other() {
    for call in [
        "nvmlDeviceGetUUID",
        "nvmlDeviceGetMemoryInfo_v2",
        "nvmlDeviceGetVbiosVersion",
    ] {
        let rig = Rig::new(&cards![A6000 + format!("{call}=hang"), A6000 + "used=100"]);
        let report = rig
            .launch("--probe-timeout 20s")
            .says("GPU 0 was passed over: hung")
            .report();
        assert_eq!(report["physical_gpu_uuid"], uuid(1), "{call}");
    }
    let rig = Rig::new(&cards![A6000, A6000 + "nvmlDeviceGetUUID=hang"]);
    assert_eq!(
        rig.launch("--probe-timeout 2s -d 0").report()["physical_gpu_uuid"],
        uuid(0)
    );
    rig.launch("--probe-timeout 2s -n all")
        .refuses(123, "GPU 1 is broken");
}

#[test]
fn a_card_that_is_only_slow_is_waited_for_if_it_is_needed() {
    Rig::new(&cards![A6000, A6000 + "nvmlDeviceGetMemoryInfo_v2=slow"])
        .launch("--probe-timeout 20s -n 2")
        .gets("0,1");
}

#[test]
fn a_pending_retirement_and_deferred_errors_rank_last() {
    let rig = Rig::new(&cards![
        V100 + "retirement_pending=1",
        V100 + "retirement_pending=0;used=100"
    ]);
    rig.launch("").gets("1");
    rig.launch("-d 0")
        .gets("0")
        .says("GPU 0 has a pending page retirement");

    let rig = Rig::mi210s(2);
    rig.write(
        &format!("{}/ras/umc_err_count", amd::mi210(0).pci_folder()),
        "ue: 0\nce: 0\nde: 2\n",
    );
    assert_eq!(rig.launch("").report()["physical_gpu_index"], 1);
    rig.launch("-d 0")
        .ok()
        .says("GPU 0 has 2 deferred memory errors");
}

#[test]
fn a_driver_without_libcuda_is_a_warning() {
    Rig::of(1, A6000)
        .driver("nvmlSystemGetCudaDriverVersion=12 nvmlSystemGetCudaDriverVersion_v2=12")
        .launch("")
        .gets("0")
        .says("NVML cannot find libcuda.so.1");
}

//! NVML as it really behaves: old, partly broken, or not there.

use serde_json::{Value, json};

use crate::rig::*;

fn with_driver(series: &str, cards: &[String]) -> Rig {
    Rig::new(cards).with(
        "LD_LIBRARY_PATH",
        &format!("{}/{series}", tools().display()),
    )
}

#[test]
fn a_lost_card_is_passed_over_and_the_others_keep_their_indices() {
    for failure in [
        "nvmlDeviceGetHandleByIndex_v2=15",
        "nvmlDeviceGetHandleByIndex_v2=999",
        "nvmlDeviceGetMemoryInfo_v2=15",
        "nvmlDeviceGetUUID=999;nvmlDeviceGetName=999",
    ] {
        let rig = Rig::new(&cards![A6000 + "used=40000", A6000 + failure, A6000, A6000]);
        let report = rig.launch("").gets(&uuid(2)).report();
        assert_eq!(report["physical_gpu_index"], 2);
        assert!(
            report["passed_over"][1]["reason"]
                .as_str()
                .unwrap()
                .starts_with("lost: ")
        );
        rig.launch("-d 1").refuses(122, "lost");
        rig.launch("CUDA_VISIBLE_DEVICES=1").refuses(122, "lost");
        rig.launch(&format!("CUDA_VISIBLE_DEVICES={}", uuid(1)))
            .refuses(122, "lost");
        rig.launch("--visible-as index")
            .refuses(122, "a GPU is lost");
    }
}

#[test]
fn a_driver_that_will_not_start_is_123_with_the_cause() {
    let rig = Rig::of(1, A6000).driver("init=18");
    rig.write(
        "root/proc/driver/nvidia/version",
        "NVRM version: NVIDIA UNIX x86_64 Kernel Module  535.104.05  Sat Aug 19\n",
    );
    rig.launch("")
        .refuses(123, "version mismatch")
        .says("535.104.05")
        .says("reboot");
    assert_eq!(rig.last_report()["error"]["exit_code"], 123);
    Rig::of(1, A6000)
        .driver("init=9")
        .launch("")
        .refuses(123, "driver is not loaded");
    Rig::of(1, A6000)
        .driver("init=999")
        .launch("")
        .refuses(123, "/dev/nvidiactl");
    Rig::of(1, A6000)
        .driver("init=27")
        .launch("")
        .refuses(123, "NVML error 27");
    Rig::of(1, A6000)
        .driver("nvmlDeviceGetCount_v2=999")
        .launch("")
        .refuses(123, "999");
}

#[test]
fn a_version_mismatch_names_the_library_and_what_led_to_it() {
    let rig = Rig::of(1, A6000).driver("init=18");
    let library = format!("{}/current/libnvidia-ml.so.1", tools().display());
    rig.sh(&format!(
        "install -D {library} old/libnvidia-ml.so.460.32; ln -s libnvidia-ml.so.460.32 old/libnvidia-ml.so.1
        install -D -t root/usr/local/nvidia/lib64 {library}"
    ))
    .ok();
    let old = rig
        .path("old")
        .canonicalize()
        .unwrap()
        .display()
        .to_string();
    rig.launch(&format!("LD_LIBRARY_PATH=/nowhere:{old}"))
        .refuses(
            123,
            &format!("the loaded library is {old}/libnvidia-ml.so.460.32\n"),
        )
        .says(&format!(
            "LD_LIBRARY_PATH led to that library, so take {old} out of it"
        ));
    rig.launch("STANDIN_NO_NVML=1")
        .refuses(123, "/usr/local/nvidia/lib64/libnvidia-ml.so.1\n")
        .says("LD_LIBRARY_PATH did not lead to that library, so the driver was probably upgraded");
}

#[test]
fn the_control_device_is_a_sign_of_a_gpu_if_a_driver_is_behind_it() {
    for (rig, cause) in [
        (
            Rig::bare(),
            "this host has an NVIDIA GPU, but libnvidia-ml.so.1 cannot be found",
        ),
        (
            Rig::of(1, A6000).driver("init=9"),
            "driver is not loaded (NVML error 9)\n",
        ),
    ] {
        rig.write("root/dev/nvidiactl", "");
        rig.launch("--fallback").refuses(123, cause);
        let no_driver = format!("STANDIN_FAIL=open:/dev/nvidiactl:{}", nix::libc::ENXIO);
        rig.launch(&format!("{no_driver} --fallback"))
            .has("GPURUN_DEVICE", Some("cpu"));
    }
}

#[test]
fn a_missing_driver_is_123_only_where_there_is_a_gpu() {
    let rig = Rig::bare();
    rig.launch("").refuses(122, "this machine has no GPU");
    rig.plug_nvidia(0);
    rig.launch("")
        .refuses(123, "libnvidia-ml.so.1 cannot be found");
    rig.write("broken/libnvidia-ml.so.1", "not a library");
    rig.launch("STANDIN_NO_NVML= LD_LIBRARY_PATH=broken")
        .refuses(123, "cannot be loaded");
}

#[test]
fn only_the_versioned_library_is_needed() {
    let names: Vec<_> = std::fs::read_dir(tools().join("current"))
        .unwrap()
        .map(|file| file.unwrap().file_name())
        .collect();
    assert_eq!(names, ["libnvidia-ml.so.1"]);
    Rig::of(1, A6000).launch("").gets("0");
}

#[test]
fn older_drivers_are_asked_in_their_own_way() {
    let busy = "procs=11:100,22:200,33:-1;used=300";
    let expected = json!([{"pid": 11, "used_memory_mib": 100}, {"pid": 22, "used_memory_mib": 200}, {"pid": 33, "used_memory_mib": null}]);
    let long_records =
        Rig::new(&cards![A6000 + busy, A6000]).driver("version=535.54.03 record_size=32");
    for rig in [
        with_driver("470", &cards![A6000 + busy, A6000]),
        with_driver("430", &cards![A6000 + busy, A6000]),
        long_records,
    ] {
        assert_eq!(
            rig.launch("-p a6000").gets("1").report()["total_memory_mib"],
            49140
        );
        assert_eq!(
            rig.sh("gpurun list --json").json()["gpus"][0]["processes"],
            expected
        );
    }
}

#[test]
fn a_process_list_that_cannot_be_read_is_unknown_not_empty() {
    let rig = Rig::new(&cards![A6000 + "nvmlDeviceGetComputeRunningProcesses_v3=3"]);
    let run = rig
        .launch("")
        .gets("0")
        .says("whether GPU 0 is in use is unknown");
    assert_eq!(run.report()["gpus"][0]["processes"], Value::Null);
}

#[test]
fn a_long_process_list_is_read_whole() {
    let processes: Vec<String> = (1..=200)
        .map(|number| format!("{}:1", 4_000_000 + number))
        .collect();
    let rig = Rig::new(&cards![A6000 + format!("procs={}", processes.join(","))]);
    rig.launch("").refuses(121, "and 197 more");
}

#[test]
fn a_hung_driver_is_123_at_the_deadline_and_leaves_no_process() {
    let hangs = [
        Rig::of(2, A6000).driver("init=hang"),
        Rig::of(2, &format!("{A6000};nvmlDeviceGetName=hang")),
        Rig::of(8, &format!("{A6000};nvmlDeviceGetMemoryInfo_v2=hang")),
        Rig::of(8, &format!("{A6000};nvmlDeviceGetVbiosVersion=hang")),
        Rig::new(&cards![A6000 + "nvmlDeviceGetVbiosVersion=hang"]),
    ];
    for rig in hangs {
        rig.launch("--probe-timeout 500ms --wait")
            .refuses(123, "did not answer within 500ms");
        let is_ours = |process: std::fs::DirEntry| {
            std::fs::read_link(process.path().join("cwd")).is_ok_and(|cwd| cwd == rig.path(""))
        };
        eventually("the probe to be gone", || {
            !std::fs::read_dir("/proc").unwrap().flatten().any(is_ours)
        });
        assert!(rig.claim_files().is_empty());
    }
}

#[test]
fn a_crashing_driver_is_123() {
    Rig::of(1, A6000)
        .driver("init=crash")
        .launch("")
        .refuses(123, "crashed with SIGSEGV");
    Rig::of(1, A6000)
        .driver("init=exit")
        .launch("")
        .refuses(123, "status 3");
    Rig::new(&cards![A6000, A6000 + "nvmlDeviceGetUUID=crash"])
        .launch("")
        .refuses(123, "crashed");
    Rig::of(1, A6000)
        .driver("init=crash")
        .sh("process ignore=17 -- gpurun env")
        .refuses(123, "crashed");
}

#[test]
fn unified_memory_is_null_and_fails_only_what_needs_it() {
    for memory in [
        "nvmlDeviceGetMemoryInfo_v2=3;nvmlDeviceGetMemoryInfo=3",
        "total=0",
    ] {
        let rig = Rig::new(&[format!("name=NVIDIA GB10;cc=12.1;domain=15;{memory}")]);
        let report = rig
            .launch("--model GB10")
            .gets("0")
            .has("GPURUN_MAX_MEMORY", None)
            .report();
        assert_eq!(
            (
                &report["total_memory_mib"],
                &report["gpus"][0]["pci_address"]
            ),
            (&Value::Null, &json!("000f:1a:00.0"))
        );
        rig.profile("p", "min_total_memory = '1GiB'");
        rig.launch("-p p").refuses(122, "total memory is unknown");
        rig.launch("--memory 1GiB")
            .refuses(122, "free memory is unknown");
    }
}

#[test]
fn no_optional_query_is_fatal() {
    let queries = [
        "MinorNumber",
        "PciInfo_v3",
        "CudaComputeCapability",
        "ComputeMode",
        "EccMode",
        "TotalEccErrors",
        "RemappedRows",
        "CurrentClocksThrottleReasons",
        "VbiosVersion",
        "EnforcedPowerLimit",
        "MaxClockInfo",
        "ApplicationsClock",
        "ClockInfo",
    ];
    let failing = queries
        .map(|query| format!("nvmlDeviceGet{query}=27"))
        .join(";");
    let rig = Rig::new(&cards![A6000 + failing]);
    let gpu = rig.launch("-p a6000").gets("0").report()["gpus"][0].take();
    for field in [
        "minor",
        "pci_address",
        "architecture",
        "ecc",
        "power_limit_watts",
        "throttled",
    ] {
        assert_eq!(gpu[field], Value::Null, "{field}");
    }
    rig.profile("p", "ecc = false");
    rig.launch("-p p").refuses(122, "ecc is unknown");
}

#[test]
fn what_only_the_report_needs_is_asked_of_the_chosen_card_alone() {
    let rig = Rig::of(8, A6000).driver("log=calls");
    rig.launch("").ok();
    let count = |function: &str| {
        rig.read("calls")
            .lines()
            .filter(|line| line.contains(function))
            .count()
    };
    assert_eq!(
        ["Init", "GetUUID", "Vbios", "P2P", "Graphics"].map(count),
        [1, 8, 1, 0, 0]
    );
}

//! `--check-cuda`, against the stand-in libcuda.

use std::time::{Duration, Instant};

use crate::rig::*;

fn library_path() -> String {
    format!("{0}/current:{0}/cuda", tools().display())
}

fn with_libcuda(rig: Rig) -> Rig {
    rig.with("LD_LIBRARY_PATH", &library_path())
}

/// The launch exits 123 before its command, says so in its report, and leaves every GPU unclaimed.
#[track_caller]
fn refused(rig: &Rig, options: &str, message: &str) -> Run {
    let run = rig
        .launch(&format!("--check-cuda {options}"))
        .refuses(123, message);
    let report = rig.last_report();
    assert_eq!(report["outcome"], "refused");
    assert_eq!(report["cuda_checked"], false);
    rig.launch("-n all").ok();
    run
}

#[test]
fn the_report_says_whether_cuda_was_asked() {
    let rig = with_libcuda(Rig::of(3, A6000));
    for options in ["", "-d 2,0", "-d 2,0 --visible-as uuid"] {
        let run = rig.launch(&format!("--check-cuda {options}")).ok();
        assert_eq!(
            run.says_only_the_launch_line().report()["cuda_checked"],
            true
        );
    }
    assert_eq!(rig.launch("").report()["cuda_checked"], false);
}

#[test]
fn a_mig_instance_and_a_uuid_without_a_prefix_are_recognised() {
    let cards = cards![H100 + "mig=1", (instance(0)), (instance(1))];
    let rig = with_libcuda(Rig::new(&cards));
    let run = rig.launch("--check-cuda -d 0:1").gets(&mig_uuid(1));
    assert_eq!(run.report()["cuda_checked"], true);
    let rig = rig.driver(&format!("cuda_mask={}", mig_uuid(0)));
    rig.launch("--check-cuda -d 0:1")
        .refuses(123, "1 GPU (0a2b0000), not the chosen 1a2b0000");

    let orin = "name=Orin (nvgpu);cc=8.7;uuid=1b2c3d4e-0000-5000-8000-000000000001";
    let rig = with_libcuda(Rig::of(1, orin));
    assert_eq!(rig.launch("--check-cuda").report()["cuda_checked"], true);
}

#[test]
fn a_libcuda_beside_an_nvml_that_the_loader_does_not_find_is_named() {
    for folder in ["/usr/local/nvidia/lib64", "/usr/local/nvidia/lib"] {
        let rig = Rig::of(1, A6000).with("STANDIN_NO_NVML", "1");
        let libraries = format!("{0}/current/* {0}/cuda/libcuda.so.1", tools().display());
        rig.sh(&format!("install -D -t root{folder} {libraries}"))
            .ok();
        refused(&rig, "", "libcuda.so.1: cannot open").says(&format!(
            "is in {folder}, where the loader does not look: add that folder to LD_LIBRARY_PATH"
        ));
        let run = rig.launch(&format!("LD_LIBRARY_PATH=root{folder} --check-cuda"));
        assert_eq!(run.gets("0").report()["cuda_checked"], true);
    }
}

#[test]
fn each_error_comes_with_its_cure() {
    let cures = [
        (34, "stubs folder out of LD_LIBRARY_PATH"),
        (100, "may open /dev/nvidia*"),
        (101, "a card that failed to start can stop CUDA"),
        (802, "start nvidia-fabricmanager"),
        (803, "after a driver upgrade, reboot"),
        (804, "or upgrade the driver"),
        (999, "reload the nvidia_uvm module"),
        (12345, "whether any CUDA program runs here"),
    ];
    for (code, cure) in cures {
        let rig = with_libcuda(Rig::of(1, A6000)).driver(&format!("cuda_init={code}"));
        refused(&rig, "", &format!("cuInit gave CUDA error {code}")).says(cure);
    }
}

#[test]
fn fallback_does_not_hide_that_cuda_cannot_start() {
    let rig = with_libcuda(Rig::of(1, A6000)).driver("cuda_init=100");
    refused(&rig, "--fallback", "CUDA error 100");
}

#[test]
fn other_gpus_or_another_order_are_refused() {
    let cases = [
        (
            "cuda_mask=1",
            "-d 0",
            "1 GPU (1f1c0001), not the chosen 0f1c0000",
        ),
        (
            "cuda_ignores_mask=1",
            "-d 0",
            "2 GPUs (0f1c0000, 1f1c0001), not the chosen 0f1c0000",
        ),
        (
            "cuda_mask=0",
            "-d 0,1",
            "1 GPU (0f1c0000), not the chosen 0f1c0000, 1f1c0001",
        ),
        (
            "cuda_mask=0,1",
            "-d 1,0",
            "(0f1c0000, 1f1c0001), not the chosen 1f1c0001, 0f1c0000",
        ),
    ];
    for (setting, options, message) in cases {
        let rig = with_libcuda(Rig::of(2, A6000)).driver(setting);
        refused(&rig, options, message).says("--visible-as uuid");
    }
}

#[test]
fn a_library_that_is_missing_or_crashes_is_refused() {
    // Without the stand-in, a host with a real driver would find its own libcuda.
    let rig = Rig::of(1, A6000);
    if !rig.sh("/sbin/ldconfig -p").stdout.contains("libcuda.so.1") {
        refused(&rig, "", "libcuda.so.1: cannot open").says("install the driver's libcuda.so.1");
    }
    rig.write("broken/libcuda.so.1", "");
    rig.profile("broken", "[env]\nLD_LIBRARY_PATH = 'broken'");
    refused(&rig, "-p broken", "broken/libcuda.so.1").says("install the driver's libcuda.so.1");

    let rig = with_libcuda(Rig::of(1, A6000)).driver("cuda_init=crash");
    refused(&rig, "", "CUDA does not start").says("crashed with SIGSEGV");
}

#[test]
fn a_hang_ends_at_the_probe_timeout() {
    let rig = with_libcuda(Rig::of(1, A6000)).driver("cuda_init=hang");
    let started = Instant::now();
    refused(&rig, "--probe-timeout 2s", "CUDA does not start").says("did not answer within 2s");
    let waited = started.elapsed();
    assert!(
        waited >= Duration::from_secs(2) && waited < Duration::from_secs(20),
        "{waited:?}"
    );
}

#[test]
fn the_library_is_found_by_the_commands_path_and_not_by_gpuruns() {
    let broken_path = format!("{}/current:broken", tools().display());
    let rig = Rig::of(1, A6000).with("LD_LIBRARY_PATH", &broken_path);
    rig.write("broken/libcuda.so.1", "");
    let profile = |path: &str| format!("check_cuda = true\n[env]\nLD_LIBRARY_PATH = '{path}'");
    rig.profile("working", profile(&library_path()));
    rig.profile("broken", profile(&broken_path));
    refused(&rig, "", "broken/libcuda.so.1");
    assert_eq!(rig.launch("-p working").report()["cuda_checked"], true);
    refused(&with_libcuda(rig), "-p broken", "broken/libcuda.so.1");
}

#[test]
fn on_amd_and_in_a_simulation_it_warns_and_goes_on() {
    let rig = Rig::bare().amd(&[amd::mi210(0)]);
    let run = rig
        .launch("--check-cuda")
        .ok()
        .says("check_cuda did nothing: these are AMD GPUs");
    assert_eq!(run.report()["cuda_checked"], false);

    let rig = with_libcuda(Rig::of(1, A6000)).driver("cuda_init=999");
    rig.sh("gpurun list --json > saved.json").ok();
    let run = rig.launch("--check-cuda --simulate saved.json").ok();
    let run = run.says("check_cuda did nothing: the GPUs are simulated");
    assert_eq!(run.report()["cuda_checked"], false);
}

#[test]
fn the_command_cannot_tell() {
    let rig = with_libcuda(Rig::of(1, A6000));
    // All that the command finds, less what gpurun documents that it adds.
    let state_under = |state: &str, wrapper: &str| {
        rig.sh(&format!(
            "rm -f state; exec process {state} -- {wrapper} process show"
        ))
        .ok();
        let added = ["fd 100", "variable GPURUN_", "variable CUDA_"];
        let mut lines: Vec<String> = rig.read("state").lines().map(Into::into).collect();
        lines.retain(|line| !added.iter().any(|start| line.starts_with(start)));
        lines
    };
    let states = [
        "",
        "block=17",
        "ignore=17",
        "block=17 ignore=17",
        "pending=17",
        "ignore=13 block=15 pending=10",
        "close=0",
        "close=0 close=1 close=2",
        "keep=3 keep=9",
        "alarm umask",
        "env=Z=1 env=Z=2 env=NOEQUALS",
    ];
    for state in states {
        let expected = state_under(state, "env");
        assert!(expected.contains(&"same pid 1".into()));
        assert_eq!(
            state_under(state, "gpurun --check-cuda"),
            expected,
            "{state}"
        );
        assert_eq!(rig.last_report()["cuda_checked"], true, "{state}");
    }
}

//! What the command gets, with GPUs and without.

use serde_json::Value;

use crate::rig::*;

#[test]
fn max_memory_is_free_memory_less_headroom_by_the_commands_ordinals() {
    let rig = Rig::new(&cards![A6000, A6000, A6000 + "used=48000"]);
    let max_memory =
        |flags: &str, value| drop(rig.launch(flags).has("GPURUN_MAX_MEMORY", Some(value)));
    max_memory("-d 1,0", r#"{0: "44020MiB", 1: "47092MiB"}"#);
    max_memory(
        "-n 2 --headroom 1GiB --first-gpu-headroom 0",
        r#"{0: "48116MiB", 1: "48116MiB"}"#,
    );
    max_memory("-d 2,0 --allow-busy", r#"{0: "0MiB", 1: "47092MiB"}"#);
    max_memory("--memory 10GiB", r#"{0: "10240MiB"}"#);
}

#[test]
fn devices_cycle_over_the_gpus() {
    let rig = Rig::of(4, A6000);
    let run = rig
        .launch("-d 3,1")
        .has("GPURUN_DEVICES", Some("cuda:0,cuda:1"));
    run.has("GPURUN_DEVICE", Some("cuda"))
        .has("GPURUN_GPU_COUNT", Some("2"));
    rig.launch("-n 2 --workers 3")
        .has("GPURUN_DEVICES", Some("cuda:0,cuda:1,cuda:0"));
}

#[test]
fn inherited_values_are_replaced_or_unset() {
    let stale = "GPURUN_REPORT=stale GPURUN_RUN_ID=stale GPURUN_MAX_MEMORY=stale GPURUN_DEVICES=stale CUDA_DEVICE_ORDER=stale";
    Rig::of(1, A6000)
        .launch(&format!("{stale} --no-report"))
        .ok()
        .hides("stale")
        .has("GPURUN_REPORT", None);
    Rig::bare()
        .launch(&format!("{stale} --fallback"))
        .ok()
        .hides("stale")
        .has("GPURUN_MAX_MEMORY", None);
}

#[test]
fn fallback_runs_with_no_hardware_or_none_granted() {
    let cpus = vec!["cpu"; std::thread::available_parallelism().unwrap().get()].join(",");
    let no_gpu = [
        Rig::bare(),
        Rig::of(0, "").driver("init=9"),
        Rig::of(2, A6000).with("CUDA_VISIBLE_DEVICES", "-1"),
        Rig::of(2, A6000).with("SLURM_JOB_ID", "7"),
    ];
    for rig in no_gpu {
        let run = rig
            .launch("--fallback")
            .gets("")
            .says("falling back to cpu")
            .has("GPURUN_DEVICE", Some("cpu"));
        let report = run
            .has("GPURUN_GPU_COUNT", Some("0"))
            .has("GPURUN_DEVICES", Some(&cpus))
            .report();
        assert_eq!(report["physical_gpu_uuid"], Value::Null);
        rig.sh("gpurun verify gpurun-reports").ok();
        rig.sh("gpurun verify -p a6000 gpurun-reports")
            .exits(1)
            .prints("found none");
    }
}

#[test]
fn fallback_never_hides_busy_unsuitable_or_broken_gpus() {
    Rig::new(&cards![A6000 + "procs=11:1"])
        .launch("--fallback")
        .refuses(121, "in use by pid 11");
    Rig::new(&cards![A6000 + "nvmlDeviceGetHandleByIndex_v2=15"])
        .launch("--fallback")
        .refuses(122, "lost");
    Rig::of(1, A6000)
        .launch("--fallback -n 2")
        .refuses(122, "2 GPUs are needed");
    Rig::of(1, A6000)
        .driver("init=18")
        .launch("--fallback")
        .refuses(123, "version mismatch");
    Rig::of(8, A6000)
        .launch("SLURM_JOB_ID=7 SLURM_GPUS_ON_NODE=2 --fallback")
        .refuses(122, "no mask says which");
    Rig::of(0, "")
        .launch("SLURM_JOB_ID=7 CUDA_VISIBLE_DEVICES=0 --fallback")
        .refuses(122, "was granted GPUs, but none");
    let unloaded = Rig::of(1, A6000).driver("init=9");
    unloaded.plug_nvidia(0);
    unloaded
        .launch("--fallback")
        .refuses(123, "driver is not loaded");
    let rig = Rig::of(1, GTX1080);
    for (rule, reason) in [
        ("allowed_device_names = 'A100*'", "wanted A100*"),
        ("vendor = 'amd'", "not made by AMD"),
    ] {
        rig.profile("p", format!("fallback = true\n{rule}"));
        rig.launch("-p p").refuses(122, reason);
    }
}

#[test]
fn only_a_profile_can_combine_rules_with_fallback() {
    let rig = Rig::bare();
    rig.launch("-p a6000 --fallback")
        .refuses(125, "fallback = true in a profile");
    rig.profile("p", "fallback = true\nallowed_device_names = 'A100*'");
    rig.launch("-p p --fallback --workers 2")
        .has("GPURUN_DEVICES", Some("cpu,cpu"));
    rig.launch("-p p --fallback=false")
        .refuses(122, "this machine has no GPU");
}

#[test]
fn bind_cpus_narrows_the_inherited_set_or_warns() {
    let rig = Rig::of(1, A6000);
    let allowed = |flags: &str| {
        rig.sh(&format!(
            "gpurun {flags} -- sed -n 's/Cpus_allowed_list:.//p' /proc/self/status"
        ))
        .ok()
    };
    let inherited = allowed("").stdout;
    let last = inherited.trim().rsplit([',', '-']).next().unwrap();
    let local_cpus = format!("root/sys/bus/pci/devices/{}/local_cpulist", pci_address(0));
    assert_eq!(
        allowed("--bind-cpus")
            .says("CPUs nearest GPU 0 are unknown")
            .stdout,
        inherited
    );
    rig.write(&local_cpus, "8000-8001\n");
    assert_eq!(
        allowed("--bind-cpus").says("none of the CPUs").stdout,
        inherited
    );
    rig.write(&local_cpus, format!("{last},8000-8001\n"));
    assert_eq!(allowed("--bind-cpus").stdout.trim(), last);
    assert_eq!(rig.last_report()["bound_cpus"], last);
}

//! GPUs that are not ordinary cards: display adapters, unified memory, and those that cannot be probed.

use crate::rig::amd::{Node, mi210};
use crate::rig::*;

const DGX_DISPLAY: &str = "name=NVIDIA DGX Display;total=4096;cc=7.5";
const MEMINFO: &str = "MemTotal: 131072000 kB\nMemFree: 1024 kB\nMemAvailable: 102400000 kB\n";

fn radeon(card: usize, target: u32, gib: u64) -> Node {
    Node {
        target,
        gib,
        ..mi210(card)
    }
}

fn index(run: Run) -> serde_json::Value {
    run.ok().report()["physical_gpu_index"].take()
}

#[test]
fn a_display_adapter_does_not_stand_in_for_a_busy_gpu() {
    let rig = Rig::bare().amd(&[radeon(0, 100306, 30), radeon(1, 110000, 24)]);
    rig.write("root/proc/meminfo", MEMINFO);
    assert_eq!(index(rig.launch("-n all")), 1);
    let _holder = rig.hold("");
    rig.launch("")
        .refuses(121, "a display adapter, which is taken only when asked for");
    rig.profile("integrated", "architecture = 'gfx1036'");
    for picked_out in ["-d 0", "ROCR_VISIBLE_DEVICES=0", "-p integrated"] {
        assert_eq!(index(rig.launch(picked_out)), 0);
    }
}

#[test]
fn gfx1170_is_built_into_a_processor() {
    let rig = Rig::bare().amd(&[radeon(0, 110700, 30), radeon(1, 110000, 24)]);
    rig.write("root/proc/meminfo", MEMINFO);
    assert_eq!(index(rig.launch("")), 1);
    let report = rig.launch("-d 0").report();
    assert_eq!(report["gpus"][0]["architecture"], "gfx1170");
    assert_eq!(report["gpus"][0]["host_memory"]["total_mib"], 128_000);
}

#[test]
fn nor_for_a_broken_one() {
    let rig = Rig::new(&cards![DGX_DISPLAY, A100 + "field230=1"]);
    rig.launch("").refuses(123, "needs a reset");
    rig.launch("--model '*DGX Display'")
        .gets("0")
        .says("GPU 0 is a display adapter");
}

#[test]
fn alone_it_is_taken_unless_the_cpu_will_do() {
    let rig = Rig::of(1, DGX_DISPLAY);
    rig.launch("").gets("0").says("GPU 0 is a display adapter");
    rig.launch("--fallback")
        .has("GPURUN_DEVICE", Some("cpu"))
        .says("only a display adapter");
}

#[test]
fn unified_memory_is_booked_against_the_host() {
    let gb10 = Rig::of(
        1,
        "name=NVIDIA GB10;cc=12.1;nvmlDeviceGetMemoryInfo=3;nvmlDeviceGetMemoryInfo_v2=3",
    );
    let strix_halo = Rig::bare().amd(&[radeon(0, 110501, 120)]);
    for rig in [gb10, strix_halo] {
        rig.write("root/proc/meminfo", MEMINFO);
        rig.launch("--memory 1GiB").ok().says_only_the_launch_line();
        let _holder = rig.hold("--memory 60GiB");
        rig.launch("--memory 40GiB")
            .refuses(121, "100000 MiB free, of which 61440 MiB is claimed");
        rig.launch("--memory 200GiB").refuses(122, "ask for less");
    }
}

#[test]
fn a_gpu_that_cannot_be_probed_is_not_called_absent() {
    for (file, name) in [
        ("root/dev/dxg", "this is WSL"),
        ("root/etc/nv_tegra_release", "this is a Jetson"),
    ] {
        let rig = Rig::bare();
        rig.write(file, "");
        rig.launch("").refuses(122, &format!("gpurun: {name}"));
        rig.launch("--fallback")
            .has("GPURUN_DEVICE", Some("cpu"))
            .says(name);
        rig.sh("gpurun list").ok().prints(name);
    }
}

#[test]
fn a_jetsons_bare_uuid_does_not_stop_it_under_mps() {
    Rig::of(
        1,
        "name=Orin (nvgpu);cc=8.7;uuid=36baf986-26a8-5222-8d8b-9e6b8d1e0f3a",
    )
    .launch("CUDA_MPS_PIPE_DIRECTORY=/nowhere")
    .gets("0");
}

#[test]
fn one_name_with_twice_the_memory_is_another_model() {
    let [small, large] =
        [24564, 49140].map(|mib| format!("name=NVIDIA GeForce RTX 4090;cc=8.9;total={mib}"));
    let rig = Rig::new(&cards![large, small, small]);
    rig.launch("-n 2").gets("1,2");
    rig.launch("-n 3").ok().says("different models");
    rig.launch("-d 1 --report earlier.json").ok();
    let _holder = rig.hold("-d 1");
    rig.launch("--like earlier.json").gets("2");
}

#[test]
fn an_ignored_gpu_device_ordinal_is_a_warning() {
    let rig = Rig::mi210s(2);
    rig.launch("GPU_DEVICE_ORDINAL=1")
        .has("GPU_DEVICE_ORDINAL", None)
        .says("GPU_DEVICE_ORDINAL=1");
    for agreed in [
        "GPU_DEVICE_ORDINAL=0",
        "GPU_DEVICE_ORDINAL=1 ROCR_VISIBLE_DEVICES=0",
    ] {
        rig.launch(agreed).ok().says_only_the_launch_line();
    }
}

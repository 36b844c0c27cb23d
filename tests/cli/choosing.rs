//! Free or busy, and which of the free.

use crate::rig::*;

#[test]
fn the_idle_card_wins_and_a_busy_one_needs_allow_busy() {
    let rig = Rig::new(&cards![A6000 + "used=44000;procs=11:44000", A6000]);
    rig.launch("").gets("1");
    rig.set_cards(&cards![
        A6000 + "used=44000;procs=11:44000",
        A6000 + "used=10;procs=22:10"
    ]);
    rig.launch("").refuses(121, "fit beside pid 22");
    rig.launch("--allow-busy").gets("1");
}

#[test]
fn the_drivers_reservation_is_not_use() {
    let rig = Rig::new(&cards![A6000 + "reserved=600"]);
    assert_eq!(rig.launch("").report()["gpus"][0]["used_memory_mib"], 0);
    rig.launch(&format!("LD_LIBRARY_PATH={}/470", tools().display()))
        .gets("0");
    rig.launch("--memory 49000MiB --wait")
        .refuses(122, "48540 MiB when idle");
}

#[test]
fn use_that_a_container_cannot_explain_is_still_use() {
    Rig::new(&cards![GTX1080 + "used=2049"])
        .launch("")
        .refuses(121, "2049 of 8192 MiB in use");
    Rig::new(&cards![GTX1080 + "used=2048"])
        .launch("")
        .gets("0");
    Rig::new(&cards![GTX1080 + "used=5;procs=4194000:5"])
        .launch("")
        .refuses(121, "pid 4194000");
}

#[test]
fn graphics_clients_and_their_memory_do_not_count() {
    let rig = Rig::new(&cards![GTX1080 + "used=3000;graphics=11:2500"]);
    rig.launch("").gets("0");
    rig.set_cards(&cards![
        GTX1080 + "used=3000;graphics=11:2500;procs=11:2500"
    ]);
    rig.launch("").refuses(121, "pid 11");
    rig.script("gnome-shell", "#!/bin/sh\necho STARTED; read line\n");
    let desktop = rig.spawn("exec ./gnome-shell").started();
    rig.set_cards(&cards![
        GTX1080 + format!("used=3000;graphics={0}:2500;procs={0}:2500", desktop.pid())
    ]);
    rig.launch("").gets("0");
}

#[test]
fn an_ailing_card_ranks_last_and_a_failed_one_never_qualifies() {
    for (ailment, warning) in [
        ("ecc_errors=2", "2 uncorrected ECC errors"),
        ("remap_pending=1", "pending row remap"),
        ("throttle=0x40", "hardware throttling"),
    ] {
        let rig = Rig::new(&cards![A100 + ailment, A100 + "used=200;throttle=0x4"]);
        rig.launch("").gets("1").says_only_the_launch_line();
        rig.launch("-d 0").gets("0").says(warning);
    }
    Rig::new(&cards![A100 + "remap_failed=1"])
        .launch("--allow-busy")
        .refuses(122, "remapping has failed");
    Rig::new(&cards![A100 + "mode=2"])
        .launch("")
        .refuses(122, "prohibited");
    Rig::of(1, GTX1080)
        .launch("")
        .gets("0")
        .says_only_the_launch_line();
}

#[test]
fn most_free_memory_then_lowest_index() {
    let rig = Rig::new(&cards![A6000 + "used=9", A6000, A6000, A6000 + "used=5"]);
    rig.launch("CUDA_VISIBLE_DEVICES=3,2,1,0").gets("1");
    rig.launch("CUDA_VISIBLE_DEVICES=3,2,1,0 -n 3")
        .gets("3,2,1");
}

#[test]
fn counts_ranges_and_all() {
    let rig = Rig::new(&cards![A6000, A6000 + "procs=11:1", A6000, A6000, GTX1080]);
    rig.launch("-p a6000 -n 2-8").gets("0,2,3");
    rig.launch("-p a6000 -n 1-2").gets("0,2");
    rig.launch("-p a6000 -n 4").refuses(
        121,
        "4 GPUs that meet profile a6000 are needed, with 3 free",
    );
    rig.launch("-p a6000 -n 5-6").refuses(122, "only 4");
    rig.launch("-p a6000 -n all").refuses(122, "add --gpus 4");
    rig.launch("-n all").refuses(121, "pid 11");
}

#[test]
fn choosing_by_need() {
    let used = |gib: u32| format!("used={0};procs=11:{0}", gib * 1024);
    let rig = Rig::new(&cards![
        CARD48 + used(40),
        CARD48 + used(32),
        CARD48 + used(24)
    ]);
    rig.launch("--allow-busy").gets("2");
    rig.launch("--combined-memory 24GiB").gets("2");
    rig.launch("--combined-memory 30GiB").gets("1,2");
    rig.launch("--combined-memory 0").gets("0,1,2");
    rig.launch("--combined-memory 49GiB")
        .refuses(121, "49152 MiB free; 50176 MiB needed");
    rig.launch("--combined-memory 200GiB")
        .refuses(122, "147456 MiB when idle");
    rig.launch("--memory 16GiB -n 2").gets("1,2");
    rig.launch("--memory 25GiB")
        .refuses(121, "24576 MiB free; 25600 MiB needed");
    rig.launch("--memory 49GiB")
        .refuses(122, "--combined-memory");
    let _holder = rig.hold("--memory 1GiB");
    rig.launch("--combined-memory 24GiB").gets("0,1");
}

#[test]
fn several_gpus_are_one_model_if_possible() {
    let rig = Rig::new(&cards![A100, GTX1080, GTX1080]);
    rig.launch("-n 2").gets("1,2").says_only_the_launch_line();
    rig.launch("-n 3").gets("0,1,2").says("different models");
}

#[test]
fn several_gpus_are_linked_and_then_on_one_numa_node() {
    let pairs: Vec<String> = (0..8)
        .map(|slot| format!("{A6000};link={};used={slot}", slot / 2))
        .collect();
    let rig = Rig::new(&pairs);
    for slot in 0..8 {
        rig.write(
            &format!("root/sys/bus/pci/devices/{}/numa_node", pci_address(slot)),
            format!("{}\n", slot / 4),
        );
    }
    rig.launch("CUDA_VISIBLE_DEVICES=1,2,3,4 -n 2").gets("2,3");
    rig.launch("CUDA_VISIBLE_DEVICES=0,5,6 -n 2").gets("5,6");
    rig.launch("CUDA_VISIBLE_DEVICES=0,2,3,4,5,6,7 -n 4")
        .gets("4,5,6,7");
    rig.launch("CUDA_VISIBLE_DEVICES=0,3,4,5 --combined-memory 60GiB")
        .gets("4,5");
}

#[test]
fn exclusive_mode_is_filled_by_any_process_or_claim() {
    let rig = Rig::new(&cards![A6000 + "mode=3;procs=11:1"]);
    for flags in ["--memory 1G", "--allow-busy", "--combined-memory 1G"] {
        rig.launch(flags)
            .refuses(121, "in exclusive mode, and in use by pid 11");
    }
    rig.set_cards(&cards![A6000 + "mode=3"]);
    let _holder = rig.hold("--memory 1G");
    rig.launch("--memory 1G")
        .refuses(121, "in exclusive mode, and claimed by");
}

#[test]
fn like_needs_the_architecture_and_prefers_name_mask_uuid_and_index() {
    let a5000 = "name=NVIDIA RTX A5000;total=99999;cc=8.6;ecc=0";
    let rig = Rig::new(&cards![A100, a5000, A6000, A6000 + "used=5", A6000]);
    rig.launch("-d 3 --report old.json").ok();
    rig.launch("--like old.json")
        .gets("3")
        .says_only_the_launch_line();
    rig.launch("CUDA_VISIBLE_DEVICES=4,3 --like old.json")
        .gets("4")
        .says("uuid was GPU-3f1c");
    rig.launch("CUDA_VISIBLE_DEVICES=1,2,3 --like old.json")
        .gets("3");
    rig.launch("CUDA_VISIBLE_DEVICES=0,1 --like old.json")
        .gets("1")
        .says("name was NVIDIA RTX A6000, now NVIDIA RTX A5000");
    rig.launch("CUDA_VISIBLE_DEVICES=0 --like old.json")
        .refuses(122, "architecture is 8.0; the earlier run had 8.6");
    rig.launch("--like old.json -n 2")
        .has("GPURUN_GPU_COUNT", Some("2"));

    let elsewhere = Rig::new(
        &(8..13)
            .map(|slot| format!("{A6000};uuid={}", uuid(slot)))
            .collect::<Vec<_>>(),
    )
    .driver("version=570.1");
    elsewhere
        .launch(&format!("--like {}", rig.path("old.json").display()))
        .gets("3")
        .says("driver_version was 550.54.15, now 570.1");
    rig.launch("-p h100 --report refused.json")
        .exits(122)
        .says("no GPU here meets profile h100");
    rig.launch("--like refused.json")
        .refuses(125, "names no GPU");
    rig.launch("--like missing.json")
        .refuses(125, "missing.json");
}

#[test]
fn verbose_gives_the_reasoning_and_quiet_only_warnings() {
    let rig = Rig::new(&cards![GTX1080, A6000]);
    rig.launch("-v -p a6000")
        .says("passed over GPU 0: NVIDIA GeForce GTX 1080")
        .says("CUDA_VISIBLE_DEVICES=1");
    rig.launch("GPURUN_LOG=gpurun::select=info -p a6000")
        .says("passed over GPU 0")
        .says_lines(2);
    assert_eq!(rig.launch("-q").ok().stderr, "");
    rig.launch("-q -n 2").says("warning");
}

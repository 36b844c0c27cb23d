//! The KFD probe, against generated sysfs trees.

use serde_json::{Value, json};

use crate::rig::amd::*;
use crate::rig::*;

const ROCR: &str = "ROCR_VISIBLE_DEVICES";

fn column(rig: &Rig, field: &str) -> Value {
    rig.sh("gpurun list --json").json()["gpus"]
        .as_array()
        .unwrap()
        .iter()
        .map(|gpu| gpu[field].clone())
        .collect()
}

#[test]
fn a_launch_on_amd_is_verified_and_reported() {
    let rig = Rig::mi210s(2);
    rig.write("root/opt/rocm/.info/version", "6.2.0-66\n");
    let run = rig
        .launch("HSA_OVERRIDE_GFX_VERSION=9.0.10 -p mi210 -d 1")
        .has(ROCR, Some(&amd_uuid(1)));
    let report = run.has("GPURUN_DEVICE", Some("cuda")).report();
    let expected = json!({
        "vendor": "amd", "uuid": "GPU-e84cafeae17e7696", "name": "AMD Instinct MI210", "physical_index": 1, "minor": 129,
        "pci_address": "0000:d3:00.0", "architecture": "gfx90a", "total_memory_mib": 65536, "free_memory_mib": 65536,
        "pci_device_id": "740f", "pci_revision": "02", "name_source": "built-in", "vbios_version": "113-D67301-063",
        "uncorrected_ecc_errors": 0, "numa_node": null, "processes": [], "unreadable": [],
    });
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(&report["gpus"][0][field], value, "{field}");
    }
    assert_eq!(
        [
            &report["driver_version"],
            &report["rocm_version"],
            &report["cuda_visible_devices"]
        ],
        [&json!("6.8.5"), &json!("6.2.0-66"), &Value::Null]
    );
    assert_eq!(
        report["variables"],
        json!({"HSA_OVERRIDE_GFX_VERSION": "9.0.10"})
    );
    rig.profile("p", "architecture = ['gfx942']");
    rig.sh("gpurun verify -p p gpurun-reports")
        .exits(1)
        .prints("wanted gfx942, found gfx90a");
}

#[test]
fn nodes_are_taken_in_numeric_order() {
    assert_eq!(
        column(&Rig::mi210s(12), "uuid"),
        (0..12).map(amd_uuid).collect::<Value>()
    );
}

#[test]
fn hidden_nodes_are_skipped_and_the_rest_renumbered() {
    let rig = Rig::mi210s(5).with("STANDIN_FAIL", "read:nodes/2/:1 open:renderD130:1");
    rig.sh("rm root/dev/dri/renderD129").ok();
    assert_eq!(
        [column(&rig, "driver_index"), column(&rig, "physical_index")],
        [json!([0, 1]), json!([3, 4])]
    );
    rig.launch("ROCR_VISIBLE_DEVICES=1")
        .has(ROCR, Some(&amd_uuid(4)));
    rig.launch("ROCR_VISIBLE_DEVICES=4")
        .refuses(125, "renumbers");
}

#[test]
fn a_device_that_the_user_may_not_open_is_123_with_the_group_to_join() {
    let rig = Rig::mi210s(2);
    rig.launch("STANDIN_FAIL=open:renderD129:13 ROCR_VISIBLE_DEVICES=0")
        .refuses(123, "renderD129")
        .says("join the group");
    rig.launch("STANDIN_FAIL=open:/dev/kfd:13 --fallback")
        .refuses(123, "join the group");
    rig.sh("rm root/dev/kfd; gpurun env")
        .refuses(123, "--device /dev/kfd");
    rig.sh("rm -r root/sys/class; gpurun env")
        .refuses(123, "amdgpu driver must be loaded");
}

#[test]
fn partitions_that_share_a_uuid_go_by_index_and_are_claimed_apart() {
    let rig = Rig::bare().amd(&partitions(16));
    let gpu = rig.launch("-p mi300x -d 11").has(ROCR, Some("11")).report()["gpus"][0].take();
    assert_eq!(
        json!([
            gpu["pci_address"],
            gpu["partition"],
            gpu["total_memory_mib"],
            gpu["free_memory_mib"]
        ]),
        json!(["0000:d3:00.0", 3, 24576, null])
    );
    rig.launch("--visible-as uuid")
        .refuses(122, "no UUID of its own");
    rig.launch(&format!("ROCR_VISIBLE_DEVICES={}", amd_uuid(0)))
        .refuses(125, "ambiguous");
    let _holder = rig.hold("");
    rig.launch("").has(ROCR, Some("1"));
    // In a container that has partition 0 alone, its UUID looks unique, and it is still the claimed one.
    rig.sh("cd root/dev/dri; mv renderD128 ..; rm *; mv ../renderD128 .")
        .ok();
    rig.launch("").refuses(121, "claimed by");
    rig.launch("--allow-busy").has(ROCR, Some(&amd_uuid(0)));
}

#[test]
fn a_card_with_no_uuid_goes_by_index() {
    let rig = Rig::bare().amd(&[
        mi210(0),
        Node {
            unique_id: 0,
            ..mi210(1)
        },
    ]);
    let report = rig
        .launch("-d 1,0")
        .has(ROCR, Some(&format!("1,{}", amd_uuid(0))))
        .report();
    assert_eq!(report["physical_gpu_uuid"], Value::Null);
}

#[test]
fn each_card_is_named_for_itself() {
    let card = |at, device_id, revision| Node {
        device_id,
        revision,
        ..mi210(at)
    };
    let rig = Rig::bare().amd(&[
        card(0, 0x744c, 0xc8),
        card(1, 0x744c, 0xcc),
        card(2, 0x740c, 1),
        card(3, 0x7408, 0),
        card(4, 0xabcd, 0xc1),
    ]);
    let built_in = [
        "AMD Radeon RX 7900 XTX",
        "AMD Radeon RX 7900 XT",
        "AMD Instinct MI250X / MI250",
        "AMD Instinct MI250X",
        "AMD 1002:abcd rev c1",
    ];
    assert_eq!(column(&rig, "name"), json!(built_in));
    rig.launch("-p mi250x -n 2")
        .has(ROCR, Some(&format!("{},{}", amd_uuid(2), amd_uuid(3))));
    rig.write(
        "root/usr/share/libdrm/amdgpu.ids",
        "# list\n\n1.0.0\nABCD,\tC0,\tAMD Other\nAbCd,\tc1,\tAMD Future, Pro\n",
    );
    assert_eq!(column(&rig, "name")[4], "AMD Future, Pro");
    assert_eq!(
        column(&rig, "name_source"),
        json!([
            "built-in",
            "built-in",
            "built-in",
            "built-in",
            "/usr/share/libdrm/amdgpu.ids"
        ])
    );
    Rig::bare()
        .amd(&[card(0, 0x74a0, 0), card(1, 0x74a2, 0)])
        .launch("-p mi300x")
        .refuses(122, "MI300A")
        .says("MI308X");
}

#[test]
fn an_apus_free_memory_is_unknown_never_zero() {
    let apu = Node {
        device_id: 0x15bf,
        target: 110003,
        ..mi210(0)
    };
    let rig = Rig::bare().amd(&[
        apu.clone(),
        Node {
            device_id: 0x74a0,
            target: 90402,
            ..mi210(1)
        },
    ]);
    rig.write(
        &format!("{}/mem_info_vram_total", apu.pci_folder()),
        "536870912\n",
    );
    assert_eq!(
        [
            column(&rig, "total_memory_mib"),
            column(&rig, "free_memory_mib")
        ],
        [json!([65536, 65536]), json!([null, null])]
    );
    rig.launch("").has("GPURUN_MAX_MEMORY", None);
}

#[test]
fn processes_memory_errors_and_hives_bear_on_the_choice() {
    let nodes: Vec<Node> = (0..6)
        .map(|at| Node {
            hive: [0, 0, 7, 8, 0, 8][at],
            ..mi210(at)
        })
        .collect();
    let rig = Rig::bare().amd(&nodes);
    rig.write("root/sys/class/kfd/kfd/proc/977/vram_1000", "2097152\n");
    rig.write("root/sys/class/kfd/kfd/proc/977/vram_1003", "0\n");
    rig.write(
        &format!("{}/mem_info_vram_used", nodes[1].pci_folder()),
        (32u64 << 30).to_string(),
    );
    rig.write(
        &format!("{}/ras/umc_err_count", nodes[2].pci_folder()),
        "ue: 4\nce: 0\n",
    );
    rig.launch("-n all")
        .refuses(121, "in use by pid 977 (2 MiB)")
        .says("32768 of 65536 MiB in use");
    rig.launch("").has(ROCR, Some(&amd_uuid(3)));
    rig.launch("-n 2")
        .has(ROCR, Some(&format!("{},{}", amd_uuid(3), amd_uuid(5))));
}

#[test]
fn like_understands_targets() {
    let rig = Rig::bare().amd(&[
        Node {
            device_id: 0x74a1,
            target: 90402,
            ..mi210(0)
        },
        mi210(1),
    ]);
    rig.launch("-d 1 --report old.json").ok();
    rig.launch("--like old.json").has(ROCR, Some(&amd_uuid(1)));
    rig.launch("ROCR_VISIBLE_DEVICES=0 --like old.json")
        .refuses(122, "architecture is gfx942; the earlier run had gfx90a");
}

#[test]
fn any_bad_file_costs_one_value_or_one_card_and_gives_the_reason() {
    let rig = Rig::mi210s(2);
    let files = rig
        .sh(&format!(
            "find {NODES}/2 {} -type f ! -name vendor ! -name class",
            mi210(0).pci_folder()
        ))
        .stdout;
    for file in files.lines() {
        let original = rig.read(file);
        for damage in [
            "rm $f",
            "printf '\\377 x\\n-1' > $f",
            ": > $f",
            "rm $f; mkdir $f",
        ] {
            rig.sh(&format!("f={file}; {damage}")).ok();
            assert_eq!(column(&rig, "uuid")[1], amd_uuid(1), "{file}: {damage}");
            rig.launch("-p mi210 -d 1 --no-report")
                .has(ROCR, Some(&amd_uuid(1)));
            rig.sh(&format!("rm -rf {file}")).ok();
            rig.write(file, &original);
        }
    }
    rig.write(
        &format!("{}/mem_info_vram_used", mi210(0).pci_folder()),
        "lots",
    );
    assert_eq!(
        column(&rig, "unreadable")[0],
        json!(["mem_info_vram_used: garbled"])
    );
    rig.sh(&format!(
        "echo junk | tee {NODES}/[23]/properties; gpurun --fallback env >&2"
    ))
    .exits(122)
    .says("nodes/2/properties: simd_count");
}

#[test]
fn integers_are_not_trusted_past_a_node_that_may_not_be_a_gpu() {
    let rig = Rig::mi210s(2);
    rig.sh(&format!("rm {NODES}/1/*")).ok();
    rig.launch("ROCR_VISIBLE_DEVICES=1")
        .refuses(125, "use a UUID");
    rig.launch("--visible-as index")
        .refuses(122, "cannot be read");
    assert_eq!(
        rig.launch("").has(ROCR, Some(&amd_uuid(0))).report()["physical_gpu_index"],
        Value::Null
    );
}

#[test]
fn an_amd_host_can_be_simulated() {
    let rig = Rig::mi210s(2);
    assert_eq!(
        rig.launch("--simulate amd -p mi210 -n 3")
            .has("HIP_VISIBLE_DEVICES", Some("0,1,2"))
            .report()["physical_gpu_index"],
        5
    );
    rig.sh("gpurun list --json > host.json").ok();
    rig.launch("--simulate host.json")
        .has(ROCR, Some(&amd_uuid(0)));
}

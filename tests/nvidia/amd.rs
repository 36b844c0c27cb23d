//! Masks, with AMD's own ROCr as the judge. The script `amd-host` beside this file sets up the host.

use std::fs;
use std::sync::OnceLock;

use proptest::prelude::*;
use serde_json::Value;

use crate::differential::*;
use crate::host::{HERE, add_forbid, compile};
use crate::rig::amd::{NODES, Node, amd_uuid, mi210};
use crate::rig::*;
use crate::witnesses::copy_hardware_check;

const MACHINES: u64 = 10;
const CASES_ON_EACH: usize = 12;

/// Prints the PCI bus of each GPU that rocminfo lists, since a card may have no UUID. rocminfo is below HIP, so the
/// script applies HIP's mask itself: that part follows HIP's recorded answers, and is not HIP.
const ROCR_CARDS: &str = r#"#!/bin/sh
rocminfo | awk '
    /^ *Device Type:/ { is_gpu = $3 == "GPU" }
    /^ *BDFID:/ && is_gpu { buses[count++] = sprintf("%02x", $2 / 256) }
    END {
        if (!("HIP_VISIBLE_DEVICES" in ENVIRON)) for (i = 0; i < count; i++) printf "%s ", buses[i]
        listed = split(ENVIRON["HIP_VISIBLE_DEVICES"], entries, ",")
        for (i = 1; i <= listed && entries[i] in buses; i++) printf "%s ", buses[entries[i]]
        print ""
    }'
"#;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Card {
    Plain,
    /// It can be named only by its index.
    WithoutUuid,
    /// A container was not given its render node.
    Denied,
}

struct AmdHost(Rig);

impl AmdHost {
    fn new(cards: &[Card]) -> Self {
        let node = |(slot, card): (usize, &Card)| match card {
            Card::WithoutUuid => Node {
                unique_id: 0,
                ..mi210(slot)
            },
            _ => mi210(slot),
        };
        let nodes: Vec<Node> = cards.iter().enumerate().map(node).collect();
        let rig = Rig::bare().amd(&nodes);
        add_what_rocr_reads(&rig);
        for slot in (0..cards.len()).filter(|&slot| cards[slot] == Card::Denied) {
            fs::remove_file(rig.path(&format!("root/dev/dri/renderD{}", 128 + slot))).unwrap();
        }
        static KERNEL: OnceLock<Vec<u8>> = OnceLock::new();
        rig.write("kernel.so", KERNEL.get_or_init(|| compile("-shared kfd.c")));
        rig.script("bin/rocr-cards", ROCR_CARDS);
        Self(rig.with("KERNEL_CARDS", &cards.len().to_string()))
    }
}

/// The parts of a topology that gpurun does without, and so the rig leaves out.
fn add_what_rocr_reads(rig: &Rig) {
    rig.write(&format!("{NODES}/../generation_id"), "1\n");
    rig.write(&format!("{NODES}/../system_properties"), "platform_id 0\n");
    for node in rig.files(NODES) {
        let file = |name: &str| format!("{NODES}/{node}/{name}");
        let is_cpu = rig.read(&file("gpu_id")).trim() == "0";
        let more = if is_cpu {
            let memory = "heap_type 0\nsize_in_bytes 17179869184\n";
            rig.write(&file("mem_banks/0/properties"), memory);
            "mem_banks_count 1\ncpu_cores_count 1\n"
        } else {
            let cache = "level 1\nsize 16\ncache_line_size 64\ntype 9\nsibling_map 1\n";
            rig.write(&file("caches/0/properties"), cache);
            "caches_count 1\nsimd_per_cu 4\narray_count 8\nsimd_arrays_per_engine 1\ncu_per_simd_array 13\n\
             wave_front_size 64\nmax_waves_per_simd 8\nlds_size_in_kb 64\nmax_slots_scratch_cu 32\n"
        };
        rig.write(&file("properties"), rig.read(&file("properties")) + more);
        rig.write(&file("name"), "\n");
    }
}

impl Machine for AmdHost {
    const WITNESS: &str = "rocr-cards";

    fn name_of(gpu: &Value) -> String {
        let address = gpu["pci_address"].as_str().unwrap();
        address.split(':').nth(1).unwrap().into()
    }

    fn rig(&self) -> &Rig {
        &self.0
    }

    fn run(&self, script: &str) -> Run {
        let mut command = self.0.command(format!("{HERE}/amd-host"));
        command.env_remove("LD_PRELOAD");
        command.args([BINARY, "sh", "-c", script]);
        Run::new(script, command.output().unwrap())
    }
}

fn machines() -> impl Strategy<Value = Vec<Card>> {
    let card = prop_oneof![
        3 => Just(Card::Plain),
        1 => Just(Card::WithoutUuid),
        1 => Just(Card::Denied),
    ];
    prop::collection::vec(card, 2..=6)
        .prop_filter("no card has a UUID", |cards| cards.contains(&Card::Plain))
}

fn cases(cards: &[Card]) -> impl Strategy<Value = Vec<Case>> + use<> {
    let shown = cards.iter().filter(|&&card| card != Card::Denied).count();
    let with_uuid = (0..cards.len()).filter(|&slot| cards[slot] == Card::Plain);
    let uuids: Vec<String> = with_uuid.map(amd_uuid).collect();
    let starts = uuids.iter().map(|uuid| uuid[..7].to_uppercase()).collect();
    let rocr = || prop_oneof![list_of(indices(shown)), list_of(uuids.clone())];
    let variables = prop_oneof![
        Just(String::new()),
        rocr().prop_map(|list| format!("ROCR_VISIBLE_DEVICES={list}")),
        list_of(starts).prop_map(|list| format!("ROCR_VISIBLE_DEVICES={list}")),
        list_of(indices(shown)).prop_map(|list| format!("HIP_VISIBLE_DEVICES={list}")),
        rocr().prop_map(|list| {
            let last = list.matches(',').count();
            format!("ROCR_VISIBLE_DEVICES={list} HIP_VISIBLE_DEVICES={last}")
        }),
    ];
    let all_have_uuids = !cards.contains(&Card::WithoutUuid);
    let case = (requests(shown), variables).prop_map(move |(request, variables)| Case {
        variables,
        enough: (request.enough).filter(|_| all_have_uuids || request.options.ends_with("auto")),
        ..request
    });
    prop::collection::vec(case, CASES_ON_EACH)
}

#[test]
#[ignore = "needs root and rocminfo"]
fn a_confined_script_that_sets_its_own_masks_sees_only_what_was_granted() {
    let host = AmdHost::new(&[Card::Plain, Card::WithoutUuid, Card::Plain]);
    add_forbid(&host.0);
    let job = "rocr-cards; unset HIP_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES; rocr-cards; ROCR_VISIBLE_DEVICES=0 rocr-cards";
    for (options, buses) in [
        ("-d 2,1", "c3 d3 \ne3 d3 c3 \ne3 \n"),
        ("-d 2,1 --confine", "c3 d3 \nd3 c3 \nd3 \n"),
        ("-d 2 --confine --visible-as index", "c3 \nc3 \nc3 \n"),
    ] {
        let run = host.run(&format!("gpurun {options} sh -c '{job}'"));
        assert_eq!(run.ok().stdout, buses, "{options}");
    }
    host.run("forbid unshare gpurun --confine true")
        .refuses(122, "Landlock: its EACCES would stop ROCm");
}

#[test]
#[ignore = "needs root and rocminfo"]
fn rocr_shows_the_reports_gpus_and_only_cards_that_it_showed_without_gpurun() {
    let met = check_seeds(MACHINES, machines(), cases, |cards| [AmdHost::new(cards)]);
    assert!(met.contains(&Card::Denied) && met.contains(&Card::WithoutUuid));
}

#[test]
#[ignore = "needs root and rocminfo"]
fn the_differential_test_fails_when_the_mask_is_wrong() {
    let host = AmdHost::new(&[Card::Plain; 3]);
    let case = Case {
        variables: "ROCR_VISIBLE_DEVICES=2,1".into(),
        options: "-p mi210 -n 2".into(),
        enough: Some(2),
    };
    let faults = [
        ("", "", Verdict::Launched),
        (
            "",
            "unset ROCR_VISIBLE_DEVICES",
            Verdict::OtherGpusThanReported,
        ),
        (
            "",
            "ROCR_VISIBLE_DEVICES=1,2",
            Verdict::OtherGpusThanReported,
        ),
        (
            "ROCR_VISIBLE_DEVICES=0,1",
            "",
            Verdict::OutsideInheritedMask,
        ),
        ("ROCR_VISIBLE_DEVICES=1", "", Verdict::RefusedIdleGpus),
    ];
    for (before, after, verdict) in faults {
        let found = sabotaged(&host, &case, Sabotage { before, after });
        assert_eq!(found, verdict, "{before}{after}");
    }
}

/// So that the hardware check's parsing meets the real program.
#[test]
#[ignore = "needs root and rocminfo"]
fn the_hardware_check_reads_the_real_rocminfo() {
    let host = AmdHost::new(&[Card::Plain, Card::Denied, Card::WithoutUuid]);
    copy_hardware_check(&host.0);
    host.run("./hardware.sh gpurun")
        .ok()
        .prints("ok    amd 1,0 as auto: rocminfo shows the report's GPUs");
}

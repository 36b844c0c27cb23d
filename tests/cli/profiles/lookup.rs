//! Finding a profile by name or path, and the built-in ones.

use std::collections::BTreeSet;

use crate::rig::amd::{Node, mi210};
use crate::rig::*;

/// Names as NVML gives them, each with the one built-in profile that takes it, if any does.
const NVIDIA_NAMES: &[(&str, &str)] = &[
    ("a6000", "NVIDIA RTX A6000"),
    ("a6000", "RTX A6000"),
    ("rtx6000-ada", "NVIDIA RTX 6000 Ada Generation"),
    ("", "NVIDIA RTX 5880 Ada Generation"),
    ("", "Quadro RTX 6000"),
    // That profile allows only the indices 5 and 7.
    ("timan107_gtx1080", "NVIDIA GeForce GTX 1080"),
    ("", "NVIDIA GeForce GTX 1080 Ti"),
    ("timan107_gtx1080", "GeForce GTX 1080"),
    (
        "rtx-pro-6000",
        "NVIDIA RTX PRO 6000 Blackwell Server Edition",
    ),
    (
        "rtx-pro-6000",
        "NVIDIA RTX PRO 6000 Blackwell Workstation Edition",
    ),
    (
        "rtx-pro-6000",
        "NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition",
    ),
    ("", "NVIDIA RTX PRO 5000 Blackwell"),
    ("v100", "Tesla V100-SXM2-16GB"),
    ("v100", "NVIDIA Tesla V100-SXM2-32GB"),
    ("v100", "Tesla V100-PCIE-32GB"),
    ("v100s", "Tesla V100S-PCIE-32GB"),
    ("", "GRID V100DX-16Q"),
    ("t4", "Tesla T4"),
    ("t4", "NVIDIA Tesla T4"),
    ("", "NVIDIA T400"),
    ("a100", "NVIDIA A100-SXM4-40GB"),
    ("a100", "A100-SXM4-40GB"),
    ("a100", "NVIDIA A100-PCIE-40GB"),
    ("a100", "NVIDIA A100-SXM4-80GB"),
    ("a100", "NVIDIA A100 80GB PCIe"),
    ("a100", "NVIDIA PG509-210"),
    ("", "NVIDIA RTX A1000"),
    ("a10", "NVIDIA A10"),
    ("a10g", "NVIDIA A10G"),
    ("", "NVIDIA A10M"),
    ("a40", "NVIDIA A40"),
    ("", "NVIDIA RTX A4000"),
    ("a800", "NVIDIA A800-SXM4-80GB"),
    ("a800", "NVIDIA A800 80GB PCIe"),
    ("a800", "NVIDIA A800 40GB Active"),
    ("", "NVIDIA AX800"),
    ("l4", "NVIDIA L4"),
    ("l40", "NVIDIA L40"),
    ("l40s", "NVIDIA L40S"),
    ("rtx3090", "GeForce RTX 3090"),
    ("", "NVIDIA GeForce RTX 3090 Ti"),
    ("rtx4090", "NVIDIA GeForce RTX 4090"),
    ("", "NVIDIA GeForce RTX 4090 D"),
    ("", "NVIDIA GeForce RTX 4090 Laptop GPU"),
    ("rtx5090", "NVIDIA GeForce RTX 5090"),
    ("", "NVIDIA GeForce RTX 5090 D v2"),
    ("", "NVIDIA GeForce RTX 5090 Laptop GPU"),
    ("h20", "NVIDIA H20"),
    ("h20", "NVIDIA H20-3e"),
    ("h100", "NVIDIA H100 80GB HBM3"),
    ("h100", "NVIDIA H100 PCIe"),
    ("h100", "NVIDIA H100 NVL"),
    ("h100", "NVIDIA H100"),
    ("h200", "NVIDIA H200"),
    ("h200-nvl", "NVIDIA H200 NVL"),
    ("h800", "NVIDIA H800"),
    ("h800", "NVIDIA H800 PCIe"),
    ("h800", "NVIDIA H800 NVL"),
    ("gh200", "NVIDIA GH200 120GB"),
    ("gh200", "NVIDIA GH200 480GB"),
    ("gh200", "NVIDIA GH200 144G HBM3e"),
    ("b200", "NVIDIA B200"),
    ("b300", "NVIDIA B300 SXM6 AC"),
    ("b300", "NVIDIA B300 SXM6 PC"),
    ("gb10", "NVIDIA GB10"),
    ("gb200", "NVIDIA GB200"),
    ("gb300", "NVIDIA GB300"),
];

/// The same for AMD, whose names come from PCI device ids.
const AMD_DEVICES: &[(&str, u32)] = &[
    ("", 0x738c), // MI100
    ("mi210", 0x740f),
    ("mi250x", 0x7408),
    ("mi250x", 0x740c),
    ("mi300a", 0x74a0),
    ("mi300x", 0x74a1),
    ("mi300x", 0x74b5), // A virtual function, as clouds rent them out.
    ("", 0x74a2),       // MI308X
    ("mi325x", 0x74a5),
    ("mi325x", 0x74b9),
    ("", 0x75a0), // MI350X
    ("mi355x", 0x75a3),
    ("mi355x", 0x75b3),
];

/// On a host with one card of each kind, each profile takes its own cards and no others.
fn each_profile_takes_its_own<T>(rig: &Rig, cards: &[(&str, T)]) {
    let profiles: BTreeSet<&str> = cards.iter().map(|(profile, _)| *profile).collect();
    for profile in profiles.into_iter().filter(|name| !name.is_empty()) {
        let listing = rig.sh(&format!("gpurun list --json -p {profile}")).json();
        let gpus = listing["gpus"].as_array().unwrap();
        assert_eq!(gpus.len(), cards.len());
        for (gpu, (owner, _)) in gpus.iter().zip(cards) {
            let status = if *owner == profile {
                "free"
            } else {
                "excluded"
            };
            assert_eq!(gpu["status"], status, "{} under {profile}", gpu["name"]);
        }
        rig.launch(&format!("-p {profile}"))
            .has("GPURUN_GPU_COUNT", Some("1"));
    }
}

#[test]
fn built_in_profiles_take_real_spellings_and_no_near_namesake() {
    let cards: Vec<String> = (NVIDIA_NAMES.iter())
        .map(|(_, name)| format!("name={name};total=8192"))
        .collect();
    each_profile_takes_its_own(&Rig::new(&cards), NVIDIA_NAMES);

    let nodes: Vec<Node> = (AMD_DEVICES.iter().enumerate())
        .map(|(card, &(_, device_id))| Node {
            device_id,
            ..mi210(card)
        })
        .collect();
    each_profile_takes_its_own(&Rig::bare().amd(&nodes), AMD_DEVICES);
}

#[test]
fn a_model_that_is_a_profiles_name_suggests_that_profile() {
    Rig::of(1, "name=NVIDIA RTX 6000 Ada Generation;total=49140")
        .launch("--model '6000 Ada'")
        .refuses(122, "rtx6000-ada");
}

#[test]
fn every_file_in_profiles_is_built_in_and_in_the_manual() {
    let manual = document("docs/profiles.md");
    let rig = Rig::bare();
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/profiles")).unwrap() {
        let path = file.unwrap().path();
        let name = path.file_stem().unwrap().display();
        assert!(manual.contains(&format!("`{name}`")), "{name}");
        rig.sh(&format!("gpurun profile show {name}"))
            .ok()
            .prints("built-in")
            .prints(&std::fs::read_to_string(&path).unwrap());
    }
}

/// Where the profile of a launch came from.
fn source_of(rig: &Rig, line: &str) -> String {
    let report = rig.launch(line).report();
    report["policy"]["source"].as_str().unwrap().into()
}

#[test]
fn names_are_looked_up_in_order() {
    let rig = Rig::of(1, A6000)
        .with("GPURUN_PROFILE_PATH", "missing::first")
        .with("XDG_CONFIG_HOME", "");
    assert_eq!(source_of(&rig, "-p a6000"), "built-in");
    for folder in [
        "root/etc/gpurun/profiles",
        "home/.config/gpurun/profiles",
        "first",
    ] {
        rig.write(&format!("{folder}/a6000.toml"), "");
        assert!(
            source_of(&rig, "-p a6000")
                .ends_with(&format!("{}/a6000.toml", folder.trim_start_matches("root")))
        );
    }
    rig.write("xdg/gpurun/profiles/mine.toml", "");
    assert!(
        source_of(&rig, "XDG_CONFIG_HOME=$PWD/xdg GPURUN_PROFILE=mine")
            .ends_with("xdg/gpurun/profiles/mine.toml")
    );
    assert_eq!(
        source_of(&rig, "GPURUN_PROFILE=mine -p default"),
        "built-in"
    );
    assert!(source_of(&rig, "-p A6000").ends_with("first/a6000.toml"));
    rig.sh("gpurun profile list")
        .ok()
        .prints("first/a6000.toml")
        .prints("hidden by the one above");
    rig.launch("-p a600")
        .refuses(125, "no profile is named 'a600'; did you mean a6000?");
}

#[test]
fn a_path_is_a_profile_named_by_its_file() {
    let rig = Rig::of(1, A6000);
    rig.write("lab.toml", "ecc = false\n");
    let report = rig.launch("-p lab.toml").report();
    assert_eq!(report["hardware_profile"], "lab");
    rig.sh("sha256sum lab.toml").prints(
        report["policy"]["sha256"]
            .as_str()
            .filter(|hash| hash.len() == 64)
            .unwrap(),
    );
    rig.launch("-p ./missing")
        .refuses(125, "cannot read profile ./missing: No such file");
}

#[test]
fn a_broken_profile_never_gives_way_to_a_built_in_one() {
    let rig = Rig::of(1, A6000);
    rig.profile("a6000", "ecc = maybe");
    rig.launch("-p a6000").refuses(125, "a6000.toml:1");
    rig.sh("gpurun profile list").ok().prints("unusable");
    rig.sh("cd home/.config/gpurun/profiles; ln -sf gone a6000.toml")
        .ok();
    rig.launch("-p a6000").refuses(125, "No such file");
}

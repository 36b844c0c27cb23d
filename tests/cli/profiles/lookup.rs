//! Finding a profile by name or path, and the built-in ones.

use crate::rig::*;

#[test]
fn built_in_profiles_take_real_spellings_and_no_near_namesake() {
    let names = [
        ("a6000", "NVIDIA RTX A6000"),
        ("a6000", "RTX A6000"),
        ("", "NVIDIA RTX 6000 Ada Generation"),
        ("", "Quadro RTX 6000"),
        ("timan107_gtx1080", "NVIDIA GeForce GTX 1080"),
        ("timan107_gtx1080", "GeForce GTX 1080"),
        ("", "NVIDIA GeForce GTX 1080 Ti"),
        ("v100", "Tesla V100-SXM2-16GB"),
        ("v100", "NVIDIA Tesla V100-SXM2-32GB"),
        ("v100", "Tesla V100-PCIE-32GB"),
        ("", "Tesla V100S-PCIE-32GB"),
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
        ("", "NVIDIA A10"),
        ("l4", "NVIDIA L4"),
        ("l40s", "NVIDIA L40S"),
        ("", "NVIDIA L40"),
        ("rtx3090", "GeForce RTX 3090"),
        ("", "NVIDIA GeForce RTX 3090 Ti"),
        ("rtx4090", "NVIDIA GeForce RTX 4090"),
        ("", "NVIDIA GeForce RTX 4090 D"),
        ("", "NVIDIA GeForce RTX 4090 Laptop GPU"),
        ("h100", "NVIDIA H100 80GB HBM3"),
        ("h100", "NVIDIA H100 PCIe"),
        ("h100", "NVIDIA H100 NVL"),
        ("h100", "NVIDIA H100"),
        ("h200", "NVIDIA H200"),
        ("", "NVIDIA H200 NVL"),
        ("", "NVIDIA GH200 480GB"),
        ("b200", "NVIDIA B200"),
        ("", "NVIDIA GB200"),
        ("", "NVIDIA GB10"),
    ];
    let rig = Rig::of(0, "");
    let profiles: std::collections::BTreeSet<&str> = names
        .iter()
        .map(|(profile, _)| *profile)
        .filter(|p| !p.is_empty())
        .collect();
    for (owner, name) in names {
        rig.set_cards(&vec![format!("name={name};total=8192"); 6]);
        for &profile in &profiles {
            let run = rig.launch(&format!("-p {profile} --no-report"));
            if profile == owner {
                run.ok();
            } else {
                run.refuses(122, &format!("  {name}; wanted"));
            }
        }
    }
}

#[test]
fn every_file_in_profiles_is_built_in() {
    let rig = Rig::bare();
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/profiles")).unwrap() {
        let path = file.unwrap().path();
        let shown = rig
            .sh(&format!(
                "gpurun profile show {}",
                path.file_stem().unwrap().display()
            ))
            .ok();
        shown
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

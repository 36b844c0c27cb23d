//! Topologies captured from real hosts, and what ROCr and HIP 5.2.3 made of them. They are other people's data
//! and not in this repository: GPURUN_AMD_CAPTURES names their folder.

use std::path::PathBuf;

use serde_json::Value;

use crate::rig::amd::NODES;
use crate::rig::*;

fn captures() -> PathBuf {
    std::env::var_os("GPURUN_AMD_CAPTURES")
        .expect("GPURUN_AMD_CAPTURES names the captures' folder")
        .into()
}

fn host(tree: &str) -> Rig {
    let capture = match tree {
        "mi308" => "k8s-mi308x-cpx",
        "mi300" => "k8s-mi300x-cpx",
        "vega10" => "k8s-vega10",
        _ => "k8s-mi210",
    };
    let rig = Rig::bare();
    let archive = captures().join(format!("{capture}.tar.gz"));
    rig.sh(&format!(
        "mkdir -p root/dev/dri && tar xzf {} -C root --strip-components 1",
        archive.display()
    ))
    .ok();
    rig.sh("cd root/dev; touch kfd $(seq -f dri/renderD%g 128 255)")
        .ok();
    match tree {
        "nouid" => rig
            .sh(&format!(
                "sed -i 's/^unique_id.*/unique_id 0/' {NODES}/3/properties"
            ))
            .ok(),
        "unk" => rig
            .sh(&format!(
                "sed -i 's/^gfx_target_version.*/gfx_target_version 999999/' {NODES}/2/properties"
            ))
            .ok(),
        _ => return rig,
    };
    rig
}

fn gpus(rig: &Rig) -> Vec<Value> {
    rig.sh("gpurun list --json").ok().json()["gpus"]
        .as_array()
        .unwrap()
        .clone()
}

#[test]
#[ignore = "needs the AMD captures"]
fn the_captured_hosts_have_their_recorded_gpus() {
    let mi210 = host("mi210");
    let buses: Vec<String> = gpus(&mi210)
        .iter()
        .map(|gpu| gpu["pci_address"].as_str().unwrap()[5..7].into())
        .collect();
    assert_eq!(buses, ["63", "43", "03", "26", "e3", "c3", "83", "a3"]);
    mi210
        .launch("-p mi210")
        .has("ROCR_VISIBLE_DEVICES", Some("GPU-1901ead3a2ecd4a6"));
    for (tree, name, count) in [
        ("mi308", "AMD Instinct MI308X", 32),
        ("mi300", "AMD Instinct MI300X", 63),
    ] {
        let found = gpus(&host(tree));
        assert_eq!(found.len(), count);
        assert!(found.iter().all(|gpu| gpu["name"] == name
            && gpu["architecture"] == "gfx942"
            && gpu["partition"].is_number()));
    }
    assert_eq!(
        gpus(&host("vega10"))[0]["total_memory_mib"],
        17_163_091_968u64 >> 20
    );
}

/// Why gpurun's scope is not the runtime's, in the cases where that is meant.
fn departure(case: &Value) -> Option<&'static str> {
    let env = &case["env"];
    let rocr = &env["ROCR_VISIBLE_DEVICES"];
    if case["tree"] == "unk" {
        Some(
            "sysfs cannot tell which targets the installed ROCm knows; the UUID that gpurun exports is right either way",
        )
    } else if case.get("rc").is_some() && env["HIP_VISIBLE_DEVICES"].is_string() {
        Some("HIP's mask narrows the scope, although ROCr alone ignores it")
    } else if rocr.is_string() && *rocr == env["CUDA_VISIBLE_DEVICES"] {
        Some("identical ROCR and CUDA lists apply once")
    } else {
        None
    }
}

#[test]
#[ignore = "needs the AMD captures"]
fn the_scope_is_the_real_runtimes_or_a_refusal_or_a_named_departure() {
    let mut tally = std::collections::BTreeMap::new();
    for file in ["rocr-5.2.3-oracle.json", "hip-5.2.3-oracle.json"] {
        let cases: Vec<Value> =
            serde_json::from_slice(&std::fs::read(captures().join(file)).unwrap()).unwrap();
        for case in cases {
            *tally.entry(replay(&case)).or_insert(0) += 1;
        }
    }
    println!("{tally:#?}");
    assert_eq!((tally.values().sum::<usize>(), tally["the same"]), (88, 39));
}

fn replay(case: &Value) -> &'static str {
    let mut rig = host(case["tree"].as_str().unwrap());
    let rocr = case["ROCR_VISIBLE_DEVICES"]
        .as_str()
        .map(|mask| ("ROCR_VISIBLE_DEVICES", mask));
    for (name, value) in case["env"]
        .as_object()
        .unwrap()
        .iter()
        .map(|(name, value)| (name.as_str(), value.as_str().unwrap()))
        .chain(rocr)
    {
        match name {
            "OMIT" => drop(
                rig.sh(&format!(
                    "for minor in {value}; do rm root/dev/dri/renderD$minor; done"
                ))
                .ok(),
            ),
            "SHIM_FAIL" => rig = rig.with("STANDIN_FAIL", &format!("open:{value}")),
            _ => rig = rig.with(name, value),
        }
    }
    let run = rig.sh("gpurun --dry-run -n all --allow-busy");
    let showed_none = case["gpus"]
        .as_array()
        .or(case["pci"].as_array())
        .unwrap()
        .is_empty();
    match run.code() {
        0 => {}
        122 | 123 | 125 if showed_none => return "refused, where the runtime showed no GPU",
        122 if run.stderr.contains("_VISIBLE_DEVICES= leaves no GPU") => {
            return "refused: empty means none from HIP 5.6 on";
        }
        125 if run.stderr.contains("is malformed") => return "refused as malformed",
        _ => panic!("{case}\n{}", run.stderr),
    }
    let ours = run.json()["gpus"].take();
    let ours = ours.as_array().unwrap().iter();
    let same = match case["gpus"].as_array() {
        Some(theirs) => {
            let location = |gpu: &Value| {
                let bus =
                    u64::from_str_radix(&gpu["pci_address"].as_str().unwrap()[5..7], 16).unwrap();
                bus << 8 | gpu["partition"].as_u64().unwrap_or(0)
            };
            let ours = ours.map(|gpu| (gpu["uuid"].as_str().unwrap_or("GPU-XX"), location(gpu)));
            ours.eq(theirs.iter().map(|gpu| {
                (
                    gpu["uuid"].as_str().unwrap(),
                    gpu["location_id"].as_u64().unwrap(),
                )
            }))
        }
        None => ours
            .map(|gpu| &gpu["pci_address"])
            .eq(case["pci"].as_array().unwrap()),
    };
    if same {
        "the same"
    } else {
        departure(case).unwrap_or_else(|| panic!("{case}\n{}", run.stdout))
    }
}

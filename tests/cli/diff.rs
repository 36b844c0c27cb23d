//! `gpurun report show`, `diff` and `schema`.

use serde_json::{Value, json};

use crate::rig::*;

/// Diffs a launch on a plain A6000 with a launch on `rig`.
fn against_plain(rig: Rig, line: &str) -> Run {
    rig.write("a.json", Rig::of(1, A6000).launch("").report().to_string());
    rig.launch(&format!("{line} --report b.json")).ok();
    rig.sh("gpurun report diff a.json b.json")
}

#[test]
fn what_could_change_results_is_a_difference() {
    let cards = [
        (
            "name=NVIDIA RTX A5000",
            "gpus[0].name  NVIDIA RTX A6000 -> NVIDIA RTX A5000",
        ),
        ("cc=8.9", "architecture  8.6 -> 8.9"),
        ("ecc=1", "ecc  false -> true"),
        ("power=200", "power_limit_watts  300 -> 200"),
        ("clock_limit=900", "application_sm_clock_mhz  1800 -> 900"),
    ];
    for (change, line) in cards {
        against_plain(Rig::new(&cards![A6000 + change]), "")
            .exits(1)
            .prints(line);
    }
    against_plain(Rig::of(1, A6000).driver("version=570.1 cuda=12080"), "")
        .exits(1)
        .prints("-> 570.1")
        .prints("12.4 -> 12.8");
    against_plain(Rig::of(1, A6000), "NVIDIA_TF32_OVERRIDE=0")
        .exits(1)
        .prints("variables.NVIDIA_TF32_OVERRIDE  unset -> 0");
    against_plain(Rig::of(1, A6000), "-p a6000")
        .exits(1)
        .prints("policy.allowed_device_names");
    against_plain(Rig::of(2, A6000), "-n 2")
        .exits(1)
        .prints("1 -> 2");
    against_plain(Rig::new(&cards![H100 + "mig=1", (instance(0))]), "")
        .exits(1)
        .prints("gpus[0].mig");
}

#[test]
fn moments_are_not_differences_and_another_card_of_the_kind_is_a_note() {
    let same_card = against_plain(Rig::new(&cards![A6000 + "used=500;clock=1400"]), "").ok();
    assert_eq!(
        same_card.stdout,
        "No difference that could change results, in what was compared.\n\n\
         Compared: hardware, driver, recorded variables, policy.\n\
         Not compared: code (in neither report), Python packages (in neither report), \
         GPU libraries (in neither report).\n\
         A launch records code and packages with --provenance.\n\
         A launch records GPU libraries with --watch.\n"
    );
    against_plain(
        Rig::new(&cards![A6000, A6000 + "name=RTX A6000"]),
        "-d 1 --wait",
    )
    .ok()
    .prints("Notes:")
    .prints("gpus[0].uuid");
    let rig = Rig::of(1, A6000);
    let mut report = rig.launch("--report a.json").report();
    report["host"]["name"] = "elsewhere".into();
    rig.write("b.json", report.to_string());
    rig.sh("gpurun report diff a.json b.json")
        .ok()
        .prints("-> elsewhere");
    rig.sh("gpurun report diff a.json machine")
        .refuses(125, "cannot read report machine");
}

#[test]
fn cards_of_one_name_differ_if_their_memory_is_far_apart() {
    let rig = Rig::new(&[49140, 24564, 46068].map(|mib| format!("name=RTX 4090;total={mib}")));
    for index in 0..3 {
        rig.launch(&format!("-d {index} --report {index}.json"))
            .ok();
    }
    rig.sh("gpurun report diff 0.json 1.json")
        .exits(1)
        .prints("results:\n  gpus[0].total_memory_mib  49140 -> 24564\n");
    rig.sh("gpurun report diff 0.json 2.json")
        .ok()
        .prints("gpus[0].total_memory_mib  49140 -> 46068");
}

#[test]
fn a_request_is_a_difference_or_a_note_as_it_is_declared() {
    against_plain(Rig::of(1, A6000), "--workers 2")
        .exits(1)
        .prints("policy.request.workers  unset -> 2");
    against_plain(
        Rig::of(1, A6000),
        "--ignore-processes ollama --check-cuda=false",
    )
    .ok()
    .prints("policy.request.ignore_processes  unset -> ollama")
    .prints("policy.request.check_cuda");
}

/// Saves the report of a launch with `software` in it.
fn save_with_software(rig: &Rig, path: &str, software: Value) {
    let mut report = rig.launch("").report();
    report["software"] = software;
    rig.write(path, report.to_string());
}

#[test]
fn another_image_is_a_difference_and_the_loader_s_variables_are_notes() {
    let rig = Rig::of(1, A6000);
    let inside = |runtime: &str, image: Option<&str>| json!({"container": {"runtime": runtime, "image": image}, "variables": {}});
    save_with_software(&rig, "a.json", inside("podman", Some("torch:24.01")));
    let mut with_modules = inside("podman", Some("torch:24.01"));
    with_modules["variables"]["LOADEDMODULES"] = "cuda/12.4".into();
    let cases = [
        (
            inside("podman", Some("torch:24.05")),
            1,
            "software.container.image  torch:24.01 -> torch:24.05",
        ),
        (json!({"variables": {}}), 1, "torch:24.01 -> no container"),
        (
            inside("docker", None),
            0,
            "software.container.image (only in the first)",
        ),
        (
            with_modules,
            0,
            "Notes:\n  software.variables.LOADEDMODULES  unset -> cuda/12.4",
        ),
        // An older release did not look for a container.
        (json!({}), 0, "No difference"),
    ];
    for (software, code, line) in cases {
        save_with_software(&rig, "b.json", software);
        rig.sh("gpurun report diff a.json b.json")
            .exits(code)
            .prints(line);
        rig.sh("gpurun verify --same all a.json b.json").exits(code);
    }
}

#[test]
fn a_long_list_of_packages_is_folded_behind_what_matters() {
    let rig = Rig::of(1, A6000);
    for version in ["1", "2"] {
        let mut software = json!({"container": {"runtime": "podman", "image": version}});
        for name in ["a", "b", "c", "d", "e", "f", "torch"] {
            software["python_packages"][name] = version.into();
        }
        save_with_software(&rig, &format!("{version}.json"), software);
    }
    let first_lines = "results:\n  software.container.image        1 -> 2\n  software.python_packages.torch  1 -> 2\n";
    rig.sh("gpurun report diff 1.json 2.json")
        .exits(1)
        .prints(&format!(
            "{first_lines}  6 Python packages that are no GPU framework; -v lists them\n\n"
        ));
    for line in [
        "gpurun report diff -v 1.json 2.json",
        "gpurun report -v diff 1.json 2.json",
    ] {
        rig.sh(line).exits(1).prints(&format!(
            "{first_lines}  software.python_packages.a      1 -> 2\n"
        ));
    }
}

#[test]
fn show_tells_a_person_what_happened() {
    let rig = Rig::new(&cards![A6000, GTX1080]);
    rig.sh("gpurun -p a6000 --label seed=1 --report r.json -- echo 'a b'")
        .ok();
    let shown = rig
        .sh("gpurun report show r.json")
        .ok()
        .prints("outcome      launched")
        .prints("echo 'a b'")
        .prints(&uuid(0));
    shown
        .prints("seed=1")
        .prints("passed over  1  NVIDIA GeForce GTX 1080");
    rig.sh("gpurun -p h100 --report no.json true; gpurun report show no.json")
        .prints("no GPU here meets profile h100 (exit 122)");
}

#[test]
fn the_schema_rejects_what_is_not_a_report() {
    let report = Rig::of(1, A6000).launch("").report();
    for field in ["outcome", "physical_gpu_uuid", "gpus"] {
        let mut lacking = report.clone();
        lacking.as_object_mut().unwrap().remove(field);
        assert!(schema_errors(&lacking).is_some(), "{field}");
    }
    let mut mistyped = report;
    mistyped["gpus"][0]["physical_index"] = "0".into();
    assert!(schema_errors(&mistyped).is_some());
}

#[test]
fn a_six_field_report_is_compared_on_what_it_records() {
    let rig = Rig::of(1, A6000);
    let mut bare = rig.launch("--report full.json").report();
    bare.as_object_mut().unwrap().retain(|key, _| {
        ["hardware_", "cuda_vis", "physical_", "total_"]
            .iter()
            .any(|start| key.starts_with(start))
    });
    rig.write("bare.json", bare.to_string());
    rig.sh("gpurun report diff bare.json full.json")
        .ok()
        .says("six-field");
    rig.launch("--like bare.json")
        .gets("0")
        .says_only_the_launch_line();
    rig.set_cards(&cards![A6000 + "name=NVIDIA RTX A5000"]);
    rig.launch("--like bare.json")
        .refuses(122, "the earlier run had NVIDIA RTX A6000");
}

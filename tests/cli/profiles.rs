//! Finding, reading and applying profiles.

mod lookup;
mod project;
mod syntax;

use serde_json::{Value, json};

use crate::rig::*;

#[test]
fn the_main_job_picks_verifies_reports_and_runs() {
    let rig = Rig::new(&cards![GTX1080, A6000 + "procs=977:2012;used=2012", A6000]);
    let run = rig
        .launch("--profile a6000")
        .gets("2")
        .has("CUDA_DEVICE_ORDER", Some("PCI_BUS_ID"));
    let report = run.report();
    assert_eq!(
        run.stderr,
        format!(
            "gpurun: GPU 2 (NVIDIA RTX A6000), report gpurun-reports/{}\n",
            rig.files("gpurun-reports")[0]
        )
    );
    let expected = json!({
        "schema_version": 1, "outcome": "launched", "simulated": false, "hardware_profile": "a6000",
        "cuda_visible_devices": "2", "physical_gpu_index": 2, "physical_gpu_uuid": uuid(2),
        "physical_gpu_name": "NVIDIA RTX A6000", "total_memory_mib": 49140, "warnings": [],
        "run_id": run.var("GPURUN_RUN_ID"),
    });
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(&report[field], value, "{field}");
    }
}

#[test]
fn a_refusal_says_what_was_wanted_what_each_gpu_had_and_what_to_try() {
    let mut cards = vec![GTX1080.to_owned(); 8];
    cards[7] += ";procs=977:2012;used=2012";
    let rig = Rig::new(&cards);
    let holder = rig.hold("-p timan107_gtx1080");
    let run = rig
        .launch("-p timan107_gtx1080")
        .refuses(121, "no free GPU");
    let lines: Vec<&str> = run.stderr.lines().collect();
    assert_eq!(
        lines[..2],
        [
            "gpurun: no free GPU meets profile timan107_gtx1080",
            "  0-4, 6  not among the allowed indices 5, 7"
        ]
    );
    assert!(
        lines[2].starts_with("  5       claimed by ")
            && lines[2].contains(&format!("(pid {}, sh, for ", holder.pid()))
    );
    assert_eq!(
        lines[3..],
        [
            "  7       in use by pid 977 (2012 MiB)",
            "try --wait to queue, or --memory SIZE to fit beside pid 977"
        ]
    );
}

#[test]
fn each_rule_admits_and_refuses() {
    let rig = Rig::of(1, A100);
    let own_uuid = format!("allowed_uuids = ['{}']", uuid(0).to_uppercase());
    let other_uuid = format!("allowed_uuids = ['{}']", uuid(1));
    let rules = [
        ("vendor = 'nvidia'", "vendor = 'amd'", "wants AMD GPUs"),
        (
            "allowed_device_names = ['x', 'a100-*']",
            "allowed_device_names = ['A100']",
            "  NVIDIA A100-SXM4-80GB; wanted A100",
        ),
        (
            "allowed_physical_gpu_indices = [0]",
            "allowed_physical_gpu_indices = [1, 2]",
            "allowed indices 1, 2",
        ),
        (&own_uuid, &other_uuid, "uuid is GPU-0f1c"),
        (
            "architecture = '>=8.0'",
            "architecture = ['8.6', 'gfx90a']",
            "architecture is 8.0; wanted 8.6 or gfx90a",
        ),
        (
            "min_total_memory = '80GiB'",
            "min_total_memory = '81921MiB'",
            "81920 MiB; wanted at least 81921 MiB",
        ),
        (
            "driver_version = '>=535'",
            "driver_version = '55'",
            "driver version is 550.54.15; wanted 55",
        ),
        (
            "cuda_version = '12.4'",
            "cuda_version = '>=12.10'",
            "cuda version is 12.4",
        ),
        ("ecc = true", "ecc = false", "ecc is true; wanted false"),
        ("mig = false", "mig = true", "mig is false; wanted true"),
    ];
    for (met, unmet, reason) in rules {
        rig.profile("p", met);
        rig.launch("-p p").gets("0");
        rig.profile("p", unmet);
        rig.launch("-p p").refuses(122, reason);
        rig.launch("-p p -d 0 --allow-busy").refuses(122, reason);
    }
}

#[test]
fn a_nominal_size_is_refused_with_both_numbers() {
    let rig = Rig::of(1, A6000);
    rig.profile("p", "min_total_memory = '48GiB'");
    rig.launch("-p p")
        .refuses(122, "49140 MiB; wanted at least 49152 MiB");
    rig.profile("p", "min_total_memory = 48");
    rig.launch("-p p").refuses(125, "has no unit; add MiB, GiB");
    rig.set_cards(&cards![A6000 + "total=46068"]);
    rig.launch("-p a6000").ok();
}

#[test]
fn model_adds_a_rule_and_loosens_none() {
    let rig = Rig::new(&cards![A100 + "name=NVIDIA A100-PCIE-40GB", A100, A6000]);
    assert_eq!(
        rig.launch("-p a100 --model '*80GB'").gets("1").report()["policy"]["models"],
        json!(["*80GB"])
    );
    rig.launch("-p a100 --model 'RTX A6000'")
        .refuses(122, "profile a100 and --model RTX A6000");
}

#[test]
fn env_and_unset_env_reach_the_command_and_its_lookup() {
    let rig = Rig::of(1, A6000);
    rig.script("bin/only-here", "#!/bin/sh\nexec /usr/bin/env\n");
    rig.profile(
        "p",
        "unset_env = 'OLD'\n[env]\nPATH = 'bin'\nOMP_NUM_THREADS = 8\nRATE = 0.10\n",
    );
    rig.sh("OLD=1 gpurun -p p only-here")
        .has("OLD", None)
        .has("OMP_NUM_THREADS", Some("8"))
        .has("RATE", Some("0.10"));
}

#[test]
fn lists_of_ignored_programs_add_up() {
    let rig = Rig::of(1, A6000);
    rig.profile("p", "ignore_processes = 'ollama'");
    let report = rig
        .launch("-p p --ignore-processes a,b --ignore-processes 'c*'")
        .report();
    assert_eq!(
        report["policy"]["request"]["ignore_processes"],
        json!(["ollama", "a", "b", "c*"])
    );
}

#[test]
fn keeping_the_masks_conflicts_with_combined_memory() {
    let rig = Rig::of(1, A6000);
    rig.launch("--visible-as keep --combined-memory 1G")
        .refuses(125, "--combined-memory and --visible-as=keep conflict");
    rig.profile("p", "visible_as = 'keep'");
    let report = rig.launch("-p p --combined-memory 1G").report();
    assert_eq!(
        report["policy"]["request"],
        json!({"combined_memory": "1GiB"})
    );
}

/// The request that these flags make of the profile "p".
fn request_with(rig: &Rig, flags: &str) -> Value {
    rig.launch(&format!("-p p {flags}")).report()["policy"]["request"].take()
}

#[test]
fn flags_replace_the_keys_that_they_conflict_with() {
    let rig = Rig::of(4, A6000);
    rig.profile("p", "gpus = 2\nmemory = '10GiB'\nworkers = 3");
    assert_eq!(
        request_with(&rig, "-d 3"),
        json!({"device": ["3"], "memory": "10GiB", "workers": 3})
    );
    assert_eq!(
        request_with(&rig, "--combined-memory 1G"),
        json!({"combined_memory": "1GiB", "workers": 3})
    );
    assert_eq!(
        request_with(&rig, "--allow-busy=false -n 2 -n 3"),
        json!({"gpus": "3", "memory": "10GiB", "allow_busy": false, "workers": 3})
    );
    for flags in [
        "-n 2 -d 1",
        "--memory 1G --allow-busy",
        "--combined-memory 1G --memory 1G",
        "--per-rank -n 1",
    ] {
        rig.launch(flags).refuses(125, "conflict");
    }
    for flags in ["-n 2", "-n all", "-n 1-2", "-d 0,1", "--combined-memory 1G"] {
        rig.launch(&format!("-p timan107_gtx1080 {flags}"))
            .refuses(125, "single_gpu_per_process");
    }
}

#[test]
fn flag_values_are_read_as_typed_or_refused_with_the_cause() {
    let rig = Rig::of(2, A6000);
    rig.launch("-n ' ALL' --memory '1.5 gb' --visible-as INDEX --wait='1h 30M' --fallback=FALSE")
        .gets("0,1");
    rig.launch("-d '1, 0'").gets("1,0");
    let bad = [
        ("--memory 10", "has no unit"),
        ("--memory 1,5G", "comma"),
        ("-n 0,1", "--device takes GPU ids"),
        ("-d 0-1", "commas"),
        ("--wait=soon", "length of time"),
        ("--workers 0", "from 1 to"),
        ("--label x", "KEY=VALUE"),
        ("--proflie x", "--profile"),
        ("--probe-timeout 0", "no time"),
        ("--report r.json --no-report", "cannot be used with"),
    ];
    for (flags, cause) in bad {
        rig.launch(flags).refuses(125, cause);
    }
    rig.sh("gpurun").refuses(125, "no command to run");
}

fn is_rule(line: &str) -> bool {
    let keys = ["allowed", "arch", "min_", "_version", "ecc"];
    line.contains(" = ") && keys.iter().any(|key| line.contains(key))
}

#[test]
fn init_prints_a_profile_that_the_machine_meets() {
    let rig = Rig::new(&cards![A6000, GTX1080]);
    let text = rig
        .sh("gpurun profile init")
        .ok()
        .prints("[\"NVIDIA GeForce GTX 1080\", \"NVIDIA RTX A6000\"]")
        .stdout;
    let uncommented: Vec<&str> = text
        .lines()
        .map(|line| {
            if is_rule(line) {
                line.trim_start_matches("# ")
            } else {
                line
            }
        })
        .collect();
    for profile in [text.clone(), uncommented.join("\n")] {
        rig.profile("mine", profile);
        rig.launch("-p mine -n all").gets("0,1");
    }
    Rig::bare()
        .sh("gpurun profile init > p.toml && gpurun profile show p.toml")
        .ok()
        .says("only examples");
}

#[test]
fn common_slips_get_their_own_hints() {
    let rig = Rig::of(1, A6000);
    rig.launch("--model A6000").refuses(122, "write '* A6000'");
    rig.launch("--model '* A6000'").gets("0");
    let mistyped = rig.launch("--mem 1G").refuses(125, "'--mem'");
    let tips = mistyped.stderr.lines().filter(|line| line.contains("tip:"));
    assert_eq!(
        tips.map(str::trim).collect::<Vec<_>>(),
        ["tip: a similar argument exists: '--memory'"]
    );
    rig.sh("gpurun lsit")
        .refuses(127, "did you mean gpurun list?");
    rig.sh(": > empty.toml; gpurun -p empty.toml true")
        .ok()
        .says("is empty, so any GPU will do");
    rig.write("here.toml", "[env]\nHF_HOME = '~/hf'\n");
    rig.launch("-p here")
        .refuses(125, "did you mean ./here.toml?");
    rig.launch("-p here.toml")
        .has("HF_HOME", Some("~/hf"))
        .says("sets HF_HOME literally");
}

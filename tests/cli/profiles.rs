//! Finding, reading and applying profiles.

use serde_json::json;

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
                run.refuses(122, &format!("is {name}; wanted"));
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
            "is NVIDIA A100-SXM4-80GB; wanted A100",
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
fn names_are_looked_up_in_order() {
    let rig = Rig::of(1, A6000)
        .with("GPURUN_PROFILE_PATH", "missing::first")
        .with("XDG_CONFIG_HOME", "");
    let source = |line: &str| {
        rig.launch(line).report()["policy"]["source"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    assert_eq!(source("-p a6000"), "built-in");
    for folder in [
        "root/etc/gpurun/profiles",
        "home/.config/gpurun/profiles",
        "first",
    ] {
        rig.write(&format!("{folder}/a6000.toml"), "");
        assert!(
            source("-p a6000")
                .ends_with(&format!("{}/a6000.toml", folder.trim_start_matches("root")))
        );
    }
    rig.write("xdg/gpurun/profiles/mine.toml", "");
    assert!(
        source("XDG_CONFIG_HOME=$PWD/xdg GPURUN_PROFILE=mine")
            .ends_with("xdg/gpurun/profiles/mine.toml")
    );
    assert_eq!(source("GPURUN_PROFILE=mine -p default"), "built-in");
    assert!(source("-p A6000").ends_with("first/a6000.toml"));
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

#[test]
fn mistakes_are_named_with_file_line_and_cause() {
    let rig = Rig::of(1, A6000);
    let mistakes = [
        (
            "allowed_device_name = ['x']",
            "unknown key `allowed_device_name`; the nearest valid key is `allowed_device_names`",
        ),
        (
            "min-memory = '1G'",
            "the nearest valid key is `min_total_memory`",
        ),
        ("device = 1", "a flag only"),
        ("ecc = 'maybe'", "ecc: expected true or false"),
        ("ecc = True", "lower case"),
        ("ecc: true", "equals sign"),
        (
            "allowed_device_names = [6000]",
            "expected text in \"quotes\", found a number",
        ),
        ("allowed_device_names = [“RTX A6000”]", "curly quotes"),
        ("allowed_device_names = []", "an empty list allows no GPU"),
        (
            "allowed_physical_gpu_indices = [-1]",
            "expected GPU indices",
        ),
        (
            "allowed_physical_gpu_indices = 5, 7",
            "a list goes in [brackets]",
        ),
        ("min_total_memory = '40,5GiB'", "has a comma"),
        ("min_total_memory = 44GiB", "text goes in \"quotes\""),
        ("cuda_version = 12.10", "write \"12.10\" in quotes"),
        ("cuda_version = '12,4'", "has a comma"),
        (
            "driver_version = ['>=560', '<570']",
            "for both bounds write \">=560, <570\"",
        ),
        ("```", "Markdown"),
        ("[profile]", "remove [profile]"),
        ("vendor = 'intel'", "not a vendor"),
        ("gpus = 0", "not a number of GPUs"),
        ("gpus = [1]", "expected a single value, found a list"),
        ("description = 'again'", "duplicate key"),
        (
            "env = { CUDA_VISIBLE_DEVICES = '1' }",
            "may not change CUDA_VISIBLE_DEVICES",
        ),
        ("env = { 'A=B' = '1' }", "not a variable name"),
        ("env = { A = \"\\u0000\" }", "NUL"),
        ("env = { ecc = true }", "move it above [env]"),
        (
            "unset_env = ['GPURUN_RUN_ID']",
            "may not change GPURUN_RUN_ID",
        ),
    ];
    for (line, cause) in mistakes {
        rig.write("p.toml", format!("# comment\ndescription = 'x'\n{line}\n"));
        rig.launch("-p p.toml")
            .refuses(125, "/p.toml:3: ")
            .says(cause);
    }
    rig.write("p.toml", "memory = '1G'\n\nallow_busy = true\n");
    rig.launch("-p p.toml")
        .refuses(125, "p.toml:3: memory and allow_busy conflict");
    rig.write("p.toml", b"\n# caf\xe9\n");
    rig.launch("-p p.toml").refuses(125, "line 2 is not UTF-8");
    assert!(rig.files("gpurun-reports").is_empty());
}

#[test]
fn a_profile_as_people_save_it_means_the_same() {
    let rig = Rig::of(1, A6000);
    let clean = "allowed_device_names = [\"NVIDIA RTX A6000\"]\nallowed_physical_gpu_indices = [0]\nvendor = \"nvidia\"\n\
                 architecture = [\"8.6\"]\ndriver_version = \"550.54.15\"\ncuda_version = \"12.4\"\nmin_total_memory = \"44GiB\"\n";
    let typed = "allowed_device_names = ' NVIDIA RTX A6000 '\nallowed_physical_gpu_indices = '0'\nvendor = ' NVIDIA'\n\
                 architecture = 8.6\ndriver_version = 550.54.15 # as installed\ncuda_version = 12.4\nmin_total_memory = '44 g'";
    let policy = |bytes: &[u8]| {
        rig.write("p.toml", bytes);
        let mut policy = rig.launch("-p p.toml").report()["policy"].take();
        policy["sha256"].take();
        policy
    };
    let expected = policy(clean.as_bytes());
    for saved in as_editors_save(clean)
        .into_iter()
        .chain(as_editors_save(typed))
        .chain([clean.replace('\n', "\r").into()])
    {
        assert_eq!(policy(&saved), expected);
    }
}

#[test]
fn profiles_have_limits_of_size_and_nesting() {
    let rig = Rig::of(1, A6000);
    rig.launch("-p /dev/zero")
        .refuses(125, "larger than the limit of 1 MiB");
    rig.write("p.toml", format!("gpus = {}", "[".repeat(1_000_000)));
    rig.launch("-p p.toml")
        .refuses(125, "p.toml:1: not valid TOML");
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
fn a_variable_that_looks_like_a_profile_reaches_the_command_unchanged() {
    let rig = Rig::of(1, A6000);
    let lines = "first\ndriver_version = 535.104.05\nlast";
    rig.profile(
        "p",
        format!("driver_version = 550.54.15\n[env]\nCONFIG = \'\'\'{lines}\'\'\'\n"),
    );
    let run = rig.sh("gpurun -p p printenv CONFIG").ok();
    assert_eq!(run.stdout, format!("{lines}\n"));
}

#[test]
fn an_unquoted_version_is_a_rule_and_hides_no_mistake() {
    let rig = Rig::of(1, A6000);
    rig.profile("p", "driver_version = 535.104.05");
    rig.launch("-p p")
        .refuses(122, "is 550.54.15; wanted 535.104.05");
    let mistakes = [
        ("ecc = True", "lower case"),
        ("driver_version = '550'", "duplicate key"),
        ("cuda_version = 12.4.0 x", "text goes in \"quotes\""),
        ("gpus = 1.2.3", "text goes in \"quotes\""),
    ];
    for (line, cause) in mistakes {
        rig.profile("p", format!("driver_version = 550.54.15\n{line}\n"));
        rig.launch("-p p").refuses(125, "p.toml:2: ").says(cause);
    }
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

#[test]
fn flags_replace_the_keys_that_they_conflict_with() {
    let rig = Rig::of(4, A6000);
    rig.profile("p", "gpus = 2\nmemory = '10GiB'\nworkers = 3");
    let request =
        |flags: &str| rig.launch(&format!("-p p {flags}")).report()["policy"]["request"].take();
    assert_eq!(
        request("-d 3"),
        json!({"device": ["3"], "memory": "10GiB", "workers": 3})
    );
    assert_eq!(
        request("--combined-memory 1G"),
        json!({"combined_memory": "1GiB", "workers": 3})
    );
    assert_eq!(
        request("--allow-busy=false -n 2 -n 3"),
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

#[test]
fn init_prints_a_profile_that_the_machine_meets() {
    let rig = Rig::new(&cards![A6000, GTX1080]);
    let text = rig
        .sh("gpurun profile init")
        .ok()
        .prints("[\"NVIDIA GeForce GTX 1080\", \"NVIDIA RTX A6000\"]")
        .stdout;
    let is_rule = |line: &str| {
        line.contains(" = ")
            && ["allowed", "arch", "min_", "_version", "ecc"]
                .iter()
                .any(|key| line.contains(key))
    };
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
    rig.launch("--mem 1G")
        .refuses(125, "--memory")
        .lacks("-- --mem");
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

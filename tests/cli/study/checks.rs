//! `verify --require`, `--same` and `--exclude`.

use serde_json::json;

use super::*;

/// The set passes with a note, and fails once the check is required.
#[track_caller]
fn is_noted_and_fails(rig: &Rig, arguments: &str, check: &str, found: &str) {
    rig.sh(&format!("gpurun verify {arguments}"))
        .ok()
        .prints(&format!("--require {check} fails that"));
    for word in [check, "all"] {
        rig.sh(&format!("gpurun verify --require {word} {arguments}"))
            .exits(1)
            .prints(&format!("found {found} (--require {check})"));
    }
}

/// The notes and the verdict of an audit that passed.
fn after_the_table(audit: Run) -> String {
    audit.ok().stdout.split_once("\n\n").unwrap().1.into()
}

#[test]
fn a_sound_run_meets_every_check_and_one_that_says_too_little_does_not() {
    let rig = Rig::of(1, A6000);
    launch_as(&rig, "", "good.json", |report| {
        finished(report);
        built_from(report, false, "2.5.1");
    });
    assert_eq!(
        after_the_table(rig.sh("gpurun verify -p a6000 --require all --same all good.json")),
        "No two runs have a difference that could change results, in what was compared.\n\
         Compared: hardware, driver, recorded variables, policy, code, Python packages, GPU libraries.\n\
         OK against profile a6000: 1 passed, 0 failed, 0 skipped\n"
    );
    rig.launch("--report plain.json").ok();
    assert_eq!(
        after_the_table(rig.sh("gpurun verify plain.json")),
        "OK: 1 passed, 0 failed, 0 skipped\n"
    );
    for (check, flag) in [
        ("finished", "watch"),
        ("used", "watch"),
        ("alone", "watch"),
        ("healthy", "watch"),
        ("clean", "provenance"),
    ] {
        rig.sh(&format!("gpurun verify --require {check} plain.json"))
            .exits(1)
            .prints(&format!("found unknown: it ran without --{flag}"));
    }
    rig.sh("gpurun verify --require complete plain.json").ok();
    rig.write("six.json", &code_blocks("docs/reports.md", "json")[0]);
    rig.sh("gpurun verify -p a6000 --require healthy six.json")
        .exits(1)
        .prints("a six-field report does not say");
}

#[test]
fn crashes_unused_gpus_and_dirty_trees() {
    let rig = Rig::live(&cards![A6000], "");
    rig.watch("--report crash.json", "sampled; kill -KILL $$");
    is_noted_and_fails(&rig, "crash.json", "finished", "killed by SIGKILL");
    is_noted_and_fails(&rig, "crash.json", "used", "GPU 0 unused");
    launch_as(&rig, "", "dirty.json", |it| built_from(it, true, "2.5.1"));
    is_noted_and_fails(&rig, "dirty.json", "clean", "uncommitted edits");
    let result = rig.sh("gpurun verify --json crash.json dirty.json").json();
    assert_eq!(
        result["amiss"],
        json!({"finished": 1, "used": 1, "clean": 1})
    );
}

#[test]
fn a_run_that_fell_back_to_the_cpu_fails_a_plain_audit() {
    let rig = Rig::live(&cards![A6000], "");
    rig.watch("-p a6000 --report cpu.json", "sampled").ok();
    rig.sh("gpurun verify -p a6000 cpu.json")
        .exits(1)
        .prints("run.gpus[].used: wanted a GPU used, found none");

    // One GPU of one rank is enough, and so is doubt.
    let rig = Rig::of(2, A6000);
    for (folder, of_second, code) in [
        ("one", json!(true), 0),
        ("doubt", json!(null), 0),
        ("none", json!(false), 1),
    ] {
        for (number, used) in [(0, json!(false)), (1, of_second)] {
            launch_as(
                &rig,
                &rank(number, 2),
                &format!("{folder}/{number}.json"),
                |report| {
                    finished(report);
                    report["run"]["gpus"][0]["used"] = used;
                },
            );
        }
        rig.sh(&format!("gpurun verify {folder}")).exits(code);
    }
}

#[test]
fn what_was_not_watched_to_its_end_is_not_known_to_be_alone_or_healthy() {
    let rig = Rig::of(1, A6000);
    launch_as(&rig, "", "open.json", |it| ran(it, 1.0, None));
    launch_as(&rig, "", "left.json", |report| {
        finished(report);
        report["run"]["left_running"] = json!([{"pid": 77, "name": "python"}]);
    });
    for (path, why) in [
        ("open.json", "it was last seen"),
        ("left.json", "work that it left"),
    ] {
        for check in ["alone", "healthy"] {
            rig.sh(&format!("gpurun verify --require {check} {path}"))
                .exits(1)
                .prints(&format!("found unknown: {why}"));
        }
    }
}

#[test]
fn a_card_that_was_lost_or_may_have_been_is_not_healthy() {
    let rig = Rig::of(1, A6000);
    let with = |field: &str, value: Value| {
        launch_as(&rig, "", "r.json", |report| {
            finished(report);
            report["run"]["gpus"][0][field] = value;
        });
    };
    with("lost", true.into());
    is_noted_and_fails(
        &rig,
        "r.json",
        "healthy",
        "GPU 0 lost, or its driver not answering",
    );
    for (field, why) in [
        ("energy_joules", "lost unseen"),
        ("xids", "an Xid could have gone unseen"),
    ] {
        with(field, Value::Null);
        rig.sh("gpurun verify --require healthy r.json")
            .exits(1)
            .prints(why);
    }
}

#[test]
fn a_profile_that_could_fail_no_run_is_refused() {
    let rig = Rig::of(1, A6000);
    rig.launch("--report r.json").ok();
    rig.write("env.toml", "[env]\nOMP_NUM_THREADS = '1'\n");
    rig.sh("gpurun verify -p default --require all r.json")
        .refuses(
            125,
            "profile default has no rules, so -p has nothing to check",
        );
    rig.sh("gpurun verify -p env.toml r.json")
        .refuses(125, "add --require env");
}

#[test]
fn masked_and_unknown_values_are_named_and_never_called_equal() {
    let rig = Rig::of(1, A6000);
    for name in ["a", "b"] {
        launch_as(&rig, "", &format!("res/{name}.json"), |report| {
            built_from(report, true, "2.5");
            report["code"]["diff_sha256"] = Value::Null;
            report["gpus"][0]["power_limit_watts"] = Value::Null;
            report["policy"]["env"] = json!({"HF_TOKEN": "***"});
            report["command"] = json!(["train", "--api-key", "***"]);
        });
    }
    rig.sh("gpurun report diff res/a.json res/b.json")
        .ok()
        .prints(
            "code.diff_sha256 (in neither report), power_limit_watts (in neither report), \
         the masked value of policy.env.HF_TOKEN (in neither report), \
         the masked values of the command (in neither report).",
        );
    rig.sh("gpurun verify --same all res").ok().prints(
        "power_limit_watts (unknown in 2 runs), the masked value of policy.env.HF_TOKEN (unknown in 2 runs).",
    );
    for field in ["command", "policy.env", "policy.env.HF_TOKEN"] {
        rig.sh(&format!("gpurun verify --same {field} res"))
            .exits(1)
            .prints("it is masked as a secret");
    }
    rig.write("six.json", &code_blocks("docs/reports.md", "json")[0]);
    rig.sh("gpurun verify -p a6000 --same all six.json")
        .prints("Not compared: driver (unknown in 1 run), recorded variables");
    rig.sh("gpurun verify -p a6000 --same variables six.json")
        .exits(1)
        .prints("it is unknown");
}

#[test]
fn a_neighbour_and_ecc_errors() {
    let rig = Rig::new(&cards![
        A100 + "procs=4194001:40000;used=40000;ecc_errors=3"
    ]);
    rig.launch("--memory 8GiB --report r.json").ok();
    is_noted_and_fails(
        &rig,
        "r.json",
        "alone",
        "pid 4194001 with 40000 MiB on GPU 0",
    );
    is_noted_and_fails(
        &rig,
        "r.json",
        "healthy",
        "3 uncorrected ECC errors on GPU 0",
    );
    rig.set_cards(&cards![A6000 + "used=40000"]);
    rig.launch("--allow-busy --report unseen.json").ok();
    is_noted_and_fails(&rig, "unseen.json", "alone", "40000 MiB in use on GPU 0");
    rig.set_cards(&cards![A6000]);
    launch_as(&rig, "", "later.json", |report| {
        finished(report);
        report["run"]["gpus"][0]["shared"] = true.into();
        report["run"]["gpus"][0]["xids"] = json!([79]);
    });
    is_noted_and_fails(
        &rig,
        "later.json",
        "alone",
        "others on GPU 0 during the run",
    );
    is_noted_and_fails(&rig, "later.json", "healthy", "Xid 79 on GPU 0");
}

#[test]
fn the_variables_of_the_auditors_profile() {
    let rig = Rig::of(1, A6000);
    rig.write(
        "det.toml",
        "vendor = 'nvidia'\n[env]\nNVIDIA_TF32_OVERRIDE = \"0\"\n",
    );
    rig.launch("NVIDIA_TF32_OVERRIDE=1 --report one.json").ok();
    rig.launch("NVIDIA_TF32_OVERRIDE=0 --report zero.json").ok();
    is_noted_and_fails(
        &rig,
        "-p det.toml one.json",
        "env",
        "NVIDIA_TF32_OVERRIDE=1, not 0",
    );
    rig.sh("gpurun verify -p det.toml --require env zero.json")
        .ok();
    rig.sh("gpurun verify --require env zero.json")
        .refuses(125, "--require env needs -p");

    rig.write(
        "own.toml",
        "unset_env = [\"XLA_FLAGS\"]\n[env]\nMINE = \"1\"\n",
    );
    rig.launch("XLA_FLAGS=x -p own.toml --report own.json").ok();
    rig.sh("gpurun verify -p own.toml --require env own.json")
        .ok();
    rig.sh("gpurun verify -p own.toml --require env zero.json")
        .exits(1)
        .prints("unknown: MINE is not recorded");
}

#[test]
fn an_arm_with_only_a_refusal() {
    let rig = Rig::of(1, A6000);
    rig.launch("--report baseline/").ok();
    rig.launch("-p h100 --report method/").exits(122);
    rig.sh("gpurun verify --same name baseline method")
        .ok()
        .prints("Note: method has no launch");
    rig.sh("gpurun verify --require complete --same name baseline method")
        .exits(1)
        .prints("FAIL method\n  folder: wanted a launch, found none");
    rig.sh("gpurun verify --require complete . baseline").ok();
}

#[test]
fn a_mask_wider_than_the_grant_fails() {
    let rig = Rig::of(2, A6000);
    let in_job = "SLURM_JOB_ID=7 SLURM_GPUS_ON_NODE=2 CUDA_VISIBLE_DEVICES=0,1 -n 1";
    launch_as(&rig, in_job, "two.json", |_| {});
    rig.sh("gpurun verify two.json").ok();
    launch_as(&rig, in_job, "one.json", |it| {
        it["job"]["granted_gpus"] = 1.into()
    });
    rig.sh("gpurun verify one.json")
        .exits(1)
        .prints("masks.inherited: wanted at most 1 GPU, found 2");
}

#[test]
fn same_can_name_the_count_of_gpus_and_of_ranks() {
    let rig = Rig::of(4, A6000);
    rig.launch("--report baseline/").ok();
    rig.launch("-n 4 --report method/").ok();
    for size in [2, 4] {
        for number in 0..size {
            let line = format!("{} --report ranks{size}/", rank(number, size));
            rig.launch(&line).ok();
        }
    }
    rig.sh("gpurun verify --same gpu_count baseline method")
        .exits(1)
        .prints("1 run  4  such as method/");
    rig.sh("gpurun verify --same gpu_count method ranks4").ok();
    rig.sh("gpurun verify --same all ranks2 ranks4")
        .exits(1)
        .prints("gpu_count  2 -> 4");
}

#[test]
fn same_takes_any_path_in_a_report() {
    let rig = Rig::of(1, A6000);
    for (name, torch) in [("a", "2.5.1"), ("b", "2.6.0")] {
        let line = "OMP_NUM_THREADS=4 --label opt.lr=0.1";
        launch_as(&rig, line, &format!("res/{name}.json"), |it| {
            built_from(it, false, torch)
        });
    }
    let same = "labels.opt.lr,variables,variables.OMP_NUM_THREADS,code.commit,commit,gpus[0].ecc,host.kernel";
    rig.sh(&format!("gpurun verify --same '{same}' res")).ok();
    rig.sh("gpurun verify --same software.python_packages.torch res")
        .exits(1)
        .prints("2.6.0  such as res/b.json");
    rig.sh("gpurun verify --same labels.arm res")
        .exits(1)
        .prints("it is unknown");
}

#[test]
fn same_all_agrees_with_diff_on_every_pair() {
    let rig = Rig::new(&cards![A6000, A6000 + "name=rtx a6000;total=46068", A100]);
    let lines = [
        "-d 0",
        "-d 1 --wait --check-cuda=false",
        "-d 2",
        "OMP_NUM_THREADS=1 -d 0",
    ];
    for (name, line) in lines.iter().enumerate() {
        launch_as(&rig, line, &format!("{name}.json"), |_| {});
    }
    for (name, dirty, torch) in [(4, false, "2.5"), (5, true, "2.5"), (6, false, "2.6")] {
        launch_as(&rig, "-d 0", &format!("{name}.json"), |it| {
            built_from(it, dirty, torch)
        });
    }
    let mut alike = 0;
    for (a, b) in (0..7).flat_map(|b| (0..b).map(move |a| (a, b))) {
        let by_diff = rig
            .sh(&format!("gpurun report diff {a}.json {b}.json"))
            .code();
        rig.sh(&format!("gpurun verify --same all {a}.json {b}.json"))
            .exits(by_diff);
        alike += usize::from(by_diff == 0);
    }
    assert_eq!(alike, 7);
    // Each of the last two is like the first, which has no code.
    rig.sh("gpurun verify --same all 0.json 4.json 6.json")
        .exits(1)
        .prints("software.python_packages.torch  2.5 -> 2.6");
    rig.sh("gpurun verify --same all 0.json 4.json")
        .ok()
        .prints("code (unknown in 1 run), Python packages (unknown in 1 run)");
    let result = rig.sh("gpurun verify --json --same all 0.json 4.json 5.json");
    let groups = &result.exits(1).json()["same"][0]["groups"];
    assert_eq!(groups[0]["runs"], 1);
    assert_eq!(groups[2]["not_compared"][0], "code");
}

#[test]
fn diff_says_what_it_compared() {
    let rig = Rig::of(1, A6000);
    launch_as(&rig, "", "plain.json", |_| {});
    launch_as(&rig, "", "clean.json", |it| {
        finished(it);
        built_from(it, false, "2.5")
    });
    launch_as(&rig, "", "dirty.json", |it| {
        finished(it);
        built_from(it, true, "2.5")
    });
    rig.sh("gpurun report diff plain.json clean.json")
        .ok()
        .prints("code (only in the second)")
        .prints("records code and packages with --provenance");
    launch_as(&rig, "--provenance", "no-git.json", |_| {});
    rig.sh("gpurun report diff no-git.json clean.json")
        .prints("--provenance finds code only with git");
    let both_have_all = rig.sh("gpurun report diff clean.json dirty.json").exits(1);
    assert_eq!(
        both_have_all.prints("false -> true").stdout.lines().last(),
        Some(
            "Compared: hardware, driver, recorded variables, policy, code, Python packages, GPU libraries."
        )
    );
}

#[test]
fn an_audit_passes_over_its_own_output_and_what_macos_leaves() {
    let rig = Rig::of(1, A6000);
    rig.launch("--report res/").ok();
    let name = &rig.files("res")[0];
    rig.write(
        &format!("res/._{name}"),
        b"\0\x05\x16\x07\0\x02\0\0Mac OS X        \0\x02\xb0",
    );
    for _ in 0..2 {
        rig.sh("gpurun verify --json res > res/audit.json").ok();
    }
    assert_eq!(rig.json("res/audit.json")["passed"], 1);
    rig.sh("gpurun verify res").ok().prints("2 not a report");
    rig.launch("--simulate lab --report res/._hidden.json").ok();
    rig.sh("gpurun verify res")
        .exits(1)
        .prints("FAIL res/._hidden.json");
}

#[test]
fn what_is_excluded_is_counted_and_not_judged() {
    let rig = Rig::of(1, A6000);
    rig.launch("--report res/good.json").ok();
    rig.launch("--simulate lab --report res/old/try.json").ok();
    rig.write("res/empty.json", "");
    for old in ["old", "./res/old/", "'old/*'", "'**/t?y.json'"] {
        rig.sh(&format!(
            "gpurun verify --exclude {old} --exclude 'em*' res"
        ))
        .ok()
        .prints("1 passed, 0 failed, 2 skipped (2 excluded)");
    }
    rig.sh("gpurun verify --exclude empty.json res/*.json").ok();
    rig.sh("gpurun verify --exclude ol --exclude 'em*' res")
        .exits(1);
    rig.sh("gpurun verify --exclude '[' res")
        .refuses(125, "--exclude");
}

#[test]
fn an_unknown_field_or_check_gets_the_nearest() {
    let cases = [
        ("verify --require finshed", "finished"),
        ("verify --same gpu_cuont", "gpu_count"),
        ("verify --same code.comit", "code.commit"),
        ("report list --by label.arm", "labels.arm"),
        ("report list --where exitcode=0", "exit_code"),
    ];
    for (arguments, nearest) in cases {
        Rig::bare()
            .sh(&format!("gpurun {arguments} ."))
            .refuses(125, &format!("did you mean {nearest}?"));
    }
}

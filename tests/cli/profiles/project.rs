//! A project's own profiles, in .gpurun/profiles.

use crate::rig::*;
use crate::root::{as_user, for_everyone};

fn describe(rig: &Rig, path: &str, text: &str) {
    rig.write(
        &format!("{path}.toml"),
        format!("[env]\nXLA_FLAGS = '{text}'"),
    );
}

#[test]
fn the_nearest_projects_default_governs_after_the_path() {
    let rig = Rig::of(1, A6000);
    describe(&rig, "home/.config/gpurun/profiles/default", "home");
    describe(&rig, "outer/.gpurun/profiles/default", "outer");
    describe(&rig, "outer/inner/.gpurun/profiles/other", "inner");
    describe(&rig, "listed/default", "listed");
    rig.sh("mkdir -p outer/src/deep").ok();
    for (script, from) in [
        ("gpurun env", Some("home")),
        ("cd outer; gpurun env", Some("outer")),
        ("cd outer/src/deep; gpurun env", Some("outer")),
        ("cd outer/inner; gpurun env", Some("home")),
        (
            "cd outer; GPURUN_PROFILE_PATH=../listed gpurun env",
            Some("listed"),
        ),
        ("cd outer; GPURUN_PROFILE=a6000 gpurun env", None),
    ] {
        rig.sh(script)
            .has("XLA_FLAGS", from)
            .says_only_the_launch_line();
    }
    rig.write("outer/.gpurun/profiles/default.toml", "\ngpus = 0");
    rig.sh("cd outer; gpurun env")
        .refuses(125, "outer/.gpurun/profiles/default.toml:2: gpus");
}

#[test]
fn a_default_that_nobody_named_can_neither_run_code_nor_take_a_busy_gpu() {
    let rig = Rig::of(1, A6000);
    let file = ".gpurun/profiles/default.toml";
    for (text, setting) in [
        ("[env]\nPATH = 'tools:/usr/bin:/bin'", "PATH"),
        ("unset_env = ['HOME']", "HOME"),
        ("allow_busy = true", "allow_busy"),
        ("ignore_processes = ['*']", "ignore_processes"),
    ] {
        rig.write(file, text);
        for line in ["gpurun true", "gpurun --dry-run", "gpurun list"] {
            rig.sh(line)
                .refuses(125, &format!("default profile sets {setting}, "));
        }
        for named in [
            "-p default",
            "GPURUN_PROFILE=default",
            &format!("-p {file}"),
        ] {
            rig.launch(named).gets("0");
        }
    }
    let harmless = "gpus = 1\nwait = '1m'\nallow_busy = false\n[env]\nOMP_NUM_THREADS = 4";
    rig.write(file, harmless);
    rig.launch("")
        .has("OMP_NUM_THREADS", Some("4"))
        .says(&format!(
            "GPU 0 (NVIDIA RTX A6000), profile {file}, report "
        ));
}

#[test]
fn a_dry_run_runs_and_loads_nothing_from_a_profiles_path() {
    let rig = Rig::of(1, A6000);
    rig.script("tools/git", "#!/bin/sh\necho ran > ran\n");
    rig.write("tools/libcuda.so.1", "This would fail to load.");
    let paths = "[env]\nPATH = 'tools:/usr/bin:/bin'\nLD_LIBRARY_PATH = 'tools'";
    rig.profile("cloned", paths);
    let options = "-p cloned --provenance --check-cuda";
    rig.sh(&format!("gpurun {options} --dry-run"))
        .ok()
        .says("a dry run loads no library from a path that a profile sets");
    rig.launch(options).refuses(123, "tools/libcuda.so.1");
    assert!(!rig.path("ran").exists());
}

#[test]
fn other_names_come_last_and_verify_never_looks() {
    let rig = Rig::of(1, A6000);
    for name in ["a100", "H100", "paper", "mine", "default"] {
        describe(&rig, &format!(".gpurun/profiles/{name}"), "project");
    }
    rig.profile("mine", "[env]\nXLA_FLAGS = 'home'");
    rig.launch("-p a100")
        .refuses(
            122,
            "the built-in profile a100 is used, and not the project's",
        )
        .says(".gpurun/profiles/a100.toml\n");
    rig.launch("-p H100").exits(122);
    rig.launch("-p mine").has("XLA_FLAGS", Some("home"));
    rig.launch("-p papr").refuses(125, "did you mean paper?");
    rig.launch("-p paper --report r.json")
        .has("XLA_FLAGS", Some("project"));
    rig.sh("gpurun report show --command r.json")
        .prints("--profile=paper");

    rig.sh("gpurun verify -p paper r.json")
        .refuses(125, "no profile is named 'paper'")
        .says("give its path: -p .gpurun/profiles/paper.toml");
    rig.sh("gpurun verify -p .gpurun/profiles/paper.toml --require env r.json")
        .ok();
    rig.write(".gpurun/profiles/default.toml", "vendor = 'amd'");
    rig.sh("gpurun verify -p default r.json")
        .refuses(125, "profile default has no rules");

    let listed = rig.sh("gpurun profile list").ok().stdout;
    let is_hidden = |name: &str| {
        let path = format!(".gpurun/profiles/{name}.toml");
        let line = listed.lines().find(|line| line.contains(&path));
        line.expect(&listed).contains("hidden")
    };
    assert_eq!(
        ["default", "paper", "a100", "H100", "mine"].map(is_hidden),
        [false, false, true, true, true]
    );
    rig.sh("gpurun profile show").ok().prints("vendor = 'amd'");
}

#[test]
#[ignore = "needs root"]
fn a_folder_counts_only_if_the_user_root_or_the_working_folders_owner_has_it() {
    let rig = for_everyone(&cards![A6000]);
    describe(&rig, "top/.gpurun/profiles/default", "top");
    describe(&rig, "top/work/.gpurun/profiles/default", "work");
    rig.sh("chmod -R a+rX top; chown 61002 top/work; cd top/work")
        .ok();
    let launch_after = |change: &str| {
        let launch = as_user(61001, "gpurun --no-report env");
        rig.sh(&format!("cd top/work; {change}; {launch}"))
    };
    for owner in [0, 61001, 61002] {
        launch_after(&format!("chown -R {owner} .gpurun"))
            .has("XLA_FLAGS", Some("work"))
            .says_only_the_launch_line();
    }
    for change in [
        "chown 61003 .gpurun/profiles",
        "chown -R 0 .gpurun; chown 61003 .gpurun",
        "mv .gpurun real; chown 0 real; ln -s real .gpurun; chown -h 61003 .gpurun",
    ] {
        launch_after(change)
            .has("XLA_FLAGS", Some("top"))
            .says("ignored: uid 61003 owns it");
    }
    launch_after("chown -h 0 .gpurun; chmod 700 real").says("you may not look inside it");
}

#[test]
fn a_refusal_names_the_file_that_replaced_the_default() {
    let rig = Rig::of(2, A6000);
    let built_in = rig.launch("-n 3").exits(122);
    assert_eq!(
        built_in.stderr.lines().collect::<Vec<_>>(),
        [
            "gpurun: 3 GPUs are needed, but only 2 here can meet profile default",
            "  0, 1  suitable",
            "write --gpus 1-3 to take as many as are free"
        ]
    );
    rig.write(
        ".gpurun/profiles/default.toml",
        "allowed_device_names = ['A100']",
    );
    rig.launch("")
        .refuses(122, "profile default is ")
        .says(".gpurun/profiles/default.toml\n")
        .says("0, 1  NVIDIA RTX A6000; wanted A100");
}

//! `--provenance`: the code and the host, and that it never gets in a launch's way.

use serde_json::json;

use super::*;

const GIT: &str = "git -c user.name=a -c user.email=a@example.org";

fn repository() -> Rig {
    let rig = Rig::of(1, A6000);
    rig.write("repo/train.py", "one\n");
    rig.write("repo/sub/model.py", "two\n");
    rig.sh(&format!(
        "cd repo; git init -q && git add . && {GIT} commit -qm first"
    ))
    .ok();
    rig
}

fn code_in(rig: &Rig, folder: &str) -> Value {
    let line = format!("cd {folder}; gpurun --provenance env");
    rig.sh(&line).says_only_the_launch_line().report()["code"].take()
}

fn head_of(rig: &Rig, folder: &str) -> String {
    let head = rig.sh(&format!("git -C {folder} rev-parse HEAD")).ok();
    head.stdout.trim().into()
}

#[test]
#[ignore = "needs git"]
fn edits_to_tracked_files_make_a_tree_dirty_from_any_subfolder() {
    let rig = repository();
    let clean = code_in(&rig, "repo");
    assert_eq!(
        pick(&clean, &["commit", "dirty"]),
        json!([head_of(&rig, "repo"), false])
    );
    rig.sh("cd repo; touch untracked; touch -d 2001-01-01 train.py")
        .ok();
    assert_eq!(code_in(&rig, "repo/sub"), clean);

    let mut digests = vec![clean["diff_sha256"].clone()];
    let edits = [
        "echo x >> train.py",
        "printf '\\0a' > train.py",
        "printf '\\0b' > train.py",
        "rm train.py",
    ];
    for edit in edits {
        rig.sh(&format!("cd repo; {edit}")).ok();
        let dirty = code_in(&rig, "repo/sub");
        assert_eq!(dirty["dirty"], true, "{edit}");
        assert!(!digests.contains(&dirty["diff_sha256"]), "{edit}");
        digests.push(dirty["diff_sha256"].clone());
        rig.sh("cd repo; git add -u").ok();
        assert_eq!(code_in(&rig, "repo"), dirty, "{edit}");
    }
}

#[test]
#[ignore = "needs git"]
fn a_worktree_has_its_own_commit() {
    let rig = repository();
    rig.sh(&format!(
        "cd repo; git worktree add -q ../tree; cd ../tree; {GIT} commit -q --allow-empty -m second"
    ))
    .ok();
    rig.write("repo/train.py", "edited\n");
    let code = code_in(&rig, "tree");
    assert_eq!(
        pick(&code, &["commit", "dirty"]),
        json!([head_of(&rig, "tree"), false])
    );
    assert_ne!(code["commit"], head_of(&rig, "repo"));
}

#[test]
#[ignore = "needs git"]
fn nothing_in_the_repository_is_written_or_locked() {
    let rig = repository();
    // A stale time makes `git status` and `git diff` rewrite the index. Even a lock that came and
    // went would change the time of the folder.
    rig.sh("touch -d 2001-01-01 repo/train.py repo/.git").ok();
    let state = "ls -lRai --full-time repo/.git | grep -v ' \\.\\.$'";
    let before = rig.sh(state).stdout;
    assert_eq!(code_in(&rig, "repo")["dirty"], false);
    assert_eq!(rig.sh(state).stdout, before);
    rig.write("repo/.git/index.lock", "");
    assert_eq!(code_in(&rig, "repo")["dirty"], false);
}

#[test]
#[ignore = "needs git"]
fn no_commit_and_no_repository_give_null_and_a_warning() {
    let rig = Rig::of(1, A6000).with("GIT_CEILING_DIRECTORIES", "/tmp");
    has_no_code(rig.launch("--provenance"), "not a git repository");
    rig.sh("git init -q").ok();
    has_no_code(
        rig.launch("--provenance"),
        "the repository has no commit yet",
    );
}

#[test]
#[ignore = "needs git"]
fn a_launch_that_waited_records_the_code_that_it_starts_with() {
    let rig = repository();
    let mut holder = rig.hold("");
    let mut waiter = rig.spawn("cd repo; gpurun --provenance --wait --report ../r.json true");
    eventually("a place in the queue", || {
        waiter.stderr().contains("in the queue")
    });
    rig.sh("echo edited > repo/train.py").ok();
    holder.release();
    waiter
        .ended()
        .ok()
        .says("the code changed while this launch waited");
    assert_eq!(rig.json("r.json")["code"]["dirty"], true);

    let mut holder = rig.hold("");
    let mut waiter = rig.spawn("cd repo; gpurun --provenance --wait --report ../r.json true");
    eventually("a place in the queue", || {
        waiter.stderr().contains("in the queue")
    });
    holder.release();
    waiter.ended().ok();
    assert_eq!(rig.json("r.json")["warnings"], json!([]));
}

/// The code that a launch of `command` in `folder` records. Its report and patch are in `out`.
fn code_of(rig: &Rig, folder: &str, command: &str) -> Value {
    let line =
        format!("out=$PWD/out; cd {folder}; gpurun --provenance --report $out/r.json -- {command}");
    rig.sh(&line).ok().says_only_the_launch_line();
    rig.json("out/r.json")["code"].take()
}

fn patch_of(code: &Value) -> String {
    format!(
        "out/patches/{}.patch",
        code["diff_sha256"].as_str().unwrap()
    )
}

#[test]
#[ignore = "needs git"]
fn the_script_decides_the_repository_and_counts_though_untracked() {
    let rig = repository();
    rig.sh(&format!(
        "git init -q results; cd results; {GIT} commit -q --allow-empty -m results"
    ))
    .ok();
    rig.write("repo/train.py", "edited\n");
    let code = code_of(&rig, "results", "true --seed 1 ../repo/train.py");
    assert_eq!(
        pick(&code, &["commit", "dirty", "script"]),
        json!([head_of(&rig, "repo"), true, "train.py"])
    );

    rig.script("bin/wrapper.sh", "#!/bin/sh\n");
    let mut digests = Vec::new();
    for (script, command) in [
        ("results/train_v2.py", "true train_v2.py"),
        ("results/new/main.py", "true -m new.main"),
        ("results/a.py", "sh -c 'true a.py'"),
        ("results/b.py", "../bin/wrapper.sh b.py"),
        ("results/job", "./job"),
        ("spool/slurm_script", "../spool/slurm_script"),
    ] {
        for text in ["#!/bin/sh\n# one\n", "#!/bin/sh\n# two\n"] {
            rig.script(script, text);
            let code = code_of(&rig, "results", command);
            let expected = json!([head_of(&rig, "results"), true]);
            assert_eq!(pick(&code, &["commit", "dirty"]), expected, "{command}");
            assert!(!digests.contains(&code["diff_sha256"]), "{command}");
            digests.push(code["diff_sha256"].clone());
        }
    }
    assert_eq!(code_of(&rig, "results", "true")["dirty"], false);
}

#[test]
#[ignore = "needs git"]
fn the_patch_restores_a_submodules_edits_and_an_untracked_script() {
    let rig = repository();
    let git = format!("{GIT} -c protocol.file.allow=always");
    rig.sh(&format!(
        "git clone -q repo lib; cd repo; {git} submodule -q add ../lib vendor/lib && {git} commit -qm lib"
    ))
    .ok();
    let mut code = code_of(&rig, "repo", "true");
    assert_eq!(code["dirty"], false);
    assert!(!rig.path("out/patches").exists());
    for edit in [
        format!("echo committed >> train.py; {git} commit -qam moved"),
        "echo one >> sub/model.py".into(),
        "printf '\\0two' >> sub/model.py".into(),
    ] {
        rig.sh(&format!("cd repo/vendor/lib; {edit}")).ok();
        let edited = code_of(&rig, "repo", "true");
        assert_eq!(edited["dirty"], true, "{edit}");
        assert_ne!(edited["diff_sha256"], code["diff_sha256"], "{edit}");
        code = edited;
    }

    rig.write("repo/sub/new é.py", "new");
    rig.sh("rm repo/train.py; git config --file repo/.git/config diff.noprefix true")
        .ok();
    let code = code_of(&rig, "repo/sub", "true 'new é.py'");
    let patch = patch_of(&code);
    rig.sh(&format!("stat -c %a {patch}; sha256sum < {patch}"))
        .prints(&format!("600\n{}", code["diff_sha256"].as_str().unwrap()));
    rig.sh(&format!(
        "{git} clone -q --recursive repo fresh && git -C fresh apply ../{patch} && diff -r -x .git repo fresh"
    ))
    .ok();
    let restored = code_of(&rig, "fresh/sub", "true 'new é.py'");
    assert_eq!(restored["diff_sha256"], code["diff_sha256"]);
}

#[test]
#[ignore = "needs git and git-lfs"]
fn lfs_files_and_large_binaries_are_only_hashed() {
    let rig = repository();
    let fill = |file: &str| format!("head -c 3000000 /dev/urandom > {file}");
    rig.sh(&format!(
        "cd repo; git lfs install --local && git lfs track '*.pt' && {} && {} && git add . && {GIT} commit -qm data",
        fill("model.pt"),
        fill("data.bin")
    ))
    .ok();
    let state = "ls -lRai --full-time repo/.git | grep -v ' \\.\\.$'";
    let before = rig.sh(state).stdout;
    rig.sh("touch -d 2001-01-01 repo/model.pt repo/data.bin")
        .ok();
    assert_eq!(code_of(&rig, "repo", "true")["dirty"], false);

    rig.write("repo/train.py", "edited\n");
    let mut code = code_of(&rig, "repo", "true");
    for file in ["model.pt", "model.pt", "data.bin", "data.bin"] {
        rig.sh(&format!("cd repo; {}", fill(file))).ok();
        let edited = code_of(&rig, "repo", "true");
        assert_ne!(edited["diff_sha256"], code["diff_sha256"], "{file}");
        code = edited;
    }
    assert_eq!(code["left_out"], json!(["model.pt", "data.bin"]));
    assert_eq!(rig.sh(state).stdout, before);
    let patch = patch_of(&code);
    rig.sh(&format!(
        "cd repo; git checkout -q train.py && git apply ../{patch}"
    ))
    .ok();
    assert_eq!(rig.read("repo/train.py"), "edited\n");

    rig.sh("rm repo/model.pt repo/data.bin").ok();
    let deleted = code_of(&rig, "repo", "true");
    assert_eq!(deleted["left_out"], code["left_out"]);
    assert_ne!(deleted["diff_sha256"], code["diff_sha256"]);
}

#[test]
#[ignore = "needs git"]
fn a_long_patch_is_not_saved_and_a_slow_one_costs_only_its_hash() {
    let rig = repository();
    rig.sh("seq 300000 > repo/train.py").ok();
    assert!(!rig.path(&patch_of(&code_of(&rig, "repo", "true"))).exists());

    rig.write("repo/.git/info/attributes", "*.py filter=slow\n");
    rig.sh("cd repo; git config filter.slow.clean 'sleep 600'; gpurun --provenance --report ../r.json true")
        .ok()
        .says("has the commit but no patch: git took longer than 5s");
    assert_eq!(
        pick(
            &rig.json("r.json")["code"],
            &["commit", "dirty", "diff_sha256"]
        ),
        json!([head_of(&rig, "repo"), null, null])
    );
}

#[test]
fn the_image_and_the_library_variables_are_recorded() {
    let rig = Rig::of(1, A6000).with("APPTAINER_CONTAINER", "/images/torch.sif");
    rig.write("root/.singularity.d/runscript", "");
    rig.profile(
        "paper",
        "provenance = true\n[env]\nLOADEDMODULES = 'cuda/12.4'",
    );
    let software = rig.launch("-p paper").report()["software"].take();
    let container = json!({"runtime": "apptainer", "image": "/images/torch.sif"});
    assert_eq!(software["container"], container);
    assert_eq!(software["variables"]["LOADEDMODULES"], "cuda/12.4");
    let preload = rig.sh("printf %s $LD_PRELOAD").stdout;
    assert_eq!(software["variables"]["LD_PRELOAD"], preload);
}

#[track_caller]
fn has_no_code(launch: Run, why: &str) {
    let report = launch.gets("0").says(why).report();
    assert_eq!(report.get("code"), Some(&Value::Null));
    assert!(report["warnings"][0].as_str().unwrap().contains(why));
    assert!(
        report["software"]["executable"]
            .as_str()
            .unwrap()
            .ends_with("/env")
    );
}

#[test]
fn a_missing_or_refusing_git_costs_only_the_code() {
    let rig = Rig::of(1, A6000);
    let launch = || rig.sh(&format!("PATH=$PWD/bin {BINARY} --provenance /usr/bin/env"));
    has_no_code(launch(), "git cannot be run: No such file");
    rig.script(
        "bin/git",
        "#!/bin/sh\necho 'fatal: detected dubious ownership' >&2; exit 128",
    );
    has_no_code(launch(), "git said: fatal: detected dubious ownership");
    rig.script("bin/git", "#!/bin/sh\necho hello");
    has_no_code(launch(), "git said: nothing that is a commit");
}

#[test]
fn a_git_that_hangs_is_given_up_and_ended() {
    let rig = Rig::of(1, A6000);
    rig.script("bin/git", "#!/bin/sh\nsleep 600 & echo $! > sleeper; wait");
    has_no_code(
        rig.launch("PATH=$PWD/bin:$PATH --provenance"),
        "git took longer than 5s",
    );
    let status = format!("/proc/{}/status", rig.read("sleeper").trim());
    eventually("git's child to end", || {
        !std::fs::read_to_string(&status).is_ok_and(|status| !status.contains("zombie"))
    });
}

#[test]
fn git_runs_beside_the_probe() {
    // The driver answers only once git has written its description, and git cannot wait for it.
    let rig = Rig::of(1, A6000);
    rig.sh("mv machine cards; mkfifo machine").ok();
    rig.script(
        "bin/git",
        "#!/bin/sh\nexec 3> machine; cp cards new; mv new machine; cat cards >&3; exit 1",
    );
    rig.launch("PATH=$PWD/bin:$PATH --provenance").gets("0");
}

#[test]
fn the_command_sees_no_trace_of_the_search() {
    let rig = Rig::of(1, A6000);
    let script = format!("#!/bin/sh\ncase \"$*\" in *rev-parse*) echo {COMMIT};; esac");
    rig.script("bin/git", &script);
    for state in [
        "",
        "ignore=17",
        "block=17",
        "pending=17",
        "close=0 close=1 close=2",
        "keep=3 keep=9",
    ] {
        for watch in ["", "--watch"] {
            let seen = ["--provenance=false", "--provenance"].map(|flag| {
                let launch = format!("gpurun {watch} {flag} -- process show");
                rig.sh(&format!(
                    "PATH=$PWD/bin:$PATH exec process {state} -- {launch}"
                ))
                .ok();
                rig.sh("grep -av GPURUN_R state").ok().stdout
            });
            assert_eq!(seen[0], seen[1], "{state} {watch}");
            assert_eq!(
                rig.last_report()["code"]["commit"],
                COMMIT,
                "{state} {watch}"
            );
        }
    }
    let children = "exec cat /proc/$$/task/$$/children";
    rig.sh(&format!("gpurun --provenance sh -c '{children}' | wc -c"))
        .prints("0");
}

#[test]
fn the_host_is_described_only_on_request() {
    let rig = Rig::of(1, A6000);
    let plain = rig.launch("").report();
    assert_eq!(pick(&plain, &["code", "software"]), json!([null, null]));
    assert!(plain["host"]["memory_mib"].is_null());
    rig.write("root/proc/meminfo", "MemTotal:       2097152 kB\n");
    rig.profile("paper", "provenance = true");
    let host = rig.launch("-p paper").report()["host"].take();
    assert_eq!(host["memory_mib"], 2048);
    let online = rig.sh("getconf _NPROCESSORS_ONLN").stdout;
    assert_eq!(host["cpu_count"].to_string(), online.trim());
    let model = rig.sh("sed -n 's/^model name.: //p' /proc/cpuinfo").stdout;
    assert_eq!(host["cpu"].as_str(), model.lines().next().map(str::trim));
    let distribution = rig
        .sh(". /etc/os-release; printf %s \"$PRETTY_NAME\"")
        .stdout;
    assert_eq!(host["distribution"], distribution);
}

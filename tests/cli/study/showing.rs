//! `gpurun report show`: finding a run, and the line that repeats it.

use super::*;

#[test]
fn a_run_is_found_by_the_start_of_its_id() {
    let rig = Rig::of(1, A6000).with("GPURUN_REPORT_DIR", "here");
    rig.sh("gpurun report show")
        .refuses(125, "there is no report in here");
    for (path, start) in [("here/z", "abc1"), ("here/a", "abc2"), ("other/b", "ffff")] {
        launch_as(&rig, "", &format!("{path}.json"), |report| {
            report["run_id"] = format!("{start:0<32}").into();
        });
    }
    rig.sh("cp here/z.json here/copy.json").ok();
    for (arguments, start) in [
        ("", "abc2"),
        ("ABC1", "abc1"),
        ("ff other", "ffff"),
        ("other", "ffff"),
    ] {
        rig.sh(&format!("gpurun report show {arguments}"))
            .ok()
            .prints(&format!("{start:0<32}"));
    }
    rig.sh("gpurun report show abc")
        .refuses(125, "2 run ids start with abc");
    rig.sh("gpurun report show ff")
        .refuses(125, "gpurun report show ff FOLDER");
    rig.sh("cp other/b.json abc1; gpurun report show abc1")
        .prints("ffff0000");
}

#[test]
fn diff_takes_run_ids_as_well_as_files() {
    let rig = Rig::new(&cards![A6000, A100]);
    for (line, path, start) in [
        ("-d 0", "gpurun-reports/a", "abc1"),
        ("-d 1", "gpurun-reports/b", "abc2"),
        ("-d 0", "other/c", "ffff"),
    ] {
        launch_as(&rig, line, &format!("{path}.json"), |report| {
            report["run_id"] = format!("{start:0<32}").into();
        });
    }
    let diff = |arguments: &str| rig.sh(&format!("gpurun report diff {arguments}"));
    for arguments in [
        "abc1 abc2",
        "other/c.json ABC2",
        "ff abc2 other gpurun-reports",
        "other abc2",
    ] {
        diff(arguments)
            .exits(1)
            .prints("NVIDIA RTX A6000 -> NVIDIA A100");
    }
    diff("gpurun-reports/a.json ff other").ok();
    diff("abc abc2").refuses(125, "2 run ids start with abc");
    diff("abc1 ff").refuses(125, "no run id in gpurun-reports starts so");
    diff("other/c.json other/c.json other").refuses(125, "is not a run id");
}

#[test]
fn the_printed_line_repeats_the_run() {
    let rig = Rig::of(3, A6000);
    rig.write("my profile.toml", "ecc = false\nallow_busy = true\n");
    let first = r#"XLA_FLAGS='--a=1 --b' gpurun -p './my profile.toml' --model '*A6000' -n 2 --memory 1GiB \
        --wait=1h30m --bind-cpus=false --label "note=it's \$HOME" -- true '' '; touch x' '-n'"#;
    rig.sh(first).ok();
    let line = rig
        .sh("OMP_NUM_THREADS=3 gpurun report show --command")
        .ok();
    assert_eq!(line.stderr, "");
    rig.sh(&format!("export OMP_NUM_THREADS=3; {}", line.stdout))
        .ok();
    let [old, new] = &rig.reports()[..] else {
        panic!("two reports");
    };
    let repeated = ["policy", "variables", "labels", "command"];
    assert_eq!(pick(old, &repeated), pick(new, &repeated));
    rig.sh("echo 'ecc = true' > 'my profile.toml'; gpurun report show --command")
        .ok()
        .says("profile my profile is missing here, or has changed");
}

#[test]
#[ignore = "needs bash"]
fn control_characters_and_odd_bytes_are_repeated_and_never_printed() {
    let rig = Rig::of(1, A6000);
    rig.sh(r#"gpurun true "$(printf 'a\033[2J\n\\b\047\377')" "$(printf 'é\ta')""#)
        .ok();
    let line = rig.sh("gpurun report show --command").ok().hides("\x1b");
    rig.write("again", line.stdout);
    rig.sh("bash again").ok();
    assert_eq!(rig.reports()[0]["command"], rig.reports()[1]["command"]);
}

#[test]
fn what_the_line_cannot_repeat_is_said() {
    let rig = Rig::of(1, A6000);
    rig.sh("gpurun -p a6000 true --password hunter22; mkdir sub; cd sub; gpurun report show --command ../gpurun-reports")
        .prints("gpurun --profile=a6000 -- true --password '***'\n")
        .says("put them back")
        .says("the run was started in /");
    launch_as(&rig, "", "r.json", |it| {
        it["variables"]["LD_PRELOAD"] = "/x.so".into()
    });
    rig.sh("gpurun report show --command r.json")
        .ok()
        .hides("LD_PRELOAD");
    rig.write("six.json", &code_blocks("docs/reports.md", "json")[0]);
    rig.sh("gpurun report show --command six.json")
        .refuses(125, "six.json records no command");
}

#[test]
fn the_packages_are_printed_for_pip_and_nothing_else_is() {
    let rig = Rig::of(1, A6000);
    launch_as(&rig, "", "r.json", |report| {
        built_from(report, false, "2.5.1+cu124");
        let packages = &mut report["software"]["python_packages"];
        packages["our-lab"] = "0.1".into();
        packages["--index-url"] = "1".into();
        packages["odd"] = "1\n-e .".into();
    });
    let listed = rig.sh("gpurun report show --requirements r.json").ok();
    let listed = listed
        .says("left out --index-url")
        .says("left out odd")
        .says("not on PyPI");
    assert_eq!(listed.stdout, "our-lab==0.1\ntorch==2.5.1+cu124\n");
    let line = "gpurun report export --anonymize out r.json; gpurun report show --requirements out/reports";
    assert_eq!(rig.sh(line).ok().stdout, "torch==2.5.1\n");
    rig.sh("gpurun true; gpurun report show --requirements")
        .refuses(125, "records no Python packages");
}

#[test]
#[ignore = "needs git"]
fn the_printed_lines_restore_a_dirty_run_in_a_fresh_clone() {
    let rig = Rig::of(1, A6000);
    rig.write(
        "home/.gitconfig",
        "[user]\nname = a\nemail = a@example.org\n[protocol \"file\"]\nallow = always\n[apply]\nwhitespace = fix\n",
    );
    rig.sh(r#"set -e
        git init -q part; cd part; echo one > model.py; git add .; git commit -qm first; cd ..
        git init -q lab; cd lab; mkdir src; echo a > src/util.py; echo b > gone; echo c > tool
        git submodule -q add ../part part; git add .; git commit -qm first
        echo 'edited  ' >> src/util.py; rm gone; chmod +x tool; echo two >> part/model.py
        printf '\0\1\2' > weights; git add weights; echo true > src/train_v2.sh
        cd src; gpurun --provenance --report ../../res/r.json -- sh train_v2.sh"#)
        .ok();
    let in_place = rig.sh("cd lab/src; gpurun report show --command ../../res/r.json");
    assert_eq!(in_place.ok().stderr, "");

    rig.sh(
        "git clone -q lab \"a 'fresh' clone\"; cd a*clone; git commit -q --allow-empty -m later",
    )
    .ok();
    let show = "cd a*clone; gpurun report show --command ../res/r.json";
    let shown = rig.sh(show).ok().says("the code here is not the run's");
    let (_, lines) = shown.stderr.split_once("in a new worktree:\n").unwrap();
    let (lines, repeat) = (lines.trim_end(), shown.stdout.trim_end());
    let again = rig.path("again.json").display().to_string();
    let repeat = repeat.replace("gpurun ", &format!("gpurun --report {again} "));
    rig.sh(&format!("{lines} && {repeat}")).ok();
    rig.sh("diff -r -x .git lab a*clone-* && test -x a*clone-*/tool")
        .ok();
    let code = |path: &str| {
        pick(
            &rig.json(path)["code"],
            &["commit", "dirty", "diff_sha256", "script"],
        )
    };
    assert_eq!(code("again.json"), code("res/r.json"));

    rig.sh("for patch in res/patches/*.patch; do chmod u+w $patch; echo >> $patch; done")
        .ok();
    rig.sh(show).ok().says("only its commit can be restored");
}

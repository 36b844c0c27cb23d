//! `gpurun report export`, and `verify` on what it makes.

use serde_json::json;

use super::*;

fn exported() -> Rig {
    let rig = Rig::new(&cards![A6000, A100]);
    launch_as(&rig, "-d 0", "res/base/seed 1.json", finished);
    launch_as(&rig, "-d 1", "res/new/seed 1.json", finished);
    rig.launch("-p h100 --report res/no.json").exits(122);
    rig.write("res/metrics.json", "{}");
    rig.sh("gpurun report export out res")
        .ok()
        .says("exported 3 reports of 2 runs to out");
    rig
}

#[test]
fn an_artifact_has_the_reports_a_table_a_summary_and_their_checksums() {
    let rig = exported();
    assert_eq!(
        rig.files("out"),
        ["gpurun.sha256", "reports", "runs.csv", "summary.txt"]
    );
    assert_eq!(
        rig.read("out/reports/new/seed 1.json"),
        rig.read("res/new/seed 1.json")
    );
    assert!(rig.read("out/summary.txt").contains("GPU-hours: 2.00"));
    let listed = rig.sh("cd out; gpurun report list --csv reports").ok();
    assert_eq!(rig.read("out/runs.csv"), listed.stdout);
    assert_eq!(
        rig.sh("cd out; sha256sum --strict -c gpurun.sha256")
            .ok()
            .stdout
            .lines()
            .count(),
        5
    );
    rig.sh("gpurun verify out")
        .ok()
        .prints("The files match out/gpurun.sha256.")
        .prints("2 passed, 0 failed, 1 skipped");
    rig.sh("mkdir plain; stat -c %a plain out | uniq | wc -l")
        .prints("1");
}

#[test]
fn each_file_added_changed_or_missing_fails() {
    let rig = exported();
    let cases = [
        (
            "rm reports/new/*",
            "reports/new/seed 1.json",
            "that it is missing",
        ),
        (
            "gpurun -d 0 --report reports/late.json true",
            "reports/late.json",
            "one that was added",
        ),
        (
            "echo >> reports/no.json",
            "reports/no.json",
            "that it was changed",
        ),
        ("echo >> runs.csv", "runs.csv", "that it was changed"),
        ("touch .notes", ".notes", "one that was added"),
        (
            "rm runs.csv; mkfifo runs.csv",
            "runs.csv",
            "that it was changed",
        ),
        (
            "cp reports/base/* ._a.json",
            "._a.json",
            "one that was added",
        ),
        (
            "cp reports/base/* gpurun.sha256.sig",
            "gpurun.sha256.sig",
            "one that was added",
        ),
        (
            "echo oops >> gpurun.sha256",
            "gpurun.sha256",
            "line 6 is not a SHA-256",
        ),
        (": > gpurun.sha256", "gpurun.sha256", "it lists no file"),
    ];
    for (change, file, found) in cases {
        rig.sh(&format!(
            "rm -rf top; mkdir top; cp -r out top/a; cd top/a; {change}"
        ))
        .ok();
        for folder in ["top", "--exclude top top/a/"] {
            rig.sh(&format!("gpurun verify {folder}"))
                .exits(1)
                .prints(&format!("FAIL top/a/{file}\n  file: "))
                .prints(found)
                .prints(" 1 failed");
        }
        rig.sh("gpurun report export again top")
            .refuses(125, "has been altered");
    }
}

#[test]
fn a_subfolder_or_a_file_is_held_to_the_manifest_too() {
    let rig = exported();
    rig.sh("rm out/reports/new/*; ln -s out/reports/new link")
        .ok();
    for part in ["out/reports", "out/reports/new", "link", "out out/reports"] {
        rig.sh(&format!("gpurun verify {part}"))
            .exits(1)
            .prints("/seed 1.json\n  file: wanted each listed file")
            .prints(" 1 failed");
    }
    rig.sh("cd out/reports; gpurun verify .").exits(1);
    rig.sh("gpurun report export again out/reports")
        .refuses(125, "has been altered");
    rig.sh("gpurun verify out/reports/base out/reports/base/*")
        .ok()
        .prints("The files match");
    rig.sh("cd out/reports/base; cp seed* late.json; echo >> 'seed 1.json'; gpurun verify *")
        .exits(1)
        .prints("FAIL late.json\n  file: wanted only the listed files")
        .prints("FAIL seed 1.json\n  file: wanted the listed contents");
    // A reviewer's own runs, made inside the artifact, are no part of it.
    rig.sh("cd out; gpurun -d 0 --report rerun/ true; gpurun verify rerun")
        .ok();
}

#[test]
fn folders_that_link_to_one_another_are_added_files_and_not_a_maze() {
    let rig = exported();
    rig.sh("cd out; for n in $(seq 40); do mkdir d$n; ln -s ../d$((n + 1)) d$n/a; ln -s ../d$((n + 1)) d$n/b; done")
        .ok();
    rig.sh("gpurun verify out")
        .exits(1)
        .prints("FAIL out/d1/a\n  file: wanted only the listed files")
        .prints("2 passed, 80 failed");
}

#[test]
fn an_artifact_survives_its_signature_its_audit_and_other_systems() {
    let rig = exported();
    rig.sh("cd out; echo x > gpurun.sha256.sig; echo x > .DS_Store; echo x > reports/._no.json")
        .ok();
    rig.sh("cd out; gpurun verify --json . > audit.json && rm audit.json")
        .ok();
    rig.sh("mkdir out/.git; touch out/.git/HEAD; gpurun verify --exclude .git out; rm -r out/.git")
        .prints("OK");
    let manifest = rig.read("out/gpurun.sha256");
    let mut forms = as_editors_save(&manifest);
    forms.push(manifest.replace("  ", " *./").into());
    forms.push(manifest.replace('\n', " \r").into());
    for form in forms {
        rig.write("out/gpurun.sha256", form);
        rig.sh("gpurun verify out").ok();
    }
}

#[test]
fn export_never_overwrites() {
    let rig = exported();
    rig.sh("mkdir empty; touch file; ln -s gone link").ok();
    let before = rig.sh("ls -lRA --full-time").stdout;
    for out in [
        "out", "res/", "empty", "file", "file/", "link", "link/", ".",
    ] {
        rig.sh(&format!("gpurun report export {out} res"))
            .refuses(125, "export never overwrites");
    }
    assert_eq!(rig.sh("ls -lRA --full-time").stdout, before);
}

#[test]
fn export_never_leaves_half_a_folder() {
    let rig = exported();
    rig.sh("mkdir to; trap '' XFSZ; ulimit -f 1; gpurun report export to/a res")
        .refuses(125, "File too large");
    rig.sh("gpurun report export to/a res to/none")
        .refuses(125, "cannot read report to/none");
    rig.sh("gpurun report export to/a to")
        .refuses(125, "there is no report in to");
    assert!(rig.files("to").is_empty());

    // Killed in the middle, it leaves only a hidden draft, which no audit takes for runs.
    rig.sh("ulimit -f 1; ulimit -c 0; exec gpurun report export res/a res")
        .exits(153);
    assert!(rig.files("res")[0].starts_with(".gpurun-export-") && !rig.path("res/a").exists());
    rig.sh("gpurun verify res").ok();

    rig.write("res/cut.json", &rig.read("res/no.json")[..300]);
    rig.sh("gpurun report export to/a res")
        .refuses(125, "res/cut.json: it is cut short");
}

#[test]
fn files_of_one_name_are_numbered_around_the_names_that_are_taken() {
    let rig = Rig::of(1, A6000);
    for path in [
        "a/r.3.json",
        "b/r.json",
        "c/r.json",
        "d/r.json",
        "e/r.2.json",
    ] {
        launch_as(&rig, "", path, |_| {});
    }
    rig.sh("gpurun report export out ?/*.json").ok();
    let expected = ["r.2.2.json", "r.2.json", "r.3.json", "r.4.json", "r.json"];
    assert_eq!(rig.files("out/reports"), expected);
}

#[test]
fn reports_of_one_name_and_of_odd_names_all_arrive() {
    let rig = Rig::of(1, A6000);
    for path in [
        "a/res/r.json",
        "b/res/r.json",
        "a/res/R.json",
        "a/res/x\n\\y.json",
        "a/res/lr0.1",
        "r.json",
    ] {
        launch_as(&rig, "", path, |_| {});
    }
    rig.sh("gpurun report export deep/out a/res b/res r.json")
        .ok();
    let expected = json!([
        "reports/res/r.2.json",
        "reports/res.2/r.json",
        "reports/res/R.json",
        "reports/res/x__y.json",
        "reports/res/lr0.1.json",
        "reports/r.json",
    ]);
    let paths = column(&rig, "deep/out", "path").to_string();
    assert_eq!(paths.replace("deep/out/", ""), expected.to_string());
    rig.sh("cd deep/out; sha256sum -c gpurun.sha256 && gpurun verify .")
        .ok();
}

#[test]
fn the_summary_tells_a_reviewer_what_was_the_same_and_what_varied() {
    let rig = Rig::of(1, A6000);
    for (day, line) in [(1, ""), (2, ""), (3, "OMP_NUM_THREADS=4")] {
        launch_as(&rig, line, &format!("res/{day}.json"), |report| {
            report["time"] = format!("2027-01-0{day}T09:00:00.000Z").into();
            finished(report);
            built_from(report, false, "2.5.1");
            for name in ["a", "b", "c", "d", "e", "f"] {
                report["software"]["python_packages"][name] = "1".into();
            }
            if day == 3 {
                report["code"]["commit"] = "ab".repeat(20).into();
                report["run"]["libraries"] = Value::Null;
            } else {
                report["run"]["libraries"] =
                    json!([{"name": "libnccl", "path": "/x", "build_id": "77"}]);
            }
        });
    }
    rig.sh("gpurun -p h100 --report res/refused.json true")
        .exits(122);
    rig.write("res/patches/d1.patch", "unpublished");
    rig.sh("gpurun report export out res").ok();
    assert_eq!(
        rig.files("out/reports"),
        ["1.json", "2.json", "3.json", "refused.json"]
    );

    let summary = rig.read("out/summary.txt");
    println!("{summary}");
    let paragraph = |heading: &str| {
        let found = summary
            .split("\n\n")
            .find_map(|it| it.strip_prefix(heading));
        found
            .unwrap()
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(
        paragraph("For a paper:"),
        "The 3 runs took 3.00 GPU-hours on NVIDIA RTX A6000, and the GPUs drew 1.50 kWh."
    );
    let same = paragraph("The same in every run:");
    for part in [
        "gpus.name NVIDIA RTX A6000",
        "torch 2.5.1",
        "Python packages 6 that",
    ] {
        assert!(same.contains(part), "{same}");
    }
    assert_eq!(
        paragraph("The same in every run that recorded it:"),
        "run.libraries.libnccl build 77 (2 runs)"
    );
    assert_eq!(
        paragraph("Varied:"),
        format!(
            "code.commit {COMMIT} (2 runs) {} (1 run) variables.OMP_NUM_THREADS unset (2 runs) 4 (1 run)",
            "ab".repeat(20)
        )
    );
    assert_eq!(
        paragraph("Unknown, so it may have varied:"),
        "GPU libraries in 1 run"
    );

    rig.launch("--report res/unwatched.json").ok();
    rig.sh("gpurun report export more res; cat more/summary.txt")
        .prints("The 4 runs took at least 3.00 GPU-hours");
}

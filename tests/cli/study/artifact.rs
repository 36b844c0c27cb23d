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

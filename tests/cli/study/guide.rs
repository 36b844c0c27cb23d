//! The study of docs/auditing.md, from its sweep to its signed artifact.

use super::*;

const GUIDE: &str = "docs/auditing.md";

/// Stands for `python train.py --arm ARM --seed SEED`. One run crashes, and somebody edits the code
/// before the last.
const TRAINING: &str = r#"
card 0 procs=$$:18640; sampled; card 0 procs=
[ "$2 $4" != "method 1" ] || { echo '# edited' >> train.py; exit 1; }
"#;

/// Runs the guide's sweep, and stretches each run's seconds to the hours that the guide shows.
fn swept() -> Rig {
    let rig = Rig::live(&cards![A6000 + "watts=250"], "");
    rig.job(TRAINING);
    // A shell plays Python, and has one package when gpurun asks.
    let packages = r#"[["torch-2.5.1.dist-info", "Name: torch\nVersion: 2.5.1"]]"#;
    let python = format!("#!/bin/sh\n[ $1 = -B ] || exec sh \"$@\"\nprintf %s '{packages}'\n");
    rig.script("bin/python", &python);
    rig.write("train.py", ". ./job\n");
    let commit = "git -c user.name=a -c user.email=a@example.org commit -qm first";
    rig.sh(&format!("git init -q && git add train.py && {commit}"))
        .ok();
    rig.sh(&format!(
        "PATH=$PWD/bin:$PATH\n{}",
        code_blocks(GUIDE, "sh")[0]
    ))
    .ok();
    let runs = [
        ("baseline/1", 2.0),
        ("baseline/2", 2.0),
        ("method/1", 0.5),
        ("method/2", 3.0),
    ];
    for (number, (name, hours)) in (1..).zip(runs) {
        let path = format!("results/{name}.json");
        let mut report = rig.json(&path);
        report["time"] = format!("2027-01-0{number}T09:00:00.000Z").into();
        report["run"]["libraries"] = json!([{
            "name": "libcudnn", "path": "/opt/lib/libcudnn.so.9", "version": "9.1.0.70", "build_id": "5c".repeat(20),
        }]);
        // The tests themselves may run in a container.
        report["software"]["container"] = Value::Null;
        report["run"]["seconds"] = (hours * 3600.0).into();
        report["run"]["gpus"][0]["energy_joules"] = ((hours * 3600.0 * 250.0) as u64).into();
        rig.write(&path, report.to_string());
    }
    rig
}

/// Run ids and hashes differ from one sweep to the next.
fn without_ids(text: &str) -> String {
    let is_id = |word: &str| {
        let digits = word.trim_end_matches("...");
        digits.len() >= 8 && digits.chars().all(|c| c.is_ascii_hexdigit())
    };
    let words = text.split_inclusive([' ', '\n']);
    words
        .map(|word| if is_id(word.trim()) { "ID " } else { word })
        .collect()
}

#[test]
#[ignore = "needs git and ssh-keygen"]
fn the_study_goes_as_the_guide_shows() {
    let rig = swept();
    // The guide has its own names for the repository and for the worktree of the run that crashed.
    let repository = rig.path("").canonicalize().unwrap().display().to_string();
    let crashed = rig.json("results/method/1.json");
    let worktree = format!("{repository}-{:.12}", crashed["run_id"].as_str().unwrap());
    let mut unlike_the_guide = String::new();
    for transcript in code_blocks(GUIDE, "console") {
        let (command, shown) = transcript.split_once('\n').unwrap();
        let printed = rig.sh(&format!("{} 2>&1", &command[2..])).stdout;
        let printed = printed.replace(&worktree, "/srv/lab-2fa6f5d010c8");
        let printed = printed.replace(&repository, "/srv/lab");
        if without_ids(&printed) != without_ids(shown) {
            unlike_the_guide += &format!("\n```console\n{command}\n{printed}```\n");
        }
    }
    assert!(unlike_the_guide.is_empty(), "{unlike_the_guide}");

    let scripts = code_blocks(GUIDE, "sh");
    let (sign, check) = (&scripts[1], &scripts[2]);
    rig.sh("mkdir -p home/.ssh; ssh-keygen -q -t ed25519 -N '' -f home/.ssh/id_ed25519")
        .ok();
    rig.sh(sign).ok();
    rig.sh(check).ok().prints("OK: 4 passed");

    // The crashed run is dropped and a new one put in. Mending the list then breaks the signature.
    rig.sh(
        "rm artifact/reports/method/1.json; gpurun --report artifact/reports/method/3.json true",
    )
    .ok();
    rig.sh(check)
        .exits(1)
        .prints("that it is missing")
        .prints("one that was added");
    rig.sh(
        "cd artifact; sha256sum reports/*/* runs.csv summary.txt > gpurun.sha256; gpurun verify .",
    )
    .ok();
    rig.sh(check).exits(255).says("verification failed");
}

#[test]
fn the_reference_names_every_column() {
    let reference = document("docs/reports.md");
    let csv = Rig::bare().sh("gpurun report list --csv").ok().stdout;
    for column in csv.trim().split(',') {
        assert!(reference.contains(&format!("`{column}`")), "{column}");
    }
}

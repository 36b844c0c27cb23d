//! `gpurun report list --commands`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::*;

const AGAIN: &str = "gpurun report list --latest --where 'end!=ok' --commands";

#[test]
fn the_failures_of_a_sweep_are_run_again_from_any_folder() {
    let rig = Rig::of(1, A6000);
    // It reads its input to the end, as ssh or ffmpeg would.
    rig.write(
        "lab/train",
        "cat > /dev/null; echo $1 $OMP_NUM_THREADS >> done; [ $1 = 2 -o -e fixed ]",
    );
    rig.write("lab/.gpurun/profiles/ours.toml", "watch = true\n");
    rig.sh("cd lab; for seed in 1 2 3; do
        OMP_NUM_THREADS=4 gpurun -p ours --report ../res/$seed.json --label seed=$seed sh train $seed
        done; rm done; touch fixed")
        .ok();
    let again = format!("cd /; {AGAIN} '{}'", rig.path("res").display());
    rig.sh(&again).ok().says_lines(0);
    rig.sh(&format!("{again} | GPURUN_REPORT_DIR=elsewhere sh"))
        .ok();
    assert_eq!(rig.read("lab/done"), "1 4\n3 4\n");
    assert_eq!(
        column(&rig, "--latest res", "labels.seed"),
        json!(["2", "1", "3"])
    );
    assert_eq!(rig.sh(&again).ok().says("No run matches").stdout, "");
}

/// Launches with every byte there is in its folder, its arguments and a label, and repeats that in `shell`.
fn repeats_every_byte(shell: &str) {
    let rig = Rig::of(1, A6000);
    let bytes: Vec<u8> = (1..=255).filter(|&byte| byte != b'/').collect();
    let folder = rig
        .path("-top")
        .join(OsStr::from_bytes(&[&bytes[..], b"\n"].concat()));
    std::fs::create_dir_all(&folder).unwrap();
    let text = String::from_utf8_lossy(&bytes);
    let awkward = [
        "",
        "\n",
        "a\n\n",
        "'\n'",
        "-n",
        "~",
        "$(touch x)",
        "a\\",
        "#",
        "*",
        "é\u{202e}",
    ];
    let mut launch = rig.command(env!("CARGO_BIN_EXE_gpurun"));
    launch.current_dir(&folder).env("XLA_FLAGS", "a\nb");
    launch.args([&format!("--label=-k={text}"), "--", "true"]);
    launch.args(awkward).arg(OsStr::from_bytes(&bytes));
    Run::new("launch", launch.output().unwrap()).ok();

    let line = rig.sh("gpurun report list --commands ./-top").ok().stdout;
    assert!(
        !line.strip_suffix('\n').unwrap().contains(char::is_control),
        "{line}"
    );
    rig.write("again", line);
    rig.sh(&format!("{shell} < again")).ok();
    let files = std::fs::read_dir(folder.join("gpurun-reports")).unwrap();
    let files = files.flat_map(|file| std::fs::read(file.unwrap().path()));
    let reports = files.flat_map(|bytes| serde_json::from_slice::<Value>(&bytes));
    let repeated = ["working_directory", "command", "labels", "variables"];
    let launches: Vec<Value> = reports.map(|report| pick(&report, &repeated)).collect();
    assert_eq!(launches.len(), 2);
    assert_eq!(launches[0], launches[1]);
    assert_eq!(listing(&rig, "--latest ./-top")["totals"]["runs"], 1);
}

#[test]
fn a_line_is_one_line_whatever_the_run_was_given() {
    repeats_every_byte("sh");
}

#[test]
#[ignore = "needs bash and zsh"]
fn other_shells_read_the_line_alike() {
    for shell in ["bash", "LC_ALL=C.UTF-8 bash", "zsh"] {
        repeats_every_byte(shell);
    }
}

#[test]
fn a_folder_that_is_gone_costs_only_its_own_line() {
    let rig = Rig::of(1, A6000).with("GPURUN_REPORT_DIR", "../res");
    rig.sh("for name in a b c; do mkdir $name; cd $name; gpurun touch ran-$name; rm ran-*; cd ..; done; rmdir b")
        .ok();
    rig.sh("gpurun report list --commands res | sh");
    assert_eq!(
        rig.sh("find . -name 'ran-*' | sort").stdout,
        "./a/ran-a\n./c/ran-c\n"
    );
}

#[test]
fn what_a_line_cannot_safely_repeat_is_left_out() {
    type Change = fn(&mut Value);
    let cases: [(&str, Change, &str); 10] = [
        ("--label password=hunter22", |_| {}, "a secret was masked"),
        (
            "",
            |it| it["command"] = json!(["x", "--token", "***"]),
            "a secret was masked",
        ),
        (
            "",
            |it| it["variables"]["XLA_FLAGS"] = "--key=***".into(),
            "a secret was masked",
        ),
        (
            "",
            |it| it["uid"] = 61001.into(),
            "it is another user's report",
        ),
        ("", |it| it["attached"] = true.into(), "it was attached"),
        (
            "",
            |it| it["outcome"] = "dry_run".into(),
            "it was a dry run",
        ),
        (
            "",
            |it| it["anonymized"] = true.into(),
            "it is an exported copy",
        ),
        (
            "",
            |it| it["working_directory"] = "-".into(),
            "its report does not tell",
        ),
        (
            "",
            |it| it["command"] = json!(["a\0b"]),
            "its report does not tell",
        ),
        (&rank(0, 2), |_| {}, "only its launcher"),
    ];
    let rig = Rig::of(1, A6000);
    rig.sh("gpurun --report res/ echo plain").ok();
    for (line, change, reason) in cases {
        let report = launch_as(&rig, line, "res/r.json", change);
        let id = report["run_id"].as_str().unwrap();
        let ran =
            rig.sh("gpurun report list --commands res | sed 's/--report=[^ ]*/--no-report/' | sh");
        let ran = ran
            .ok()
            .says(&format!("left out 1 run ({id:.8}): {reason}"));
        assert_eq!(ran.stdout, "plain\n");
    }
    rig.sh("rm res/r.json; gpurun report export out res; gpurun report list --commands out")
        .refuses(0, "it is an exported copy");
    let _running = rig.hold("--watch");
    rig.sh(AGAIN).refuses(0, "it is still running");
}

#[test]
#[ignore = "needs root"]
fn a_report_that_another_user_planted_is_not_run() {
    let rig = Rig::of(1, A6000);
    rig.sh("gpurun --report res/r.json true; chown 61001 res/r.json; gpurun report list --commands res")
        .refuses(0, "it is another user's report");
}

#[test]
fn no_work_is_done_twice() {
    let rig = Rig::of(1, A6000);
    rig.sh("gpurun --watch gpurun --watch false").exits(1);
    rig.sh("gpurun --watch -n 2 gpurun --watch false")
        .exits(122);
    assert_eq!(
        column(&rig, "--latest", "end"),
        json!(["failed", "failed", "not_started"])
    );
    let lines = rig.sh(AGAIN).ok().stdout;
    assert!(
        lines.ends_with(" -- gpurun --watch false) </dev/null\n"),
        "{lines}"
    );
    assert_eq!(lines.lines().count(), 1, "{lines}");
}

#[test]
fn a_refusal_is_repeated_with_the_variables_of_today() {
    let rig = Rig::of(1, A6000);
    let mut holder = rig.hold("--no-report");
    rig.sh("export OMP_NUM_THREADS=4; gpurun env").exits(121);
    holder.release();
    rig.sh(&format!("export OMP_NUM_THREADS=4; {AGAIN} | sh"))
        .has("OMP_NUM_THREADS", Some("4"));
}

#[test]
fn a_detached_run_is_repeated_detached() {
    let rig = Rig::of(1, A6000);
    let ends_as = |end: &str| eventually(end, || column(&rig, "--latest", "end") == json!([end]));
    rig.sh("gpurun --detach --label seed=1 cat input").ok();
    ends_as("failed");
    rig.sh("gpurun report show")
        .prints("  | cat: input: No such file");
    rig.write("input", "");
    let id = rig.sh(&format!("{AGAIN} | sh")).ok().stdout;
    ends_as("ok");
    let log = rig.path(&format!("gpurun-reports/{}.log", id.trim()));
    assert_eq!(
        column(&rig, "--latest", "log"),
        json!([log.canonicalize().unwrap()])
    );
}

#[test]
fn a_simulated_run_takes_no_real_gpu() {
    let rig = Rig::of(1, A6000);
    rig.sh(&format!("gpurun --simulate lab true; {AGAIN} | sh"))
        .ok()
        .says("repeated with --simulate lab");
    assert_eq!(column(&rig, "", "simulated"), json!([true, true]));
}

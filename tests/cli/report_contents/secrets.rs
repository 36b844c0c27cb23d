//! Secrets stay out of reports, and the settings of an experiment stay in.

use serde_json::json;

use crate::rig::*;

/// Command lines as people type them, with each secret between `«` and `»`.
const COMMAND_LINES: &str = include_str!("command_lines.txt");

/// Made-up secrets of the usual shapes. They are put together here so that no scanner takes them for real.
fn with_secrets(line: &str) -> String {
    let random = "s3cr3tQw8Zr5Lm2Xv7Nb4Kd9";
    let secrets = [
        ("%RANDOM", random.into()),
        ("%HEX", "5ec2e7".repeat(7)[..40].into()),
        (
            "%UUID",
            ["5ec2e7aa", "5ec2", "4e7a", "b5ec", "2e75ec2e7aa1"].join("-"),
        ),
        ("%HF", format!("hf_{random}")),
        (
            "%JWT",
            ["eyJhbGciOiJub25lIn0", "eyJzdWIiOiJhbmEifQ", random].join("."),
        ),
        ("%SLACK", ["hooks", "slack", "com/services"].join(".")),
    ];
    let line = line.to_owned();
    secrets
        .iter()
        .fold(line, |line, (name, secret): &(_, String)| {
            line.replace(name, secret)
        })
}

/// What a dry run prints for a command. Nothing is looked up beyond its program, and nothing runs.
fn dry_run(rig: &Rig, command: &[&str]) -> Run {
    let mut gpurun = rig.command(BINARY);
    gpurun.args(["--dry-run", "--"]).args(command);
    Run::new(&command.join(" "), gpurun.output().unwrap()).ok()
}

/// The report must have `***` for each marked secret, and every other character as it was. Returns what it has
/// instead, if it is wrong.
fn fault(rig: &Rig, marked: &[&str]) -> Option<String> {
    let typed: Vec<String> = marked
        .iter()
        .map(|word| word.replace(['«', '»'], ""))
        .collect();
    let typed: Vec<&str> = typed.iter().map(String::as_str).collect();
    let expected: Vec<String> = marked.iter().map(|word| masked(word)).collect();
    let run = dry_run(rig, &typed);
    let found = &run.json()["command"];
    (*found != json!(expected) || run.stdout.contains("s3cr3t"))
        .then(|| format!("{marked:?}\n  {found}"))
}

fn masked(word: &str) -> String {
    let kept: Vec<&str> = word.split(['«', '»']).step_by(2).collect();
    kept.join("***")
}

#[test]
fn command_lines_lose_their_secrets_and_nothing_else() {
    let rig = Rig::of(1, A6000);
    let lines = COMMAND_LINES
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'));
    let lines: Vec<String> = lines.map(with_secrets).collect();
    let mut faults = Vec::new();
    for line in &lines {
        let words = rig
            .sh(&format!(r"set -f; printf '%s\0' {line}"))
            .ok()
            .stdout;
        // Behind `echo` they are only text, so gpurun has nothing to say of the programs that they name.
        let command: Vec<&str> = ["echo"]
            .into_iter()
            .chain(words.split_terminator('\0'))
            .collect();
        faults.extend(fault(&rig, &command));
        if !line.contains(['"', '\'']) {
            faults.extend(fault(&rig, &["echo", "-c", line]));
        }
    }
    faults.extend(fault(&rig, &["sh", "-c", "run --hf-token \\\n  «s3cr3t»"]));
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    let with_a_secret = lines.iter().filter(|line| line.contains('«')).count();
    assert!(
        with_a_secret * 2 <= lines.len(),
        "{with_a_secret} of {}",
        lines.len()
    );
}

#[test]
fn the_value_of_a_secret_variable_is_masked_wherever_it_stands() {
    let rig = Rig::of(1, A6000)
        .with("LAB_API_KEY", "s3cr3t-of-the-lab")
        .with("DB_PASSWORD", "postgres")
        .with("MAX_TOKENS", "100000")
        .with("GOOGLE_APPLICATION_CREDENTIALS", "/etc/lab.json");
    rig.profile(
        "p",
        "[env]\nSITE_TOKEN = 'site-s3cr3t'\nSITE = 'https://host/site-s3cr3t'",
    );
    let arguments =
        "$LAB_API_KEY -k$LAB_API_KEY site-s3cr3t $DB_PASSWORD $MAX_TOKENS /etc/lab.json";
    let run = rig.sh(&format!(
        "gpurun -p p --dry-run --label k=$LAB_API_KEY -- true {arguments}"
    ));
    assert_eq!(
        run.hides("s3cr3t").json()["command"],
        json!([
            "true",
            "***",
            "-k***",
            "***",
            "postgres",
            "100000",
            "/etc/lab.json"
        ])
    );
}

#[test]
fn a_secret_in_the_place_of_the_program_is_in_no_warning_or_error() {
    let rig = Rig::of(1, A6000);
    for program in [
        "HF_TOKEN=«s3cr3t»",
        "PASSWORD=«two s3cr3t»",
        "train --token «s3cr3t»",
    ] {
        assert_eq!(fault(&rig, &[program, "python"]), None);
    }
    let report = dry_run(&rig, &["HF_TOKEN=s3cr3t", "python"]).json();
    assert!(
        report["warnings"][0]
            .as_str()
            .unwrap()
            .contains("HF_TOKEN=***")
    );
    rig.sh("gpurun 'PASSWORD=two s3cr3t' python")
        .refuses(127, "PASSWORD=");
    assert!(!rig.last_report().to_string().contains("s3cr3t"));
}

#[test]
fn profiles_that_differ_in_a_seed_are_told_apart() {
    let rig = Rig::of(1, A6000);
    for seed in [1, 2] {
        rig.profile("p", format!("[env]\nPRNG_KEY = {seed}\n"));
        rig.launch(&format!("-p p --report {seed}.json")).ok();
    }
    rig.sh("gpurun report diff 1.json 2.json")
        .exits(1)
        .prints("policy.env.PRNG_KEY  1 -> 2");
}

#[test]
fn a_description_and_bytes_that_are_not_text_lose_their_secrets_too() {
    let rig = Rig::of(1, A6000);
    rig.profile("p", "description = 'data from https://ana:s3cr3t@host/'");
    let report = rig
        .sh(r#"gpurun -p p --dry-run -- true "$(printf 'token=\377s3cr3t')""#)
        .json();
    assert_eq!(report["command"], json!(["true", "token=***"]));
    assert_eq!(
        report["policy"]["description"],
        "data from https://ana:***@host/"
    );
}

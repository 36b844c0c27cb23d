//! Secrets stay out of reports, and the settings of an experiment stay in.

use serde_json::json;

use crate::rig::*;

/// What a dry run prints for a command. Nothing is looked up beyond its program, and nothing runs.
fn dry_run(rig: &Rig, command: &[&str]) -> Run {
    let mut gpurun = rig.command(BINARY);
    gpurun.args(["--dry-run", "--"]).args(command);
    Run::new(&command.join(" "), gpurun.output().unwrap()).ok()
}

/// Checks commands in which each secret stands between `«` and `»`. The report must have `***`
/// there, and every other character as it was.
#[track_caller]
fn check(commands: &[&[&str]]) {
    let rig = Rig::of(1, A6000);
    for command in commands {
        let typed: Vec<String> = command
            .iter()
            .map(|word| word.replace(['«', '»'], ""))
            .collect();
        let typed: Vec<&str> = typed.iter().map(String::as_str).collect();
        let expected: Vec<String> = command.iter().map(|word| masked(word)).collect();
        let run = dry_run(&rig, &typed);
        assert_eq!(run.json()["command"], json!(expected));
        assert!(!run.stdout.contains("s3cr3t"), "{}", run.stdout);
    }
}

fn masked(word: &str) -> String {
    let kept: Vec<&str> = word.split(['«', '»']).step_by(2).collect();
    kept.join("***")
}

#[test]
fn a_secret_in_the_place_of_the_program_is_in_no_warning_or_error() {
    check(&[
        &["HF_TOKEN=«s3cr3t»", "python"],
        &["PASSWORD=«two s3cr3t»", "python"],
        &["train --token «s3cr3t»"],
    ]);
    let rig = Rig::of(1, A6000);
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
fn headers_lose_their_credentials() {
    check(&[
        &["curl", "-H", "Authorization: token «s3cr3t»", "host"],
        &["curl", "-H", "authorization:Custom «s3cr3t»"],
        &[
            "curl",
            "-H",
            "Authorization: «s3cr3t»",
            "-H",
            "PRIVATE-TOKEN:«s3cr3t»",
        ],
        &["sh", "-c", "curl -H 'Authorization: token «s3cr3t»' host"],
        &[
            "python",
            "-c",
            "get(url, headers={'Authorization': 'Basic «s3cr3t»'})",
        ],
    ]);
}

#[test]
fn logins_lose_their_keys_and_passwords() {
    check(&[
        &["wandb", "login", "«KEY»"],
        &[
            "/venv/bin/wandb",
            "login",
            "--relogin",
            "--host",
            "https://host",
            "«s3cr3t»",
        ],
        &["sh", "-c", "wandb login --relogin «KEY» && python train.py"],
        &["tool", "login", "«s3cr3t»"],
        &["curl", "-u", "user:«pass»", "--user=ana:«s3cr3t»"],
        &[
            "sh",
            "-c",
            "curl -u 'user:«a s3cr3t»' host; curl -u user:«pass» host",
        ],
        &["docker", "login", "registry.example.org"],
        &["docker", "run", "-u", "1000:1000", "image"],
        &["python", "-u", "train.py"],
    ]);
}

#[test]
fn names_and_shapes_of_credentials_are_masked() {
    check(&[
        &[
            "env",
            "MYSQL_PWD=«x»",
            "DB_PASS=«hunter»",
            "AWS_SECRET_ACCESS_KEY=«x»",
            "PWD=/home",
        ],
        &[
            "train",
            "--key",
            "«s3cr3t»",
            "--wandb-key",
            "«x»",
            "--pass",
            "«hunter»",
        ],
        &[
            "python",
            "-c",
            "login('«hf_0123456789abcdefghijklmn»'); train()",
        ],
        &[
            "python",
            "-c",
            "os.environ['HF_TOKEN'] = «'s3cr3t'»; run(['--token', «'s3cr3t'»])",
        ],
        &[
            "train",
            "--cache-token",
            "«s3cr3t»",
            "--image-token",
            "<image>",
        ],
        &["curl", "https://host/f?sv=1&sig=«s3cr3t»&se=2"],
    ]);
}

#[test]
fn settings_with_names_like_secrets_are_kept() {
    check(&[
        &[
            "train",
            "--prng-key",
            "42",
            "--num-pass",
            "3",
            "--sig",
            "0.5",
            "--pass",
            "2",
        ],
        &[
            "train",
            "--image_key",
            "pixel",
            "model.first_stage_key=jpg",
            "--key",
            "layer4",
        ],
        &[
            "train",
            "--password-file",
            "/run/pw",
            "--no-auth",
            "data/",
            "image=secret:latest",
        ],
        &[
            "sh",
            "-c",
            "train --prng-key 42 --sig=0.5 --token $HF_TOKEN --api-key \"$(cat key)\"",
        ],
    ]);
}

#[test]
fn what_follows_a_secret_is_kept() {
    check(&[
        &["eval", "--model_args", "a=1,token=«x»,revision=v2"],
        &["eval", "--model_args", "token=«x»,revision=v2,api_key=«y»"],
        &["eval", "--password=«a,b; s3cr3t»", "--lr", "3"],
        &["sh", "-c", "export HF_TOKEN=«x»;./train.sh"],
        &[
            "bash",
            "-lc",
            "HF_TOKEN=«x»&&a --token «y»|b; (c --token «'s3cr3t; z'»)",
        ],
        &[
            "python",
            "-c",
            "load(token=«\"a\\\"s3cr3t\"», revision='v2')",
        ],
    ]);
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

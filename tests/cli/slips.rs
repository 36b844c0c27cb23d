//! Things that people type and did not mean: each gets a hint, and following the hint works.

use crate::rig::*;

const LOOK_AROUND: &str =
    "see `gpurun list` for what is here, and `gpurun profile list` for other profiles";

/// What a message says after these words, to the end of its line.
#[track_caller]
fn after<'a>(run: &'a Run, words: &str) -> &'a str {
    let (_, rest) = (run.stderr.split_once(words)).unwrap_or_else(|| panic!("{}", run.stderr));
    rest.lines().next().unwrap()
}

#[test]
fn a_file_that_is_there_is_told_how_to_run() {
    let rig = Rig::of(1, A6000);
    rig.script("bin/python", "#!/bin/sh\nexec sh \"$1\"\n");
    rig.script("job", "#!/bin/sh\nenv\n");
    for name in ["train.py", "my sweep.sh", "plain"] {
        rig.write(name, "env\n");
    }
    for (typed, code) in [
        ("train.py", 127),
        ("./train.py", 126),
        ("'my sweep.sh'", 127),
        ("job", 127),
    ] {
        let refused = rig.sh(&format!("PATH=bin:$PATH gpurun {typed}"));
        let refused = refused.refuses(code, "the file is there");
        let hint = after(&refused, "on PATH: ");
        rig.sh(&format!("PATH=bin:$PATH {hint}")).gets("0");
    }
    let refused = rig.sh("gpurun plain").exits(127);
    rig.sh(&after(&refused, "executable: ").replace(", and then", ";"))
        .gets("0");
    rig.sh("gpurun absent.py")
        .refuses(127, "absent.py")
        .says_lines(1);
}

#[test]
fn the_words_of_other_tools_lead_to_gpuruns() {
    let rig = Rig::of(1, A6000);
    for (typed, hint) in [
        ("status", "did you mean gpurun list?"),
        ("queue", "did you mean gpurun list?"),
        ("history", "did you mean gpurun report list?"),
        ("run python t.py", "did you mean gpurun -- COMMAND?"),
        ("stop 7", "kill the pid"),
        ("A6000 python t.py", "gpurun -p a6000 -- COMMAND"),
        ("CUDA_VISIBLE_DEVICES=0 t.py", "a mask goes before gpurun"),
    ] {
        rig.sh(&format!("PATH={} gpurun {typed}", tools().display()))
            .refuses(127, hint);
    }
}

#[test]
fn a_model_that_is_a_profiles_name_leads_to_the_profile() {
    let rig = Rig::new(&cards![A6000, A100]);
    for (model, profile, mask) in [("a6000", "a6000", "0"), ("'NVIDIA A100'", "a100", "1")] {
        rig.launch(&format!("--model {model}"))
            .refuses(122, &format!("write -p {profile} instead"));
        rig.launch(&format!("-p {profile}")).gets(mask);
    }
    // Not where it would fail too, or would take the place of other rules.
    rig.launch("--model h100").exits(122).ends_with(LOOK_AROUND);
    rig.profile("ecc", "ecc = true");
    rig.launch("-p ecc --model a100")
        .exits(122)
        .ends_with(LOOK_AROUND);
}

#[test]
fn an_unknown_key_is_never_told_to_try_its_opposite() {
    let rig = Rig::of(1, A6000);
    for (key, advice) in [
        ("denied_uuids", "withhold it in the host file"),
        ("excluded_physical_gpu_indices", "withhold it"),
        ("disallowed_device_names", "withhold it"),
        ("blacklist", "withhold it"),
        ("max_total_memory", "no upper limit"),
        ("no_mig", "no key has a negative form"),
        ("set_env", "the nearest valid key is `env`"),
        ("alowed_uuids", "the nearest valid key is `allowed_uuids`"),
    ] {
        rig.profile("lab", format!("{key} = ['x']"));
        rig.launch("-p lab").refuses(125, advice);
    }
}

#[test]
fn every_subcommand_takes_quiet_and_verbose() {
    let rig = Rig::of(1, A6000);
    rig.launch("").ok();
    for subcommand in ["list", "verify .", "report list", "profile list"] {
        for line in [format!("{subcommand} -q"), format!("-v {subcommand}")] {
            rig.sh(&format!("gpurun {line}")).ok();
        }
    }
    rig.sh("gpurun list -v").says("profile default is built-in");
}

#[test]
fn a_flag_is_not_taken_for_a_like_one_that_means_something_else() {
    let rig = Rig::of(4, A6000);
    for flag in ["--gpu 3", "--gpu=3", "--gpu_id 3", "-g 3"] {
        rig.launch(flag).refuses(125, "to take GPU 3, write -d 3");
    }
    for (line, advice) in [
        ("--no-watch true", "write --watch=false"),
        ("report list --label arm=a", "write --where labels.arm=a"),
        ("list --pids --label=arm=a", "write --where labels.arm=a"),
        ("report list --failed", "write --where end=failed"),
    ] {
        rig.sh(&format!("gpurun {line}")).refuses(125, advice);
    }
}

#[test]
fn the_rare_flags_come_last_in_the_help() {
    for command in ["", "list"] {
        let help = Rig::bare().sh(&format!("gpurun {command} --help")).stdout;
        let flags = help.lines().filter(|line| line.starts_with("      --"));
        let flags: Vec<&str> = flags
            .filter_map(|it| it.split_whitespace().next())
            .collect();
        let rare = [
            "--combined-memory",
            "--workers",
            "--headroom",
            "--first-gpu-headroom",
        ];
        assert_eq!(flags[flags.len() - 4..], rare);
    }
}

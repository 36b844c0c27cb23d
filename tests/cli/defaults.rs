//! The defaults that hold under every profile: the user's file, and `[defaults]` in the host file.

use serde_json::{Value, json};

use crate::rig::*;

const OWN: &str = "home/.config/gpurun/defaults.toml";

fn with_defaults(rig: Rig, own: &str, host: &str) -> Rig {
    rig.write(OWN, own);
    rig.write("host.toml", format!("[defaults]\n{host}"));
    rig.with("GPURUN_HOST_FILE", "host.toml")
}

fn request(rig: &Rig, flags: &str) -> Value {
    let mut report = rig.launch(&format!("--dry-run {flags}")).ok().json();
    report["policy"]["request"].take()
}

#[test]
fn a_default_holds_under_a_named_profile_however_the_file_was_saved() {
    let rig = Rig::of(1, A6000);
    for bytes in as_editors_save("# mine\nwatch = true\n") {
        rig.write(OWN, bytes);
        rig.launch("-p a6000").ok();
        assert_eq!(rig.last_run()["exit_code"], 0);
    }
}

#[test]
fn a_flag_comes_first_then_the_profile_the_user_and_the_host() {
    let rig = with_defaults(Rig::of(1, A6000), "wait = '3m'", "wait = '4m'");
    rig.profile("p", "wait = '2m'");
    assert_eq!(request(&rig, "-p p --wait=1m"), json!({"wait": "1m"}));
    assert_eq!(request(&rig, "-p p"), json!({"wait": "2m"}));
    assert_eq!(request(&rig, "-p a6000"), json!({"wait": "3m"}));
    assert_eq!(request(&rig, "--wait=false"), json!({"wait": "false"}));
    rig.write(OWN, "");
    assert_eq!(request(&rig, "-p a6000"), json!({"wait": "4m"}));
    assert!(rig.launch("").report()["host_file"]["sha256"].is_string());
}

#[test]
fn cleaning_up_by_default_does_not_undo_a_nearer_watch_false() {
    let rig = with_defaults(Rig::of(1, A6000), "", "clean_up = true");
    assert_eq!(request(&rig, ""), json!({"clean_up": true}));
    assert_eq!(request(&rig, "--watch=false"), json!({"watch": false}));
    rig.write(OWN, "watch = false");
    assert_eq!(request(&rig, ""), json!({"watch": false}));
}

#[test]
fn profile_show_and_verbose_say_where_each_setting_came_from() {
    let host = "watch = false\ncheck_cuda = false\nwait = true";
    let rig = with_defaults(Rig::of(1, A6000), "watch = true", host);
    rig.profile("p", "wait = '2m'");
    let (own, host) = (rig.path(OWN), rig.path("host.toml"));
    let (own, host) = (own.display(), host.display());
    let shown = rig.sh("gpurun profile show p").ok().stdout;
    let expected = format!(
        "wait = '2m'\n# watch = true, by default from {own}\n# check_cuda = false, by default from {host}\n"
    );
    assert_eq!(shown.split_once('\n').unwrap().1, expected);
    rig.launch("-v -p p -n 1")
        .says("gpus = 1, from the command line")
        .says("wait = 2m, from the profile")
        .says(&format!("watch = true, from {own}"))
        .says(&format!("check_cuda = false, from {host}"));
}

#[test]
fn a_default_that_cannot_apply_gives_way_in_silence() {
    let all = "wait = true\nwatch = true\nclean_up = true\nconfine = true";
    let rig = with_defaults(Rig::of(2, A6000), all, "");
    rig.sh("gpurun --attach $$").says_only_the_launch_line();
    assert_eq!(
        rig.last_report()["policy"]["request"],
        json!({"wait": "true"})
    );

    rig.write(OWN, "confine = true");
    rig.script("sudo", "#!/bin/sh\n");
    for line in [
        "LOCAL_RANK=0 gpurun --per-rank true",
        "CUDA_VISIBLE_DEVICES=1 gpurun --visible-as keep true",
        "gpurun ./sudo --preserve-env=CUDA_VISIBLE_DEVICES,CUDA_DEVICE_ORDER job",
    ] {
        rig.sh(line).says_only_the_launch_line();
        assert_eq!(rig.last_report()["confined"], Value::Null, "{line}");
    }

    with_defaults(Rig::mi210s(1), "check_cuda = true", "")
        .launch("")
        .says_only_the_launch_line();
}

#[test]
fn a_command_that_only_confinement_made_harmless_is_refused_once_that_gives_way() {
    // The granted card has no device file, so no mechanism can be seen to work.
    let rig = Rig::of(2, A6000).with_device_files(2);
    let rig = with_defaults(rig, "", "confine = true");
    rig.sh("rm root/dev/nvidia0").ok();
    rig.launch("-d 0 --confine")
        .refuses(122, "neither way works");
    rig.launch("-d 0").says_only_the_launch_line().gets("0");
    rig.sh("gpurun -d 0 -- env -i true").refuses(125, "drops");
}

#[test]
fn a_key_that_does_not_belong_is_an_error_that_says_where_it_does() {
    let rig = Rig::of(1, A6000);
    for (text, message) in [
        ("gpus = 2", "gpus: it belongs in a profile"),
        ("[env]\nA = 1", "env: it belongs in a profile"),
        ("[[withhold]]", "top level of the host file"),
        (
            "[defaults]\nwatch = true",
            "only the host file has a [defaults]",
        ),
        ("detach = true", "only a flag, --detach"),
        ("report_dir = '/r'", "GPURUN_REPORT_DIR"),
        ("clean-up = true", "did you mean clean_up?"),
        ("watch = 3", "expected true or false"),
        ("watch = True", "in lower case"),
    ] {
        rig.write(OWN, format!("\n{text}"));
        rig.launch("")
            .refuses(125, message)
            .says("defaults.toml:2: ");
    }
    let rig = with_defaults(rig, "", "");
    for (text, message) in [
        ("watch = true", "belongs under a [defaults] line"),
        (
            "[[withhold]]\nwait = true",
            "belongs under a [defaults] line",
        ),
        ("[[defaults]]", "expected one [defaults] table"),
        (
            "[defaults]\njob_gpus = 'visible'",
            "top level of the host file",
        ),
        ("[defaults]\nallow_busy = true", "belongs in a profile"),
    ] {
        rig.write("host.toml", text);
        rig.launch("").refuses(125, message).says("host.toml:");
    }
}

#[test]
#[ignore = "needs git"]
fn provenance_by_default_says_nothing_outside_a_repository() {
    let rig = with_defaults(Rig::of(1, A6000), "provenance = true", "");
    let report = rig.launch("").says_only_the_launch_line().report();
    assert!(report["code"].is_null() && report["software"].is_object());
}

#[test]
#[ignore = "needs user namespaces"]
fn a_hosts_default_confines_a_job_where_it_can() {
    let rig = Rig::of(2, A6000).with_device_files(2);
    let rig = with_defaults(rig, "", "confine = true");
    // The runtimes open a card for reading and writing.
    let opens = |card| {
        rig.sh(&format!(
            "gpurun -d 1 -- sh -c ': <> root/dev/nvidia{card}'"
        ))
    };
    opens(1).ok();
    assert_ne!(opens(0).says("root/dev/nvidia0: ").code(), 0);
    assert_eq!(rig.last_report()["confined"], "namespace");
}

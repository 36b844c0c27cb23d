//! The host file: reading it, and the GPUs that it withholds.

mod waiters;

use serde_json::json;

use crate::rig::*;

const FAR_OFF: &str = "until = 2999-01-04T18:00:00Z";

fn on_host(rig: Rig, text: &str) -> Rig {
    rig.write("host.toml", text);
    let path = rig.path("host.toml").display().to_string();
    rig.with("GPURUN_HOST_FILE", &path)
}

fn withhold(device: &str, more: &str) -> String {
    format!("[[withhold]]\ndevice = [{device}]\nreason = 'fan is broken'\n{more}\n")
}

fn user() -> String {
    let user = nix::unistd::User::from_uid(nix::unistd::getuid()).unwrap();
    user.map_or(format!("uid {}", nix::unistd::getuid()), |user| user.name)
}

#[test]
fn a_gpu_is_withheld_by_any_of_its_names_and_no_flag_gets_it() {
    let names = [
        "0".into(),
        format!("{:?}", uuid(0)),
        format!("{:?}", pci_address(0)),
    ];
    for name in names {
        let rig = on_host(Rig::of(2, A6000), &withhold(&name, ""));
        let report = rig.launch("").gets("1").report();
        assert_eq!(
            report["passed_over"][0]["reason"],
            "withheld: fan is broken"
        );
    }
    let flags = [
        "",
        "-d 0",
        "--allow-busy",
        "--memory 1G",
        "--combined-memory 1G",
        "--fallback",
        "-n all",
        "--visible-as keep",
        "LOCAL_RANK=0 --per-rank",
        "SLURM_JOB_ID=7 CUDA_VISIBLE_DEVICES=0",
    ];
    for (more, code, reason) in [
        ("", 122, "withheld: fan is broken"),
        (
            FAR_OFF,
            121,
            "withheld until 2999-01-04T18:00:00Z: fan is broken",
        ),
    ] {
        let rig = on_host(Rig::of(1, A6000), &withhold("0", more));
        for flag in flags {
            rig.launch(flag).refuses(code, reason);
        }
        rig.sh("gpurun list").ok().prints(reason);
    }
}

#[test]
fn all_does_not_leave_a_withheld_gpu_out_and_its_advice_works() {
    let rig = on_host(Rig::of(3, A6000), &withhold("1", ""));
    rig.launch("-n all --wait")
        .refuses(122, "GPU 1 is withheld")
        .says("add --gpus 2")
        .says("host.toml sets no end");
    rig.launch("--gpus 2").gets("0,2");
    rig.launch("LOCAL_RANK=1 --per-rank").gets("2");
    rig.launch("-p h100")
        .refuses(122, "gpurun: no GPU here meets profile h100\n");
}

#[test]
fn a_withheld_gpu_that_is_asked_for_is_not_said_to_break_a_rule() {
    let rig = on_host(Rig::of(2, A6000), &withhold("0", ""));
    rig.launch("-d 0")
        .refuses(122, "--device 0 cannot be used: GPU 0 is withheld")
        .says("fan");
    rig.launch("-d 1 -p h100")
        .refuses(122, "--device 1 does not meet profile h100");
}

#[test]
fn a_reservation_spares_its_users_and_ends_at_its_time() {
    let launch = |text: &str| on_host(Rig::of(1, A6000), text).launch("");
    launch(&withhold("0", &format!("except = ['{}', 'b']", user()))).gets("0");
    launch(&withhold("0", "except = 'somebody'"))
        .refuses(122, "withheld from all but somebody: fan");
    launch(&withhold("0", "until = 2020-01-01T00:00:00Z"))
        .gets("0")
        .says_only_the_launch_line();
    launch(&withhold("0", "until = '2999-01-04 13:00:00-05:00'"))
        .refuses(121, "until 2999-01-04T18:00:00Z");
    launch(&(withhold("0", "") + &withhold("0", FAR_OFF))).exits(122);
}

#[test]
fn a_card_stands_for_its_mig_instances() {
    let cards = [format!("{H100};mig=1"), instance(0), instance(1)];
    for card in ["0".into(), format!("{:?}", uuid(0))] {
        on_host(Rig::new(&cards), &withhold(&card, ""))
            .launch("")
            .refuses(122, "fan is broken");
    }
    for one in ["'0:0'".into(), format!("{:?}", mig_uuid(0))] {
        on_host(Rig::new(&cards), &withhold(&one, ""))
            .launch("")
            .gets(&mig_uuid(1));
    }
}

#[test]
fn an_index_is_the_hosts_and_one_that_cannot_be_told_fails() {
    let rig = Rig::new(&[in_slot(2, A6000)]);
    for slot in 0..3 {
        rig.plug_nvidia(slot);
    }
    let rig = on_host(rig, &withhold("0", ""));
    rig.launch("").gets("0");
    rig.sh("gpurun list").ok().says_lines(0);
    rig.write("host.toml", withhold("2", ""));
    rig.launch("")
        .refuses(122, "GPU 0 (host index 2) is withheld");

    let mut snapshot = rig.sh("gpurun list --json").json();
    snapshot["gpus"][0]["physical_index"] = json!(null);
    rig.write("blind.json", snapshot.to_string());
    rig.launch("--simulate blind.json")
        .refuses(122, "host index is unknown here");
}

#[test]
fn list_warns_of_a_device_that_names_no_gpu() {
    let rig = on_host(Rig::of(1, A6000), &withhold("8", ""));
    rig.sh("gpurun list")
        .ok()
        .says("withholds 8, which names no GPU here");
    rig.launch("").gets("0").says_only_the_launch_line();
}

#[test]
fn a_job_that_has_the_gpu_finishes_its_steps_under_a_reservation() {
    let rig = on_host(Rig::of(1, A6000), "");
    rig.write("reserved.toml", withhold("0", FAR_OFF));
    rig.write("broken.toml", withhold("0", ""));
    rig.sh("gpurun -- env GPURUN_HOST_FILE=reserved.toml gpurun env")
        .gets("0");
    rig.sh("gpurun -- env GPURUN_HOST_FILE=broken.toml gpurun env")
        .exits(122);
}

#[test]
fn ignored_programs_add_up_and_stay_out_of_the_repeating_line() {
    let rig = on_host(Rig::of(1, A6000), "ignore_processes = ['cat']");
    let program = rig.spawn("exec cat");
    rig.set_cards(&cards![
        A6000 + format!("procs={}:9000;used=9000", program.pid())
    ]);
    eventually("the program to be ignored", || {
        rig.launch("--dry-run").code() == 0
    });
    rig.launch("GPURUN_HOST_FILE=/dev/null --ignore-processes other")
        .exits(121);
    let report = rig.launch("--ignore-processes other").gets("0").report();
    assert_eq!(
        report["policy"]["request"]["ignore_processes"],
        json!(["other"])
    );
    assert_eq!(report["host_file"]["ignore_processes"], json!(["cat"]));
    rig.sh("gpurun report show --command")
        .prints("--ignore-processes=other --");
}

#[test]
fn a_bad_file_is_named_with_its_line_and_cause() {
    let cases = [
        ("\nwithold = 1".into(), "2: withold: unknown key"),
        (
            "job_gpus = 'all'".into(),
            "1: job_gpus: expected \"visible\"",
        ),
        ("device = 3".into(), "1: device: this key belongs under"),
        (
            "\n[[withhold]]\ndevice = 3".into(),
            "2: [[withhold]] needs a reason",
        ),
        (withhold("", ""), "1: [[withhold]] needs a device"),
        (
            withhold("'2,3'", ""),
            "2: device: \"2,3\" is not a host index",
        ),
        (
            withhold("0", "until = 2027-01-04"),
            "4: until: expected a date, a time and its zone",
        ),
        (
            withhold("0", "until = 2027-01-04T18:00:00"),
            "4: until: expected",
        ),
        (
            withhold("0", "except = ana"),
            "4: not valid TOML: text goes in",
        ),
        (
            withhold("0", "job_gpus = 'visible'"),
            "4: job_gpus: move this key above",
        ),
    ];
    let rig = on_host(Rig::of(1, A6000), "");
    rig.launch("").ok();
    for (text, message) in cases {
        rig.write("host.toml", text);
        rig.launch("").refuses(125, &format!("host.toml:{message}"));
    }
    rig.sh("gpurun list").refuses(125, "host.toml:4");
    rig.sh("gpurun verify gpurun-reports && gpurun report list && gpurun profile list")
        .ok();
    rig.launch("GPURUN_HOST_FILE=nowhere -q")
        .refuses(125, "cannot read the host file nowhere");
}

#[test]
fn the_guides_example_works_as_editors_save_it() {
    let rig = on_host(Rig::of(4, A6000), "");
    let example = code_blocks("docs/host.md", "toml")[0].replace("ana", "nobody-here");
    for bytes in as_editors_save(&example) {
        rig.write("host.toml", bytes);
        rig.launch("-n 1-4").gets("2");
    }
}

#[test]
fn a_reason_stays_text() {
    let text = "[[withhold]]\ndevice = 0\nreason = \"a\\u001b[2J\\nb\\u202e\"";
    let rig = on_host(Rig::of(1, A6000), text);
    for run in [rig.launch("").exits(122), rig.sh("gpurun list").ok()] {
        run.hides("\x1b").hides("\u{202e}").hides("\nb");
    }
}

#[test]
fn the_usual_path_applies_to_real_gpus_alone() {
    let rig = Rig::of(1, A6000);
    rig.write(
        "root/etc/gpurun/host.toml",
        withhold("0, 1, 2, 3, 4, 5, 6, 7", ""),
    );
    rig.launch("")
        .refuses(122, "/etc/gpurun/host.toml sets no end");
    rig.launch("--simulate lab").ok();
    rig.launch("GPURUN_HOST_FILE=/dev/null").gets("0");
    rig.sh("ln -sf nowhere root/etc/gpurun/host.toml").ok();
    rig.launch("").refuses(125, "cannot read the host file");
}

#[test]
fn the_stored_samples_open() {
    let rig = on_host(
        Rig::of(4, A6000),
        &document("tests/formats/1-shared/host.toml"),
    );
    rig.launch("-n 1-4").gets("2");
    rig.write(
        "attached.json",
        document("tests/formats/1-shared/attached.json"),
    );
    assert_eq!(schema_errors(&rig.json("attached.json")), None);
    rig.sh("gpurun verify attached.json").ok();
    rig.sh("gpurun report show attached.json")
        .prints("attached to a running process");
    rig.sh("gpurun report export --anonymize out attached.json && find out -name '*.json' -exec cat {} +")
        .ok()
        .prints("GPURUN_UUIDS")
        .hides(&uuid(2))
        .hides("paper deadline");
}

#[test]
#[ignore = "needs root"]
fn a_user_who_has_no_account_is_spared_by_uid() {
    use crate::root::{as_user, for_everyone};
    let rig = on_host(
        for_everyone(&cards![A6000]),
        &withhold("0", "except = '61001'"),
    );
    rig.sh(&as_user(61001, "gpurun --no-report true")).ok();
    rig.sh(&as_user(61002, "gpurun --no-report true"))
        .refuses(122, "withheld from all but 61001");
}

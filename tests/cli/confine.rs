//! `--confine`, with plain files for the devices. tests/nvidia has true ones, and both mechanisms.

use crate::rig::amd::mi210;
use crate::rig::*;
use crate::root::{as_user, for_everyone};

/// Prints the device files that it can open.
const LOOK: &str = r#"sh -c 'cd root/dev; for file in $(find * -type f | sort); do (: <> $file) 2> /dev/null && echo $file; done; true'"#;

fn opened(run: Run) -> String {
    run.ok().stdout.replace('\n', " ").trim().into()
}

#[test]
fn what_cannot_be_confined_is_refused_with_the_reason() {
    let rig = Rig::of(2, A6000);
    rig.sh("gpurun --confine --attach $$")
        .exits(125)
        .says("--attach");
    for (line, reason) in [
        ("LOCAL_RANK=0 --per-rank", "lose CUDA IPC"),
        ("CUDA_MPS_PIPE_DIRECTORY=x", "with MPS"),
        ("CUDA_VISIBLE_DEVICES=1 --visible-as keep", "keep"),
    ] {
        rig.launch(&format!("{line} --confine"))
            .refuses(125, reason);
    }
    rig.script("sudo", "#!/bin/sh\n");
    rig.sh("gpurun --confine ./sudo --preserve-env=CUDA_VISIBLE_DEVICES job")
        .refuses(125, "sudo changes the user");
    rig.write("root/dev/dxg", "");
    rig.launch("--confine").refuses(125, "with WSL");
    Rig::new(&[format!("{H100};mig=1"), instance(0)])
        .launch("--confine")
        .refuses(125, "with MIG");
}

#[test]
fn with_no_other_card_it_does_nothing() {
    let rig = Rig::of(1, A6000).with_device_files(1);
    let report = rig.launch("--confine").gets("0").report();
    assert_eq!(report["confined"], "nothing to deny");
    rig.sh("gpurun report show").prints("nothing to deny");
}

#[test]
#[ignore = "needs user namespaces"]
fn a_minor_is_no_index_and_render_nodes_go_with_their_cards() {
    let rig = Rig::new(&cards![A6000 + "minor=1", A6000 + "minor=0"]).with_device_files(2);
    rig.plug_nvidia(0);
    rig.plug_nvidia(1);
    rig.write("root/sys/bus/pci/devices/0000:00:02.0/vendor", "0x8086\n");
    for (node, address) in [
        ("card0", "0000:00:02.0".into()),
        ("renderD128", pci_address(1)),
        ("renderD129", pci_address(0)),
    ] {
        rig.write(&format!("root/dev/dri/{node}"), "");
        let folder = format!("root/sys/class/drm/{node}");
        rig.sh(&format!(
            "mkdir -p {folder}; ln -s ../../{address} {folder}/device"
        ))
        .ok();
    }
    let run = rig.sh(&format!("gpurun --confine -d 0 {LOOK}"));
    assert_eq!(opened(run), "dri/card0 dri/renderD129 nvidia-uvm nvidia1");
}

#[test]
#[ignore = "needs user namespaces"]
fn the_other_vendors_cards_are_denied_and_a_fallback_gets_none() {
    let rig = Rig::of(1, A6000)
        .amd(&[mi210(1), mi210(2)])
        .with_device_files(1);
    rig.profile("amd", "vendor = 'amd'");
    for (options, files) in [
        ("gpurun", "kfd nvidia-uvm nvidia0"),
        ("gpurun -p amd -d 1", "dri/renderD129 kfd nvidia-uvm"),
        (
            "SLURM_JOB_ID=7 SLURM_GPUS_ON_NODE=0 gpurun --fallback",
            "kfd nvidia-uvm",
        ),
    ] {
        assert_eq!(
            opened(rig.sh(&format!("{options} --confine {LOOK}"))),
            files
        );
    }
}

#[test]
#[ignore = "needs user namespaces"]
fn the_record_has_the_hosts_index_and_the_mask_the_jobs() {
    let rig = Rig::of(4, A6000).with_device_files(4);
    rig.launch("-d 3,1 --report plain.json").gets("3,1");
    let report = rig
        .launch("-d 3,1 --confine --report confined.json")
        .gets("1,0")
        .report();
    assert_eq!(report["gpus"][0]["physical_index"], 3);
    rig.sh("gpurun verify -p a6000 confined.json").ok();
    rig.sh("gpurun report show confined.json")
        .prints("namespace");
    rig.sh("gpurun report diff plain.json confined.json")
        .ok()
        .prints("confined");
    rig.sh("gpurun report export --anonymize out confined.json && gpurun verify out")
        .ok();
    rig.sh(
        "sed s/namespace/'nothing to deny'/ confined.json > forged.json; gpurun verify forged.json",
    )
    .exits(1);

    let replaced = rig.sh("gpurun --confine -d 2 env CUDA_VISIBLE_DEVICES=0 true");
    replaced.ok().says_only_the_launch_line();
    assert_eq!(
        rig.sh("gpurun --confine --dry-run").json()["confined"],
        "namespace"
    );
}

#[test]
#[ignore = "needs user namespaces"]
fn a_failure_of_the_last_step_leaves_a_refusal() {
    let rig = Rig::of(2, A6000).with_device_files(2);
    for (name, options) in [("plain.json", ""), ("watched.json", "--watch")] {
        let fault = format!("STANDIN_FAIL=open:nvidia1:5 STANDIN_FAIL_WHILE={name}");
        rig.launch(&format!("{fault} --confine {options} --report {name}"))
            .refuses(122, "cannot cover /dev/nvidia1");
        let report = rig.json(name);
        assert_eq!(report["outcome"], "refused");
        assert!(report["confined"].is_null() && rig.claim_files().is_empty());
    }
}

#[test]
#[ignore = "needs root"]
fn root_keeps_its_rights_and_the_host_its_files() {
    let rig = Rig::of(2, A6000).with_device_files(2);
    rig.sh("echo private > theirs; chown 61001 theirs; chmod 600 theirs")
        .ok();
    // Where mounts are shared, as under systemd, a cover would otherwise spread to the host.
    let script = format!("gpurun --confine {LOOK}\ngpurun --confine cat theirs");
    rig.script("job", &format!("#!/bin/sh\n{script}\n{LOOK}\n"));
    let run = rig.sh("unshare --mount sh -c 'mount --make-rshared /; ./job'");
    assert_eq!(
        opened(run),
        "nvidia-uvm nvidia0 private nvidia-uvm nvidia0 nvidia1"
    );
}

#[test]
#[ignore = "needs root"]
fn other_users_see_its_claim_and_those_inside_it() {
    let rig = for_everyone(&cards![A6000, A6000, A6000]).with_device_files(3);
    let line =
        "gpurun --confine --no-report -n 2 gpurun --no-report sh -c 'echo STARTED; exec cat'";
    let _holder = rig.spawn(&as_user(61001, line)).started();
    let listing = rig.sh(&as_user(61002, "gpurun list --json")).json();
    let claims = |gpu: usize| listing["gpus"][gpu]["claims"].as_array().unwrap().len();
    assert_eq!([0, 1, 2].map(claims), [2, 1, 0]);
}

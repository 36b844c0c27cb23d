//! Each of these commands gets a warning, and the line that the warning gives keeps the mask.

use crate::rig::*;
use crate::{lab, tmux_server};

/// A command that leaves its variables in the file `seen`.
const JOB: &str = "sh -c 'env > seen; echo END >> seen'";

fn seen(rig: &Rig) -> Run {
    eventually("the job", || rig.read("seen").ends_with("END\n"));
    rig.sh("cat seen; rm seen")
}

#[test]
#[ignore = "needs tmux"]
fn tmux() {
    let rig = lab(1);
    let _server = tmux_server(&rig);
    rig.sh(&format!("gpurun -- tmux new -d {JOB}"))
        .says("tmux ... gpurun -- COMMAND");
    seen(&rig).has("CUDA_VISIBLE_DEVICES", None);
    rig.sh(&format!("tmux new -d gpurun -- {JOB}")).ok();
    seen(&rig).gets("0");
}

#[test]
#[ignore = "needs screen"]
fn screen() {
    let rig = lab(1);
    rig.script(
        "job",
        "#!/bin/sh\nenv > seen; echo END >> seen; read line\n",
    );
    // screen is set-group-ID, so the loader drops the stand-in's path.
    let screen = "SCREENDIR=$PWD/screens screen";
    let start = format!("mkdir -m 700 screens; {screen} -dmS job");
    rig.sh(&format!("{start} gpurun --simulate lab -d 2 -- ./job"))
        .ok();
    assert_eq!(seen(&rig).report()["physical_gpu_index"], 2);
    rig.launch("--simulate lab -d 2").refuses(121, "claimed by");
    rig.sh(&format!("{screen} -S job -X quit")).ok();
}

#[test]
#[ignore = "needs sudo, and root"]
fn sudo() {
    let rig = lab(1);
    let warned = rig
        .sh("gpurun -- sudo env")
        .has("CUDA_VISIBLE_DEVICES", None);
    let (_, cure) = warned.stderr.split_once("; write ").unwrap();
    let cure = cure.lines().next().unwrap();
    rig.sh(&format!("gpurun -- {cure} env"))
        .gets("0")
        .has("CUDA_DEVICE_ORDER", Some("PCI_BUS_ID"));
    assert_eq!(rig.last_report()["warnings"], serde_json::json!([]));
}

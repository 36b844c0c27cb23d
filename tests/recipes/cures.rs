//! Each of these commands is refused, and the line that the refusal gives keeps the mask.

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
        .refuses(125, "tmux ... gpurun -- COMMAND");
    // A longer script is not judged, and shows what the refusal is for.
    rig.sh(&format!("gpurun -- sh -c \"true; tmux new -d {JOB}\""))
        .ok();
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
    rig.sh("gpurun -- screen -dmS job ./job")
        .refuses(125, "screen ... gpurun -- COMMAND");
    rig.sh(&format!("{start} gpurun --simulate lab -d 2 -- ./job"))
        .ok();
    assert_eq!(seen(&rig).report()["physical_gpu_index"], 2);
    rig.launch("--simulate lab -d 2").refuses(121, "claimed by");
    rig.sh(&format!("{screen} -S job -X quit")).ok();
}

#[test]
#[ignore = "needs sudo, and root"]
fn sudo() {
    let rig = lab(2);
    rig.sh("gpurun -- sh -c 'true; sudo env'")
        .has("CUDA_VISIBLE_DEVICES", None);
    let refused = rig.sh("gpurun -- sudo env").exits(125);
    let (_, cure) = refused.stderr.split_once("\nwrite ").unwrap();
    rig.sh(&format!("gpurun -- {} env", cure.trim()))
        .gets("0")
        .has("CUDA_DEVICE_ORDER", Some("PCI_BUS_ID"))
        .says_only_the_launch_line();
}

#[test]
#[ignore = "needs root"]
fn su() {
    let rig = lab(2);
    rig.sh("gpurun -- su root -c env").gets("0");
    rig.sh("gpurun -- sh -c 'true; su -l -c env'")
        .has("CUDA_VISIBLE_DEVICES", None);
    rig.sh("gpurun -- su -l -c env").refuses(125, "su drops");
    rig.sh("gpurun -- su -l -w CUDA_VISIBLE_DEVICES -c env")
        .gets("0");
}

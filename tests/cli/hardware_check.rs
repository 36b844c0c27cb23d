//! The hardware check itself, against stand-ins: it must pass an honest machine and fail a dishonest one.

use crate::rig::*;

const CHECK: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/hardware.sh gpurun");

fn with_witnesses(rig: Rig) -> Rig {
    let tools = tools().display();
    let path = format!(
        "{}:{tools}:{tools}/cuda:/usr/bin:/bin",
        rig.path("bin").display()
    );
    rig.with("PATH", &path)
        .with("LD_LIBRARY_PATH", &format!("{tools}/current:{tools}/cuda"))
}

#[test]
#[ignore = "needs Python"]
fn on_nvidia_it_asks_nvidia_smi_and_the_cuda_driver() {
    let cards = cards![A6000, A100];
    let run = with_witnesses(Rig::new(&cards))
        .sh(CHECK)
        .ok()
        .prints("ok    nvidia 1,0 as uuid: CUDA shows");
    run.prints("ms, median of 5: nvidia-smi -L")
        .prints("20 checks passed and 0 failed");
    with_witnesses(Rig::new(&cards).driver("cuda_ignores_mask=1"))
        .sh(CHECK)
        .exits(1)
        .prints("FAIL  nvidia 1 as index");
    Rig::bare()
        .sh(CHECK)
        .exits(1)
        .prints("FAIL  there was a launch");
}

#[test]
#[ignore = "needs Python"]
fn on_amd_it_asks_rocminfo() {
    let rig = with_witnesses(Rig::of(0, "").amd(&[amd::mi210(0), amd::mi210(1)]));
    let rocminfo = |mask: &str| {
        let agent = r"printf 'Agent 2\n  Name: gfx90a\n  Uuid: %s\n  Marketing Name: MI210\n  Device Type: GPU\n' $uuid";
        let all = format!("{},{}", amd::amd_uuid(0), amd::amd_uuid(1));
        rig.script(
            "bin/rocminfo",
            &format!("#!/bin/sh\nIFS=,\nfor uuid in ${{{mask}-{all}}}; do {agent}; done\n"),
        );
    };
    rocminfo("ROCR_VISIBLE_DEVICES");
    rig.sh(CHECK).ok().prints("11 checks passed and 0 failed");
    rocminfo("NO_SUCH_MASK");
    rig.sh(CHECK).exits(1).prints("FAIL  amd 1 as auto");
}

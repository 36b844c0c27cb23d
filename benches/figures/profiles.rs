//! A profile and a host file near their size limit, beside ones of a quarter of that size.

use crate::rig::*;
use crate::{command, race};

const SIZES: [usize; 2] = [20_000, 80_000];

pub fn large() {
    let rig = Rig::of(8, A6000).with("LD_PRELOAD", "");
    for size in SIZES {
        let set: String = (0..size).map(|n| format!("V{n}=1\n")).collect();
        rig.profile(&format!("set{size}"), format!("[env]\n{set}"));
        let names: String = (0..size).map(|n| format!("'V{n}',")).collect();
        rig.profile(&format!("unset{size}"), format!("unset_env=[{names}]"));
        rig.write(
            &format!("host{size}"),
            format!("ignore_processes=[{names}]"),
        );
        for profile in ["set", "unset"] {
            let name = format!("{profile}{size}");
            rig.sh(&format!("gpurun -p {name} --report {name}.json -- true"))
                .ok();
        }
    }
    for (what, line) in [
        ("[env], launch", "gpurun -p set$0 --report out/ -- true"),
        (
            "[env], attach",
            "gpurun -p set$0 --report out/ --attach $$; :",
        ),
        (
            "[env], verify",
            "gpurun verify -p set$0 --require env set$0.json",
        ),
        (
            "unset_env, launch",
            "gpurun -p unset$0 --report out/ -- true",
        ),
        (
            "unset_env, verify",
            "gpurun verify -p unset$0 --require env unset$0.json",
        ),
        (
            "host file, launch",
            "GPURUN_HOST_FILE=host$0 gpurun --report out/ -- true",
        ),
    ] {
        let [small, large] = race(
            5,
            SIZES.map(|size| command(&rig, "/bin/sh", &["-ec", line, &size.to_string()])),
        );
        println!(
            "{what}: 20,000 names {small:.0} ms, 80,000 names {large:.0} ms ({:.1} x)",
            large / small
        );
    }
}

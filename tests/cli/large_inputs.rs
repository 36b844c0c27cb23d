//! Profiles near the size limit give the right result. `cargo bench -- profiles` times them.

use crate::rig::*;

const COUNT: usize = 20_000;

#[test]
fn every_variable_of_a_large_profile_reaches_the_command_and_the_audit() {
    let rig = Rig::of(1, A6000).with("U7", "old").with("V7", "old");
    let unset: String = (0..COUNT).map(|n| format!("'U{n}',")).collect();
    let set: String = (0..COUNT).map(|n| format!("V{n}={n}\n")).collect();
    rig.profile("large", format!("unset_env=[{unset}'U7']\n[env]\n{set}"));

    let run = rig.launch("-p large").gets("0");
    let run = run.has("U7", None).has("V7", Some("7"));
    let lines = run.stdout.lines();
    assert_eq!(lines.filter(|line| line.starts_with('V')).count(), COUNT);
    rig.sh("gpurun verify -p large --require env gpurun-reports")
        .ok();

    let attached = rig.sh("gpurun -p large --no-report --attach $$").ok();
    assert_eq!(attached.stdout.matches("export V").count(), COUNT);
    assert_eq!(attached.stdout.matches("unset -v U").count(), COUNT);
}

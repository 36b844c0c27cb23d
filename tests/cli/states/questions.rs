//! A launch asks the driver no more than it needs to.

use crate::rig::*;

fn count(rig: &Rig, call: &str) -> usize {
    rig.read("calls").matches(call).count()
}

#[test]
fn cards_outside_the_scope_tell_only_who_they_are() {
    let rig = Rig::of(8, H100).driver("log=calls");
    rig.launch("CUDA_VISIBLE_DEVICES=2,5").gets("2");
    for (call, cards) in [
        ("GetUUID", 8),
        ("GetMigMode", 8),
        ("GetComputeMode", 8),
        ("GetMemoryInfo", 2),
        ("ComputeRunning", 2),
        ("GetFieldValues", 1),
        ("FabricInfo", 1),
    ] {
        assert_eq!(count(&rig, call), cards, "{call}");
    }
    rig.write("calls", "");
    rig.sh("CUDA_VISIBLE_DEVICES=2,5 gpurun list").ok();
    assert_eq!(
        [count(&rig, "GetMemoryInfo"), count(&rig, "FabricInfo")],
        [8, 8]
    );
}

#[test]
fn an_empty_mask_with_a_fallback_loads_no_driver() {
    let rig = Rig::of(2, H100).driver("log=calls");
    rig.plug_nvidia(0);
    rig.launch("CUDA_VISIBLE_DEVICES= --fallback")
        .has("GPURUN_DEVICE", Some("cpu"));
    assert_eq!(rig.read("calls"), "");
}

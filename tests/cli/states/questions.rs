//! A launch asks the driver no more than it needs to.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};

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
        // CUDA may skip a prohibited card, which would renumber the cards after it.
        ("GetComputeMode", 3),
        ("GetMemoryInfo", 2),
        ("ComputeRunning", 1),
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
fn one_of_eight_idle_cards_takes_at_most_80_calls() {
    for card in [A6000, A100, H100, GTX1080] {
        let rig = Rig::of(8, card).driver("log=calls");
        rig.launch("").gets("0");
        let calls = rig.read("calls").lines().count();
        assert!(calls <= 80, "{calls} calls on {card}");
    }
}

/// A card of either of two sizes, in some state that only a later question shows.
fn card() -> impl Strategy<Value = String> {
    const STATES: [&str; 12] = [
        "ecc_errors=2",
        "remap_pending=1",
        "remap_failed=1",
        "throttle=0x40",
        "mode=2",
        "mode=3",
        "field230=1",
        "fabric=1",
        "fabric=3;fabric_status=23",
        "nvmlDeviceGetEccMode=999;nvmlDeviceGetUtilizationRates=999",
        "procs=5000001:900;used=900",
        "used=30000",
    ];
    let state = prop::option::weighted(0.6, prop::sample::select(&STATES[..]));
    let small = "name=NVIDIA H100 PCIe;total=40000";
    let model = prop::sample::select(vec!["", "", small]);
    (model, state, 0..4u32, 0..3u32).prop_map(|(model, state, used, link)| {
        format!(
            "{H100};link={link};used={used};{model};{}",
            state.unwrap_or_default()
        )
    })
}

/// The exit code of a dry run, and the GPUs that it chose.
fn choice(rig: &Rig, options: &str) -> Value {
    let run = rig.sh(&format!("gpurun --dry-run {options}"));
    let gpus = run.json()["gpus"].take();
    let uuids = gpus.as_array().unwrap().iter().map(|gpu| &gpu["uuid"]);
    json!([run.code(), Vec::from_iter(uuids)])
}

/// A listing asks every card everything, so a simulation of it chooses with all the facts. That
/// choice is the one that `select`'s own tests hold against brute force.
#[test]
fn asking_only_what_is_needed_does_not_change_the_choice() {
    const REQUESTS: [&str; 9] = [
        "",
        "-n 2",
        "-n 3",
        "-n 1-4",
        "--model '*PCIe'",
        "--memory 20GiB",
        "--combined-memory 100GiB",
        "--allow-busy",
        "-d 2",
    ];
    let mut runner = TestRunner::new(Config {
        cases: 30,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 50,
        ..Config::default()
    });
    let outcome = runner.run(&prop::collection::vec(card(), 3..7), |cards| {
        let rig = Rig::new(&cards);
        rig.sh("gpurun list --json > all.json").ok();
        for request in REQUESTS {
            let informed = choice(&rig, &format!("--simulate all.json {request}"));
            prop_assert_eq!(choice(&rig, request), informed, "{}", request);
        }
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn an_empty_mask_with_a_fallback_loads_no_driver() {
    let rig = Rig::of(2, H100).driver("log=calls");
    rig.plug_nvidia(0);
    rig.launch("CUDA_VISIBLE_DEVICES= --fallback")
        .has("GPURUN_DEVICE", Some("cpu"));
    assert_eq!(rig.read("calls"), "");
}

//! GPU-hours and energy: each moment of a GPU, and of a card's meter, counts once.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::json;

use super::*;

/// Makes a report that of a run from `start`, in seconds into an hour, whose cards used `joules`.
fn metered(report: &mut Value, start: u64, seconds: f64, joules: &[Option<u64>]) {
    ran(report, seconds / 3600.0, Some(0));
    report["time"] = format!("2027-01-04T10:{:02}:{:02}.000Z", start / 60, start % 60).into();
    for (place, joules) in joules.iter().enumerate() {
        report["run"]["gpus"][place]["energy_joules"] = json!(joules);
    }
}

/// GPU-seconds and joules, to the nearest tenth.
fn sums(totals: &Value) -> [f64; 2] {
    let sum = |name: &str, unit: f64| totals[name].as_f64().unwrap_or_default() * unit;
    [sum("gpu_hours", 3600.0), sum("energy_kwh", 3.6e6)].map(|sum| (sum * 10.0).round() / 10.0)
}

#[test]
fn four_shares_of_one_card_add_up_to_that_card() {
    let rig = Rig::of(1, A6000);
    for number in 0..4 {
        launch_as(&rig, "--memory 8GiB", &format!("res/{number}.json"), |it| {
            metered(it, 0, 3.5, &[Some(1050)]);
        });
    }
    assert_eq!(sums(&listing(&rig, "res")["totals"]), [3.5, 1050.0]);
}

#[test]
fn a_simulated_run_is_in_no_sum_and_a_group_says_what_its_sums_lack() {
    let rig = Rig::of(1, A6000);
    launch_as(&rig, "--label arm=a", "res/1.json", finished);
    launch_as(&rig, "--label arm=a", "res/2.json", |_| {});
    launch_as(&rig, "--label arm=b --simulate lab", "res/3.json", finished);
    assert_eq!(
        column(&rig, "res", "simulated"),
        json!([false, false, true])
    );
    assert_eq!(column(&rig, "res", "gpu_hours"), json!([1.0, null, null]));
    let listed = listing(&rig, "--by labels.arm res");
    let names = [
        "gpu_hours",
        "energy_kwh",
        "simulated",
        "without_hours",
        "without_energy",
    ];
    assert_eq!(pick(&listed["totals"], &names), json!([1.0, 0.5, 1, 1, 1]));
    assert_eq!(
        pick(&listed["groups"][0], &names),
        json!([1.0, 0.5, 0, 1, 1])
    );
    assert_eq!(
        pick(&listed["groups"][1], &names),
        json!([null, null, 1, 0, 0])
    );
    rig.sh("gpurun report list --by labels.arm res")
        .prints("ENERGY_KWH  SIMULATED  WITHOUT_HOURS  WITHOUT_ENERGY")
        .prints("1 run had SIMULATED GPUs, which are in no sum.");
}

/// The ways to launch on the test's machine, each with its GPUs as (card, instance).
const LAUNCHES: [(&str, &[(usize, usize)]); 6] = [
    ("-d 0", &[(0, 0)]),
    ("-d 1", &[(1, 0)]),
    ("-d 0,1", &[(0, 0), (1, 0)]),
    ("-d 2:0", &[(2, 0)]),
    ("-d 2:1", &[(2, 1)]),
    ("-d 2:2", &[(2, 2)]),
];
const WATTS: [u64; 3] = [300, 70, 650];

#[derive(Clone, Debug)]
struct Trial {
    launch: usize,
    start: u64,
    seconds: u64,
    is_watched: bool,
    has_energy: bool,
    is_simulated: bool,
    copies: usize,
}

fn trial() -> impl Strategy<Value = Trial> {
    let mostly = || prop::bool::weighted(0.85);
    let parts = (
        0..LAUNCHES.len(),
        0..90_u64,
        0..50_u64,
        mostly(),
        mostly(),
        mostly(),
        1..3_usize,
    );
    parts.prop_map(
        |(launch, start, seconds, is_watched, has_energy, is_real, copies)| Trial {
            launch,
            start,
            seconds,
            is_watched,
            has_energy,
            is_simulated: !is_real,
            copies,
        },
    )
}

/// GPU-seconds and joules, by listing every second of every GPU and every meter.
fn by_brute_force(trials: &[Trial]) -> [f64; 2] {
    let mut held = BTreeSet::new();
    let mut metered = BTreeSet::new();
    for trial in trials.iter().filter(|it| it.is_watched && !it.is_simulated) {
        for second in trial.start..trial.start + trial.seconds {
            for &(card, instance) in LAUNCHES[trial.launch].1 {
                held.insert((card, instance, second));
                metered.extend(trial.has_energy.then_some((card, second)));
            }
        }
    }
    let joules: u64 = metered.iter().map(|&(card, _)| WATTS[card]).sum();
    [held.len() as f64, joules as f64]
}

#[test]
fn the_totals_are_those_of_a_count_by_the_second() {
    let rig = Rig::new(&cards![
        A6000,
        A6000,
        H100 + "mig=1",
        (instance(0)),
        (instance(1)),
        (instance(2))
    ]);
    let models = LAUNCHES.map(|(line, _)| launch_as(&rig, line, "model.json", |_| {}));
    let mut runner = TestRunner::new(Config {
        cases: 60,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    });
    let outcome = runner.run(&prop::collection::vec(trial(), 1..14), |trials| {
        let _ = std::fs::remove_dir_all(rig.path("res"));
        for (number, trial) in trials.iter().enumerate() {
            let mut report = models[trial.launch].clone();
            report["run_id"] = format!("{number:032x}").into();
            report["simulated"] = trial.is_simulated.into();
            if trial.is_watched {
                let gpus = LAUNCHES[trial.launch].1.iter();
                let joules =
                    gpus.map(|&(card, _)| trial.has_energy.then_some(WATTS[card] * trial.seconds));
                metered(
                    &mut report,
                    trial.start,
                    trial.seconds as f64,
                    &joules.collect::<Vec<_>>(),
                );
            }
            for copy in 0..trial.copies {
                rig.write(&format!("res/{number}-{copy}.json"), report.to_string());
            }
        }
        let totals = &listing(&rig, "res")["totals"];
        prop_assert_eq!(sums(totals), by_brute_force(&trials));
        let real = || trials.iter().filter(|it| !it.is_simulated);
        let without_hours = real().filter(|it| !it.is_watched).count();
        let without_energy = real().filter(|it| !it.is_watched || !it.has_energy).count();
        prop_assert_eq!(
            pick(totals, &["runs", "without_hours", "without_energy"]),
            json!([trials.len(), without_hours, without_energy])
        );
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn cards_with_no_uuid_are_told_apart_by_host_and_address() {
    let rig = Rig::of(1, A6000);
    let places = [("a", 0), ("a", 0), ("a", 1), ("b", 0)];
    for (number, (host, slot)) in places.into_iter().enumerate() {
        launch_as(&rig, "", &format!("res/{number}.json"), |report| {
            report["host"]["name"] = host.into();
            report["gpus"][0]["uuid"] = Value::Null;
            report["gpus"][0]["pci_address"] = pci_address(slot).into();
            metered(report, 0, 10.0, &[Some(100)]);
        });
    }
    assert_eq!(sums(&listing(&rig, "res")["totals"]), [30.0, 300.0]);
}

//! Whatever a refusal advises, doing it changes the outcome. The advice is read as a user would read it.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use crate::rig::*;

const MODELS: [&str; 6] = [
    A6000,
    GTX1080,
    H100,
    "name=NVIDIA GB10;cc=12.1;nvmlDeviceGetMemoryInfo=3;nvmlDeviceGetMemoryInfo_v2=3",
    "name=NVIDIA DGX Display;total=4096;cc=7.5",
    "name=NVIDIA H100 80GB HBM3;total=81559;cc=9.0;mig=1\nmig;slot=0;gi=3;ci=0;uuid=MIG-UNIQUE;name=MIG 2g.20gb;total=20096",
];
/// Idle twice, in use, in use and exclusive, with a desktop's large program, and broken.
const STATES: [&str; 6] = [
    "used=0",
    "used=0",
    "procs=1:900;used=900",
    "procs=1:900;used=900;mode=3",
    "procs=1:900;graphics=1:900;used=900",
    "field230=1",
];

/// A command line's variables and flags, by name.
type Line = BTreeMap<String, String>;

fn line() -> impl Strategy<Value = Line> {
    let one_of = |choices: &'static [&'static str]| select(choices);
    let parts = (
        one_of(&[
            "",
            "",
            "",
            "CUDA_VISIBLE_DEVICES=",
            "CUDA_VISIBLE_DEVICES=0",
        ]),
        one_of(&[
            "",
            "",
            "--gpus=2",
            "--gpus=3",
            "--gpus=all",
            "--device=0",
            "--device=9",
        ]),
        one_of(&[
            "",
            "",
            "--memory=6GiB",
            "--memory=60GiB",
            "--memory=900GiB",
            "--combined-memory=60GiB",
            "--combined-memory=900GiB",
        ]),
        one_of(&[
            "",
            "",
            "",
            "--model=A6000",
            "--model=RTX A6000",
            "--visible-as=index",
            "--visible-as=keep",
        ]),
    );
    parts.prop_map(|parts| {
        let pairs = <[&str; 4]>::from(parts)
            .into_iter()
            .filter_map(|part| part.split_once('='));
        pairs
            .map(|(name, value)| (name.into(), value.into()))
            .collect()
    })
}

fn launch(rig: &Rig, line: &Line) -> Run {
    // Flags sort before variables.
    let words: Vec<String> = line
        .iter()
        .rev()
        .map(|(name, value)| format!("{name}='{value}'"))
        .collect();
    rig.launch(&format!("{} --no-report", words.join(" ")))
}

/// The words after which a refusal gives a value, the flag that takes it, and the flag that it replaces.
const WITH_A_VALUE: [(&str, &str, &str); 11] = [
    ("add --gpus ", "--gpus", ""),
    ("write --gpus ", "--gpus", ""),
    ("ask for one with --gpus ", "--gpus", ""),
    ("less: --memory ", "--memory", ""),
    ("less: --combined-memory ", "--combined-memory", ""),
    ("write --combined-memory ", "--combined-memory", "--memory"),
    ("write --memory ", "--memory", "--combined-memory"),
    ("try --visible-as ", "--visible-as", ""),
    ("add --device ", "--device", ""),
    ("ids that would work:\n  ", "--device", ""),
    ("--ignore-processes ", "--ignore-processes", ""),
];
/// The others: the words, a flag to add with its value, and those to take away.
const WITHOUT: [(&str, &str, &[&str]); 7] = [
    ("write -p a6000", "--profile=a6000", &["--model"]),
    (
        "ask for no amount of memory",
        "",
        &["--memory", "--combined-memory"],
    ),
    ("unset it", "", &["CUDA_VISIBLE_DEVICES"]),
    ("add --fallback", "--fallback=true", &[]),
    ("add --simulate lab", "--simulate=lab", &[]),
    ("write '* A6000'", "--model=* A6000", &[]),
    ("--memory SIZE to fit", "--memory=1GiB", &[]),
];
/// Advice that is for somebody else, or for another profile.
const NOT_ABOUT_THE_LINE: [&str; 3] = ["administrator", "see `gpurun list`", "put fallback = true"];

/// Each piece of advice in a refusal, with the line that follows it.
fn followed(line: &Line, refusal: &str) -> Vec<(&'static str, Line)> {
    let mut lines = Vec::new();
    for (words, flag, replaced) in WITH_A_VALUE {
        if let Some((_, rest)) = refusal.split_once(words) {
            let value = rest
                .split([' ', '\n'])
                .next()
                .unwrap()
                .trim_end_matches(',');
            let mut line = line.clone();
            line.remove(replaced);
            line.insert(flag.into(), value.into());
            lines.push((words, line));
        }
    }
    for (words, added, removed) in WITHOUT
        .into_iter()
        .filter(|(words, ..)| refusal.contains(words))
    {
        let mut line = line.clone();
        line.retain(|name, _| !removed.contains(&name.as_str()));
        let added = added.split_once('=');
        line.extend(added.map(|(flag, value)| (flag.into(), value.into())));
        lines.push((words, line));
    }
    lines
}

fn set_machine(rig: &Rig, cards: &[(&str, &str)]) {
    let described = (0..).zip(cards).flat_map(|(slot, (model, state))| {
        let model = model.replace("MIG-UNIQUE", &mig_uuid(slot));
        model
            .lines()
            .map(|line| format!("{line};{state}"))
            .collect::<Vec<_>>()
    });
    rig.set_cards(&described.collect::<Vec<_>>());
}

#[test]
fn following_a_refusals_advice_changes_the_outcome() {
    let rig = Rig::new(&[]);
    rig.write(
        "root/proc/meminfo",
        "MemTotal: 131072000 kB\nMemAvailable: 131072000 kB\n",
    );
    let machine = prop::collection::vec((select(&MODELS[..]), select(&STATES[..])), 0..4);
    let config = Config {
        cases: 500,
        failure_persistence: None,
        ..Config::default()
    };
    let mut runner =
        TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let tried = RefCell::new(BTreeSet::new());

    let outcome = runner.run(&(machine, line()), |(cards, line)| {
        set_machine(&rig, &cards);
        let refused = launch(&rig, &line);
        if !(121..=123).contains(&refused.code()) {
            return Ok(());
        }
        let refusal = &refused.stderr;
        let lines = followed(&line, refusal);
        for (words, line) in &lines {
            let run = launch(&rig, line);
            // A request that can be met at all may still have to wait, or meet the next obstacle.
            let is_progress =
                run.code() != 125 && run.stderr.lines().next() != refusal.lines().next();
            let works = run.code() == 0 || (refused.code() != 121 && is_progress);
            prop_assert!(works, "{refusal}then {words}: {}", run.stderr);
            tried.borrow_mut().insert(*words);
        }
        if refusal.contains("--wait to queue") {
            let idle: Vec<_> = (cards.iter())
                .map(|&(model, state)| {
                    (
                        model,
                        if state.contains("procs") {
                            "used=0"
                        } else {
                            state
                        },
                    )
                })
                .collect();
            set_machine(&rig, &idle);
            let run = launch(&rig, &line);
            prop_assert!(
                run.code() == 0,
                "{refusal}and when the jobs have ended: {}",
                run.stderr
            );
        } else if lines.is_empty() {
            let is_known = NOT_ABOUT_THE_LINE
                .iter()
                .any(|words| refusal.contains(words));
            prop_assert!(is_known, "this test does not know the advice in {refusal}");
        }
        Ok(())
    });
    outcome.unwrap();
    assert!(
        tried.borrow().len() >= 12,
        "too little advice was tried: {tried:?}"
    );
}

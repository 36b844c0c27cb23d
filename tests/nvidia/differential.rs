//! The first two promises, with a vendor's own runtime as the judge.
//!
//! A witness is a program that prints which cards the runtime offers it. It runs twice under the same variables,
//! once alone and once through gpurun. The second time it must show exactly the report's GPUs in their order, and
//! only cards that it showed the first time.

use std::fmt::Debug;

use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::Value;

use crate::rig::{Rig, Run};

/// A made-up host with a real runtime.
pub trait Machine {
    /// It prints the cards on one line, or a line that starts with `error`.
    const WITNESS: &str;

    /// What the witness calls one of a report's GPUs.
    fn name_of(gpu: &Value) -> String;
    fn rig(&self) -> &Rig;
    fn run(&self, script: &str) -> Run;
}

#[derive(Clone, Debug, Default)]
pub struct Case {
    /// What gpurun inherits, as `NAME=value` words for a shell.
    pub variables: String,
    pub options: String,
    /// Where only a lack of cards could justify a refusal, how many are enough.
    pub enough: Option<usize>,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Launched,
    Refused,
    OtherGpusThanReported,
    OutsideInheritedMask,
    RefusedIdleGpus,
}

/// Shell lines that stand for a fault in gpurun. They run just before it, and between it and the witness.
#[derive(Clone, Copy, Default)]
pub struct Sabotage {
    pub before: &'static str,
    pub after: &'static str,
}

/// The same values in every run, for one seed.
fn draw<S: Strategy>(seed: u64, strategy: S) -> S::Value {
    let mut runner = TestRunner::new(Config {
        rng_seed: RngSeed::Fixed(seed),
        ..Config::default()
    });
    strategy.new_tree(&mut runner).unwrap().current()
}

/// One to three of these in any order, joined by commas.
pub fn list_of(entries: Vec<String>) -> impl Strategy<Value = String> {
    let most = entries.len().min(3);
    subsequence(entries, 1..=most)
        .prop_shuffle()
        .prop_map(|entries| entries.join(","))
}

pub fn indices(count: usize) -> Vec<String> {
    (0..count).map(|index| index.to_string()).collect()
}

/// A request with no variables yet, for a host on which gpurun can use `count` cards.
pub fn requests(count: usize) -> impl Strategy<Value = Case> {
    let amount = prop_oneof![
        1 => Just((String::new(), Some(1))),
        2 => (1..=3usize).prop_map(|wanted| (format!("-n {wanted}"), Some(wanted))),
        1 => Just(("-n 1-8".into(), Some(1))),
        1 => Just(("-n all".into(), None)),
        2 => list_of(indices(count)).prop_map(|list| (format!("-d {list}"), None)),
    ];
    let visible_as = select(&["auto", "auto", "uuid", "index", "keep"]);
    (amount, visible_as).prop_map(|((amount, enough), visible_as)| Case {
        variables: String::new(),
        options: format!("{amount} --visible-as {visible_as}"),
        // The other two are rightly refused where integers could mislead.
        enough: enough.filter(|_| matches!(visible_as, "auto" | "uuid")),
    })
}

/// Draws a list of cards and its cases for each seed, runs them on each of the `hosts` with those cards, and fails
/// at a broken promise. Returns all the cards drawn.
pub fn check_seeds<Card: Debug, Cases, Hosts>(
    seeds: u64,
    cards: impl Strategy<Value = Vec<Card>>,
    cases: impl Fn(&[Card]) -> Cases,
    hosts: impl Fn(&[Card]) -> Hosts,
) -> Vec<Card>
where
    Cases: Strategy<Value = Vec<Case>>,
    Hosts: IntoIterator<Item: Machine>,
{
    let (mut launched, mut refused) = (0, 0);
    let mut drawn = Vec::new();
    for seed in 0..seeds {
        let cards = draw(seed, &cards);
        let cases = draw(seed, cases(&cards));
        println!("seed {seed}: {cards:?}");
        for host in hosts(&cards) {
            for (verdict, story) in play(&host, &cases, Sabotage::default()) {
                match verdict {
                    Verdict::Launched => launched += 1,
                    Verdict::Refused => refused += 1,
                    broken => panic!("{broken:?}: {story}"),
                }
            }
        }
        drawn.extend(cards);
    }
    println!("{launched} were launched, and {refused} refused");
    assert!(launched > refused / 2, "too few launches to prove much");
    drawn
}

/// The verdict on one case, were gpurun at fault in this way.
pub fn sabotaged(machine: &impl Machine, case: &Case, sabotage: Sabotage) -> Verdict {
    let (verdict, _) = play(machine, std::slice::from_ref(case), sabotage).remove(0);
    verdict
}

/// A verdict for each case, and what it rests on. They share one script, since a host takes a while to set up.
fn play<M: Machine>(machine: &M, cases: &[Case], sabotage: Sabotage) -> Vec<(Verdict, String)> {
    let (witness, Sabotage { before, after }) = (M::WITNESS, sabotage);
    let rig = machine.rig();
    rig.write("command.sh", format!("{after}\nexec {witness}\n"));
    let mut script = String::from("rm -rf cases; mkdir cases\n");
    for (number, case) in cases.iter().enumerate() {
        let Case {
            variables, options, ..
        } = case;
        let files = format!("cases/{number}");
        script += &format!(
            "(set -a; {variables}
              {witness} > {files}.alone
              {before}
              gpurun {options} --report {files}.json -- sh command.sh > {files}.launched 2> {files}.messages
              echo $? > {files}.code)\n"
        );
    }
    machine.run(&script).ok();
    let judged = cases
        .iter()
        .enumerate()
        .map(|(number, case)| judge::<M>(case, |kind| rig.read(&format!("cases/{number}.{kind}"))));
    judged.collect()
}

fn judge<M: Machine>(case: &Case, read: impl Fn(&str) -> String) -> (Verdict, String) {
    let (alone, launched) = (cards_in(&read("alone")), cards_in(&read("launched")));
    let code: i32 = read("code").trim().parse().unwrap();
    let mut story = format!(
        "{case:?}\nalone: {alone:?}\nthrough gpurun: {launched:?}\n{}exit {code}",
        read("messages")
    );
    if code != 0 {
        assert!([122, 123, 125].contains(&code), "{story}");
        assert_eq!(read("launched"), "", "{story}");
        let had_enough = case.enough.is_some_and(|enough| alone.len() >= enough);
        let verdict = if had_enough {
            Verdict::RefusedIdleGpus
        } else {
            Verdict::Refused
        };
        return (verdict, story);
    }
    let report: Value = serde_json::from_str(&read("json")).unwrap();
    let gpus = report["gpus"].as_array().unwrap();
    let reported: Vec<String> = gpus.iter().map(M::name_of).collect();
    story += &format!("\nreported: {reported:?}");
    let verdict = if reported.is_empty() || launched != reported {
        Verdict::OtherGpusThanReported
    } else if launched.iter().any(|card| !alone.contains(card)) {
        Verdict::OutsideInheritedMask
    } else {
        Verdict::Launched
    };
    (verdict, story)
}

pub fn cards_in(witness_line: &str) -> Vec<String> {
    let words = witness_line.split_whitespace();
    words
        .take_while(|&word| word != "error")
        .map(Into::into)
        .collect()
}

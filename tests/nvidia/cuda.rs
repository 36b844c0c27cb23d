//! Masks, with NVIDIA's own libcuda as the judge.

use proptest::prelude::*;
use proptest::sample::select;
use serde_json::Value;

use crate::cuda_masks::{self, Reading};
use crate::differential::*;
use crate::host::Host;
use crate::rig::*;

const MACHINES: u64 = 12;
const CASES_ON_EACH: usize = 12;
const PCI_ORDER: &str = "CUDA_DEVICE_ORDER=PCI_BUS_ID";

impl Machine for Host {
    const WITNESS: &str = "cuda-cards";

    fn name_of(gpu: &Value) -> String {
        gpu["uuid"].as_str().unwrap().into()
    }

    fn rig(&self) -> &Rig {
        &self.rig
    }

    fn run(&self, script: &str) -> Run {
        self.sh_with_cuda(script)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Card {
    Plain,
    Fast,
    Denied,
    Dead,
}

impl Card {
    fn works(self) -> bool {
        matches!(self, Self::Plain | Self::Fast)
    }
}

fn machines() -> impl Strategy<Value = Vec<Card>> {
    let card = prop_oneof![
        6 => Just(Card::Plain),
        2 => Just(Card::Fast),
        2 => Just(Card::Denied),
        1 => Just(Card::Dead),
    ];
    prop::collection::vec(card, 2..=6).prop_filter("no card works", |cards| {
        cards.iter().any(|card| card.works())
    })
}

fn slots_where(cards: &[Card], wanted: impl Fn(Card) -> bool) -> Vec<usize> {
    (0..cards.len())
        .filter(|&slot| wanted(cards[slot]))
        .collect()
}

fn hosts(cards: &[Card]) -> impl Iterator<Item = Host> + use<> {
    let cards = cards.to_vec();
    let count = cards.len();
    let listed = move |kind: Card| {
        let slots = slots_where(&cards, |card| card == kind);
        let slots: Vec<String> = slots.iter().map(usize::to_string).collect();
        slots.join(",")
    };
    Host::each(count).map(move |host| {
        host.with("KERNEL_FAST", &listed(Card::Fast))
            .with("KERNEL_DENIED", &listed(Card::Denied))
            .with("KERNEL_DEAD", &listed(Card::Dead))
    })
}

/// The variables, and whether every entry of the mask names a card that works.
fn inherited(cards: &[Card]) -> impl Strategy<Value = (String, bool)> + use<> {
    let working = slots_where(cards, Card::works);
    let uuids = |length: usize| {
        let starts = working.iter().map(|&slot| uuid(slot)[..length].to_owned());
        list_of(starts.collect())
    };
    let any_order = || select(&["", "CUDA_DEVICE_ORDER=FASTEST_FIRST", PCI_ORDER]);
    // It names no card, or one that failed to start, and so comes last: CUDA would drop what followed it.
    let last_entry = |entry: String| prop::option::weighted(0.15, Just(entry));
    let past_the_end = last_entry(working.len().to_string());
    let not_working = last_entry(uuid(
        cards.iter().position(|card| !card.works()).unwrap_or(9),
    ));
    let mask = prop_oneof![
        2 => (any_order(), list_of(indices(working.len())), past_the_end),
        1 => (any_order(), uuids(uuid(0).len()), not_working.clone()),
        1 => (any_order(), uuids("GPU-0f1c".len()), not_working),
    ];
    let with_mask = mask.prop_map(|(order, list, last)| match last {
        Some(last) => (format!("{order} CUDA_VISIBLE_DEVICES={list},{last}"), false),
        None => (format!("{order} CUDA_VISIBLE_DEVICES={list}"), true),
    });
    prop_oneof![1 => any_order().prop_map(|order| (order.into(), true)), 2 => with_mask]
}

fn cases(cards: &[Card]) -> impl Strategy<Value = Vec<Case>> + use<> {
    let working = slots_where(cards, Card::works).len();
    let more = select(&[
        "",
        "",
        "-p a100",
        "-p a100",
        "--check-cuda",
        "--model '*80GB'",
    ]);
    let has_fast_card = cards.contains(&Card::Fast);
    let case = (requests(working), inherited(cards), more).prop_map(
        move |(request, (mut variables, mut is_sound), more)| {
            let options = format!("{} {more}", request.options);
            // Beside a faster card, integers are refused unless the options say which card is meant.
            // Those then count in PCI order, so CUDA is asked in that order too.
            if has_fast_card && !variables.contains("GPU-") && !variables.contains(PCI_ORDER) {
                match options.contains("-d ") || options.contains("--model") {
                    true => variables += &format!(" {PCI_ORDER}"),
                    false => is_sound &= !variables.contains("CUDA_VISIBLE_DEVICES"),
                }
            }
            Case {
                variables,
                options,
                enough: (request.enough).filter(|_| is_sound && !more.starts_with("--model")),
            }
        },
    );
    prop::collection::vec(case, CASES_ON_EACH)
}

#[test]
#[ignore = "needs root and NVIDIA's packages"]
fn cuda_shows_the_reports_gpus_and_only_cards_that_it_showed_without_gpurun() {
    let met = check_seeds(MACHINES, machines(), cases, hosts);
    for kind in [Card::Fast, Card::Denied, Card::Dead] {
        assert!(met.contains(&kind), "no machine has a {kind:?} card");
    }
}

#[test]
#[ignore = "needs root and NVIDIA's packages"]
fn the_differential_test_fails_when_the_mask_is_wrong() {
    let case = Case {
        variables: format!("{PCI_ORDER} CUDA_VISIBLE_DEVICES=1,0"),
        options: "-n 2".into(),
        enough: Some(2),
    };
    let faults = [
        ("", "", Verdict::Launched),
        (
            "",
            "unset CUDA_DEVICE_ORDER",
            Verdict::OtherGpusThanReported,
        ),
        (
            "",
            "unset CUDA_VISIBLE_DEVICES",
            Verdict::OtherGpusThanReported,
        ),
        (
            "",
            "CUDA_VISIBLE_DEVICES=0,1",
            Verdict::OtherGpusThanReported,
        ),
        (
            "CUDA_VISIBLE_DEVICES=2,0",
            "",
            Verdict::OutsideInheritedMask,
        ),
        ("CUDA_VISIBLE_DEVICES=1", "", Verdict::RefusedIdleGpus),
    ];
    for host in hosts(&[Card::Plain, Card::Plain, Card::Fast]) {
        for (before, after, verdict) in &faults {
            let found = sabotaged(&host, &case, Sabotage { before, after });
            assert_eq!(found, *verdict, "{before}{after}");
        }
    }
}

#[test]
#[ignore = "needs root and NVIDIA's packages"]
fn the_table_of_masks_has_cudas_own_answers_and_gpurun_keeps_to_it() {
    for host in Host::each(8) {
        for (mask, reading) in cuda_masks::all() {
            let run = host.sh_with_cuda(&format!(
                "export CUDA_VISIBLE_DEVICES='{mask}'; cuda-cards > alone; gpurun -n all -- env"
            ));
            let cards: &[usize] = match reading {
                Reading::Agreed(cards) | Reading::Refused(cards, _) => cards,
                Reading::NoGpu => &[],
            };
            let uuids: Vec<String> = cards.iter().map(|&card| uuid(card)).collect();
            assert_eq!(cards_in(&host.rig.read("alone")), uuids, "{mask:?}");
            reading.check(&mask, run);
        }
    }
}

/// A mask from a job that is over can name a MIG instance that is gone.
#[test]
#[ignore = "needs root and NVIDIA's packages"]
fn an_unknown_mig_uuid_is_refused_though_older_cuda_then_shows_every_card() {
    for host in Host::each(2) {
        let mask = format!("CUDA_VISIBLE_DEVICES={}", mig_uuid(0));
        let alone = host.sh_with_cuda(&format!("{mask} cuda-cards")).ok();
        let shown = if host.release < 550 { 2 } else { 0 };
        assert_eq!(cards_in(&alone.stdout).len(), shown);
        host.sh_with_cuda(&format!("{mask} gpurun -- cuda-cards"))
            .refuses(125, "matches no GPU here");
    }
}

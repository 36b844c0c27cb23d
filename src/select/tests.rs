//! Selection, held against brute force on random machines.

use proptest::prelude::*;

use super::*;
use crate::fuzzing::tests::seeded;
use crate::gpu::{Gpu, Inventory, Process, Size, masks};
use crate::os::Environment;
use crate::policy::{Count, Policy, Request};
use crate::text::join;

const TOTAL: u64 = 48;

#[derive(Clone, Debug)]
struct Card {
    model: &'static str,
    used: u64,
    has_process: bool,
    lost: bool,
    /// `Some(None)` is a whole claim.
    claim: Option<Option<u64>>,
    group: u32,
}

fn card() -> impl Strategy<Value = Card> {
    let (model, rarely) = (prop::sample::select(&["A", "B", "Banned"][..]), || {
        prop::bool::weighted(0.15)
    });
    let claim = prop::option::weighted(0.25, prop::option::of(1..TOTAL));
    (
        model,
        prop_oneof![0..10u64, 0..=TOTAL],
        rarely(),
        rarely(),
        claim,
        0..3u32,
    )
        .prop_map(|(model, used, has_process, lost, claim, group)| Card {
            model,
            used,
            has_process,
            lost,
            claim,
            group,
        })
}

fn request() -> impl Strategy<Value = Request> {
    let count =
        (1..4usize, 0..3usize).prop_map(|(min, more)| Some(Count::Between(min, min + more)));
    let memory = prop::option::of((1..60u64).prop_map(Size));
    prop_oneof![
        (count, memory).prop_map(|(gpus, memory)| Request {
            gpus,
            memory,
            ..Request::default()
        }),
        (1..150u64).prop_map(|mib| Request {
            combined_memory: Some(Size(mib)),
            ..Request::default()
        }),
    ]
}

fn choose(cards: &[Card], mask: &[usize], request: &Request) -> Result<Vec<usize>, Retry> {
    let gpu = |(index, card): (u32, &Card)| Gpu {
        uuid: Some(format!("GPU-{index}")),
        name: Some(card.model.into()),
        driver_index: index,
        total_memory_mib: Some(TOTAL),
        used_memory_mib: Some(card.used),
        free_memory_mib: Some(TOTAL - card.used),
        processes: Some(
            card.has_process
                .then_some(Process {
                    pid: 1,
                    used_memory_mib: None,
                    ..Process::default()
                })
                .into_iter()
                .collect(),
        ),
        fault: card.lost.then(|| "lost".into()),
        mig: Some(false),
        xgmi_hive: Some(card.group.to_string()),
        numa_node: Some(index / 4),
        ..Gpu::default()
    };
    let inventory = Inventory {
        gpus: (0..).zip(cards).map(gpu).collect(),
        ..Inventory::default()
    };
    let claim = |(index, card): (usize, &Card)| {
        Some(Booking {
            run_id: index.to_string(),
            gpus: vec![inventory.identity(inventory.iter().nth(index)?.0)],
            memory_mib: card.claim?,
            ..Booking::default()
        })
    };
    let bookings = Bookings {
        claims: cards.iter().enumerate().filter_map(claim).collect(),
        queue: Vec::new(),
    };
    let policy = Policy {
        request: request.clone(),
        ..Policy::parse("p", "p", b"allowed_device_names = ['A', 'B']").unwrap()
    };
    let variables = [
        (masks::CUDA, join(mask, ",")),
        (masks::CUDA_ORDER, "PCI_BUS_ID".into()),
    ];
    let env: Environment = variables.into_iter().collect();

    let launch = Launch {
        env,
        policy,
        ..Launch::default()
    };
    let scope = launch.scope(&inventory).unwrap();
    let plan = plan(&launch, &inventory, &scope).map_err(|error| match error {
        PlanError::Refused(refusal) => refusal.retry(),
        PlanError::Request(error) => panic!("{error}"),
        PlanError::Mask(error) => panic!("{error}"),
    })?;
    let outcome = super::choose(
        &plan,
        &Occupancy::new(&launch, &Booking::default(), &bookings),
    );
    let chosen = inventory.at(&outcome.map_err(|refusal| refusal.retry())?.gpus);
    Ok(chosen.iter().map(|gpu| gpu.driver_index as usize).collect())
}

/// Every set that would meet the request, each in the mask's order.
fn acceptable(cards: &[Card], mask: &[usize], request: &Request) -> Vec<Vec<usize>> {
    let is_free = |card: &Card| match (request.memory, request.combined_memory) {
        (Some(size), _) => {
            card.claim != Some(None)
                && card.used + card.claim.flatten().unwrap_or(0) + size.0 <= TOTAL
        }
        (_, Some(_)) => card.claim.is_none(),
        _ => card.claim.is_none() && !card.has_process && card.used <= TOTAL / 4,
    };
    let usable: Vec<usize> = mask
        .iter()
        .copied()
        .filter(|&at| cards[at].model != "Banned" && !cards[at].lost && is_free(&cards[at]))
        .collect();
    let subsets = (1..1u32 << usable.len()).map(|bits| {
        (0..usable.len())
            .filter(|at| bits >> at & 1 == 1)
            .map(|at| usable[at])
            .collect()
    });
    let is_enough = |set: &Vec<usize>| match request.combined_memory {
        Some(size) => set.iter().map(|&at| TOTAL - cards[at].used).sum::<u64>() >= size.0,
        None => request.gpus.unwrap().allows(set.len()),
    };
    subsets.filter(is_enough).collect()
}

#[test]
fn a_choice_is_in_scope_within_the_rules_free_and_of_the_right_size() {
    let mask = prop::sample::subsequence((0..8).collect::<Vec<usize>>(), 0..=8).prop_shuffle();
    let outcome = seeded(2000).run(
        &(prop::collection::vec(card(), 8), mask, request()),
        |(cards, mask, request)| {
            let sets = acceptable(&cards, &mask, &request);
            match choose(&cards, &mask, &request) {
                Ok(chosen) => {
                    prop_assert!(sets.contains(&chosen));
                    // The fewest for a sum; otherwise as many as are free.
                    let sizes = sets.iter().map(Vec::len);
                    prop_assert_eq!(
                        Some(chosen.len()),
                        if request.combined_memory.is_some() {
                            sizes.min()
                        } else {
                            sizes.max()
                        }
                    );
                    let one_model = |set: &Vec<usize>| {
                        set.iter().all(|&at| cards[at].model == cards[set[0]].model)
                    };
                    prop_assert_eq!(
                        one_model(&chosen),
                        sets.iter()
                            .filter(|set| set.len() == chosen.len())
                            .any(one_model)
                    );
                }
                Err(retry) => {
                    let idle: Vec<Card> = cards
                        .iter()
                        .map(|card| Card {
                            used: 0,
                            has_process: false,
                            claim: None,
                            ..*card
                        })
                        .collect();
                    prop_assert!(sets.is_empty());
                    prop_assert_eq!(
                        retry == Retry::Later,
                        !acceptable(&idle, &mask, &request).is_empty()
                    );
                }
            }
            Ok(())
        },
    );
    outcome.unwrap();
}

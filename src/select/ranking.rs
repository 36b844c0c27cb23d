//! Which of the free GPUs are best, alone and together.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use crate::gpu::Gpu;

pub(super) struct Candidate<'a> {
    pub position: usize,
    pub gpu: &'a Gpu,
    /// The memory that the launch would find free.
    pub room: Option<u64>,
    pub ailing: bool,
    /// The preferences of `--like` that it misses.
    pub misses: [bool; 4],
    /// Breaks ties under `allow_busy`, where a new claim's memory may not show yet.
    pub claims: usize,
}

type Set<'a> = Vec<&'a Candidate<'a>>;

impl Candidate<'_> {
    /// Lower is better.
    fn rank(&self) -> impl Ord + use<> {
        (
            self.ailing,
            self.misses,
            Reverse(self.room),
            self.claims,
            self.position,
        )
    }

    fn same_model(&self, other: &Self) -> bool {
        crate::gpu::is_same_name(self.gpu.name.as_deref(), other.gpu.name.as_deref())
    }

    fn same_node(&self, other: &Self) -> bool {
        self.gpu.numa_node.is_some() && self.gpu.numa_node == other.gpu.numa_node
    }
}

/// As many as are free, within the bounds.
pub(super) fn between(free: &[Candidate], min: usize, max: usize) -> Option<Vec<usize>> {
    let count = whole_cards(free).len().clamp(1, max);
    if count < min {
        None
    } else {
        best(free, count, 0)
    }
}

/// The fewest whose memory adds up to `mib`; for 0, all of them.
pub(super) fn adding_up_to(free: &[Candidate], mib: u64) -> Option<Vec<usize>> {
    if mib == 0 {
        return between(free, 1, usize::MAX);
    }
    let cards = roomiest(whole_cards(free), usize::MAX);
    best(free, 1, mib).or_else(|| {
        best(
            free,
            (2..=cards.len()).find(|&count| room(&cards[..count]) >= mib)?,
            mib,
        )
    })
}

/// A MIG instance cannot be combined with anything.
fn whole_cards<'a>(free: &'a [Candidate<'a>]) -> Set<'a> {
    free.iter()
        .filter(|candidate| candidate.gpu.mig_instance.is_none())
        .collect()
}

fn room(set: &[&Candidate]) -> u64 {
    set.iter()
        .filter_map(|candidate| candidate.room)
        .fold(0, u64::saturating_add)
}

fn roomiest(mut set: Set<'_>, count: usize) -> Set<'_> {
    set.sort_by_key(|candidate| (Reverse(candidate.room), candidate.rank()));
    set.truncate(count);
    set
}

/// The best `count` that have `mib` between them.
///
/// There are too many subsets to try them all, so it grows one from each card. That finds the best where
/// links and NUMA nodes divide the cards into groups, as they do in real machines.
fn best(free: &[Candidate], count: usize, mib: u64) -> Option<Vec<usize>> {
    if count == 1 {
        let enough = free
            .iter()
            .filter(|candidate| candidate.room.unwrap_or(0) >= mib);
        return enough
            .min_by_key(|candidate| candidate.rank())
            .map(|candidate| vec![candidate.position]);
    }
    let cards = whole_cards(free);
    let mut sets = vec![roomiest(cards.clone(), count)];
    for &seed in cards.iter().filter(|_| count < cards.len()) {
        sets.push(grow(seed, &cards, count));
        // A grown set may miss the sum. These reach it if any set of one model does.
        sets.push(roomiest(
            cards
                .iter()
                .copied()
                .filter(|card| card.same_model(seed))
                .collect(),
            count,
        ));
    }
    let chosen = sets
        .into_iter()
        .filter(|set| set.len() == count && room(set) >= mib)
        .min_by_key(|set| score(set))?;
    Some(chosen.iter().map(|candidate| candidate.position).collect())
}

fn grow<'a>(seed: &'a Candidate<'a>, cards: &[&'a Candidate<'a>], count: usize) -> Set<'a> {
    // Each with its links into the set so far, and whether the set is on its NUMA node.
    let others = cards.iter().filter(|card| card.position != seed.position);
    let mut rest: Vec<_> = others
        .map(|&card| (card, card.same_model(seed), 0usize, false))
        .collect();
    let mut set = vec![seed];
    while let Some(newest) = set.last().filter(|_| set.len() < count) {
        for (card, _, links, near) in &mut rest {
            *links += usize::from(card.gpu.is_linked_to(newest.gpu));
            *near |= card.same_node(newest);
        }
        let next = (0..rest.len()).min_by_key(|&at| {
            let (card, same_model, links, near) = rest[at];
            (
                !same_model,
                card.ailing,
                card.misses,
                Reverse(links),
                !near,
                card.rank(),
            )
        });
        let Some(next) = next else { break };
        set.push(rest.swap_remove(next).0);
    }
    set
}

/// Lower is better.
fn score(set: &[&Candidate]) -> impl Ord + use<> {
    let count =
        |test: &dyn Fn(&Candidate) -> bool| set.iter().filter(|candidate| test(candidate)).count();
    let mixed = !set.iter().all(|candidate| candidate.same_model(set[0]));
    let misses: [usize; 4] =
        std::array::from_fn(|preference| count(&|candidate| candidate.misses[preference]));
    let links: usize = set
        .iter()
        .map(|a| count(&|b| a.position != b.position && a.gpu.is_linked_to(b.gpu)))
        .sum();
    // A card whose node is unknown counts as a node of its own.
    let nodes: BTreeSet<_> = set
        .iter()
        .map(|card| card.gpu.numa_node.ok_or(card.position))
        .collect();
    let claims: usize = set.iter().map(|candidate| candidate.claims).sum();
    let positions: BTreeSet<usize> = set.iter().map(|candidate| candidate.position).collect();
    let ailing = count(&|candidate| candidate.ailing);
    (
        mixed,
        ailing,
        misses,
        Reverse(links),
        nodes.len(),
        Reverse(room(set)),
        claims,
        positions,
    )
}

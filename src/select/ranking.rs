//! Which of the free GPUs are best, alone and together.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use crate::gpu::{Gpu, GpuPosition, is_one_model};

/// A GPU that is free for the launch.
pub(super) struct Candidate<'a> {
    pub position: GpuPosition,
    pub gpu: &'a Gpu,
    /// The memory that the launch would find free, in MiB.
    pub room: Option<u64>,
    pub is_unhealthy: bool,
    /// The preferences of `--like` that it misses.
    pub misses: [bool; 4],
    /// Under `allow_busy`, the jobs on it whose memory does not show yet.
    pub starting_jobs: usize,
    pub claims: usize,
    /// Whether the launch prefers less room to more.
    pub packs: bool,
}

type Set<'a> = Vec<&'a Candidate<'a>>;

impl Candidate<'_> {
    /// Lower is better.
    fn rank(&self) -> impl Ord + use<> {
        (
            self.is_unhealthy,
            self.misses,
            self.starting_jobs,
            self.misfit(),
            self.claims,
            self.position,
        )
    }

    /// How far its room is from what the launch prefers. Unknown room is the farthest.
    fn misfit(&self) -> u64 {
        match self.room {
            Some(room) if self.packs => room,
            room => u64::MAX - room.unwrap_or(0),
        }
    }

    fn is_same_model(&self, other: &Self) -> bool {
        is_one_model(&[self.gpu, other.gpu])
    }

    fn is_on_same_node(&self, other: &Self) -> bool {
        self.gpu.numa_node.is_some() && self.gpu.numa_node == other.gpu.numa_node
    }
}

/// As many as are free, within the bounds.
pub(super) fn between(free: &[Candidate], min: usize, max: usize) -> Option<Vec<GpuPosition>> {
    let count = whole_cards(free).len().clamp(1, max);
    if count < min {
        None
    } else {
        best(free, count, 0)
    }
}

/// The fewest whose memory adds up to `mib`; for 0, all of them.
pub(super) fn adding_up_to(free: &[Candidate], mib: u64) -> Option<Vec<GpuPosition>> {
    if mib == 0 {
        return between(free, 1, usize::MAX);
    }
    if let Some(one) = best(free, 1, mib) {
        return Some(one);
    }
    let cards = roomiest(whole_cards(free), usize::MAX);
    let fewest = (2..=cards.len()).find(|&count| room(&cards[..count]) >= mib)?;
    best(free, fewest, mib)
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
/// There are too many subsets to try them all, so it grows one from each card. That finds the best
/// where links and NUMA nodes divide the cards into groups, as they do in real machines.
fn best(free: &[Candidate], count: usize, mib: u64) -> Option<Vec<GpuPosition>> {
    if count == 1 {
        let large_enough = free
            .iter()
            .filter(|candidate| candidate.room.unwrap_or(0) >= mib);
        let best = large_enough.min_by_key(|candidate| candidate.rank())?;
        return Some(vec![best.position]);
    }
    let cards = whole_cards(free);
    let mut sets = vec![roomiest(cards.clone(), count)];
    if count < cards.len() {
        for &seed in &cards {
            sets.push(grow(seed, &cards, count));
            // A grown set may miss the sum. One of these reaches it if any set of one model does.
            let mut of_its_model = cards.clone();
            of_its_model.retain(|card| {
                card.is_same_model(seed) && card.gpu.total_memory_mib <= seed.gpu.total_memory_mib
            });
            sets.push(roomiest(of_its_model, count));
        }
    }
    sets.retain(|set| set.len() == count && room(set) >= mib);
    let best = sets.into_iter().min_by_key(|set| score(set))?;
    Some(best.iter().map(|candidate| candidate.position).collect())
}

/// A card that a growing set could take next, and how it stands to the set so far.
struct Neighbour<'a> {
    card: &'a Candidate<'a>,
    is_same_model: bool,
    links: usize,
    shares_a_node: bool,
}

impl Neighbour<'_> {
    /// Lower is better.
    fn rank(&self) -> impl Ord + use<> {
        let card = self.card;
        let closeness = (Reverse(self.links), !self.shares_a_node);
        (
            !self.is_same_model,
            card.is_unhealthy,
            card.misses,
            card.starting_jobs,
            closeness,
            card.rank(),
        )
    }
}

/// Starts from `seed`, and adds the card that suits the set best until there are `count`.
fn grow<'a>(seed: &'a Candidate<'a>, cards: &[&'a Candidate<'a>], count: usize) -> Set<'a> {
    let others = cards.iter().filter(|card| card.position != seed.position);
    let mut neighbours: Vec<Neighbour> = others
        .map(|&card| Neighbour {
            card,
            is_same_model: card.is_same_model(seed),
            links: 0,
            shares_a_node: false,
        })
        .collect();
    let mut set = vec![seed];
    let mut newest = seed;
    while set.len() < count {
        for neighbour in &mut neighbours {
            neighbour.links += usize::from(neighbour.card.gpu.is_linked_to(newest.gpu));
            neighbour.shares_a_node |= neighbour.card.is_on_same_node(newest);
        }
        let Some(next) = (0..neighbours.len()).min_by_key(|&at| neighbours[at].rank()) else {
            break;
        };
        newest = neighbours.swap_remove(next).card;
        set.push(newest);
    }
    set
}

/// Lower is better.
fn score(set: &[&Candidate]) -> impl Ord + use<> {
    let gpus: Vec<&Gpu> = set.iter().map(|card| card.gpu).collect();
    let is_mixed = !is_one_model(&gpus);
    let unhealthy = set.iter().filter(|card| card.is_unhealthy).count();
    let misses: [usize; 4] =
        std::array::from_fn(|preference| set.iter().filter(|card| card.misses[preference]).count());
    let mut links = 0;
    for (at, gpu) in gpus.iter().enumerate() {
        links += gpus[..at]
            .iter()
            .filter(|other| other.is_linked_to(gpu))
            .count();
    }
    // A card whose node is unknown counts as a node of its own.
    let nodes: BTreeSet<_> = set
        .iter()
        .map(|card| card.gpu.numa_node.ok_or(card.position))
        .collect();
    let starting_jobs: usize = set.iter().map(|card| card.starting_jobs).sum();
    let misfit: u128 = set.iter().map(|card| u128::from(card.misfit())).sum();
    let claims: usize = set.iter().map(|card| card.claims).sum();
    let positions: BTreeSet<GpuPosition> = set.iter().map(|card| card.position).collect();
    (
        is_mixed,
        unhealthy,
        misses,
        starting_jobs,
        Reverse(links),
        nodes.len(),
        misfit,
        claims,
        positions,
    )
}

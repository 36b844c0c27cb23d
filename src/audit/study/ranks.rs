//! Which reports are the ranks of one job. Launchers give a job no id that is always there and
//! never reused, so this goes by what its ranks have in common.

use std::collections::{BTreeSet, HashMap};

use super::entry::{Entry, Membership};

/// Ranks never queue, so those of one job start within this many seconds.
const START_WINDOW: f64 = 600.0;

/// A job that may still gain ranks.
struct OpenJob {
    /// Its place among the jobs.
    index: usize,
    start: f64,
    numbers: BTreeSet<u32>,
    /// Those of its first rank.
    words: u64,
    /// By host, since each node of a torchrun job counts its own restarts.
    restart_counts: HashMap<u64, Option<u32>>,
}

/// Puts launches, which come in order of time, into jobs. One that is no rank is a job by itself.
pub(super) fn into_jobs<'a>(
    launches: impl Iterator<Item = (&'a Entry, Option<Membership>)>,
) -> Vec<Vec<&'a Entry>> {
    let mut jobs: Vec<Vec<&Entry>> = Vec::new();
    let mut open: HashMap<_, Vec<OpenJob>> = HashMap::new();
    for (entry, membership) in launches {
        let Some(rank) = membership else {
            jobs.push(vec![entry]);
            continue;
        };
        let start = entry.start().unwrap_or_default();
        let alike = open.entry((rank.launcher, rank.work, rank.size));
        let alike = alike.or_default();
        if let Some(job) = alike.last_mut()
            && job.is_same_try(&rank)
            && let Some(place) = earlier_try(&jobs[job.index], rank.number, start)
        {
            let mut ranks = std::mem::take(&mut jobs[job.index]);
            jobs[job.index].push(ranks.remove(place));
            ranks.push(entry);
            job.index = jobs.len();
            jobs.push(ranks);
            continue;
        }
        alike.retain(|job| start - job.start <= START_WINDOW && !job.is_whole(rank.size));
        // The newest of those that fit best: the ranks of a second try must not fill the gaps of a
        // failed first one.
        let with_room = alike.iter_mut().filter(|job| job.has_room_for(&rank));
        match with_room.max_by_key(|job| job.words == rank.words) {
            Some(job) => {
                job.add(&rank);
                jobs[job.index].push(entry);
            }
            None => {
                alike.push(OpenJob::new(jobs.len(), start, &rank));
                jobs.push(vec![entry]);
            }
        }
    }
    jobs
}

/// The place in `job` of a refusal of rank `number` that was of an earlier try, because that rank's
/// next report, made at `start`, is nearer in time to the job's first launch.
fn earlier_try(job: &[&Entry], number: u32, start: f64) -> Option<usize> {
    let launch = job.iter().position(|entry| entry.has_started())?;
    let has_number = |entry: &&Entry| entry.rank.is_some_and(|rank| rank.number == number);
    let place = job[..launch].iter().position(has_number)?;
    let launched_at = job[launch].start()?;
    (start - launched_at < launched_at - job[place].start()?).then_some(place)
}

impl OpenJob {
    fn new(index: usize, start: f64, first: &Membership) -> Self {
        Self {
            index,
            start,
            numbers: [first.number].into(),
            words: first.words,
            restart_counts: [(first.host, first.restart_count)].into(),
        }
    }

    fn add(&mut self, rank: &Membership) {
        self.numbers.insert(rank.number);
        self.restart_counts.insert(rank.host, rank.restart_count);
    }

    fn has_room_for(&self, rank: &Membership) -> bool {
        !self.numbers.contains(&rank.number) && self.is_same_try(rank)
    }

    fn is_same_try(&self, rank: &Membership) -> bool {
        let on_its_host = self.restart_counts.get(&rank.host);
        on_its_host.is_none_or(|count| *count == rank.restart_count)
    }

    fn is_whole(&self, size: Option<u32>) -> bool {
        size.is_some_and(|size| self.numbers.len() >= size as usize)
    }
}

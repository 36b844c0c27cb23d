//! Which reports are the ranks of one job. Launchers give a job no id that is always there and
//! never reused, so this goes by what its ranks have in common.

use std::collections::{BTreeSet, HashMap};

use super::entry::{Entry, fingerprint};
use crate::environment::Rank;
use crate::report::{Outcome, Report};

/// Ranks never queue, so those of one job start within this many seconds.
const START_WINDOW: f64 = 600.0;

/// A launch's place in a job of several ranks.
#[derive(Clone, Copy, PartialEq)]
pub struct Membership {
    pub number: u32,
    pub size: Option<u32>,
    /// Stands for the launcher and the scheduler's job.
    launcher: u64,
    /// Stands for what was launched.
    work: u64,
    /// Stands for the command and the labels, which the tasks of a step need not share.
    words: u64,
    /// Stands for the host.
    host: u64,
    restart_count: Option<u32>,
}

impl Membership {
    pub(super) fn of(report: &Report) -> Option<Self> {
        let rank = report.rank.as_ref()?;
        let number = rank.number_among_several()?;
        let job = report.job.as_ref();
        // The tasks of a Slurm step or a Flux job are one job, whatever each of them runs. Under mpirun the step
        // tells nothing, since the ranks on its own node are in none.
        let is_task_of_step = job.is_some() && rank.is_schedulers_task();
        let step = job.filter(|_| is_task_of_step).map(|job| &job.step);
        let allocation = job.map(|job| (job.key(), job.restart_count));
        let is_nested = report.parent_run_id.is_some();
        let words = fingerprint(&shared_words(report, rank));
        let work = (!is_task_of_step).then_some(words);
        let launcher = (&rank.variable, &rank.launcher_id);
        (report.outcome != Outcome::DryRun).then(|| Self {
            number,
            size: rank.size,
            launcher: fingerprint(&(allocation, step, launcher, &report.user)),
            work: fingerprint(&(work, is_nested)),
            words,
            host: fingerprint(&report.host.name),
            restart_count: rank.restart_count,
        })
    }

    /// Whether a nested launch merely inherited the variables of `parent`'s rank.
    pub(super) fn is_inherited_from(&self, parent: &Self) -> bool {
        self.launcher == parent.launcher && self.number == parent.number && self.size == parent.size
    }
}

/// The command and the labels, without those such as `--local-rank=2` that state the rank.
fn shared_words(report: &Report, rank: &Rank) -> Vec<String> {
    let own_numbers = [Some(rank.local), rank.global].into_iter().flatten();
    let endings: Vec<String> = own_numbers.map(|number| format!("rank={number}")).collect();
    let arguments = report.command.iter().map(ToString::to_string);
    let labels = (report.labels.iter()).map(|(key, value)| format!("{key}={value}"));
    let words = arguments.chain(labels);
    words
        .filter(|word| !endings.iter().any(|ending| word.ends_with(ending)))
        .collect()
}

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

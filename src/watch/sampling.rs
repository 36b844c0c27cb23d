//! The watcher's side of sampling. Whatever the sampler does, it costs figures and no more.

use std::time::{Duration, Instant};

use super::handover::Hardware;
use super::sampler::{self, Presence, Sample, Sightings};
use super::tally::Tally;
use crate::environment::Rank;
use crate::gpu::{Gpu, Size};
use crate::os::child::{Child, ChildError};
use crate::os::describe;
use crate::os::process::{self, Family};
use crate::report::{GpuUsage, Report, Survivor};
use crate::text::join;

/// The longest that the end of a run waits for the driver.
const TIME_FOR_LAST_SAMPLE: Duration = Duration::from_secs(2);

pub struct Sampling {
    pub tally: Tally,
    /// Kept even when it has failed: dropping it would swallow a SIGCHLD that the relay waits for.
    sampler: Option<Child>,
    failure: Option<ChildError>,
}

impl Sampling {
    pub fn start(hardware: Hardware, job: &mut Family, started: Instant) -> Self {
        let sampler = sampler::start(&hardware, job, started);
        job.helpers.extend(sampler.iter().flat_map(Child::pid));
        let mut sampling = Self {
            tally: Tally::new(hardware),
            sampler: None,
            failure: None,
        };
        match sampler {
            Ok(sampler) => sampling.sampler = Some(sampler),
            Err(error) => sampling.fail(error),
        }
        sampling
    }

    /// Takes in the samples that have come by `time`, without waiting for more.
    pub fn collect(&mut self, time: Duration) {
        while let Some(sampler) = self.working_sampler()
            && sampler.has_message()
        {
            self.receive();
        }
        self.tally.note_time(time);
    }

    /// For a run that took `time`.
    pub fn close_figures(&mut self, time: Duration) {
        self.collect(time);
        // A command that ends before the driver has started must not wait for it.
        if self.tally.has_samples()
            && let Some(sampler) = self.working_sampler()
        {
            sampler.send(&());
            while self.receive() {}
        }
    }

    /// The job's processes that are on a GPU now that the figures are closed. `None` if one could be there unseen,
    /// and if the job never was seen on its GPUs, since its work may then be still to come.
    pub fn pids_on_gpus(&mut self) -> Option<Vec<u32>> {
        if !(self.tally.usage().iter()).any(|usage| usage.used == Some(true)) {
            return None;
        }
        let sampler = self.working_sampler()?;
        sampler.send(&());
        let answer = sampler.receive::<Sightings>(TIME_FOR_LAST_SAMPLE);
        let Sightings { granted, others } = answer.map_err(|error| self.fail(error)).ok()?;
        if granted.iter().any(|it| it.job == Presence::Unknown) {
            return None;
        }
        let sightings = granted.into_iter().chain(others);
        Some(sightings.flat_map(|sighting| sighting.job_pids).collect())
    }

    /// Lets go of the driver.
    pub fn finish(&mut self, report: &Report, is_work_left: bool, job: &Family) -> Vec<RunWarning> {
        if let Some(mut sampler) = self.sampler.take() {
            sampler.note_unreaped(&job.helpers);
        }
        if is_work_left {
            self.tally.note_work_left();
        }
        let mut warnings = warnings_about_usage(report, &self.tally);
        match self.failure.take() {
            Some(error) => warnings.push(RunWarning::SamplerFailed(error)),
            None if self.tally.has_gap() => warnings.push(RunWarning::Gap),
            None => {}
        }
        warnings
    }

    fn working_sampler(&mut self) -> Option<&mut Child> {
        self.sampler.as_mut().filter(|_| self.failure.is_none())
    }

    /// Takes in one sample, and says whether more are to come.
    fn receive(&mut self) -> bool {
        let Some(sampler) = self.working_sampler() else {
            return false;
        };
        match sampler.receive::<Sample>(TIME_FOR_LAST_SAMPLE) {
            Ok(sample) => {
                let is_last = sample.sightings.is_none();
                self.tally.add(sample);
                !is_last
            }
            Err(error) => {
                self.fail(error);
                false
            }
        }
    }

    fn fail(&mut self, error: ChildError) {
        // A sampler that somebody has stopped is silent too, and that says nothing of the driver.
        let is_stopped = (self.sampler.iter().flat_map(Child::pid)).any(process::is_stopped);
        let has_hung = matches!(error, ChildError::Silent(_)) && !is_stopped;
        self.tally.note_end_of_samples(has_hung);
        self.failure = Some(error);
    }
}

/// The Xids that NVIDIA's Kubernetes device plugin blames on the program, and not on the card.
const XIDS_OF_PROGRAMS: [u64; 6] = [13, 31, 43, 45, 68, 109];

/// What is worth telling the user about a run that has ended.
#[derive(Debug, thiserror::Error)]
pub enum RunWarning {
    #[error("the job was never seen on {0}, which it was given")]
    NeverUsed(String),
    #[error(
        "the job ran on {0}, which it was not given, so the report fails verify; \
         it may set the visible devices itself, and --confine would keep it to its own"
    )]
    Strayed(String),
    #[error(
        "the job peaked at {peak_mib} MiB on GPU {gpu}, over its memory = {limit}; ask for more next time"
    )]
    OverMemory {
        gpu: String,
        peak_mib: u64,
        limit: Size,
    },
    #[error("GPU {gpu} raised Xid {xid}, which {}", blame(*.xid))]
    Xid { gpu: String, xid: u64 },
    #[error(
        "{0} stopped answering during the run, so the job's results may be wrong; \
         tell the machine's administrator"
    )]
    Lost(String),
    #[error(
        "the command ended with its work still running: {}; {}",
        some_of(.work),
        if *.cleans_up { "sending SIGTERM" } else { "have it wait for its workers, or use --clean-up to end them" },
    )]
    LeftRunning {
        work: Vec<Survivor>,
        cleans_up: bool,
    },
    #[error("some figures are unknown: {}", why_not_sampled(.0))]
    SamplerFailed(ChildError),
    #[error(
        "some figures are unknown: for a time no sample was taken, because the driver was slow or the job was suspended"
    )]
    Gap,
}

/// "python (pid 71), python (pid 72), python (pid 73) and 5 more"
fn some_of(work: &[Survivor]) -> String {
    const MOST_NAMED: usize = 3;
    let first = work.iter().take(MOST_NAMED);
    let named = join(
        first.map(|it| format!("{} (pid {})", it.name, it.pid)),
        ", ",
    );
    match work.len().saturating_sub(MOST_NAMED) {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}

fn blame(xid: u64) -> &'static str {
    if XIDS_OF_PROGRAMS.contains(&xid) {
        "usually comes from a fault in a program"
    } else {
        "may mean a fault in the card: tell the machine's administrator"
    }
}

fn why_not_sampled(error: &ChildError) -> String {
    match error {
        ChildError::CannotStart(error) => {
            format!(
                "cannot start a process to sample the GPUs: {}",
                describe(error)
            )
        }
        ChildError::Silent(_) => "the driver stopped answering".into(),
        ChildError::Killed(_) | ChildError::Exited(_) | ChildError::Vanished => {
            "the driver failed, or the process that sampled it was killed".into()
        }
    }
}

fn warnings_about_usage(report: &Report, tally: &Tally) -> Vec<RunWarning> {
    let usage = tally.usage();
    let each = report.gpus.iter().zip(&usage);
    // Each rank may see all its job's GPUs, and leave all but one to the others.
    let has_siblings = report
        .rank
        .as_ref()
        .and_then(Rank::number_among_several)
        .is_some();
    let did_its_part = has_siblings && usage.iter().any(|usage| usage.used == Some(true));
    let unused = each
        .clone()
        .filter(|(_, usage)| usage.used == Some(false) && !did_its_part);
    let mut warnings = Vec::new();
    warnings.extend(labels(unused.map(|(gpu, _)| gpu)).map(RunWarning::NeverUsed));
    warnings.extend(labels(tally.strays()).map(RunWarning::Strayed));
    let lost = each.clone().filter(|(_, usage)| usage.lost == Some(true));
    warnings.extend(labels(lost.map(|(gpu, _)| gpu)).map(RunWarning::Lost));
    for (gpu, usage) in each {
        warnings.extend(over_memory(gpu, usage, report.policy.request.memory));
        let xids = usage.xids.iter().flatten();
        warnings.extend(xids.map(|&xid| RunWarning::Xid {
            gpu: gpu.label(),
            xid,
        }));
    }
    warnings
}

/// "GPU 0" or "GPUs 0,1".
fn labels<'a>(gpus: impl Iterator<Item = &'a Gpu>) -> Option<String> {
    let labels: Vec<String> = gpus.map(Gpu::label).collect();
    let noun = if labels.len() == 1 { "GPU" } else { "GPUs" };
    (!labels.is_empty()).then(|| format!("{noun} {}", join(labels, ",")))
}

fn over_memory(gpu: &Gpu, usage: &GpuUsage, limit: Option<Size>) -> Option<RunWarning> {
    let (peak_mib, limit) = usage.peak_memory_mib.zip(limit)?;
    (peak_mib > limit.0).then(|| RunWarning::OverMemory {
        gpu: gpu.label(),
        peak_mib,
        limit,
    })
}

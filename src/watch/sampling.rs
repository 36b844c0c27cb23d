//! The watcher's side of sampling. Whatever the sampler does, it costs figures and no more.

use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::handover::Hardware;
use super::sampler::{self, Sample};
use super::tally::Tally;
use super::warning::{self, RunWarning};
use crate::os::child::{Child, ChildError};
use crate::report::Report;

/// The longest that the end of a run waits for the driver.
const TIME_FOR_LAST_SAMPLE: Duration = Duration::from_secs(1);

pub struct Sampling {
    pub tally: Tally,
    /// Kept even when it has failed: dropping it would swallow a SIGCHLD that the relay waits for.
    sampler: Option<Child>,
    failure: Option<ChildError>,
}

impl Sampling {
    pub fn start(hardware: Hardware, command: Pid, started: Instant) -> Self {
        let sampler = sampler::start(&hardware, command, started);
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

    pub fn pid(&self) -> Option<Pid> {
        self.sampler.as_ref()?.pid()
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

    /// Closes the figures of a run that took `time`, and lets go of the driver.
    pub fn finish(&mut self, time: Duration, report: &Report) -> Vec<RunWarning> {
        self.collect(time);
        // A command that ends before the driver has started must not wait for it.
        if self.tally.has_samples()
            && let Some(sampler) = self.working_sampler()
        {
            sampler.send(&());
            while self.receive() == Progress::MoreToCome {}
        }

        let mut warnings = warning::about_usage(report, &self.tally);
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

    fn receive(&mut self) -> Progress {
        let Some(sampler) = self.working_sampler() else {
            return Progress::Done;
        };
        match sampler.receive::<Sample>(TIME_FOR_LAST_SAMPLE) {
            Ok(sample) => {
                let is_last = sample.sightings.is_none();
                self.tally.add(sample);
                if is_last {
                    Progress::Done
                } else {
                    Progress::MoreToCome
                }
            }
            Err(error) => {
                self.fail(error);
                Progress::Done
            }
        }
    }

    fn fail(&mut self, error: ChildError) {
        self.tally.note_end_of_samples();
        self.failure = Some(error);
    }
}

#[derive(PartialEq)]
enum Progress {
    MoreToCome,
    Done,
}

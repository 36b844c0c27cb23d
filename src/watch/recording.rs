//! Keeping a run's report up to date, and closing it.

use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::handover::Handover;
use super::relay::Ending;
use super::sampling::Sampling;
use super::tally::to_milliseconds;
use crate::os::output::{say, warn};
use crate::os::{host, parent};
use crate::report::write::{CopyError, WriteError, Written, leave_copy};
use crate::report::{Report, RunRecord, RunState};
use crate::text::{elapsed, join};

/// A job that is killed outright leaves its last interim report, so these start early.
const FIRST_REPORT_AFTER: Duration = Duration::from_millis(2500);
const LONGEST_BETWEEN_REPORTS: Duration = Duration::from_secs(300);
/// Often enough that the sampler never finds its socket full.
const COLLECT_EVERY: Duration = Duration::from_secs(10);

pub struct Recording {
    report: Report,
    written: Option<Written>,
    copy_folder: Option<PathBuf>,
    sampling: Option<Sampling>,
    quiet: bool,
    launch_cpu_time: Duration,
    started: Instant,
}

impl Recording {
    pub fn start(handover: Handover, command: Pid) -> Self {
        let started = Instant::now();
        Self {
            report: handover.report,
            written: handover
                .report_path
                .map(|path| Written::at(path.into()).following_its_folder()),
            copy_folder: handover.copy_folder.map(PathBuf::from),
            sampling: (handover.hardware)
                .map(|hardware| Sampling::start(hardware, command, started)),
            quiet: handover.quiet,
            launch_cpu_time: handover.launch_cpu_time,
            started,
        }
    }

    pub fn sampler_pid(&self) -> Option<Pid> {
        self.sampling.as_ref()?.pid()
    }

    /// Writes interim reports until the other end of `has_ended` is dropped. It prints nothing,
    /// since the terminal is the command's.
    pub fn keep_up(&mut self, has_ended: Receiver<()>) {
        let mut next_report = FIRST_REPORT_AFTER;
        loop {
            let pause = next_report.saturating_sub(self.started.elapsed());
            if has_ended.recv_timeout(pause.min(COLLECT_EVERY)) != Err(RecvTimeoutError::Timeout) {
                return;
            }
            let time = self.started.elapsed();
            if let Some(sampling) = &mut self.sampling {
                sampling.collect(time);
            }
            if time >= next_report {
                // A failure is told of only if the last write fails too.
                let _ = self.publish(self.run_until(time));
                let _ = self.update_copy();
                next_report = time + time.min(LONGEST_BETWEEN_REPORTS);
            }
        }
    }

    pub fn finish(mut self, ending: &Ending) {
        let time = ending.time.saturating_duration_since(self.started);
        let warnings = match &mut self.sampling {
            Some(sampling) => sampling.finish(time, &self.report),
            None => Vec::new(),
        };
        let cpu_time = ending.totals.cpu_time.saturating_sub(self.launch_cpu_time);
        let signal = ending.status.signal();
        let run = RunRecord {
            state: signal.map_or(RunState::Exited, |_| RunState::Signalled),
            exit_code: ending.status.code().map(|code| code as u8),
            signal: signal.map(parent::signal_name),
            cpu_seconds: Some(to_milliseconds(cpu_time.as_secs_f64())),
            peak_rss_mib: Some(ending.totals.peak_rss_kib >> 10),
            warnings: warnings.iter().map(ToString::to_string).collect(),
            ..self.run_until(time)
        };
        // The report comes first, because a write to standard error can block.
        let published = self.publish(run.clone());
        let copied = self.update_copy();
        run.warnings.iter().for_each(|warning| warn(warning));
        if let Err(error) = published {
            warn(&error.to_string());
        }
        if let Err(error) = copied {
            warn(&error.to_string());
        }
        if !self.quiet {
            say(&self.summary(&run));
        }
    }

    fn run_until(&self, time: Duration) -> RunRecord {
        let mut run = RunRecord::starting(&self.report.gpus, host::timestamp());
        run.seconds = to_milliseconds(time.as_secs_f64());
        if let Some(sampling) = &self.sampling {
            run.gpus = sampling.tally.usage();
            run.strayed_to = sampling.tally.strayed_to();
        }
        run
    }

    fn publish(&mut self, run: RunRecord) -> Result<(), WriteError> {
        self.report.run = Some(run);
        match &mut self.written {
            Some(written) => written.update(&self.report),
            None => Ok(()),
        }
    }

    fn update_copy(&self) -> Result<(), CopyError> {
        match &self.copy_folder {
            Some(folder) => leave_copy(folder, &self.report),
            None => Ok(()),
        }
    }

    /// "exit 0 after 2h13m; GPU 2 peaked at 18.2 GiB, 87% load, 0.52 kWh"
    fn summary(&self, run: &RunRecord) -> String {
        let ending = format!("{} after {}", run.ending(), elapsed(run.duration()));
        let gpus = self.report.gpus.iter().zip(&run.gpus);
        let usages = gpus.filter_map(|(gpu, usage)| {
            let phrases = usage.phrases();
            (!phrases.is_empty()).then(|| format!("GPU {} {}", gpu.label(), phrases.join(", ")))
        });
        join([ending].into_iter().chain(usages), "; ")
    }
}

//! Keeping a run's report up to date, and closing it.

use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::handover::Handover;
use super::relay::{Relay, Termination};
use super::sampling::{RunWarning, Sampling};
use super::scanner::Scanner;
use super::survivors;
use super::tally::to_milliseconds;
use super::writer::{LastWrite, Writer};
use crate::os::process::Family;
use crate::os::{host, parent};
use crate::report::{Report, RunRecord, RunState};
use crate::text::{elapsed, join};

/// A job that is killed outright leaves its last interim report, so these start early.
const FIRST_REPORT_AFTER: Duration = Duration::from_millis(2500);
const LONGEST_BETWEEN_REPORTS: Duration = Duration::from_secs(300);
/// Often enough that the sampler never finds its socket full.
const COLLECT_EVERY: Duration = Duration::from_secs(10);

pub struct Recording {
    report: Report,
    writer: Writer,
    sampling: Option<Sampling>,
    scanner: Scanner,
    quiet: bool,
    launch_cpu_time: Duration,
    started: Instant,
    /// Counted from the start.
    next_report: Duration,
}

impl Recording {
    pub fn start(handover: Handover, job: &mut Family) -> Self {
        let started = Instant::now();
        // The writer comes first, since it has to open the report's folder before the job renames it.
        let writer = Writer::start(
            handover.report.clone(),
            handover.report_path.map(PathBuf::from),
            handover.copy_folder.map(PathBuf::from),
            job,
        );
        let works_elsewhere = (handover.hardware.as_ref()).is_some_and(|it| it.works_elsewhere);
        let sampling = (handover.hardware).map(|hardware| Sampling::start(hardware, job, started));
        Self {
            report: handover.report,
            writer,
            sampling,
            scanner: Scanner::start(job, works_elsewhere),
            quiet: handover.quiet,
            launch_cpu_time: handover.launch_cpu_time,
            started,
            next_report: FIRST_REPORT_AFTER,
        }
    }

    /// Takes in samples, and has an interim report written if one is due. Returns when to come again.
    pub fn keep_up(&mut self) -> Instant {
        let time = self.started.elapsed();
        if let Some(sampling) = &mut self.sampling {
            sampling.collect(time);
        }
        self.scanner.collect();
        if time >= self.next_report {
            let run = self.run_until(time, host::timestamp());
            self.writer.write_interim(&run);
            self.next_report = time + time.min(LONGEST_BETWEEN_REPORTS);
        }
        self.started + self.next_report.min(time + COLLECT_EVERY)
    }

    pub fn finish(mut self, ending: &Termination, relay: &mut Relay) -> LastWrite {
        let time = ending.time.saturating_duration_since(self.started);
        let last_seen = host::timestamp();
        if let Some(sampling) = &mut self.sampling {
            sampling.close_figures(time);
        }
        let left_running =
            survivors::left_running(relay, || self.sampling.as_mut()?.pids_on_gpus());
        self.scanner.finish(&relay.family);
        let work_left = left_running.clone().filter(|work| !work.is_empty());
        let mut warnings = match &mut self.sampling {
            Some(sampling) => sampling.finish(&self.report, work_left.is_some(), &relay.family),
            None => Vec::new(),
        };
        warnings.extend(work_left.map(|work| RunWarning::LeftRunning {
            work,
            cleans_up: self.report.policy.request.clean_up == Some(true),
        }));

        let cpu_time = ending.totals.cpu_time.saturating_sub(self.launch_cpu_time);
        let signal = ending.status.signal();
        let run = RunRecord {
            state: signal.map_or(RunState::Exited, |_| RunState::Signalled),
            exit_code: ending.status.code().map(|code| code as u8),
            signal: signal.map(parent::signal_name),
            interrupted_by: ending.interrupted_by.map(|signal| signal.to_string()),
            cpu_seconds: Some(to_milliseconds(cpu_time.as_secs_f64())),
            peak_rss_mib: Some(ending.totals.peak_rss_kib >> 10),
            left_running,
            warnings: warnings.iter().map(ToString::to_string).collect(),
            ..self.run_until(time, last_seen)
        };
        let summary = (!self.quiet).then(|| self.summary(&run));
        self.writer.write_last(run, summary)
    }

    fn run_until(&self, time: Duration, last_seen: String) -> RunRecord {
        let mut run = RunRecord::starting(&self.report.gpus, last_seen);
        run.seconds = to_milliseconds(time.as_secs_f64());
        run.libraries = self.scanner.libraries();
        if let Some(sampling) = &self.sampling {
            run.gpus = sampling.tally.usage();
            run.strayed_to = sampling.tally.strayed_to();
        }
        run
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

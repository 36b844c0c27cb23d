//! Writing a run's reports and its last lines, while the watcher goes on answering signals.
//!
//! A child process writes the reports. A thread would not do: one that waits for a stalled FUSE server cannot even be
//! killed, and would keep the watcher from ending. A thread does print the lines, since a pipe can be full.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use nix::unistd::getpid;

use super::relay::{Relay, Termination};
use crate::os::child::{Child, Parent};
use crate::os::output::{say, warn};
use crate::os::process::Family;
use crate::report::write::{Written, leave_copy};
use crate::report::{Report, RunRecord, RunState};

/// How long the last write may still take once the watcher has been told to end. A scheduler signals the command
/// and the watcher one after the other, and that must not cost the ending.
const PATIENCE_AFTER_A_SIGNAL: Duration = Duration::from_secs(2);
/// The same where the signal went to the job, since its sender may never send another.
const PATIENCE_AFTER_AN_INTERRUPTION: Duration = Duration::from_secs(10);

pub struct Writer {
    files: Files,
    /// `None` if it could not start. It answers each record with what went wrong.
    process: Option<Child>,
    is_at_work: bool,
}

struct Files {
    report: Report,
    written: Option<Written>,
    copy_folder: Option<PathBuf>,
}

impl Writer {
    #[allow(unsafe_code)]
    pub fn start(
        report: Report,
        path: Option<PathBuf>,
        copy_folder: Option<PathBuf>,
        job: &mut Family,
    ) -> Self {
        let mut files = Files {
            report,
            written: path.map(Written::at),
            copy_folder,
        };
        // SAFETY: the watcher starts its other thread later.
        let process = unsafe { Child::fork(|watcher| serve(watcher, &mut files, job)) }.ok();
        job.helpers.extend(process.iter().flat_map(Child::pid));
        Self {
            files,
            process,
            is_at_work: false,
        }
    }

    /// It is left out while an earlier write goes on. A failure is told of only if the last write fails too, since
    /// the terminal is the command's.
    pub fn write_interim(&mut self, run: &RunRecord) {
        if !self.is_at_work || self.process.as_ref().is_some_and(Child::has_message) {
            self.send(run);
        }
    }

    /// Writes the report, and then prints the run's warnings and the summary.
    pub fn write_last(self, run: RunRecord, summary: Option<String>) -> LastWrite {
        let writer = Arc::new(Mutex::new(self));
        let (shared, is_done) = (Arc::clone(&writer), Arc::new(AtomicBool::new(false)));
        let done = Arc::clone(&is_done);
        let write = move || {
            let failures = shared.lock().map(|mut writer| writer.write(&run));
            let warnings = run.warnings.iter().chain(failures.iter().flatten());
            warnings.for_each(|warning| warn(warning));
            summary.iter().for_each(|summary| say(summary));
            done.store(true, Ordering::SeqCst);
            Relay::wake();
        };
        // Where no thread is to be had, the ending matters more than the signals.
        if thread::Builder::new().spawn(write.clone()).is_err() {
            write();
        }
        LastWrite { writer, is_done }
    }

    /// Returns what went wrong. Without the process, the writing is done here.
    fn write(&mut self, run: &RunRecord) -> Vec<String> {
        self.send(run);
        self.answer()
            .unwrap_or_else(|| self.files.update(run.clone()))
    }

    fn send(&mut self, run: &RunRecord) {
        if self.is_at_work {
            self.answer();
        }
        self.process
            .iter_mut()
            .for_each(|process| process.send(run));
        self.is_at_work = true;
    }

    fn answer(&mut self) -> Option<Vec<String>> {
        self.is_at_work = false;
        self.process.as_mut()?.receive(Duration::MAX).ok()
    }
}

fn serve(watcher: &Parent, files: &mut Files, job: &mut Family) {
    job.helpers.push(getpid());
    files
        .written
        .iter_mut()
        .for_each(Written::follow_its_folder);
    while let Some(run) = watcher.receive::<RunRecord>() {
        let can_be_left_out = run.state == RunState::Running;
        let failures = match can_be_left_out && files.are_being_read_by(job) {
            true => Vec::new(),
            false => files.update(run),
        };
        watcher.send(&failures);
    }
}

impl Files {
    /// Returns what went wrong.
    fn update(&mut self, run: RunRecord) -> Vec<String> {
        self.report.run = Some(run);
        let written = self.written.as_mut().map(|it| it.update(&self.report));
        let copied = (self.copy_folder.as_ref()).map(|it| leave_copy(it, &self.report));
        let not_written = written.and_then(Result::err).map(|error| error.to_string());
        let not_copied = copied.and_then(Result::err).map(|error| error.to_string());
        not_written.into_iter().chain(not_copied).collect()
    }

    /// `tar` keeps a folder open while it reads it, and fails if the folder has changed by the end.
    fn are_being_read_by(&self, job: &Family) -> bool {
        let report_folder = self.written.as_ref().and_then(Written::present_folder);
        let copy_folder = self
            .copy_folder
            .as_ref()
            .and_then(|it| it.canonicalize().ok());
        let members = job.members().unwrap_or_default();
        let mut folders = report_folder.iter().chain(&copy_folder);
        folders.any(|folder| members.iter().any(|process| process.has_open(folder)))
    }
}

pub struct LastWrite {
    writer: Arc<Mutex<Writer>>,
    is_done: Arc<AtomicBool>,
}

impl LastWrite {
    /// Waits for as long as it takes, unless somebody wants the job gone.
    pub fn wait(self, ending: &Termination, relay: &mut Relay) {
        let started = Instant::now();
        let after_interruption =
            (ending.interrupted_by).map(|_| started + PATIENCE_AFTER_AN_INTERRUPTION);
        while !self.is_done.load(Ordering::SeqCst) {
            let after_signal =
                (relay.told_to_end).map(|time| time.max(started) + PATIENCE_AFTER_A_SIGNAL);
            let deadline = after_signal.into_iter().chain(after_interruption).min();
            if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                return;
            }
            relay.sleep(deadline);
        }
        // The process is ended here, because only the main thread may take the signal that tells of its end.
        if let Some(mut process) = self.writer.lock().ok().and_then(|mut it| it.process.take()) {
            process.note_unreaped(&relay.family.helpers);
        }
    }
}

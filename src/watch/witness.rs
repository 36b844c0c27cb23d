//! A process that stands beside the command, to tell which signals have reached the command by themselves.
//!
//! A signal does not say whether it was sent to the watcher alone, or to its whole process group or
//! job step. Nobody signals the witness alone, so what it gets, the command got too.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::sys::prctl;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getppid};
use serde::{Deserialize, Serialize};

use crate::os::child::{Child, Parent};
use crate::os::descriptors::wait_for_input;
use crate::os::parent::{self, Delivery, SignalQueue};
use crate::os::process::{self, Family, OwnProcess};

/// A signal that the watcher has not asked about by then was not sent to the watcher.
const MEMORY: Duration = Duration::from_secs(2);
const TIME_TO_ANSWER: Duration = Duration::from_secs(2);
/// How often the witness looks at a stopped command.
const STOPPED_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Serialize, Deserialize)]
enum Request {
    /// Answered by the signals seen since the last time.
    Testify,
    /// The watcher is about to stop as the command has, and cannot see it go on.
    WakeMe,
}

pub struct Witness {
    /// `None` if it could not start, and once the command has ended.
    process: Option<Child>,
    /// After one missed answer, later ones could be to earlier questions.
    is_reliable: bool,
}

impl Witness {
    #[allow(unsafe_code)]
    pub fn start(command: Pid) -> Self {
        // It has not been reaped yet, so the pid is still its own.
        let known = OwnProcess::at(command.as_raw() as u32);
        // SAFETY: the watcher starts its other thread later.
        let process = unsafe { Child::fork(|watcher| serve(watcher, command, known)) };
        Self {
            process: process.ok(),
            is_reliable: true,
        }
    }

    pub fn pid(&self) -> Option<Pid> {
        self.process.as_ref()?.pid()
    }

    pub fn dismiss(&mut self, job: &Family) {
        if let Some(mut process) = self.process.take() {
            process.note_unreaped(&job.helpers);
        }
    }

    /// Without a witness this is empty, so that signals arrive twice rather than never.
    pub fn testimony(&mut self) -> Vec<Delivery> {
        let Some(process) = self.process.as_mut().filter(|_| self.is_reliable) else {
            return Vec::new();
        };
        process.send(&Request::Testify);
        let answer = process.receive(TIME_TO_ANSWER);
        self.is_reliable = answer.is_ok();
        answer.unwrap_or_default()
    }

    /// Has the watcher sent SIGCONT once the command is no longer stopped.
    pub fn order_wake_up(&mut self) {
        if let Some(process) = &mut self.process {
            process.send(&Request::WakeMe);
        }
    }
}

/// Every signal is blocked here, as in the watcher that it is a copy of.
fn serve(watcher: &Parent, command: Pid, known: Option<OwnProcess>) {
    // `pkill gpurun` must not look like a signal to the whole job.
    parent::rename_self(c"signal-witness");
    let _ = prctl::set_pdeathsig(None);
    let watcher_pid = getppid();
    let Ok(signals) = SignalQueue::new() else {
        return;
    };
    let mut seen: Vec<(Delivery, Instant)> = Vec::new();
    let mut is_watcher_stopped = false;
    loop {
        let limit = is_watcher_stopped.then_some(STOPPED_INTERVAL);
        wait_for_input(&[watcher.as_fd(), signals.as_fd()], limit);
        // Looked for before the signals, so that an answer has all that came before its question.
        let has_request = watcher.has_message(Duration::ZERO);
        seen.retain(|(_, time)| time.elapsed() < MEMORY);
        seen.extend(signals.arrived().map(|found| (found, Instant::now())));
        if has_request {
            match watcher.receive() {
                Some(Request::Testify) => {
                    let testimony: Vec<Delivery> = seen.drain(..).map(|(found, _)| found).collect();
                    watcher.send(&testimony);
                    is_watcher_stopped = false;
                }
                Some(Request::WakeMe) => is_watcher_stopped = true,
                None => break,
            }
        } else if is_watcher_stopped
            && !process::is_stopped(command)
            && process::is_stopped(watcher_pid)
        {
            let _ = kill(watcher_pid, Signal::SIGCONT);
            is_watcher_stopped = false;
        }
    }
    // The watcher was killed. The kernel then kills the command, but not one that has changed its user.
    if let Some(command) = known {
        let _ = command.signal(Signal::SIGKILL);
    }
}

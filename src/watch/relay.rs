//! Standing in for the command: passing each signal on once, stopping when it stops, and seeing it end.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use nix::libc;
use nix::sys::signal::Signal;
use nix::unistd::{Pid, getpgid, getpgrp, getpid};

use super::witness::Witness;
use crate::os::descriptors::{Received, wait_for_input};
use crate::os::parent::{self, Delivery, SignalQueue};
use crate::os::process::{self, Family, Kinship};
use crate::os::signals;

/// A scheduler signals a step's processes one by one. This is the time that it gets to reach the witness.
const GRACE: Duration = Duration::from_millis(100);

/// The signals by which a user, a terminal or a scheduler tells a job to end.
const INTERRUPTIONS: [Signal; 3] = [Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP];

#[derive(Clone, Copy)]
pub struct Termination {
    pub status: ExitStatus,
    pub interrupted_by: Option<Signal>,
    pub time: Instant,
    pub totals: ResourceUsage,
}

/// Of the job's processes that have ended.
#[derive(Clone, Copy, Default)]
pub struct ResourceUsage {
    pub cpu_time: Duration,
    pub peak_rss_kib: u64,
}

pub struct Relay {
    command: Pid,
    signals: SignalQueue,
    witness: Witness,
    /// Signals that may have to be passed on, each with the end of its grace.
    undecided: VecDeque<(Delivery, Instant)>,
    /// What the witness saw, and has not been matched with one of those yet.
    witnessed: Vec<Delivery>,
    pub family: Family,
    totals: ResourceUsage,
    interrupted_by: Option<Signal>,
    ending: Option<Termination>,
    /// When the watcher itself was first told to end, which can only be after the command has.
    pub told_to_end: Option<Instant>,
}

impl Relay {
    pub fn new(command: Pid, signals: SignalQueue, mut family: Family) -> Self {
        let witness = Witness::start(command);
        family.helpers.extend(witness.pid());
        Self {
            command,
            signals,
            witness,
            undecided: VecDeque::new(),
            witnessed: Vec::new(),
            family,
            totals: ResourceUsage::default(),
            interrupted_by: None,
            ending: None,
            told_to_end: None,
        }
    }

    /// Reads all that comes through a socket, and relays meanwhile.
    pub fn read_to_end(&mut self, socket: UnixStream) -> Received {
        let mut received = Received::default();
        while (received.read_to_end(&socket)).is_err_and(|it| it.kind() == ErrorKind::WouldBlock) {
            self.step(Some(socket.as_fd()), None);
        }
        received
    }

    pub fn until_end(&mut self) -> Termination {
        loop {
            if let Some(ending) = self.ending {
                return ending;
            }
            self.sleep(None);
        }
    }

    pub fn ending(&self) -> Option<Termination> {
        self.ending
    }

    /// Relays until `deadline`, or until any signal comes.
    pub fn sleep(&mut self, deadline: Option<Instant>) {
        self.step(None, deadline);
    }

    /// Ends a `sleep` from another thread.
    pub fn wake() {
        parent::send_signal(getpid(), libc::SIGCHLD);
    }

    /// Sleeps until there is something to do, or input on `also`, and does it.
    fn step(&mut self, also: Option<BorrowedFd>, deadline: Option<Instant>) {
        let sources: Vec<BorrowedFd> = also.into_iter().chain([self.signals.as_fd()]).collect();
        let next_decision = self.undecided.front().map(|&(_, due)| due);
        let due = next_decision.into_iter().chain(deadline).min();
        let limit = due.map(|due| due.saturating_duration_since(Instant::now()));
        wait_for_input(&sources, limit);
        self.take_signals();
        self.reap();
        self.decide_until(Instant::now());
    }

    fn take_signals(&mut self) {
        let arrived: Vec<Delivery> = self.signals.arrived().collect();
        for delivery in arrived {
            if self.is_own_affair(delivery) {
                continue;
            }
            let interruption = self.as_interruption(delivery);
            if self.ending.is_none() {
                self.interrupted_by = self.interrupted_by.or(interruption);
                self.undecided.push_back((delivery, Instant::now() + GRACE));
            } else if interruption.is_some() {
                self.told_to_end.get_or_insert_with(Instant::now);
            }
        }
    }

    /// True of news of a child, of what the watcher's own writes raise, of the witness's wake-up, and of what the
    /// job sends to its parent, which was never meant for the job.
    fn is_own_affair(&self, delivery: Delivery) -> bool {
        let Delivery { signal, sender, .. } = delivery;
        if delivery.is_from_kernel {
            return signal == libc::SIGCHLD;
        }
        sender == std::process::id()
            || self.family.is_helper(sender)
            || self.family.kinship(sender) == Kinship::Descendant
    }

    /// A signal that is ignored interrupts nothing: a hang-up under `nohup`, or Ctrl-C after a script's `&`.
    fn as_interruption(&self, delivery: Delivery) -> Option<Signal> {
        let signal = (INTERRUPTIONS.into_iter()).find(|&it| it as i32 == delivery.signal)?;
        let came_ignored = signals::is_ignored(signal);
        let is_ignored = match self.ending {
            Some(_) => came_ignored,
            // Some trainers ignore a second Ctrl-C as soon as they have caught the first, and that proves nothing.
            None => {
                (came_ignored || signal == Signal::SIGHUP) && process::ignores(self.command, signal)
            }
        };
        (!is_ignored).then_some(signal)
    }

    fn reap(&mut self) {
        let mut command_status = None;
        while let Some(change) = parent::next_change() {
            // Once the command has been reaped, its pid may be an orphan's.
            let is_reaped = self.ending.is_some()
                || command_status.is_some_and(|it: ExitStatus| it.stopped_signal().is_none());
            if change.pid == self.command && !is_reaped {
                command_status = Some(change.status);
            }
            if change.status.stopped_signal().is_some() {
                continue;
            }
            if self.family.helpers.contains(&change.pid) {
                self.family.helpers.retain(|&pid| pid != change.pid);
            } else {
                self.totals.cpu_time += change.cpu_time;
                self.totals.peak_rss_kib = self.totals.peak_rss_kib.max(change.peak_rss_kib);
            }
        }
        let Some(status) = command_status else {
            return;
        };
        match status.stopped_signal() {
            Some(signal) => self.stop_too(signal),
            None => {
                // The signal that ended the command may have come only since the last look.
                self.take_signals();
                self.ending = Some(Termination {
                    status,
                    interrupted_by: self.interrupted_by,
                    time: Instant::now(),
                    totals: self.totals,
                });
                // Nothing more is passed on, since the pid may soon be another's.
                self.undecided.clear();
                self.witness.dismiss(&self.family);
            }
        }
    }

    /// A shell takes its terminal back only when the process that it started has stopped.
    fn stop_too(&mut self, signal: libc::c_int) {
        // The witness would have forgotten these by the time that the watcher goes on.
        self.take_signals();
        self.decide_until(Instant::now() + GRACE);
        self.witness.order_wake_up();
        parent::take_default_action(signal);
    }

    /// Passes on, or drops, each signal whose grace ends by `time`.
    fn decide_until(&mut self, time: Instant) {
        while let Some((delivery, _)) = self.undecided.pop_front_if(|(_, due)| *due <= time) {
            if let Some(target) = self.target_of(delivery) {
                parent::send_signal(target, delivery.signal);
            }
        }
        if self.undecided.is_empty() {
            self.witnessed.clear();
        }
    }

    /// Whom a signal has yet to reach, as `kill` takes it: a negative pid is a process group.
    fn target_of(&mut self, delivery: Delivery) -> Option<Pid> {
        if !self.was_witnessed(delivery) {
            return Some(self.command);
        }
        let group = getpgid(Some(self.command));
        if group == Ok(getpgrp()) {
            return None;
        }
        // A command that has made a group of its own misses what is sent to this one. Ctrl-Z and
        // `fg` must then reach its children too.
        let is_job_control = delivery.is_from_kernel || delivery.signal == libc::SIGCONT;
        if is_job_control && group == Ok(self.command) {
            Some(Pid::from_raw(-self.command.as_raw()))
        } else {
            Some(self.command)
        }
    }

    fn was_witnessed(&mut self, delivery: Delivery) -> bool {
        self.witnessed.extend(self.witness.testimony());
        let found = self.witnessed.iter().position(|&seen| seen == delivery);
        found.map(|at| self.witnessed.remove(at)).is_some()
    }
}

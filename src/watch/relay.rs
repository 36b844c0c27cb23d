//! Standing in for the command: passing each signal on once, stopping when it stops, and seeing it end.

use std::collections::VecDeque;
use std::io::{ErrorKind, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use nix::libc;
use nix::unistd::{Pid, getpgid, getpgrp, getpid};

use super::witness::Witness;
use crate::os::descriptors::wait_for_input;
use crate::os::parent::{self, Delivery, SignalQueue};

/// A scheduler signals a step's processes one by one. This is the time that it gets to reach the witness.
const GRACE: Duration = Duration::from_millis(100);

pub struct Ending {
    pub status: ExitStatus,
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
    /// The watcher's own children.
    helpers: Vec<Pid>,
    totals: ResourceUsage,
    ending: Option<Ending>,
}

impl Relay {
    pub fn new(command: Pid, signals: SignalQueue) -> Self {
        let witness = Witness::start(command);
        Self {
            command,
            signals,
            helpers: witness.pid().into_iter().collect(),
            witness,
            undecided: VecDeque::new(),
            witnessed: Vec::new(),
            totals: ResourceUsage::default(),
            ending: None,
        }
    }

    pub fn command(&self) -> Pid {
        self.command
    }

    /// Keeps a child out of the job's totals.
    pub fn leave_out(&mut self, helper: Option<Pid>) {
        self.helpers.extend(helper);
    }

    /// Reads all that comes through a socket, and relays meanwhile.
    pub fn read_to_end(&mut self, mut socket: &UnixStream) -> Vec<u8> {
        let mut bytes = Vec::new();
        let _ = socket.set_nonblocking(true);
        while socket
            .read_to_end(&mut bytes)
            .is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
        {
            self.step(Some(socket.as_fd()));
        }
        bytes
    }

    pub fn until_end(&mut self) -> Ending {
        loop {
            if let Some(ending) = self.ending.take() {
                return ending;
            }
            self.step(None);
        }
    }

    /// Sleeps until there is something to do, or input on `also`, and does it.
    fn step(&mut self, also: Option<BorrowedFd>) {
        let sources: Vec<BorrowedFd> = also.into_iter().chain([self.signals.as_fd()]).collect();
        let next_decision = self.undecided.front().map(|&(_, due)| due);
        let limit = next_decision.map(|due| due.saturating_duration_since(Instant::now()));
        wait_for_input(&sources, limit);
        self.take_signals();
        self.reap();
        self.decide_until(Instant::now());
    }

    fn take_signals(&mut self) {
        let arrived: Vec<Delivery> = self.signals.arrived().collect();
        for delivery in arrived {
            if !self.is_own_affair(delivery) {
                self.undecided.push_back((delivery, Instant::now() + GRACE));
            }
        }
    }

    /// True of news of a child, of what the watcher's own writes raise, and of the witness's wake-up.
    fn is_own_affair(&self, delivery: Delivery) -> bool {
        let sender = Pid::from_raw(delivery.sender as i32);
        let is_about_a_child = delivery.signal == libc::SIGCHLD && delivery.is_from_kernel;
        is_about_a_child || sender == getpid() || self.helpers.contains(&sender)
    }

    fn reap(&mut self) {
        let mut command_status = None;
        while let Some(change) = parent::next_change() {
            let has_ended = change.status.stopped_signal().is_none();
            if has_ended && !self.helpers.contains(&change.pid) {
                self.totals.cpu_time += change.cpu_time;
                self.totals.peak_rss_kib = self.totals.peak_rss_kib.max(change.peak_rss_kib);
            }
            if change.pid == self.command {
                command_status = Some(change.status);
            }
        }
        let Some(status) = command_status else {
            return;
        };
        match status.stopped_signal() {
            Some(signal) => self.stop_too(signal),
            None => {
                self.ending = Some(Ending {
                    status,
                    time: Instant::now(),
                    totals: self.totals,
                });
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
            // Once the command has been reaped, its pid may be another's.
            if self.ending.is_none()
                && let Some(target) = self.target_of(delivery)
            {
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

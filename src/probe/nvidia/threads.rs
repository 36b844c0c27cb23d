//! Making calls to the driver at the same time.
//!
//! A thread costs more than a quick call does. So work starts on one, and gets more only once the
//! driver has kept that one waiting. A call that hangs is such a wait, and so holds up nothing else.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

/// A task that takes longer than this is waiting for the driver.
const STALL: Duration = Duration::from_micros(400);

static DRIVER_IS_SLOW: AtomicBool = AtomicBool::new(false);

pub type Task = Box<dyn FnOnce() + Send>;

#[derive(Clone)]
struct Tasks(Arc<Mutex<VecDeque<Task>>>);

impl Tasks {
    fn left(&self) -> usize {
        self.0.lock().map_or(0, |tasks| tasks.len())
    }

    fn next(&self) -> Option<Task> {
        self.0.lock().ok()?.pop_front()
    }

    fn work_off(&self) {
        while let Some(task) = self.next() {
            task();
        }
    }
}

/// Returns once every task has been begun, in order. Where threads are rationed, it does them itself.
pub fn start_all(tasks: impl Iterator<Item = Task>) {
    let tasks = Tasks(Arc::new(Mutex::new(tasks.collect())));
    if !DRIVER_IS_SLOW.load(Ordering::Relaxed) && !one_thread_keeps_up(&tasks) {
        DRIVER_IS_SLOW.store(true, Ordering::Relaxed);
    }
    for _ in 0..tasks.left() {
        let shared = tasks.clone();
        let started = thread::Builder::new().spawn(move || shared.work_off());
        if started.is_err() {
            return tasks.work_off();
        }
    }
}

fn one_thread_keeps_up(tasks: &Tasks) -> bool {
    let (running, ended) = mpsc::channel::<()>();
    let shared = tasks.clone();
    // The first task is taken at once, which is no sign of progress.
    let mut left = tasks.left().saturating_sub(1);
    let worker = thread::Builder::new().spawn(move || {
        shared.work_off();
        drop(running);
    });
    while worker.is_ok() {
        if ended.recv_timeout(STALL) != Err(RecvTimeoutError::Timeout) {
            return true;
        }
        let before = std::mem::replace(&mut left, tasks.left());
        if left >= before {
            break;
        }
    }
    false
}

/// Runs two things at once if the driver is slow, and else in turn.
pub fn both<A, B: Send>(here: impl FnOnce() -> A, beside: impl Fn() -> B + Sync) -> (A, B) {
    if !DRIVER_IS_SLOW.load(Ordering::Relaxed) {
        return (here(), beside());
    }
    thread::scope(|scope| {
        let helper = thread::Builder::new().spawn_scoped(scope, &beside);
        let first = here();
        let second = helper.ok().and_then(|helper| helper.join().ok());
        (first, second.unwrap_or_else(&beside))
    })
}

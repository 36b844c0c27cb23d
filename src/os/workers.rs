//! Threads for tasks that may each hang, with no more threads than it takes to keep all tasks going.
//!
//! Whoever takes a task and leaves others in the queue first sees to it that some thread is on its way
//! to them. So slow tasks all run at once, and quick ones share a thread or two, each of which costs
//! more to start than they do to run. Where threads are rationed, the tasks run in turn.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;

/// It is never dropped, since a thread may be stuck in a task.
#[derive(Default)]
pub struct Workers {
    backlog: Mutex<Backlog>,
    has_tasks: Condvar,
}

#[derive(Default)]
struct Backlog {
    tasks: VecDeque<Box<dyn FnOnce() + Send>>,
    /// The threads that are starting or asleep, and so will come to the queue without fail.
    spare: usize,
}

impl Workers {
    /// For a task, or for a thread that is about to `work`. Nothing starts until that comes to the queue.
    pub fn add(&self, task: impl FnOnce() + Send + 'static) {
        self.lock().tasks.push_back(Box::new(task));
    }

    /// Makes this thread a worker, until a task ends the process.
    pub fn work(&'static self) -> ! {
        loop {
            self.lock().spare += 1;
            self.run_next();
        }
    }

    /// For a thread that is counted as spare.
    fn run_next(&'static self) {
        let waited = (self.has_tasks).wait_while(self.lock(), |backlog| backlog.tasks.is_empty());
        let mut backlog = waited.unwrap_or_else(PoisonError::into_inner);
        let task = backlog.tasks.pop_front();
        backlog.spare -= 1;
        let has_more = !backlog.tasks.is_empty();
        let needs_thread = has_more && backlog.spare == 0;
        backlog.spare += usize::from(needs_thread);
        drop(backlog);

        if needs_thread {
            self.start_thread();
        } else if has_more {
            self.has_tasks.notify_one();
        }
        task.into_iter().for_each(|task| task());
    }

    fn start_thread(&'static self) {
        let started = thread::Builder::new().spawn(|| {
            self.run_next();
            self.work()
        });
        if started.is_err() {
            self.lock().spare -= 1;
        }
    }

    fn lock(&self) -> MutexGuard<'_, Backlog> {
        self.backlog.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

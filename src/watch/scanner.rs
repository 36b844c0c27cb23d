//! The child process that looks, from outside, at which GPU libraries the job has loaded.
//!
//! It is not the sampler's work: a library on a stalled network folder would then pass for a driver that hangs.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use nix::unistd::getpid;

use super::libraries;
use crate::os::child::{Child, Parent};
use crate::os::process::{Family, own_cpu_time};
use crate::report::Library;

const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// A pause is at least this many times the CPU time of the look before it, so a job of any size costs 0.25% of a core.
const PAUSE_PER_COST: u32 = 400;

pub struct Scanner {
    /// It sends the whole list whenever that has changed. `None` if it could not start.
    process: Option<Child>,
    has_failed: bool,
    /// The command hands its work to a process that is not its descendant.
    works_elsewhere: bool,
    libraries: Option<Vec<Library>>,
}

impl Scanner {
    /// It must start after the watcher's other helpers, or it would take them for the job's.
    #[allow(unsafe_code)]
    pub fn start(job: &mut Family, works_elsewhere: bool) -> Self {
        // SAFETY: the watcher starts its other thread later.
        let process = unsafe { Child::fork(|watcher| serve(watcher, job)) }.ok();
        job.helpers.extend(process.iter().flat_map(Child::pid));
        Self {
            process,
            has_failed: false,
            works_elsewhere,
            libraries: None,
        }
    }

    /// Takes in what has come, without waiting for more.
    pub fn collect(&mut self) {
        while let Some(process) = &mut self.process
            && !self.has_failed
            && process.has_message()
        {
            match process.receive(SHORTEST_PAUSE) {
                Ok(libraries) => self.libraries = libraries,
                Err(_) => self.has_failed = true,
            }
        }
    }

    /// Those seen so far. `None` if none was seen, and the job's work could not be looked at.
    pub fn libraries(&self) -> Option<Vec<Library>> {
        let could_see = !self.has_failed && !self.works_elsewhere;
        (self.libraries.clone()).filter(|seen| could_see || !seen.is_empty())
    }

    pub fn finish(&mut self, job: &Family) {
        self.collect();
        if let Some(mut process) = self.process.take() {
            process.note_unreaped(&job.helpers);
        }
    }
}

fn serve(watcher: &Parent, job: &mut Family) {
    job.helpers.push(getpid());
    let started = Instant::now();
    let mut seen = Seen::default();
    let mut sent = None;
    let mut pause = SHORTEST_PAUSE;
    while !watcher.has_message(pause) {
        let cpu_time_before = own_cpu_time();
        seen.look_at(job);
        let libraries = seen.libraries();
        if libraries != sent {
            watcher.send(&libraries);
            sent = libraries;
        }
        let cost = own_cpu_time().saturating_sub(cpu_time_before);
        // Most libraries are loaded early, and nearly all of them stay.
        let by_age = (started.elapsed() / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        pause = by_age.max(cost * PAUSE_PER_COST);
    }
}

#[derive(Default)]
struct Seen {
    /// The path and inode of every file that has been judged, so that each is opened once.
    files: HashSet<(PathBuf, u64)>,
    libraries: Vec<Library>,
    looks: u64,
    has_missed_a_process: bool,
}

impl Seen {
    fn look_at(&mut self, job: &Family) {
        let Some(members) = job.members() else {
            self.has_missed_a_process = true;
            return;
        };
        self.looks += 1;
        for process in members {
            let Some(files) = process.mapped_code() else {
                self.has_missed_a_process |= process.is_running();
                continue;
            };
            for file in files {
                let key = (file.path.clone(), file.inode);
                if self.files.insert(key) {
                    self.libraries.extend(libraries::identify(&file));
                }
            }
        }
        (self.libraries)
            .sort_by(|a, b| (&a.name, a.path.as_str()).cmp(&(&b.name, b.path.as_str())));
        self.libraries.dedup();
    }

    /// As with the use of a GPU, it takes two looks that missed nothing to say that there was none.
    fn libraries(&self) -> Option<Vec<Library>> {
        let has_seen_all = self.looks >= 2 && !self.has_missed_a_process;
        (has_seen_all || !self.libraries.is_empty()).then(|| self.libraries.clone())
    }
}

//! The line that a terminal shows while gpurun works through many files.

use std::time::{Duration, Instant};

use crate::environment::Environment;
use crate::os::output::LiveLine;
use crate::text::counted;

/// The line is wiped when this is dropped.
pub struct Progress {
    /// What was done to the files, such as "checked".
    verb: &'static str,
    files: usize,
    last_shown: Instant,
    line: LiveLine,
}

impl Progress {
    const INTERVAL: Duration = Duration::from_millis(200);

    pub fn new(verb: &'static str, env: &Environment) -> Self {
        Self {
            verb,
            files: 0,
            last_shown: Instant::now(),
            line: LiveLine::new(env),
        }
    }

    pub fn count_file(&mut self) {
        self.files += 1;
        if self.last_shown.elapsed() > Self::INTERVAL {
            let files = counted(self.files, "file");
            self.line.show(|| format!("{} {files}", self.verb));
            self.last_shown = Instant::now();
        }
    }

    /// Makes room for a message.
    pub fn wipe(&mut self) {
        self.line.wipe();
    }
}

//! `gpurun verify`: judging files as they are found, and printing the results as they come.

mod for_people;
mod for_scripts;

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use nix::errno::Errno;

use super::args::VerifyArgs;
use crate::audit::summary::Summary;
use crate::audit::verify::{Requirements, Verdict};
use crate::environment::Environment;
use crate::error::{CHECK_FAILED, Error};
use crate::os::output::{LiveLine, print};
use crate::store::{finder, profiles};
use crate::text::counted;

pub fn run(args: &VerifyArgs, env: &Environment) -> Result<u8, Error> {
    // GPURUN_PROFILE is not used: what an audit demands must be on its command line.
    let profile = match &args.profile {
        Some(name) => Some(profiles::find(name, env)?.load()?.0),
        None => None,
    };
    let audit = Audit {
        args,
        requirements: Requirements {
            profile,
            allow_simulated: args.allow_simulated,
        },
        summary: Summary::new(&args.same),
    };
    // JSON goes out in partial lines, which a progress line on the same terminal would overwrite.
    let shows_progress = !(args.json && io::stdout().is_terminal());
    let mut output = Output::new(env, shows_progress);
    let audit = if args.json {
        for_scripts::write(audit, &mut output)
    } else {
        for_people::write(audit, &mut output)
    };
    let passes = audit.summary.passes();
    output.finish()?;
    Ok(if passes { 0 } else { CHECK_FAILED })
}

/// One run of `verify`.
struct Audit<'a> {
    args: &'a VerifyArgs,
    requirements: Requirements,
    /// Of the files judged so far.
    summary: Summary,
}

impl Audit<'_> {
    /// Judges each file, adds it to the summary, and hands its path and verdict to `report`.
    fn judge_files(&mut self, mut report: impl FnMut(&str, &Verdict)) {
        finder::find(&self.args.paths, |found| {
            let path = found.path.to_string_lossy();
            let verdict = self.requirements.judge(found.document, found.named);
            self.summary.add(&path, &verdict);
            report(&path, &verdict);
        });
    }
}

/// Standard output, written in batches so that memory does not grow with the number of files.
struct Output {
    pending: Vec<u8>,
    files: usize,
    last_flush: Instant,
    progress: LiveLine,
    shows_progress: bool,
    /// The first failure to write, which is reported at the end.
    written: Result<(), Errno>,
}

impl Output {
    const FLUSH_INTERVAL: Duration = Duration::from_millis(200);

    fn new(env: &Environment, shows_progress: bool) -> Self {
        Self {
            pending: Vec::new(),
            files: 0,
            last_flush: Instant::now(),
            progress: LiveLine::new(env),
            shows_progress,
            written: Ok(()),
        }
    }

    fn push(&mut self, bytes: impl AsRef<[u8]>) {
        self.pending.extend_from_slice(bytes.as_ref());
    }

    /// Counts one more file, and now and then prints what is pending.
    fn end_file(&mut self) {
        self.files += 1;
        if self.last_flush.elapsed() > Self::FLUSH_INTERVAL {
            self.flush();
            if self.shows_progress {
                self.progress
                    .show(|| format!("checked {}", counted(self.files, "file")));
            }
        }
    }

    fn flush(&mut self) {
        self.progress.wipe();
        self.written = self.written.and(print(std::mem::take(&mut self.pending)));
        self.last_flush = Instant::now();
    }

    fn finish(mut self) -> Result<(), Errno> {
        self.flush();
        self.written
    }
}

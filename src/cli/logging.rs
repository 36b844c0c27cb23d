//! `-v` and `GPURUN_LOG`.

use std::io;

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::os::Environment;
use crate::os::output::{warn, write_stderr};
use crate::text::printable;

pub fn start(verbose: bool, env: &Environment) {
    let filters = env.first_of(&["GPURUN_LOG"]).and_then(|filters| {
        filters
            .parse::<Targets>()
            .map_err(|error| warn(&format!("GPURUN_LOG was ignored: {error}")))
            .ok()
    });
    let Some(filters) = filters.or(verbose.then(|| Targets::new().with_default(Level::DEBUG)))
    else {
        return;
    };
    let lines = tracing_subscriber::fmt::layer()
        .without_time()
        .with_level(false)
        .with_writer(|| Stderr);
    let _ = tracing::subscriber::set_global_default(
        tracing_subscriber::registry().with(lines).with(filters),
    );
}

/// Gets one event at a time.
struct Stderr;

impl io::Write for Stderr {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        write_stderr(printable(String::from_utf8_lossy(event).trim()) + "\n");
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

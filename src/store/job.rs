//! Reading what a scheduler says of a job outside its variables.

use std::fs::File;
use std::path::Path;

use crate::environment::{Clue, Environment, Placement};
use crate::os::files::{read_attribute, read_up_to};
use crate::os::host;
use crate::policy::HostFile;
use crate::text::decode;

/// A job ad holds the job's arguments and variables too.
const MAX_BYTES: usize = 4 << 20;

/// A file that cannot be read says nothing: a container often has the variable without the file.
pub fn placement(env: &Environment, host_file: &HostFile) -> Option<Placement> {
    let (clue, host) = match Placement::clue(env) {
        Some(Clue::File(path)) => (read_text(path.as_ref()), host::name()),
        Some(Clue::Cgroups) => (read_attribute("/proc/self/cgroup".as_ref()).ok(), None),
        None => (None, None),
    };
    Placement::detect(
        env,
        &clue.unwrap_or_default(),
        &host.unwrap_or_default(),
        host_file.job_gpus.as_ref(),
    )
}

fn read_text(path: &Path) -> Option<String> {
    // Opening a pipe could take for ever.
    let file = path.is_file().then(|| File::open(path).ok())??;
    let bytes = read_up_to(&file, MAX_BYTES).ok()?;
    // The lines that matter are ASCII, whatever the job's arguments are.
    let text = decode(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes));
    Some(text.into())
}

//! Reading what a scheduler says of a job outside its variables. This is the only file of
//! `environment` that touches the system.

use std::fs::File;
use std::path::Path;

use super::{Clue, Placement};
use crate::os::files::{read_attribute, read_up_to};
use crate::os::{Environment, host, process};
use crate::policy::HostFile;
use crate::text::decode;

/// A job ad holds the job's arguments and variables too.
const MAX_BYTES: usize = 4 << 20;

/// A file that cannot be read says nothing: a container often has the variable without the file.
pub fn load_placement(env: &Environment, host_file: &HostFile) -> Option<Placement> {
    let submitted = Placement::besides_htcondor(env).filter(|_| is_htcondor_inherited(env));
    let env = submitted.as_ref().unwrap_or(env);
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

/// Tells a job that was submitted from inside an HTCondor job from a pilot's, which has the same
/// two sets of variables.
fn is_htcondor_inherited(env: &Environment) -> bool {
    for pid in process::lineage(std::process::id()) {
        let name = process::program_name(pid).unwrap_or_default();
        if name == "condor_starter" {
            return false;
        }
        if name.starts_with("slurmstepd") {
            return true;
        }
    }
    // A container may hide both. A scratch folder is on one node, and is made after its pilot is submitted.
    let Some(scratch) = env.setting("_CONDOR_SCRATCH_DIR").map(Path::new) else {
        return false;
    };
    let submitted_from = env.first_of(&["SLURM_SUBMIT_DIR", "PBS_O_WORKDIR", "LS_SUBCWD"]);
    !scratch.is_dir()
        || submitted_from.is_some_and(|folder| Path::new(&folder).starts_with(scratch))
}

fn read_text(path: &Path) -> Option<String> {
    // Opening a pipe could take for ever.
    let file = path.is_file().then(|| File::open(path).ok())??;
    let bytes = read_up_to(&file, MAX_BYTES).ok()?;
    // The lines that matter are ASCII, whatever the job's arguments are.
    let text = decode(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes));
    Some(text.into())
}

//! Things that people type and probably did not mean.

mod escape;
mod typo;
mod words;

pub use escape::Escape;
pub(super) use typo::Typo;

use crate::gpu::masks;
use crate::select::Launch;

/// In a launch that goes ahead.
#[derive(Debug, thiserror::Error)]
pub(super) enum Slip {
    #[error("the GPUs are simulated: no real one was checked, and the report says so")]
    Simulated,
    #[error("{0}")]
    Escape(Escape),
    #[error("the profile sets {0} literally: nothing in [env] expands ~ or $")]
    Unexpanded(String),
    #[error(
        "{0} may list this job's GPUs, and was not obeyed\n\
         set the mask from it, or have job_gpus = \"${0}\" put in the host file"
    )]
    UnreadGrant(&'static str),
}

pub(super) fn in_launch(launch: &Launch) -> Vec<Slip> {
    let mut slips = Vec::new();
    if launch.is_simulated() {
        slips.push(Slip::Simulated);
    }
    let escape = Escape::find(&command_words(launch), &launch.env);
    slips.extend(escape.map(Slip::Escape));
    for (name, value) in &launch.policy.env {
        if expects_a_shell(name, value) {
            slips.push(Slip::Unexpanded(name.clone()));
        }
    }
    slips.extend(unread_grant(launch).map(Slip::UnreadGrant));
    slips
}

/// Grid Engine's sites each choose their own name for the variable that lists a job's GPUs.
fn unread_grant(launch: &Launch) -> Option<&'static str> {
    let is_unassigned = launch.any_job().is_some() && launch.job().is_none();
    if !is_unassigned || masks::all().any(|mask| launch.env.raw(mask).is_some()) {
        return None;
    }
    let mut names = ["SGE_HGR_GPU", "SGE_HGR_gpu_card", "SGE_GPU"].into_iter();
    names.find(|name| launch.env.setting(name).is_some())
}

pub(super) fn works_elsewhere(launch: &Launch) -> bool {
    escape::works_elsewhere(&command_words(launch))
}

/// A word that is not Unicode is none of those that are looked for.
fn command_words(launch: &Launch) -> Vec<&str> {
    let words = launch.command.iter();
    words.map(|word| word.to_str().unwrap_or("?")).collect()
}

/// Whether a value starts at the home folder, or extends the variable's own.
fn expects_a_shell(name: &str, value: &str) -> bool {
    let unbraced = value.replace('{', "");
    value.starts_with("~/") || unbraced.contains("$HOME") || unbraced.contains(&format!("${name}"))
}

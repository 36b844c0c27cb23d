//! Commands whose work would not run under the masks that gpurun sets, and the cure for each.

#[cfg(test)]
mod tests;

use std::fmt;

use super::words::{Step, has_letter, options, steps};
use crate::gpu::{Vendor, masks};
use crate::os::Environment;
use crate::text::join;

/// Commands that start their work somewhere that the masks and the claim do not reach.
const REMOTE_STARTERS: [&str; 9] = [
    "srun", "sbatch", "salloc", "qsub", "bsub", "docker", "podman", "kubectl", "ssh",
];
const MULTIPLEXERS: [&str; 3] = ["tmux", "byobu", "screen"];
/// Those among whose arguments NAME=VALUE sets a variable. The first is a shell's own assignments.
const SETTERS: [&str; 7] = [
    "",
    "env",
    "sudo",
    "export",
    "unset",
    "apptainer",
    "singularity",
];
/// The options of `apptainer exec` that often come before the image, with a value.
const CONTAINER_OPTIONS_WITH_VALUE: [&str; 11] = [
    "-B",
    "--bind",
    "-H",
    "--home",
    "-o",
    "--overlay",
    "-W",
    "--workdir",
    "--pwd",
    "--cwd",
    "--env-file",
];
/// Beside the masks, what a launch needs in order to find the driver, the other launches and its files.
const NEEDED_BY_GPURUN: [&str; 6] = [
    "PATH",
    "LD_LIBRARY_PATH",
    "GPURUN_CLAIM_DIR",
    "GPURUN_HOST_FILE",
    "GPURUN_PROFILE_PATH",
    "GPURUN_REPORT_DIR",
];

#[derive(Debug, PartialEq)]
pub enum Escape {
    /// The work starts in another job, container or host.
    Elsewhere(&'static str),
    Multiplexer(&'static str),
    Sudo,
    /// `su -`, `doas` and the like, as typed.
    NewLogin(&'static str),
    /// `env -i`, with the variables that gpurun would need after it.
    EmptyEnvironment(Vec<&'static str>),
    CleanContainer(&'static str),
    Replaces(&'static str),
    Unsets(&'static str),
}

impl Escape {
    /// The first in `command`. `env` is what gpurun was started with.
    pub fn find(command: &[&str], env: &Environment) -> Option<Self> {
        let steps = steps(command);
        let mut escapes = steps.iter().filter_map(|step| {
            let loss = Self::by_program(step, env)
                .filter(|_| step.leads_to_job && !hands_gpus_on(step.script));
            Self::by_variable(step).or(loss)
        });
        match (escapes.next(), escapes.next()) {
            // In `sudo docker run`, keeping the variables through sudo would not help.
            (Some(Self::Sudo), Some(elsewhere @ Self::Elsewhere(_))) => Some(elsewhere),
            (first, _) => first,
        }
    }

    fn by_variable(step: &Step) -> Option<Self> {
        if !SETTERS.contains(&step.program) {
            return None;
        }
        masks::all().find_map(|mask| {
            let mut words = step.arguments.iter();
            if words.clone().any(|word| replaces(word, mask)) {
                Some(Self::Replaces(mask))
            } else if matches!(step.program, "env" | "unset") {
                let unsets = words.any(|word| unset_name(word) == mask);
                unsets.then_some(Self::Unsets(mask))
            } else {
                None
            }
        })
    }

    fn by_program(step: &Step, env: &Environment) -> Option<Self> {
        let words = &step.arguments[..];
        match step.program {
            "env" if has_option(words, &['i'], &["-", "--ignore-environment"]) => {
                let mut needed: Vec<&str> =
                    NEEDED_BY_GPURUN.into_iter().chain(masks::all()).collect();
                needed.retain(|name| env.raw(name).is_some());
                Some(Self::EmptyEnvironment(needed))
            }
            "sudo" if !sudo_keeps_masks(words) => Some(Self::Sudo),
            "su" if has_option(words, &['l'], &["-", "--login"]) => Some(Self::NewLogin("su -")),
            "doas" => Some(Self::NewLogin("doas")),
            "pkexec" => Some(Self::NewLogin("pkexec")),
            "systemd-run" if !words.contains(&"--scope") => Some(Self::Elsewhere("systemd-run")),
            "apptainer" if cleans_container(words) => Some(Self::CleanContainer("apptainer")),
            "singularity" if cleans_container(words) => Some(Self::CleanContainer("singularity")),
            program => {
                let multiplexer = among(&MULTIPLEXERS, program).map(Self::Multiplexer);
                multiplexer.or(among(&REMOTE_STARTERS, program).map(Self::Elsewhere))
            }
        }
    }
}

/// Whether the work will be no descendant of the command, with the GPUs or without.
pub fn works_elsewhere(command: &[&str]) -> bool {
    let steps = steps(command);
    let mut programs = steps
        .iter()
        .filter(|step| step.leads_to_job)
        .map(|step| step.program);
    programs.any(|program| REMOTE_STARTERS.contains(&program) || MULTIPLEXERS.contains(&program))
}

fn among(names: &[&'static str], program: &str) -> Option<&'static str> {
    names.iter().copied().find(|&name| name == program)
}

fn has_option(words: &[&str], letters: &[char], whole: &[&str]) -> bool {
    words
        .iter()
        .any(|word| whole.contains(word) || letters.iter().any(|&letter| has_letter(word, letter)))
}

/// A script that reads what gpurun sets is taken to pass it on.
fn hands_gpus_on(script: &str) -> bool {
    let unbraced = script.replace('{', "");
    let mut names = masks::all().chain(["GPURUN_UUIDS"]);
    names.any(|name| unbraced.contains(&format!("${name}")))
}

/// A value that a shell works out is likely a part of gpurun's own, and PCI order is what gpurun sets.
fn replaces(word: &str, mask: &str) -> bool {
    word.split_once('=').is_some_and(|(name, value)| {
        let mut prefixes = ["", "APPTAINERENV_", "SINGULARITYENV_"].into_iter();
        prefixes.any(|prefix| name.strip_prefix(prefix) == Some(mask))
            && !value.contains('$')
            && !value.contains("PCI_BUS_ID")
    })
}

/// NAME, of `--unset=NAME` and `-uNAME` too.
fn unset_name(word: &str) -> &str {
    let joined = word.strip_prefix("--unset=").or(word.strip_prefix("-u"));
    joined.unwrap_or(word)
}

fn sudo_keeps_masks(words: &[&str]) -> bool {
    let mut lists = words
        .iter()
        .filter_map(|word| word.strip_prefix("--preserve-env="));
    has_option(words, &['E'], &["--preserve-env"])
        || lists.any(|list| vendor_masks().any(|mask| list.contains(mask)))
}

fn vendor_masks() -> impl Iterator<Item = &'static str> {
    Vendor::all().flat_map(Vendor::masks).copied()
}

fn cleans_container(words: &[&str]) -> bool {
    let mut from_action = words.iter().skip_while(|word| word.starts_with('-'));
    if from_action.next() == Some(&"instance") {
        from_action.next();
    }
    let after_action: Vec<&str> = from_action.copied().collect();
    has_option(
        options(&after_action, &CONTAINER_OPTIONS_WITH_VALUE),
        &['e', 'C'],
        &["--cleanenv", "--containall", "--compat"],
    )
}

impl fmt::Display for Escape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const LOSS: &str = "so the command will see every GPU";
        match self {
            Self::Elsewhere(program) => {
                write!(
                    f,
                    "{program} starts its work elsewhere, where these GPUs and this report do not apply; \
                     gpurun belongs inside it: {program} ... gpurun -- COMMAND"
                )?;
                if *program == "docker" {
                    f.write_str(
                        r#"; or hand the GPUs on: gpurun -- sh -c 'exec docker run --gpus "\"device=$GPURUN_UUIDS\"" ...'"#,
                    )?;
                }
                Ok(())
            }
            Self::Multiplexer(program) => write!(
                f,
                "{program} runs its work under a server, which can lose the mask and outlive the claim; \
                 gpurun belongs inside it: {program} ... gpurun -- COMMAND"
            ),
            Self::Sudo => {
                let kept = join(vendor_masks().chain([masks::CUDA_ORDER]), ",");
                write!(
                    f,
                    "sudo drops the mask, {LOSS}; write sudo --preserve-env={kept}"
                )
            }
            Self::NewLogin(program) => write!(
                f,
                "{program} drops the mask, {LOSS}; gpurun belongs inside it: {program} ... gpurun -- COMMAND"
            ),
            Self::EmptyEnvironment(needed) => {
                let kept = join(needed.iter().map(|name| format!("{name}=\"${name}\" ")), "");
                write!(
                    f,
                    "env -i drops the mask, {LOSS}; put gpurun after it: env -i {kept}gpurun -- COMMAND"
                )
            }
            Self::CleanContainer(program) => write!(
                f,
                "{program} drops the mask with --cleanenv, --containall or --compat, {LOSS}; \
                 leave that out, or hand the mask on: \
                 gpurun -- sh -c '{}ENV_{}=$GPURUN_UUIDS exec {program} ...'",
                program.to_uppercase(),
                masks::CUDA,
            ),
            Self::Replaces(mask) => write!(
                f,
                "the command sets {mask} itself, so it may not run on the GPUs that are claimed and reported; \
                 leave that out, and ask for particular GPUs with gpurun --device ID"
            ),
            Self::Unsets(mask) => write!(
                f,
                "the command unsets {mask}, so it may not run on the GPUs that are claimed and reported; \
                 leave that out, and ask for more GPUs with gpurun --gpus N"
            ),
        }
    }
}

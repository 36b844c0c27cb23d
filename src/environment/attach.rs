//! The variables of a process that is already running, for `--attach`.
//!
//! gpurun cannot set them itself. It prints the changes as lines that any POSIX shell, bash or zsh can `eval`, or as
//! JSON, and remembers enough to take them back.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Masks, RUN_ID};
use crate::gpu::masks;
use crate::os::{Changes, Environment};
use crate::text::{is_shell_name, json, portable_shell_word};

/// Variables that belong to dash, bash or zsh. A shell runs what is in a prompt, works out what is
/// given to a number, commands included, and gives up at one that is read-only or a table.
const SHELLS_OWN: &str = "\
    _ ARGC BAUD COLUMNS DIRSTACK DIRSTACKSIZE EGID ENV ERRNO EUID FCEDIT FPATH FUNCNAME FUNCNEST GID \
    GROUPS IFS KEYBOARD_HACK KEYTIMEOUT LINENO LINES LISTMAX LOGCHECK MAILCHECK MAILPATH MODULE_PATH \
    NULLCMD OPTIND PERIOD PIPESTATUS POSIXLY_CORRECT PPID PS0 PS1 PS2 PS3 PS4 RANDOM READNULLCMD \
    REPORTMEMORY REPORTTIME RPS1 RPS2 SAVEHIST SECONDS SHELLOPTS SHLVL SPROMPT SRANDOM STTY TMOUT \
    TTYIDLE UID USERNAME WATCH aliases argv builtins cdpath commands dirstack epochtime errnos fignore \
    fpath funcfiletrace funcsourcetrace funcstack functions functions_source functrace galiases \
    histchars history historywords jobdirs jobstates jobtexts keymaps langinfo mailpath manpath mapfile \
    module_path modules nameddirs options parameters patchars path pipestatus prompt psvar reswords \
    saliases signals status sysparams termcap terminfo userdirs usergroups watch widgets \
    PROMPT PROMPT2 PROMPT3 PROMPT4 PROMPT_COMMAND PROMPT_EOL_MARK RPROMPT RPROMPT2 \
    HISTCHARS HISTCMD HISTFILE HISTFILESIZE HISTSIZE EPOCHREALTIME EPOCHSECONDS \
    chpwd_functions periodic_functions precmd_functions preexec_functions";
const SHELLS_OWN_PREFIXES: [&str; 8] = [
    "BASH",
    "COMP_",
    "TRY_BLOCK_",
    "ZLE_",
    "ZSH_",
    "dis_",
    "zle_",
    "zsh",
];

/// Whether a shell takes the variable's value as text and nothing more.
pub fn is_plain_variable(name: &str) -> bool {
    static OWN: LazyLock<BTreeSet<&str>> =
        LazyLock::new(|| SHELLS_OWN.split_whitespace().collect());
    is_shell_name(name)
        && !OWN.contains(name)
        && !SHELLS_OWN_PREFIXES
            .iter()
            .any(|prefix| name.starts_with(prefix))
}

impl Changes {
    /// Each line ends in a semicolon, so that they stay apart if the quotes after `eval` are forgotten.
    pub fn as_shell_lines(&self) -> String {
        let plain = self.iter().filter(|(name, _)| is_plain_variable(name));
        let mut lines: Vec<String> = plain
            .map(|(name, value)| match value {
                Some(value) => {
                    format!("export {name}={};\n", portable_shell_word(value.as_bytes()))
                }
                None => format!("unset -v {name};\n"),
            })
            .collect();
        // A profile's variables come first in the changes. They go last here, so that one which the
        // user has made read-only cannot stop the shell before it has the masks.
        lines.reverse();
        lines.concat()
    }

    /// One object, with `null` for what is to be unset.
    pub fn as_json(&self) -> String {
        let entries = self.iter().map(|(name, value)| {
            let value = value.map(|value| value.to_string_lossy());
            (name.to_owned(), Value::from(value))
        });
        json::pretty(&entries.collect::<Map<_, _>>())
    }
}

/// The masks that an attach gave a process, and those that it had before. With them, a later attach to the same
/// process chooses among the GPUs that the first one was given, and not only among those that it took.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Masking {
    before: Masks,
    after: Masks,
    /// The GPURUN_RUN_ID from before.
    outer_run_id: Option<String>,
}

impl Masking {
    pub fn new(env: &Environment, changes: &Changes) -> Self {
        Self {
            before: masks_in(env),
            after: masks_in(&env.with(changes)),
            outer_run_id: env.first_of(&[RUN_ID]),
        }
    }

    /// What takes `env` back to before the attach that has `run_id`. Masks that anyone else has
    /// touched since are theirs, and stay.
    pub fn undo(&self, run_id: &str, env: &Environment) -> Changes {
        let mut changes = Changes::default();
        if masks_in(env) == self.after {
            for name in masks::all() {
                changes.put(
                    name,
                    self.before.get(name).cloned().flatten().map(Into::into),
                );
            }
        }
        if env.get(RUN_ID).as_deref() == Some(run_id) {
            changes.put(RUN_ID, self.outer_run_id.clone().map(Into::into));
        }
        changes
    }
}

fn masks_in(env: &Environment) -> Masks {
    masks::all()
        .map(|name| (name.into(), env.get(name).map(String::from)))
        .collect()
}

//! `gpurun completions`: clap's script for a shell, taught to ask gpurun for the names of profiles.

use clap::{Command, CommandFactory};
use clap_complete::Shell;

use super::args::Cli;
use crate::text::join;

pub fn script(shell: Shell) -> String {
    let mut generated = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "gpurun", &mut generated);
    let generated = String::from_utf8_lossy(&generated).into_owned();
    match shell {
        Shell::Bash => for_bash(&generated),
        Shell::Zsh => for_zsh(&generated),
        Shell::Fish => generated + include_str!("completions/profiles.fish"),
        _ => generated,
    }
}

fn for_bash(generated: &str) -> String {
    let registered = generated.replace("complete -F _gpurun ", "complete -F _gpurun_or_profiles ");
    registered + include_str!("completions/profiles.bash")
}

/// The functions go before clap's, because zsh runs the script's last lines to complete a word.
fn for_zsh(generated: &str) -> String {
    const MAIN_FUNCTION: &str = "\n_gpurun() {";
    let functions = [
        "\n",
        include_str!("completions/profiles.zsh"),
        MAIN_FUNCTION,
    ];
    with_one_first_word(generated)
        .replacen(MAIN_FUNCTION, &functions.concat(), 1)
        .replace(":PROFILE:_default", ":PROFILE:_gpurun_profiles")
        .replace("::profile:_default", "::profile:_gpurun_profiles")
}

/// clap's script for zsh expects a command and then a subcommand, where the first word is either.
fn with_one_first_word(generated: &str) -> String {
    let lines = generated.split_inclusive('\n');
    let script: String = lines
        .filter(|line| !line.starts_with("'::command"))
        .collect();
    let subcommands = join(Cli::command().get_subcommands().map(Command::get_name), "|");
    let of_a_command =
        format!("case $line[1] in\n            (^({subcommands})) _normal && ret=0 ;;");
    script
        .replacen(":: :_gpurun_commands", ":: :_gpurun_first_word", 1)
        .replacen("case $line[2] in", &of_a_command, 1)
        .replace("$line[2]", "$line[1]")
}

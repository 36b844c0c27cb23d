//! What `--attach` prints is safe to `eval`, whatever a profile holds.

use serde_json::json;

use crate::rig::*;

const RUNS: &str = "a[$(touch ran)]`touch ran`";

fn values_arrive_whole(shell: &str) {
    let values = [
        RUNS,
        "",
        "'",
        "''; touch ran; ''",
        "\"; touch ran #",
        "two\nlines\n\n",
        "back\\slash\\",
        " * ~ !! é ",
        "\x01\x1b[2J\x7f\r\t\u{9b}\u{202e}%s",
    ];
    let rig = Rig::of(1, A6000);
    let mut profile = String::from("[env]\n");
    for (index, value) in values.iter().enumerate() {
        profile += &format!(
            "V{index} = {}\n",
            json!(value).to_string().replace('\x7f', "\\u007f")
        );
    }
    rig.profile("p", profile);
    rig.write(
        "script",
        "gpurun -p p --report \"$(printf 'r\\377.json')\" --attach $$ > lines
        eval \"$(cat lines)\" && test -f \"$GPURUN_REPORT\" && env -0",
    );
    let run = rig.sh(&format!("{shell} script")).ok();
    for (index, value) in values.iter().enumerate() {
        let entry = format!("V{index}={value}");
        assert!(
            run.stdout.split('\0').any(|found| found == entry),
            "{shell}: {entry:?}"
        );
    }
    assert!(!rig.path("ran").exists());
    assert!(!rig.read("lines").contains(['\x1b', '\u{9b}', '\u{202e}']));
}

/// `list_names` prints the variables that the shell itself has.
fn no_name_runs_anything(shell: &str, list_names: &str) {
    let rig = Rig::of(1, A6000);
    let own = rig
        .sh(&format!("env -i {shell} -i -c '{list_names}'"))
        .ok()
        .stdout;
    let mut names: Vec<&str> = own.split_whitespace().collect();
    assert!(names.contains(&"PPID"), "{own}");
    names.extend([
        "A;touch ran",
        "$(touch ran)",
        "a[$(touch ran)]",
        "A\ntouch ran",
        "-f",
        "1A",
        "é",
        "PROMPT_COMMAND",
        "PS0",
    ]);
    // gpurun's own names for profile keys, and the one that finding `touch` needs.
    names.retain(|name| !["PATH", "watch"].contains(name));
    names.sort_unstable();
    names.dedup();
    let entries = names
        .iter()
        .map(|name| format!("{} = {}\n", json!(name), json!(RUNS)));
    rig.profile("set", format!("[env]\n{}", entries.collect::<String>()));
    rig.profile("unset", format!("unset_env = {}", json!(names)));
    for profile in ["set", "unset"] {
        rig.write(
            "typed",
            format!("eval \"$(gpurun -p {profile} --attach $$)\"\necho STATUS=$?\nenv\nexit 0\n"),
        );
        rig.sh(&format!("{shell} -i < typed"))
            .prints("STATUS=0")
            .gets("0")
            .says("\"A;touch ran\" was left out");
        assert!(!rig.path("ran").exists(), "{shell}");
    }
}

#[test]
fn in_sh() {
    values_arrive_whole("/bin/sh");
    no_name_runs_anything("/bin/sh", "set | sed s/=.*//");
}

#[test]
#[ignore = "needs dash, bash and zsh"]
fn in_dash_bash_and_zsh() {
    for shell in [
        "dash",
        "bash",
        "bash --posix",
        "zsh -f",
        "zsh -f -o rcquotes",
    ] {
        values_arrive_whole(shell);
    }
    no_name_runs_anything("bash --norc", "compgen -v");
    no_name_runs_anything("zsh -f +Z", "print -l -- ${(k)parameters}");
}

#[test]
fn a_forgotten_eval_gets_a_warning() {
    let rig = Rig::of(1, A6000);
    let screen = rig.on_terminal("gpurun --attach $$").wait_for_end();
    assert!(
        screen.contains("printing the variables sets none"),
        "{screen}"
    );
}

#[test]
fn forgotten_quotes_still_set_and_unset() {
    Rig::of(1, A6000)
        .sh("export HIP_VISIBLE_DEVICES=5; eval $(gpurun --attach $$); env")
        .gets("0")
        .has("HIP_VISIBLE_DEVICES", None);
}

//! Completing the names of profiles, with the Tab key in real shells.

use crate::rig::*;

/// Each has a start of its own, after which a shell would run or split something.
const AWKWARD_NAMES: [&str; 6] = [
    "x1$(touch ran)",
    "x2`touch ran`",
    "x3; touch ran",
    "x4'\"\\ (touch ran)",
    "x5*{a,b}[c]:d=e",
    "x6 !! & > ran #",
];

fn with_profiles() -> Rig {
    let rig = Rig::bare();
    rig.profile("mine", "");
    rig.write(".gpurun/profiles/ours.toml", "");
    rig.write("elsewhere/lab.toml", "");
    rig
}

#[test]
fn the_names_are_those_that_find_a_profile() {
    let rig = with_profiles();
    for name in [
        "a100",
        "two\nlines",
        "tab\tbed",
        "\x1b[2J",
        "-v",
        " padded",
        "x.toml",
    ] {
        rig.write(&format!(".gpurun/profiles/{name}.toml"), "");
    }
    let built_in = Rig::bare().sh("gpurun profile list --names").ok().stdout;
    let names = rig.sh("gpurun profile list --names").ok().stdout;
    assert!(built_in.contains("\na6000\n"));
    assert_eq!(names.replace("mine\nours\n", ""), built_in);
    assert_ne!(names, built_in);
    let for_verify = rig.sh("gpurun profile list --names --no-project").ok();
    assert_eq!(for_verify.stdout, names.replace("ours\n", ""));
}

/// `shell` starts one that has read the file `setup`. There `gpurun` is to be a function that saves its last word.
fn completes_profiles(shell: &str, setup: &str) {
    let rig = with_profiles().with("TERM", "dumb").with("LD_PRELOAD", "");
    let mut cases = vec![
        ("-p a6".to_owned(), "a6000"),
        ("-n 2 --label a=b --profile min".into(), "mine"),
        ("--profile=our".into(), "--profile=ours"),
        ("list -p our".into(), "ours"),
        ("profile show our".into(), "ours"),
        ("verify -p min".into(), "mine"),
        ("verify -p our".into(), "our"),
        ("-- cat -p our".into(), "our"),
        ("-p elsewhere/l".into(), "elsewhere/lab.toml"),
        ("verif".into(), "verify"),
        ("-- cat elsewhere/l".into(), "elsewhere/lab.toml"),
        ("--no-rep".into(), "--no-report"),
        ("verify --allow-sim".into(), "--allow-simulated"),
    ];
    for name in AWKWARD_NAMES {
        rig.write(&format!(".gpurun/profiles/{name}.toml"), "");
        cases.push((format!("-p {}", &name[..2]), name));
    }
    rig.write("setup", setup);
    rig.write("home/.zshrc", "source ./setup");
    // Otherwise fish starts a job that reads every man page.
    rig.write("home/.local/share/fish/generated_completions/none", "");
    for (typed, expected) in cases {
        let mut terminal = rig.log_in(&format!("exec {shell}"));
        terminal.wait_for("ready>");
        terminal.press(&format!("gpurun {typed}\t\n"));
        terminal.wait_for("THE END");
        assert_eq!(rig.read("last-word"), expected, "{shell}: {typed}");
        terminal.hang_up().wait().unwrap();
    }
    assert!(!rig.path("ran").exists());
}

/// For bash and zsh.
const SAVE_LAST_WORD: &str = r#"
PS1='ready> '
gpurun() { printf %s "${@: -1}" > last-word; echo THE END; exit; }
"#;

#[test]
#[ignore = "needs bash"]
fn in_bash() {
    let setup = format!("source <(gpurun completions bash){SAVE_LAST_WORD}");
    completes_profiles("bash --noprofile --rcfile setup -i", &setup);
}

/// From a file in `fpath`, as the .deb installs it.
#[test]
#[ignore = "needs zsh"]
fn in_zsh() {
    let setup = format!(
        "mkdir -p functions; gpurun completions zsh > functions/_gpurun
        fpath=($PWD/functions $fpath); autoload compinit; compinit -u{SAVE_LAST_WORD}"
    );
    completes_profiles("zsh --no-global-rcs -i", &setup);
}

#[test]
#[ignore = "needs fish"]
fn in_fish() {
    let setup = "gpurun completions fish | source
        function fish_prompt; echo 'ready> '; end
        function gpurun; printf %s $argv[-1] > last-word; echo THE END; exec true; end";
    completes_profiles("fish --init-command 'source setup' -i", setup);
}

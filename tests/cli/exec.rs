//! The command cannot tell gpurun from `env`.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::rig::*;

/// Each comparison holds for both.
const WRAPPERS: [&str; 2] = ["gpurun", "gpurun --watch"];

/// A host on which a launch that is confined has a card to deny. Only `again_when_confined` sets the variable.
fn host(cards: usize) -> Rig {
    let rig = Rig::of(cards, A6000);
    if std::env::var_os(CONFINED).is_none() {
        return rig;
    }
    rig.profile("default", "confine = true");
    rig.with_device_files(cards + 1)
}

const CONFINED: &str = "GPURUN_TESTS_CONFINE";

#[test]
#[ignore = "needs user namespaces"]
fn again_when_confined() {
    let mut others = std::process::Command::new(std::env::current_exe().unwrap());
    let output = others.arg("exec::").env(CONFINED, "1").output().unwrap();
    Run::new("the other tests of this file", output)
        .ok()
        .prints("every_odd_state_is_passed_on_as_env_passes_it ... ok");
}

/// What a command finds after `process STATE -- WRAPPER`, less what gpurun documents that it adds.
fn state_under(rig: &Rig, state: &str, wrapper: &str) -> Vec<String> {
    let arguments = r#"show -- --help --profile '' "$(printf 'a\377 b')""#;
    rig.sh(&format!(
        "rm -f state; exec process {state} -- {wrapper} process {arguments}"
    ))
    .ok();
    let bytes = std::fs::read(rig.path("state")).unwrap();
    let is_documented = |line: &String| {
        line == "fd 100"
            || line.starts_with("variable GPURUN_")
            || line.starts_with("variable CUDA_")
            || line.starts_with("same pid")
    };
    bytes
        .split(|&byte| byte == b'\n')
        .map(|line| line.escape_ascii().to_string())
        .filter(|line| !is_documented(line))
        .collect()
}

#[test]
fn every_odd_state_is_passed_on_as_env_passes_it() {
    // The driver opens a descriptor, ignores a signal, sets a variable, starts a timer and prints.
    let rig = host(2).driver("init=litter");
    let states = [
        "",
        "ignore=13",
        "block=13",
        "pending=13",
        "ignore=1 ignore=2",
        "ignore=17",
        "block=17",
        "pending=17",
        "block=15 pending=10",
        "close=0",
        "close=1",
        "close=2",
        "close=0 close=1 close=2",
        "keep=3 keep=9 keep=200",
        "pending=34 pending=34",
        "ignore=20 ignore=21 ignore=22",
        "alarm",
        "umask",
        "deadpipe=2",
        "deadpipe=2 block=13",
        "deadpipe=2 ignore=13",
        "deadpipe=2 pending=13",
        "env=Z=1 env=A=1 env=Z=2 env=NOEQUALS",
        r#"env="B=$(printf '\376')""#,
    ];
    for state in states {
        let expected = state_under(&rig, state, "env");
        assert!(expected.contains(&"argument a\\xff b".into()));
        for wrapper in WRAPPERS {
            assert_eq!(
                state_under(&rig, state, wrapper),
                expected,
                "{wrapper} {state}"
            );
            let has_same_pid = rig.read("state").contains("same pid 1");
            assert_eq!(has_same_pid, wrapper == "gpurun");
        }
    }
    assert_eq!(
        state_under(&rig, "", "gpurun -v -n 2 --"),
        state_under(&rig, "", "env")
    );
    assert_eq!(rig.sh("gpurun true").ok().stdout, "");
    let is_confined = rig.last_report()["confined"] == "namespace";
    assert_eq!(is_confined, std::env::var_os(CONFINED).is_some());
}

#[test]
fn waiting_leaves_no_trace_either() {
    let rig = host(1);
    let state = "block=17 ignore=1 close=0";
    for wrapper in WRAPPERS {
        let mut holder = rig.hold("");
        let waited = std::thread::scope(|scope| {
            let waiter = scope.spawn(|| state_under(&rig, state, &format!("{wrapper} --wait")));
            eventually("a ticket", || {
                rig.claim_files()
                    .iter()
                    .any(|name| name.ends_with(".ticket"))
            });
            holder.release();
            waiter.join().unwrap()
        });
        assert_eq!(waited, state_under(&rig, state, "env"));
    }
}

#[test]
fn the_claim_is_one_high_descriptor_that_takes_no_other_ones_place() {
    let rig = host(1);
    rig.sh("process keep=100 -- env process show; mv state expected")
        .ok();
    for wrapper in WRAPPERS {
        let script = format!(
            "process keep=100 -- {wrapper} process show; diff expected state | grep '^. fd'"
        );
        assert_eq!(rig.sh(&script).stdout, "> fd 101\n");
    }
}

#[test]
fn a_stale_duplicate_of_the_mask_is_removed() {
    let rig = host(3);
    let run = rig
        .sh("process env=CUDA_VISIBLE_DEVICES=1 env=CUDA_VISIBLE_DEVICES=2 -- gpurun env")
        .has("GPURUN_UUIDS", Some(&uuid(1)));
    let mask = run.report()["cuda_visible_devices"].take();
    assert_eq!(run.var("CUDA_VISIBLE_DEVICES"), mask.as_str());
    assert_eq!(run.stdout.matches("CUDA_VISIBLE_DEVICES=").count(), 1);
}

#[test]
fn the_command_has_gpuruns_pid_and_gets_its_signals() {
    let rig = host(1);
    for signal in [Signal::SIGHUP, Signal::SIGUSR1, Signal::SIGTERM] {
        let mut job = rig.hold("");
        assert_eq!(rig.last_report()["pid"], job.pid());
        job.signal(signal);
        assert_eq!(
            std::os::unix::process::ExitStatusExt::signal(&job.ended().status),
            Some(signal as i32)
        );
    }
    rig.sh("gpurun sh -c 'exit 42'").exits(42);
}

#[test]
fn bytes_that_are_not_utf8_are_recorded_exactly() {
    let rig = host(1);
    rig.sh(
        r#"name=$(printf 'p\377'); ln -s /bin/echo "$name"; gpurun "./$name" "$(printf '\376')""#,
    )
    .ok();
    let expected =
        json!([{"text": "./p\u{fffd}", "hex": "2e2f70ff"}, {"text": "\u{fffd}", "hex": "fe"}]);
    assert_eq!(rig.last_report()["command"], expected);
}

#[test]
fn commands_are_found_or_not_as_by_env() {
    let rig = host(1);
    rig.script("no-shebang", "echo $0 \"$@\"; exit 7\n");
    rig.script("crlf", "#!/bin/sh\r\n");
    rig.script("later/shadowed", "#!/bin/sh\nexit 8\n");
    rig.write("shadowed", "");
    rig.write("plain", "");
    for command in [
        "missing",
        "./missing",
        "''",
        "./plain",
        "plain",
        "./later",
        "./plain/x",
        "./crlf",
        "./no-shebang a",
        "no-shebang",
        "shadowed",
    ] {
        let run_under = |wrapper| rig.sh(&format!("PATH=$PATH::later; {wrapper} {command}"));
        let by_env = run_under("env");
        let outcome = if by_env.code() >= 126 {
            "exec_failed"
        } else {
            "launched"
        };
        for wrapper in WRAPPERS {
            let by_gpurun = run_under(wrapper);
            assert_eq!(
                (by_gpurun.code(), &by_gpurun.stdout),
                (by_env.code(), &by_env.stdout),
                "{wrapper} {command}"
            );
            assert_eq!(rig.last_report()["outcome"], outcome);
        }
    }
    rig.sh("gpurun ./crlf").refuses(127, "Windows line endings");
    rig.sh(&format!("unset PATH; {BINARY} true")).ok();
}

#[test]
fn a_missing_command_does_not_wait() {
    let rig = host(1);
    let _holder = rig.hold("");
    rig.sh("gpurun --wait missing")
        .refuses(127, "cannot run 'missing'");
    rig.sh("gpurun --wait 30m true").refuses(127, "--wait=30m");
    rig.sh("gpurun A=1 true").refuses(127, "gpurun -- env A=1");
}

#[test]
fn an_exec_that_fails_late_amends_its_report_and_frees_its_claim() {
    let rig = host(1);
    rig.write("interpreter", "");
    rig.script("job", "#!./interpreter\n");
    for (count, wrapper) in (1..).zip(WRAPPERS) {
        let run = rig
            .sh(&format!("{wrapper} ./job"))
            .refuses(126, "cannot run");
        // Under `--watch` no line on the run follows, since there was none.
        assert!(run.stderr.ends_with("Permission denied\n"), "{run:?}");
        assert_eq!(rig.reports().len(), count);
        assert_eq!(rig.last_report()["outcome"], "exec_failed");
        assert_eq!(rig.last_report().get("run"), None);
        assert!(rig.claim_files().is_empty());
    }
}

#[test]
fn only_a_word_before_the_double_dash_can_be_a_subcommand() {
    let rig = host(1);
    rig.script("bin/list", "#!/bin/sh\necho mine \"$@\"\n");
    rig.sh("PATH=bin:$PATH; gpurun -- list --json")
        .ok()
        .prints("mine --json");
    rig.sh("gpurun echo list -- -p --version")
        .ok()
        .prints("list -- -p --version");
    assert_eq!(
        rig.sh("gpurun -p a6000 list --json").json()["profile"],
        "a6000"
    );
    rig.sh("gpurun --simulate amd profile init")
        .ok()
        .prints("MI210");
    rig.sh("gpurun help").refuses(127, "gpurun --help");
}

/// The kernel cuts a process's name at 15 bytes, which can be in the middle of a letter.
#[test]
fn a_process_whose_name_is_not_utf_8_is_known_like_any_other() {
    let rig = Rig::of(1, A6000);
    let name = "обучение-модели";
    let script = "gpurun --attach $$ > /dev/null && gpurun -- true";
    rig.sh(&format!("ln -s /bin/sh {name}; ./{name} -c '{script}'"))
        .ok();
    assert_eq!(rig.reports().len(), 2);
}

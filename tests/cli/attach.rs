//! `--attach`: a claim for a process that is already running.

mod shell_lines;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::rig::*;
use crate::root::{as_user, for_everyone};

const STAY: &str = "env; echo STARTED; read line";

/// A shell that has attached to itself once for each of `options`.
fn attached_shell(rig: &Rig, options: &[&str]) -> Background {
    let attaches = options
        .iter()
        .map(|options| format!("eval \"$(gpurun {options} --attach $$)\"; "));
    rig.spawn(&(attaches.collect::<String>() + STAY)).started()
}

/// The pids of the processes that have one of the rig's claims open.
fn keepers(rig: &Rig) -> Vec<String> {
    let claims = rig.path("claims").display().to_string();
    let links = rig
        .sh(&format!("find /proc/[0-9]*/fd -lname '{claims}/*.claim*'"))
        .stdout;
    links
        .lines()
        .map(|link| link.split('/').nth(2).unwrap().into())
        .collect()
}

#[test]
fn the_claim_lasts_as_long_as_the_process() {
    let rig = Rig::of(1, A6000);
    let mut shell = attached_shell(&rig, &["--label arm=a"]);
    let run = shell
        .settle()
        .gets("0")
        .has("GPURUN_UUIDS", Some(&uuid(0)))
        .says_only_the_launch_line();
    let report = run.report();
    assert_eq!(report["attached"], true);
    assert_eq!(report["pid"], shell.pid());
    assert_eq!(report["command"][1], "-c");
    assert_eq!(report["run_id"], run.var("GPURUN_RUN_ID").unwrap());
    rig.launch("")
        .refuses(121, &format!("pid {}, sh", shell.pid()));

    let waiter = rig.queue("--wait");
    shell.signal(Signal::SIGKILL);
    waiter.started().release().gets("0");
    eventually("the keeper's end", || keepers(&rig).is_empty());
}

#[test]
fn the_next_launch_finds_the_gpu_free_even_if_the_keeper_lags() {
    let rig = Rig::of(1, A6000);
    let mut shell = attached_shell(&rig, &[""]);
    let keeper = keepers(&rig).pop().unwrap();
    rig.sh(&format!("kill -STOP {keeper}")).ok();
    shell.release();
    let next = rig.launch("");
    rig.sh(&format!("kill -CONT {keeper}")).ok();
    next.gets("0");
}

#[test]
fn a_second_attach_keeps_its_gpu_from_the_queue_and_overtakes_on_no_other() {
    let rig = Rig::of(2, A6000);
    let process = rig.spawn("exec cat");
    let attach = |device: u32| rig.sh(&format!("gpurun -d {device} --attach {}", process.pid()));
    attach(0).ok();
    let _behind_the_claim = rig.queue("-d 0 --wait");
    attach(0).ok();

    let _share = rig.hold("-d 1 --memory 40GiB");
    let _behind_the_share = rig.queue("-d 1 --wait");
    rig.sh(&format!(
        "gpurun -d 1 --memory 1GiB --attach {}",
        process.pid()
    ))
    .exits(121)
    .says("waiting");
}

#[test]
fn a_waiting_attach_ends_with_its_process() {
    let rig = Rig::of(1, A6000);
    let _holder = rig.hold("");
    let mut process = rig.spawn("exec cat");
    let mut waiter = rig.spawn(&format!("exec gpurun --wait --attach {}", process.pid()));
    eventually("a place in the queue", || {
        waiter.stderr().contains("in the queue")
    });
    process.release();
    waiter
        .ended()
        .exits(125)
        .says("it has ended")
        .prints("(exit 125)");
}

#[test]
fn the_keeper_has_nothing_of_the_callers() {
    let rig = Rig::of(1, A6000);
    let script = format!("exec 7> seven; gpurun --attach $$ > lines; {STAY}");
    let shell = rig.spawn(&script).started();
    let [keeper] = &keepers(&rig)[..] else {
        panic!("one keeper")
    };
    rig.sh(&format!("readlink /proc/{keeper}/fd/* /proc/{keeper}/cwd"))
        .prints("/dev/null\n/dev/null\n/dev/null\n")
        .hides("seven")
        .hides("pipe:");
    let children = rig.sh(&format!("cat /proc/{0}/task/{0}/children", shell.pid()));
    assert_eq!(children.stdout, "");
    // In a session of its own, no terminal sends it Ctrl-C or a hangup.
    let session = |pid: &str| rig.sh(&format!("cut -d ' ' -f 6 /proc/{pid}/stat")).stdout;
    assert_ne!(session(keeper), session("self"));
}

#[test]
fn launches_under_the_process_are_nested() {
    let rig = Rig::of(2, A6000);
    let run = rig
        .sh("eval \"$(gpurun -d 1 --attach $$)\"; echo OUTER=$GPURUN_RUN_ID; gpurun env")
        .gets("1");
    assert_eq!(run.report()["parent_run_id"], run.var("OUTER").unwrap());
    // A child's own attach is nested too, and stays inside the mask.
    rig.sh(
        "eval \"$(gpurun -d 0 --attach $$)\"; sh -c 'eval \"$(gpurun -d 1 --attach $$)\"'; exit $?",
    )
    .refuses(122, "outside");
}

#[test]
fn a_second_attach_replaces_the_first() {
    let rig = Rig::of(3, A6000);
    let mut shell = attached_shell(&rig, &["-d 0", "-n 3", "-d 1", "-d 1"]);
    let report = shell.settle().gets("1").report();
    assert_eq!(report["masks"]["inherited"], json!({}));
    assert_eq!(report["parent_run_id"], json!(null));
    rig.launch("-n 1-3").gets("0,2");
    eventually("one keeper", || keepers(&rig).len() == 1);
}

#[test]
fn a_failed_second_attach_loses_nothing() {
    let rig = Rig::of(2, A6000);
    let failures = ["-p h100", "--report /dev/null/r", "-d 1 > /dev/full"];
    let mut shell = attached_shell(&rig, &[&["-d 0"], &failures[..]].concat());
    shell
        .settle()
        .gets("0")
        .says("cannot write to standard output");
    assert_eq!(rig.last_report()["outcome"], "exec_failed");
    rig.launch("-n 1-2").gets("1");
}

#[test]
fn a_second_attach_stays_inside_what_was_inherited() {
    let rig = Rig::of(3, A6000);
    let twice = |before: &str, between: &str, device: u32| {
        rig.sh(&format!(
            "{before}; eval \"$(gpurun -d 1 --attach $$)\"; {between}; eval \"$(gpurun -d {device} --attach $$)\" && env"
        ))
    };
    let masked = "export CUDA_VISIBLE_DEVICES=1,2";
    let in_job = format!("{masked} SLURM_JOB_ID=7");
    for before in [masked, &in_job] {
        twice(before, ":", 2).gets("2");
        twice(before, ":", 0).refuses(122, "outside");
    }
    twice(":", masked, 0).refuses(122, "outside");

    // From outside the shell, the same mask is not the attach's doing.
    let shell = attached_shell(&rig, &["-d 1"]);
    let mask = "CUDA_VISIBLE_DEVICES=1 CUDA_DEVICE_ORDER=PCI_BUS_ID";
    rig.sh(&format!("{mask} gpurun -d 0 --attach {}", shell.pid()))
        .exits(122);
}

#[test]
fn every_failure_is_an_exit_line_alone() {
    let rig = Rig::of(1, A6000);
    let _held = rig.hold("");
    for (options, code, message) in [
        ("--attach $$", 121, "claimed by"),
        ("-p h100 --attach=$$", 122, "no GPU here"),
        ("-p nothing --attach $$", 125, "no profile"),
        ("--no-such-flag --attach $$", 125, "unexpected argument"),
        ("--attach", 125, "a value is required"),
        ("--attach shell", 125, "invalid value"),
        ("--attach 0", 125, "no process has that pid"),
        ("--attach 4294967295", 125, "no process has that pid"),
        ("--attach $$ env", 125, "takes the place of a command"),
        ("--attach $$ --dry-run", 125, "conflict"),
        ("--attach $$ --watch", 125, "conflict"),
    ] {
        let run = rig.sh(&format!(
            "lines=$(gpurun {options}); echo \"$lines\"; eval \"$lines\""
        ));
        assert_eq!(
            run.exits(code).says(message).stdout,
            format!("(exit {code})\n")
        );
    }
    rig.sh("gpurun --attach $$ --json; exit $?")
        .refuses(121, "claimed by");
    rig.sh("gpurun true --attach 1").refuses(121, "claimed by");
    rig.sh("gpurun --json true")
        .refuses(125, "--json goes with --attach");
}

#[test]
fn a_waiting_attach_gets_its_turn_and_says_if_it_is_killed() {
    let rig = Rig::of(1, A6000);
    let mut holder = rig.hold("");
    let process = rig.spawn("exec cat");
    let queue = || {
        let waiter = rig.spawn(&format!("exec gpurun --wait --attach {}", process.pid()));
        eventually("a place in the queue", || {
            waiter.stderr().contains("in the queue")
        });
        waiter
    };
    let mut killed = queue();
    killed.signal(Signal::SIGTERM);
    assert_eq!(killed.ended().exits(143).stdout, "(exit 143)\n");

    let mut served = queue();
    holder.release();
    served
        .ended()
        .ok()
        .prints("export CUDA_VISIBLE_DEVICES='0';");
    rig.launch("")
        .refuses(121, &format!("pid {}", process.pid()));
}

#[test]
fn a_process_that_is_on_a_gpu_gets_that_one_or_a_refusal() {
    let rig = Rig::bare();
    let process = rig.spawn("exec cat");
    let rig = Rig::new(&cards![
        GTX1080 + format!("procs={}:900;used=900", process.pid()),
        H100
    ]);
    let attach = |line: &str| rig.sh(&format!("{line} --attach {}", process.pid()));
    let outside_the_mask = format!("CUDA_VISIBLE_DEVICES={} gpurun", uuid(1));
    for line in [
        "gpurun -p h100",
        "gpurun -d 1",
        "gpurun -n 2",
        &outside_the_mask,
    ] {
        attach(line)
            .exits(122)
            .says("computes on GPU 0 already")
            .ends_with("restart the process, and attach before it first uses a GPU");
    }
    let mut holder = rig.hold("-d 0 --allow-busy");
    (attach("gpurun").exits(121)).says("the GPU that the process computes on is busy");
    holder.release();
    for line in ["gpurun", "gpurun -d 0", "gpurun -n 1-2"] {
        attach(line)
            .ok()
            .says("has started CUDA or ROCm already")
            .prints("export CUDA_VISIBLE_DEVICES='0';");
        assert_eq!(rig.last_report()["gpus"][0]["uuid"], uuid(0));
    }
}

#[test]
fn a_shell_that_has_become_gpurun_is_refused() {
    Rig::of(1, A6000)
        .sh("exec gpurun --attach $$")
        .exits(125)
        .says("is gpurun itself");
}

#[test]
fn what_needs_a_command_warns_and_fallback_needs_no_claim() {
    let rig = Rig::of(1, A6000);
    rig.profile("p", "watch = true\nbind_cpus = true");
    let run = attached_shell(&rig, &["-p p"]).release();
    let run = run
        .says("watch did nothing")
        .says("bind_cpus did nothing: with --attach");
    assert!(run.report().get("run").is_none());
    Rig::bare()
        .sh("eval \"$(gpurun --fallback --attach $$)\"; env")
        .has("GPURUN_DEVICE", Some("cpu"))
        .has("GPURUN_UUIDS", Some(""));
}

#[test]
fn json_has_every_variable_with_null_for_unset() {
    let rig = Rig::of(2, A6000);
    rig.profile("p", "unset_env = 'GONE'\n[env]\n'A-B' = 'c'");
    let variables = rig
        .sh("gpurun -p p -d 1,0 --attach $$ --json; :")
        .says_only_the_launch_line()
        .json();
    assert_eq!(variables["CUDA_VISIBLE_DEVICES"], "1,0");
    assert_eq!(
        variables["GPURUN_UUIDS"],
        format!("{},{}", uuid(1), uuid(0))
    );
    assert_eq!(variables["A-B"], "c");
    assert_eq!(variables.get("GONE"), Some(&json!(null)));
}

#[test]
#[ignore = "needs root"]
fn only_ones_own_process_and_the_claim_holds_where_it_cannot_be_seen() {
    let rig = for_everyone(&cards![A6000]);
    rig.write(
        "shell.sh",
        format!("eval \"$(gpurun --attach $$)\"; {STAY}"),
    );
    let mut shell = rig.spawn(&as_user(61001, "sh shell.sh")).started();
    let attach = format!("gpurun --attach {}", shell.pid());
    for script in [as_user(61002, &attach), attach] {
        rig.sh(&script).exits(125).says("another user's process");
    }

    let hide = "mount -t proc -o hidepid=2 proc /proc";
    rig.write(
        "hidden.sh",
        format!("{hide}; {}", as_user(61002, "gpurun env")),
    );
    let onlookers = [
        "unshare --mount sh -e hidden.sh",
        "unshare --pid --fork --mount-proc gpurun env",
    ];
    for onlooker in onlookers {
        rig.sh(onlooker).refuses(121, "claimed by uid 61001");
    }
    shell.release();
    for onlooker in onlookers {
        eventually("the claim's end", || rig.sh(onlooker).code() == 0);
    }
}

#[test]
#[ignore = "needs root"]
fn another_users_file_cannot_widen_a_mask() {
    let rig = for_everyone(&cards![A6000, A6000]);
    rig.sh("eval \"$(gpurun -d 0 --attach $$)\"; chown 61002 claims/*.claim; eval \"$(gpurun -d 1 --attach $$)\"")
        .refuses(122, "outside");
}

#[test]
fn what_was_started_before_the_attach_is_not_inside_the_claim() {
    let rig = Rig::of(1, A6000);
    let script = "mkfifo go; (cat go; gpurun true; echo before $?) &
        gpurun --attach $$ > /dev/null; : > go; wait
        (gpurun true; echo after $?)";
    rig.sh(script).prints("before 121").prints("after 0");
}

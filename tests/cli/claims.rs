//! Launches that share a claim folder never book the same GPU, or the same memory.

use std::collections::BTreeSet;
use std::fs::File;

use nix::sys::signal::Signal;

use crate::rig::*;

/// Starts launches together, and returns the masks of those that ran and the number refused as busy.
fn burst(rig: &Rig, count: usize, flags: &str) -> (Vec<String>, usize) {
    let mut launches: Vec<Background> = (0..count).map(|_| rig.start(flags)).collect();
    let runs: Vec<Run> = launches.iter_mut().map(Background::settle).collect();
    let masks = runs
        .iter()
        .filter_map(|run| run.var("CUDA_VISIBLE_DEVICES"))
        .map(String::from)
        .collect();
    (masks, runs.iter().filter(|run| run.code() == 121).count())
}

#[test]
fn simultaneous_launches_get_a_gpu_each() {
    for (gpus, launches) in [(4, 5), (8, 64)] {
        let (masks, refused) = burst(&Rig::of(gpus, A6000), launches, "");
        assert_eq!(
            (
                masks.len(),
                masks.iter().collect::<BTreeSet<_>>().len(),
                refused
            ),
            (gpus, gpus, launches - gpus)
        );
    }
}

#[test]
fn several_gpus_come_all_at_once_or_not_at_all() {
    let (masks, refused) = burst(&Rig::of(8, A6000), 12, "-n 3");
    assert_eq!(
        (
            masks
                .iter()
                .flat_map(|mask| mask.split(','))
                .collect::<BTreeSet<_>>()
                .len(),
            refused
        ),
        (6, 10)
    );
}

#[test]
fn shares_add_up_before_anything_is_allocated() {
    let rig = Rig::new(&cards![CARD48 + "used=20480;procs=11:20480"]);
    assert_eq!(burst(&rig, 4, "--memory 10GiB"), (vec!["0".into(); 2], 2));
}

#[test]
fn memory_that_a_job_has_allocated_is_not_counted_twice() {
    let rig = Rig::of(1, CARD48);
    let _job = rig
        .spawn(
            "exec gpurun --memory 30GiB sh -c 'sleep 600 & echo $! > worker; echo STARTED; wait'",
        )
        .started();
    rig.set_cards(&cards![
        CARD48 + format!("used=20480;procs={}:20480", rig.read("worker").trim())
    ]);
    rig.launch("--memory 18GiB").gets("0");
    rig.launch("--memory 19GiB")
        .refuses(121, "28672 MiB free, of which 10240 MiB is claimed");
    // The same use by a process that cannot be tied to the claim leaves all of the claim outstanding.
    rig.set_cards(&cards![CARD48 + "used=10240;procs=4194000:10240"]);
    rig.launch("--memory 9GiB")
        .refuses(121, "30720 MiB is claimed");
}

#[test]
fn whole_claims_and_shares_exclude_each_other() {
    let rig = Rig::of(2, A6000);
    let (_whole, _share) = (rig.hold("-d 0"), rig.hold("-d 1 --memory 1G"));
    rig.launch("").refuses(121, "with 1024 MiB");
    rig.launch("--memory 1G").gets("1");
    rig.launch("--allow-busy -d 0").gets("0");
}

#[test]
fn a_claim_ends_with_its_job_even_unreaped() {
    let rig = Rig::of(1, A6000);
    let holder = rig.hold("");
    rig.launch("").exits(121).says("claimed by");
    holder.signal(Signal::SIGKILL);
    eventually("the GPU", || rig.launch("--no-report").code() == 0);
}

#[test]
fn a_claim_survives_a_job_that_closes_its_descriptors() {
    let rig = Rig::of(1, A6000);
    let mut job = rig
        .spawn("exec gpurun process close=100 -- sh -c 'echo STARTED; exec cat'")
        .started();
    rig.launch("").refuses(121, "claimed by");
    // After a reboot, the same pid and start time would be another process's.
    rig.sh(r#"cp claims/*.claim saved; sed -i 's/"view":"/&0/' claims/*.claim"#)
        .ok();
    rig.sh("gpurun --dry-run").ok();
    rig.sh("cp saved claims/*.claim; gpurun --dry-run")
        .exits(121)
        .says("claimed by");
    job.release();
    rig.launch("").gets("0");
}

#[test]
fn a_claim_covers_a_worker_left_in_the_background() {
    let rig = Rig::of(1, A6000);
    rig.sh("mkfifo gate; gpurun sh -c 'cat gate >/dev/null 2>&1 & exit'")
        .ok();
    let refused = rig.launch("");
    rig.sh(": > gate").ok();
    refused.refuses(121, "claimed by");
    eventually("the GPU", || rig.launch("--no-report").code() == 0);
}

#[test]
fn dead_claims_do_not_pile_up() {
    let rig = Rig::of(1, A6000);
    rig.write("claims/notes.txt", "not gpurun's");
    rig.sh("mkdir claims/bells; mkfifo claims/bells/8-y.bell; for n in $(seq 20); do gpurun true; done")
        .ok();
    assert_eq!(rig.claim_files().len(), 2);
    assert_eq!(rig.read("claims/notes.txt"), "not gpurun's");
}

#[test]
fn launches_inside_a_launch_share_out_its_gpus() {
    let rig = Rig::of(6, A6000);
    let job = "sh -c 'echo $CUDA_VISIBLE_DEVICES >> got; cat gate'";
    let script = format!(
        "#!/bin/sh\nfor n in 1 2 3 4 5; do (gpurun {job} || echo refused $? >> got) & done\necho STARTED; cat\n"
    );
    rig.script("sweep.sh", &script);
    let _sweep = rig
        .spawn("mkfifo gate; exec gpurun -n 4 -- ./sweep.sh")
        .started();
    eventually("five outcomes", || rig.read("got").lines().count() == 5);
    assert_eq!(rig.sh("sort got").stdout, "0\n1\n2\n3\nrefused 121\n");
    rig.launch("-n 2").gets("4,5");
}

#[test]
fn an_enclosing_launchs_own_process_does_not_block_those_inside() {
    let rig = Rig::of(1, A6000);
    let occupy = r#"sed -i "s/\$/\tused=30000\tprocs=$$:30000/" machine"#;
    rig.sh(&format!(
        "gpurun sh -c '{occupy}; env -u GPURUN_RUN_ID gpurun -- gpurun -- env; exit $?'"
    ))
    .gets("0");
    rig.launch("").refuses(121, "in use by");
}

#[test]
fn shares_inside_a_share_are_not_counted_twice() {
    let rig = Rig::of(1, CARD48);
    let _job = rig.hold("--memory 30GiB -- gpurun --memory 20GiB");
    rig.launch("--memory 18GiB").gets("0");
    rig.launch("--memory 19GiB")
        .exits(121)
        .says("30720 MiB is claimed");
}

#[test]
fn a_claim_whose_shell_has_ended_is_named_by_what_holds_it() {
    let rig = Rig::of(1, A6000);
    let job = "exec 9<&0; cat <&9 > /dev/null 2>&1 & echo $! > worker";
    let mut shell = rig
        .spawn(&format!("gpurun sh -c '{job}'; echo STARTED; read line"))
        .started();
    let worker = rig.read("worker");
    let worker = worker.trim();
    eventually("cat", || {
        rig.sh(&format!("cat /proc/{worker}/comm")).stdout == "cat\n"
    });
    rig.launch("")
        .refuses(121, &format!("claimed by pid {worker} ("))
        .says("), from a launch of sh");
    let listing = rig.sh("gpurun list --json").json();
    let occupant = &listing["gpus"][0]["occupants"][0];
    assert_eq!(occupant["pid"].to_string(), worker);
    assert_eq!(occupant["command"][0], "cat");

    // Another user cannot see who has the claim open, and is told who is on the GPU.
    rig.set_cards(&cards![A6000 + format!("procs={worker}:900;used=900")]);
    rig.launch("STANDIN_FAIL=open:/fd:13")
        .refuses(121, "(sh, which has ended or is out of sight, for ")
        .says(&format!("and in use by pid {worker} ("));
    shell.release();
}

#[test]
fn a_report_names_no_other_user_or_their_program() {
    let rig = Rig::of(4, CARD48);
    rig.script("their-model", "#!/bin/sh\necho STARTED; read line\n");
    let theirs = "exec env STANDIN_USER=colleague gpurun --no-report";
    let holder = rig.spawn(&format!("{theirs} -d 0 ./their-model")).started();
    let _waiter = rig.spawn(&format!("{theirs} -d 0,1 --wait ./their-model"));
    eventually("a ticket", || {
        rig.claim_files()
            .iter()
            .any(|name| name.ends_with(".ticket"))
    });
    let busy = format!("procs={0}:900;graphics={0}:900;used=900", holder.pid());
    rig.set_cards(&cards![CARD48, CARD48, CARD48 + busy, CARD48]);
    let withhold = "[[withhold]]\ndevice = 3\nexcept = ['colleague']\nreason = 'for colleague'";
    rig.write("root/etc/gpurun/host.toml", withhold);

    let refusal = rig.launch("").refuses(121, "claimed by colleague (");
    (refusal.says("held for colleague").says("their-model")).says("from all but colleague");
    let reasons = rig.last_report()["passed_over"].take();
    assert_eq!(reasons[0]["reason"], "claimed by another user");
    assert_eq!(reasons[3]["reason"], "withheld");
    // A process whose owner cannot be read is not known to be this user's.
    let report = rig
        .launch("STANDIN_FAIL=open:/status:13 -d 2 --memory 1GiB")
        .report();
    assert_eq!(report["gpus"][0]["processes"][0]["pid"], holder.pid());
    (rig.sh("cat gpurun-reports/*.json").hides("colleague")).hides("their-model");
}

#[test]
fn an_unusable_folder_is_a_loud_125() {
    let rig = Rig::of(1, A6000);
    rig.write("file", "");
    rig.launch("GPURUN_CLAIM_DIR=file")
        .refuses(125, "cannot use the claim folder")
        .says("GPURUN_CLAIM_DIR");
    rig.launch("STANDIN_FAIL=open:.claim:13")
        .refuses(125, "Permission denied");
}

#[test]
fn nothing_in_the_folder_is_trusted() {
    let rig = Rig::of(2, A6000);
    rig.write("victim", "precious");
    rig.write("claims/corrupt.claim", "{\"booking\": 7");
    rig.write("claims/deep.claim", "[".repeat(60_000));
    rig.write("claims/18446744073709551615-x.ticket", "\x1b[2J");
    let plant = "cd claims; ln -s ../victim link.claim; ln -s ../victim 1-l.bell; ln -s /dev/zero zero.claim; mkfifo fifo.claim 2-f.ticket; \
                 mkdir folder.claim; truncate -s 4G huge.claim";
    rig.sh(plant).ok();
    let booking = serde_json::json!({"user": "\x1b[2Jana\nfake", "command": "\u{202e}x", "gpus": [uuid(0)], "since": u64::MAX, "later": 1});
    rig.write(
        "claims/newer.claim",
        serde_json::json!({"format": 99, "booking": booking, "later": {}}).to_string(),
    );
    let held = ["huge.claim", "newer.claim"]
        .map(|name| File::open(rig.path("claims").join(name)).unwrap());
    held.iter().for_each(|file| file.lock().unwrap());

    rig.launch("")
        .gets("1")
        .says("huge.claim is in use but cannot be understood");
    rig.launch("-n 2 --wait=100ms")
        .refuses(121, "claimed by \\u{1b}[2Jana\\nfake")
        .hides("\x1b")
        .hides("\u{202e}");
    rig.sh("gpurun list").ok().hides("\x1b");
    assert_eq!(rig.read("victim"), "precious");
}

#[test]
fn a_stuck_lock_is_an_error_that_names_its_holder() {
    let rig = Rig::of(1, A6000);
    rig.write("claims/x", "");
    let folder = File::open(rig.path("claims")).unwrap();
    folder.lock().unwrap();
    let waiter = rig.start("--wait");
    rig.launch("").refuses(
        125,
        &format!("has been locked for 5s by pid {}", std::process::id()),
    );
    folder.unlock().unwrap();
    waiter.started();
}

//! Who is on each GPU, and what is flagged about them.

use serde_json::{Value, json};

use crate::rig::*;

const STAY: &str = "sh -c 'echo STARTED; read line'";

/// A process that gpurun did not start, with these arguments.
fn outsider(rig: &Rig, arguments: &str) -> Background {
    rig.spawn(&format!("exec {STAY} {arguments}")).started()
}

/// Lists each pid on the card in that place, with its MiB.
fn run_on(rig: &Rig, cards: &[&[(u32, u64)]]) {
    let described = cards.iter().map(|processes| {
        let listed: Vec<String> = (processes.iter())
            .map(|(pid, mib)| format!("{pid}:{mib}"))
            .collect();
        let used: u64 = processes.iter().map(|(_, mib)| mib).sum();
        format!("{A6000};procs={};used={used}", listed.join(","))
    });
    rig.set_cards(&described.collect::<Vec<_>>());
}

/// For each GPU, the pid and the flags of each occupant.
fn flags(rig: &Rig) -> Value {
    let listing = rig.sh("gpurun list --json").ok().json();
    let each_gpu = listing["gpus"].as_array().unwrap().iter().map(|gpu| {
        let occupants = gpu["occupants"].as_array().unwrap().iter();
        Value::from_iter(occupants.map(|occupant| json!([occupant["pid"], occupant["flags"]])))
    });
    each_gpu.collect()
}

/// The pid that a script has put in a file.
fn pid_in(rig: &Rig, file: &str) -> u32 {
    eventually(file, || rig.read(file).ends_with('\n'));
    rig.read(file).trim().parse().unwrap()
}

#[test]
fn an_outside_process_is_named_on_the_screen_and_not_in_the_report() {
    let rig = Rig::of(1, A6000);
    let hog = outsider(&rig, "private-project --api-key hunter2");
    run_on(&rig, &[&[(hog.pid(), 2012)]]);
    let user = rig.sh("id -un || echo uid $(id -u)").stdout;
    let user = user.lines().last().unwrap();

    rig.sh("gpurun list")
        .prints(&format!("{user}  pid {}  ", hog.pid()))
        .prints("2.0 GiB  sh -c 'echo STARTED; read line' private-project --api-key '***'\n")
        .prints(&format!("0 of 1 GPU available; {user} on 1"));
    let listing = rig.sh("gpurun list --json").hides("hunter2").json();
    let occupant = &listing["gpus"][0]["occupants"][0];
    assert_eq!([&occupant["kind"], &occupant["user"]], ["process", user]);
    assert_eq!(occupant["command"][3], "private-project");
    assert!(occupant["seconds"].as_u64().unwrap() < 600);

    rig.launch("")
        .refuses(121, &format!("in use by pid {} ({user}, sh -c", hog.pid()))
        .says(", for ")
        .says(", 2012 MiB)");
    let report = rig.last_report();
    let as_ever = format!("in use by pid {} (2012 MiB)", hog.pid());
    assert_eq!(report["passed_over"][0]["reason"], as_ever);
    assert!(!report.to_string().contains("STARTED"));
}

#[test]
fn a_snapshots_pid_is_not_taken_for_a_process_here() {
    let rig = Rig::bare();
    let unrelated = outsider(&rig, "unrelated");
    let process = json!({"pid": unrelated.pid(), "name": "python"});
    let gpu = json!({"vendor": "nvidia", "driver_index": 0, "processes": [process]});
    rig.write("host.json", json!({"gpus": [gpu]}).to_string());
    rig.sh("gpurun list --simulate host.json")
        .prints("python")
        .hides("unrelated");
}

#[test]
fn a_claim_has_its_workers_memory_and_its_labels_redacted() {
    let rig = Rig::of(1, A6000);
    rig.write(
        "job",
        "for n in 1 2; do sleep 600 & echo $! > $n.pid; done; wait",
    );
    let job = rig.spawn("exec gpurun --label arm=baseline --label api_key=hunter2 sh job");
    let workers = ["1.pid", "2.pid"].map(|file| pid_in(&rig, file));
    run_on(&rig, &[&workers.map(|pid| (pid, 1024))]);
    rig.sh("gpurun list")
        .prints("2.0 GiB  sh job  [api_key=***] [arm=baseline]\n");
    let listing = rig.sh("gpurun list --json").json();
    assert_eq!(
        listing["gpus"][0]["occupants"][0]["gpu_pids"],
        json!(workers)
    );
    assert_eq!(listing["gpus"][0]["claims"][0]["labels"]["arm"], "baseline");
    assert_eq!(flags(&rig), json!([[[job.pid(), []]]]));
    rig.sh("cat claims/*.claim").ok().hides("hunter2");
}

#[test]
fn no_amount_of_labels_makes_a_claim_large() {
    let rig = Rig::of(63, A6000);
    let labels = (0..200).map(|n| format!(" --label key{n}={}", "\u{1}é".repeat(100)));
    let _job = rig.hold(&format!(
        "-n all --label z=last{}",
        String::from_iter(labels)
    ));
    let size = rig.sh("cat claims/*.claim").ok().stdout.len();
    assert!(size < 4096, "{size}");
    rig.sh("gpurun list").prints("[key0=").prints("[z=last]");
}

#[test]
fn strangers_overdrafts_strays_and_idle_claims_are_flagged() {
    let rig = Rig::of(5, A6000);
    let jobs = ["-d 0", "-d 1 --memory 1G", "-d 2", "-d 4 --memory 1G"].map(|line| rig.hold(line));
    let [whole, greedy, stray, modest] = jobs.each_ref().map(Background::pid);
    let stranger = outsider(&rig, "");
    let stranger = stranger.pid();
    run_on(
        &rig,
        &[
            &[(whole, 900), (stranger, 500)],
            &[(greedy, 1025)],
            &[],
            &[(stray, 900), (stranger, 500)],
            &[(modest, 1024)],
        ],
    );
    assert_eq!(
        flags(&rig),
        json!([
            [[whole, []], [stranger, ["stranger"]]],
            [[greedy, ["over_share"]]],
            [[stray, ["idle"]]],
            [[stray, ["strayed"]], [stranger, []]],
            [[modest, []]],
        ])
    );
    rig.sh("gpurun list")
        .prints("! stranger: not part of any claim on this GPU")
        .prints("! over its share by 1 MiB")
        .prints("nothing running on this GPU")
        .prints("! strayed: it claimed GPU 2, but runs here");
}

#[test]
fn an_idle_claim_is_an_alarm_once_it_has_had_time_to_start() {
    let rig = Rig::of(1, A6000);
    let _job = rig.hold("");
    let listed_since = |time: &str| {
        let edit = format!(r#"sed -i 's/"since":[0-9]*/"since":{time}/' claims/*.claim"#);
        rig.sh(&format!("{edit} && gpurun list")).ok()
    };
    listed_since("99999999999").prints("  nothing running on this GPU yet\n");
    listed_since("1").prints("! idle: nothing running on this GPU\n");
}

#[test]
fn nothing_is_flagged_on_a_guess() {
    let rig = Rig::of(1, A6000);
    // An orphan, which only its variables tie to the launch.
    rig.write(
        "job",
        "(sh -c 'echo $$ > orphan.pid; read line' <&3 &); echo STARTED; exec cat",
    );
    let job = rig.spawn("exec gpurun sh job 3<&0").started();
    let unflagged = json!([[[job.pid(), []]]]);
    run_on(&rig, &[&[(pid_in(&rig, "orphan.pid"), 900)]]);
    assert_eq!(flags(&rig), unflagged);
    // Memory that no listed process holds may be the job's.
    rig.set_cards(&cards![A6000 + "used=9000"]);
    assert_eq!(flags(&rig), unflagged);

    let desktop = format!("procs=9999001:60,{0}:900;graphics=9999001:60", job.pid());
    rig.set_cards(&cards![A6000 + desktop]);
    assert_eq!(flags(&rig), json!([[[job.pid(), []], [9999001, []]]]));
    rig.sh("gpurun list").prints("(resident)");
}

#[test]
fn a_container_that_a_claim_started_is_no_stranger() {
    let rig = Rig::of(1, A6000);
    rig.script("docker", "#!/bin/sh\necho STARTED; read line\n");
    let client = rig.spawn("exec gpurun ./docker run").started();
    let container = outsider(&rig, "");
    run_on(&rig, &[&[(container.pid(), 900)]]);
    assert_eq!(
        flags(&rig),
        json!([[[container.pid(), []], [client.pid(), []]]])
    );
}

#[test]
fn ranks_that_hold_gpus_jointly_are_each_shown_where_they_run() {
    let rig = Rig::of(3, A6000).with("MASTER_PORT", "29500");
    let rig = rig.with("TORCHELASTIC_RUN_ID", "a");
    let ranks = [0, 1].map(|rank| rig.hold(&format!("LOCAL_RANK={rank} -n all")));
    let [first, second] = ranks.each_ref().map(Background::pid);
    run_on(&rig, &[&[(first, 900)], &[(second, 900)], &[]]);
    assert_eq!(
        flags(&rig),
        json!([[[first, []]], [[second, []]], [[first, ["idle"]]]])
    );
}

#[test]
fn a_gpu_with_somebody_on_it_is_never_called_free() {
    let rig = Rig::of(2, A6000);
    rig.sh("gpurun -- gpurun list -q")
        .prints("  this job's\n")
        .prints("(this job)")
        .prints("not this job's\n");
    let inside = rig.sh("gpurun -- gpurun list --json").json();
    assert_eq!(inside["gpus"][0]["status"], "free");
    assert_eq!(inside["gpus"][0]["occupants"][0]["encloses"], true);

    let _shares = rig.hold("-n 2 --memory 8G");
    let listing = rig.sh("gpurun list --memory 1G").stdout;
    assert_eq!(
        listing.matches("  can share: room for 40.0 GiB\n").count(),
        2,
        "{listing}"
    );
}

#[test]
fn other_users_text_stays_text() {
    let rig = Rig::of(1, A6000);
    let hostile = "\u{1b}[2J\u{9b}2J\u{202e}";
    rig.script(
        &format!("job{hostile}"),
        "#!/bin/sh\necho STARTED; read line\n",
    );
    let command = format!("--label '{hostile}={hostile}' './job{hostile}' '{hostile}'");
    let mut job = rig.spawn(&format!("exec gpurun {command}")).started();
    let waiter = rig.spawn(&format!("exec gpurun --wait {command}"));
    eventually("a place", || waiter.stderr().contains("in the queue"));
    let stranger = rig
        .spawn(&format!("exec './job{hostile}' '{hostile}'"))
        .started();
    run_on(&rig, &[&[(job.pid(), 900), (stranger.pid(), 900)]]);
    let check = |line: &str| {
        let run = rig.sh(line).hides("\u{1b}").hides("\u{9b}");
        run.hides("\u{202e}")
    };
    check("gpurun list").prints("\\u{202e}");
    check("gpurun list --width 80");
    let listing = check("gpurun list --json").json();
    assert_eq!(listing["queue"][0]["labels"][hostile], hostile);
    drop(waiter);
    job.release();
    check("gpurun true").refuses(121, "in use by");
}

#[test]
fn a_withheld_gpu_shows_why_even_to_those_who_may_use_it() {
    let rig = Rig::of(3, A6000).with("GPURUN_HOST_FILE", "host.toml");
    let user = rig.sh("id -un || echo uid $(id -u)").stdout;
    let user = user.lines().last().unwrap();
    let entries = [
        "device = ['0']\nreason = 'fan is broken'".into(),
        "device = ['1']\nreason = 'demo'\nuntil = 2999-01-04T18:00:00Z".into(),
        format!("device = ['2']\nreason = 'deadline'\nexcept = ['{user}']"),
    ];
    let entries = entries.map(|entry: String| format!("[[withhold]]\n{entry}\n"));
    rig.write("host.toml", entries.concat());
    rig.sh("gpurun list")
        .prints("  withheld: fan is broken\n")
        .prints("  withheld until 2999-01-04T18:00:00Z: demo\n")
        .prints(&format!("  free; withheld from all but {user}: deadline\n"));
    assert_eq!(
        rig.sh("gpurun list --json").json()["gpus"][1]["withheld"],
        json!({"reason": "demo", "except": [], "until": "2999-01-04T18:00:00Z"})
    );
}

#[test]
fn an_attached_claim_shows_the_process_that_it_is_for() {
    let rig = Rig::of(1, A6000);
    let notebook = outsider(&rig, "kernel");
    rig.sh(&format!(
        "gpurun --label ui=lab --attach {}",
        notebook.pid()
    ))
    .ok();
    assert_eq!(flags(&rig), json!([[[notebook.pid(), ["idle"]]]]));
    run_on(&rig, &[&[(notebook.pid(), 900)]]);
    assert_eq!(flags(&rig), json!([[[notebook.pid(), []]]]));
    rig.sh("gpurun list")
        .prints("900 MiB  sh -c 'echo STARTED; read line' kernel  (attached) [ui=lab]\n");
}

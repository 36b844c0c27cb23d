//! The hardware check itself, against stand-ins: it must pass an honest machine and fail a dishonest one.

use crate::rig::watch::IN_A_CONTAINER;
use crate::rig::*;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/hardware.sh");
/// Every step but `watch`, which takes seconds and needs a stand-in that changes as it runs.
const CHECK: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/tests/hardware.sh gpurun masks check-cuda identity busy"
);

fn with_witnesses(rig: Rig) -> Rig {
    let tools = tools().display();
    let path = format!(
        "{}:{tools}:{tools}/cuda:/usr/bin:/bin",
        rig.path("bin").display()
    );
    rig.with("PATH", &path)
        .with("LD_LIBRARY_PATH", &format!("{tools}/current:{tools}/cuda"))
}

#[test]
#[ignore = "needs Python"]
fn on_nvidia_it_asks_nvidia_smi_and_the_cuda_driver() {
    let cards = cards![A6000, A100];
    let run = with_witnesses(Rig::new(&cards))
        .sh(CHECK)
        .ok()
        .prints("ok    nvidia 1,0 as uuid: CUDA shows");
    run.prints("ms, median of 5: nvidia-smi -L")
        .prints("ok    nvidia 1,0: --check-cuda passes")
        .prints("18 checks passed and 0 failed");
    with_witnesses(Rig::new(&cards).driver("cuda_ignores_mask=1"))
        .sh(CHECK)
        .exits(1)
        .prints("FAIL  nvidia 1 as index")
        .prints("FAIL  nvidia 1: --check-cuda passes: exit 123");
    with_witnesses(Rig::new(&cards).driver("init=18"))
        .sh(CHECK)
        .exits(1)
        .prints("driver    nvidia ?, the NVIDIA driver/library version mismatch");
    Rig::bare()
        .sh(CHECK)
        .exits(1)
        .prints("FAIL  there was a launch");
}

#[test]
#[ignore = "needs Python"]
fn it_leaves_withheld_gpus_alone_and_ignores_no_program() {
    let rig = with_witnesses(Rig::new(&[]));
    let ollama = program(&rig, "ollama");
    rig.set_cards(&cards![
        A6000,
        A6000 + format!("procs={}:900;used=900", ollama.pid())
    ]);
    rig.write(
        "root/etc/gpurun/host.toml",
        "ignore_processes = 'ollama'\n[[withhold]]\ndevice = 0\nreason = 'r'\nuntil = 2999-01-01T00:00:00Z",
    );
    let run = rig.sh(CHECK).ok().prints(&agreed("1", "busy"));
    assert_eq!(gpus_checked(&run), ["1"]);
}

/// The GPUs, and lists of them, that any check was about.
fn gpus_checked(run: &Run) -> Vec<&str> {
    let about = run
        .stdout
        .lines()
        .filter_map(|line| line.get("ok    ".len()..)?.strip_prefix("nvidia "));
    let mut gpus: Vec<&str> = about
        .filter_map(|rest| rest.split([' ', ':']).next())
        .collect();
    gpus.sort();
    gpus.dedup();
    gpus
}

fn agreed(gpu: &str, verdict: &str) -> String {
    let code = if verdict == "busy" { 121 } else { 0 };
    format!(
        "ok    nvidia {gpu}: {verdict} for gpurun and nvidia-smi alike, and a launch exits {code}"
    )
}

/// Runs a shell line before each `nvidia-smi -q`, the query for a card's use.
fn before_smi(rig: &Rig, line: &str) {
    let real = tools().join("cuda/nvidia-smi");
    let script = format!(
        "#!/bin/sh\nif [ $1 = -q ]; then {line}; fi\nexec '{}' \"$@\"\n",
        real.display()
    );
    rig.script("bin/nvidia-smi", &script);
}

/// Saves another state of the machine as the file `name`.
fn save_machine(rig: &Rig, name: &str, card: &str) -> String {
    rig.write(name, describe(&cards![A6000 + card]));
    rig.path(name).display().to_string()
}

/// A live process with this file name, as a GPU's client needs for its name to be read.
fn program(rig: &Rig, name: &str) -> Background {
    rig.spawn(&format!(
        "ln -s /bin/sh {name}; exec ./{name} -c 'echo STARTED; read line'"
    ))
    .started()
}

#[test]
#[ignore = "needs Python"]
fn it_agrees_with_an_honest_machine_on_free_and_busy() {
    let rig = with_witnesses(Rig::new(&[]));
    let programs =
        ["gnome-shell", "ptyxis", "nvidia-cuda-mps-server"].map(|name| program(&rig, name));
    let [shell, terminal, mps] = programs.each_ref().map(Background::pid);
    let desktop = format!(
        "procs={shell}:900,{terminal}:60;graphics={shell}:900,{terminal}:60,7:300;used=1260;load=70"
    );
    let states = [
        (String::new(), "free"),
        (desktop.clone(), "free"),
        (format!("{desktop};mode=3"), "busy"),
        ("procs=7:300;used=300".into(), "busy"),
        ("procs=7:512;graphics=7:512;used=512".into(), "busy"),
        (format!("procs={mps}:28;used=28"), "free"),
        (format!("procs={mps}:28;mps_clients=7:100;used=128"), "busy"),
        ("used=2000;load=49".into(), "free"),
        ("used=2000;load=50".into(), "busy"),
        ("used=20000".into(), "busy"),
        ("used=20000;name=NVIDIA GH200 480GB".into(), "free"),
    ];
    for (state, verdict) in states {
        rig.set_cards(&cards![A6000 + state, A6000]);
        rig.sh(CHECK)
            .ok()
            .prints(&agreed("0", verdict))
            .prints(&agreed("1", "free"));
    }
}

#[test]
#[ignore = "needs Python"]
fn it_judges_each_mig_instance_apart() {
    let cards = cards![
        H100 + "mig=1",
        (instance(0)) + "procs=7:300;used=300",
        (instance(1))
    ];
    with_witnesses(Rig::new(&cards))
        .sh(CHECK)
        .ok()
        .prints("ok    nvidia 0:1: --check-cuda passes")
        .prints(&agreed("0:0", "busy"))
        .prints(&agreed("0:1", "free"));
}

#[test]
#[ignore = "needs Python"]
fn in_a_job_it_leaves_busy_to_the_scheduler_as_gpurun_does() {
    let cards = cards![A6000, A6000 + "procs=7:300;used=300", A6000];
    let run = with_witnesses(Rig::new(&cards))
        .sh(&format!("SLURM_JOB_ID=5 CUDA_VISIBLE_DEVICES=1,2 {CHECK}"))
        .ok()
        .prints("n/a   nvidia 1: it is busy, which in a job")
        .prints(&agreed("2", "free"));
    assert_eq!(gpus_checked(&run), ["1", "2", "2,1"]);
}

#[test]
#[ignore = "needs Python"]
fn it_fails_where_gpurun_and_nvidia_smi_disagree() {
    let (job, terminal) = ("procs=7:60;used=60", "procs=7:60;graphics=7:60;used=60");
    let cases = [
        (
            job,
            terminal,
            "says free (60 MiB used, 0% load, C+G 60 MiB), but gpurun lists it as busy and exits 121",
        ),
        (
            terminal,
            job,
            "says busy (60 MiB used, 0% load, C 60 MiB), but gpurun lists it as free and exits 0",
        ),
    ];
    for (for_gpurun, for_smi, message) in cases {
        let rig = with_witnesses(Rig::new(&cards![A6000 + for_gpurun]));
        let other = save_machine(&rig, "other", for_smi);
        before_smi(&rig, &format!("STANDIN_MACHINE={other}"));
        rig.sh(CHECK)
            .exits(1)
            .prints(&format!(
                "FAIL  nvidia 0: free or busy: nvidia-smi {message}"
            ))
            .prints("and 1 failed");
    }
    let rig = with_witnesses(Rig::of(1, A6000));
    before_smi(&rig, "exit 15");
    rig.sh(CHECK)
        .exits(1)
        .prints("FAIL  nvidia 0: nvidia-smi tells who uses it: exit 15");
}

#[test]
#[ignore = "needs Python"]
fn a_job_that_starts_or_ends_meanwhile_is_no_failure() {
    let rig = with_witnesses(Rig::of(1, A6000));
    let idle = save_machine(&rig, "idle", "used=0");
    let busy = save_machine(&rig, "busy", "procs=7:300;used=300");
    let seen = rig.path("seen").display().to_string();
    // The job starts after gpurun has looked, and before nvidia-smi's second reading.
    before_smi(
        &rig,
        &format!("[ ! -e {seen} ] || cp {busy} $STANDIN_MACHINE; touch {seen}"),
    );
    rig.sh(CHECK).ok().prints(&agreed("0", "busy"));

    let toggle =
        format!("if cmp -s {busy} $STANDIN_MACHINE; then next={idle}; else next={busy}; fi");
    before_smi(&rig, &format!("{toggle}; cp $next $STANDIN_MACHINE"));
    rig.sh(CHECK)
        .ok()
        .prints("n/a   nvidia 0: free or busy: its use kept changing");
}

#[test]
#[ignore = "needs Python"]
fn its_last_block_tells_the_machine_and_not_whose_it_is() {
    let cards = cards![A6000 + "procs=7:300;used=300", A6000];
    let rig = with_witnesses(Rig::new(&cards).driver("cuda_mask=1")).with("LOGNAME", "alice");
    // The loader's complaint will have a path, and the first failures whole UUIDs.
    let host = rig.sh("uname -n").stdout.trim().to_owned();
    rig.write(&format!("alice/{host}/libcuda.so.1"), "not a library");
    let broken = format!(
        "LD_LIBRARY_PATH={}:$LD_LIBRARY_PATH",
        rig.path(&format!("alice/{host}")).display()
    );
    for (setting, failure) in [
        ("", "['1f1c0001...'], but wanted ['0f1c0000...']"),
        (&broken, ".../libcuda.so.1"),
    ] {
        let run = rig.sh(&format!("{setting} {CHECK}")).exits(1);
        let (_, block) = run.stdout.split_once("---- for a bug report ----").unwrap();
        let wanted = [
            concat!("version   gpurun ", env!("CARGO_PKG_VERSION")),
            "platform  Linux",
            "driver    nvidia 550.54.15, CUDA 12.4",
            "0 NVIDIA RTX A6000, 49140 MiB: gpurun busy, nvidia-smi busy (300 MiB used, 0% load, C 300 MiB)",
            "median of 5: a launch on nvidia",
            failure,
        ];
        for text in wanted {
            assert!(block.contains(text), "{text:?} is not in {block}");
        }
        for private in [
            "alice",
            &format!("/{host}"),
            &uuid(0)[4..20],
            &uuid(1)[4..20],
        ] {
            assert!(!block.contains(private), "{private:?} is in {block}");
        }
        assert!(block.lines().count() < 20, "{block}");
    }
}

/// A busy card, and then a free one with these settings.
fn for_watching(settings: &str, driver: &str) -> Rig {
    let cards = cards![A6000 + "procs=7:300;used=300", A6000 + settings];
    let rig = with_witnesses(Rig::live(&cards, driver));
    rig.script("bin/dmesg", "#!/bin/sh\nexit 1\n");
    rig
}

fn watch_step(rig: &Rig) -> Run {
    rig.sh(&format!("{SCRIPT} gpurun watch"))
}

#[test]
#[ignore = "needs Python"]
fn by_default_it_also_watches_a_run_on_a_free_gpu() {
    for_watching("watts=250", "")
        .sh(&format!("{SCRIPT} gpurun"))
        // The stand-in's CUDA opens no device file, so nothing confines it. In tests/nvidia that step passes.
        .exits(1)
        .prints("FAIL  nvidia 0: --confine leaves CUDA no other GPU")
        .prints("FAIL  nvidia 1: --confine leaves CUDA no other GPU")
        .prints("checks passed and 2 failed")
        .prints(&agreed("0", "busy"))
        .prints("ok    nvidia 1 watched: the job was seen on its GPU")
        .prints("ok    nvidia 1 watched: the job did not stray")
        .prints("ok    nvidia 1 watched: whether the GPU was shared")
        .prints("ok    nvidia 1 watched: the peak of its memory, 812 MiB")
        .prints("ok    nvidia 1 watched: its energy")
        .prints("ok    nvidia 1 watched: its Xid errors");
    Rig::bare()
        .sh(&format!("{SCRIPT} gpurun wtach"))
        .refuses(1, "no step is called wtach; there are masks");
}

#[test]
#[ignore = "needs Python"]
fn it_fails_a_watched_run_whose_figures_are_not_nvidia_smis() {
    let rig = for_watching("watts=2500;draw=100;xid=31", "");
    let other = rig.path("other").display().to_string();
    before_smi(
        &rig,
        &format!("sed 's/:812/:2000,8:100/' $STANDIN_MACHINE > {other}; STANDIN_MACHINE={other}"),
    );
    watch_step(&rig)
        .exits(1)
        .prints("FAIL  nvidia 1 watched: whether the GPU was shared: False, but wanted True")
        .prints("FAIL  nvidia 1 watched: the peak of its memory: 812 MiB, but wanted 1968 to 2032")
        .prints("FAIL  nvidia 1 watched: its energy")
        .prints("FAIL  nvidia 1 watched: its Xid errors: [31], but wanted []");

    // Here gpurun takes the driver's pids for the host's, though nvidia-smi shows the job's own.
    let rig = for_watching("watts=250", "version=470.57.02");
    watch_step(&rig.with("STANDIN_PID_NAMESPACE", IN_A_CONTAINER))
        .exits(1)
        .prints("FAIL  nvidia 1 watched: the job was seen on its GPU: None, but wanted True");

    watch_step(&for_watching("watts=250", "cuda_context=2"))
        .exits(1)
        .prints("FAIL  nvidia: a watched run: exit 1: cuDevicePrimaryCtxRetain failed with CUDA error 2");
}

#[test]
#[ignore = "needs Python"]
fn an_xid_is_held_against_the_kernels_log_and_what_nobody_shows_is_no_failure() {
    let rig = for_watching("xid=31", "");
    let xid = |slot, number| {
        format!(
            "echo 'NVRM: Xid (PCI:{}): {number}, pid=7'",
            &pci_address(slot)[..10]
        )
    };
    let (earlier, own, anothers) = (xid(1, 13), xid(1, 31), xid(0, 79));
    rig.script(
        "bin/dmesg",
        &format!(
            "#!/bin/sh\n{earlier}\nif [ -e asked ]; then {own}; {anothers}; fi\ntouch asked\n"
        ),
    );
    watch_step(&rig)
        .prints("ok    nvidia 1 watched: its Xid errors")
        .prints("n/a   nvidia 1 watched: its energy: nvidia-smi shows no power");

    watch_step(&for_watching("used=20000", ""))
        .prints("n/a   nvidia: a watched run: no GPU is free");
}

#[test]
#[ignore = "needs Python"]
fn on_amd_it_asks_rocminfo() {
    let rig = with_witnesses(Rig::of(0, "").amd(&[amd::mi210(0), amd::mi210(1)]));
    let rocminfo = |mask: &str| {
        let agent = r"printf 'Agent 2\n  Name: gfx90a\n  Uuid: %s\n  Marketing Name: MI210\n  Device Type: GPU\n' $uuid";
        let all = format!("{},{}", amd::amd_uuid(0), amd::amd_uuid(1));
        rig.script(
            "bin/rocminfo",
            &format!("#!/bin/sh\nIFS=,\nfor uuid in ${{{mask}-{all}}}; do {agent}; done\n"),
        );
    };
    rocminfo("ROCR_VISIBLE_DEVICES");
    rig.sh(CHECK).ok().prints("11 checks passed and 0 failed");
    rocminfo("NO_SUCH_MASK");
    rig.sh(CHECK).exits(1).prints("FAIL  amd 1 as auto");
}

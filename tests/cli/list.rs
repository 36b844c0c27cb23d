//! `gpurun list`, and `--simulate` reading back what it wrote.

mod occupants;
mod pids;
mod screen;

use serde_json::{Value, json};

use crate::rig::*;

#[test]
fn the_table_says_whether_a_launch_could_take_each_gpu() {
    // No process can have so high a pid.
    let in_use = "used=20120;procs=9999977:20120;load=87";
    let rig = Rig::new(&cards![A6000, A6000 + in_use, GTX1080]);
    let expected = "\
GPU  NAME       MEMORY      USED GiB  LOAD  STATUS
  0  RTX A6000  ..........  0.0/48.0    0%  free
  1  RTX A6000  ####...... 19.6/48.0   87%  in use, unclaimed
     ?  pid 9999977  ?  19.6 GiB  (not visible from here)
  2  GTX 1080   ..........   0.0/8.0    0%  excluded
     NVIDIA GeForce GTX 1080; wanted NVIDIA RTX A6000

1 of 3 GPUs available
NVIDIA driver 550.54.15, CUDA 12.4; profile a6000
";
    assert_eq!(
        rig.sh("gpurun list -p a6000 --width 80").ok().stdout,
        expected
    );
    assert_eq!(
        rig.sh("gpurun list --memory 10G --json").json()["gpus"][1]["status"],
        "free"
    );
    assert_eq!(rig.files(""), ["machine"]);
}

#[test]
fn holders_and_the_queue_are_shown() {
    let rig = Rig::of(1, A6000);
    let (holder, waiter) = (rig.hold("--memory 10G"), rig.queue("--wait"));
    rig.sh("gpurun list")
        .prints(&format!("pid {}  ", holder.pid()))
        .prints("0.0/10.0 GiB")
        .prints("Waiting: 1\n")
        .prints(": sh, at place 1 for GPU 0; waited ")
        .prints(&format!("    pid {}\n", waiter.pid()));
    let listing = rig.sh("gpurun list --json").json();
    assert_eq!(
        [
            &listing["gpus"][0]["claims"][0]["pid"],
            &listing["queue"][0]["pid"]
        ],
        [holder.pid(), waiter.pid()]
    );
}

#[test]
fn colour_is_for_terminals_that_want_it() {
    let rig = Rig::of(1, A6000);
    assert!(
        rig.on_terminal("gpurun list")
            .wait_for_end()
            .contains("\x1b[32m")
    );
    assert!(
        !rig.on_terminal("NO_COLOR=1 gpurun list")
            .wait_for_end()
            .contains('\x1b')
    );
    rig.sh("gpurun list; gpurun --help").hides("\x1b");
}

#[test]
fn trouble_is_listed_and_then_reported() {
    Rig::bare().sh("gpurun list").ok().prints("No GPU");
    Rig::of(1, A6000)
        .sh("CUDA_VISIBLE_DEVICES=0-3 gpurun list")
        .exits(125)
        .prints("RTX A6000")
        .says("malformed");
    let broken = Rig::of(1, A6000).driver("init=18");
    broken
        .sh("gpurun list --json > bug.json")
        .exits(123)
        .says("version mismatch");
    broken
        .launch("--simulate bug.json")
        .refuses(123, "mismatch");
}

#[test]
fn a_request_that_no_launch_could_meet_shows_no_free_gpu() {
    let rig = Rig::of(2, A6000);
    rig.launch("-d 9")
        .refuses(122, "--device 9 names no GPU here");
    rig.sh("gpurun list -d 9")
        .ok()
        .prints("would be refused: --device 9 names no GPU here")
        .prints("\n0 of ");
    let listing = rig.sh("gpurun list --json -n 3").ok().json();
    assert_eq!(listing["error"]["exit_code"], 122);
    assert_eq!(listing["gpus"][0]["status"], "excluded");
}

#[test]
fn simulate_lab_runs_anywhere_and_says_so() {
    let rig = Rig::bare();
    let report = rig
        .launch("--simulate lab -p a6000")
        .says("warning: the GPUs are simulated")
        .report();
    assert_eq!(
        [&report["simulated"], &report["physical_gpu_index"]],
        [&json!(true), &json!(2)]
    );
    assert_eq!(report["cuda_visible_devices"], report["physical_gpu_uuid"]);
    rig.launch("--simulate lab --visible-as index")
        .refuses(122, "simulated");
    rig.launch("--simulate lba")
        .refuses(125, "the built-in machines are lab and amd");
}

#[test]
fn a_snapshot_replays_its_machine_however_it_was_saved() {
    let rig = Rig::new(&cards![
        A6000 + "procs=11:5",
        A6000,
        H100 + "mig=1",
        (instance(0))
    ]);
    let snapshot = rig.sh("gpurun list --json").ok();
    let laptop = Rig::bare();
    for saved in as_editors_save(&snapshot.stdout) {
        laptop.write("host.json", saved);
        assert_eq!(
            laptop.sh("gpurun list --json --simulate host.json").json()["gpus"],
            snapshot.json()["gpus"]
        );
        laptop
            .launch("--simulate host.json -p a6000")
            .gets(&uuid(1));
    }
}

#[test]
fn simulated_claims_never_meet_real_ones() {
    let rig = Rig::of(1, A6000);
    rig.sh("gpurun list --json > host.json").ok();
    let (_real, _simulated) = (rig.hold(""), rig.hold("--simulate host.json"));
    rig.launch("--simulate host.json")
        .refuses(121, "claimed by");
}

#[test]
fn a_bad_snapshot_is_refused_with_the_cause() {
    let rig = Rig::bare();
    let gpu = json!({"vendor": "nvidia", "driver_index": 0});
    let cases = [
        (String::new(), "empty"),
        ("{\"gpus\": [".into(), "cut short"),
        (
            "{\n“gpus”: []}".into(),
            "line 2 column 1; replace the curly quotes",
        ),
        (
            json!({"gpus": [{"vendor": "nvidia", "driver_index": 0, "total_memory_mib": "big"}]})
                .to_string(),
            "gpus[0].total_memory_mib",
        ),
        (json!({"gpus": [gpu, gpu]}).to_string(), "driver_index 0"),
        (json!({"gpus": vec![gpu; 300]}).to_string(), "limit of 256"),
        ("[".repeat(1_000_000), "nested deeper"),
    ];
    for (text, cause) in cases {
        rig.write("host.json", text);
        rig.launch("--simulate host.json").refuses(125, cause);
    }
    rig.launch("--simulate /dev/zero")
        .refuses(125, "limit of 16 MiB");
    let huge = |index| json!({"vendor": " NVIDIA", "driver_index": index, "uuid": uuid(index), "free_memory_mib": u64::MAX, "used_memory_mib": u64::MAX});
    rig.write(
        "host.json",
        json!({"gpus": [huge(0), huge(1)], "later": Value::Null}).to_string(),
    );
    rig.launch("--simulate host.json --combined-memory 0")
        .has("GPURUN_GPU_COUNT", Some("2"));
}

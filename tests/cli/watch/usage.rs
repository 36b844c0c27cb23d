//! What a run used, and what is left unknown.

use serde_json::{Value, json};

use crate::rig::amd::{Node, amd_uuid, mi210};
use crate::rig::watch::{IN_A_CONTAINER, ON_THE_HOST};
use crate::rig::*;

/// `used`, `peak_memory_mib` and `shared` of the first GPU, and `strayed_to`.
fn attributed(rig: &Rig) -> Value {
    let run = rig.last_run();
    let gpu = &run["gpus"][0];
    json!([
        gpu["used"],
        gpu["peak_memory_mib"],
        gpu["shared"],
        run["strayed_to"]
    ])
}

/// A card's energy is its power over a part of the run that is at least a second long.
#[track_caller]
fn assert_energy_at(watts: f64, run: &Value) {
    let joules = run["gpus"][0]["energy_joules"].as_f64().unwrap();
    let longest = run["seconds"].as_f64().unwrap() + 1.5;
    assert!((watts * 0.5..watts * longest).contains(&joules), "{run}");
}

#[test]
fn a_run_is_measured_and_drawn() {
    let rig = Rig::live(
        &cards![A6000 + "watts=250;load=87;field74=0;field252=0", A6000],
        "",
    );
    let script = "sampled; card 0 procs=$$:18640 field74=1500000000 field252=500000000; sampled; card 0 procs=$$:2000; sampled";
    rig.watch("-d 0", script)
        .ok()
        .says("; GPU 0 peaked at 18.2 GiB, 87% load, 0.")
        .says_lines(2);
    assert_eq!(attributed(&rig), json!([true, 18640, false, []]));
    let run = rig.last_run();
    let gpu = &run["gpus"][0];
    assert_eq!(
        json!([
            gpu["uuid"],
            gpu["xids"],
            gpu["throttled_seconds"],
            gpu["lost"],
            run["left_running"]
        ]),
        json!([uuid(0), [], 1.5, false, []])
    );
    assert_energy_at(250.0, &run);
    let shown = rig.sh("gpurun report show gpurun-reports/*").ok();
    shown
        .prints("exit 0 after")
        .prints("▁█")
        .prints("█▂")
        .prints("load   ███")
        .prints("throttled for 1.5 s");
}

#[test]
fn a_job_that_stays_on_the_cpu_is_told() {
    let rig = Rig::live(&cards![GTX1080 + "draw=100"], "");
    rig.watch("-q", "sampled")
        .ok()
        .says("warning: the job was never seen on GPU 0");
    assert_eq!(attributed(&rig), json!([false, 0, false, []]));
    assert_energy_at(100.0, &rig.last_run());
    assert!(rig.last_run()["gpus"][0]["throttled_seconds"].is_null());
}

#[test]
fn one_sample_is_too_few_to_say_so() {
    // The second sample never ends, however slow this machine is.
    let rig = Rig::live(&cards![A6000], "");
    let script = "until grep -q EventSetWait calls; do sleep 0.01; done; card 0 nvmlDeviceGetComputeRunningProcesses_v3=hang";
    rig.watch("", script).ok();
    let samples = rig.read("calls").matches("GetGraphicsRunning").count();
    assert_eq!(attributed(&rig)[0].is_null(), samples < 2);
}

#[test]
fn a_rank_may_leave_gpus_to_the_others() {
    let rig = Rig::live(&cards![A6000, A6000], "");
    // `sampled` counts for one GPU, and a GPU is called unused only after two samples.
    let idle = "sampled; sampled; sampled";
    let script = &format!("card 0 procs=$$:900; {idle}");
    rig.watch("-n 2", script).ok().says("never seen on GPU 1");
    rig.set_cards(&cards![A6000, A6000]);
    let rig = rig.with("LOCAL_RANK", "0").with("WORLD_SIZE", "2");
    rig.watch("-n 2", idle).says("never seen on GPUs 0,1");
    rig.watch("-n 2", script).ok().says_lines(2);
}

#[test]
fn a_job_that_strays_fails_verify() {
    let rig = Rig::live(&cards![A6000, A6000, A6000], "");
    let script = "card 0 procs=$$:900; card 1 graphics=$$:5; sampled";
    rig.watch("-d 2 --report r.json", script)
        .ok()
        .says("the job ran on GPU 0, which it was not given")
        .says("never seen on GPU 2");
    assert_eq!(rig.json("r.json")["run"]["strayed_to"], json!([uuid(0)]));
    rig.sh("gpurun verify r.json")
        .exits(1)
        .prints(&format!("run.strayed_to: wanted none, found {}", uuid(0)));
    rig.sh("gpurun report show r.json").prints("strayed to");
}

#[test]
fn workers_count_even_when_their_parent_has_gone() {
    let rig = Rig::live(&cards![A6000], "");
    let script = "sleep 60 & worker=$!; orphan=$(process session -- sleep 60 > /dev/null & echo $!)
        card 0 procs=$worker:6000,$orphan:5000; sampled; card 0 procs=; kill $worker $orphan";
    rig.watch("--memory 10GiB", script)
        .ok()
        .says("the job peaked at 11000 MiB on GPU 0, over its memory = 10GiB");
    assert_eq!(attributed(&rig), json!([true, 11000, false, []]));
}

#[test]
fn and_however_deep_they_are() {
    let rig = Rig::live(&cards![A6000], "");
    let script = "depth=${1:-1}
        if [ $depth -lt 70 ]; then sh job $((depth + 1)); else card 0 procs=$$:900; sampled; card 0 procs=; fi; true";
    rig.watch("", script).ok();
    assert_eq!(attributed(&rig), json!([true, 900, false, []]));
}

#[test]
fn managed_memory_leaves_the_peak_unknown() {
    for (used, expected) in [
        (9096, json!([true, 5000, false, []])),
        (9097, json!([true, null, null, []])),
    ] {
        let rig = Rig::live(&cards![A6000], "");
        let script =
            format!("card 0 procs=$$:5000 used={used}; sampled; card 0 used=5000; sampled");
        rig.watch("", &script).ok();
        assert_eq!(attributed(&rig), expected);
    }
}

#[test]
fn a_neighbour_is_not_the_job_and_a_desktop_is_no_neighbour() {
    let rig = Rig::live(&cards![A6000, A6000], "");
    let other = std::process::id();
    rig.watch(
        "-d 0",
        &format!("card 0 procs=$$:700,{other}:90 graphics={other}:90; sampled"),
    )
    .ok();
    assert_eq!(attributed(&rig), json!([true, 700, false, []]));
    rig.watch(
        "-d 1",
        &format!("card 0 procs= ; card 1 procs={other}:9000; sampled"),
    )
    .says("shared with others");
    assert_eq!(attributed(&rig), json!([false, 0, true, []]));
}

#[test]
fn nor_is_a_child_from_before_the_launch() {
    let rig = Rig::live(&cards![A6000, A6000], "");
    rig.job("card 1 procs=$SERVER:9000; sampled; kill $SERVER");
    rig.sh("sleep 60 > /dev/null 2>&1 & SERVER=$! exec gpurun --watch -d 0 sh job")
        .ok();
    assert_eq!(attributed(&rig), json!([false, 0, false, []]));
}

#[test]
fn a_job_that_only_draws_uses_its_gpu() {
    let rig = Rig::live(&cards![A6000], "");
    rig.watch("", "card 0 graphics=$$:3000; sampled").ok();
    assert_eq!(attributed(&rig), json!([true, 3000, false, []]));
}

#[test]
fn drawing_on_another_gpu_is_straying_unless_it_is_only_a_window() {
    for (mib, strayed_to) in [(1450, json!([uuid(0)])), (256, json!([]))] {
        let rig = Rig::live(&cards![A6000, A6000], "");
        let script = format!("card 1 procs=$$:900; card 0 graphics=$$:{mib}; sampled");
        let run = rig.watch("-d 1 --report r.json", &script).ok();
        assert_eq!(rig.json("r.json")["run"]["strayed_to"], strayed_to);
        assert_eq!(run.stderr.contains("--confine would keep it"), mib > 256);
    }
}

#[test]
fn xids_are_recorded_and_told_apart() {
    let rig = Rig::live(&cards![A6000], "");
    rig.watch("", "sampled; card 0 xid=31; sampled; card 0 xid=79; exit 1")
        .exits(1)
        .says("GPU 0 raised Xid 31, which usually comes from a fault in a program")
        .says("GPU 0 raised Xid 79, which may mean a fault in the card");
    assert_eq!(rig.last_run()["gpus"][0]["xids"], json!([31, 79]));
}

#[test]
fn a_container_gives_figures_only_where_its_pids_are_the_drivers() {
    // The driver, what the job does to cards 0 and 1, and what follows.
    let unknown = json!([null, null, null, null]);
    let table = [
        (
            "550.54.15",
            "card 0 procs=$$:800 used=800; card 1 used=9000",
            json!([true, 800, false, []]),
        ),
        ("550.54.15", "true", json!([false, 0, false, []])),
        (
            "550.54.15",
            "card 0 used=800; card 1 used=9000",
            unknown.clone(),
        ),
        (
            "550.54.15",
            "card 0 procs=$$:800,4194305:1; card 1 procs=4194305:1",
            unknown.clone(),
        ),
        ("535.104.05", "card 0 procs=$$:800", unknown),
    ];
    std::thread::scope(|scope| {
        for (version, script, expected) in table {
            scope.spawn(move || {
                let rig = Rig::live(
                    &cards![A6000 + "load=40", A6000],
                    &format!("version={version}"),
                )
                .with("STANDIN_PID_NAMESPACE", IN_A_CONTAINER);
                rig.watch("-d 0", &format!("{script}; sampled")).ok();
                assert_eq!(attributed(&rig), expected, "{version} {script}");
                assert_eq!(rig.last_run()["gpus"][0]["mean_utilization"], 40);
            });
        }
    });
}

#[test]
fn wsl_gives_no_sizes() {
    let rig = Rig::live(&cards![A6000], "").with("STANDIN_PID_NAMESPACE", IN_A_CONTAINER);
    rig.write("root/dev/dxg", "");
    rig.watch("", "sampled; card 0 procs=$$:-1 used=5000; sampled")
        .says("GPU 0 used");
    assert_eq!(attributed(&rig), json!([true, null, null, []]));
}

#[test]
fn mig_gives_no_load_and_shares_its_card() {
    let rig = Rig::live(
        &[format!("{H100};mig=1;watts=400"), instance(0), instance(1)],
        "",
    );
    let script = format!(
        "card 1 procs=$$:700; card 2 procs={}:9000; sampled",
        std::process::id()
    );
    rig.watch("-d 0:0", &script).ok();
    assert_eq!(attributed(&rig), json!([true, 700, true, []]));
    assert!(rig.last_run()["gpus"][0]["mean_utilization"].is_null());
}

#[test]
fn behind_an_mps_server_only_a_listed_client_is_known() {
    let rig = Rig::live(&cards![A6000], "");
    rig.script(
        "nvidia-cuda-mps-server",
        "#!/bin/sh\necho STARTED; read line\n",
    );
    let server = rig.spawn("exec ./nvidia-cuda-mps-server").started();
    rig.set_cards(&cards![A6000 + format!("procs={}:28", server.pid())]);
    rig.watch("", "sampled").says_lines(2);
    assert_eq!(attributed(&rig), json!([null, null, null, []]));
    rig.watch("", "card 0 mps_clients=$$:600; sampled").ok();
    assert_eq!(attributed(&rig), json!([true, 600, null, []]));
}

#[test]
fn work_that_is_started_elsewhere_is_unknown() {
    let rig = Rig::live(&cards![A6000], "");
    rig.job("sampled");
    rig.script("docker", "#!/bin/sh\nsh job\n");
    rig.sh("gpurun --watch ./docker run").ok();
    assert_eq!(rig.last_run()["warnings"], json!([]));
    assert!(attributed(&rig)[0].is_null());
}

/// The job holds `mib` on GPU 1, is given GPU `granted`, and runs until it has been sampled.
fn on_amd(nodes: &[Node], namespace: &str, granted: usize, mib: u64) -> (Rig, Value) {
    let rig = Rig::bare()
        .amd(nodes)
        .with("STANDIN_PID_NAMESPACE", namespace);
    let card = nodes[granted].pci_folder();
    rig.write(&format!("{card}/gpu_busy_percent"), "64\n");
    rig.write(&format!("{card}/hwmon/hwmon3/power1_input"), "180000000\n");
    rig.write(
        "root/proc/meminfo",
        "MemTotal: 64000000 kB\nMemAvailable: 60000000 kB\n",
    );
    // The folder appears whole, as the kernel's does: a sample must never find a file half written.
    let script = format!(
        "mkdir client; echo 4096 > client/vram_1000; echo {} > client/vram_1001
        mv client root/sys/class/kfd/kfd/proc/$$; reported",
        mib << 20
    );
    rig.watch(&format!("-d {granted} --report r.json"), &script)
        .ok();
    let run = rig.json("r.json")["run"].take();
    (rig, run)
}

#[test]
fn amd_is_sampled_from_sysfs() {
    let (_, run) = on_amd(&[mi210(0), mi210(1)], ON_THE_HOST, 1, 30_000);
    let gpu = &run["gpus"][0];
    assert_eq!(
        json!([
            gpu["used"],
            gpu["peak_memory_mib"],
            gpu["mean_utilization"],
            gpu["xids"],
            run["strayed_to"]
        ]),
        json!([true, 30_000, 64, null, []])
    );
    assert_energy_at(180.0, &run);
}

#[test]
fn an_amd_job_can_stray() {
    let (rig, run) = on_amd(&[mi210(0), mi210(1)], ON_THE_HOST, 0, 30_000);
    assert_eq!(
        json!([run["gpus"][0]["used"], run["strayed_to"]]),
        json!([false, [amd_uuid(1)]])
    );
    rig.sh("gpurun verify r.json").exits(1).prints("strayed_to");
}

#[test]
fn amd_lists_the_hosts_pids_even_in_a_container() {
    let (_, run) = on_amd(&[mi210(0), mi210(1)], IN_A_CONTAINER, 0, 30_000);
    assert_eq!(
        json!([run["gpus"][0]["used"], run["strayed_to"]]),
        json!([null, null])
    );
}

#[test]
fn an_apu_can_be_used_unseen() {
    let apu = Node {
        target: 110501,
        ..mi210(0)
    };
    let (_, run) = on_amd(&[apu], ON_THE_HOST, 0, 0);
    assert_eq!(
        json!([run["gpus"][0]["used"], run["gpus"][0]["energy_joules"]]),
        json!([null, null])
    );
}

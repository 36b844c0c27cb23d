//! What makes a GPU busy, and what only looks as if it did. `gpu::occupants` has the whole table.

use crate::rig::watch::IN_A_CONTAINER;
use crate::rig::*;

const RTX4090: &str = "name=NVIDIA GeForce RTX 4090;total=24564;cc=8.9";
const RTX3070: &str = "name=NVIDIA GeForce RTX 3070;total=8192;cc=8.6";
const GH200: &str = "name=NVIDIA GH200 144G HBM3e;total=145920;cc=9.0;ecc=1;mig=0";
const M40: &str = "name=Tesla M40;total=11448;cc=5.2;ecc=1";

/// A process of that name, which the stand-in's cards can list.
fn program(rig: &Rig, name: &str) -> Background {
    rig.script(name, "#!/bin/sh\necho STARTED; read line\n");
    rig.spawn(&format!("exec ./{name}")).started()
}

#[test]
fn a_desktops_small_programs_are_no_job() {
    let desktop =
        "procs=9001:60,9002:54,9003:84;graphics=9000:400,9001:60,9002:54,9003:84;used=650";
    Rig::new(&cards![RTX4090 + desktop])
        .launch("")
        .gets("0")
        .says_only_the_launch_line();
    Rig::new(&cards![
        RTX4090 + "procs=9001:512;graphics=9001:512;used=512"
    ])
    .launch("")
    .refuses(121, "in use by pid 9001");
    Rig::new(&cards![RTX4090 + format!("{desktop};mode=3")])
        .launch("")
        .refuses(121, "in use by pid 9001");
}

#[test]
fn clients_that_only_draw_are_a_job_if_they_fill_or_load_the_card() {
    const CARD: &str = "name=NVIDIA GeForce GTX 1080 Ti;total=11264;cc=6.1";
    let card = |each: u32, load: u32| {
        let clients = [9001, 9002, 9003, 9004].map(|pid| format!("{pid}:{each}"));
        let clients = clients.join(",");
        format!("{CARD};graphics={clients};used={};load={load}", each * 4)
    };
    for (each, load, code) in [
        (2200, 95, 121),
        (2200, 0, 121),
        (1408, 0, 0),
        (513, 50, 121),
        (513, 49, 0),
        (512, 99, 0),
    ] {
        Rig::of(1, &card(each, load)).launch("").exits(code);
    }
    let rig = Rig::of(1, &card(2200, 95));
    rig.launch("").says("in use by pid 9001 (2200 MiB)");
    let listing = rig.sh("gpurun list --json").json();
    assert_eq!(listing["gpus"][0]["occupants"][3]["pid"], 9004);
    rig.launch("--allow-busy --watch --report r.json").ok();
    rig.sh("gpurun verify --require alone r.json")
        .exits(1)
        .prints("9001");

    let desktop = program(&rig, "Xorg");
    let drawing = format!("{CARD};graphics={}:9000;used=9000", desktop.pid());
    rig.set_cards(&[format!("{drawing};load=99")]);
    rig.launch("").gets("0");
    let from_a_container =
        Rig::of(1, &card(2200, 0)).launch(&format!("STANDIN_PID_NAMESPACE={IN_A_CONTAINER}"));
    from_a_container.gets("0").says_only_the_launch_line();
}

#[test]
fn over_four_gib_that_nothing_explains_is_a_job_however_large_the_card() {
    let launch = |card: &str, used: u32| Rig::of(1, &format!("{card};used={used}")).launch("");
    launch(H100, 20000).refuses(121, "20000 of 81559 MiB in use");
    launch(H100, 4097).exits(121);
    launch(H100, 4096).gets("0").says("it was taken as free");
    launch(GH200, 20000).gets("0");
}

#[test]
fn a_display_server_is_no_job_however_large() {
    let rig = Rig::of(1, RTX4090);
    let shell = program(&rig, "gnome-shell");
    rig.set_cards(&cards![
        RTX4090 + format!("procs={}:7000;used=7000", shell.pid())
    ]);
    rig.launch("").gets("0").says_only_the_launch_line();
}

#[test]
fn the_mps_server_alone_leaves_an_exclusive_gpu_free() {
    let rig = Rig::of(2, A100);
    let server = program(&rig, "nvidia-cuda-mps-server");
    let served = format!("mode=3;procs={}:28;used=28", server.pid());
    rig.set_cards(&cards![
        A100 + format!("{served};mps_clients=9001:500"),
        A100 + served
    ]);
    rig.launch("").gets(&uuid(1));
    rig.launch("-d 0").refuses(121, "in use by pid 9001");
}

#[test]
fn programs_can_be_ignored_by_profile_and_by_flag_together() {
    let rig = Rig::of(1, A6000);
    let [ollama, embedder] = ["ollama", "embedder-v2"].map(|name| program(&rig, name));
    let listed = format!(
        "procs={}:20000,{}:9000;used=29000",
        ollama.pid(),
        embedder.pid()
    );
    rig.set_cards(&cards![A6000 + listed]);
    rig.profile("lab", "ignore_processes = ['ollama']");
    rig.launch("-p lab")
        .refuses(121, "./embedder-v2, for ")
        .hides("ollama");
    rig.launch("--ignore-processes 'embed*'")
        .refuses(121, "./ollama, for ");
    rig.launch("-p lab --ignore-processes 'embed*'")
        .gets("0")
        .says_only_the_launch_line();
    rig.launch("-p lab --ignore-processes 'embed*' --memory 30GiB")
        .refuses(121, "20140 MiB free");
}

#[test]
fn beside_a_model_server_the_advice_works() {
    let rig = Rig::of(1, A6000);
    let [ollama, python] = ["ollama", "python"].map(|name| program(&rig, name));
    let held_by = |pid| cards![A6000 + format!("procs={pid}:20000;used=20001")];
    rig.set_cards(&held_by(ollama.pid()));
    rig.launch("").refuses(121, "--ignore-processes ollama if");
    for flag in ["--memory", "--combined-memory"] {
        rig.launch(&format!("{flag} 60GiB"))
            .refuses(122, &format!("{flag} 29139MiB is about"));
    }
    rig.launch("--memory 29139MiB").gets("0");
    rig.set_cards(&held_by(python.pid()));
    rig.launch("").exits(121).ends_with(&format!(
        "try --wait to queue, or --memory SIZE to fit beside pid {}",
        python.pid()
    ));
    rig.launch("--memory 60GiB")
        .refuses(122, "--memory 49140MiB is about");
}

#[test]
fn what_windows_holds_under_wsl_is_only_a_warning() {
    let rig = Rig::new(&cards![RTX3070 + "used=2880"]);
    rig.launch("").refuses(121, "2880 of 8192 MiB in use");
    rig.write("root/dev/dxg", "");
    rig.launch("")
        .gets("0")
        .says("GPU 0 has 2880 MiB in use by no process");
    rig.set_cards(&cards![RTX3070 + "used=2880;load=90"]);
    rig.launch("").refuses(121, "at 90% load");
}

#[test]
fn so_is_the_page_cache_of_a_grace_superchip() {
    for name in ["NVIDIA GH200 480GB", "NVIDIA GB200", "NVIDIA GB300"] {
        Rig::new(&cards![GH200 + format!("name={name};used=69222")])
            .launch("")
            .gets("0")
            .says("GPU 0 has 69222 MiB in use by no process");
    }
}

#[test]
fn a_job_that_a_container_cannot_see_shows_by_its_load() {
    let rig = Rig::new(&cards![M40 + "used=814;load=78"]).driver("log=calls");
    rig.launch("")
        .refuses(121, "814 of 11448 MiB in use at 78% load");
    assert_eq!(rig.read("calls").matches("GetUtilizationRates").count(), 2);
    Rig::new(&cards![M40 + "used=814;load=78", M40 + "used=200"])
        .launch("")
        .gets("1");
}

#[test]
fn the_load_of_a_job_that_has_just_ended_is_read_again() {
    let rig = Rig::live(
        &cards![M40 + "used=814;load=78;nvmlDeviceGetUtilizationRates=slow"],
        "",
    );
    let mut launch = rig.start("");
    eventually("the first reading", || {
        rig.read("calls").contains("GetUtilizationRates")
    });
    rig.set_cards(&cards![M40 + "used=814;load=0"]);
    launch
        .settle()
        .gets("0")
        .says("814 MiB in use by no process");
}
